/*
 * A segment's ban filter has a bit set for every key that is banned there, and for few others. It
 * saves the fast path a search for the key's ban, which would cost two more cache misses.
 *
 * Release 1.0 bans without setting a bit. So the filters are trusted only while every owner id has
 * been taken by a later release. Otherwise every key matches, until a process opens the file while
 * no other has it open.
 *
 * The calls for one segment need its lock.
 */
#ifndef PENSTOCK_STORE_BAN_FILTER_H
#define PENSTOCK_STORE_BAN_FILTER_H

#include "store/table.h"

/* These two give the same result for a key's hash as for the tag of its ban. */
static inline size_t ban_filter_word(uint64_t key_hash)
{
    return key_hash / 64 % BAN_FILTER_WORDS;
}

static inline uint64_t ban_filter_bit(uint64_t key_hash)
{
    return UINT64_C(1) << key_hash / 1024 % 64;
}

/* Call this before writing the ban. It needs no journal, since an extra bit does no harm. */
static inline void ban_filter_add(const struct table *table, uint32_t segment, uint64_t key_hash)
{
    extension_of(table, segment)->ban_filter[ban_filter_word(key_hash)] |= ban_filter_bit(key_hash);
}

static inline bool ban_filters_are_complete(const struct table_header *header)
{
    return atomic_load_explicit(&header->filtering_owners, memory_order_relaxed) ==
           atomic_load_explicit(&header->last_owner_id, memory_order_relaxed);
}

/* False only if the key has no ban. */
static inline bool ban_filter_matches(const struct table *table, uint32_t segment,
                                      uint64_t key_hash)
{
    return extension_of(table, segment)->ban_filter[ban_filter_word(key_hash)] &
               ban_filter_bit(key_hash) ||
           !ban_filters_are_complete(table->header);
}

/* Whether a key that matched is banned as of the segment's clock. */
bool pk_ban_filter_confirm(const struct table *table, uint32_t segment, uint64_t key_hash);

/* Makes every key match until its filter is next built. No other process may be using the table. */
void pk_ban_filters_reset(const struct table *table);

#endif
