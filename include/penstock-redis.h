/*
 * A Penstock store in Redis 7 or Valkey, which a fleet can share.
 *
 *     penstock_store *store = penstock_redis_open("redis://cache:6379", NULL, &error);
 *     penstock_options options = {.store = store};
 *     penstock_limiter *api = penstock_open("100/min", &options, &error);
 *
 * Every call of penstock.h works on it, with these differences:
 *
 * Waiting   A decision blocks for at most the URL's `timeout`. A batch makes its decisions one
 *           after another. penstock_submit and the waiters never block, and their decisions share
 *           round trips to Redis. As long as Redis keeps answering, such a decision may queue for
 *           up to a second, even if `timeout` is shorter. A call that times out counts as on_error
 *           decided it, whether or not Redis has run it.
 * Time      Decisions use Redis's clock, in whole microseconds. penstock_now and all deadlines use
 *           this machine's clock. A time that the caller gives must be before the year 2150.
 * Threads   The store has a thread for each Redis that it talks to, and up to three more. A thread
 *           that is resolving a host's name may outlast the store. All of them block every signal.
 *           The store allocates memory to decide.
 * fork      A store and its limiters work in both parent and child, with no call needed, and either
 *           may close its copy. The child makes its own connections when it first uses the store.
 *           The two share the local table, so they count together in an outage and with `sync`.
 *           Waiters stay the parent's.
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
    /* For a program that makes a few decisions and exits. Opening then does not wait for Redis, so
     * `timeout` has to cover connecting, and defaults to a second. `on_error` defaults to `fail`,
     * and `sync` is an error. A rejected password or certificate makes the decision fail, whatever
     * `on_error` says. */
    bool one_shot;
    /* For a tool that is given the servers' URL to inspect or change their counts. If it is above
     * 0, it replaces the URL's `timeout`, and the URL's `on_error` and `sync` are ignored. */
    int64_t operator_timeout_ns;
    /* A folder for what this machine knows of the counts in Redis, and has yet to report to it.
     * Every process that gives the same folder shares that, and it outlasts restarts. With NULL, or
     * if the folder cannot be used, it is kept in memory that forked children share.
     *
     * With `one_shot`, nothing is created. This may then list folders, with colons between them.
     * The first is used in which a program that keeps running has made its table. */
    const char *local_folder;
    uint64_t reserved[6];
} penstock_redis_options;

/*
 * Opens a URL of one of these forms. In the first three, write "rediss" for TLS. In all of them,
 * "valkey" may stand for "redis".
 *
 *     redis://[user:password@]host[:port][/db]
 *     redis+sentinel://[user:password@]host1,host2/NAME[/db]
 *     redis+cluster://[user:password@]host1,host2
 *     redis+unix://[user:password@]/run/redis.sock
 *
 * Options follow as a query, as in "?timeout=20ms&on_error=allow"; docs/redis.md lists them.
 *
 * It waits up to a second for Redis. It returns NULL for a wrong URL, a rejected password or a
 * certificate that does not verify. If Redis is merely unreachable, the store opens and connects
 * when it can; until then penstock_store_health says what is wrong.
 */
penstock_store *penstock_redis_open(const char *url, const penstock_redis_options *options,
                                    penstock_error *error);

/* Opens the URL of any store, with penstock_redis_open or penstock_store_open as its scheme says.
 * `options` may be NULL, and only a Redis store uses it. */
penstock_store *penstock_store_open_any(const char *url, const penstock_redis_options *options,
                                        penstock_error *error);

/* Removes every count, ban, lease and grant under the store's prefix, and tells all machines not to
 * put them back. It blocks until it is done. It is PENSTOCK_INVALID for any other kind of store. */
penstock_status penstock_redis_clear(penstock_store *store);

/* Whether a URL is for penstock_redis_open, and not for penstock_store_open. */
bool penstock_redis_has_scheme(const char *url);

/* Checks a URL as penstock_redis_open would, and connects to nothing. */
penstock_status penstock_redis_check_url(const char *url, penstock_error *error);

/* Whether two URLs lead to the same counts: they have a host, the database and the prefix in
 * common. Hosts are compared as they are written, and nothing is resolved. */
bool penstock_redis_urls_match(const char *url, const char *other);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
