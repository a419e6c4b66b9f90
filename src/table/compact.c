/*
 * Rows and chunks take the pool from its two ends, and each keeps what it has taken. When one runs
 * short, one segment is sampled to estimate how much the other could give up. If that is an eighth
 * of the pool, the table is compacted:
 *
 * 1. One segment at a time, expired slots are removed and the segment shrinks to fit the rest.
 * 2. Under all the locks, the chunks in use move to the top of the pool, and its extent shrinks.
 *
 * Release 1.0 can mistake a shrinking extent for damage. So a file is compacted only while no other
 * process has it open or can open it. Every step is journalled. A process that is killed between
 * two steps only leaves some chunks unused until the next compaction.
 */
#include "table/slots.h"

#include "table/file.h"

enum {
    IDLE_SHARE = 8,     /* compacting has to free one part in this many of the pool */
    SHRUNK_PERCENT = 75 /* how full a segment may be after it has shrunk */
};

/* What is live in a segment. */
struct live_counts {
    uint64_t slots, bans, chunks;
};

static uint64_t row_chunks(const struct table *table)
{
    return max_u64(table->segment_count, 1) * (PAGE_BYTES / sizeof(struct chunk));
}

/* The least that is worth compacting for, in chunks. */
static uint64_t least_gain(const struct table *table)
{
    return max_u64(table->pool_rows / IDLE_SHARE, 1) * row_chunks(table);
}

static struct live_counts count_live(const struct table *table, uint32_t segment, bool with_chunks)
{
    struct live_counts live = {0};
    struct column column = column_of(table, segment);
    for (uint32_t b = 0; b < column.buckets; b++) {
        const struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            const struct state *state = &bucket->states[i];
            if (!bucket->tags[i] || is_expired(table, &table->segments[segment], state))
                continue;
            live.slots++;
            live.bans += state->ban;
            if (with_chunks && state->chunked)
                live.chunks +=
                    pk_chunks_count(table, state, sub_floored(table->chunks.count, live.chunks));
        }
    }
    return live;
}

static uint64_t rows_for_slots(uint64_t slots)
{
    return slots * 100 / SHRUNK_PERCENT / PAGE_SLOTS + 1;
}

/* How many rows must stay reserved for a segment. */
static uint64_t rows_to_keep(struct live_counts live)
{
    return max_u64(rows_for_slots(live.slots), rows_for_bans(live.bans, live.bans));
}

/* How much of the pool the other part holds, in chunks. */
static uint64_t held_by_other(const struct table *table, enum pool_part needed_part)
{
    uint64_t extent = table->header->pool_extent;
    return needed_part == POOL_ROWS ? extent_chunks(extent)
                                    : extent_rows(extent) * row_chunks(table);
}

/* Each part is always left a reserve. One that holds no more than that has nothing to give. */
static bool may_gain(const struct table *table, enum pool_part needed_part)
{
    return held_by_other(table, needed_part) > least_gain(table);
}

static bool would_gain(const struct table *table, enum pool_part needed_part,
                       struct live_counts live)
{
    uint64_t needed = needed_part == POOL_ROWS ? live.chunks * table->segment_count
                                               : rows_to_keep(live) * row_chunks(table);
    return held_by_other(table, needed_part) >= needed + least_gain(table);
}

/* After each sample, this ignores one shortage for every slot or chunk that the sample read. That
 * keeps the average cost of sampling small. */
void pk_compact_note_shortage(struct table *table, uint32_t segment, enum pool_part needed_part)
{
    if (!may_gain(table, needed_part) ||
        atomic_fetch_sub(&table->shortages_until_sample[needed_part], 1) != 0)
        return;
    struct live_counts live = count_live(table, segment, needed_part == POOL_ROWS);
    table->shortages_until_sample[needed_part] =
        (int64_t)((uint64_t)column_of(table, segment).buckets * BUCKET_SLOTS + live.chunks);
    if (would_gain(table, needed_part, live))
        table->compaction_due = true;
}

