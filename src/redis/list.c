/* Listing a name's counts and bans, and a meter's accounts. It only reads. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "redis/store.h"

enum {
    PAGE_KEYS = 256,
    ACCOUNT_HEADER_BYTES = 11, /* meter.c has the layout */
};

/* For this long after Redis has lost its data, the machines may still be putting it back. */
#define PUT_BACK_NS (60 * PENSTOCK_SECOND)

struct listing {
    penstock_limiter *limiter;
    const char *prefix;
    struct rate rate;
    uint64_t now_ns;
    uint64_t marker_ns;   /* when the node's marker was made, or 0 */
    entry_visitor *visit; /* this and the next are for a limiter */
    void *context;
    const penstock_meter_query *query; /* for a meter */
};

static void ask_for(struct connection *connection, struct key_name name)
{
    pk_connection_add(connection, 2, (const char *[]){"GET", name.text}, NULL);
}

/* A string, or a nil for a key that is not there. NULL if the connection has failed. */
static redisReply *next_value(struct connection *connection)
{
    redisReply *reply = pk_connection_await_reply(connection);
    if (!reply || reply->type == REDIS_REPLY_STRING || reply->type == REDIS_REPLY_NIL)
        return reply;
    pk_connection_fail_by_reply(connection, reply);
    freeReplyObject(reply);
    return NULL;
}

static bool fail_for_damage(struct connection *connection, struct key_name name)
{
    return pk_connection_fail(connection, PENSTOCK_DAMAGED,
                              "the key %s is damaged, or not Penstock's", name.text);
}

static bool read_record(struct connection *connection, struct key_name name,
                        const struct rate *rate, struct stored_record *stored)
{
    redisReply *reply = next_value(connection);
    *stored = (struct stored_record){0};
    bool ok = reply && (reply->type == REDIS_REPLY_NIL ||
                        pk_script_decode_stored(reply->str, reply->len, rate, stored) ||
                        fail_for_damage(connection, name));
    freeReplyObject(reply);
    return ok;
}

static struct key_name name_of(const struct listing *listing, uint64_t key_hash)
{
    return pk_key_name_with(listing->prefix, key_hash, listing->limiter->keyless_hash,
                            listing->query ? ACCOUNT_SUFFIX : "");
}

/* ---- Counts and bans ------------------------------------------------------------------------- */

static bool list_entries(struct connection *connection, const struct listing *listing,
                         const uint64_t *key_hashes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct stored_record stored;
        if (!read_record(connection, name_of(listing, key_hashes[i]), &listing->rate, &stored))
            return false;
        penstock_entry entry = {key_hashes[i] + listing->limiter->keyless_hash, stored.window.used,
                                capped_i64(sub_floored(stored.window.end_ns, listing->now_ns)),
                                .is_protected = stored.is_lasting};
        if (entry.used && entry.left_ns)
            listing->visit(listing->context, &entry);
        entry.used = 0;
        entry.left_ns = capped_i64(sub_floored(stored.banned_until_ns, listing->now_ns));
        if (entry.left_ns)
            listing->visit(listing->context, &entry);
    }
    return true;
}

/* ---- Accounts -------------------------------------------------------------------------------- */

struct stored_period {
    double start_us, end_us, next_end_us, kept_until_us, limit, limit_us, kind;
};

static int64_t time_of(double time_us)
{
    return time_us > 0 && time_us < 0x1p53 ? (int64_t)time_us * 1000 : 0;
}

/* Gives the periods that the query wants, without their counts. */
static bool decode_account(const struct listing *listing, const redisReply *reply,
                           penstock_account *account, penstock_period *periods)
{
    struct stored_period stored;
    *account = (penstock_account){.periods = periods};
    if (reply->len < ACCOUNT_HEADER_BYTES || memcmp(reply->str, "M1", 2) != 0)
        return false;
    account->key = (penstock_key){reply->str + ACCOUNT_HEADER_BYTES,
                                  (uint8_t)reply->str[ACCOUNT_HEADER_BYTES - 1]};
    size_t at = ACCOUNT_HEADER_BYTES + account->key.size;
    for (; at + sizeof stored <= reply->len && account->period_count < METER_PERIODS_MAX;
         at += sizeof stored) {
        memcpy(&stored, reply->str + at, sizeof stored);
        if (time_of(stored.next_end_us) > listing->query->since_ns &&
            (uint64_t)time_of(stored.kept_until_us) > listing->now_ns)
            periods[account->period_count++] = (penstock_period){
                time_of(stored.start_us), time_of(stored.end_us), time_of(stored.next_end_us),
                .limit = stored.limit >= 0 && stored.limit <= USAGE_MAX ? (uint64_t)stored.limit
                                                                        : PENSTOCK_NO_LIMIT,
                .kind = stored.kind > 0 && stored.kind < PENSTOCK_PERIOD_KINDS
                            ? (uint32_t)stored.kind
                            : 0};
    }
    return at == reply->len && account->key.size <= PENSTOCK_METER_KEY_MAX;
}

