/* Gives each distinct text a number, counting from 0, and keeps a copy of it. All zeros is an empty
 * table. As in the stores, two texts count as equal if their keyed 64-bit hashes are equal, so a
 * lookup touches one cache line. */
#ifndef PENSTOCK_BASE_STRING_TABLE_H
#define PENSTOCK_BASE_STRING_TABLE_H

#include "base/array.h"
#include "base/siphash.h"
#include "base/text.h"

#define NO_STRING UINT32_MAX

struct string_table {
    uint32_t count;
    struct buffer texts;   /* end to end */
    ARRAY_OF(size_t) ends; /* of each text, within `texts` */
    struct string_table_slot *slots;
    size_t slot_count;
    struct hash_key key;
};

/* Returns the text's number, or NO_STRING without memory. A new text gets the next number. */
uint32_t string_table_add(struct string_table *table, struct text text);

/* NO_STRING if the text is not there. */
uint32_t string_table_find(const struct string_table *table, struct text text);

/* Starts loading the cache line that a lookup of this text will need. */
void string_table_prefetch(const struct string_table *table, struct text text);

/* Valid until the next text is added. */
struct text string_table_text(const struct string_table *table, uint32_t number);

void string_table_free(struct string_table *table);

#endif
