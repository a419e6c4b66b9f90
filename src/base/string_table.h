/* Gives each distinct text a number, counting from 0, and keeps a copy of it. All zeros is an empty
 * table. As in the stores, two texts count as equal if their keyed 64-bit hashes are equal, so a
 * lookup touches one cache line. */
#ifndef PENSTOCK_BASE_STRING_TABLE_H
#define PENSTOCK_BASE_STRING_TABLE_H

#include "base/array.h"
#include "base/hash_map.h"
#include "base/siphash.h"
#include "base/text.h"

#define NO_STRING UINT32_MAX

struct string_table {
    uint32_t count;
    struct buffer texts;     /* end to end */
    ARRAY_OF(size_t) ends;   /* of each text, within `texts` */
    struct hash_map numbers; /* each plus 1 */
    struct hash_key key;
};

/* Returns the text's number, or NO_STRING without memory. A new text gets the next number. */
uint32_t string_table_add(struct string_table *table, struct text text);

/* NO_STRING if the text is not there. */
uint32_t string_table_find(const struct string_table *table, struct text text);

/* A text with its hash in one table. All zeros is no text. */
struct hashed_text {
    struct text text;
    uint64_t hash;
};

/* Starts loading the cache line that a lookup of this text will need. */
struct hashed_text string_table_prefetch(const struct string_table *table, struct text text);

/* Like string_table_add, but saves hashing `text` if it is the same bytes, at the same address, as
 * were prefetched. Those must not have changed since. */
uint32_t string_table_add_prefetched(struct string_table *table, struct text text,
                                     const struct hashed_text *prefetched);

/* Valid until the next text is added. */
static inline struct text string_table_text(const struct string_table *table, uint32_t number)
{
    size_t start = number ? table->ends.items[number - 1] : 0;
    return (struct text){table->texts.bytes + start, table->ends.items[number] - start};
}

/* Fills an empty table with another's texts, and hashes none of them again. False without memory;
 * the table can then only be freed. */
bool string_table_copy(struct string_table *to, const struct string_table *from);

void string_table_free(struct string_table *table);

#endif
