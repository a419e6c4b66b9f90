#include "redis/dispatch.h"

#include <stdlib.h>

#include "base/clock.h"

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

/* A lease that nobody holds would fill its slot until it expires. That comes of a release that has
 * failed, and of a take that Redis may have run although its caller never got the lease. */
static void keep_releases(struct dispatcher *dispatcher, const struct request_part *part)
{
    const struct redis_request *request = part->request;
    if (request->operation != PENSTOCK_RELEASE &&
        !(request->operation == PENSTOCK_TAKE && request->may_have_run))
        return;
    for (size_t i = 0; i < request->count && dispatcher->kept_count < KEPT_RELEASES_MAX; i++) {
        struct redis_request *release =
            request->checks[i].lease && part_has_check(part, i) ? pk_request_new(1) : NULL;
        if (!release)
            continue;
        release->operation = PENSTOCK_RELEASE;
        release->is_posted = release->is_abandoned = true;
        release->checks[0] = request->checks[i];
        release->checks[0].merged_into = 0;
        dispatcher->kept_releases[dispatcher->kept_count++] = release;
    }
}

void pk_dispatch_send(struct dispatcher *dispatcher, struct redis_request *request)
{
    /* A take that can never pass spends nothing and starts no ban, so it is only a peek. */
    penstock_operation operation = request->operation;
    for (size_t i = 0; i < request->count; i++)
        if (operation == PENSTOCK_TAKE &&
            request->checks[i].cost > request->checks[i].rate.capacity)
            operation = PENSTOCK_PEEK;
    for (size_t i = 0; i < request->count; i++) {
        struct redis_check *check = &request->checks[i];
        check->slot = slot_of_key(dispatcher->config, check->key_hash);
        add_part(request, check->slot, operation);
        if (node_of(dispatcher->pool, check->slot)->state == NODE_DOWN)
            request->status = PENSTOCK_UNAVAILABLE;
    }
    for (size_t i = 0; i < request->part_count && request->status == PENSTOCK_OK; i++)
        if (!enqueue(dispatcher, &request->parts[i]))
            request->status = PENSTOCK_UNAVAILABLE;
    for (size_t i = request->pending_parts; i < request->part_count; i++)
        keep_releases(dispatcher, &request->parts[i]);
}

/* One whose node is still down is kept again, at or before its old place in the list. */
void pk_dispatch_send_kept_releases(struct dispatcher *dispatcher)
{
    size_t count = dispatcher->kept_count;
    dispatcher->kept_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct redis_request *release = dispatcher->kept_releases[i];
        release->deadline_ns = clock_ns() + (uint64_t)dispatcher->config->timeout_ns;
        pk_refusal_cache_invalidate(dispatcher->refusals, release);
        pk_dispatch_send(dispatcher, release);
        if (!release->pending_parts)
            free(release);
    }
}

void pk_dispatch_free(struct dispatcher *dispatcher)
{
    while (dispatcher->kept_count)
        free(dispatcher->kept_releases[--dispatcher->kept_count]);
    free(dispatcher->refusals);
    free(dispatcher->bans);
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
    part->passed = false;
    enqueue(dispatcher, part);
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
    if (request->status == PENSTOCK_OK && request->time_ns == PENSTOCK_NOW)
        pk_refusal_cache_update(dispatcher->refusals, request,
                                request->deadline_ns - (uint64_t)dispatcher->config->timeout_ns);
    if (dispatcher->on_finish)
        dispatcher->on_finish(dispatcher->on_finish_context, request);
    if (request->is_abandoned || request->is_sync)
        free(request);
    else if (request->wake)
        request->wake(request->context);
}

void pk_dispatch_finish_part(struct dispatcher *dispatcher, struct request_part *part,
                             penstock_status status)
{
    struct redis_request *request = part->request;
    /* If an undo fails, the result stays as it is. The key is then charged too much, never too
     * little. */
    if (status != PENSTOCK_OK && !request->is_undoing && request->status != PENSTOCK_DAMAGED)
        request->status = status;
    part->passed = part->passed && status == PENSTOCK_OK;
    if (status == PENSTOCK_UNAVAILABLE)
        keep_releases(dispatcher, part);
    if (status == PENSTOCK_OK && request->time_ns == PENSTOCK_NOW)
        pk_node_observe_time(node_of(dispatcher->pool, part->slot), pk_part_time_ns(part),
                             part->sent_ns);
    if (!--request->pending_parts)
        finish(dispatcher, request);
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
