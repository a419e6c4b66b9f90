#include "limit/algorithm.h"

const struct algorithm_traits *pk_algorithm_traits(penstock_algorithm algorithm)
{
    static const struct algorithm_traits *const traits[] = {
        [TOKEN_BUCKET] = &token_bucket_traits, [FIXED_WINDOW] = &fixed_window_traits,
        [SLIDING_LOG] = &sliding_log_traits,   [SLIDING_COUNTER] = &sliding_counter_traits,
        [PENSTOCK_CONCURRENT] = &cap_traits,
    };
    return (size_t)algorithm < COUNT_OF(traits) ? traits[algorithm] : NULL;
}

bool pk_usage_fits(const struct usage *usage, uint64_t cost)
{
    switch (usage->rate->algorithm) {
    case TOKEN_BUCKET:
        return token_bucket_fits(usage->rate, usage->bucket, usage->now_ns, cost);
    case FIXED_WINDOW:
        return fixed_window_fits(usage->rate, usage->window, cost);
    case SLIDING_COUNTER:
        return sliding_counter_fits(usage->rate, usage->counter, usage->now_ns, cost);
    case SLIDING_LOG:
        return sliding_log_fits(usage->rate, &usage->log, cost);
    }
    __builtin_unreachable();
}