static struct key_name name_of_count(const struct listing *listing, uint64_t key_hash,
                                     const penstock_period *period)
{
    return pk_key_name_with(listing->prefix, key_hash,
                            listing->limiter->keyless_hash + period_id(period), METER_SUFFIX);
}

/* A period that is older than the marker has been put back. */
static bool is_being_put_back(const struct listing *listing, const redisReply *reply,
                              const penstock_account *account)
{
    struct stored_period stored;
    bool is_older = false;
    for (size_t at = ACCOUNT_HEADER_BYTES + account->key.size;
         listing->now_ns < listing->marker_ns + PUT_BACK_NS && at < reply->len;
         at += sizeof stored) {
        memcpy(&stored, reply->str + at, sizeof stored);
        is_older |= stored.limit_us > 0 &&
                    (uint64_t)time_of(stored.limit_us) + PENSTOCK_SECOND < listing->marker_ns;
    }
    return is_older;
}

static bool fail_for_loss(struct connection *connection)
{
    return pk_connection_fail(connection, PENSTOCK_UNAVAILABLE,
                              "it has just lost its data, and the machines may still be putting "
                              "usage back; try again in a minute");
}

static bool ask_for_counts(struct connection *connection, const struct listing *listing,
                           uint64_t key_hash, const redisReply *reply)
{
    penstock_account account;
    penstock_period periods[METER_PERIODS_MAX];
    if (!decode_account(listing, reply, &account, periods))
        return fail_for_damage(connection, name_of(listing, key_hash));
    if (is_being_put_back(listing, reply, &account))
        return fail_for_loss(connection);
    for (size_t i = 0; i < account.period_count; i++)
        ask_for(connection, name_of_count(listing, key_hash, &periods[i]));
    ask_for(connection, name_of(listing, key_hash));
    return true;
}

/* A limit may have been raised before the counts were read. */
static bool update_limits(struct connection *connection, const struct listing *listing,
                          penstock_period *periods, size_t count)
{
    penstock_account account;
    penstock_period latest[METER_PERIODS_MAX];
    redisReply *reply = next_value(connection);
    if (!reply)
        return false;
    size_t known = decode_account(listing, reply, &account, latest) ? account.period_count : 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < known; j++)
            periods[i].limit = period_id(&latest[j]) == period_id(&periods[i]) ? latest[j].limit
                                                                               : periods[i].limit;
    freeReplyObject(reply);
    return true;
}

static bool give_account(struct connection *connection, const struct listing *listing,
                         uint64_t key_hash, const redisReply *reply)
{
    penstock_account account;
    penstock_period periods[METER_PERIODS_MAX];
    decode_account(listing, reply, &account, periods);
    for (size_t i = 0; i < account.period_count; i++) {
        struct stored_record stored;
        if (!read_record(connection, name_of_count(listing, key_hash, &periods[i]), &listing->rate,
                         &stored))
            return false;
        periods[i].used = stored.window.used;
    }
    if (!update_limits(connection, listing, periods, account.period_count))
        return false;
    listing->query->visit(listing->query->context, &account);
    return true;
}

static bool list_accounts(struct connection *connection, const struct listing *listing,
                          const uint64_t *key_hashes, size_t count)
{
    redisReply *replies[PAGE_KEYS] = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = (replies[i] = next_value(connection));
    for (size_t i = 0; ok && i < count; i++)
        ok = replies[i]->type == REDIS_REPLY_NIL ||
             ask_for_counts(connection, listing, key_hashes[i], replies[i]);
    for (size_t i = 0; ok && i < count; i++)
        ok = replies[i]->type == REDIS_REPLY_NIL ||
             give_account(connection, listing, key_hashes[i], replies[i]);
    for (size_t i = 0; i < count; i++)
        freeReplyObject(replies[i]);
    return ok;
}