static void remove_expired(const struct change *change, uint32_t segment)
{
    struct table *table = change->table;
    struct segment *header = &table->segments[segment];
    struct column column = column_of(table, segment);
    for (uint32_t b = 0; b < column.buckets; b++) {
        struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            if (bucket->tags[i] && is_expired(table, header, &bucket->states[i])) {
                pk_slot_remove(change, segment, slot_at(bucket, i));
                change_commit(change);
            }
        }
    }
}

static bool lock_segment_now(struct table *table, uint32_t segment)
{
    struct segment *header = &table->segments[segment];
    if (lock_take(table, &header->lock) != PENSTOCK_OK)
        return false;
    header->clock_ns = max_u64(header->clock_ns, table_now(table));
    return true;
}

/* Returns how many rows must stay reserved for the segment, or 0 if a lock cannot be had. */
static uint64_t shrink_segment(struct table *table, uint32_t segment)
{
    if (!lock_segment_now(table, segment))
        return 0;
    struct change change = change_begin(table, segment);
    remove_expired(&change, segment);
    struct live_counts live = count_live(table, segment, false);
    uint32_t rows = column_of(table, segment).buckets / PAGE_BUCKETS;
    bool shrinks = rows_for_slots(live.slots) < rows;
    bool failed = shrinks && change_take_common(&change) != PENSTOCK_OK;
    if (shrinks && !failed)
        pk_segment_rebuild(table, segment, rows, (uint32_t)rows_for_slots(live.slots));
    change_end(&change);
    lock_release(table, &table->segments[segment].lock);
    return failed ? 0 : rows_to_keep(live);
}

/* Moving the chunks in use to the lowest numbers. It needs all the locks. */
struct packing {
    struct change change;
    uint32_t handed_out, in_use;
    uint32_t last_filled; /* no chunk up to this one is free */
    bool is_damaged;
};

static bool is_marked(const struct table *table, uint32_t number)
{
    return table->chunk_marks[number / 32] >> number % 32 & 1;
}

static void mark_chunks(struct packing *packing, struct state *state)
{
    const struct table *table = packing->change.table;
    uint32_t last = chunk_at(table->chunks, state->value)->previous, previous = last;
    for (uint64_t number = state->value;; number = chunk_at(table->chunks, number)->next) {
        if (!number || number > packing->handed_out || is_marked(table, (uint32_t)number) ||
            chunk_at(table->chunks, number)->previous != previous) {
            packing->is_damaged = true;
            return;
        }
        table->chunk_marks[number / 32] |= UINT32_C(1) << number % 32;
        packing->in_use++;
        previous = (uint32_t)number;
        if (number == last)
            return;
    }
}

/* Returns the chunk's new number. */
static uint32_t move_chunk(struct packing *packing, struct state *state, uint32_t from)
{
    const struct change *change = &packing->change;
    struct chunk_area area = change->table->chunks;
    while (is_marked(change->table, ++packing->last_filled))
        continue;
    uint32_t to = packing->last_filled;
    bool is_last = chunk_at(area, state->value)->previous == from;
    *chunk_at(area, to) = *chunk_at(area, from);
    if (state->value == from) {
        change_save(change, state, sizeof *state);
        state->value = to;
    } else {
        chunk_to_relink(change, chunk_at(area, to)->previous)->next = to;
    }
    chunk_to_relink(change, is_last ? state->value : chunk_at(area, to)->next)->previous = to;
    change_commit(change);
    return to;
}

static void move_chunks(struct packing *packing, struct state *state)
{
    struct chunk_area area = packing->change.table->chunks;
    for (uint32_t number = (uint32_t)state->value;; number = chunk_at(area, number)->next) {
        if (number > packing->in_use)
            number = move_chunk(packing, state, number);
        if (number == chunk_at(area, state->value)->previous)
            return;
    }
}

static void for_each_chunked(struct packing *packing,
                             void (*visit)(struct packing *, struct state *))
{
    const struct table *table = packing->change.table;
    for (uint32_t segment = 0; segment < table->segment_count; segment++) {
        struct column column = column_of(table, segment);
        for (uint32_t b = 0; b < column.buckets; b++) {
            struct bucket *bucket = bucket_at(column, b);
            for (unsigned i = 0; i < BUCKET_SLOTS; i++)
                if (bucket->states[i].chunked && bucket->tags[i])
                    visit(packing, &bucket->states[i]);
        }
    }
    for (uint32_t i = 0; i < min_u64(table->header->limit_count, table->limit_max); i++)
        if (table->limits[i].overflow.chunked)
            visit(packing, &table->limits[i].overflow);
}

