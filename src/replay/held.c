#include "replay/held.h"

bool held_reserve(struct held *held)
{
    return array_reserve(&held->heap, 1);
}

static size_t queued(const struct held *held)
{
    return held->heap.count;
}

static struct hold **at(const struct held *held, size_t place)
{
    return &held->heap.items[place - 1];
}

static void put(struct held *held, size_t place, struct hold *hold)
{
    *at(held, place) = hold;
    hold->place = place;
}

static bool goes_before(const struct hold *a, const struct hold *b)
{
    return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->arrival < b->arrival;
}

void held_schedule(struct held *held, struct hold *hold, int64_t due_ns)
{
    if (!hold->place)
        held->heap.count++;
    size_t place = hold->place ? hold->place : queued(held);
    hold->due_ns = due_ns;
    for (; place > 1 && goes_before(hold, *at(held, place / 2)); place /= 2)
        put(held, place, *at(held, place / 2));
    put(held, place, hold);
}

struct hold *held_take_due(struct held *held, int64_t until_ns)
{
    if (!queued(held) || (*at(held, 1))->due_ns > until_ns)
        return NULL;
    struct hold *first = *at(held, 1), *last = *at(held, queued(held));
    held->heap.count--;
    size_t place = 1;
    for (size_t child; (child = 2 * place) <= queued(held); place = child) {
        child += child < queued(held) && goes_before(*at(held, child + 1), *at(held, child));
        if (goes_before(last, *at(held, child)))
            break;
        put(held, place, *at(held, child));
    }
    put(held, place, last);
    first->place = 0;
    return first;
}

void held_free(struct held *held)
{
    array_free(&held->heap);
}
