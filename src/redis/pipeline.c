/*
 * Sending a node's queue to Redis, and delivering the replies.
 *
 * A batch is what leaves the queue at one time. It is sent as one or more calls of the script.
 *
 * A batch does not wait for the replies to earlier ones, or the batch-trip time would limit the
 * rate of decisions. But there are two reasons not to send everything at once: large calls cost
 * Redis less for each check, and a part that times out in our queue can be dropped unsent. So the
 * pipeline keeps in flight about what one batch trip needs, going by the least latency it has seen.
 * Latency above that means that Redis is busy, and a batch that is not full waits for as long.
 *
 * Redis runs all that it has read from its clients before it replies to any. So when the extra
 * latency reaches a quarter of `timeout`, batches shrink, and decisions wait here instead.
 *
 * Redis has failed when it owes a reply and has sent nothing for `timeout`. Time that a part spends
 * in our queue, or behind our earlier calls, does not count. After such a failure nothing is sent
 * again, because the script may have run. The call's receipt settles that later.
 */
#include "redis/dispatch.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "redis/nodes.h"

enum {
    RETRIES_MAX = 8, /* more are made only while the request's timeout has not passed */
    TRY_AGAIN_NS = 2000000,
    BATCH_CHECKS_MIN = 32,
    BATCH_GROWTH = 2, /* checks added to the limit for each prompt reply */
    TASK_CREDIT_AFTER_FAILURE = 8,
};

#define CLOCK_TOLERANCE_NS (5 * PENSTOCK_SECOND)

void pk_pipeline_reset(struct pipeline *pipeline)
{
    *pipeline = (struct pipeline){
        .dispatcher = pipeline->dispatcher, .node = pipeline->node, .probe = pipeline->probe};
    pipeline->heartbeat_due_ns = clock_ns() + HEARTBEAT_NS;
    pipeline->batch_limit = CALL_CHECKS_MAX;
    if (getentropy(&pipeline->session, sizeof pipeline->session) != 0)
        pipeline->session = wall_clock_ns() ^ (uintptr_t)pipeline;
    TAILQ_INIT(&pipeline->in_flight);
}

/* The node that "MOVED 3999 host:port" or ASK names. An empty host means the same host. */
static struct node *redirection_in(const struct node *node, const redisReply *reply)
{
    const char *name = strrchr(reply->str, ' '), *colon = strrchr(reply->str, ':');
    struct host host = node->connection.host;
    if (node->pool->connector->config->topology != CLUSTER || !name || !colon || colon < name ||
        !pk_host_from_text(&host, name + 1, (size_t)(colon - name - 1),
                           strtoll(colon + 1, NULL, 10)))
        return NULL;
    return pk_node_at(node->pool, &host);
}

/* Retries a part after MOVED, ASK, NOSCRIPT, TRYAGAIN or GIVENUP, or fails it if it is too late.
 * These mean that the script did not run, so nothing counts twice. Returns false for any other
 * error. */
static bool send_again(struct pipeline *pipeline, struct request_part *part,
                       const redisReply *reply)
{
    struct node_pool *pool = pipeline->node->pool;
    bool moved = pk_reply_is(reply, "MOVED"), ask = pk_reply_is(reply, "ASK");
    bool lacks_script = pk_reply_is(reply, "NOSCRIPT"), migrating = pk_reply_is(reply, "TRYAGAIN");
    bool was_given_up = pk_reply_is(reply, "GIVENUP");
    struct node *to = moved || ask ? redirection_in(pipeline->node, reply)
                      : lacks_script || migrating || was_given_up ? node_of(pool, part->slot)
                                                                  : NULL;
    if (!to)
        return false;
    if (moved) {
        pk_node_assign_slot(to, part->slot);
        node_pool_want_map(pool);
    }
    part->is_migrating = ask || migrating;
    pipeline->lacks_script |= lacks_script;
    if (migrating || part->retries > RETRIES_MAX)
        pipeline->resume_ns = clock_ns() + TRY_AGAIN_NS;
    part->is_redirected = ask;
    bool is_late = ++part->retries > RETRIES_MAX && clock_ns() >= part->request->deadline_ns;
    if (!is_late && to->state != NODE_DOWN && !pool->monitor->stopping) {
        pk_node_enqueue(to, part);
        return true;
    }
    pk_report_degraded(pipeline->dispatcher->reporter, &to->host,
                       is_late ? "a key's slot was still moving after the timeout"
                               : "a key has moved to it, and it is down");
    pk_dispatch_finish_part(pipeline->dispatcher, part, PENSTOCK_UNAVAILABLE);
    return true;
}

/* Whether Redis would not run the call, as with OOM, READONLY or BUSY. ERR and WRONGTYPE come from
 * the script itself. */
static bool is_rejection(const redisReply *reply)
{
    return reply->type == REDIS_REPLY_ERROR && !pk_reply_is(reply, "ERR") &&
           !pk_reply_is(reply, "WRONGTYPE");
}

/* If the node has moved, the failure was at its old address, and does not make it down. */
static void fail_node(struct pipeline *pipeline, const penstock_error *error)
{
    if (!pipeline->node->has_moved)
        pk_dispatch_fail_node(pipeline->dispatcher, pipeline->node, error);
}

