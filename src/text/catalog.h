/* Gives each distinct text a number, counting from 0, and keeps a copy of it. All zeros is an empty
 * catalog. The hash is keyed, since clients choose the texts. */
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

/* Valid until the next text is added. */
struct text catalog_text(const struct catalog *catalog, uint32_t number);

void catalog_free(struct catalog *catalog);

#endif
