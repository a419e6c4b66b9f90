/* The events that have yet to be posted. One that gets a receipt from elsewhere stays in its heap
 * until it comes to the top. */
#include "server/events/webhook.h"

#include "base/clock.h"

#define RETRY_MAX_NS (300 * PENSTOCK_SECOND)

enum {
    UNTRIED_OTHERS_MAX = 1000000 /* which is more than their lane holds */
};

static void mark_done(struct backlog *backlog, struct delivery *delivery)
{
    backlog->count -= !delivery->has_receipt;
    backlog->failed_count -= !delivery->has_receipt && delivery->first_failure_ns;
    delivery->has_receipt = true;
}

static void mark_failed(struct backlog *backlog, struct delivery *delivery, uint64_t time_ns)
{
    if (delivery->first_failure_ns || delivery->has_receipt)
        return;
    delivery->first_failure_ns = max_u64(time_ns, 1);
    backlog->failed_count++;
}

void backlog_remove(struct backlog *backlog, struct delivery *delivery)
{
    struct delivery *last = backlog->all.items[--backlog->all.count];
    mark_done(backlog, delivery);
    last->index = delivery->index;
    backlog->all.items[last->index] = last;
    hash_map_set(&backlog->indexes, last->id, last->index + 1);
    hash_map_set(&backlog->indexes, delivery->id, 0);
    free(delivery);
}

static void schedule(struct backlog *backlog, heap_array *heap, struct delivery *delivery,
                     uint64_t due_ns)
{
    if (array_reserve(heap, 1)) {
        heap_schedule(heap, &delivery->node, (int64_t)due_ns);
        return;
    }
    backlog->lacks_memory = true;
    backlog_remove(backlog, delivery);
}

/* Each wait is half as long as the event has been failing, so the waits grow by half. */
void backlog_retry(struct backlog *backlog, struct delivery *delivery)
{
    struct logged_event event = delivery_event(delivery);
    mark_failed(backlog, delivery, wall_clock_ns());
    uint64_t wait_ns = sub_floored(wall_clock_ns(), delivery->first_failure_ns) / 2;
    schedule(backlog, &backlog->failed[event_lane(&event)], delivery,
             clock_ns() + min_u64(max_u64(wait_ns, PENSTOCK_SECOND), RETRY_MAX_NS));
}

static struct delivery *first_in(const heap_array *heap)
{
    return heap->count ? (struct delivery *)heap->items[0] : NULL;
}

/* Leaves an event at the top of each heap that belongs there. One that another server has tried, or
 * this one before a restart, is due at once. */
static void tidy(struct backlog *backlog, enum event_lane lane)
{
    heap_array *untried = &backlog->untried[lane], *failed = &backlog->failed[lane];
    for (struct delivery *first; (first = first_in(untried));) {
        bool is_dropped =
            first->has_receipt || (lane == LANE_OTHERS && untried->count > UNTRIED_OTHERS_MAX);
        if (!is_dropped && !first->first_failure_ns)
            break;
        heap_take_due(untried, INT64_MAX);
        if (is_dropped)
            backlog_remove(backlog, first);
        else
            schedule(backlog, failed, first, 0);
    }
    for (struct delivery *first; (first = first_in(failed)) && first->has_receipt;) {
        heap_take_due(failed, INT64_MAX);
        backlog_remove(backlog, first);
    }
}

static void add(struct backlog *backlog, const struct logged_event *event)
{
    struct buffer entry = {0};
    event_pack(&entry, event);
    uint32_t index = (uint32_t)backlog->all.count;
    struct delivery *delivery = entry.failed ? NULL : malloc(sizeof *delivery + entry.size);
    if (delivery && array_reserve(&backlog->all, 1) &&
        hash_map_set(&backlog->indexes, event->id, index + 1)) {
        *delivery = (struct delivery){.node.order = backlog->added++,
                                      .id = event->id,
                                      .index = index,
                                      .size = (uint16_t)entry.size};
        memcpy(delivery->entry, entry.bytes, entry.size);
        array_add(&backlog->all, delivery);
        backlog->count++;
        schedule(backlog, &backlog->untried[event_lane(event)], delivery, 0);
    } else {
        backlog->lacks_memory = true;
        free(delivery);
    }
    buffer_free(&entry);
}

/* A new webhook is not sent the weeks of events from before it was set. */
void backlog_visit(void *context, const struct logged_event *event)
{
    struct backlog *backlog = context;
    uint32_t index = hash_map_get(&backlog->indexes, event->id);
    if (index && event->type == NOTE_RECEIPT)
        mark_done(backlog, backlog->all.items[index - 1]);
    else if (index && event->type == NOTE_FIRST_FAILURE)
        mark_failed(backlog, backlog->all.items[index - 1], event->time_ns);
    else if (!index && !event_is_note(event) &&
             (event->has_webhook || wall_clock_ns() < event->time_ns + WEBHOOK_RETRIES_NS))
        add(backlog, event);
    tidy(backlog, event_lane(event));
}

struct delivery *backlog_take(struct backlog *backlog, enum event_lane lane, bool is_retry)
{
    tidy(backlog, lane);
    return (struct delivery *)heap_take_due(
        is_retry ? &backlog->failed[lane] : &backlog->untried[lane], (int64_t)clock_ns());
}

void backlog_free(struct backlog *backlog)
{
    for (size_t i = 0; i < backlog->all.count; i++)
        free(backlog->all.items[i]);
    array_free(&backlog->all);
    hash_map_free(&backlog->indexes);
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        array_free(&backlog->untried[lane]);
        array_free(&backlog->failed[lane]);
    }
}
