/* Telling the store's health why decisions fail. A flood fails many at once, so a message is
 * written only now and then. */
#include "base/error.h"
#include "redis/redis.h"

enum {
    NOTE_INTERVAL_NS = 100000000
};

/* It covers the failures that go unnoted after this one. */
#define NOTE_LASTS_NS (HEALTH_QUIET_NS + NOTE_INTERVAL_NS)

static bool is_note_due(uint64_t *due_ns)
{
    uint64_t now_ns = clock_ns();
    if (now_ns < *due_ns)
        return false;
    *due_ns = now_ns + NOTE_INTERVAL_NS;
    return true;
}

void pk_note_degraded(const struct node *node, const char *cause)
{
    struct redis *redis = node->redis;
    if (!is_note_due(&redis->degraded_note_due_ns))
        return;
    if (*node->host.name)
        pk_health_note(&redis->store, PENSTOCK_UNAVAILABLE, NOTE_LASTS_NS, "Redis at %s: %s",
                       pk_host_text(&node->host).text, cause);
    else
        pk_health_note(&redis->store, PENSTOCK_UNAVAILABLE, NOTE_LASTS_NS,
                       "%s did not answer in time with Redis's address",
                       redis->config.topology == SENTINEL ? "Sentinel" : "the cluster");
}

void pk_note_lost_call(const struct node *node, const penstock_error *trouble)
{
    if (is_note_due(&node->redis->degraded_note_due_ns))
        pk_health_note(&node->redis->store, PENSTOCK_UNAVAILABLE, NOTE_LASTS_NS, "%s",
                       trouble->message);
}

void pk_note_local_eviction(struct redis *redis)
{
    redis->local_evictions++;
    if (is_note_due(&redis->eviction_note_due_ns))
        pk_health_note(&redis->store, PENSTOCK_FULL, NOTE_LASTS_NS,
                       "this node has more than %u keys in use and forgets some, which can then "
                       "pass again; raise sync_keys in the Redis URL",
                       redis->config.sync_keys);
}

void pk_note_damage(const struct node *node, const char *key)
{
    struct redis *redis = node->redis;
    if (!is_note_due(&redis->damage_note_due_ns))
        return;
    if (key)
        pk_health_note(&redis->store, PENSTOCK_DAMAGED, NOTE_LASTS_NS,
                       "Redis at %s: the key %s holds data that Penstock did not write; delete it, "
                       "or reset that client",
                       pk_host_text(&node->wire.host).text, pk_quote(key).text);
    else
        pk_health_note(&redis->store, PENSTOCK_DAMAGED, NOTE_LASTS_NS,
                       "Redis at %s: it answered with data that Penstock did not write",
                       pk_host_text(&node->wire.host).text);
}

const penstock_error *pk_redis_trouble(const struct redis *redis)
{
    for (size_t i = 0; i < redis->node_count; i++)
        if (redis->nodes[i]->slot_count && redis->nodes[i]->state == NODE_DOWN)
            return &redis->nodes[i]->trouble;
    return NULL;
}
