/* Moving keys between their two buckets, and into a larger segment. */
#include "table/slots.h"

enum {
    SEARCH_MAX = 2 + 10 + 50, /* the buckets that up to two moves reach */
    GROWTH_SHARE = 10,        /* a segment grows by one row, or by one part in this many */
};

/* A full bucket in the search, reached from slot `via` of the bucket at `parent`. */
struct step {
    struct bucket *bucket;
    int parent;
    unsigned via;
};

static struct bucket *other_bucket(struct column column, const struct bucket *bucket,
                                   unsigned index)
{
    struct candidates candidates = candidates_for(column, bucket->tags[index]);
    return candidates.buckets[candidates.buckets[0] == bucket];
}

static void move_slot(const struct change *change, struct slot to, struct slot from)
{
    change_save(change, to.tag, sizeof *to.tag);
    change_save(change, from.tag, sizeof *from.tag);
    change_state(change, to.state, *from.state);
    *to.tag = *from.tag;
    *from.tag = 0;
}

/* Moves each key on the path into the slot after it, and returns the slot that this empties. */
static struct slot shift(const struct change *change, const struct step *steps, struct step last,
                         struct slot empty)
{
    for (struct step step = last; step.parent >= 0; step = steps[step.parent]) {
        struct slot from = slot_at(steps[step.parent].bucket, step.via);
        move_slot(change, empty, from);
        empty = from;
    }
    return empty;
}

/* Breadth first, so the path found is a shortest one, and passes no bucket twice. */
struct slot pk_slot_vacate(const struct change *change, struct column column,
                           struct candidates candidates)
{
    struct step steps[SEARCH_MAX];
    steps[0] = (struct step){candidates.buckets[0], -1, 0};
    steps[1] = (struct step){candidates.buckets[1], -1, 0};
    for (int at = 0, count = 2; at < count; at++) {
        struct step next[BUCKET_SLOTS];
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            next[i] = (struct step){other_bucket(column, steps[at].bucket, i), at, i};
            __builtin_prefetch(next[i].bucket);
        }
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            unsigned empty = bucket_index_of(next[i].bucket, 0);
            if (empty < BUCKET_SLOTS)
                return shift(change, steps, next[i], slot_at(next[i].bucket, empty));
            if (count < SEARCH_MAX)
                steps[count++] = next[i];
        }
    }
    return (struct slot){0};
}

/* Puts the keys of a page that was saved in the journal back into the segment. Returns false if
 * a ban or a lease found no slot. Other keys that find none are evicted. */
static bool refill(const struct change *unsaved, uint32_t segment, const struct bucket *page)
{
    struct segment *header = &unsaved->table->segments[segment];
    struct column column = column_of(unsaved->table, segment);
    uint32_t placed = 0;
    bool has_all_bans = true;
    for (const struct bucket *old = page; old < page + PAGE_BUCKETS; old++) {
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            if (!old->tags[i])
                continue;
            struct candidates candidates = candidates_for(column, old->tags[i]);
            struct slot slot = candidates_find(candidates, 0);
            if (!slot.state)
                slot = pk_slot_vacate(unsaved, column, candidates);
            if (!slot.state) { /* Very unlikely while a fifth of the slots are free. */
                if (old->states[i].ban)
                    has_all_bans = false;
                else
                    count_event(&header->evictions);
                continue;
            }
            *slot.tag = old->tags[i];
            *slot.state = old->states[i];
            placed++;
        }
    }
    header->slots_used += placed;
    return has_all_bans;
}

static const struct bucket *saved_page(const struct journal *journal, size_t row)
{
    return (const void *)&journal->words[row * (PAGE_BYTES / 8 + 1) + 1];
}

bool pk_segment_rebuild(struct table *table, uint32_t segment, uint32_t old_rows, uint32_t rows)
{
    struct column column = column_of(table, segment);
    uint32_t old_slots_used = table->segments[segment].slots_used;
    /* The keys are refilled from the journal's copy of the old pages. So even a memory store uses
     * the common journal here. */
    struct change saved = {table, table->common_journal, true};
    struct change unsaved = {table, NULL, true};
    for (uint32_t row = 0; row < old_rows; row++)
        change_save(&saved, bucket_at(column, row * PAGE_BUCKETS), PAGE_BYTES);
    change_u32(&saved, &table->segments[segment].slots_used, 0);
    change_save(&saved, (const void *)&table->rows[segment], 1);
    table->rows[segment] = (uint8_t)(rows - 1);
    for (uint32_t row = 0; row < max_u64(rows, old_rows); row++)
        memset(bucket_at(column, row * PAGE_BUCKETS), 0, PAGE_BYTES);
    bool has_all_bans = true;
    for (size_t row = 0; row < old_rows; row++)
        has_all_bans &= refill(&unsaved, segment, saved_page(saved.journal, row));
    bool is_undone = !has_all_bans && rows != old_rows;
    if (is_undone) {
        for (uint32_t row = 0; row < old_rows; row++)
            memcpy(bucket_at(column, row * PAGE_BUCKETS), saved_page(saved.journal, row),
                   PAGE_BYTES);
        for (uint32_t row = old_rows; row < rows; row++)
            memset(bucket_at(column, row * PAGE_BUCKETS), 0, PAGE_BYTES);
        table->segments[segment].slots_used = old_slots_used;
        table->rows[segment] = (uint8_t)(old_rows - 1);
    }
    change_commit(&saved);
    return !is_undone;
}

penstock_status pk_segment_grow(struct change *change, uint32_t segment)
{
    struct table *table = change->table;
    struct column column = column_of(table, segment);
    uint32_t old_rows = column.buckets / PAGE_BUCKETS;
    uint32_t rows = old_rows + (uint32_t)max_u64(old_rows / GROWTH_SHARE, 1);
    while (rows > old_rows && !pk_pool_reserve_rows(table, rows))
        rows--;
    if (rows == old_rows)
        return PENSTOCK_OK;
    penstock_status status = change_take_common(change);
    if (status != PENSTOCK_OK)
        return status;

    /* With one more row, a ban that did not fit has other buckets. */
    while (!pk_segment_rebuild(table, segment, old_rows, rows) &&
           pk_pool_reserve_rows(table, rows + 1))
        rows++;
    return PENSTOCK_OK;
}
