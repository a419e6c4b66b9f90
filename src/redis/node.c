/* A Redis that has some of the slots, and the thread that talks to it. */
#include <stdlib.h>

#include "core/error.h"
#include "redis/script.h"

enum {
    TRIES_MAX = 8, /* or as many as the timeout has room for */
    PROBE_MIN_NS = 20000000,
    PROBE_MAX_NS = 2000000000,
    HEARTBEAT_NS = 1000000000,
    TRY_AGAIN_NS = 2000000,
};

/* What only the node's thread touches. */
struct line_to_redis {
    struct node *node;
    struct wire wire;
    char sha[41];
    bool lacks_script, should_pause;
};

static void set_state(struct node *node, enum node_state state)
{
    node->state = state;
    pthread_cond_broadcast(&node->redis->changed);
}

static struct part *dequeue(struct node *node)
{
    struct part *part = TAILQ_FIRST(&node->queue);
    if (part) {
        TAILQ_REMOVE(&node->queue, part, link);
        node->queued--;
    }
    return part;
}

void pk_node_enqueue(struct node *node, struct part *part)
{
    TAILQ_INSERT_TAIL(&node->queue, part, link);
    if (!node->queued++)
        pthread_cond_signal(&node->stirred);
}

void pk_node_fail(struct node *node, const penstock_error *trouble)
{
    node->trouble = *trouble;
    set_state(node, NODE_DOWN);
    for (struct part *part; (part = dequeue(node));)
        pk_part_finish(node->redis, part, PENSTOCK_UNAVAILABLE);
}

void pk_node_move(struct node *node, const struct host *host)
{
    if (strcmp(node->host.name, host->name) == 0 && strcmp(node->host.port, host->port) == 0)
        return;
    node->host = *host;
    node->has_moved = true;
    set_state(node, NODE_CONNECTING);
    pthread_cond_signal(&node->stirred);
}

static uint16_t number_of(const struct node *node)
{
    uint16_t number = 0;
    while (node->redis->nodes[number] != node)
        number++;
    return number;
}

void pk_slot_assign(struct redis *redis, uint16_t slot, const struct node *node)
{
    if (node_of(redis, slot) == node)
        return;
    node_of(redis, slot)->slot_count--;
    redis->owners[slot] = number_of(node);
    if (!node_of(redis, slot)->slot_count++)
        pthread_cond_signal(&node_of(redis, slot)->stirred);
}

/* An empty call fails as a real one would on a replica or without memory. Two
 * keys in different slots also fail on a cluster that was taken for a single Redis. */
static bool probe(struct line_to_redis *line)
{
    const struct redis_config *config = &line->node->redis->config;
    char keys[2][KEY_NAME_BYTES];
    for (int i = 0; i < 2; i++)
        snprintf(keys[i], sizeof keys[i], "%s:" KEY_LAYOUT ":{%d}", config->prefix, i);
    redisReply *sha =
        pk_wire_ask(&line->wire, REDIS_REPLY_STRING,
                    (const char *[]){"SCRIPT", "LOAD", (const char *)pk_redis_script, NULL});
    if (sha)
        snprintf(line->sha, sizeof line->sha, "%s", sha->str);
    freeReplyObject(sha);
    freeReplyObject(
        pk_wire_ask(&line->wire, REDIS_REPLY_ARRAY,
                    config->topology == CLUSTER
                        ? (const char *[]){"EVALSHA", line->sha, "0", NULL}
                        : (const char *[]){"EVALSHA", line->sha, "2", keys[0], keys[1], NULL}));
    freeReplyObject(
        pk_wire_ask(&line->wire, REDIS_REPLY_INTEGER,
                    (const char *[]){"EVAL", (const char *)pk_redis_probe, "0", keys[0], NULL}));
    line->lacks_script = false;
    return line->wire.reader;
}

static bool connect_line(struct line_to_redis *line, const struct host *host)
{
    const struct redis_config *config = &line->node->redis->config;
    if (pk_wire_open(&line->wire, host, &config->login) && *config->database)
        freeReplyObject(pk_wire_ask(&line->wire, REDIS_REPLY_STATUS,
                                    (const char *[]){"SELECT", config->database, NULL}));
    return line->wire.reader && probe(line);
}

static bool is_wanted(const struct part *part)
{
    const struct job *job = part->job;
    return job->is_undoing || (!job->is_abandoned && job->status == PENSTOCK_OK);
}

