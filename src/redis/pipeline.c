/*
 * Sending a node's queue to Redis, and delivering the replies.
 *
 * A round is what leaves the queue at one time, and it goes as one or more calls of the script.
 * Rounds do not wait for one another's replies, or distance would limit the rate of decisions. But
 * large calls cost Redis less, and a part that is still queued can be dropped unsent. So the
 * pipeline holds about what the distance needs, which the least latency shows. Any latency above
 * that means that Redis is busy, and small rounds are held back for as long.
 *
 * Redis runs what it has read from all its clients before it replies to any. So when it is busy
 * for much of `timeout`, rounds shrink, and decisions wait in our queue instead of in Redis's.
 *
 * Redis has failed when it owes a reply and has sent none for `timeout`. Time in our own queue, or
 * behind our own earlier calls, is not held against it. Nothing is sent again after that, as the
 * script may have run.
 */
#include "redis/pipeline.h"

#include <stdlib.h>

#include "redis/bans.h"
#include "redis/script.h"

enum {
    TRIES_MAX = 8, /* or as many as the timeout has room for */
    TRY_AGAIN_NS = 2000000,
    ROUND_GAP_MIN_NS = 2000000,
    QUESTION_NS = 16000, /* about what one costs Redis */
    /* A call fits TCP's initial window, so even a connection that was idle answers in one trip. */
    CALL_QUESTIONS = 64,
    ROUND_QUESTIONS_MIN = 32,
    ROUND_GROWTH = 2, /* for each call that is answered promptly */
};

#define CLOCK_TOLERANCE_NS (5 * PENSTOCK_SECOND)

void pk_pipeline_reset(struct pipeline *pipeline)
{
    *pipeline = (struct pipeline){.node = pipeline->node, .probe = pipeline->probe};
    pipeline->heartbeat_due_ns = clock_ns() + HEARTBEAT_NS;
    pipeline->round_questions = CALL_QUESTIONS;
    TAILQ_INIT(&pipeline->in_flight);
}

static uint64_t timeout_ns(const struct pipeline *pipeline)
{
    return (uint64_t)pipeline->node->redis->config.timeout_ns;
}

static bool is_empty(const struct pipeline *pipeline)
{
    return TAILQ_EMPTY(&pipeline->in_flight) && !pipeline->awaits_heartbeat;
}

/* An undo follows a take that ran, whatever becomes of it. */
static void set_may_have_run(struct part *part, bool may_have_run)
{
    struct job *job = part->job;
    part->may_have_run = may_have_run;
    job->may_have_run = job->is_undoing;
    for (size_t i = 0; i < job->part_count; i++)
        job->may_have_run |= job->parts[i].may_have_run;
}

/* ---- Sending -------------------------------------------------------------------------------- */

/* How long a round that is not full waits for the replies to earlier ones. */
static uint64_t round_gap_ns(const struct pipeline *pipeline)
{
    uint64_t busy_ns = pipeline->latency_ns - pipeline->least_latency_ns;
    return min_u64(max_u64(busy_ns, ROUND_GAP_MIN_NS), timeout_ns(pipeline) / 4);
}

static bool has_room(const struct pipeline *pipeline)
{
    uint64_t window = pipeline->round_questions + pipeline->least_latency_ns / QUESTION_NS;
    return pipeline->questions_in_flight <= min_u64(window, IN_FLIGHT_MAX - ROUND_QUESTIONS);
}

static bool can_send(const struct pipeline *pipeline)
{
    return pipeline->node->wire.reader && !pipeline->node->has_moved && !pipeline->refusal.status;
}

static bool is_round_due(const struct pipeline *pipeline)
{
    const struct node *node = pipeline->node;
    uint64_t now_ns = clock_ns();
    if (!node->queued || !can_send(pipeline) || now_ns < pipeline->resume_ns || !has_room(pipeline))
        return false;
    return TAILQ_EMPTY(&pipeline->in_flight) || node->queued >= pipeline->round_questions ||
           now_ns >= pipeline->sent_ns + round_gap_ns(pipeline);
}

static bool is_wanted(const struct part *part)
{
    const struct job *job = part->job;
    return job->is_undoing || (!job->is_abandoned && job->status == PENSTOCK_OK);
}

/* Takes a round's parts off the queue. Those of one slot come together, in their order. */
static void gather(struct pipeline *pipeline, struct parts *round)
{
    struct node *node = pipeline->node;
    size_t questions = 0;
    while (node->queued && questions < pipeline->round_questions) {
        struct part *part = pk_node_dequeue(node), *before = TAILQ_LAST(round, parts);
        if (!is_wanted(part)) {
            pk_part_finish(node->redis, part, PENSTOCK_UNAVAILABLE);
            continue;
        }
        questions += part->job->count;
        pipeline->parts_in_flight++;
        set_may_have_run(part, true);
        while (before && before->slot != part->slot)
            before = TAILQ_PREV(before, parts, link);
        if (before)
            TAILQ_INSERT_AFTER(round, before, part, link);
        else
            TAILQ_INSERT_TAIL(round, part, link);
    }
    pipeline->questions_in_flight += questions;
}

