/*
 * Looking for many substrings in long texts, without reading the texts once for each.
 *
 * The substrings, which are what patterns have between two stars, make an Aho-Corasick automaton.
 * The texts are numbered as if they lay end to end, and that range is cut into 64 blocks. One pass
 * notes the blocks in which each substring ends, and from then on a search reads only those.
 */
#ifndef PENSTOCK_RULES_SUBSTRINGS_H
#define PENSTOCK_RULES_SUBSTRINGS_H

#include "base/text.h"

/* All zeros is empty. Substrings are numbered from 1. */
struct substring_index {
    struct buffer states; /* of struct automaton_state, breadth first */
    struct buffer labels; /* for each state, the byte that leads to it */
    uint32_t *suffixes;   /* for each substring, the longest other that it ends with, or 0 */
    uint32_t count;
    uint32_t first_steps[256];
};

/* Sorts `substrings`, none of which may be empty. False without memory. */
bool substring_index_build(struct substring_index *index, struct text *substrings, size_t count);
void substring_index_free(struct substring_index *index);

struct substring_scan {
    const struct substring_index *index;
    size_t block_bytes;
    uint64_t *blocks; /* for each substring, a bit for each block in which it ends */
};

/* Begins a scan of texts of `total_bytes` in all. False without memory. */
bool substring_scan_begin(struct substring_scan *scan, const struct substring_index *index,
                          size_t total_bytes);

/* `position` is where the text starts in the whole range. */
void substring_scan_add(struct substring_scan *scan, struct text text, size_t position);

/* As memmem, for one of the index's substrings, in a scanned text or a part of one. */
const char *substring_scan_find(const struct substring_scan *scan, struct text text,
                                size_t position, struct text substring);

void substring_scan_free(struct substring_scan *scan);

#endif