/* Takes a round's parts off the queue. Those of one slot come together, in their order. */
static void gather(struct node *node, struct parts *round)
{
    for (size_t questions = 0; node->queued && questions < ROUND_QUESTIONS;) {
        struct part *part = dequeue(node), *before = TAILQ_LAST(round, parts);
        if (!is_wanted(part)) {
            pk_part_finish(node->redis, part, PENSTOCK_UNAVAILABLE);
            continue;
        }
        questions += part->job->count;
        while (before && before->slot != part->slot)
            before = TAILQ_PREV(before, parts, link);
        if (before)
            TAILQ_INSERT_AFTER(round, before, part, link);
        else
            TAILQ_INSERT_TAIL(round, part, link);
    }
}

/* How many parts, from this one on, share a call. Each that is sent again goes alone, so that one
 * key on the move holds up no other. */
static size_t call_size(const struct part *first)
{
    size_t count = 1;
    for (const struct part *next = TAILQ_NEXT(first, link);
         !first->tries && next && next->slot == first->slot && !next->tries;
         next = TAILQ_NEXT(next, link))
        count++;
    return count;
}

static void add_calls(struct line_to_redis *line, struct parts *round)
{
    for (struct part *part = TAILQ_FIRST(round); part;) {
        size_t count = call_size(part);
        /* NOSCRIPT would use up the ASKING, so a redirected call carries the script. */
        if (part->is_redirected)
            pk_wire_add(&line->wire, 1, (const char *[]){"ASKING"}, NULL);
        pk_script_add_call(&line->wire, part->is_redirected ? NULL : line->sha, part, count);
        while (count--)
            part = TAILQ_NEXT(part, link);
    }
}

/* The node that "MOVED 3999 host:port" or ASK names. No host there means this node's own. */
static struct node *redirection_in(struct line_to_redis *line, const redisReply *reply)
{
    const char *name = strrchr(reply->str, ' '), *colon = strrchr(reply->str, ':');
    struct host host = line->wire.host;
    if (line->node->redis->config.topology != CLUSTER || !name || !colon || colon < name ||
        !pk_host_from_text(&host, name + 1, (size_t)(colon - name - 1),
                           strtoll(colon + 1, NULL, 10)))
        return NULL;
    return pk_node_at(line->node->redis, &host);
}

/* These errors all mean that the script did not run, so sending it again counts nothing twice. */
static bool send_again(struct line_to_redis *line, struct part *part, const redisReply *reply)
{
    struct redis *redis = line->node->redis;
    bool moved = pk_reply_is(reply, "MOVED"), ask = pk_reply_is(reply, "ASK");
    bool lacks_script = pk_reply_is(reply, "NOSCRIPT"), migrating = pk_reply_is(reply, "TRYAGAIN");
    struct node *to = moved || ask                ? redirection_in(line, reply)
                      : lacks_script || migrating ? node_of(redis, part->slot)
                                                  : NULL;
    if (!to)
        return false;
    if (moved)
        pk_slot_assign(redis, part->slot, to);
    line->lacks_script |= lacks_script;
    line->should_pause |= migrating || part->tries > TRIES_MAX;
    part->is_redirected = ask;
    if ((++part->tries > TRIES_MAX && clock_ns() >= part->job->deadline_ns) ||
        to->state == NODE_DOWN)
        pk_part_finish(redis, part, PENSTOCK_UNAVAILABLE);
    else
        pk_node_enqueue(to, part);
    return true;
}

/* Hands one call's reply, or the lack of one, to its parts. */
static void deliver(struct line_to_redis *line, struct parts *round, size_t count,
                    const redisReply *reply)
{
    bool is_error = reply && reply->type == REDIS_REPLY_ERROR;
    for (size_t i = 0; i < count; i++) {
        struct part *part = TAILQ_FIRST(round);
        TAILQ_REMOVE(round, part, link);
        if (is_error && send_again(line, part, reply))
            continue;
        /* A plain ERR is the script's own. Any other error is Redis's state: OOM, READONLY, BUSY...
         */
        bool outage =
            !reply || (is_error && !pk_reply_is(reply, "ERR") && !pk_reply_is(reply, "WRONGTYPE"));
        if (outage && line->wire.reader)
            pk_wire_fail_by_reply(&line->wire, reply);
        if (outage && !line->node->has_moved)
            pk_node_fail(line->node, &line->wire.trouble);
        bool understood = !outage && reply->type == REDIS_REPLY_ARRAY && reply->elements == count &&
                          pk_script_read_reply(part, reply->element[i]);
        pk_part_finish(line->node->redis, part,
                       outage       ? PENSTOCK_UNAVAILABLE
                       : understood ? PENSTOCK_OK
                                    : PENSTOCK_DAMAGED);
    }
}