/* How many parts, from this one on, share a call. Each that is sent again goes alone, so that one
 * key on the move holds up no other. */
static size_t call_size(const struct part *first)
{
    size_t count = 1, questions = first->job->count;
    for (const struct part *next = TAILQ_NEXT(first, link);
         !first->tries && next && next->slot == first->slot && !next->tries &&
         (questions += next->job->count) <= CALL_QUESTIONS;
         next = TAILQ_NEXT(next, link))
        count++;
    return count;
}

static void add_calls(struct pipeline *pipeline, struct parts *round)
{
    struct wire *wire = &pipeline->node->wire;
    for (struct part *part = TAILQ_FIRST(round); part;) {
        size_t count = part->call_size = call_size(part);
        /* NOSCRIPT would use up the ASKING, so a redirected call carries the script. */
        bool carries_script = part->is_redirected || pipeline->lacks_script;
        part->awaits_asking = part->is_redirected;
        if (part->is_redirected)
            pk_wire_add(wire, 1, (const char *[]){"ASKING"}, NULL);
        pk_script_add_call(wire, carries_script ? NULL : pipeline->probe.sha, part, count);
        pipeline->lacks_script = false;
        while (count--)
            part = TAILQ_NEXT(part, link);
    }
}

static void send_round(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    struct parts round = TAILQ_HEAD_INITIALIZER(round);
    gather(pipeline, &round);
    pthread_mutex_unlock(&node->redis->mutex);
    add_calls(pipeline, &round);
    uint64_t started_ns = clock_ns();
    pk_wire_send(&node->wire);
    pipeline->sent_ns = clock_ns();
    for (struct part *part = TAILQ_FIRST(&round); part; part = TAILQ_NEXT(part, link))
        part->sent_ns = started_ns;
    /* The time that this thread took to write is no silence of Redis's. */
    if (TAILQ_EMPTY(&pipeline->in_flight))
        pipeline->replied_ns = pipeline->sent_ns;
    TAILQ_CONCAT(&pipeline->in_flight, &round, link);
    pthread_mutex_lock(&node->redis->mutex);
}

static bool is_heartbeat_due(const struct pipeline *pipeline)
{
    return can_send(pipeline) && !pipeline->awaits_heartbeat &&
           clock_ns() >= pipeline->heartbeat_due_ns;
}

/* It is part of the pipeline so that a decision need not wait for its reply. */
static void send_heartbeat(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    int slot = pk_probe_slot(node);
    pthread_mutex_unlock(&node->redis->mutex);
    pk_probe_add_heartbeat(&pipeline->probe, &node->wire, slot);
    pk_wire_send(&node->wire);
    if (is_empty(pipeline))
        pipeline->replied_ns = clock_ns();
    pipeline->awaits_heartbeat = true;
    pipeline->parts_before_heartbeat = pipeline->parts_in_flight;
    pipeline->heartbeat_due_ns = clock_ns() + HEARTBEAT_NS;
    pthread_mutex_lock(&node->redis->mutex);
}

/* ---- Receiving ------------------------------------------------------------------------------ */

/* The node that "MOVED 3999 host:port" or ASK names. No host there means this node's own. */
static struct node *redirection_in(const struct node *node, const redisReply *reply)
{
    const char *name = strrchr(reply->str, ' '), *colon = strrchr(reply->str, ':');
    struct host host = node->wire.host;
    if (node->redis->config.topology != CLUSTER || !name || !colon || colon < name ||
        !pk_host_from_text(&host, name + 1, (size_t)(colon - name - 1),
                           strtoll(colon + 1, NULL, 10)))
        return NULL;
    return pk_node_at(node->redis, &host);
}