/* The repair after a reboot would mistake leftovers in a free row for keys. So this clears the
 * chunks after `kept`, and the rest of the row that holds the last of them. */
static void clear_chunks(const struct table *table, uint32_t kept, uint32_t handed_out)
{
    struct chunk *bottom = (struct chunk *)table->pool;
    size_t pool_chunks = (size_t)(table->chunks.top - bottom);
    size_t first = (pool_chunks - handed_out) / row_chunks(table) * row_chunks(table);
    memset(bottom + first, 0, (pool_chunks - kept - first) * sizeof(struct chunk));
}

/* Returns how many of the chunks that were handed out are still needed. */
static uint32_t pack_chunks(struct table *table, uint32_t handed_out)
{
    struct packing packing = {change_begin(table, 0), .handed_out = handed_out};
    memset(table->chunk_marks, 0, (handed_out / 32 + 1) * sizeof *table->chunk_marks);
    for_each_chunked(&packing, mark_chunks);
    if (packing.is_damaged)
        return handed_out;
    for (uint32_t i = 0; i < table->segment_count; i++)
        table->segments[i].free_chunks = 0;
    for_each_chunked(&packing, move_chunks);
    if (is_in_file(table))
        clear_chunks(table, packing.in_use, handed_out);
    return packing.in_use;
}

/* Needs all the locks. Returns how many chunks' worth of the pool this frees. */
static uint64_t shrink_pool_extent(struct table *table, uint64_t rows)
{
    uint64_t extent = table->header->pool_extent, had_rows = extent_rows(extent);
    uint32_t had_chunks = (uint32_t)min_u64(extent_chunks(extent), table->chunks.count);
    for (uint32_t i = 0; i < table->segment_count; i++)
        rows = max_u64(rows, column_of(table, i).buckets / PAGE_BUCKETS);
    rows = min_u64(rows, had_rows);
    uint64_t chunks = may_gain(table, POOL_ROWS) ? pack_chunks(table, had_chunks) : had_chunks;
    table->header->pool_extent = extent_of(rows, chunks);
    return had_chunks - chunks + (had_rows - rows) * row_chunks(table);
}

static void compact(struct table *table)
{
    uint64_t rows = 0;
    for (uint32_t i = 0; i < table->segment_count; i++) {
        uint64_t kept = shrink_segment(table, i);
        if (!kept)
            return;
        rows = max_u64(rows, kept);
    }
    if (pk_lock_all(table) != PENSTOCK_OK)
        return;
    uint64_t gain = shrink_pool_extent(table, rows);
    pk_release_all(table);
    /* A sample can mislead, as when a key in another segment has a huge log. After a poor gain,
     * wait long before sampling again. */
    for (size_t needed_part = 0; needed_part < POOL_PARTS; needed_part++)
        table->shortages_until_sample[needed_part] =
            gain < least_gain(table) / 2 ? (int64_t)(table->size / sizeof(struct chunk)) : 0;
}

void pk_compact_when_due(struct table *table)
{
    if (!atomic_exchange(&table->compaction_due, false) ||
        atomic_exchange(&table->compacting, true))
        return;
    const struct file_table *file = (struct file_table *)table;
    if (!is_in_file(table)) {
        compact(table);
    } else if (pk_file_try_setup_lock(file)) {
        if (!pk_file_has_other_users(file))
            compact(table);
        pk_file_release_setup_lock(file);
    }
    table->compacting = false;
}

void pk_compact_if_worthwhile(struct table *table)
{
    /* While most of the pool is free, skip the sample, which would slow a short-lived process. */
    uint64_t held = held_by_other(table, POOL_ROWS) + held_by_other(table, POOL_CHUNKS);
    if (held < 2 * least_gain(table) || !lock_segment_now(table, 0))
        return;
    struct live_counts live = count_live(table, 0, true);
    lock_release(table, &table->segments[0].lock);
    if (would_gain(table, POOL_ROWS, live) || would_gain(table, POOL_CHUNKS, live))
        compact(table);
}
