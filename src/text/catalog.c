#include "text/catalog.h"

#include <stdlib.h>
#include <sys/random.h>

struct __attribute__((packed, aligned(4))) catalog_slot {
    uint64_t hash;
    uint32_t successor; /* the number plus 1; 0 in an empty slot */
};

struct text catalog_text(const struct catalog *catalog, uint32_t number)
{
    const size_t *ends = (const void *)catalog->ends.bytes;
    size_t start = number ? ends[number - 1] : 0;
    return (struct text){catalog->texts.bytes + start, ends[number] - start};
}

/* The hash's slot, or the empty one where it belongs. */
static struct catalog_slot *probe(struct catalog_slot *slots, size_t count, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct catalog_slot *slot = &slots[i & (count - 1)];
        if (slot->hash == hash || !slot->successor)
            return slot;
    }
}

static bool grow(struct catalog *catalog)
{
    size_t count = catalog->slot_count ? catalog->slot_count * 2 : 16;
    if (!catalog->slots && getentropy(&catalog->key, sizeof catalog->key) != 0)
        return false;
    struct catalog_slot *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; catalog->slots && i < catalog->slot_count; i++)
        if (catalog->slots[i].successor)
            *probe(slots, count, catalog->slots[i].hash) = catalog->slots[i];
    free(catalog->slots);
    catalog->slots = slots;
    catalog->slot_count = count;
    return true;
}

uint32_t catalog_add(struct catalog *catalog, struct text text)
{
    if (catalog->count == CATALOG_NONE - 1 ||
        (catalog->count >= catalog->slot_count / 4 * 3 && !grow(catalog)))
        return CATALOG_NONE;
    uint64_t hash = siphash(catalog->key, text.bytes, text.size);
    struct catalog_slot *slot = probe(catalog->slots, catalog->slot_count, hash);
    if (slot->successor)
        return slot->successor - 1;
    buffer_add(&catalog->texts, text);
    buffer_add(&catalog->ends, (struct text){(const char *)&catalog->texts.size, sizeof(size_t)});
    if (catalog->texts.failed || catalog->ends.failed)
        return CATALOG_NONE;
    *slot = (struct catalog_slot){hash, ++catalog->count};
    return catalog->count - 1;
}

uint32_t catalog_find(const struct catalog *catalog, struct text text)
{
    if (!catalog->count)
        return CATALOG_NONE;
    uint64_t hash = siphash(catalog->key, text.bytes, text.size);
    return probe(catalog->slots, catalog->slot_count, hash)->successor - 1;
}

void catalog_prefetch(const struct catalog *catalog, struct text text)
{
    if (catalog->count)
        __builtin_prefetch(&catalog->slots[siphash(catalog->key, text.bytes, text.size) &
                                           (catalog->slot_count - 1)]);
}

void catalog_free(struct catalog *catalog)
{
    buffer_free(&catalog->texts);
    buffer_free(&catalog->ends);
    free(catalog->slots);
    *catalog = (struct catalog){0};
}
