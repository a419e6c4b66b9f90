#include "server/throttle.h"

#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/url.h"
#include "rules/config/config.h"

enum {
    LIMIT_SETS = 256, /* each worker keeps this many sets of limits open */
    LIMIT_WAYS = 4,
    KEY_SETS = 1 << 15, /* a server puts this many sets of keys into Redis */
    LIMIT_IN_USE_SETS_MAX = 128,
    EXPIRY_WAYS = 32,
    STORE_BYTES_PER_LIMIT = 4096,
    LIMIT_KEPT_S = 600, /* after its buckets have filled, so that a flood cannot take its place */
    PROBLEM_LASTS_S = 5,
};

static const char too_many_limits[] =
    "CL.THROTTLE has as many different limits in use as it may; use fewer values of max_burst, "
    "count and period";

struct throttle_limit {
    uint64_t capacity, count, period_s;
    penstock_store *store;
    penstock_limiter *limiter;
    size_t references;
};

/* The most recently used comes first. */
struct limit_set {
    struct throttle_limit *ways[LIMIT_WAYS];
};

/* Each has 32 bits of the hash of a key or a limit, above the second at which it expires. Two
 * workers may take one way at once. The loser then looks for another at its next call. */
struct expiry_set {
    _Atomic uint64_t ways[EXPIRY_WAYS];
};

struct throttle {
    penstock_store *store;
    size_t worker_count;
    struct limit_set *limits; /* LIMIT_SETS for each worker */
    struct expiry_set limits_in_use[LIMIT_IN_USE_SETS_MAX];
    uint32_t sets_in_use;
    _Atomic uint64_t lacks_room_for_limits_until_s;

    /* Only for Redis, which has no ceiling of its own. Keys that find no room count in `overflow`.
     */
    struct expiry_set *keys;
    penstock_store *overflow;
    struct hash_key hash_key;
    _Atomic uint64_t lacks_room_for_keys_until_s;
};

/* ---- The store ------------------------------------------------------------------------------- */

static penstock_store *open_url(struct buffer *url, penstock_error *error)
{
    penstock_store *store = NULL;
    const char *text = buffer_string(url);
    if (url->failed)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    else
        store = store_open(text, (struct store_options){.use = STORE_FOR_SERVER}, error);
    buffer_free(url);
    return store;
}

static penstock_store *open_beside(const char *rules_url, penstock_error *error)
{
    struct buffer url = {0};
    char path[PATH_MAX];
    if (penstock_store_url_path(rules_url, path, sizeof path)) {
        const char *query = pk_url_split(rules_url).query;
        store_url_of_file(&url, text_of(path));
        buffer_printf(&url, THROTTLE_STORE_SUFFIX "%s%s", *query ? "?" : "", query);
    } else {
        buffer_add(&url, text_of(rules_url));
    }
    return open_url(&url, error);
}

static penstock_store *open_beside_default(const char *name, penstock_error *error)
{
    struct buffer folder = {0}, url = {0};
    bool ok = state_folder_choose(&folder, NULL, error) &&
              (!folder_is_on_network(buffer_string(&folder)) ||
               pk_fail(error, PENSTOCK_UNAVAILABLE, "the state folder is on the network"));
    if (ok) {
        store_url_of_file(&url, buffer_text(&folder));
        buffer_printf(&url, "/%s" THROTTLE_STORE_SUFFIX, name);
    }
    buffer_free(&folder);
    return ok ? open_url(&url, error) : NULL;
}

static bool open_stores(struct throttle *throttle, const struct ruleset *ruleset, const char *store,
                        penstock_error *warning, penstock_error *error)
{
    if (store || !ruleset->default_store)
        throttle->store = open_beside(store ? store : ruleset->store, error);
    else if (!(throttle->store = open_beside_default(ruleset->default_store, warning)))
        throttle->store = penstock_store_open("memory:", error);
    if (!throttle->store)
        return false;
    penstock_stats stats;
    throttle->sets_in_use = LIMIT_IN_USE_SETS_MAX;
    if (!penstock_store_is_remote(throttle->store)) {
        if (penstock_store_stats(throttle->store, &stats) == PENSTOCK_OK)
            throttle->sets_in_use = (uint32_t)min_u64(
                max_u64(stats.size_bytes / STORE_BYTES_PER_LIMIT / 4 / EXPIRY_WAYS, 1),
                LIMIT_IN_USE_SETS_MAX);
        return true;
    }
    throttle->overflow = penstock_store_open("memory:", error);
    if (!throttle->overflow)
        return false;
    uint64_t secret[2];
    penstock_store_secret(throttle->overflow, secret);
    throttle->hash_key = (struct hash_key){secret[0], secret[1]};
    throttle->keys = calloc(KEY_SETS, sizeof *throttle->keys);
    return throttle->keys || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
}

