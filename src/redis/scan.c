/* Going through the keys of every node. */
#include "redis/nodes.h"

#include <stdio.h>
#include <stdlib.h>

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
        bool has_topics = node == node_of_key(pool, 0);
        pthread_mutex_unlock(&pool->monitor->mutex);
        if (!*host.name)
            pk_fail(&visit->error, PENSTOCK_UNAVAILABLE, "the address of Redis is not known yet");
        else if (!pk_connection_open_database(&connection, &host) ||
                 !visit->visit(&connection, has_topics, visit->context))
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