/* Nothing is sent again after a timeout, as the script may have run. */
static void make_round(struct line_to_redis *line)
{
    struct redis *redis = line->node->redis;
    struct parts round = TAILQ_HEAD_INITIALIZER(round);
    gather(line->node, &round);
    pthread_mutex_unlock(&redis->mutex);
    add_calls(line, &round);
    uint64_t deadline_ns = clock_ns() + (uint64_t)redis->config.timeout_ns;
    while (!TAILQ_EMPTY(&round)) {
        if (TAILQ_FIRST(&round)->is_redirected)
            freeReplyObject(pk_wire_read(&line->wire, deadline_ns));
        redisReply *reply = pk_wire_read(&line->wire, deadline_ns);
        pthread_mutex_lock(&redis->mutex);
        deliver(line, &round, call_size(TAILQ_FIRST(&round)), reply);
        pthread_mutex_unlock(&redis->mutex);
        freeReplyObject(reply);
    }
    pthread_mutex_lock(&redis->mutex);
}

/* Makes sure of the connection. One that Redis closed while it was idle is opened again before
 * any decision is lost to it. */
static bool tend(struct line_to_redis *line, bool heartbeat)
{
    struct node *node = line->node;
    struct host host = node->host;
    bool moved = node->has_moved;
    node->has_moved = false;
    pthread_mutex_unlock(&node->redis->mutex);
    if (moved || !line->wire.reader || pk_wire_stirs(&line->wire, 0))
        connect_line(line, &host);
    else if (line->lacks_script)
        probe(line);
    else if (heartbeat)
        freeReplyObject(
            pk_wire_ask(&line->wire, REDIS_REPLY_STATUS, (const char *[]){"PING", NULL}));
    pthread_mutex_lock(&node->redis->mutex);
    if (node->has_moved)
        return false;
    if (!line->wire.reader)
        pk_node_fail(node, &line->wire.trouble);
    else if (node->state != NODE_UP)
        set_state(node, NODE_UP);
    return line->wire.reader;
}

static void *run(void *argument)
{
    struct node *node = argument;
    struct redis *redis = node->redis;
    struct line_to_redis line = {.node = node, .wire = {.dialer = &redis->dialer}};
    uint64_t back_off_ns = PROBE_MIN_NS;
    pthread_mutex_lock(&redis->mutex);
    while (!redis->stopping) {
        if (!*node->host.name || (!node->slot_count && !node->queued)) {
            pthread_cond_wait(&node->stirred, &redis->mutex);
            continue;
        }
        node->is_busy = true;
        if (tend(&line, !node->queued) && node->queued)
            make_round(&line);
        node->is_busy = false;
        uint64_t wait_ns = !line.wire.reader   ? back_off_ns
                           : line.should_pause ? TRY_AGAIN_NS
                           : node->queued      ? 0
                                               : HEARTBEAT_NS;
        back_off_ns = line.wire.reader ? PROBE_MIN_NS : min_u64(back_off_ns * 2, PROBE_MAX_NS);
        line.should_pause = false;
        if (wait_ns && !node->has_moved && !redis->stopping)
            condition_wait(&node->stirred, &redis->mutex, wait_ns);
    }
    pk_fail(&line.wire.trouble, PENSTOCK_UNAVAILABLE, "the store is closing");
    pk_node_fail(node, &line.wire.trouble);
    pthread_mutex_unlock(&redis->mutex);
    pk_wire_close(&line.wire);
    return NULL;
}

struct node *pk_node_at(struct redis *redis, const struct host *host)
{
    struct node *spare = NULL;
    for (size_t i = 0; i < redis->node_count; i++) {
        struct node *node = redis->nodes[i];
        if (strcmp(node->host.name, host->name) == 0 && strcmp(node->host.port, host->port) == 0) {
            if (!node->slot_count && node->state == NODE_DOWN) /* It was not being probed. */
                set_state(node, NODE_CONNECTING);
            return node;
        }
        if (!node->slot_count && !node->queued && !node->is_busy)
            spare = node;
    }
    if (spare) {
        pk_node_move(spare, host);
        return spare;
    }
    struct node *node =
        redis->node_count < NODES_MAX && !redis->stopping ? calloc(1, sizeof *node) : NULL;
    if (!node)
        return NULL;
    node->redis = redis;
    node->host = *host;
    TAILQ_INIT(&node->queue);
    condition_init(&node->stirred);
    if (!pk_thread_start(&node->thread, run, node)) {
        free(node);
        return NULL;
    }
    return redis->nodes[redis->node_count++] = node;
}