/* The replies to later calls are still read, because they say whether those calls ran. */
static void stop_sending(struct pipeline *pipeline, const redisReply *rejection)
{
    if (pipeline->rejection.status)
        return;
    pk_reply_explain(rejection, &pipeline->node->connection.host, &pipeline->rejection);
    fail_node(pipeline, &pipeline->rejection);
}

static struct request_part *take_in_flight(struct pipeline *pipeline)
{
    struct request_part *part = TAILQ_FIRST(&pipeline->in_flight);
    TAILQ_REMOVE(&pipeline->in_flight, part, link);
    pipeline->checks_in_flight -= part->request->count;
    pipeline->parts_in_flight--;
    pipeline->parts_before_heartbeat -= pipeline->parts_before_heartbeat > 0;
    return part;
}

static void deliver_rejection(struct pipeline *pipeline, struct request_part *part,
                              const redisReply *reply)
{
    /* If the script had started, the error names it. */
    part->may_have_run = strstr(reply->str, "user_script");
    if (send_again(pipeline, part, reply))
        return;
    stop_sending(pipeline, reply);
    pk_report_lost_call(pipeline->dispatcher->reporter, &pipeline->rejection);
    pk_dispatch_finish_part(pipeline->dispatcher, part, PENSTOCK_UNAVAILABLE);
}

/* Reports a Redis whose clock is far from ours. It read its clock between sending and reply. */
static void check_clock(struct pipeline *pipeline, const struct request_part *part)
{
    if (pipeline->replied_ns < pipeline->clock_check_due_ns ||
        part->request->time_ns != PENSTOCK_NOW)
        return;
    pipeline->clock_check_due_ns = pipeline->replied_ns + HEARTBEAT_NS;
    uint64_t redis_ns = pk_part_time_ns(part), epoch_ns = pk_clock_epoch_offset();
    uint64_t ahead_ns = sub_floored(redis_ns, pipeline->replied_ns + epoch_ns);
    uint64_t behind_ns = sub_floored(part->sent_ns + epoch_ns, redis_ns);
    if (ahead_ns + behind_ns > CLOCK_TOLERANCE_NS)
        pk_health_note(pipeline->dispatcher->store, PENSTOCK_WRONG_CLOCK, HEALTH_QUIET_NS,
                       "Redis at %s: its clock is %.0f s %s this machine's, and windows and bans "
                       "follow its clock; set the one that is wrong",
                       pk_host_text(&pipeline->node->connection.host).text,
                       (double)(ahead_ns + behind_ns) / PENSTOCK_SECOND,
                       ahead_ns ? "ahead of" : "behind");
}

/* Sends a part again, with the quotas' windows that hold Redis's time. */
static void correct_windows(struct pipeline *pipeline, struct request_part *part, uint64_t time_ns)
{
    struct node *node = pipeline->node;
    if (part->request->time_ns == PENSTOCK_NOW)
        pk_node_observe_time(node, time_ns, part->sent_ns);
    for (size_t i = 0; i < part->request->count; i++)
        if (part_has_check(part, i))
            set_quota_window(&part->request->checks[i], time_ns);
    part->may_have_run = false;
    if (++part->retries <= RETRIES_MAX && node->state != NODE_DOWN &&
        !node->pool->monitor->stopping)
        pk_node_enqueue(node, part);
    else
        pk_dispatch_finish_part(pipeline->dispatcher, part, PENSTOCK_UNAVAILABLE);
}

static void deliver_answer(struct pipeline *pipeline, struct request_part *part,
                           const redisReply *answer)
{
    struct node *node = pipeline->node;
    uint64_t time_ns;
    if (answer && pk_script_missed_window(answer, &time_ns)) {
        correct_windows(pipeline, part, time_ns);
        return;
    }
    if (answer && pk_script_lacks_permission(answer)) {
        part->may_have_run = false;
        pk_report_degraded(
            pipeline->dispatcher->reporter, &node->connection.host,
            "for caps, this user needs +zadd +zcount +zscore +zrem +zremrangebyscore");
        pk_dispatch_finish_part(pipeline->dispatcher, part, PENSTOCK_UNAVAILABLE);
        return;
    }
    bool understood = answer && pk_script_read_reply(part, answer);
    if (understood) {
        check_clock(pipeline, part);
    } else {
        pk_report_damage(pipeline->dispatcher->reporter, &node->connection.host,
                         answer ? pk_script_foreign_key(answer) : NULL);
    }
    pk_dispatch_finish_part(pipeline->dispatcher, part,
                            understood ? PENSTOCK_OK : PENSTOCK_DAMAGED);
}

static bool was_prompt(const struct pipeline *pipeline)
{
    return pipeline->latency_ns - pipeline->least_latency_ns <= pipeline_timeout_ns(pipeline) / 4;
}

