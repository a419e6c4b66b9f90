/* Finding out which Redis has which slots in a cluster. Until that is known,
 * the first node has them all, and no host. */
#include "redis/topology.h"

#include "redis/redis.h"

bool pk_host_from_text(struct host *host, const char *name, size_t name_size, long long port)
{
    if (name_size >= sizeof host->name || port < 1 || port > UINT16_MAX)
        return false;
    for (size_t i = 0; i < name_size; i++)
        if (name[i] <= ' ' || name[i] > '~')
            return false;
    if (name_size)
        snprintf(host->name, sizeof host->name, "%.*s", (int)name_size, name);
    snprintf(host->port, sizeof host->port, "%u", (uint16_t)port);
    return true;
}

/* Returns whether to go on. When every seed has failed and no Redis is known, decisions stop
 * waiting for one. */
static bool after_failure(struct redis *redis, const struct wire *wire, size_t failures)
{
    pthread_mutex_lock(&redis->mutex);
    bool tried_all = failures % redis->config.seed_count == 0;
    if (!*redis->nodes[0]->host.name && (tried_all || wire->trouble.status == PENSTOCK_INVALID))
        pk_node_fail(redis->nodes[0], &wire->trouble);
    bool goes_on = pk_redis_pause(redis, tried_all ? TOPOLOGY_RETRY_NS : 0);
    pthread_mutex_unlock(&redis->mutex);
    return goes_on;
}

int64_t pk_patience_for_seed(const struct redis_config *config, size_t failures)
{
    int64_t whole_ns = config->one_shot ? config->timeout_ns : PATIENCE_NS;
    return failures + 1 < config->seed_count ? whole_ns / (int64_t)(config->seed_count + 1) : 0;
}

/* An entry of CLUSTER SLOTS: the first slot, the last, and the primary's host and port. */
static void assign_range(struct redis *redis, const redisReply *range, struct host host)
{
    if (!pk_reply_is_array(range, 3) || !pk_reply_is_array(range->element[2], 2))
        return;
    const redisReply *name = range->element[2]->element[0];
    long long first = range->element[0]->integer, last = range->element[1]->integer;
    if (first < 0 || last >= HASH_SLOTS ||
        !pk_host_from_text(&host, name->str, name->type == REDIS_REPLY_STRING ? name->len : 0,
                           range->element[2]->element[1]->integer))
        return;
    if (!*redis->nodes[0]->host.name)
        pk_node_move(redis->nodes[0], &host);
    struct node *node = pk_node_at(redis, &host);
    if (node)
        node->served_slot = (uint16_t)first;
    for (long long slot = first; node && slot <= last; slot++)
        pk_slot_assign(redis, (uint16_t)slot, node);
}

static bool read_slots(struct redis *redis, struct wire *wire)
{
    redisReply *reply =
        pk_wire_ask(wire, REDIS_REPLY_ARRAY, (const char *[]){"CLUSTER", "SLOTS", NULL});
    bool ok = reply && (reply->elements || pk_wire_fail(wire, PENSTOCK_UNAVAILABLE,
                                                        "its cluster has no slots assigned"));
    wire->patience_ns = 0;
    pthread_mutex_lock(&redis->mutex);
    for (size_t i = 0; ok && i < reply->elements; i++)
        assign_range(redis, reply->element[i], wire->host);
    freeReplyObject(reply);
    ok = ok &&
         pk_redis_pause(redis, pk_redis_trouble(redis) ? TOPOLOGY_RETRY_NS : TOPOLOGY_REFRESH_NS);
    pthread_mutex_unlock(&redis->mutex);
    return ok;
}

/* A failover is announced by nobody, so the map is read again every second: from a seed or, as
 * seeds can be retired, from any node that is known. */
void *pk_follow_cluster(void *argument)
{
    struct redis *redis = argument;
    const struct redis_config *config = &redis->config;
    struct wire wire = {.dialer = &redis->dialer};
    size_t failures = 0;
    do {
        pthread_mutex_lock(&redis->mutex);
        size_t i =
            failures % (config->seed_count + (*redis->nodes[0]->host.name ? redis->node_count : 0));
        struct host host =
            i < config->seed_count ? config->seeds[i] : redis->nodes[i - config->seed_count]->host;
        pthread_mutex_unlock(&redis->mutex);
        wire.patience_ns = pk_patience_for_seed(config, failures);
        if (pk_wire_open(&wire, &host, &config->login))
            while (read_slots(redis, &wire))
                continue;
    } while (after_failure(redis, &wire, ++failures));
    pk_wire_close(&wire);
    return NULL;
}
