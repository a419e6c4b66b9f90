#include "table/encoding.h"
#include "table/slots.h"

/* The old filter and the new one both have every live ban, so a death during the copy is safe. */
static void build(const struct table *table, uint32_t segment)
{
    uint64_t filter[BAN_FILTER_WORDS] = {0};
    struct column column = column_of(table, segment);
    for (uint32_t b = 0; b < column.buckets; b++) {
        const struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++)
            if (bucket->states[i].ban && bucket->tags[i] &&
                !is_expired(table, &table->segments[segment], &bucket->states[i]))
                filter[ban_filter_word(bucket->tags[i])] |= ban_filter_bit(bucket->tags[i]);
    }
    memcpy(extension_of(table, segment)->ban_filter, filter, sizeof filter);
}

bool pk_ban_filter_confirm(const struct table *table, uint32_t segment, uint64_t key_hash)
{
    const struct segment *header = &table->segments[segment];
    const struct state *ban = table_find(table, segment, tag_for(key_hash, 0)).state;
    if (ban && ban->until_ns > header->clock_ns)
        return true;
    /* Bans that have ended leave their bits set. The filter is rebuilt once its false matches have
     * cost more time than rebuilding does. */
    struct segment_extension *extension = extension_of(table, segment);
    if (ban_filters_are_complete(table->header) &&
        ++extension->false_matches > header->slots_used) {
        extension->false_matches = 0;
        build(table, segment);
    }
    return false;
}

void pk_ban_filters_reset(const struct table *table)
{
    for (uint32_t i = 0; i < table->segment_count; i++)
        if (table->segments[i].banned_until_ns)
            memset(extension_of(table, i)->ban_filter, 0xff,
                   sizeof extension_of(table, i)->ban_filter);
}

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
