/* The thread that carries out the calls on topics. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/event.h"
#include "redis/connection.h"
#include "redis/nodes.h"

/* The numbers at the front of the script's reply. */
enum {
    GENERATION,
    SUMMARY_BYTES,
    APPENDED_BYTES,
    POSITION,
    NUMBERS
};

/* A missing topic has the generation 0, and any other has a time. */
enum {
    NO_GENERATION = 1
};

void pk_topic_queue_init(struct topic_queue *queue, struct node_pool *pool)
{
    queue->pool = pool;
    TAILQ_INIT(&queue->jobs);
}

void pk_topic_job_free(struct topic_job *job)
{
    free(job->call.bytes);
    free(job);
}

static void add_call(struct connection *connection, const struct topic_job *job)
{
    const struct topic_call *call = &job->call;
    const uint64_t numbers[] = {call->operation, call->cursor.generation, call->cursor.position,
                                PENSTOCK_TOPIC_MAX_BYTES};
    char texts[COUNT_OF(numbers)][24];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        snprintf(texts[i], sizeof texts[i], "%" PRIu64, numbers[i]);
    const char *words[] = {"EVAL",     (const char *)pk_redis_topic,
                           "1",        job->key.text,
                           texts[0],   texts[1],
                           texts[2],   texts[3],
                           call->bytes};
    size_t sizes[COUNT_OF(words)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        sizes[i] = words[i] == call->bytes ? call->size : strlen(words[i]);
    pk_connection_add(connection, COUNT_OF(words), words, sizes);
}

static bool join_pieces(struct topic_call *call, const redisReply *reply)
{
    size_t size = 0;
    for (size_t i = NUMBERS; i < reply->elements; i++)
        size += reply->element[i]->len;
    pk_fork_block(); /* A child frees its copy of these bytes. */
    char *at = realloc(call->bytes, size + 1);
    call->bytes = at ? at : call->bytes;
    pk_fork_unblock();
    if (!at)
        return false;
    call->size = size;
    for (size_t i = NUMBERS; i < reply->elements; i++)
        if (reply->element[i]->len)
            at = mempcpy(at, reply->element[i]->str, reply->element[i]->len);
    return true;
}

static penstock_status read_reply(struct topic_job *job, const redisReply *reply,
                                  const struct host *host, penstock_error *error)
{
    struct topic_call *call = &job->call;
    if (pk_reply_is(reply, "FULL"))
        return pk_report(error, PENSTOCK_FULL, "the Redis key %s is full", job->key.text);
    if (pk_reply_is(reply, "FOREIGN"))
        return pk_report(error, PENSTOCK_DAMAGED,
                         "the Redis key %s is damaged, or not Penstock's; delete it",
                         job->key.text);
    if (!pk_reply_is_array(reply, NUMBERS)) {
        pk_reply_explain(reply, host, error);
        return error->status;
    }
    uint64_t generation = (uint64_t)reply->element[GENERATION]->integer;
    call->summary_bytes = (uint64_t)reply->element[SUMMARY_BYTES]->integer;
    call->appended_bytes = (uint64_t)reply->element[APPENDED_BYTES]->integer;
    if (call->operation != PENSTOCK_TOPIC_READ)
        return PENSTOCK_OK;
    call->is_from_start = generation != call->cursor.generation;
    call->cursor.generation = generation;
    call->cursor.position = (uint64_t)reply->element[POSITION]->integer;
    return join_pieces(call, reply) ? PENSTOCK_OK : pk_report_plainly(error, PENSTOCK_NO_MEMORY);
}

/* A Redis that has restarted or taken over may hold an older topic than was read. So a cursor is
 * good only on its own connection, which `opened_ns` stands for. */
static penstock_status carry_out(struct topic_job *job, struct connection *connection,
                                 uint64_t *opened_ns, const struct host *host,
                                 penstock_error *error)
{
    bool is_open = connection->reader && pk_host_equals(&connection->host, host) &&
                   !pk_connection_is_readable(connection, 0);
    if (!is_open && !pk_connection_open_database(connection, host))
        return pk_report(error, connection->error.status, "%s", connection->error.message);
    *opened_ns = is_open ? *opened_ns : clock_ns();
    if (job->call.cursor.connection != *opened_ns)
        job->call.cursor =
            (struct topic_cursor){.generation = NO_GENERATION, .connection = *opened_ns};
    add_call(connection, job);
    redisReply *reply = pk_connection_await_reply(connection);
    penstock_status status =
        reply ? read_reply(job, reply, host, error)
              : pk_report(error, PENSTOCK_TIMED_OUT, "%s", connection->error.message);
    freeReplyObject(reply);
    return status;
}

/* The node's own connection finds out whether this Redis is the primary, and whether it has our
 * key secret. So a call waits for that, and fails while the node is down. */
static bool find_host(struct node_pool *pool, struct host *host, penstock_error *error)
{
    uint16_t slot = slot_of_key(pool->connector->config, 0);
    uint64_t deadline_ns = clock_ns() + 2 * SETUP_TIMEOUT_NS;
    for (uint64_t left_ns; node_of(pool, slot)->state == NODE_CONNECTING &&
                           !pool->monitor->stopping &&
                           (left_ns = sub_floored(deadline_ns, clock_ns()));)
        condition_wait(&pool->monitor->changed, &pool->monitor->mutex, left_ns);
    const struct node *node = node_of(pool, slot);
    *host = node->host;
    if (node->state != NODE_UP)
        pk_fail(error, PENSTOCK_UNAVAILABLE, "%s",
                node->state == NODE_DOWN ? node->error.message : "Redis did not answer in time");
    return node->state == NODE_UP;
}

void *pk_topic_queue_run(void *argument)
{
    struct topic_queue *queue = argument;
    struct monitor *monitor = queue->pool->monitor;
    struct connection connection = {.connector = queue->pool->connector};
    uint64_t opened_ns = 0;
    pthread_mutex_lock(&monitor->mutex);
    while (!monitor->stopping || !TAILQ_EMPTY(&queue->jobs)) {
        struct topic_job *job = TAILQ_FIRST(&queue->jobs);
        if (!job) {
            pthread_cond_wait(&monitor->changed, &monitor->mutex);
            continue;
        }
        TAILQ_REMOVE(&queue->jobs, job, link);
        struct host host;
        penstock_error outcome = {.status = PENSTOCK_OK};
        if (!job->is_abandoned && find_host(queue->pool, &host, &outcome)) {
            pthread_mutex_unlock(&monitor->mutex);
            carry_out(job, &connection, &opened_ns, &host, &outcome);
            pthread_mutex_lock(&monitor->mutex);
        }
        job->outcome = outcome;
        if (job->is_abandoned)
            pk_topic_job_free(job);
        pthread_cond_broadcast(&monitor->changed);
    }
    pthread_mutex_unlock(&monitor->mutex);
    pk_connection_close(&connection);
    pk_connector_end_thread(queue->pool->connector);
    return NULL;
}
