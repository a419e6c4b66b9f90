/* Going through the keys of every node, to list, clear or sweep them. */
#include "redis/nodes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"

enum {
    RECORD_NAME_END = 34 /* from its first brace on */
};

const char *pk_key_name_suffix(const char *name, uint64_t *key_hash)
{
    const char *brace = name ? strchr(name, '{') : NULL;
    if (!brace || strlen(brace) < RECORD_NAME_END)
        return NULL;
    if (key_hash)
        *key_hash = strtoull(brace + 1, NULL, 16);
    return brace + RECORD_NAME_END;
}

redisReply *pk_scan_page(struct connection *connection, const char *pattern, char cursor[32],
                         const char *count)
{
    redisReply *page = pk_connection_call_for(
        connection, REDIS_REPLY_ARRAY,
        (const char *[]){"SCAN", cursor, "MATCH", pattern, "COUNT", count, NULL});
    if (page && page->elements == 2 && page->element[0]->type == REDIS_REPLY_STRING) {
        snprintf(cursor, 32, "%s", page->element[0]->str);
        return page;
    }
    if (page)
        pk_connection_fail_by_reply(connection, page);
    freeReplyObject(page);
    return NULL;
}

struct visit {
    struct node_pool *pool;
    const uint64_t *key_hash;
    node_visitor *visit;
    void *context;
    penstock_error error;
};

static void *visit_each(void *argument)
{
    struct visit *visit = argument;
    struct node_pool *pool = visit->pool;
    struct connection connection = {.connector = pool->connector};
    pthread_mutex_lock(&pool->monitor->mutex);
    for (size_t i = 0; i < pool->node_count; i++) {
        const struct node *node = pool->nodes[i];
        struct host host = node->host;
        if (!node->slot_count || (visit->key_hash && node != node_of_key(pool, *visit->key_hash)))
            continue;
        int slot = node == node_of_key(pool, 0) ? pk_hash_slot(0) : pk_node_any_slot(node);
        pthread_mutex_unlock(&pool->monitor->mutex);
        if (!*host.name)
            pk_fail(&visit->error, PENSTOCK_UNAVAILABLE, "the address of Redis is not known yet");
        else if (!pk_connection_open_database(&connection, &host) ||
                 !visit->visit(&connection, pk_first_hash_in((uint16_t)slot), visit->context))
            pk_fail(&visit->error, PENSTOCK_UNAVAILABLE, "%s", connection.error.message);
        pthread_mutex_lock(&pool->monitor->mutex);
    }
    pthread_mutex_unlock(&pool->monitor->mutex);
    pk_connection_close(&connection);
    pk_connector_end_thread(pool->connector);
    return NULL;
}

/* The work is done on a thread of ours, because there a broken TLS connection raises no SIGPIPE. */
bool pk_visit_nodes(struct node_pool *pool, const uint64_t *key_hash, node_visitor *visit,
                    void *context, penstock_error *error)
{
    struct visit each = {pool, key_hash, visit, .context = context};
    pthread_t thread;
    if (!pk_thread_start(&thread, visit_each, &each))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    pthread_join(thread, NULL);
    return !each.error.status || pk_fail(error, each.error.status, "%s", each.error.message);
}

/* ---- Clearing -------------------------------------------------------------------------------- */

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

static bool clear_at(struct connection *connection, uint64_t number, void *context)
{
    uint64_t name_hash = *(const uint64_t *)context;
    const char *prefix = connection->connector->config->prefix;
    char cursor[32] = "0";
    do {
        if (!visit_page(connection, pk_key_name_pattern(prefix, name_hash).text, cursor, false))
            return false;
    } while (strcmp(cursor, "0") != 0);
    if (name_hash || number)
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
