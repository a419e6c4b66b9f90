/*
 * Adds a process's activity to the store's record, about once a second.
 *
 * An allowed request does nothing for it, since the rules' counters have counted that already. A
 * refusal or a ban is noted in the request's shard. The tick collects all of that, and appends it.
 */
#ifndef PENSTOCK_RULES_RECORDER_H
#define PENSTOCK_RULES_RECORDER_H

#include <penstock-rules.h>

#include "rules/activity.h"
#include "rules/topics.h"

struct recorder {
    struct topic_writer writer;
    struct activity unsent;
    bool has_unsent, is_sending, has_warned;
    uint64_t collected_faults[FAULTS], collected_allowed, collected_refused;
    uint64_t due_ns; /* on clock_ns */
};

/* The bans that a shard's requests have started since the last tick. Under the shard's mutex. */
struct new_bans {
    ARRAY_OF(struct listed_ban) listed;
    uint64_t unlisted_until_ns;
};

/* The topic_summarizer for the record. */
bool activity_summarize(struct text topic, struct buffer *out);

/* Lists bans that no transaction has started, and waits for that. */
bool bans_publish(penstock_store *store, const struct listed_ban *bans, size_t count,
                  penstock_error *error);

/* Notes the refusals and bans of a transaction that the store has decided. */
void recorder_note(const penstock_transaction *transaction);

/* These are for rules that are open, and need their tick_mutex. A step returns the time until the
 * next. Flushing sends what is left, and waits for that. */
uint64_t recorder_step(penstock_rules *rules);
void recorder_flush(penstock_rules *rules);

void recorder_free(struct recorder *recorder);

#endif
