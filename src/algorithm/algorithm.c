#include "algorithm/algorithm.h"

const struct algorithm_traits *pk_algorithm_traits(penstock_algorithm algorithm)
{
    switch (algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return &token_bucket_traits;
    case PENSTOCK_FIXED_WINDOW:
        return &fixed_window_traits;
    case PENSTOCK_SLIDING_LOG:
        return &sliding_log_traits;
    case PENSTOCK_SLIDING_COUNTER:
        return &sliding_counter_traits;
    }
    return NULL;
}

bool pk_algorithm_from_id(uint32_t id, penstock_algorithm *algorithm)
{
    switch ((enum algorithm_id)id) {
    case ALGORITHM_ID_TOKEN_BUCKET:
        *algorithm = PENSTOCK_TOKEN_BUCKET;
        return true;
    case ALGORITHM_ID_FIXED_WINDOW:
        *algorithm = PENSTOCK_FIXED_WINDOW;
        return true;
    case ALGORITHM_ID_SLIDING_LOG:
        *algorithm = PENSTOCK_SLIDING_LOG;
        return true;
    case ALGORITHM_ID_SLIDING_COUNTER:
        *algorithm = PENSTOCK_SLIDING_COUNTER;
        return true;
    }
    return false;
}

bool pk_usage_fits(const struct usage *usage, uint64_t cost)
{
    switch (usage->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return token_bucket_fits(usage->rate, usage->bucket, usage->now_ns, cost);
    case PENSTOCK_FIXED_WINDOW:
        return fixed_window_fits(usage->rate, usage->window, cost);
    case PENSTOCK_SLIDING_COUNTER:
        return sliding_counter_fits(usage->rate, usage->counter, usage->now_ns, cost);
    case PENSTOCK_SLIDING_LOG:
        return sliding_log_fits(usage->rate, &usage->log, cost);
    }
    __builtin_unreachable();
}

static uint64_t wait_for(const struct usage *usage, uint64_t cost)
{
    switch (usage->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return token_bucket_wait(usage->rate, usage->bucket, usage->now_ns, cost);
    case PENSTOCK_FIXED_WINDOW:
        return fixed_window_wait(usage->rate, usage->window, usage->now_ns, cost);
    case PENSTOCK_SLIDING_COUNTER:
        return sliding_counter_wait(usage->rate, usage->counter, usage->now_ns, cost);
    case PENSTOCK_SLIDING_LOG:
        return sliding_log_wait(usage->rate, &usage->log, usage->now_ns, cost);
    }
    __builtin_unreachable();
}

static uint64_t remaining_of(const struct usage *usage)
{
    switch (usage->rate->algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return token_bucket_remaining(usage->rate, usage->bucket, usage->now_ns);
    case PENSTOCK_FIXED_WINDOW:
        return fixed_window_remaining(usage->rate, usage->window);
    case PENSTOCK_SLIDING_COUNTER:
        return sliding_counter_remaining(usage->rate, usage->counter, usage->now_ns);
    case PENSTOCK_SLIDING_LOG:
        return sliding_log_remaining(usage->rate, &usage->log);
    }
    __builtin_unreachable();
}

struct availability pk_usage_availability(const struct usage *usage, uint64_t cost, bool banned)
{
    uint64_t capacity = usage->rate->capacity;
    uint64_t remaining = banned ? 0 : remaining_of(usage);
    struct availability availability = {.remaining = remaining};
    if (cost <= capacity && (cost > remaining || !remaining))
        availability.retry_ns = wait_for(usage, cost);
    if (remaining < capacity)
        availability.next_ns = wait_for(usage, remaining + 1);
    availability.reset_ns =
        remaining + 1 < capacity ? wait_for(usage, capacity) : availability.next_ns;
    return availability;
}

penstock_decision pk_decision_from(const struct rate *rate, struct availability availability,
                                   uint64_t cost, uint64_t banned_ns, uint64_t now_ns)
{
    bool never = cost > rate->capacity;
    uint64_t retry_ns = max_u64(availability.retry_ns, banned_ns);
    return (penstock_decision){
        .verdict = never      ? PENSTOCK_NEVER
                   : retry_ns ? PENSTOCK_DENY
                              : PENSTOCK_ALLOW,
        .flags = banned_ns ? PENSTOCK_FLAG_BANNED : 0,
        .remaining = banned_ns ? 0 : availability.remaining,
        .retry_after_ns = never ? PENSTOCK_FOREVER : capped_i64(retry_ns),
        .next_ns = capped_i64(max_u64(availability.next_ns, banned_ns)),
        .reset_ns = capped_i64(max_u64(availability.reset_ns, banned_ns)),
        .time_ns = (int64_t)now_ns,
    };
}
