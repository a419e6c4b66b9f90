#include "replay/simulation.h"

bool hold_queue_reserve(struct hold_queue *queue)
{
    return array_reserve(&queue->heap, 1);
}

static size_t queued(const struct hold_queue *queue)
{
    return queue->heap.count;
}

static struct hold **at(const struct hold_queue *queue, size_t position)
{
    return &queue->heap.items[position - 1];
}

static void put(struct hold_queue *queue, size_t position, struct hold *hold)
{
    *at(queue, position) = hold;
    hold->position = position;
}

static bool goes_before(const struct hold *a, const struct hold *b)
{
    return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->request < b->request;
}

void hold_queue_schedule(struct hold_queue *queue, struct hold *hold, int64_t due_ns)
{
    if (!hold->position)
        queue->heap.count++;
    size_t position = hold->position ? hold->position : queued(queue);
    hold->due_ns = due_ns;
    for (; position > 1 && goes_before(hold, *at(queue, position / 2)); position /= 2)
        put(queue, position, *at(queue, position / 2));
    put(queue, position, hold);
}

struct hold *hold_queue_take_due(struct hold_queue *queue, int64_t until_ns)
{
    if (!queued(queue) || (*at(queue, 1))->due_ns > until_ns)
        return NULL;
    struct hold *first = *at(queue, 1), *last = *at(queue, queued(queue));
    queue->heap.count--;
    size_t position = 1;
    for (size_t child; (child = 2 * position) <= queued(queue); position = child) {
        child += child < queued(queue) && goes_before(*at(queue, child + 1), *at(queue, child));
        if (goes_before(last, *at(queue, child)))
            break;
        put(queue, position, *at(queue, child));
    }
    put(queue, position, last);
    first->position = 0;
    return first;
}

void hold_queue_free(struct hold_queue *queue)
{
    array_free(&queue->heap);
}
