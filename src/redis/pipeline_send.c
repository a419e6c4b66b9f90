/* A pipeline's sending half: batches, their calls and receipts, and heartbeats. */
#include "redis/dispatch.h"

#include "base/clock.h"
#include "core/group.h"

enum {
    CHECK_COST_NS = 16000, /* about what Redis takes for one check */
};

uint64_t pk_pipeline_batch_gap_ns(const struct pipeline *pipeline)
{
    uint64_t busy_ns = pipeline->latency_ns - pipeline->least_latency_ns;
    return min_u64(max_u64(busy_ns, BATCH_GAP_MIN_NS), pipeline_timeout_ns(pipeline) / 4);
}

static bool has_capacity(const struct pipeline *pipeline)
{
    uint64_t window = pipeline->batch_limit + pipeline->least_latency_ns / CHECK_COST_NS;
    return pipeline->checks_in_flight <= min_u64(window, IN_FLIGHT_MAX - BATCH_CHECKS_MAX);
}

static bool can_send(const struct pipeline *pipeline)
{
    return pipeline->node->connection.reader && !pipeline->node->has_moved &&
           !pipeline->rejection.status;
}

static bool is_batch_due(const struct pipeline *pipeline)
{
    const struct node *node = pipeline->node;
    uint64_t now_ns = clock_ns();
    if (!node->queued || !can_send(pipeline) || now_ns < pipeline->resume_ns ||
        !has_capacity(pipeline))
        return false;
    return TAILQ_EMPTY(&pipeline->in_flight) || node->queued >= pipeline->batch_limit ||
           now_ns >= pipeline->sent_ns + pk_pipeline_batch_gap_ns(pipeline);
}

static bool is_wanted(const struct request_part *part)
{
    const struct redis_request *request = part->request;
    return request->is_undoing || request->task || request->operation == PENSTOCK_RELEASE ||
           ((!request->is_abandoned || request->is_posted) && !request->has_timed_out &&
            request->status == PENSTOCK_OK);
}

/* Moves a batch's parts off the queue. Parts of one slot are put together, and keep their order. */
static void gather(struct pipeline *pipeline, struct part_list *batch)
{
    struct node *node = pipeline->node;
    size_t checks = 0;
    while (node->queued && checks < pipeline->batch_limit) {
        struct request_part *part = pk_node_dequeue(node), *before = TAILQ_LAST(batch, part_list);
        if (!is_wanted(part)) {
            pk_dispatch_finish_part(pipeline->dispatcher, part, PENSTOCK_UNAVAILABLE);
            continue;
        }
        checks += part->request->count;
        pipeline->parts_in_flight++;
        part->may_have_run = true;
        while (before && before->slot != part->slot)
            before = TAILQ_PREV(before, part_list, link);
        if (before)
            TAILQ_INSERT_AFTER(batch, before, part, link);
        else
            TAILQ_INSERT_TAIL(batch, part, link);
    }
    pipeline->checks_in_flight += checks;
}

/* How many parts, from this one on, share a call. A part that is being retried has a call to
 * itself, so that a key which is moving between nodes holds up no other. */
static size_t call_size(const struct request_part *first)
{
    size_t count = 1, checks = first->request->count;
    for (const struct request_part *next = TAILQ_NEXT(first, link);
         !first->retries && next && next->slot == first->slot && !next->retries &&
         (checks += next->request->count) <= CALL_CHECKS_MAX;
         next = TAILQ_NEXT(next, link))
        count++;
    return count;
}

static bool needs_receipt(const struct pipeline *pipeline, const struct request_part *part)
{
    const struct local_state *local = pipeline->dispatcher->local;
    const struct task *task = part->request->task;
    if (part->request->time_ns != PENSTOCK_NOW || part->is_migrating ||
        (local->config->one_shot && !*local->table.path))
        return false;
    return task ? task->kind == TASK_REPORT && !backlog_is_empty(&task->backlog)
                : part->operation == PENSTOCK_TAKE || operation_adjusts_usage(part->operation);
}

/* A receipt's key is used again once its call has been answered, so there are few of them. */
static struct receipt new_receipt(struct pipeline *pipeline, uint16_t slot)
{
    uint64_t *in_use = &pipeline->receipts_in_use[slot % RECEIPT_MAPS];
    uint64_t sequence = ++pipeline->sequence;
    uint64_t index = ~*in_use ? (uint64_t)__builtin_ctzll(~*in_use) : 64 + sequence % IN_FLIGHT_MAX;
    *in_use |= index < 64 ? UINT64_C(1) << index : 0;
    return (struct receipt){pipeline->session | 1, sequence,
                            pipeline->node->pool->is_sharded ? slot : RECEIPT_IN_ANY_SLOT,
                            (uint16_t)index, 0};
}

