/* The share of a table that automatic bans may take. Those are the bans that refusals start. */
#ifndef PENSTOCK_STORE_BAN_SHARE_H
#define PENSTOCK_STORE_BAN_SHARE_H

#include "store/table.h"

/* How many rows a segment must be able to grow to, if it has `all` bans and one name has `own` of
 * them. */
static inline uint64_t rows_for_bans(uint64_t own, uint64_t all)
{
    return (uint64_t)div_up((uint128)2 * (own + all), PAGE_SLOTS);
}

/* Whether the name may start one more ban, with this tag. Needs the segment's lock. */
bool pk_ban_share_admits(struct table *table, uint32_t segment, uint64_t tag, uint32_t name);

#endif