struct throttle *throttle_open(const struct ruleset *ruleset, const char *store,
                               size_t worker_count, penstock_error *warning, penstock_error *error)
{
    struct throttle *throttle = calloc(1, sizeof *throttle);
    if (throttle && (throttle->limits = calloc(worker_count, sizeof(struct limit_set[LIMIT_SETS]))))
        throttle->worker_count = worker_count;
    if (!throttle || !throttle->limits)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    else if (open_stores(throttle, ruleset, store, warning, error))
        return throttle;
    throttle_close(throttle);
    return NULL;
}

void throttle_close(struct throttle *throttle)
{
    if (!throttle)
        return;
    for (size_t set = 0; set < throttle->worker_count * LIMIT_SETS; set++)
        for (size_t way = 0; way < LIMIT_WAYS; way++)
            throttle_limit_release(throttle->limits[set].ways[way]);
    penstock_store_close(throttle->store);
    penstock_store_close(throttle->overflow);
    free(throttle->limits);
    free(throttle->keys);
    free(throttle);
}

bool throttle_is_healthy(struct throttle *throttle, penstock_error *problem)
{
    penstock_error cause;
    if (penstock_store_health(throttle->store, &cause) != PENSTOCK_OK)
        return pk_fail(problem, cause.status, "in the store of CL.THROTTLE: %s", cause.message);
    uint64_t now_s = clock_ns() / PENSTOCK_SECOND;
    if (now_s < throttle->lacks_room_for_limits_until_s)
        return pk_fail(problem, PENSTOCK_FULL, "%s", too_many_limits);
    return now_s >= throttle->lacks_room_for_keys_until_s ||
           pk_fail(problem, PENSTOCK_FULL,
                   "CL.THROTTLE has as many keys in Redis as it may, so this server counts further "
                   "ones in its own memory");
}

/* ---- Room for keys and limits ---------------------------------------------------------------- */

/* The way that has this hash, or else one that has expired. NULL if there is neither. Sets
 * `*until_s` to when the hash expires, which is `now_s` at the earliest. */
static _Atomic uint64_t *find_way(struct expiry_set *set, uint64_t hash, uint64_t now_s,
                                  uint64_t *until_s)
{
    _Atomic uint64_t *expired = NULL;
    *until_s = now_s;
    for (_Atomic uint64_t *way = set->ways; way < set->ways + EXPIRY_WAYS; way++) {
        uint64_t value = atomic_load_explicit(way, memory_order_relaxed);
        if (value >> 32 == hash >> 32) {
            *until_s = max_u64((uint32_t)value, now_s);
            return way;
        }
        if (!expired && (!value || (uint32_t)value < now_s))
            expired = way;
    }
    return expired;
}

static void set_way(_Atomic uint64_t *way, uint64_t hash, uint128 until_s)
{
    atomic_store_explicit(way, hash >> 32 << 32 | (uint64_t)min_u128(until_s, UINT32_MAX),
                          memory_order_relaxed);
}

static uint128 refill_s(const struct throttle_call *call, uint64_t quantity)
{
    return div_up((uint128)quantity * call->period_s, call->count);
}

/* Whether the key is in Redis, or there is room for it. */
static bool reserve_key(struct throttle *throttle, const struct throttle_call *call,
                        struct text key, uint64_t now_s)
{
    uint64_t hash = siphash(throttle->hash_key, key.bytes, key.size), until_s;
    _Atomic uint64_t *way = find_way(&throttle->keys[hash % KEY_SETS], hash, now_s, &until_s);
    if (!way)
        throttle->lacks_room_for_keys_until_s = now_s + PROBLEM_LASTS_S;
    else if (call->quantity > 0 && (uint64_t)call->quantity <= call->capacity) {
        uint128 end_s = min_u128(until_s + refill_s(call, (uint64_t)call->quantity),
                                 now_s + refill_s(call, call->capacity));
        set_way(way, hash, end_s > until_s ? end_s : until_s);
    }
    return way;
}

