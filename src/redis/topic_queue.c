/* The thread that carries out the calls on topics. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/event.h"
#include "redis/dispatch.h"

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

void pk_topic_queue_init(struct topic_queue *queue, struct local_state *local)
{
    queue->pool = local->pool;
    queue->local = local;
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
                                job->is_stream ? PENSTOCK_STREAM_MAX_BYTES
                                               : PENSTOCK_TOPIC_MAX_BYTES};
    char texts[COUNT_OF(numbers)][24];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        snprintf(texts[i], sizeof texts[i], "%" PRIu64, numbers[i]);
    const char *words[] = {
        "EVAL",      (const char *)(job->is_stream ? pk_redis_stream : pk_redis_topic),
        "1",         job->key.text,
        texts[0],    texts[1],
        texts[2],    texts[3],
        call->bytes, job->is_grants ? "1" : "0"};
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
 * good only on its own connection, which `opened_ns` stands for. A stream's script checks its
 * cursor itself. */
static penstock_status carry_out(struct topic_job *job, struct connection *connection,
                                 uint64_t *opened_ns, const struct host *host,
                                 penstock_error *error)
{
    bool is_open = connection->reader && pk_host_equals(&connection->host, host) &&
                   !pk_connection_is_readable(connection, 0);
    if (!is_open && !pk_connection_open_database(connection, host))
        return pk_report(error, connection->error.status, "%s", connection->error.message);
    *opened_ns = is_open ? *opened_ns : clock_ns();
    if (!job->is_stream && job->call.cursor.connection != *opened_ns)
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
    uint16_t slot = slot_of_key(pool, 0);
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

/* ---- The grants ----------------------------------------------------------------------------- */

/* Every process reads the grants once a second. So a heartbeat stands in for the read unless they
 * have changed, and they are then read whole. Readers take the order of grants from their times,
 * and a revocation stays for ACT_KEPT_NS. So to put them back is to append the copy. */

struct topic_thread {
    struct local_state *local;
    struct connection connection;
    uint64_t opened_ns;
    int copy_fd;
    struct grants_copy copy;
    struct topic_cursor cursor; /* after the read that gave the copy */
    uint64_t identity;          /* of Redis then */
};

static size_t size_of(const struct grants_copy *copy)
{
    return copy->header.summary_bytes + copy->header.appended_bytes;
}

/* Returns whether a heartbeat that was sent after this call began has been answered. */
static bool await_heartbeat(struct node *node)
{
    struct monitor *monitor = node->pool->monitor;
    uint64_t sent = node->heartbeats_sent, deadline_ns = clock_ns() + 2 * SETUP_TIMEOUT_NS;
    node_want_heartbeat(node);
    for (uint64_t left_ns; node->heartbeats_answered <= sent && node->state == NODE_UP &&
                           !monitor->stopping && (left_ns = sub_floored(deadline_ns, clock_ns()));)
        condition_wait(&monitor->changed, &monitor->mutex, left_ns);
    return node->heartbeats_answered > sent;
}

/* Drops a copy that is from before a wipe, or from before the machine fell out of touch. Returns
 * whether the copy may be put back. */
static bool check_copy(struct topic_thread *thread)
{
    struct local_state *local = thread->local;
    struct grants_copy *copy = &thread->copy;
    pk_local_check_file(&local->table);
    if (!local_lock(local))
        return false;
    const struct local_facts *facts = &local->table.header->facts;
    if (copy->read_ns <= facts->forgotten_ns ||
        (size_of(copy) && copy->header.generation * 1000 <= pk_local_wiped_ns(local, 0)))
        copy->read_ns = 0;
    bool may_restore = pk_local_may_restore(local, 0) && copy->read_ns;
    pk_local_unlock(&local->table);
    return may_restore;
}

/* A compaction keeps all that counts, and anything else keeps every byte. */
static bool has_lost(const struct grants_copy *copy, const struct topic_call *read)
{
    bool was_compacted = read->summary_bytes && read->cursor.generation > copy->header.generation;
    return size_of(copy) && !was_compacted &&
           !memmem(read->bytes, read->size, copy->bytes, size_of(copy));
}

static void keep_copy(struct topic_thread *thread, const struct topic_call *read)
{
    char *bytes =
        read->size == read->summary_bytes + read->appended_bytes ? malloc(read->size + 1) : NULL;
    if (!bytes)
        return;
    struct grants_copy copy = {{read->cursor.generation, read->summary_bytes, read->appended_bytes},
                               wall_clock_ns(),
                               memcpy(bytes, read->bytes, read->size)};
    if (size_of(&copy) || size_of(&thread->copy))
        pk_grants_copy_save(&copy, thread->copy_fd);
    free(thread->copy.bytes);
    thread->copy = copy;
    thread->cursor = read->cursor;
}

/* Runs without the mutex. Returns whether it has put the grants back. */
static bool read_whole(struct topic_thread *thread, struct topic_job *job, const struct host *host,
                       bool may_restore, penstock_error *error)
{
    struct topic_job append = {.call = {PENSTOCK_TOPIC_APPEND, .bytes = thread->copy.bytes,
                                        .size = size_of(&thread->copy)},
                               .key = job->key,
                               .is_grants = true};
    job->call.cursor.generation = NO_GENERATION;
    penstock_status status = carry_out(job, &thread->connection, &thread->opened_ns, host, error);
    bool restores = status == PENSTOCK_OK && may_restore && has_lost(&thread->copy, &job->call);
    if (restores)
        status = carry_out(&append, &thread->connection, &thread->opened_ns, host, error);
    if (restores && status == PENSTOCK_OK) {
        job->call.cursor.generation = NO_GENERATION;
        status = carry_out(job, &thread->connection, &thread->opened_ns, host, error);
    }
    if (status == PENSTOCK_OK)
        keep_copy(thread, &job->call);
    return restores && status == PENSTOCK_OK;
}

/* For a handle that has read nothing, as after a restart during an outage. */
static void answer_from_copy(const struct topic_thread *thread, struct topic_call *call,
                             penstock_error *error)
{
    const struct grants_copy *copy = &thread->copy;
    if (call->cursor.connection || !copy->read_ns || !size_of(copy))
        return;
    pk_fork_block();
    char *bytes = realloc(call->bytes, size_of(copy));
    if (bytes) {
        *call = (struct topic_call){PENSTOCK_TOPIC_READ, memcpy(bytes, copy->bytes, size_of(copy)),
                                    size_of(copy), .cursor.connection = 1, .is_from_start = true};
        error->status = PENSTOCK_OK;
    }
    pk_fork_unblock();
}

static void read_grants(struct topic_thread *thread, struct topic_job *job, penstock_error *error)
{
    struct local_state *local = thread->local;
    struct topic_call *call = &job->call;
    struct host host;
    bool is_current =
        find_host(local->pool, &host, error) && await_heartbeat(node_of_key(local->pool, 0));
    bool may_restore = check_copy(thread);
    if (!is_current) {
        if (find_host(local->pool, &host, error))
            pk_fail(error, PENSTOCK_UNAVAILABLE, "Redis did not answer in time");
        answer_from_copy(thread, call, error);
        return;
    }
    const struct node *node = node_of_key(local->pool, 0);
    uint64_t identity = node->identity;
    if (thread->copy.read_ns && identity == thread->identity &&
        memcmp(&node->grants, &thread->copy.header, sizeof node->grants) == 0 &&
        memcmp(&call->cursor, &thread->cursor, sizeof call->cursor) == 0) {
        call->size = 0;
        call->summary_bytes = node->grants.summary_bytes;
        call->appended_bytes = node->grants.appended_bytes;
        return;
    }
    host = node->host;
    pthread_mutex_unlock(&local->pool->monitor->mutex);
    bool has_restored = read_whole(thread, job, &host, may_restore, error);
    pthread_mutex_lock(&local->pool->monitor->mutex);
    thread->identity = error->status == PENSTOCK_OK ? identity : 0;
    if (has_restored) {
        local->put_back.has_grants = true;
        local->put_back.last_ns = clock_ns();
    }
}

/* ---- The thread ----------------------------------------------------------------------------- */

void *pk_topic_queue_run(void *argument)
{
    struct topic_queue *queue = argument;
    struct monitor *monitor = queue->pool->monitor;
    struct topic_thread thread = {queue->local, .connection.connector = queue->pool->connector};
    bool keeps_running = !queue->local->config->one_shot;
    pthread_mutex_lock(&monitor->mutex);
    thread.copy_fd = queue->local->table.grants_fd;
    if (keeps_running)
        pk_grants_copy_load(&thread.copy, thread.copy_fd);
    while (!monitor->stopping || !TAILQ_EMPTY(&queue->jobs)) {
        struct topic_job *job = TAILQ_FIRST(&queue->jobs);
        if (!job) {
            pthread_cond_wait(&monitor->changed, &monitor->mutex);
            continue;
        }
        TAILQ_REMOVE(&queue->jobs, job, link);
        struct host host;
        penstock_error outcome = {.status = PENSTOCK_OK};
        if (job->is_grants && job->call.operation == PENSTOCK_TOPIC_READ && keeps_running &&
            !job->is_abandoned) {
            read_grants(&thread, job, &outcome);
        } else if (!job->is_abandoned && find_host(queue->pool, &host, &outcome)) {
            pthread_mutex_unlock(&monitor->mutex);
            carry_out(job, &thread.connection, &thread.opened_ns, &host, &outcome);
            pthread_mutex_lock(&monitor->mutex);
        }
        job->outcome = outcome;
        if (job->is_abandoned)
            pk_topic_job_free(job);
        pthread_cond_broadcast(&monitor->changed);
    }
    pthread_mutex_unlock(&monitor->mutex);
    free(thread.copy.bytes);
    pk_connection_close(&thread.connection);
    pk_connector_end_thread(queue->pool->connector);
    return NULL;
}
