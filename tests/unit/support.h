/* What the library's tests share. Most run on a clock that they set by hand. */
#ifndef PENSTOCK_TESTS_SUPPORT_H
#define PENSTOCK_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <penstock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

#define MS PENSTOCK_MILLISECOND
#define SECOND PENSTOCK_SECOND
#define TEST(name) static void name(__attribute__((unused)) void **state)
#define assert_ok(call) assert_int_equal(call, PENSTOCK_OK)
#define assert_contains(text, part)                  \
    do {                                             \
        if (!strstr(text, part))                     \
            fail_msg("[%s] lacks [%s]", text, part); \
    } while (0)

/* The time on the clock of every limiter that open_limiter makes. Opening a store zeroes it. */
extern int64_t now_ns;
int64_t read_now(void *unused);

/* A new, empty store of this size, such as "1MiB": in memory; with TEST_IN_FILE set, in a file; or
 * in the Redis that TEST_IN_REDIS names. */
penstock_store *open_store(const char *size);

/* The finest time that such a store tells apart. */
int64_t tick_ns(void);

/* On a new store of its own if `store` is NULL. */
penstock_limiter *open_limiter(penstock_store *store, const char *name, const char *limit);
penstock_limiter *open_on_real_clock(penstock_store *store, const char *name, const char *limit);

penstock_check check_of(penstock_limiter *limiter, const char *key, uint64_t cost);
penstock_decision take(penstock_limiter *limiter, const char *key, uint64_t cost);
penstock_decision peek(penstock_limiter *limiter, const char *key, uint64_t cost);

/* How many of so many takes of cost 1 pass. */
unsigned passes(penstock_limiter *limiter, const char *key, unsigned tries);

penstock_stats stats_of(penstock_limiter *limiter);

/* A seeded random number below `bound`. */
uint64_t random_below(uint64_t *seed, uint64_t bound);

extern const char *const algorithms[4];

#endif