/* These errors all mean that the script did not run, so sending it again counts nothing twice. */
static bool send_again(struct pipeline *pipeline, struct part *part, const redisReply *reply)
{
    struct redis *redis = pipeline->node->redis;
    bool moved = pk_reply_is(reply, "MOVED"), ask = pk_reply_is(reply, "ASK");
    bool lacks_script = pk_reply_is(reply, "NOSCRIPT"), migrating = pk_reply_is(reply, "TRYAGAIN");
    struct node *to = moved || ask                ? redirection_in(pipeline->node, reply)
                      : lacks_script || migrating ? node_of(redis, part->slot)
                                                  : NULL;
    if (!to)
        return false;
    if (moved)
        pk_slot_assign(redis, part->slot, to);
    pipeline->lacks_script |= lacks_script;
    if (migrating || part->tries > TRIES_MAX)
        pipeline->resume_ns = clock_ns() + TRY_AGAIN_NS;
    part->is_redirected = ask;
    bool is_late = ++part->tries > TRIES_MAX && clock_ns() >= part->job->deadline_ns;
    if (!is_late && to->state != NODE_DOWN && !redis->stopping) {
        pk_node_enqueue(to, part);
        return true;
    }
    pk_note_degraded(to, is_late ? "a key's slot was still moving after the timeout"
                                 : "a key has moved to it, and it is down");
    pk_part_finish(redis, part, PENSTOCK_UNAVAILABLE);
    return true;
}

/* A plain ERR is the script's own. Any other error is Redis's state: OOM, READONLY, BUSY... */
static bool is_refusal(const redisReply *reply)
{
    return reply->type == REDIS_REPLY_ERROR && !pk_reply_is(reply, "ERR") &&
           !pk_reply_is(reply, "WRONGTYPE");
}

/* The old address's failure says nothing of a node that has moved. */
static void fail_node(struct node *node, const penstock_error *trouble)
{
    if (!node->has_moved)
        pk_node_fail(node, trouble);
}

/* The calls behind this one are still read, as their replies say whether they ran. */
static void stop_sending(struct pipeline *pipeline, const redisReply *refusal)
{
    if (pipeline->refusal.status)
        return;
    pk_wire_explain(&pipeline->node->wire, refusal, &pipeline->refusal);
    fail_node(pipeline->node, &pipeline->refusal);
}

static struct part *take_in_flight(struct pipeline *pipeline)
{
    struct part *part = TAILQ_FIRST(&pipeline->in_flight);
    TAILQ_REMOVE(&pipeline->in_flight, part, link);
    pipeline->questions_in_flight -= part->job->count;
    pipeline->parts_in_flight--;
    pipeline->parts_before_heartbeat -= pipeline->parts_before_heartbeat > 0;
    return part;
}

static void deliver_refusal(struct pipeline *pipeline, struct part *part, const redisReply *reply)
{
    /* An error that arose inside the script names the line. */
    set_may_have_run(part, strstr(reply->str, "user_script"));
    if (send_again(pipeline, part, reply))
        return;
    stop_sending(pipeline, reply);
    pk_note_lost_call(pipeline->node, &pipeline->refusal);
    pk_part_finish(pipeline->node->redis, part, PENSTOCK_UNAVAILABLE);
}

/* Redis read its clock between the part's sending and its reply. */
static void check_clock(struct pipeline *pipeline, const struct part *part)
{
    if (pipeline->replied_ns < pipeline->clock_check_due_ns || part->job->time_ns != PENSTOCK_NOW)
        return;
    pipeline->clock_check_due_ns = pipeline->replied_ns + HEARTBEAT_NS;
    size_t i = 0;
    while (!is_asked_in(part, i))
        i++;
    uint64_t redis_ns = part->job->questions[i].use.now_ns, epoch_ns = pk_clock_epoch_offset();
    uint64_t ahead_ns = sub_floored(redis_ns, pipeline->replied_ns + epoch_ns);
    uint64_t behind_ns = sub_floored(part->sent_ns + epoch_ns, redis_ns);
    if (ahead_ns + behind_ns > CLOCK_TOLERANCE_NS)
        pk_health_note(&pipeline->node->redis->store, PENSTOCK_WRONG_CLOCK, HEALTH_QUIET_NS,
                       "Redis at %s: its clock is %.0f s %s this machine's, and windows and bans "
                       "follow its clock; set the one that is wrong",
                       pk_host_text(&pipeline->node->wire.host).text,
                       (double)(ahead_ns + behind_ns) / PENSTOCK_SECOND,
                       ahead_ns ? "ahead of" : "behind");
}

static void deliver_answer(struct pipeline *pipeline, struct part *part, const redisReply *answer)
{
    struct node *node = pipeline->node;
    bool understood = answer && pk_script_read_reply(part, answer);
    if (understood) {
        pk_bans_learn(node->redis->bans, part);
        check_clock(pipeline, part);
    } else {
        pk_note_damage(node, answer ? pk_script_foreign_key(answer) : NULL);
    }
    pk_part_finish(node->redis, part, understood ? PENSTOCK_OK : PENSTOCK_DAMAGED);
}

