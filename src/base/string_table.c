#include "base/string_table.h"

#include <stdlib.h>
#include <sys/random.h>

struct __attribute__((packed, aligned(4))) string_table_slot {
    uint64_t hash;
    uint32_t number_plus_1; /* 0 in an empty slot */
};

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

static bool make_room(struct string_table *table)
{
    return table->count < NO_STRING - 1 &&
           (table->count < table->slot_count / 4 * 3 || grow(table));
}

static inline uint32_t add_with_hash(struct string_table *table, struct text text, uint64_t hash)
{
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

uint32_t string_table_add(struct string_table *table, struct text text)
{
    return make_room(table) ? add_with_hash(table, text, siphash(table->key, text.bytes, text.size))
                            : NO_STRING;
}

uint32_t string_table_add_prefetched(struct string_table *table, struct text text,
                                     const struct hashed_text *prefetched)
{
    if (!text.size || text.bytes != prefetched->text.bytes || text.size != prefetched->text.size)
        return string_table_add(table, text);
    return make_room(table) ? add_with_hash(table, text, prefetched->hash) : NO_STRING;
}

uint32_t string_table_find(const struct string_table *table, struct text text)
{
    if (!table->count)
        return NO_STRING;
    uint64_t hash = siphash(table->key, text.bytes, text.size);
    return probe(table->slots, table->slot_count, hash)->number_plus_1 - 1;
}

struct hashed_text string_table_prefetch(const struct string_table *table, struct text text)
{
    if (!text.size || !table->count) /* An empty table has no hash key yet. */
        return (struct hashed_text){0};
    uint64_t hash = siphash(table->key, text.bytes, text.size);
    __builtin_prefetch(&table->slots[hash & (table->slot_count - 1)]);
    return (struct hashed_text){text, hash};
}

void string_table_free(struct string_table *table)
{
    buffer_free(&table->texts);
    array_free(&table->ends);
    free(table->slots);
    *table = (struct string_table){0};
}
