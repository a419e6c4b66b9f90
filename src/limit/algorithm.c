#include "limit/algorithm.h"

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
    case PENSTOCK_CONCURRENT:
        return &cap_traits;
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
    case ALGORITHM_ID_CONCURRENT:
        *algorithm = PENSTOCK_CONCURRENT;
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
    case PENSTOCK_CONCURRENT:
        return cap_fits(usage->rate, usage->cap, cost);
    }
    __builtin_unreachable();
}
