#include "redis/nodes.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"

static bool await_integers(struct connection *connection, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        redisReply *reply = pk_connection_read(connection, clock_ns() + SETUP_TIMEOUT_NS);
        if (reply && reply->type != REDIS_REPLY_INTEGER)
            pk_connection_fail_by_reply(connection, reply);
        freeReplyObject(reply);
    }
    return connection->reader;
}

/* Removes or sweeps the next page of SCAN's keys. They are in many slots, so each gets its own
 * command. Returns false on failure. */
static bool visit_page(struct connection *connection, const char *pattern, char cursor[32],
                       bool sweeps)
{
    redisReply *page = pk_scan_page(connection, pattern, cursor, sweeps ? "100" : "1000");
    if (!page)
        return false;
    size_t count = 0;
    for (size_t i = 0; i < page->element[1]->elements; i++) {
        const char *key = page->element[1]->element[i]->str,
                   *suffix = pk_key_name_suffix(key, NULL);
        bool is_of_meter =
            suffix && (!strcmp(suffix, METER_SUFFIX) || !strcmp(suffix, ACCOUNT_SUFFIX));
        if (!suffix || (sweeps ? *suffix && !is_of_meter : is_of_meter))
            continue;
        if (sweeps)
            pk_connection_add(connection, 4,
                              (const char *[]){"EVAL", (const char *)pk_redis_sweep, "1", key},
                              NULL);
        else
            pk_connection_add(connection, 2, (const char *[]){"UNLINK", key}, NULL);
        count++;
    }
    freeReplyObject(page);
    return await_integers(connection, count);
}

bool pk_sweep_step(struct sweep *sweep, struct node_pool *pool)
{
    struct node *node = NULL;
    for (size_t i = 0; i < pool->node_count && !node; i++)
        node =
            pool->nodes[i]->wants_sweep && pool->nodes[i]->state == NODE_UP ? pool->nodes[i] : NULL;
    if (!node)
        return false;
    struct host host = node->host;
    pthread_mutex_unlock(&pool->monitor->mutex);
    if (!sweep->connection.reader || !pk_host_equals(&sweep->connection.host, &host)) {
        strcpy(sweep->cursor, "0");
        pk_connection_open_database(&sweep->connection, &host);
    }
    struct key_name pattern = pk_key_name_pattern(pool->connector->config->prefix, 0);
    bool goes_on = visit_page(&sweep->connection, pattern.text, sweep->cursor, true) &&
                   strcmp(sweep->cursor, "0") != 0;
    if (!goes_on)
        pk_connection_close(&sweep->connection);
    pthread_mutex_lock(&pool->monitor->mutex);
    node->wants_sweep = goes_on;
    return true;
}

static bool clear_at(struct connection *connection, bool has_topics, void *context)
{
    uint64_t name_hash = *(const uint64_t *)context;
    const char *prefix = connection->connector->config->prefix;
    char cursor[32] = "0";
    do {
        if (!visit_page(connection, pk_key_name_pattern(prefix, name_hash).text, cursor, false))
            return false;
    } while (strcmp(cursor, "0") != 0);
    if (name_hash || !has_topics)
        return true;
    struct key_name grants = pk_key_name_shared(prefix, GRANTS_NAME, 0);
    pk_connection_add(connection, 2, (const char *[]){"UNLINK", grants.text}, NULL);
    return await_integers(connection, 1);
}

penstock_status pk_redis_clear(struct node_pool *pool, uint64_t name_hash)
{
    penstock_error error;
    return pk_visit_nodes(pool, NULL, clear_at, &name_hash, &error) ? PENSTOCK_OK : error.status;
}