/* Rounds halve at most once a round trip, as earlier calls cannot show the effect. */
static void adapt_to_latency(struct pipeline *pipeline, uint64_t sent_ns)
{
    pipeline->latency_ns = max_u64(sub_floored(pipeline->replied_ns, sent_ns), 1);
    if (!pipeline->least_latency_ns || pipeline->latency_ns < pipeline->least_latency_ns)
        pipeline->least_latency_ns = pipeline->latency_ns;
    if (pipeline->latency_ns - pipeline->least_latency_ns <= timeout_ns(pipeline) / 4) {
        pipeline->round_questions =
            min_u64(pipeline->round_questions + ROUND_GROWTH, ROUND_QUESTIONS);
    } else if (sent_ns > pipeline->shrunk_ns) {
        pipeline->round_questions = max_u64(pipeline->round_questions / 2, ROUND_QUESTIONS_MIN);
        pipeline->shrunk_ns = pipeline->replied_ns;
    }
}

/* Hands the oldest call's reply to its parts. */
static void deliver_call(struct pipeline *pipeline, const redisReply *reply)
{
    const struct part *first = TAILQ_FIRST(&pipeline->in_flight);
    size_t count = first->call_size;
    adapt_to_latency(pipeline, first->sent_ns);
    bool has_answers = reply->type == REDIS_REPLY_ARRAY && reply->elements == count;
    for (size_t i = 0; i < count; i++) {
        struct part *part = take_in_flight(pipeline);
        if (is_refusal(reply))
            deliver_refusal(pipeline, part, reply);
        else
            deliver_answer(pipeline, part, has_answers ? reply->element[i] : NULL);
    }
}

void pk_pipeline_note_secret(const struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    penstock_error conflict;
    if (pk_probe_met_other_secret(&pipeline->probe, &node->wire, &conflict))
        pk_health_note(&node->redis->store, PENSTOCK_INVALID, HEALTH_QUIET_NS, "%s",
                       conflict.message);
}

static void deliver(struct pipeline *pipeline, const redisReply *reply)
{
    struct part *first = TAILQ_FIRST(&pipeline->in_flight);
    if (pipeline->awaits_heartbeat && !pipeline->parts_before_heartbeat) {
        pipeline->awaits_heartbeat = false;
        if (!pk_probe_read_heartbeat(&pipeline->probe, &pipeline->node->wire, reply))
            stop_sending(pipeline, reply);
        pk_pipeline_note_secret(pipeline);
    } else if (first->awaits_asking) {
        first->awaits_asking = false;
    } else {
        deliver_call(pipeline, reply);
    }
}

/* When Redis will have been silent for too long. No decision depends on a heartbeat. */
static uint64_t silence_deadline_ns(const struct pipeline *pipeline)
{
    const struct part *first = TAILQ_FIRST(&pipeline->in_flight);
    if (!first)
        return pipeline->replied_ns + max_u64(PATIENCE_NS, timeout_ns(pipeline));
    return max_u64(first->sent_ns, pipeline->replied_ns) + timeout_ns(pipeline);
}

/* Delivers the next reply, or returns without one when it is time to look at the queue again. */
static void receive(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    pthread_mutex_unlock(&node->redis->mutex);
    uint64_t deadline_ns = silence_deadline_ns(pipeline), now_ns = clock_ns();
    uint64_t round_ns = pipeline->sent_ns + round_gap_ns(pipeline);
    if (round_ns <= now_ns)
        round_ns = now_ns + min_u64(ROUND_GAP_MIN_NS, timeout_ns(pipeline) / 4);
    redisReply *reply = pk_wire_receive(&node->wire, min_u64(deadline_ns, round_ns));
    if (reply)
        pipeline->replied_ns = clock_ns();
    /* It has looked after the deadline, so the delay was not this thread's own. */
    else if (node->wire.reader && now_ns >= deadline_ns)
        pk_wire_fail(&node->wire, PENSTOCK_UNAVAILABLE, "it did not answer in time");
    pthread_mutex_lock(&node->redis->mutex);
    if (reply)
        deliver(pipeline, reply);
    freeReplyObject(reply);
}

static void fail_in_flight(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    if (!pipeline->refusal.status)
        fail_node(node, &node->wire.trouble);
    while (!TAILQ_EMPTY(&pipeline->in_flight)) {
        pk_note_lost_call(node, &node->wire.trouble);
        pk_part_finish(node->redis, take_in_flight(pipeline), PENSTOCK_UNAVAILABLE);
    }
}

void pk_pipeline_run(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    do {
        while (is_round_due(pipeline))
            send_round(pipeline);
        if (is_heartbeat_due(pipeline))
            send_heartbeat(pipeline);
        if (node->has_moved && TAILQ_EMPTY(&pipeline->in_flight))
            return;
        if (!is_empty(pipeline))
            receive(pipeline);
    } while (node->wire.reader && !is_empty(pipeline));
    if (!node->wire.reader)
        fail_in_flight(pipeline);
    else if (pipeline->refusal.status)
        pk_wire_close(&node->wire);
}
