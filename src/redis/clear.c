#include "redis/nodes.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"

enum {
    RECORD_NAME_END = 34 /* from its first brace on; an extra key's name is longer */
};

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
    redisReply *page = pk_connection_call_for(
        connection, REDIS_REPLY_ARRAY,
        (const char *[]){"SCAN", cursor, "MATCH", pattern, "COUNT", sweeps ? "100" : "1000", NULL});
    bool ok = page && page->elements == 2 && page->element[0]->type == REDIS_REPLY_STRING;
    size_t count = 0;
    for (size_t i = 0; ok && i < page->element[1]->elements; i++) {
        const char *key = page->element[1]->element[i]->str, *brace = key ? strchr(key, '{') : NULL;
        if (!brace || (sweeps && strlen(brace) != RECORD_NAME_END))
            continue;
        if (sweeps)
            pk_connection_add(connection, 4,
                              (const char *[]){"EVAL", (const char *)pk_redis_sweep, "1", key},
                              NULL);
        else
            pk_connection_add(connection, 2, (const char *[]){"UNLINK", key}, NULL);
        count++;
    }
    if (ok)
        snprintf(cursor, 32, "%s", page->element[0]->str);
    freeReplyObject(page);
    return ok && await_integers(connection, count);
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

static bool clear_at(struct connection *connection, const struct host *host, uint64_t name_hash,
                     bool has_topics)
{
    const char *prefix = connection->connector->config->prefix;
    char cursor[32] = "0";
    pk_connection_open_database(connection, host);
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

struct clearing {
    struct node_pool *pool;
    uint64_t name_hash;
    bool ok;
};

static void *clear_everywhere(void *argument)
{
    struct clearing *clearing = argument;
    struct node_pool *pool = clearing->pool;
    struct connection connection = {.connector = pool->connector};
    pthread_mutex_lock(&pool->monitor->mutex);
    clearing->ok = true;
    for (size_t i = 0; i < pool->node_count; i++) {
        struct host host = pool->nodes[i]->host;
        if (!pool->nodes[i]->slot_count)
            continue;
        bool has_topics = pool->nodes[i] == node_of_key(pool, 0);
        pthread_mutex_unlock(&pool->monitor->mutex);
        clearing->ok = *host.name &&
                       clear_at(&connection, &host, clearing->name_hash, has_topics) &&
                       clearing->ok;
        pthread_mutex_lock(&pool->monitor->mutex);
    }
    pthread_mutex_unlock(&pool->monitor->mutex);
    pk_connection_close(&connection);
    pk_connector_end_thread(pool->connector);
    return NULL;
}

/* The work is done on a thread of ours, because there a broken TLS connection raises no SIGPIPE. */
penstock_status pk_redis_clear(struct node_pool *pool, uint64_t name_hash)
{
    struct clearing clearing = {.pool = pool, .name_hash = name_hash};
    pthread_t thread;
    if (!pk_thread_start(&thread, clear_everywhere, &clearing))
        return PENSTOCK_NO_MEMORY;
    pthread_join(thread, NULL);
    return clearing.ok ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
}
