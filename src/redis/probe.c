#include "redis/probe.h"

#include <inttypes.h>

#include "base/error.h"
#include "redis/script.h"

struct key_name {
    char text[KEY_NAME_BYTES];
};

/* The list of key secrets that heartbeat.lua keeps. The other probes name it, but leave it alone.
 */
static struct key_name key_name(const struct wire *wire, uint64_t key_hash)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s:" KEY_LAYOUT ":secrets:{%016" PRIx64 "}",
             wire->dialer->config->prefix, key_hash);
    return name;
}

/* Every process arrives at the same key for a slot. The search takes some milliseconds, but only
 * when the slot has changed. */
static struct key_name key_in(struct probe *probe, const struct wire *wire, int slot)
{
    if (wire->dialer->config->topology == CLUSTER && pk_hash_slot(probe->key_hash) != slot)
        for (probe->key_hash = 0; pk_hash_slot(probe->key_hash) != slot;)
            probe->key_hash++;
    return key_name(wire, probe->key_hash);
}

int pk_probe_slot(const struct node *node)
{
    for (int i = 0; node->slot_count && i < HASH_SLOTS; i++) {
        uint16_t slot = (uint16_t)((node->served_slot + i) % HASH_SLOTS);
        if (node_of(node->redis, slot) == node)
            return slot;
    }
    return NO_SLOT;
}

/* A cluster that sends a probe elsewhere is working. Only our map of it is out of date. */
static bool was_redirected(const struct wire *wire, const redisReply *reply)
{
    return wire->dialer->config->topology == CLUSTER &&
           (pk_reply_is(reply, "MOVED") || pk_reply_is(reply, "ASK") ||
            pk_reply_is(reply, "TRYAGAIN"));
}

static void expect(struct wire *wire, int type)
{
    redisReply *reply = pk_wire_await_reply(wire);
    if (reply && reply->type != type && !was_redirected(wire, reply))
        pk_wire_fail_by_reply(wire, reply);
    freeReplyObject(reply);
}

static bool load_script(struct probe *probe, struct wire *wire)
{
    redisReply *sha =
        pk_wire_ask(wire, REDIS_REPLY_STRING,
                    (const char *[]){"SCRIPT", "LOAD", (const char *)pk_redis_script, NULL});
    if (sha)
        snprintf(probe->sha, sizeof probe->sha, "%s", sha->str);
    freeReplyObject(sha);
    return wire->reader;
}

void pk_probe_add_heartbeat(struct probe *probe, struct wire *wire, int slot)
{
    if (slot == NO_SLOT) {
        pk_wire_add(wire, 1, (const char *[]){"PING"}, NULL);
        return;
    }
    struct key_name key = key_in(probe, wire, slot);
    const char *script = (const char *)pk_redis_heartbeat;
    const char *announces = wire->dialer->config->one_shot ? "0" : "1";
    const char *words[] = {"EVAL", script, "1", key.text, probe->own_secret.text, announces};
    pk_wire_add(wire, COUNT_OF(words), words, NULL);
}

bool pk_probe_read_heartbeat(struct probe *probe, const struct wire *wire, const redisReply *reply)
{
    snprintf(probe->other_secret.text, sizeof probe->other_secret.text, "%s",
             reply->type == REDIS_REPLY_STRING ? reply->str : "");
    return reply->type != REDIS_REPLY_ERROR || was_redirected(wire, reply);
}

bool pk_probe_met_other_secret(const struct probe *probe, const struct wire *wire,
                               penstock_error *conflict)
{
    if (!*probe->other_secret.text)
        return false;
    const char *difference = pk_secret_difference(probe->own_secret.text, probe->other_secret.text);
    if (wire->dialer->config->one_shot)
        pk_fail(conflict, PENSTOCK_INVALID,
                "Redis at %s: %s, so the two would share no counts or bans. Use the server's "
                "setting or, if that server is gone for good, delete the Redis key %s",
                pk_host_text(&wire->host).text, difference, key_name(wire, probe->key_hash).text);
    else
        pk_fail(conflict, PENSTOCK_INVALID,
                "Redis at %s: %s, so the two share no counts or bans. Give all of them the same",
                pk_host_text(&wire->host).text, difference);
    return true;
}

/* A command that has the wrong secret would change keys that no server reads, so it fails. */
static void expect_heartbeat(struct probe *probe, struct wire *wire)
{
    redisReply *reply = pk_wire_await_reply(wire);
    if (reply && !pk_probe_read_heartbeat(probe, wire, reply))
        pk_wire_fail_by_reply(wire, reply);
    else if (reply && wire->dialer->config->one_shot &&
             pk_probe_met_other_secret(probe, wire, &wire->trouble))
        pk_wire_close(wire);
    freeReplyObject(reply);
}

/* An empty call fails as a real one would on a replica, without memory or in a cluster that is
 * down. Two keys in different slots also fail on a cluster that was taken for a single Redis. */
bool pk_probe(struct probe *probe, struct wire *wire, int slot)
{
    if (!load_script(probe, wire) || slot == NO_SLOT)
        return wire->reader;
    struct key_name key = key_in(probe, wire, slot), other = key_name(wire, probe->key_hash + 1);
    if (wire->dialer->config->topology == CLUSTER)
        pk_wire_add(wire, 4, (const char *[]){"EVALSHA", probe->sha, "1", key.text}, NULL);
    else
        pk_wire_add(wire, 5, (const char *[]){"EVALSHA", probe->sha, "2", key.text, other.text},
                    NULL);
    pk_wire_add(wire, 4, (const char *[]){"EVAL", (const char *)pk_redis_probe, "1", key.text},
                NULL);
    pk_probe_add_heartbeat(probe, wire, slot);
    uint64_t sent_ns = clock_ns();
    expect(wire, REDIS_REPLY_ARRAY);
    probe->latency_ns = clock_ns() - sent_ns;
    expect(wire, REDIS_REPLY_INTEGER);
    expect_heartbeat(probe, wire);
    return wire->reader;
}

/* A replica refuses any script that has this first line. */
bool pk_probe_is_primary(struct wire *wire)
{
    struct key_name key = key_name(wire, 0);
    freeReplyObject(pk_wire_ask(wire, REDIS_REPLY_INTEGER,
                                (const char *[]){"EVAL", "#!lua\nreturn 1", "1", key.text, NULL}));
    return wire->reader;
}
