/* Makes decisions on Redis from many threads at once, for some seconds.
 *
 *     bench-redis STORE LIMIT KEYS THREADS SECONDS [CALLS_A_SECOND]
 *
 * With a port in place of STORE, it is the usual design: a connection for each thread, and one call
 * of a token-bucket script for each request. */
#include <hiredis/hiredis.h>
#include <penstock-redis.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usual_script[] =
    "local rate, burst, time = tonumber(ARGV[1]), tonumber(ARGV[2]), redis.call('TIME') "
    "local now = time[1] + time[2] / 1e6 "
    "local state = redis.call('HMGET', KEYS[1], 'tokens', 'at') "
    "local tokens = math.min(burst, (tonumber(state[1]) or burst) + (now - (tonumber(state[2]) or "
    "now)) * rate) "
    "local allowed = tokens >= 1 and 1 or 0 "
    "redis.call('HSET', KEYS[1], 'tokens', tokens - allowed, 'at', now) "
    "redis.call('EXPIRE', KEYS[1], math.ceil(burst / rate)) "
    "return {allowed, math.floor(tokens - allowed)}";

static penstock_limiter *limiter;
static penstock_limit limit;
static long port, keys, interval_ns;
static int64_t end_ns;
static atomic_long calls, allowed, degraded, seeds;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * PENSTOCK_SECOND + now.tv_nsec;
}

static bool ask_as_usual(redisContext *redis, const char *sha, const char *key)
{
    redisReply *reply =
        redisCommand(redis, "EVALSHA %s 1 %s %f %d", sha, key,
                     (double)limit.count * 1e9 / (double)limit.period_ns, (int)limit.capacity);
    if (!reply || reply->type != REDIS_REPLY_ARRAY)
        abort();
    bool passed = reply->element[0]->integer;
    freeReplyObject(reply);
    return passed;
}

static bool ask_penstock(const char *key)
{
    penstock_decision decision;
    penstock_take(limiter, key, strlen(key), 1, &decision);
    degraded += decision.status || decision.flags & PENSTOCK_FLAG_DEGRADED;
    return decision.verdict == PENSTOCK_ALLOW;
}

static void *run(void *unused)
{
    unsigned seed = (unsigned)++seeds;
    redisContext *redis = port ? redisConnect("127.0.0.1", (int)port) : NULL;
    redisReply *sha = redis ? redisCommand(redis, "SCRIPT LOAD %s", usual_script) : NULL;
    for (int64_t due_ns = now_ns(); due_ns < end_ns;
         due_ns = interval_ns ? due_ns + interval_ns : now_ns()) {
        char key[32];
        snprintf(key, sizeof key, "client:%ld", rand_r(&seed) % keys);
        if (interval_ns)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                            &(struct timespec){due_ns / PENSTOCK_SECOND, due_ns % PENSTOCK_SECOND},
                            NULL);
        allowed += sha ? ask_as_usual(redis, sha->str, key) : ask_penstock(key);
        calls++;
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[256];
    penstock_error error;
    if (argc < 6 || penstock_limit_parse(argv[2], &limit, &error) != PENSTOCK_OK)
        return 2;
    port = strtol(argv[1], NULL, 10);
    keys = strtol(argv[3], NULL, 10);
    size_t count = strtoul(argv[4], NULL, 10) % 256;
    interval_ns = argc > 6 ? PENSTOCK_SECOND / strtol(argv[6], NULL, 10) : 0;
    penstock_store *store = port ? NULL : penstock_redis_open(argv[1], NULL, &error);
    limiter = store ? penstock_open(argv[2], &(penstock_options){.store = store}, &error) : NULL;
    if (!port && !limiter) {
        fprintf(stderr, "%s\n", error.message);
        return 2;
    }
    end_ns = now_ns() + strtol(argv[5], NULL, 10) * PENSTOCK_SECOND;
    for (size_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, run, NULL);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    penstock_close(limiter);
    penstock_store_close(store);
    printf("{\"calls\": %ld, \"allowed\": %ld, \"degraded\": %ld}\n", (long)calls, (long)allowed,
           (long)degraded);
    return 0;
}
