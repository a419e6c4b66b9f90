/* Following a cluster's map of which Redis has which slots. */
#include "redis/dispatch.h"

#include "base/event.h"

/* Returns false if the store is closing. If every host in the URL has failed and no Redis is known
 * yet, the first node is marked down, so that decisions stop waiting for it. */
static bool after_failure(struct dispatcher *dispatcher, const struct connection *connection,
                          size_t failures)
{
    struct node_pool *pool = dispatcher->pool;
    pthread_mutex_lock(&pool->monitor->mutex);
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a URL has at least one host. */
    bool tried_all = failures % dispatcher->config->seed_count == 0;
    if (!*pool->nodes[0]->host.name && (tried_all || connection->error.status == PENSTOCK_INVALID))
        pk_dispatch_fail_node(dispatcher, pool->nodes[0], &connection->error);
    bool keeps_running = pk_monitor_sleep(pool->monitor, tried_all ? DISCOVERY_RETRY_NS : 0);
    pthread_mutex_unlock(&pool->monitor->mutex);
    return keeps_running;
}

/* An entry of CLUSTER SLOTS: the first slot, the last, and the primary's host and port. */
static void assign_range(struct node_pool *pool, const redisReply *range, struct host host)
{
    if (!pk_reply_is_array(range, 3) || !pk_reply_is_array(range->element[2], 2))
        return;
    const redisReply *name = range->element[2]->element[0];
    long long first = range->element[0]->integer, last = range->element[1]->integer;
    if (first < 0 || last >= HASH_SLOTS ||
        !pk_host_from_text(&host, name->str, name->type == REDIS_REPLY_STRING ? name->len : 0,
                           range->element[2]->element[1]->integer))
        return;
    if (!*pool->nodes[0]->host.name)
        pk_node_move(pool->nodes[0], &host);
    struct node *node = pk_node_at(pool, &host);
    if (node)
        node->served_slot = (uint16_t)first;
    for (long long slot = first; node && slot <= last; slot++)
        pk_node_assign_slot(node, (uint16_t)slot);
}

/* A cluster does not announce a failover, but a node then fails, or redirects a heartbeat. */
static bool await_change(struct node_pool *pool)
{
    uint64_t due_ns = clock_ns() + MAP_REFRESH_SECONDS * PENSTOCK_SECOND;
    pk_monitor_sleep(pool->monitor, DISCOVERY_RETRY_NS);
    for (uint64_t left_ns; !pool->monitor->stopping && !pool->wants_map &&
                           !pk_node_pool_outage(pool) &&
                           (left_ns = sub_floored(due_ns, clock_ns()));)
        condition_wait(&pool->monitor->changed, &pool->monitor->mutex, left_ns);
    pool->wants_map = false;
    return !pool->monitor->stopping;
}

/* Reads the map, and sleeps until it is time to read it again. False on failure or closing. */
static bool read_slots(struct node_pool *pool, struct connection *connection)
{
    redisReply *reply = pk_connection_call_for(connection, REDIS_REPLY_ARRAY,
                                               (const char *[]){"CLUSTER", "SLOTS", NULL});
    bool ok = reply && (reply->elements || pk_connection_fail(connection, PENSTOCK_UNAVAILABLE,
                                                              "its cluster has no slots assigned"));
    connection->step_timeout_ns = 0;
    pthread_mutex_lock(&pool->monitor->mutex);
    for (size_t i = 0; ok && i < reply->elements; i++)
        assign_range(pool, reply->element[i], connection->host);
    freeReplyObject(reply);
    ok = ok && await_change(pool);
    pthread_mutex_unlock(&pool->monitor->mutex);
    return ok;
}

/* The URL's hosts may have been retired, so the nodes that are known are tried after them. */
void *pk_follow_cluster(void *argument)
{
    struct dispatcher *dispatcher = argument;
    struct node_pool *pool = dispatcher->pool;
    const struct redis_config *config = dispatcher->config;
    struct connection connection = {.connector = pool->connector};
    size_t failures = 0;
    do {
        pthread_mutex_lock(&pool->monitor->mutex);
        size_t i =
            failures % (config->seed_count + (*pool->nodes[0]->host.name ? pool->node_count : 0));
        struct host host =
            i < config->seed_count ? config->seeds[i] : pool->nodes[i - config->seed_count]->host;
        pthread_mutex_unlock(&pool->monitor->mutex);
        connection.step_timeout_ns = seed_timeout_ns(config, failures);
        if (pk_connection_open(&connection, &host, &config->login))
            while (read_slots(pool, &connection))
                continue;
    } while (after_failure(dispatcher, &connection, ++failures));
    pk_connection_close(&connection);
    pk_connector_end_thread(pool->connector);
    return NULL;
}
