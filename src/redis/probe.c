#include "redis/probe.h"

#include <inttypes.h>

#include "redis/script.h"

struct key_name {
    char text[KEY_NAME_BYTES];
};

static struct key_name key_name(const struct wire *wire, uint64_t key_hash)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s:" KEY_LAYOUT ":{%016" PRIx64 "}",
             wire->dialer->config->prefix, key_hash);
    return name;
}

/* The search takes some milliseconds, but only when the slot has changed. */
static struct key_name key_in(struct probe *probe, const struct wire *wire, int slot)
{
    while (wire->dialer->config->topology == CLUSTER && pk_hash_slot(probe->key_hash) != slot)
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

bool pk_probe_was_redirected(const struct wire *wire, const redisReply *reply)
{
    return wire->dialer->config->topology == CLUSTER &&
           (pk_reply_is(reply, "MOVED") || pk_reply_is(reply, "ASK") ||
            pk_reply_is(reply, "TRYAGAIN"));
}

static bool try_call(struct wire *wire, int type, const char **words)
{
    redisReply *reply = pk_wire_call(wire, words);
    if (reply && reply->type != type && !pk_probe_was_redirected(wire, reply))
        pk_wire_fail_by_reply(wire, reply);
    freeReplyObject(reply);
    return wire->reader;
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

/* An empty call fails as a real one would on a replica, without memory or in a cluster that is
 * down. Two keys in different slots also fail on a cluster that was taken for a single Redis. */
bool pk_probe(struct probe *probe, struct wire *wire, int slot)
{
    if (!load_script(probe, wire) || slot == NO_SLOT)
        return wire->reader;
    struct key_name key = key_in(probe, wire, slot), other = key_name(wire, probe->key_hash + 1);
    return try_call(
               wire, REDIS_REPLY_ARRAY,
               wire->dialer->config->topology == CLUSTER
                   ? (const char *[]){"EVALSHA", probe->sha, "1", key.text, NULL}
                   : (const char *[]){"EVALSHA", probe->sha, "2", key.text, other.text, NULL}) &&
           try_call(wire, REDIS_REPLY_INTEGER,
                    (const char *[]){"EVAL", (const char *)pk_redis_probe, "1", key.text, NULL});
}

void pk_probe_add_heartbeat(struct probe *probe, struct wire *wire, int slot, bool carries_script)
{
    if (slot == NO_SLOT) {
        pk_wire_add(wire, 1, (const char *[]){"PING"}, NULL);
        return;
    }
    struct key_name key = key_in(probe, wire, slot);
    pk_wire_add(wire, 4,
                carries_script
                    ? (const char *[]){"EVAL", (const char *)pk_redis_script, "1", key.text}
                    : (const char *[]){"EVALSHA", probe->sha, "1", key.text},
                NULL);
}

/* A replica refuses any script that has this first line. */
bool pk_probe_is_primary(struct wire *wire)
{
    struct key_name key = key_name(wire, 0);
    return try_call(wire, REDIS_REPLY_INTEGER,
                    (const char *[]){"EVAL", "#!lua\nreturn 1", "1", key.text, NULL});
}
