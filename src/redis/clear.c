#include "redis/nodes.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"

/* Removes one page of SCAN's keys. They are in many slots, so each gets its own command. */
static bool remove_page(struct connection *connection, const redisReply *keys)
{
    for (size_t i = 0; i < keys->elements; i++)
        pk_connection_add(
            connection, 2,
            (const char *[]){"UNLINK", keys->element[i]->str ? keys->element[i]->str : ""}, NULL);
    for (size_t i = 0; i < keys->elements; i++) {
        redisReply *reply = pk_connection_read(connection, clock_ns() + SETUP_TIMEOUT_NS);
        if (reply && reply->type != REDIS_REPLY_INTEGER)
            pk_connection_fail_by_reply(connection, reply);
        freeReplyObject(reply);
    }
    return connection->reader;
}

static bool clear_at(struct connection *connection, const struct host *host, const char *pattern)
{
    char cursor[32] = "0";
    pk_connection_open_database(connection, host);
    for (;;) {
        redisReply *page = pk_connection_call_for(
            connection, REDIS_REPLY_ARRAY,
            (const char *[]){"SCAN", cursor, "MATCH", pattern, "COUNT", "1000", NULL});
        bool ok = page && page->elements == 2 && page->element[0]->type == REDIS_REPLY_STRING &&
                  remove_page(connection, page->element[1]);
        if (ok)
            snprintf(cursor, sizeof cursor, "%s", page->element[0]->str);
        freeReplyObject(page);
        if (!ok || strcmp(cursor, "0") == 0)
            return ok;
    }
}

struct clearing {
    struct node_pool *pool;
    struct key_name pattern;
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
        pthread_mutex_unlock(&pool->monitor->mutex);
        clearing->ok =
            *host.name && clear_at(&connection, &host, clearing->pattern.text) && clearing->ok;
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
    struct clearing clearing = {
        .pool = pool, .pattern = pk_key_name_pattern(pool->connector->config->prefix, name_hash)};
    pthread_t thread;
    if (!pk_thread_start(&thread, clear_everywhere, &clearing))
        return PENSTOCK_NO_MEMORY;
    pthread_join(thread, NULL);
    return clearing.ok ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
}
