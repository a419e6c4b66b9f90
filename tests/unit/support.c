#include "support.h"

#ifndef WITHOUT_REDIS
#include <penstock-redis.h>
#endif
#include <ftw.h>
#include <unistd.h>

int64_t now_ns;

const char *const algorithms[4] = {"token-bucket", "fixed-window", "sliding-log",
                                   "sliding-counter"};

int64_t read_now(__attribute__((unused)) void *unused)
{
    return now_ns;
}

static penstock_store *open_in_redis(void)
{
    static unsigned opened;
    char url[256];
    snprintf(url, sizeof url, "%s?on_error=fail&timeout=10s&prefix=penstock:test-%d-%u",
             getenv("TEST_IN_REDIS"), getpid(), opened++);
    penstock_store *store = NULL;
#ifndef WITHOUT_REDIS
    store = penstock_redis_open(url, NULL, NULL);
#endif
    assert_non_null(store);
    now_ns = 0;
    return store;
}

int64_t tick_ns(void)
{
    return getenv("TEST_IN_REDIS") ? 1000 : 1;
}

static char folder[] = "/tmp/penstock-test-XXXXXX";

static int remove_entry(const char *path, __attribute__((unused)) const struct stat *status,
                        __attribute__((unused)) int kind, __attribute__((unused)) struct FTW *place)
{
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

penstock_store *open_store(const char *size)
{
    char url[256];
    penstock_error error;
    if (getenv("TEST_IN_REDIS"))
        return open_in_redis();
    static unsigned files;
    if (getenv("TEST_IN_FILE") && !files++ && mkdtemp(folder))
        atexit(remove_folder);
    if (files)
        snprintf(url, sizeof url, "file:%s/%u?size=%s", folder, files, size);
    else
        snprintf(url, sizeof url, "memory:?size=%s", size);
    penstock_store *store = penstock_store_open(url, &error);
    if (!store)
        fail_msg("%s", error.message);
    now_ns = 0;
    return store;
}

static penstock_limiter *open_with(penstock_options options, const char *limit)
{
    penstock_error error;
    penstock_store *own = options.store ? NULL : open_store("1MiB");
    if (own)
        options.store = own;
    penstock_limiter *limiter = penstock_open(limit, &options, &error);
    if (!limiter)
        fail_msg("%s", error.message);
    penstock_store_close(own);
    return limiter;
}

penstock_limiter *open_limiter(penstock_store *store, const char *name, const char *limit)
{
    return open_with((penstock_options){.store = store, .name = name, .clock = read_now}, limit);
}

penstock_limiter *open_on_real_clock(penstock_store *store, const char *name, const char *limit)
{
    return open_with((penstock_options){.store = store, .name = name}, limit);
}

penstock_check check_of(penstock_limiter *limiter, const char *key, uint64_t cost)
{
    return (penstock_check){.limiter = limiter, .key = key, .key_size = strlen(key), .cost = cost};
}

penstock_decision take(penstock_limiter *limiter, const char *key, uint64_t cost)
{
    penstock_decision decision;
    assert_ok(penstock_take(limiter, key, strlen(key), cost, &decision));
    return decision;
}

penstock_decision peek(penstock_limiter *limiter, const char *key, uint64_t cost)
{
    penstock_decision decision;
    assert_ok(penstock_peek(limiter, key, strlen(key), cost, &decision));
    return decision;
}

unsigned passes(penstock_limiter *limiter, const char *key, unsigned tries)
{
    unsigned passed = 0;
    while (tries--)
        passed += penstock_allow(limiter, key, strlen(key));
    return passed;
}

penstock_stats stats_of(penstock_limiter *limiter)
{
    penstock_stats stats;
    assert_ok(penstock_store_stats(penstock_get_store(limiter), &stats));
    return stats;
}

uint64_t random_below(uint64_t *seed, uint64_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    uint64_t mixed = (*seed ^ *seed >> 32) * 0x9e3779b97f4a7c15U;
    return (uint64_t)((uint128)mixed * bound >> 64);
}
