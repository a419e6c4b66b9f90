/* Comparing a table's clock with the system's, and setting it by that. */
#ifndef PENSTOCK_STORE_SET_CLOCK_H
#define PENSTOCK_STORE_SET_CLOCK_H

#include "store/table.h"

/* How far the table's clock is ahead of the system's; negative if it is behind. */
int64_t pk_table_clock_error_ns(const struct table *table);

static inline bool clock_is_wrong(int64_t error_ns)
{
    return error_ns > 5 * PENSTOCK_SECOND || error_ns < -5 * PENSTOCK_SECOND;
}

/* Records a table's new clock_offset. False, with errno set, if it cannot. */
typedef bool clock_saver(void *context, uint64_t clock_offset);

/* Sets the clock of a file that is being opened and has no other user. Bans, buckets and logs keep
 * the time that they had left. A window's usage moves to the window of the new time. Returns false,
 * with errno set, if it fails. */
bool pk_table_set_clock(struct table *table, clock_saver *save, void *context);

#endif
