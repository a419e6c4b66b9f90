/* Integer arithmetic that does not wrap. */
#ifndef PENSTOCK_BASE_NUMBERS_H
#define PENSTOCK_BASE_NUMBERS_H

#include <penstock.h>
#include <stdint.h>

__extension__ typedef unsigned __int128 uint128;

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define DAY_NS INT64_C(86400000000000)

/* 36,525 days: the longest debt, ban or time to fill. An instant is below 2^63 ns, the year 2262,
 * so an instant and two of these still fit in 64 unsigned bits. */
#define CENTURY_NS INT64_C(3155760000000000000)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline uint128 min_u128(uint128 a, uint128 b)
{
    return a < b ? a : b;
}

/* As qsort wants it: below 0 if `a` comes first. */
static inline int compare_u64(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* a + b, or the greatest value if that does not fit. */
static inline uint64_t add_capped(uint64_t a, uint64_t b)
{
    return a + b < a ? UINT64_MAX : a + b;
}

/* a - b, or 0 if b is the greater. */
static inline uint64_t sub_floored(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline int64_t capped_i64(uint128 value)
{
    return (int64_t)min_u128(value, INT64_MAX);
}

/* An instant plus a wait, neither negative. */
static inline int64_t later_by(int64_t time_ns, int64_t wait_ns)
{
    return capped_i64((uint64_t)time_ns + (uint64_t)wait_ns);
}

/* Rounded up. */
static inline uint64_t whole_seconds(int64_t ns)
{
    return ((uint64_t)ns + PENSTOCK_SECOND - 1) / PENSTOCK_SECOND;
}

/* Dividing 128 bits is a call into the compiler's library, and seldom needed. */
static inline uint128 div_up(uint128 dividend, uint64_t divisor)
{
    uint128 rounded = dividend + divisor - 1;
    return __builtin_expect(rounded >> 64 == 0, 1) ? (uint64_t)rounded / divisor
                                                   : rounded / divisor;
}

#endif
