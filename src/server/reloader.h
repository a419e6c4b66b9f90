/* A thread that reloads the rules, when it is asked to or their files change. That can take
 * seconds, and no new connection waits for it. */
#ifndef PENSTOCK_SERVER_RELOADER_H
#define PENSTOCK_SERVER_RELOADER_H

#include <penstock-rules.h>
#include <stdatomic.h>

#include "base/event.h"

/* All zeros is one that has not started. */
struct reloader {
    penstock_rules *rules;
    pthread_t thread;
    bool is_running;
    struct event woken;
    atomic_bool is_requested, must_stop;
};

bool reloader_start(struct reloader *reloader, penstock_rules *rules);

/* Asks for a reload. One that is under way ends first, and then the files are read once more. */
void reloader_request(struct reloader *reloader);

/* Waits for a reload that is under way. */
void reloader_stop(struct reloader *reloader);

#endif
