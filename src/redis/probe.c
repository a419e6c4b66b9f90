#include "redis/nodes.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"

/* Every probe names a list of key secrets, but only the heartbeat reads or writes it. */
static struct key_name key_name(const struct connection *connection, uint64_t key_hash)
{
    return pk_key_name_shared(connection->connector->config->prefix, "secrets", key_hash);
}

/* The first such key that is in this slot, so that every process finds the same one. The search
 * takes some milliseconds, and is repeated only when the slot has changed. */
static struct key_name key_in(struct probe *probe, const struct connection *connection, int slot)
{
    if (connection->connector->config->topology == CLUSTER && pk_hash_slot(probe->key_hash) != slot)
        for (probe->key_hash = 0; pk_hash_slot(probe->key_hash) != slot;)
            probe->key_hash++;
    return key_name(connection, probe->key_hash);
}

/* A cluster that sends a probe elsewhere is working. Only our map of it is out of date. */
static bool was_redirected(const struct connection *connection, const redisReply *reply)
{
    return connection->connector->config->topology == CLUSTER &&
           (pk_reply_is(reply, "MOVED") || pk_reply_is(reply, "ASK") ||
            pk_reply_is(reply, "TRYAGAIN"));
}

static void expect(struct connection *connection, int type)
{
    redisReply *reply = pk_connection_await_reply(connection);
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
    struct key_name key = key_in(probe, connection, slot);
    const char *script = (const char *)pk_redis_heartbeat;
    const char *announces = connection->connector->config->one_shot ? "0" : "1";
    const char *words[] = {"EVAL", script, "1", key.text, probe->own_secret.text, announces};
    pk_connection_add(connection, COUNT_OF(words), words, NULL);
}

bool pk_probe_read_heartbeat(struct probe *probe, const struct connection *connection,
                             const redisReply *reply)
{
    snprintf(probe->other_secret.text, sizeof probe->other_secret.text, "%s",
             reply->type == REDIS_REPLY_STRING ? reply->str : "");
    return reply->type != REDIS_REPLY_ERROR || was_redirected(connection, reply);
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
    freeReplyObject(reply);
}

/* The trial is a call of the script with no groups. Like a real call, it fails on a replica, on a
 * Redis that is out of memory, and in a cluster that is down. Unless the URL says that this is a
 * cluster, the trial names keys in two slots, so that it fails if this is one after all. */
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
    expect(connection, REDIS_REPLY_ARRAY);
    probe->latency_ns = clock_ns() - sent_ns;
    expect(connection, REDIS_REPLY_INTEGER);
    expect_heartbeat(probe, connection);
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
