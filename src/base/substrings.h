/*
 * Looking for many substrings in long texts, without reading the texts once for each.
 *
 * The substrings, which are what patterns have between two stars, make an Aho-Corasick automaton.
 * The texts are treated as one range of bytes, end to end, which is cut into 64 blocks. One pass
 * records the blocks in which each substring ends. A later search reads only those blocks.
 */
#ifndef PENSTOCK_BASE_SUBSTRINGS_H
#define PENSTOCK_BASE_SUBSTRINGS_H

#include "base/array.h"
#include "base/text.h"

/* A state stands for a prefix of some substrings. State 0 is the empty one. */
struct automaton_state {
    uint32_t first_child, child_count;
    uint32_t fallback;  /* the state of the longest proper suffix that is itself a prefix */
    uint32_t substring; /* the longest substring that the prefix ends with, or 0 */
};

/* All zeros is empty. Substrings are numbered from 1. */
struct substring_index {
    ARRAY_OF(struct automaton_state) states; /* breadth first */
    ARRAY_OF(char) labels;                   /* for each state, the byte that leads to it */
    uint32_t *suffixes; /* each substring's longest suffix among the others, or 0 */
    uint32_t count;
    uint32_t first_steps[256]; /* the state that each byte leads to from state 0 */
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

/* Like memmem. `substring` must be in the index, and `text` must be a scanned text or part of one.
 */
const char *substring_scan_find(const struct substring_scan *scan, struct text text,
                                size_t position, struct text substring);

void substring_scan_free(struct substring_scan *scan);

#endif
