#include "replay/held.h"

static uint32_t *count_of(const struct held *held, uint32_t key)
{
    return (uint32_t *)(void *)held->counts.bytes + key;
}

bool held_admit(struct held *held, struct hold *hold, struct text key, uint64_t most)
{
    hold->key = string_table_add(&held->keys, key);
    if (hold->key == held->counts.size / sizeof(uint32_t))
        buffer_add(&held->counts, (struct text){(const char *)&(uint32_t){0}, sizeof(uint32_t)});
    if (hold->key == NO_STRING || held->counts.failed ||
        !buffer_reserve(&held->heap, sizeof(struct hold *)) || *count_of(held, hold->key) >= most)
        return false;
    ++*count_of(held, hold->key);
    held->count++;
    return true;
}

void held_dismiss(struct held *held, const struct hold *hold)
{
    --*count_of(held, hold->key);
    held->count--;
}

static size_t queued(const struct held *held)
{
    return held->heap.size / sizeof(struct hold *);
}

static struct hold **at(const struct held *held, size_t place)
{
    return (struct hold **)(void *)held->heap.bytes + place - 1;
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
        held->heap.size += sizeof(struct hold *);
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
    held->heap.size -= sizeof(struct hold *);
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
    buffer_free(&held->heap);
    buffer_free(&held->counts);
    string_table_free(&held->keys);
}
