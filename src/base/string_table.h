/* Gives each distinct text a number, counting from 0, and keeps a copy of it. All zeros is an empty
 * string table. As in the stores, a text is known by a keyed hash of 64 bits, so finding it touches
 * one cache line. */
#ifndef PENSTOCK_BASE_STRING_TABLE_H
#define PENSTOCK_BASE_STRING_TABLE_H

#include "base/siphash.h"
#include "base/text.h"

#define NO_STRING UINT32_MAX

struct string_table {
    uint32_t count;
    struct buffer texts; /* end to end */
    struct buffer ends;  /* a size_t for each */
    struct string_table_slot *slots;
    size_t slot_count;
    struct hash_key key;
};

/* The text's number, which is the old `count` if it is new. NO_STRING without memory. */
uint32_t string_table_add(struct string_table *table, struct text text);

uint32_t string_table_find(const struct string_table *table, struct text text);

/* Says that the text is likely to be looked for soon. */
void string_table_prefetch(const struct string_table *table, struct text text);

/* Valid until the next text is added. */
struct text string_table_text(const struct string_table *table, uint32_t number);

void string_table_free(struct string_table *table);

#endif