/* ---- The keys -------------------------------------------------------------------------------- */

static bool list_keys(struct connection *connection, const struct listing *listing,
                      const uint64_t *key_hashes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ask_for(connection, name_of(listing, key_hashes[i]));
    return (listing->query ? list_accounts : list_entries)(connection, listing, key_hashes, count);
}

static bool list_page(struct connection *connection, const struct listing *listing,
                      const redisReply *names)
{
    uint64_t key_hashes[PAGE_KEYS];
    size_t count = 0;
    for (size_t i = 0; i < names->elements; i++) {
        const char *suffix = pk_key_name_suffix(names->element[i]->str, &key_hashes[count]);
        count += suffix && strcmp(suffix, listing->query ? ACCOUNT_SUFFIX : "") == 0;
        if (count == PAGE_KEYS && !list_keys(connection, listing, key_hashes, count))
            return false;
        count %= PAGE_KEYS;
    }
    return list_keys(connection, listing, key_hashes, count);
}

static bool list_all_keys(struct connection *connection, const struct listing *listing)
{
    const penstock_key *key = listing->query ? listing->query->key : NULL;
    if (key)
        return list_keys(connection, listing,
                         &(uint64_t){pk_redis_hash(listing->limiter, key->bytes, key->size)}, 1);
    struct key_name pattern = pk_key_name_pattern(listing->prefix, listing->limiter->keyless_hash);
    char cursor[32] = "0";
    bool ok;
    do {
        redisReply *page = pk_scan_page(connection, pattern.text, cursor, "1000");
        ok = page && list_page(connection, listing, page->element[1]);
        freeReplyObject(page);
    } while (ok && strcmp(cursor, "0") != 0);
    return ok;
}

static bool read_marker(struct connection *connection, struct key_name name, uint64_t *marker_ns)
{
    ask_for(connection, name);
    redisReply *reply = next_value(connection);
    *marker_ns = reply && reply->str ? strtoull(reply->str, NULL, 10) * MICROSECOND_NS : 0;
    freeReplyObject(reply);
    return connection->reader;
}

static bool list_node(struct connection *connection, uint64_t number, void *context)
{
    struct listing *listing = context;
    struct key_name marker = pk_key_name_shared(listing->prefix, "marker", number);
    uint64_t last_marker_ns;
    return read_marker(connection, marker, &listing->marker_ns) &&
           list_all_keys(connection, listing) && read_marker(connection, marker, &last_marker_ns) &&
           (!listing->marker_ns || last_marker_ns == listing->marker_ns ||
            fail_for_loss(connection));
}

/* A node's own connection finds out whether it is the primary, and whether it has our key secret.
 */
static bool list(struct listing listing, penstock_error *error)
{
    struct redis_store *redis = (struct redis_store *)listing.limiter->store;
    const penstock_key *key = listing.query ? listing.query->key : NULL;
    redis_lock_running(redis);
    pk_redis_await_connections(redis);
    const penstock_error *outage = pk_node_pool_outage(&redis->pool);
    bool is_up = !outage || pk_fail(error, PENSTOCK_UNAVAILABLE, "%s", outage->message);
    listing.prefix = redis->config.prefix;
    listing.rate = ((struct redis_limiter *)listing.limiter)->rate;
    listing.now_ns = local_now_ns(&redis->local, 0);
    pthread_mutex_unlock(&redis->monitor.mutex);
    uint64_t key_hash = key ? pk_redis_hash(listing.limiter, key->bytes, key->size) : 0;
    return is_up &&
           pk_visit_nodes(&redis->pool, key ? &key_hash : NULL, list_node, &listing, error);
}

bool pk_redis_list(penstock_limiter *limiter, entry_visitor *visit, void *context,
                   penstock_error *error)
{
    return list((struct listing){limiter, .visit = visit, .context = context}, error);
}

bool pk_redis_list_accounts(penstock_limiter *meter, const penstock_meter_query *query,
                            penstock_error *error)
{
    return list((struct listing){meter, .query = query}, error);
}