static void plan_calls(struct pipeline *pipeline, struct part_list *batch)
{
    for (struct request_part *first = TAILQ_FIRST(batch), *part; first; first = part) {
        struct receipt receipt = {0};
        size_t count = first->call_size = call_size(first);
        part = first;
        for (size_t i = 0; i < count && !receipt.session; i++, part = TAILQ_NEXT(part, link))
            if (needs_receipt(pipeline, part))
                receipt = new_receipt(pipeline, first->slot);
        for (part = first; receipt.group < count; receipt.group++, part = TAILQ_NEXT(part, link)) {
            part->receipt = receipt;
            pk_local_record_receipt(pipeline->dispatcher->local, part);
        }
    }
}

static void add_calls(struct pipeline *pipeline, struct part_list *batch)
{
    struct connection *connection = &pipeline->node->connection;
    for (struct request_part *part = TAILQ_FIRST(batch); part;) {
        size_t count = part->call_size;
        /* ASKING holds for one command, which must not fail with NOSCRIPT. */
        bool carries_script = part->is_redirected || pipeline->lacks_script;
        part->awaits_asking = part->is_redirected;
        if (part->is_redirected)
            pk_connection_add(connection, 1, (const char *[]){"ASKING"}, NULL);
        pk_script_add_call(connection, carries_script ? NULL : pipeline->probe.sha, part, count);
        pipeline->lacks_script = false;
        while (count--)
            part = TAILQ_NEXT(part, link);
    }
}

static void send_batch(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    struct part_list batch = TAILQ_HEAD_INITIALIZER(batch);
    gather(pipeline, &batch);
    plan_calls(pipeline, &batch);
    pthread_mutex_unlock(&node->pool->monitor->mutex);
    add_calls(pipeline, &batch);
    uint64_t started_ns = clock_ns();
    pk_connection_send(&node->connection);
    pipeline->sent_ns = clock_ns();
    for (struct request_part *part = TAILQ_FIRST(&batch); part; part = TAILQ_NEXT(part, link))
        part->sent_ns = started_ns;
    /* Redis's silence is timed from here, so that our own time to write does not count. */
    if (TAILQ_EMPTY(&pipeline->in_flight))
        pipeline->replied_ns = pipeline->sent_ns;
    TAILQ_CONCAT(&pipeline->in_flight, &batch, link);
    pthread_mutex_lock(&node->pool->monitor->mutex);
}

static bool is_heartbeat_due(const struct pipeline *pipeline)
{
    return can_send(pipeline) && !pipeline->awaits_heartbeat &&
           (pipeline->node->wants_heartbeat || clock_ns() >= pipeline->heartbeat_due_ns);
}

/* The heartbeat is pipelined like a call, so that no decision has to wait for its reply. */
static void send_heartbeat(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    int slot = pk_node_any_slot(node);
    pk_pipeline_start_heartbeat(pipeline, slot);
    pthread_mutex_unlock(&node->pool->monitor->mutex);
    pk_probe_add_heartbeat(&pipeline->probe, &node->connection, slot);
    pk_connection_send(&node->connection);
    if (pipeline_is_empty(pipeline))
        pipeline->replied_ns = clock_ns();
    pipeline->awaits_heartbeat = true;
    pipeline->parts_before_heartbeat = pipeline->parts_in_flight;
    pipeline->heartbeat_due_ns = clock_ns() + HEARTBEAT_NS;
    pthread_mutex_lock(&node->pool->monitor->mutex);
}

void pk_pipeline_send(struct pipeline *pipeline)
{
    while (is_batch_due(pipeline))
        send_batch(pipeline);
    if (is_heartbeat_due(pipeline))
        send_heartbeat(pipeline);
}

void pk_pipeline_start_heartbeat(struct pipeline *pipeline, int slot)
{
    struct node *node = pipeline->node;
    pipeline->probe.heartbeat =
        (struct heartbeat){.reads_acts = slot == slot_of_key(node->pool, 0), .sent_ns = clock_ns()};
    node->wants_heartbeat = false;
    node->heartbeats_sent++;
    pk_local_start_heartbeat(pipeline->dispatcher->local, &pipeline->probe.heartbeat);
}

void pk_pipeline_finish_heartbeat(struct pipeline *pipeline)
{
    struct node *node = pipeline->node;
    const struct heartbeat *heartbeat = &pipeline->probe.heartbeat;
    penstock_error conflict;
    if (pk_probe_found_other_secret(&pipeline->probe, &node->connection, &conflict))
        pk_health_note(pipeline->dispatcher->store, PENSTOCK_INVALID, HEALTH_QUIET_NS, "%s",
                       conflict.message);
    if (heartbeat->was_redirected)
        node_pool_want_map(node->pool);
    if (heartbeat->time_ns)
        pk_node_observe_time(node, heartbeat->time_ns, heartbeat->sent_ns);
    pk_local_finish_heartbeat(pipeline->dispatcher->local, node, heartbeat);
    node->wants_sweep |= heartbeat->must_sweep;
    node->grants = heartbeat->grants;
    node->heartbeats_answered = node->heartbeats_sent;
    pthread_cond_broadcast(&node->pool->monitor->changed);
}
