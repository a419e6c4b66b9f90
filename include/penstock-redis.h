/*
 * A Penstock store in Redis 7 or Valkey, which a fleet can share.
 *
 *     penstock_store *store = penstock_redis_open("redis://cache:6379", NULL, &error);
 *     penstock_options options = {.store = store};
 *     penstock_limiter *api = penstock_open("100/min", &options, &error);
 *
 * Every call of penstock.h works on it, with these differences:
 *
 * Waiting   A decision blocks for at most the URL's `timeout`, and a batch makes one after another.
 *           penstock_submit and the waiters never block, and those under way at once travel
 *           together. While Redis keeps answering, they may queue for up to a second, even if
 *           `timeout` is shorter. A take that times out may still be counted, once.
 * Time      Decisions are on Redis's clock, in whole microseconds. penstock_now, and so every
 *           deadline, is on this machine's. A caller's time must be before the year 2150.
 * Threads   The store has a thread for each Redis that it talks to, and up to two more. One that
 *           resolves a host's name may outlast the store. They block all signals. The store
 *           allocates memory to decide.
 * fork      The child must not use the store, or close it. Open one after the fork.
 */
#ifndef PENSTOCK_REDIS_H
#define PENSTOCK_REDIS_H

#include <penstock.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef struct penstock_redis_options {
    /* For a program that decides a few times and ends: opening does not wait, `on_error` defaults
     * to `fail`, a refused password or certificate fails the decision, and `sync` is refused. */
    bool one_shot;
    uint64_t reserved[8];
} penstock_redis_options;

/*
 * Opens one of these. The first three take "rediss" for TLS, and "valkey" can stand for "redis".
 *
 *     redis://[user:password@]host[:port][/db]
 *     redis+sentinel://[user:password@]host1,host2/NAME[/db]
 *     redis+cluster://[user:password@]host1,host2
 *     redis+unix://[user:password@]/run/redis.sock
 *
 * Options follow as a query, as in "?timeout=20ms&on_error=allow"; docs/redis.md lists them.
 *
 * It waits up to a second for Redis. A wrong URL, a refused password and a certificate that does
 * not verify are errors. A Redis that is away is not: the store opens, penstock_store_health says
 * what is wrong, and it connects when it can. Returns NULL on failure.
 */
penstock_store *penstock_redis_open(const char *url, const penstock_redis_options *options,
                                    penstock_error *error);

/* Whether a URL is for penstock_redis_open, and not for penstock_store_open. */
bool penstock_redis_has_scheme(const char *url);

/* Checks a URL as penstock_redis_open would, and connects to nothing. */
penstock_status penstock_redis_check_url(const char *url, penstock_error *error);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
