/* Removing all of a name's keys, over connections of its own, as that can take a while. */
#include <inttypes.h>

#include "redis/script.h"

/* Removes one page of SCAN's keys. They are in many slots, so each gets its own command. */
static bool remove_page(struct wire *wire, const redisReply *keys)
{
    for (size_t i = 0; i < keys->elements; i++)
        pk_wire_add(wire, 2,
                    (const char *[]){"UNLINK", keys->element[i]->str ? keys->element[i]->str : ""},
                    NULL);
    for (size_t i = 0; i < keys->elements; i++) {
        redisReply *reply = pk_wire_read(wire, clock_ns() + PATIENCE_NS);
        if (reply && reply->type != REDIS_REPLY_INTEGER)
            pk_wire_fail_by_reply(wire, reply);
        freeReplyObject(reply);
    }
    return wire->reader;
}

static bool clear_at(struct wire *wire, const struct host *host, const char *pattern)
{
    const struct redis_config *config = wire->dialer->config;
    char cursor[32] = "0";
    if (pk_wire_open(wire, host, &config->login) && *config->database)
        freeReplyObject(pk_wire_ask(wire, REDIS_REPLY_STATUS,
                                    (const char *[]){"SELECT", config->database, NULL}));
    for (;;) {
        redisReply *page =
            pk_wire_ask(wire, REDIS_REPLY_ARRAY,
                        (const char *[]){"SCAN", cursor, "MATCH", pattern, "COUNT", "1000", NULL});
        bool ok = page && page->elements == 2 && page->element[0]->type == REDIS_REPLY_STRING &&
                  remove_page(wire, page->element[1]);
        if (ok)
            snprintf(cursor, sizeof cursor, "%s", page->element[0]->str);
        freeReplyObject(page);
        if (!ok || strcmp(cursor, "0") == 0)
            return ok;
    }
}

struct clearing {
    struct redis *redis;
    char pattern[KEY_NAME_BYTES];
    bool ok;
};

static void *clear_everywhere(void *argument)
{
    struct clearing *clearing = argument;
    struct redis *redis = clearing->redis;
    struct wire wire = {.dialer = &redis->dialer};
    pthread_mutex_lock(&redis->mutex);
    clearing->ok = true;
    for (size_t i = 0; i < redis->node_count; i++) {
        struct host host = redis->nodes[i]->host;
        if (!redis->nodes[i]->slot_count)
            continue;
        pthread_mutex_unlock(&redis->mutex);
        clearing->ok = *host.name && clear_at(&wire, &host, clearing->pattern) && clearing->ok;
        pthread_mutex_lock(&redis->mutex);
    }
    pthread_mutex_unlock(&redis->mutex);
    pk_wire_close(&wire);
    return NULL;
}

/* It runs on a thread of ours, where a broken TLS connection raises no SIGPIPE. */
penstock_status pk_redis_clear(struct redis *redis, uint64_t name_hash)
{
    struct clearing clearing = {.redis = redis};
    pthread_t thread;
    snprintf(clearing.pattern, sizeof clearing.pattern, "%s:" KEY_LAYOUT ":{*}%016" PRIx64 "*",
             redis->config.prefix, name_hash);
    if (!pk_thread_start(&thread, clear_everywhere, &clearing))
        return PENSTOCK_NO_MEMORY;
    pthread_join(thread, NULL);
    return clearing.ok ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
}
