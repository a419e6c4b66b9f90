/*
 * Keeping a sliding log in a state. A log of one entry lies in the state itself: the value is its
 * cost, and `until_ns` its expiry. A longer log lies in chunks.
 *
 * The functions that write take an up-to-date view of the log. They change the state without saving
 * it in the journal, so pass a copy or save it first.
 */
#ifndef PENSTOCK_STORE_LOG_H
#define PENSTOCK_STORE_LOG_H

#include "store/chunks.h"

/* The view of all the entries that a state holds, expired or not. */
static inline struct sliding_log log_view(const struct table *table, const struct state *state)
{
    struct sliding_log log = {.area = table->chunks};
    if (!state->chunked) {
        log.used = state->value;
        log.only = (struct log_entry){state->until_ns, state->value};
        return log;
    }
    const struct chunk *first = chunk_at(log.area, state->value);
    log.used = first->used;
    log.oldest = (struct log_position){(uint32_t)state->value, first->begin};
    log.newest =
        (struct log_position){first->previous, chunk_at(log.area, first->previous)->end - 1U};
    return log;
}

/* Whether one more entry would need a new chunk. */
static inline bool log_is_full(const struct sliding_log *log)
{
    return log->used && (!log->newest.chunk || log->newest.index + 1 >= CHUNK_ENTRIES);
}

/* Drops the entries that the view leaves out. */
void pk_log_trim(const struct change *change, uint32_t segment, struct state *state,
                 const struct sliding_log *log);

void pk_log_append(const struct change *change, uint32_t segment, struct state *state,
                   const struct sliding_log *log, struct log_entry entry);

/* Takes up to `cost` off the entry with this expiry, or off the newest ones with MOST_RECENT. */
void pk_log_refund(const struct change *change, uint32_t segment, struct state *state,
                   struct sliding_log *log, uint64_t cost, uint64_t expiry_ns);

#endif