/* The limit halves at most once in a round trip, as earlier calls cannot show the effect. */
static void adapt_to_latency(struct pipeline *pipeline, uint64_t sent_ns)
{
    pipeline->latency_ns = max_u64(sub_floored(pipeline->replied_ns, sent_ns), 1);
    if (!pipeline->least_latency_ns || pipeline->latency_ns < pipeline->least_latency_ns)
        pipeline->least_latency_ns = pipeline->latency_ns;
    if (was_prompt(pipeline)) {
        pipeline->batch_limit = min_u64(pipeline->batch_limit + BATCH_GROWTH, BATCH_CHECKS_MAX);
    } else if (sent_ns > pipeline->shrunk_ns) {
        pipeline->batch_limit = max_u64(pipeline->batch_limit / 2, BATCH_CHECKS_MIN);
        pipeline->shrunk_ns = pipeline->replied_ns;
    }
}

/* Hands the oldest call's reply to its parts. */
static void deliver_call(struct pipeline *pipeline, const redisReply *reply)
{
    const struct request_part *first = TAILQ_FIRST(&pipeline->in_flight);
    size_t count = first->call_size;
    adapt_to_latency(pipeline, first->sent_ns);
    if (first->receipt.session && first->receipt.index < 64)
        pipeline->receipts_in_use[first->slot % RECEIPT_MAPS] &=
            ~(UINT64_C(1) << first->receipt.index);
    bool has_answers = reply->type == REDIS_REPLY_ARRAY && reply->elements == count;
    for (size_t i = 0; i < count; i++) {
        struct request_part *part = take_in_flight(pipeline);
        if (part->request->task)
            pipeline->dispatcher->task_credit += was_prompt(pipeline) ? 2 : 1;
        if (is_rejection(reply))
            deliver_rejection(pipeline, part, reply);
        else
            deliver_answer(pipeline, part, has_answers ? reply->element[i] : NULL);
    }
}

static void deliver(struct pipeline *pipeline, const redisReply *reply)
{
    struct request_part *first = TAILQ_FIRST(&pipeline->in_flight);
    if (pipeline->awaits_heartbeat && !pipeline->parts_before_heartbeat) {
        pipeline->awaits_heartbeat = false;
        if (!pk_probe_read_heartbeat(&pipeline->probe, &pipeline->node->connection, reply))
            stop_sending(pipeline, reply);
        else
            pk_pipeline_finish_heartbeat(pipeline);
    } else if (first->awaits_asking) {
        first->awaits_asking = false;
    } else {
        deliver_call(pipeline, reply);
    }
}

/* When Redis will have been silent for too long. A heartbeat alone gets more time, because no
 * decision is waiting for it. */
static uint64_t silence_deadline_ns(const struct pipeline *pipeline)
{
    const struct request_part *first = TAILQ_FIRST(&pipeline->in_flight);
    if (!first)
        return pipeline->replied_ns + max_u64(SETUP_TIMEOUT_NS, pipeline_timeout_ns(pipeline));
    return max_u64(first->sent_ns, pipeline->replied_ns) + pipeline_timeout_ns(pipeline);
}

/* Delivers the next reply, or returns without one when it is time to look at the queue again. */
static void receive(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    pthread_mutex_unlock(&node->pool->monitor->mutex);
    uint64_t deadline_ns = silence_deadline_ns(pipeline), now_ns = clock_ns();
    uint64_t next_batch_ns = pipeline->sent_ns + pk_pipeline_batch_gap_ns(pipeline);
    if (next_batch_ns <= now_ns)
        next_batch_ns = now_ns + min_u64(BATCH_GAP_MIN_NS, pipeline_timeout_ns(pipeline) / 4);
    redisReply *reply =
        pk_connection_receive(&node->connection, min_u64(deadline_ns, next_batch_ns));
    if (reply)
        pipeline->replied_ns = clock_ns();
    /* Only a read that began after the deadline proves that the delay was Redis's, and not ours. */
    else if (node->connection.reader && now_ns >= deadline_ns)
        pk_connection_fail(&node->connection, PENSTOCK_UNAVAILABLE, "it did not answer in time");
    pthread_mutex_lock(&node->pool->monitor->mutex);
    if (reply)
        deliver(pipeline, reply);
    freeReplyObject(reply);
}

static void fail_in_flight(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    if (!pipeline->rejection.status)
        fail_node(pipeline, &node->connection.error);
    while (!TAILQ_EMPTY(&pipeline->in_flight)) {
        struct request_part *part = take_in_flight(pipeline);
        if (part->request->task)
            pipeline->dispatcher->task_credit = TASK_CREDIT_AFTER_FAILURE;
        pk_report_lost_call(pipeline->dispatcher->reporter, &node->connection.error);
        pk_dispatch_finish_part(pipeline->dispatcher, part, PENSTOCK_UNAVAILABLE);
    }
}

void pk_pipeline_run(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    do {
        pk_pipeline_send(pipeline);
        if (node->has_moved && TAILQ_EMPTY(&pipeline->in_flight))
            return;
        if (!pipeline_is_empty(pipeline))
            receive(pipeline);
    } while (node->connection.reader && !pipeline_is_empty(pipeline));
    if (!node->connection.reader)
        fail_in_flight(pipeline);
    else if (pipeline->rejection.status)
        pk_connection_close(&node->connection);
}
