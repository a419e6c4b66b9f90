#include "base/string_table.h"

#include <stdlib.h>
#include <sys/random.h>

struct __attribute__((packed, aligned(4))) string_table_slot {
    uint64_t hash;
    uint32_t number_plus_1; /* 0 in an empty slot */
};

struct text string_table_text(const struct string_table *table, uint32_t number)
{
    const size_t *ends = table->ends.items;
    size_t start = number ? ends[number - 1] : 0;
    return (struct text){table->texts.bytes + start, ends[number] - start};
}

/* The hash's slot, or the empty one where it belongs. */
static struct string_table_slot *probe(struct string_table_slot *slots, size_t count, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct string_table_slot *slot = &slots[i & (count - 1)];
        if (slot->hash == hash || !slot->number_plus_1)
            return slot;
    }
}

static bool grow(struct string_table *table)
{
    size_t count = table->slot_count ? table->slot_count * 2 : 16;
    if (!table->slots && getentropy(&table->key, sizeof table->key) != 0)
        return false;
    struct string_table_slot *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; table->slots && i < table->slot_count; i++)
        if (table->slots[i].number_plus_1)
            *probe(slots, count, table->slots[i].hash) = table->slots[i];
    free(table->slots);
    table->slots = slots;
    table->slot_count = count;
    return true;
}

uint32_t string_table_add(struct string_table *table, struct text text)
{
    if (table->count == NO_STRING - 1 ||
        (table->count >= table->slot_count / 4 * 3 && !grow(table)))
        return NO_STRING;
    uint64_t hash = siphash(table->key, text.bytes, text.size);
    struct string_table_slot *slot = probe(table->slots, table->slot_count, hash);
    if (slot->number_plus_1)
        return slot->number_plus_1 - 1;
    buffer_add(&table->texts, text);
    array_add(&table->ends, table->texts.size);
    if (table->texts.failed || table->ends.failed)
        return NO_STRING;
    *slot = (struct string_table_slot){hash, ++table->count};
    return table->count - 1;
}

uint32_t string_table_find(const struct string_table *table, struct text text)
{
    if (!table->count)
        return NO_STRING;
    uint64_t hash = siphash(table->key, text.bytes, text.size);
    return probe(table->slots, table->slot_count, hash)->number_plus_1 - 1;
}

void string_table_prefetch(const struct string_table *table, struct text text)
{
    if (table->count)
        __builtin_prefetch(
            &table->slots[siphash(table->key, text.bytes, text.size) & (table->slot_count - 1)]);
}

void string_table_free(struct string_table *table)
{
    buffer_free(&table->texts);
    array_free(&table->ends);
    free(table->slots);
    *table = (struct string_table){0};
}
