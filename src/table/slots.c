#include "table/slots.h"

enum {
    GROW_PERCENT = 87,  /* a segment grows when it is this full */
    SHIFT_PERCENT = 95, /* past this, moving keys to free a slot is too slow and too often fails */
    SWEEP_EVERY = 16,
    SWEEP_BUCKETS = 8, /* how far one call goes in reclaiming */
    LAST_CHUNKS = 64,  /* with fewer left, it is time to look for idle rows */
};

static void count_for_name(struct table *table, const struct state *state, int32_t change)
{
    atomic_fetch_add_explicit(&table->name_sizes[name_of(table, state)], change,
                              memory_order_relaxed);
}

static bool is_fuller_than(const struct table *table, uint32_t segment, uint32_t more,
                           unsigned percent)
{
    uint64_t slots = (uint64_t)column_of(table, segment).buckets * BUCKET_SLOTS;
    return ((uint64_t)table->segments[segment].slots_used + more) * 100 > slots * percent;
}

void pk_slot_remove(const struct change *change, uint32_t segment, struct slot slot)
{
    _Atomic uint32_t *used = &change->table->segments[segment].slots_used;
    pk_chunks_release(change, segment, slot.state);
    change_save(change, slot.tag, sizeof *slot.tag);
    *slot.tag = 0;
    change_u32(change, used, (uint32_t)sub_floored(*used, 1));
    count_for_name(change->table, slot.state, -1);
}

/* Removes the expired slots of the next few buckets. */
static void sweep(const struct change *change, uint32_t segment, unsigned buckets)
{
    struct segment *header = &change->table->segments[segment];
    struct column column = column_of(change->table, segment);
    while (buckets--) {
        header->sweep_bucket =
            header->sweep_bucket + 1 < column.buckets ? header->sweep_bucket + 1 : 0;
        struct bucket *bucket = bucket_at(column, header->sweep_bucket);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            if (bucket->tags[i] && is_expired(change->table, header, &bucket->states[i])) {
                pk_slot_remove(change, segment, slot_at(bucket, i));
                change_commit(change);
            }
        }
    }
}

penstock_status pk_reserve_slots(struct change *change, uint32_t segment, uint32_t keys)
{
    struct table *table = change->table;
    if (!is_fuller_than(table, segment, keys, GROW_PERCENT))
        return PENSTOCK_OK;
    uint32_t rows = column_of(table, segment).buckets / PAGE_BUCKETS;
    bool can_grow = rows < table->row_max && pk_pool_reserve_rows(table, rows + 1);
    if (!can_grow && rows < table->row_max)
        pk_compact_note_shortage(table, segment, POOL_ROWS);
    /* In a flood, sweeping a bucket costs a cache miss and seldom frees anything. */
    if (can_grow || table->segments[segment].evictions % SWEEP_EVERY == 0)
        sweep(change, segment, can_grow ? SWEEP_BUCKETS : 1);
    if (can_grow && is_fuller_than(table, segment, keys, GROW_PERCENT))
        return pk_segment_grow(change, segment);
    return PENSTOCK_OK;
}

/* Moves the free chunks of another segment, if it is not busy, to this one's empty list. */
static void borrow_chunks(const struct change *change, uint32_t segment, uint32_t lender)
{
    struct table *table = change->table;
    struct segment *from = &table->segments[lender];
    if (!lock_try(table, &from->lock))
        return;
    from->clock_ns = max_u64(from->clock_ns, table->segments[segment].clock_ns);
    if (!from->free_chunks)
        sweep(change, lender, SWEEP_BUCKETS);
    change_u32(change, &table->segments[segment].free_chunks, from->free_chunks);
    change_u32(change, &from->free_chunks, 0);
    change_commit(change);
    lock_release(table, &from->lock);
}

/* The next segment in turn that has free chunks, or else simply the next. */
static uint32_t choose_lender(const struct table *table, struct segment *borrower)
{
    enum {
        PROBES = 32
    };
    for (int i = 0; i <= PROBES; i++) {
        borrower->next_lender = (borrower->next_lender + 1) % table->segment_count;
        if (table->segments[borrower->next_lender].free_chunks)
            break;
    }
    return borrower->next_lender;
}

void pk_reserve_chunk(const struct change *change, uint32_t segment)
{
    struct table *table = change->table;
    struct segment *header = &table->segments[segment];
    if (header->free_chunks)
        return;
    bool runs_short = !pk_pool_has_chunks(table, LAST_CHUNKS);
    if (runs_short)
        pk_compact_note_shortage(table, segment, POOL_CHUNKS);
    bool is_exhausted = runs_short && !pk_pool_has_chunks(table, 1);
    if (is_exhausted || extent_chunks(table->header->pool_extent) % SWEEP_EVERY == 0)
        sweep(change, segment, SWEEP_BUCKETS / 2);
    if (is_exhausted && !header->free_chunks)
        borrow_chunks(change, segment, choose_lender(table, header));
}

/* A candidate slot that is empty or expired, or that can be emptied by moving keys. */
static struct slot find_free(const struct change *change, uint32_t segment,
                             struct candidates candidates)
{
    const struct table *table = change->table;
    struct slot empty = candidates_find(candidates, 0);
    if (empty.state)
        return empty;
    uint64_t name_now = 0;
    uint32_t limit = LIMITS_MAX; /* the limit that name_now is for; neighbours mostly share it */
    for (unsigned b = 0; b < 2; b++) {
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            const struct state *state = &candidates.buckets[b]->states[i];
            if (state->limit != limit)
                name_now =
                    name_time_ns(&table->names[name_of(table, state)], &table->segments[segment]);
            limit = state->limit;
            if (state->until_ns <= name_now)
                return slot_at(candidates.buckets[b], i);
        }
    }
    if (is_fuller_than(table, segment, 0, SHIFT_PERCENT))
        return empty;
    return pk_slot_vacate(change, column_of(table, segment), candidates);
}

bool pk_slot_is_available(const struct change *change, uint32_t segment, uint64_t tag)
{
    struct candidates candidates = candidates_for(column_of(change->table, segment), tag);
    for (unsigned b = 0; b < 2; b++)
        for (unsigned i = 0; i < BUCKET_SLOTS; i++)
            if (!candidates.buckets[b]->tags[i] || !candidates.buckets[b]->states[i].ban)
                return true;
    bool found = find_free(change, segment, candidates).state;
    change_commit(change);
    return found;
}

struct slot pk_slot_insert(const struct change *change, uint32_t segment, uint64_t tag,
                           struct state state)
{
    struct table *table = change->table;
    struct segment *header = &table->segments[segment];
    struct candidates candidates = candidates_for(column_of(table, segment), tag);
    struct slot slot = find_free(change, segment, candidates);
    if (!slot.state) {
        slot = pk_choose_victim(table, header, candidates, name_of(table, &state));
        count_event(slot.state ? &header->evictions : &header->overflows);
        if (!slot.state)
            return slot;
        header->new_refusals -= slot.state->refused && header->new_refusals;
    }
    if (!*slot.tag) {
        change_u32(change, &header->slots_used, header->slots_used + 1);
        count_for_name(table, &state, 1);
    } else {
        pk_chunks_release(change, segment, slot.state);
        if (name_of(table, slot.state) != name_of(table, &state)) {
            count_for_name(table, slot.state, -1);
            count_for_name(table, &state, 1);
        }
    }
    change_save(change, slot.tag, sizeof *slot.tag);
    *slot.tag = tag;
    change_state(change, slot.state, state);
    return slot;
}
