#include "algorithm/use.h"

bool pk_use_fits(const struct use *use, uint64_t cost)
{
    switch (use->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return token_bucket_fits(use->rate, use->bucket, use->now, cost);
    case PENSTOCK_FIXED_WINDOW:
        return fixed_window_fits(use->rate, use->window, cost);
    case PENSTOCK_SLIDING_COUNTER:
        return sliding_counter_fits(use->rate, use->counter, use->now, cost);
    case PENSTOCK_SLIDING_LOG:
        return sliding_log_fits(use->rate, &use->log, cost);
    }
    __builtin_unreachable();
}

static uint64_t wait_for(const struct use *use, uint64_t cost)
{
    switch (use->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return token_bucket_wait(use->rate, use->bucket, use->now, cost);
    case PENSTOCK_FIXED_WINDOW:
        return fixed_window_wait(use->rate, use->window, use->now, cost);
    case PENSTOCK_SLIDING_COUNTER:
        return sliding_counter_wait(use->rate, use->counter, use->now, cost);
    case PENSTOCK_SLIDING_LOG:
        return sliding_log_wait(use->rate, &use->log, use->now, cost);
    }
    __builtin_unreachable();
}

static uint64_t remaining_of(const struct use *use)
{
    switch (use->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return token_bucket_remaining(use->rate, use->bucket, use->now);
    case PENSTOCK_FIXED_WINDOW:
        return fixed_window_remaining(use->rate, use->window);
    case PENSTOCK_SLIDING_COUNTER:
        return sliding_counter_remaining(use->rate, use->counter, use->now);
    case PENSTOCK_SLIDING_LOG:
        return sliding_log_remaining(use->rate, &use->log);
    }
    __builtin_unreachable();
}

struct standing pk_use_standing(const struct use *use, uint64_t cost, bool banned)
{
    uint64_t capacity = use->rate->capacity;
    uint64_t remaining = banned ? 0 : remaining_of(use);
    struct standing standing = {.remaining = remaining};
    if (cost <= capacity && (cost > remaining || !remaining))
        standing.retry_ns = wait_for(use, cost);
    if (remaining < capacity)
        standing.next_ns = wait_for(use, remaining + 1);
    standing.reset_ns = remaining + 1 < capacity ? wait_for(use, capacity) : standing.next_ns;
    return standing;
}

penstock_decision pk_standing_report(const struct rate *rate, struct standing standing,
                                     uint64_t cost, uint64_t banned_ns, uint64_t now)
{
    bool never = cost > rate->capacity;
    uint64_t retry_ns = max_u64(standing.retry_ns, banned_ns);
    return (penstock_decision){
        .verdict = never      ? PENSTOCK_NEVER
                   : retry_ns ? PENSTOCK_DENY
                              : PENSTOCK_ALLOW,
        .flags = banned_ns ? PENSTOCK_FLAG_BANNED : 0,
        .remaining = banned_ns ? 0 : standing.remaining,
        .retry_after_ns = never ? PENSTOCK_FOREVER : capped_i64(retry_ns),
        .next_ns = capped_i64(max_u64(standing.next_ns, banned_ns)),
        .reset_ns = capped_i64(max_u64(standing.reset_ns, banned_ns)),
        .time_ns = (int64_t)now,
    };
}
