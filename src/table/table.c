#include "table/table.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    SEGMENT_BYTES = 256 << 10, /* growing one this large takes a fraction of a millisecond */
    SMALL_SEGMENT_BYTES = 64 << 10,
    SMALL_SEGMENTS = 16,
    PAGE_CHUNKS = PAGE_BYTES / sizeof(struct chunk),
    RESERVE_SHARE = 8, /* rows and chunks each leave the other one row in this many */
};

/* Takes the next `size` bytes, from the start of a cache line. */
static void *carve(char **at, size_t size)
{
    void *part = *at;
    *at += (size + 63) / 64 * 64;
    return part;
}

bool pk_table_init(struct table *table, void *base, uint64_t size, const struct store_ops *ops)
{
    size_t segments =
        max_u64(size / SEGMENT_BYTES, min_u64(size / SMALL_SEGMENT_BYTES, SMALL_SEGMENTS));
    size_t limits = min_u64(UINT64_C(1) << (63 - __builtin_clzll(size / PAGE_BYTES)), LIMITS_MAX);
    size_t column_bytes = size / segments;

    char *at = base;
    table->header = carve(&at, sizeof(struct table_header));
    table->rows = carve(&at, segments);
    table->segments = carve(&at, segments * sizeof(struct segment));
    table->names = carve(&at, limits * sizeof(struct name_record));
    table->name_sizes = carve(&at, limits * sizeof(int32_t));
    table->limits = carve(&at, limits * sizeof(struct limit_record));
    table->journals = carve(&at, segments * JOURNAL_BYTES);
    table->extensions = table->journals + JOURNAL_BYTES - sizeof(struct segment_extension);
    table->common_journal =
        carve(&at, max_u64(column_bytes, (PENSTOCK_GROUP_MAX + 1) * (size_t)JOURNAL_CHECK_BYTES));

    size_t pool_start = (size_t)div_up((size_t)(at - (char *)base), PAGE_BYTES) * PAGE_BYTES;
    size_t row_pages = segments;
    size_t pool_pages = (size - pool_start) / PAGE_BYTES;
    size_t pool_rows = pool_pages / row_pages;
    size_t reserve_rows = max_u64(pool_rows / RESERVE_SHARE, 1);
    table->pool = (struct bucket *)((char *)base + pool_start);
    table->chunks.top = (struct chunk *)(table->pool + pool_pages * PAGE_BUCKETS);
    table->chunks.count = (uint32_t)((pool_pages - reserve_rows * row_pages) * PAGE_CHUNKS);

    table->size = size;
    table->segment_count = (uint32_t)segments;
    table->limit_max = (uint32_t)limits;
    table->pool_rows = (uint32_t)pool_rows;
    table->row_max = (uint32_t)(pool_rows - reserve_rows);
    table->limit_references =
        calloc(limits + table->chunks.count / 32 + 1, sizeof *table->limit_references);
    if (!table->limit_references)
        return false;
    table->chunk_marks = (uint32_t *)(table->limit_references + limits);
    store_init(&table->store, ops, table->header->superblock.hash_key);
    pk_clock_init();
    return true;
}

void pk_table_unmap(struct table *table)
{
    munmap(table->header, table->size);
    free((void *)table->limit_references);
}

static bool pool_holds(const struct table *table, uint64_t rows, uint64_t chunks)
{
    const struct chunk *rows_end =
        (const struct chunk *)(table->pool +
                               min_u64(rows, table->row_max) * table->segment_count * PAGE_BUCKETS);
    return rows <= table->row_max && chunks <= table->chunks.count &&
           table->chunks.top - chunks >= rows_end;
}

bool pk_pool_reserve_rows(struct table *table, uint32_t rows)
{
    uint64_t extent = table->header->pool_extent;
    do {
        if (!pool_holds(table, rows, extent_chunks(extent)))
            return false;
    } while (extent_rows(extent) < rows &&
             !atomic_compare_exchange_weak(&table->header->pool_extent, &extent,
                                           extent_of(rows, extent_chunks(extent))));
    return true;
}

uint32_t pk_pool_allocate_chunk(struct table *table)
{
    uint64_t extent = table->header->pool_extent;
    do {
        if (!pool_holds(table, extent_rows(extent), extent_chunks(extent) + 1))
            return 0;
    } while (!atomic_compare_exchange_weak(&table->header->pool_extent, &extent,
                                           extent + extent_of(0, 1)));
    return (uint32_t)extent_chunks(extent) + 1;
}

bool pk_pool_has_chunks(const struct table *table, uint32_t count)
{
    uint64_t extent = table->header->pool_extent;
    return pool_holds(table, extent_rows(extent), extent_chunks(extent) + count);
}

int64_t pk_table_now(penstock_store *store)
{
    return capped_i64(table_now((struct table *)store));
}

void pk_table_stats(penstock_store *store, penstock_stats *stats)
{
    const struct table *table = (struct table *)store;
    stats->size_bytes = table->size;
    stats->declined_bans = table->header->declined_bans;
    stats->declined_leases = table->header->declined_leases;
    stats->degraded = table->degraded;
    stats->used_bytes = extent_chunks(table->header->pool_extent) * sizeof(struct chunk);
    for (uint32_t i = 0; i < table->segment_count; i++) {
        const struct segment *segment = &table->segments[i];
        if (segment->slots_used || table->rows[i])
            stats->used_bytes += column_of(table, i).buckets * sizeof(struct bucket);
        stats->keys += segment->slots_used;
        stats->evictions += segment->evictions;
        stats->merges += segment->merges;
        stats->overflows += segment->overflows;
    }
}
