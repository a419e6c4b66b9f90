#include "redis/nodes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"

/* Every probe names a list of key secrets, but only the heartbeat reads or writes it. */
static struct key_name key_name(const struct connection *connection, uint64_t key_hash)
{
    return pk_key_name_shared(connection->connector->config->prefix, "secrets", key_hash);
}

/* The first such key that is in this slot, so that every process finds the same one. */
static struct key_name key_in(struct probe *probe, const struct connection *connection, int slot)
{
    if (connection->connector->config->topology == CLUSTER && pk_hash_slot(probe->key_hash) != slot)
        probe->key_hash = pk_first_hash_in((uint16_t)slot);
    return key_name(connection, probe->key_hash);
}

/* A cluster that sends a probe elsewhere is working. Only our map of it is out of date. */
static bool was_redirected(const struct connection *connection, const redisReply *reply)
{
    return connection->connector->config->topology == CLUSTER &&
           (pk_reply_is(reply, "MOVED") || pk_reply_is(reply, "ASK") ||
            pk_reply_is(reply, "TRYAGAIN"));
}

static void expect(struct connection *connection, redisReply *reply, int type)
{
    if (reply && reply->type != type && !was_redirected(connection, reply))
        pk_connection_fail_by_reply(connection, reply);
    freeReplyObject(reply);
}

static bool load_script(struct probe *probe, struct connection *connection)
{
    redisReply *sha = pk_connection_call_for(
        connection, REDIS_REPLY_STRING,
        (const char *[]){"SCRIPT", "LOAD", (const char *)pk_redis_script, NULL});
    if (sha)
        snprintf(probe->sha, sizeof probe->sha, "%s", sha->str);
    freeReplyObject(sha);
    return connection->reader;
}

void pk_probe_add_heartbeat(struct probe *probe, struct connection *connection, int slot)
{
    if (slot == NO_SLOT) {
        pk_connection_add(connection, 1, (const char *[]){"PING"}, NULL);
        return;
    }
    const struct redis_config *config = connection->connector->config;
    struct heartbeat *heartbeat = &probe->heartbeat;
    struct key_name keys[4 + AUDITED_MAX] = {key_in(probe, connection, slot)};
    size_t count = 1;
    heartbeat->marker = probe->key_hash;
    if (!config->one_shot)
        keys[count++] = pk_key_name_shared(config->prefix, "marker", probe->key_hash);
    if (!config->one_shot && heartbeat->reads_acts) {
        keys[count++] = pk_key_name_shared(config->prefix, "acts", 0);
        keys[count++] = pk_key_name_shared(config->prefix, GRANTS_NAME, 0);
    }
    for (size_t i = 0; i < heartbeat->audited_count && !probe->is_sharded; i++)
        pk_key_name_record(keys[count++].text, config->prefix, heartbeat->audited[i].key_hash,
                           heartbeat->audited[i].name_hash);
    char key_count[24], identity[24], last_act[24], starts[AUDITED_MAX * 24] = "";
    for (size_t i = 0, at = 0; i < heartbeat->audited_count; i++)
        at += (size_t)snprintf(starts + at, sizeof starts - at, "%" PRIu64 " ",
                               heartbeat->audited[i].start_ns / MICROSECOND_NS);
    snprintf(key_count, sizeof key_count, "%zu", count);
    snprintf(identity, sizeof identity, "%016" PRIx64, heartbeat->known_identity);
    snprintf(last_act, sizeof last_act, "%" PRIu64, heartbeat->last_act);
    const char *words[COUNT_OF(keys) + 8] = {"EVAL", (const char *)pk_redis_heartbeat, key_count};
    int size = 3;
    for (size_t i = 0; i < count; i++)
        words[size++] = keys[i].text;
    words[size++] = probe->own_secret.text;
    words[size++] = config->one_shot ? "0" : "1";
    words[size++] = identity;
    words[size++] = last_act;
    words[size++] = starts;
    pk_connection_add(connection, size, words, NULL);
}

/* A heartbeat's reply. It ends early for a one-shot command, and on a Redis without the acts. */
enum heartbeat_field {
    OTHER_SECRET,
    TIME_US,
    IDENTITY,
    MUST_SWEEP,
    EVICTIONS, /* -1 if this user may not ask */
    GRANTS_HEADER,
    AUDITED_MISSING,
    ACTS,
    ACTS_LEFT,
    HAS_MISSED_ACTS,
};

static const redisReply *field(const redisReply *reply, enum heartbeat_field index, int type)
{
    static char nothing[1];
    static const redisReply none = {.str = nothing};
    return pk_reply_is_array(reply, index + 1) && reply->element[index]->type == type
               ? reply->element[index]
               : &none;
}

