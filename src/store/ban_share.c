/*
 * A ban is never evicted, so unbounded bans would leave no slot for a new key.
 *
 * A name may start a ban while the number of its own bans plus the number of all bans is under half
 * of the slots. So the first name can fill a quarter of the slots, the next an eighth, and all of
 * them together less than half. Leases are marked as bans too, but have a share of their own.
 *
 * Release 1.0 may be writing to the same file, and would not update a counter of bans. So bans are
 * counted in the slots themselves. Tags are random, which makes one page a fair sample of its
 * segment.
 */
#include "store/ban_share.h"

#include "store/compact.h"
#include "store/leases.h"
#include "store/slots.h"

bool pk_ban_share_admits(struct table *table, uint32_t segment, uint64_t tag, uint32_t name)
{
    const struct segment *header = &table->segments[segment];
    struct column column = column_of(table, segment);
    const struct bucket *page =
        bucket_at(column, first_index(column, tag) / PAGE_BUCKETS * PAGE_BUCKETS);
    uint64_t own = 0, all = 0;
    for (const struct bucket *bucket = page; bucket < page + PAGE_BUCKETS; bucket++) {
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            const struct state *state = &bucket->states[i];
            if (state->ban && !state_has_leases(state) && bucket->tags[i] &&
                !is_expired(table, header, state)) {
                all++;
                own += name_of(table, state) == name;
            }
        }
    }
    /* Reserve the rows now. Otherwise sliding logs could take them, and bans would fill the
     * rest. */
    uint64_t rows = column.buckets / PAGE_BUCKETS;
    uint64_t needed = rows_for_bans((own + 1) * rows, (all + 1) * rows);
    if (needed <= rows || pk_pool_reserve_rows(table, (uint32_t)needed))
        return true;
    if (needed <= table->row_max)
        pk_compact_note_shortage(table, segment, POOL_ROWS);
    return false;
}
