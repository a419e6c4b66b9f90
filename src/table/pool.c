/* The pool of pages, and its ceiling. */
#include "table/slots.h"

enum {
    RESERVE_SHARE = 32,
    EXTENSION_MIN_PAGES = 32,
    EXTENSION_MAX_PAGES = 128, /* allocating so many takes a fraction of a millisecond */
    PROTECTED_PAGE_UNITS = PAGE_UNITS * 5 / 6, /* as in a segment that has just grown */
};

static uint64_t pages_within(const struct table *table, uint64_t bytes)
{
    return (bytes - (uint64_t)(table->pool - (char *)table->header)) / PAGE_BYTES;
}

/* Protected keys raise the default ceiling by what they take. */
static uint64_t ceiling_pages(const struct table *table)
{
    uint64_t pages = pages_within(table, table_ceiling_bytes(table));
    if (!table->header->size_bytes)
        pages += (uint64_t)max_i64(table->header->protected_units, 0) / PROTECTED_PAGE_UNITS;
    if (table->cannot_grow_until_ns && table->cannot_grow_until_ns > clock_ns())
        pages = min_u64(pages, table->page_count);
    return min_u64(pages, pages_within(table, table->mapped_bytes));
}

struct pool_room pk_pool_room(const struct table *table)
{
    uint64_t pages = ceiling_pages(table), reserve = pages / RESERVE_SHARE + 1;
    uint64_t spare =
        min_u64(pages * 5 / 4 >> __builtin_ctz(table->stripe_count), SEGMENT_PAGES_MAX) + 1;
    uint64_t usable = sub_floored(pages, spare + reserve);
    return (struct pool_room){
        .pages = (int64_t)usable - relaxed(&table->header->pool.in_use),
        .reserve = (int64_t)reserve,
        .capacity_units =
            (int64_t)min_u64(usable, pages_within(table, table_ceiling_bytes(table))) * PAGE_UNITS,
    };
}

uint32_t pk_pool_idle_pages(const struct table *table)
{
    return (uint32_t)sub_floored(relaxed(&table->header->page_count),
                                 relaxed(&table->header->pool.in_use));
}

bool pk_pool_prepare(const struct change *common, uint32_t count)
{
    struct table *table = common->table;
    uint64_t needed = (uint64_t)table->header->pool.in_use + count, has = table->header->page_count;
    if (needed <= has)
        return true;
    if (needed > pages_within(table, table->mapped_bytes) ||
        table->cannot_grow_until_ns > clock_ns())
        return false;
    uint64_t step = min_u64(max_u64(has / 8, EXTENSION_MIN_PAGES), EXTENSION_MAX_PAGES);
    return pk_table_extend(table,
                           (uint32_t)max_u64(needed, min_u64(has + step, ceiling_pages(table))));
}

uint32_t pk_page_take(const struct change *common)
{
    struct pool *pool = &common->table->header->pool;
    change_save(common, pool, sizeof *pool);
    uint32_t number = pool->first_free ? pool->first_free : pool->first_unused++;
    uint32_t *page = page_at(common->table, number);
    if (pool->first_free) {
        change_save(common, page, sizeof *page);
        pool->first_free = *page;
    }
    pool->in_use++;
    memset(page, 0, PAGE_BYTES);
    return number;
}

void pk_page_give_back(const struct change *common, uint32_t page)
{
    struct pool *pool = &common->table->header->pool;
    change_save(common, pool, sizeof *pool);
    change_u32(common, page_at(common->table, page), pool->first_free);
    pool->first_free = page;
    pool->in_use--;
}
