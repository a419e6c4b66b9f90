/* Following Sentinel to the primary. As its client specification says, the next Sentinel is asked
 * when one is unreachable, does not know the name, or names a Redis that is not a live primary. */
#include <stdlib.h>

#include "redis/probe.h"
#include "redis/topology.h"

/* How far asking a Sentinel got. When all fail, the furthest explains it best. */
enum progress {
    SENTINEL_UNREACHABLE,
    NAME_UNKNOWN,
    PRIMARY_UNUSABLE,
    SET_UP_WRONGLY,
};

struct follower {
    struct redis *redis;
    struct wire asking, listening, checking;
    size_t failures;

    /* Of this pass over the Sentinels. */
    enum progress furthest;
    penstock_error trouble;
    size_t unknown_count;
};

static bool note_failure(struct follower *follower, enum progress progress, const struct wire *wire)
{
    follower->unknown_count += progress == NAME_UNKNOWN;
    if (progress != NAME_UNKNOWN && wire->trouble.status == PENSTOCK_INVALID)
        progress = SET_UP_WRONGLY;
    if (progress >= follower->furthest) {
        follower->furthest = progress;
        follower->trouble = wire->trouble;
    }
    return false;
}

static bool ask_for_address(struct follower *follower, struct host *host)
{
    struct wire *wire = &follower->asking;
    const char *service = follower->redis->config.service;
    redisReply *reply =
        pk_wire_call(wire, (const char *[]){"SENTINEL", "GET-MASTER-ADDR-BY-NAME", service, NULL});
    *host = wire->host;
    bool is_unknown = reply && reply->type == REDIS_REPLY_NIL;
    bool ok = reply && pk_reply_is_array(reply, 2) &&
              reply->element[0]->type == REDIS_REPLY_STRING &&
              reply->element[1]->type == REDIS_REPLY_STRING &&
              pk_host_from_text(host, reply->element[0]->str, reply->element[0]->len,
                                strtoll(reply->element[1]->str, NULL, 10));
    if (is_unknown)
        pk_wire_fail(wire, PENSTOCK_UNAVAILABLE, "this Sentinel knows no primary named %s",
                     service);
    else if (reply && !ok)
        pk_wire_fail_by_reply(wire, reply);
    freeReplyObject(reply);
    return ok || note_failure(follower, is_unknown ? NAME_UNKNOWN : SENTINEL_UNREACHABLE, wire);
}

/* It is checked on a connection of its own, so a Sentinel that is out of date costs no decision. */
static bool is_usable(struct follower *follower, const struct host *host)
{
    struct redis *redis = follower->redis;
    struct wire *wire = &follower->checking;
    pthread_mutex_lock(&redis->mutex);
    bool is_in_use =
        pk_host_equals(&redis->nodes[0]->host, host) && redis->nodes[0]->state != NODE_DOWN;
    pthread_mutex_unlock(&redis->mutex);
    if (is_in_use || redis->config.seed_count == 1)
        return true;
    wire->patience_ns = follower->asking.patience_ns;
    bool ok = pk_wire_open(wire, host, &redis->config.login) && pk_probe_is_primary(wire);
    pk_wire_close(wire);
    return ok || note_failure(follower, PRIMARY_UNUSABLE, wire);
}

static bool find_primary(struct follower *follower)
{
    struct redis *redis = follower->redis;
    struct host host;
    if (!ask_for_address(follower, &host) || !is_usable(follower, &host))
        return false;
    follower->asking.patience_ns = 0;
    pthread_mutex_lock(&redis->mutex);
    pk_node_move(redis->nodes[0], &host);
    bool goes_on = !redis->stopping;
    pthread_mutex_unlock(&redis->mutex);
    return goes_on;
}

/* An old primary goes on taking writes that will be lost, so this does not wait for it to refuse
 * them. Sentinel's announcement makes it ask at once; it also asks every second. */
static void follow_one(struct follower *follower, const struct host *sentinel)
{
    const struct login *login = &follower->redis->config.sentinel_login;
    struct wire *listening = &follower->listening;
    if (!pk_wire_open(&follower->asking, sentinel, login))
        note_failure(follower, SENTINEL_UNREACHABLE, &follower->asking);
    else if (find_primary(follower) && pk_wire_open(listening, sentinel, login))
        freeReplyObject(
            pk_wire_ask(listening, REDIS_REPLY_ARRAY,
                        (const char *[]){"SUBSCRIBE", "+switch-master", "+promoted-slave", NULL}));
    while (listening->reader && find_primary(follower))
        if (pk_wire_stirs(listening, TOPOLOGY_REFRESH_NS))
            freeReplyObject(pk_wire_read(listening, clock_ns() + PATIENCE_NS));
    pk_wire_close(listening);
}

/* When every Sentinel has failed and no Redis is known, decisions stop waiting for one. The name
 * is certainly wrong only if every Sentinel says so. */
static void end_pass(struct follower *follower)
{
    struct redis *redis = follower->redis;
    if (follower->unknown_count == redis->config.seed_count)
        follower->trouble.status = PENSTOCK_INVALID;
    if (!*redis->nodes[0]->host.name)
        pk_node_fail(redis->nodes[0], &follower->trouble);
    follower->furthest = SENTINEL_UNREACHABLE;
    follower->unknown_count = 0;
}

void *pk_follow_sentinel(void *argument)
{
    struct redis *redis = argument;
    const struct redis_config *config = &redis->config;
    struct follower follower = {.redis = redis};
    follower.asking.dialer = follower.listening.dialer = follower.checking.dialer = &redis->dialer;
    for (bool goes_on = true; goes_on;) {
        follower.asking.patience_ns = pk_patience_for_seed(config, follower.failures);
        follow_one(&follower, &config->seeds[follower.failures % config->seed_count]);
        bool tried_all = ++follower.failures % config->seed_count == 0;
        pthread_mutex_lock(&redis->mutex);
        if (tried_all)
            end_pass(&follower);
        goes_on = pk_redis_pause(redis, tried_all ? TOPOLOGY_RETRY_NS : 0);
        pthread_mutex_unlock(&redis->mutex);
    }
    pk_wire_close(&follower.asking);
    return NULL;
}
