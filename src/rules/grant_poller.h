/* Keeps a process's grants up to date, and logs what operators do. */
#ifndef PENSTOCK_RULES_GRANT_POLLER_H
#define PENSTOCK_RULES_GRANT_POLLER_H

#include <penstock-rules.h>

#include "rules/grants.h"

struct grant_poller {
    penstock_topic *topic;
    struct grants *grants; /* as last read, and never changed; NULL before the first read */
    uint64_t due_ns;       /* on clock_ns */
    bool is_reading, has_warned;
};

/* For rules that are open. Needs their tick_mutex. Returns the time until its next step. */
uint64_t grant_poller_step(penstock_rules *rules, bool waits);

/* Reads what is new at once, and waits for that. It takes the tick_mutex. */
void grant_poller_catch_up(penstock_rules *rules);

void grant_poller_free(struct grant_poller *poller);

#endif