bool pk_probe_read_heartbeat(struct probe *probe, const struct connection *connection,
                             const redisReply *reply)
{
    struct heartbeat *heartbeat = &probe->heartbeat;
    snprintf(probe->other_secret.text, sizeof probe->other_secret.text, "%s",
             field(reply, OTHER_SECRET, REDIS_REPLY_STRING)->str);
    uint64_t time_us = (uint64_t)field(reply, TIME_US, REDIS_REPLY_INTEGER)->integer;
    heartbeat->time_ns = time_us <= TIME_MAX_NS / 1000 ? time_us * 1000 : 0;
    heartbeat->identity = strtoull(field(reply, IDENTITY, REDIS_REPLY_STRING)->str, NULL, 16);
    heartbeat->must_sweep = field(reply, MUST_SWEEP, REDIS_REPLY_INTEGER)->integer;
    heartbeat->evictions = field(reply, EVICTIONS, REDIS_REPLY_INTEGER)->integer;
    char *header = field(reply, GRANTS_HEADER, REDIS_REPLY_STRING)->str;
    heartbeat->grants.generation = strtoull(header, &header, 10);
    heartbeat->grants.summary_bytes = strtoull(header, &header, 10);
    heartbeat->grants.appended_bytes = strtoull(header, &header, 10);
    heartbeat->lacks_audited = field(reply, AUDITED_MISSING, REDIS_REPLY_INTEGER)->integer;
    heartbeat->acts = field(reply, ACTS, REDIS_REPLY_STRING)->str;
    heartbeat->acts_size = field(reply, ACTS, REDIS_REPLY_STRING)->len;
    heartbeat->has_more_acts = field(reply, ACTS_LEFT, REDIS_REPLY_INTEGER)->integer;
    heartbeat->has_missed_acts = field(reply, HAS_MISSED_ACTS, REDIS_REPLY_INTEGER)->integer;
    heartbeat->was_redirected = was_redirected(connection, reply);
    return reply->type != REDIS_REPLY_ERROR || heartbeat->was_redirected;
}

bool pk_probe_found_other_secret(const struct probe *probe, const struct connection *connection,
                                 penstock_error *conflict)
{
    if (!*probe->other_secret.text)
        return false;
    const char *difference = pk_secret_difference(probe->own_secret.text, probe->other_secret.text);
    if (connection->connector->config->one_shot)
        pk_fail(conflict, PENSTOCK_INVALID,
                "Redis at %s: %s, so the two would share no counts or bans. Use the server's "
                "setting or, if that server is gone for good, delete the Redis key %s",
                pk_host_text(&connection->host).text, difference,
                key_name(connection, probe->key_hash).text);
    else
        pk_fail(conflict, PENSTOCK_INVALID,
                "Redis at %s: %s, so the two share no counts or bans. Give all of them the same",
                pk_host_text(&connection->host).text, difference);
    return true;
}

/* A one-shot command with the wrong secret would change keys that no server reads, so it fails. */
static void expect_heartbeat(struct probe *probe, struct connection *connection)
{
    redisReply *reply = pk_connection_await_reply(connection);
    if (reply && !pk_probe_read_heartbeat(probe, connection, reply))
        pk_connection_fail_by_reply(connection, reply);
    else if (reply && connection->connector->config->one_shot &&
             pk_probe_found_other_secret(probe, connection, &connection->error))
        pk_connection_close(connection);
    probe->reply = reply;
}

/* A Redis that cannot name two slots in one call is sharded. If it also has a map with several
 * nodes, the URL has only one of them. */
static void check_for_cluster(struct connection *connection)
{
    redisReply *map = pk_connection_call(connection, (const char *[]){"CLUSTER", "SLOTS", NULL});
    if (map && pk_reply_is_array(map, 2))
        pk_connection_fail(connection, PENSTOCK_INVALID,
                           "it is part of a cluster; write redis+cluster://");
    freeReplyObject(map);
}

/* The trial is a call of the script with no groups. Like a real call, it fails on a replica, on a
 * Redis that is out of memory, and in a cluster that is down. Unless the URL says that this is a
 * cluster, the trial names keys in two slots, to find out whether it is sharded after all. */
bool pk_probe(struct probe *probe, struct connection *connection, int slot)
{
    if (!load_script(probe, connection) || slot == NO_SLOT)
        return connection->reader;
    struct key_name key = key_in(probe, connection, slot),
                    other = key_name(connection, probe->key_hash + 1);
    if (connection->connector->config->topology == CLUSTER)
        pk_connection_add(connection, 4, (const char *[]){"EVALSHA", probe->sha, "1", key.text},
                          NULL);
    else
        pk_connection_add(connection, 5,
                          (const char *[]){"EVALSHA", probe->sha, "2", key.text, other.text}, NULL);
    pk_connection_add(connection, 4,
                      (const char *[]){"EVAL", (const char *)pk_redis_probe, "1", key.text}, NULL);
    pk_probe_add_heartbeat(probe, connection, slot);
    uint64_t sent_ns = clock_ns();
    redisReply *trial = pk_connection_await_reply(connection);
    probe->latency_ns = clock_ns() - sent_ns;
    bool crosses_slots = trial && pk_reply_is(trial, "CROSSSLOT");
    if (crosses_slots)
        freeReplyObject(trial);
    else
        expect(connection, trial, REDIS_REPLY_ARRAY);
    expect(connection, pk_connection_await_reply(connection), REDIS_REPLY_INTEGER);
    expect_heartbeat(probe, connection);
    if (crosses_slots && !probe->is_sharded)
        check_for_cluster(connection);
    probe->is_sharded |= crosses_slots && connection->reader;
    return connection->reader;
}

/* A replica rejects any script that starts with "#!lua". */
bool pk_probe_is_primary(struct connection *connection)
{
    struct key_name key = key_name(connection, 0);
    freeReplyObject(
        pk_connection_call_for(connection, REDIS_REPLY_INTEGER,
                               (const char *[]){"EVAL", "#!lua\nreturn 1", "1", key.text, NULL}));
    return connection->reader;
}
