#include "redis/dispatch.h"

#include <stdlib.h>

#include "base/clock.h"
#include "core/group.h"

/* Returns false, having queued nothing, if the node cannot take it now. */
static bool enqueue(struct dispatcher *dispatcher, struct request_part *part)
{
    struct node *node = node_of(dispatcher->pool, part->slot);
    if (node->queued >= QUEUE_MAX)
        pk_report_degraded(dispatcher->reporter, &node->host,
                           "too many decisions are queued for it");
    if (node->state == NODE_DOWN || node->queued >= QUEUE_MAX ||
        dispatcher->pool->monitor->stopping)
        return false;
    part->retries = 0;
    part->request->pending_parts++;
    pk_node_enqueue(node, part);
    return true;
}

static void add_part(struct redis_request *request, uint16_t slot, penstock_operation operation)
{
    for (size_t i = 0; i < request->part_count; i++)
        if (request->parts[i].slot == slot)
            return;
    request->parts[request->part_count++] =
        (struct request_part){.request = request, .slot = slot, .operation = operation};
}

void pk_dispatch_send(struct dispatcher *dispatcher, struct redis_request *request)
{
    penstock_operation operation = operation_to_run(request);
    for (size_t i = 0; i < request->count; i++) {
        struct redis_check *check = &request->checks[i];
        check->slot = slot_of_key(dispatcher->pool, check->key_hash);
        add_part(request, check->slot, operation);
        if (node_of(dispatcher->pool, check->slot)->state == NODE_DOWN)
            request->status = PENSTOCK_UNAVAILABLE;
    }
    for (size_t i = 0; i < request->part_count && request->status == PENSTOCK_OK; i++)
        if (!enqueue(dispatcher, &request->parts[i]))
            request->status = PENSTOCK_UNAVAILABLE;
    for (size_t i = request->pending_parts; i < request->part_count; i++)
        pk_local_finish_part(dispatcher->local, &request->parts[i], PENSTOCK_UNAVAILABLE);
}

static void undo(struct dispatcher *dispatcher, struct request_part *part)
{
    struct redis_request *request = part->request;
    for (size_t i = 0; i < request->count; i++) {
        struct redis_check *check = &request->checks[i];
        if (part_has_check(part, i))
            check->taken_ns = check->rate.count
                                  ? usage_undo_time(&check->usage, cost_to_spend(check))
                                  : check->usage.now_ns;
    }
    part->operation = PENSTOCK_REFUND_TAKE;
    part->passed = part->may_have_run = false;
    if (!enqueue(dispatcher, part))
        pk_local_finish_part(dispatcher->local, part, PENSTOCK_UNAVAILABLE);
}

/* A take is undone if it passed in only some slots of a cluster, or if its wait was cancelled. */
static void undo_if_need_be(struct dispatcher *dispatcher, struct redis_request *request)
{
    bool is_kept = !request->is_cancelled && request->status == PENSTOCK_OK;
    for (size_t i = 0; i < request->part_count; i++)
        is_kept = is_kept && request->parts[i].passed;
    for (size_t i = 0; i < request->part_count && !is_kept; i++) {
        if (request->parts[i].passed) {
            request->is_undoing = true;
            undo(dispatcher, &request->parts[i]);
        }
    }
}

static void finish(struct dispatcher *dispatcher, struct redis_request *request)
{
    undo_if_need_be(dispatcher, request);
    if (request->pending_parts)
        return;
    bool has_failed = request->status != PENSTOCK_OK || request->has_timed_out;
    for (size_t i = 0;
         has_failed && operation_adjusts_usage(request->operation) && i < request->part_count; i++)
        if (request->parts[i].has_answer)
            pk_local_cancel_part(dispatcher->local, &request->parts[i]);
    if (request->is_posted && request->status == PENSTOCK_UNAVAILABLE)
        pk_local_decide(dispatcher->local, request);
    if (request->is_abandoned)
        free(request);
    else if (request->wake)
        request->wake(request->context);
}

void pk_dispatch_finish_part(struct dispatcher *dispatcher, struct request_part *part,
                             penstock_status status)
{
    struct redis_request *request = part->request;
    /* If an undo fails, the result stays as it is, and the refund joins the backlog. */
    if (status != PENSTOCK_OK && !request->is_undoing && request->status != PENSTOCK_DAMAGED)
        request->status = status;
    part->passed = part->passed && status == PENSTOCK_OK;
    part->has_answer = status == PENSTOCK_OK;
    if (status == PENSTOCK_OK && request->time_ns == PENSTOCK_NOW)
        pk_node_observe_time(node_of(dispatcher->pool, part->slot), pk_part_time_ns(part),
                             part->sent_ns);
    pk_local_finish_part(dispatcher->local, part, status);
    if (!--request->pending_parts)
        finish(dispatcher, request);
}

/* Each has had one part, since all keys counted as being in one slot. */
void pk_dispatch_split_queue(struct dispatcher *dispatcher, struct node *node)
{
    for (size_t left = node->queued; left; left--) {
        struct request_part *part = pk_node_dequeue(node);
        struct redis_request *request = part->request;
        if (request->is_undoing) {
            pk_dispatch_finish_part(dispatcher, part, PENSTOCK_UNAVAILABLE);
            continue;
        }
        request->part_count = request->pending_parts = 0;
        pk_dispatch_send(dispatcher, request);
        if (!request->pending_parts)
            finish(dispatcher, request);
    }
}

void pk_dispatch_fail_node(struct dispatcher *dispatcher, struct node *node,
                           const penstock_error *error)
{
    node->error = *error;
    pk_node_set_state(node, NODE_DOWN);
    if (node->slot_count || node->queued)
        pk_health_note(dispatcher->store, PENSTOCK_UNAVAILABLE, HEALTH_QUIET_NS, "%s",
                       error->message);
    for (struct request_part *part; (part = pk_node_dequeue(node));)
        pk_dispatch_finish_part(dispatcher, part, PENSTOCK_UNAVAILABLE);
}

void pk_dispatch_abandon(struct dispatcher *dispatcher, struct redis_request *request, bool cancels)
{
    request->is_abandoned = true;
    request->is_cancelled = cancels;
    if (!request->pending_parts && cancels)
        undo_if_need_be(dispatcher, request);
    if (!request->pending_parts)
        free(request);
}
