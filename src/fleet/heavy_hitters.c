#include "fleet/fleet.h"

#include <stdlib.h>

static void lower_weights(struct heavy_hitters *hitters, uint64_t amount)
{
    struct hitter *listed = hitters->listed.items;
    size_t kept = 0;
    for (size_t i = 0; i < hitters->listed.count; i++) {
        if (listed[i].weight <= amount)
            continue;
        listed[i].weight -= amount;
        listed[kept++] = listed[i];
    }
    hitters->listed.count = kept;
    hitters->floor = add_capped(hitters->floor, amount);
}

static void combine_duplicates(struct heavy_hitters *hitters)
{
    struct hitter *listed = hitters->listed.items, *last = listed;
    qsort(listed, hitters->listed.count, sizeof *listed, client_compare);
    for (const struct hitter *next = listed + 1; next < listed + hitters->listed.count; next++) {
        if (next->client.fingerprint != last->client.fingerprint) {
            *++last = *next;
            continue;
        }
        last->weight = add_capped(last->weight, next->weight);
        last->seen = add_capped(last->seen, next->seen);
        if (next->last_s >= last->last_s) {
            last->client = next->client;
            last->last_s = next->last_s;
        }
    }
    hitters->listed.count = (size_t)(last + 1 - listed);
}

static int heaviest_first(const void *a, const void *b)
{
    const struct hitter *first = a, *second = b;
    return first->weight == second->weight ? client_compare(a, b)
                                           : compare_u64(second->weight, first->weight);
}

void heavy_hitters_trim(struct heavy_hitters *hitters, size_t most)
{
    if (!hitters->listed.count)
        return;
    combine_duplicates(hitters);
    qsort(hitters->listed.items, hitters->listed.count, sizeof(struct hitter), heaviest_first);
    if (hitters->listed.count > most)
        lower_weights(hitters, hitters->listed.items[most].weight);
}

void heavy_hitters_add(struct heavy_hitters *hitters, const struct hitter *hitter)
{
    if (hitters->listed.count >= (size_t)4 * HITTERS_MAX)
        heavy_hitters_trim(hitters, HITTERS_MAX);
    array_add(&hitters->listed, *hitter);
    if (hitters->listed.failed) /* The floor then covers what was lost. */
        hitters->floor = add_capped(hitters->floor, hitter->weight);
    hitters->listed.failed = false;
}

void heavy_hitters_merge(struct heavy_hitters *hitters, const struct heavy_hitters *other)
{
    hitters->total = add_capped(hitters->total, other->total);
    hitters->floor = add_capped(hitters->floor, other->floor);
    for (size_t i = 0; i < other->listed.count; i++)
        heavy_hitters_add(hitters, &other->listed.items[i]);
}

struct client *hitter_counter_add(struct hitter_counter *counter, uint64_t fingerprint)
{
    struct heavy_hitters *hitters = &counter->hitters;
    uint32_t position = hash_map_get(&counter->positions, fingerprint);
    hitters->total++;
    if (position) {
        hitters->listed.items[position - 1].weight++;
        hitters->listed.items[position - 1].seen++;
        return NULL;
    }
    if (hitters->listed.count < HITTERS_MAX && array_reserve(&hitters->listed, 1) &&
        hash_map_set(&counter->positions, fingerprint, (uint32_t)hitters->listed.count + 1)) {
        struct hitter *added = &hitters->listed.items[hitters->listed.count++];
        added->client.fingerprint = fingerprint;
        added->weight = added->seen = 1;
        return &added->client;
    }
    lower_weights(hitters, 1);
    hash_map_clear(&counter->positions);
    for (uint32_t i = 0; i < hitters->listed.count; i++)
        hash_map_set(&counter->positions, hitters->listed.items[i].client.fingerprint, i + 1);
    return NULL;
}

void hitter_counter_free(struct hitter_counter *counter)
{
    if (!counter)
        return;
    array_free(&counter->hitters.listed);
    hash_map_free(&counter->positions);
    free(counter);
}
