/* Gives each distinct text a number, counting from 0, and keeps a copy of it. All zeros is an empty
 * catalog. As in the stores, a text is known by a keyed hash of 64 bits, so finding it touches one
 * cache line. */
#ifndef PENSTOCK_TEXT_CATALOG_H
#define PENSTOCK_TEXT_CATALOG_H

#include "core/siphash.h"
#include "text/text.h"

#define CATALOG_NONE UINT32_MAX

struct catalog {
    uint32_t count;
    struct buffer texts; /* end to end */
    struct buffer ends;  /* a size_t for each */
    struct catalog_slot *slots;
    size_t slot_count;
    struct hash_key key;
};

/* The text's number, which is the old `count` if it is new. CATALOG_NONE without memory. */
uint32_t catalog_add(struct catalog *catalog, struct text text);

uint32_t catalog_find(const struct catalog *catalog, struct text text);

/* Says that the text is likely to be looked for soon. */
void catalog_prefetch(const struct catalog *catalog, struct text text);

/* Valid until the next text is added. */
struct text catalog_text(const struct catalog *catalog, uint32_t number);

void catalog_free(struct catalog *catalog);

#endif
