/* Following Sentinel to the primary. As its client specification says, the next Sentinel is asked
 * when one is unreachable, does not know the name, or names a Redis that is not a live primary. */
#include <stdlib.h>

#include "base/clock.h"
#include "redis/dispatch.h"
#include "redis/nodes.h"

/* How far the attempt with one Sentinel got. If all fail, the one that got furthest is reported. */
enum progress {
    SENTINEL_UNREACHABLE,
    NAME_UNKNOWN,
    PRIMARY_UNUSABLE,
    WRONG_SETTINGS,
};

struct follower {
    struct dispatcher *dispatcher;
    const struct redis_config *config;
    struct connection queries;      /* to a Sentinel */
    struct connection subscription; /* to the same one, for its announcements */
    struct connection candidate;    /* to the Redis that it names */
    size_t failures;

    /* Of this pass over the Sentinels. */
    enum progress furthest;
    penstock_error error;
    size_t unknown_count;
};

static bool note_failure(struct follower *follower, enum progress progress,
                         const struct connection *connection)
{
    follower->unknown_count += progress == NAME_UNKNOWN;
    if (progress != NAME_UNKNOWN && connection->error.status == PENSTOCK_INVALID)
        progress = WRONG_SETTINGS;
    if (progress >= follower->furthest) {
        follower->furthest = progress;
        follower->error = connection->error;
    }
    return false;
}

static bool ask_for_address(struct follower *follower, struct host *host)
{
    struct connection *connection = &follower->queries;
    const char *service = follower->config->service;
    redisReply *reply = pk_connection_call(
        connection, (const char *[]){"SENTINEL", "GET-MASTER-ADDR-BY-NAME", service, NULL});
    *host = connection->host;
    bool is_unknown = reply && reply->type == REDIS_REPLY_NIL;
    bool ok = reply && pk_reply_is_array(reply, 2) &&
              reply->element[0]->type == REDIS_REPLY_STRING &&
              reply->element[1]->type == REDIS_REPLY_STRING &&
              pk_host_from_text(host, reply->element[0]->str, reply->element[0]->len,
                                strtoll(reply->element[1]->str, NULL, 10));
    if (is_unknown)
        pk_connection_fail(connection, PENSTOCK_UNAVAILABLE,
                           "this Sentinel knows no primary named %s", service);
    else if (reply && !ok)
        pk_connection_fail_by_reply(connection, reply);
    freeReplyObject(reply);
    return ok ||
           note_failure(follower, is_unknown ? NAME_UNKNOWN : SENTINEL_UNREACHABLE, connection);
}

/* A new address is checked on a separate connection, so that a Sentinel which is out of date
 * cannot make decisions fail. */
static bool is_usable(struct follower *follower, const struct host *host)
{
    struct node_pool *pool = follower->dispatcher->pool;
    struct connection *connection = &follower->candidate;
    pthread_mutex_lock(&pool->monitor->mutex);
    bool is_in_use =
        pk_host_equals(&pool->nodes[0]->host, host) && pool->nodes[0]->state != NODE_DOWN;
    pthread_mutex_unlock(&pool->monitor->mutex);
    if (is_in_use || follower->config->seed_count == 1)
        return true;
    connection->step_timeout_ns = follower->queries.step_timeout_ns;
    bool ok = pk_connection_open(connection, host, &follower->config->login) &&
              pk_probe_is_primary(connection);
    pk_connection_close(connection);
    return ok || note_failure(follower, PRIMARY_UNUSABLE, connection);
}

static bool find_primary(struct follower *follower)
{
    struct node_pool *pool = follower->dispatcher->pool;
    struct host host;
    if (!ask_for_address(follower, &host) || !is_usable(follower, &host))
        return false;
    follower->queries.step_timeout_ns = 0;
    pthread_mutex_lock(&pool->monitor->mutex);
    pk_node_move(pool->nodes[0], &host);
    bool keeps_running = !pool->monitor->stopping;
    pthread_mutex_unlock(&pool->monitor->mutex);
    return keeps_running;
}

/* Follows one Sentinel until it fails. After a failover the old primary still accepts writes, which
 * will be lost, so we cannot wait for it to reject them. We ask for the address whenever Sentinel
 * announces a switch, and also every second. */
static void follow_one(struct follower *follower, const struct host *sentinel)
{
    const struct login *login = &follower->config->sentinel_login;
    struct connection *subscription = &follower->subscription;
    if (!pk_connection_open(&follower->queries, sentinel, login))
        note_failure(follower, SENTINEL_UNREACHABLE, &follower->queries);
    else if (find_primary(follower) && pk_connection_open(subscription, sentinel, login))
        freeReplyObject(pk_connection_call_for(
            subscription, REDIS_REPLY_ARRAY,
            (const char *[]){"SUBSCRIBE", "+switch-master", "+promoted-slave", NULL}));
    while (subscription->reader && find_primary(follower))
        if (pk_connection_is_readable(subscription, DISCOVERY_REFRESH_NS))
            freeReplyObject(pk_connection_read(subscription, clock_ns() + SETUP_TIMEOUT_NS));
    pk_connection_close(subscription);
}

/* Every Sentinel has failed. If no Redis is known yet, the node is marked down, so that decisions
 * stop waiting for it. The primary's name is taken to be wrong only if no Sentinel knows it. */
static void end_pass(struct follower *follower)
{
    struct node_pool *pool = follower->dispatcher->pool;
    if (follower->unknown_count == follower->config->seed_count)
        follower->error.status = PENSTOCK_INVALID;
    if (!*pool->nodes[0]->host.name)
        pk_dispatch_fail_node(follower->dispatcher, pool->nodes[0], &follower->error);
    follower->furthest = SENTINEL_UNREACHABLE;
    follower->unknown_count = 0;
}

void *pk_follow_sentinel(void *argument)
{
    struct dispatcher *dispatcher = argument;
    struct node_pool *pool = dispatcher->pool;
    const struct redis_config *config = dispatcher->config;
    struct follower follower = {.dispatcher = dispatcher, .config = config};
    follower.queries.connector = follower.subscription.connector = follower.candidate.connector =
        pool->connector;
    for (bool keeps_running = true; keeps_running;) {
        follower.queries.step_timeout_ns = seed_timeout_ns(config, follower.failures);
        follow_one(&follower, &config->seeds[follower.failures % config->seed_count]);
        bool tried_all = ++follower.failures % config->seed_count == 0;
        pthread_mutex_lock(&pool->monitor->mutex);
        if (tried_all)
            end_pass(&follower);
        keeps_running = pk_monitor_sleep(pool->monitor, tried_all ? DISCOVERY_RETRY_NS : 0);
        pthread_mutex_unlock(&pool->monitor->mutex);
    }
    pk_connection_close(&follower.queries);
    pk_connector_end_thread(pool->connector);
    return NULL;
}
