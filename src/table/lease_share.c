#include "table/encoding.h"

#include "table/slots.h"

enum {
    BUCKETS_SEARCHED = 64,
    BYTES_PER_SECOND = 256 << 20, /* a larger table is recounted less often */
};

/* Makes the next log that has chunks into one entry, which expires with its newest. */
static void merge_a_log(const struct change *change, uint32_t segment)
{
    struct table *table = change->table;
    struct segment *header = &table->segments[segment];
    struct column column = column_of(table, segment);
    for (unsigned left = BUCKETS_SEARCHED; left; left--) {
        header->sweep_bucket = (header->sweep_bucket + 1) % column.buckets;
        struct bucket *bucket = bucket_at(column, header->sweep_bucket);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            struct state merged = bucket->states[i];
            if (!bucket->tags[i] || !merged.chunked || !pk_state_chunks_are_log(table, &merged))
                continue;
            merged.value = min_u64(log_view(table, &merged).used, USAGE_MAX);
            merged.chunked = false;
            pk_chunks_release(change, segment, &bucket->states[i]);
            change_state(change, &bucket->states[i], merged);
            change_commit(change);
            count_event(&header->merges);
            return;
        }
    }
}

uint32_t pk_lease_share_take_chunk(const struct change *change, uint32_t segment)
{
    pk_reserve_chunk(change, segment);
    uint32_t number = pk_chunk_take(change, segment);
    if (!number) {
        merge_a_log(change, segment);
        number = pk_chunk_take(change, segment);
    }
    lease_share_add(change->table, number != 0);
    return number;
}

static void count_units(const struct change *change, uint32_t segment, struct slot slot,
                        void *context)
{
    const struct table *table = change->table;
    uint64_t *units = context;
    if (!state_has_leases(slot.state))
        return;
    if (is_expired(table, &table->segments[segment], slot.state))
        pk_slot_remove(change, segment, slot);
    else if (!slot.state->chunked)
        *units += 1;
    else
        *units += 1 + pk_chunks_count(table, slot.state, sub_floored(table->chunks.count, *units));
}

bool pk_lease_share_recount(struct table *table, uint64_t now_ns)
{
    uint64_t interval_ns = max_u64(table->size / BYTES_PER_SECOND, 1) * PENSTOCK_SECOND;
    uint64_t last_ns = table->leases_recounted_ns, units = 0;
    /* Names may be on different clocks, so the last time can be the later one. */
    if (max_u64(now_ns, last_ns) - min_u64(now_ns, last_ns) < interval_ns ||
        !atomic_compare_exchange_strong(&table->leases_recounted_ns, &last_ns, now_ns) ||
        pk_scan(table, count_units, &units) != PENSTOCK_OK)
        return false;
    table->header->lease_units = (int64_t)units;
    return !lease_share_is_full(table);
}
