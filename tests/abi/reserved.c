/* These structs gain members in place of their reserved ones, which abidiff would report. So
 * reserved.suppr hides them from abidiff, and compiling this checks what was released. */
#include <penstock.h>

#define KEEPS_SIZE(type, size) _Static_assert(sizeof(type) == (size), #type " keeps its size")
#define RELEASED(type, member, its_type, offset)                                                \
    _Static_assert(offsetof(type, member) == (offset) &&                                        \
                       __builtin_types_compatible_p(__typeof__(((type *)0)->member), its_type), \
                   #member " keeps its place and type")

KEEPS_SIZE(penstock_stats, 128);
RELEASED(penstock_stats, keys, uint64_t, 0);
RELEASED(penstock_stats, used_bytes, uint64_t, 8);
RELEASED(penstock_stats, size_bytes, uint64_t, 16);
RELEASED(penstock_stats, evictions, uint64_t, 24);
RELEASED(penstock_stats, merges, uint64_t, 32);
RELEASED(penstock_stats, overflows, uint64_t, 40);
RELEASED(penstock_stats, waiters, uint64_t, 48);
RELEASED(penstock_stats, degraded, uint64_t, 56);

KEEPS_SIZE(penstock_limit, 64);
RELEASED(penstock_limit, algorithm, penstock_algorithm, 0);
RELEASED(penstock_limit, count, uint64_t, 8);
RELEASED(penstock_limit, period_ns, int64_t, 16);
RELEASED(penstock_limit, capacity, uint64_t, 24);
RELEASED(penstock_limit, ban_ns, int64_t, 32);

KEEPS_SIZE(penstock_options, 96);
RELEASED(penstock_options, store, penstock_store *, 0);
RELEASED(penstock_options, name, const char *, 8);
RELEASED(penstock_options, clock, int64_t (*)(void *), 16);
RELEASED(penstock_options, clock_context, void *, 24);

KEEPS_SIZE(penstock_decision, 80);
RELEASED(penstock_decision, status, penstock_status, 0);
RELEASED(penstock_decision, verdict, penstock_verdict, 4);
RELEASED(penstock_decision, flags, uint32_t, 8);
RELEASED(penstock_decision, remaining, uint64_t, 16);
RELEASED(penstock_decision, retry_after_ns, int64_t, 24);
RELEASED(penstock_decision, next_ns, int64_t, 32);
RELEASED(penstock_decision, reset_ns, int64_t, 40);
RELEASED(penstock_decision, time_ns, int64_t, 48);

KEEPS_SIZE(penstock_check, 64);
RELEASED(penstock_check, limiter, penstock_limiter *, 0);
RELEASED(penstock_check, key, const void *, 8);
RELEASED(penstock_check, key_size, size_t, 16);
RELEASED(penstock_check, cost, uint64_t, 24);
RELEASED(penstock_check, taken_ns, int64_t, 32);
RELEASED(penstock_check, ban_ns, int64_t, 40);