/* A table that has no room for a limit looks through all its keys before it says so. So the limits
 * that may still have keys are held to a quarter of its room. */
static bool reserve_limit(struct throttle *throttle, const struct throttle_call *call,
                          uint64_t hash, uint64_t now_s, penstock_error *error)
{
    uint64_t until_s;
    _Atomic uint64_t *way = find_way(
        &throttle->limits_in_use[(uint32_t)hash % throttle->sets_in_use], hash, now_s, &until_s);
    if (!way) {
        throttle->lacks_room_for_limits_until_s = now_s + PROBLEM_LASTS_S;
        return pk_fail(error, PENSTOCK_FULL, "%s", too_many_limits);
    }
    uint128 end_s = now_s + refill_s(call, call->capacity) + LIMIT_KEPT_S;
    if (end_s > until_s)
        set_way(way, hash, end_s);
    return true;
}

/* ---- Limits ---------------------------------------------------------------------------------- */

void throttle_limit_release(struct throttle_limit *limit)
{
    if (!limit || --limit->references)
        return;
    penstock_close(limit->limiter);
    free(limit);
}

/* All have one name, which no rule can have. So a key keeps its usage when its limit changes. */
static struct throttle_limit *open_limit(penstock_store *store, const struct throttle_call *call,
                                         penstock_error *error)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    snprintf(text, sizeof text, "%" PRIu64 "/%" PRIu64 "s burst %" PRIu64, call->count,
             call->period_s, call->capacity);
    penstock_limiter *limiter =
        penstock_open(text, &(penstock_options){store, .name = "cl:throttle"}, error);
    struct throttle_limit *limit = limiter ? malloc(sizeof *limit) : NULL;
    if (limit)
        *limit = (struct throttle_limit){call->capacity, call->count, call->period_s,
                                         store,          limiter,     .references = 1};
    else if (limiter)
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (!limit)
        penstock_close(limiter);
    return limit;
}

static bool is_limit_of(const struct throttle_limit *limit, const penstock_store *store,
                        const struct throttle_call *call)
{
    return limit && limit->capacity == call->capacity && limit->count == call->count &&
           limit->period_s == call->period_s && limit->store == store;
}

static struct throttle_limit *find_limit(struct limit_set *set, penstock_store *store,
                                         const struct throttle_call *call, penstock_error *error)
{
    struct throttle_limit **ways = set->ways;
    size_t way = 0;
    while (way < LIMIT_WAYS - 1 && !is_limit_of(ways[way], store, call))
        way++;
    struct throttle_limit *limit = ways[way];
    if (!is_limit_of(limit, store, call)) {
        if (!(limit = open_limit(store, call, error)))
            return NULL;
        throttle_limit_release(ways[way]);
    }
    for (; way; way--)
        ways[way] = ways[way - 1];
    ways[0] = limit;
    return limit;
}

struct throttle_limit *throttle_prepare(struct throttle *throttle, size_t worker,
                                        const struct throttle_call *call, struct buffer *scratch,
                                        penstock_check *check, penstock_error *error)
{
    /* Redis keeps all the periods of one key in one record, which must not grow without end. */
    const uint32_t prefix[] = {(uint32_t)call->period_s, call->database};
    buffer_clear(scratch);
    buffer_add(scratch, (struct text){(const char *)prefix, sizeof prefix});
    buffer_add(scratch, call->key);
    if (scratch->failed) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    const uint64_t numbers[] = {call->capacity, call->count, call->period_s};
    uint64_t hash = siphash(throttle->hash_key, numbers, sizeof numbers);
    uint64_t now_s = clock_ns() / PENSTOCK_SECOND;
    bool is_in_redis = throttle->keys && reserve_key(throttle, call, buffer_text(scratch), now_s);
    if (!is_in_redis && !reserve_limit(throttle, call, hash, now_s, error))
        return NULL;
    struct throttle_limit *limit = find_limit(
        &throttle->limits[worker * LIMIT_SETS + hash % LIMIT_SETS],
        throttle->keys && !is_in_redis ? throttle->overflow : throttle->store, call, error);
    if (!limit)
        return NULL;
    limit->references++;
    *check = (penstock_check){limit->limiter, scratch->bytes, scratch->size,
                              .cost = (uint64_t)llabs(call->quantity)};
    return limit;
}
