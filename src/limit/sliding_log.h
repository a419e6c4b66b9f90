/*
 * The sliding log. It records each admitted cost, and holds that against the key for one period.
 *
 * A log is a list of chunks, whose entries are in order of strictly rising expiry. All chunks have
 * one size, so they cannot fragment memory, and a log grows and shrinks without being copied. The
 * functions here only read the chunks, through a view of the entries that still count. The store
 * does the writing.
 */
#ifndef PENSTOCK_LIMIT_SLIDING_LOG_H
#define PENSTOCK_LIMIT_SLIDING_LOG_H

#include "limit/rate.h"

enum {
    CHUNK_ENTRIES = 7
};

struct log_entry {
    uint64_t expiry_ns; /* when the cost was spent, plus the period */
    uint64_t cost;
};

struct chunk {
    uint32_t next;
    uint32_t previous;  /* in the first chunk, this is the last chunk */
    uint64_t used : 48; /* in the first chunk, the sum of the whole log's costs */
    uint64_t begin : 8; /* the entries in use are [begin, end) */
    uint64_t end : 8;
    struct log_entry entries[CHUNK_ENTRIES];
};

/* Chunks are numbered by their place. Number 0 is in no list. */
struct chunk_area {
    struct chunk *base;
    uint32_t count;
};

struct log_position {
    uint32_t chunk; /* 0 for the entry of a log that has no chunks */
    uint32_t index;
};

struct sliding_log {
    struct chunk_area area;
    uint64_t used; /* 0 for an empty log, whose positions mean nothing */
    struct log_position oldest, newest;
    struct log_entry only;
};

/* A number may come from a damaged file, so this and log_entry_at stay in bounds whatever it is. */
static inline struct chunk *chunk_at(struct chunk_area area, uint64_t number)
{
    return area.base + (number < area.count ? number : 0);
}

static inline struct log_entry log_entry_at(const struct sliding_log *log, struct log_position at)
{
    return at.chunk ? chunk_at(log->area, at.chunk)->entries[at.index % CHUNK_ENTRIES] : log->only;
}

static inline bool log_same_position(struct log_position a, struct log_position b)
{
    return a.chunk == b.chunk && a.index == b.index;
}

/* Steps to the next newer entry, or returns false at the newest. It also stops where expiries do
 * not rise, so a walk through a damaged log ends. */
static inline bool log_step_newer(const struct sliding_log *log, struct log_position *at)
{
    if (log_same_position(*at, log->newest))
        return false;
    const struct chunk *chunk = chunk_at(log->area, at->chunk);
    struct log_position next = {at->chunk, at->index + 1};
    if (next.index >= chunk->end)
        next = (struct log_position){chunk->next, chunk_at(log->area, chunk->next)->begin};
    if (log_entry_at(log, next).expiry_ns <= log_entry_at(log, *at).expiry_ns)
        return false;
    *at = next;
    return true;
}

static inline bool log_step_older(const struct sliding_log *log, struct log_position *at)
{
    if (log_same_position(*at, log->oldest))
        return false;
    const struct chunk *chunk = chunk_at(log->area, at->chunk);
    struct log_position next = {at->chunk, at->index - 1};
    if (at->index <= chunk->begin)
        next =
            (struct log_position){chunk->previous, chunk_at(log->area, chunk->previous)->end - 1U};
    if (log_entry_at(log, next).expiry_ns >= log_entry_at(log, *at).expiry_ns)
        return false;
    *at = next;
    return true;
}

/* Drops expired entries from the view. Call it before any of the functions below. */
static inline void sliding_log_at(struct sliding_log *log, uint64_t now_ns)
{
    while (log->used && log_entry_at(log, log->oldest).expiry_ns <= now_ns) {
        uint64_t left = sub_floored(log->used, log_entry_at(log, log->oldest).cost);
        log->used = log_step_newer(log, &log->oldest) ? left : 0;
    }
}

static inline bool sliding_log_fits(const struct rate *rate, const struct sliding_log *log,
                                    uint64_t cost)
{
    return log->used <= rate->count - cost;
}

static inline uint64_t sliding_log_remaining(const struct rate *rate, const struct sliding_log *log)
{
    return sub_floored(rate->count, log->used);
}

/* Finds the entry at whose expiry the cost fits. The walk starts at the end that is likely
 * nearer. */
static inline uint64_t sliding_log_wait(const struct rate *rate, const struct sliding_log *log,
                                        uint64_t now_ns, uint64_t cost)
{
    if (sliding_log_fits(rate, log, cost))
        return 0;
    uint64_t may_stay = rate->count - cost;
    uint64_t must_go = log->used - may_stay;
    struct log_position at = must_go <= may_stay ? log->oldest : log->newest;
    uint64_t sum = log_entry_at(log, at).cost;
    if (must_go <= may_stay)
        while (sum < must_go && log_step_newer(log, &at))
            sum += log_entry_at(log, at).cost;
    else
        while (sum <= may_stay && log_step_older(log, &at))
            sum += log_entry_at(log, at).cost;
    return sub_floored(log_entry_at(log, at).expiry_ns, now_ns);
}

static const struct algorithm_traits sliding_log_traits = {
    .spellings = {"sliding-log", "sliding-logs", "sliding-window", "sliding-windows"},
    .period_phrase = "in any",
    .longest_wait_ns = one_period_ns,
    .shortest_wait_ns = whole_periods_ns,
};

#endif
