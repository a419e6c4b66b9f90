#include "base/string_table.h"

#include <stdlib.h>
#include <unistd.h>

static inline uint32_t add_with_hash(struct string_table *table, struct text text, uint64_t hash)
{
    uint32_t number_plus_1 = hash_map_get(&table->numbers, hash);
    if (number_plus_1)
        return number_plus_1 - 1;
    if (table->count == NO_STRING - 1 || !buffer_reserve(&table->texts, text.size) ||
        !array_reserve(&table->ends, 1) || !hash_map_set(&table->numbers, hash, table->count + 1))
        return NO_STRING;
    buffer_add(&table->texts, text);
    array_add(&table->ends, table->texts.size);
    return table->count++;
}

uint32_t string_table_add(struct string_table *table, struct text text)
{
    if (!table->count && getentropy(&table->key, sizeof table->key) != 0)
        return NO_STRING;
    return add_with_hash(table, text, siphash(table->key, text.bytes, text.size));
}

uint32_t string_table_add_prefetched(struct string_table *table, struct text text,
                                     const struct hashed_text *prefetched)
{
    if (!text.size || text.bytes != prefetched->text.bytes || text.size != prefetched->text.size)
        return string_table_add(table, text);
    return add_with_hash(table, text, prefetched->hash);
}

uint32_t string_table_find(const struct string_table *table, struct text text)
{
    if (!table->count)
        return NO_STRING;
    return hash_map_get(&table->numbers, siphash(table->key, text.bytes, text.size)) - 1;
}

struct hashed_text string_table_prefetch(const struct string_table *table, struct text text)
{
    if (!text.size || !table->count) /* An empty table has no hash key yet. */
        return (struct hashed_text){0};
    uint64_t hash = siphash(table->key, text.bytes, text.size);
    __builtin_prefetch(&table->numbers.slots[hash & (table->numbers.slot_count - 1)]);
    return (struct hashed_text){text, hash};
}

bool string_table_copy(struct string_table *to, const struct string_table *from)
{
    if (!from->count)
        return true;
    size_t slots_bytes = from->numbers.slot_count * sizeof *from->numbers.slots;
    to->numbers = from->numbers;
    to->numbers.slots = malloc(slots_bytes);
    buffer_add(&to->texts, buffer_text(&from->texts));
    if (!to->numbers.slots || to->texts.failed || !array_reserve(&to->ends, from->count))
        return false;
    memcpy(to->numbers.slots, from->numbers.slots, slots_bytes);
    memcpy(to->ends.items, from->ends.items, from->count * sizeof *to->ends.items);
    to->ends.count = to->count = from->count;
    to->key = from->key;
    return true;
}

void string_table_free(struct string_table *table)
{
    buffer_free(&table->texts);
    array_free(&table->ends);
    hash_map_free(&table->numbers);
    *table = (struct string_table){0};
}
