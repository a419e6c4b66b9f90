/* Mapping a table, and making it longer. */
#include "table/table.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    STRIPE_BYTES = 128 << 10, /* of the first ceiling */
    FAR_MAPPINGS_MAX = 256,   /* so that a program with many stores keeps some address space */
    RETRY_GROWTH_NS = 1000000000,
    SYSTEM_PAGE_MAX = 64 << 10,
};

/* The addresses that a table reserves, so that its ceiling can be raised. */
#ifndef FAR_MAPPING_BYTES
#define FAR_MAPPING_BYTES TABLE_SIZE_MAX
#endif

static atomic_uint far_mappings;

static size_t carve(size_t *offset, size_t size)
{
    size_t start = *offset;
    *offset += (size + 63) / 64 * 64;
    return start;
}

/* Returns where the pool starts. `table` may be NULL. */
static size_t lay_out(struct table *table, uint32_t stripe_count)
{
    size_t end = sizeof(struct table_header);
    size_t stripes = carve(&end, stripe_count * sizeof(struct stripe));
    size_t filters = carve(&end, stripe_count * sizeof(struct ban_filter));
    size_t journals = carve(&end, stripe_count * (size_t)JOURNAL_BYTES);
    size_t common_journal = carve(&end, COMMON_JOURNAL_BYTES);
    size_t pool = (size_t)div_up(end, PAGE_BYTES) * PAGE_BYTES;
    if (table) {
        char *base = (char *)table->header;
        table->stripe_count = stripe_count;
        table->stripes = (struct stripe *)(base + stripes);
        table->ban_filters = (struct ban_filter *)(base + filters);
        table->journals = table->file.fd < 0 ? NULL : base + journals;
        table->common_journal =
            table->file.fd < 0 ? NULL : (struct journal *)(base + common_journal);
        table->pool = base + pool;
    }
    return pool;
}

size_t pk_table_pool_offset(uint32_t stripe_count)
{
    return lay_out(NULL, stripe_count);
}

/* Page 0, and those of the stripes' first segments. */
static uint32_t fixed_pages(uint32_t stripe_count)
{
    return 1 + (uint32_t)div_up(stripe_count, PAGE_SEGMENTS);
}

/* There is a page for each stripe from the start, so a full disk leaves no key without a bucket. */
size_t pk_table_least_bytes(uint32_t stripe_count)
{
    return pk_table_pool_offset(stripe_count) +
           (size_t)(fixed_pages(stripe_count) + stripe_count + 8) * PAGE_BYTES;
}

static uint32_t pages_within(const struct table *table, uint64_t bytes)
{
    return (uint32_t)(sub_floored(min_u64(bytes, table->mapped_bytes),
                                  pk_table_pool_offset(table->stripe_count)) /
                      PAGE_BYTES);
}

/* Where address space is short, the table just cannot grow as far. */
static void *reserve(int fd, uint64_t least, uint64_t *size)
{
    for (;; *size = max_u64(*size / 2, least)) {
        void *base = fd < 0 ? mmap(NULL, *size, PROT_NONE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                            : mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (base != MAP_FAILED || *size <= least)
            return base == MAP_FAILED ? NULL : base;
    }
}

static struct table *map(const struct shared_file *file, uint32_t stripe_count, uint64_t least,
                         bool may_grow_far)
{
    struct table *table = calloc(1, sizeof *table);
    if (!table)
        return NULL;
    table->file = *file;
    table->mapped_bytes =
        may_grow_far && far_mappings < FAR_MAPPINGS_MAX ? max_u64(FAR_MAPPING_BYTES, least) : least;
    table->header = reserve(file->fd, least, &table->mapped_bytes);
    table->limit_max =
        file->fd < 0 ? (uint32_t)min_u64(table->mapped_bytes / PAGE_BYTES, LIMITS_MAX) : LIMITS_MAX;
    table->limit_references =
        table->header ? calloc(table->limit_max, sizeof *table->limit_references) : NULL;
    if (!table->limit_references) {
        if (table->header)
            munmap(table->header, table->mapped_bytes);
        free(table);
        errno = ENOMEM;
        return NULL;
    }
    /* A huge page would make ten keys cost megabytes, and stall the call that first touches it. */
    madvise(table->header, table->mapped_bytes, file->fd < 0 ? MADV_NOHUGEPAGE : MADV_RANDOM);
    far_mappings += table->mapped_bytes >= TABLE_SIZE_MAX;
    lay_out(table, stripe_count);
    pk_clock_init();
    return table;
}

void pk_table_free(struct table *table, struct shared_file *file)
{
    if (file)
        *file = table->file;
    far_mappings -= table->mapped_bytes >= TABLE_SIZE_MAX;
    munmap(table->header, table->mapped_bytes);
    free((void *)table->limit_references);
    free(table);
}

void pk_table_abandon(struct table *table)
{
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint64_t known =
        pk_table_pool_offset(table->stripe_count) + (uint64_t)table->page_count * PAGE_BYTES;
    known = min_u64(div_up(known, SYSTEM_PAGE_MAX) * SYSTEM_PAGE_MAX, table->mapped_bytes);
    if (mmap(table->header, known, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED &&
        known < table->mapped_bytes)
        (void)mmap((char *)table->header + known, table->mapped_bytes - known, PROT_NONE, flags, -1,
                   0);
    if (!table->owner_id)
        table->owner_id = 1;
    table->upkeep_ns = UINT64_MAX;
    pk_file_close(&table->file);
}

static void know_pages(struct table *table, uint32_t count)
{
    for (uint32_t known = table->page_count;
         known < count && !atomic_compare_exchange_weak(&table->page_count, &known, count);)
        continue;
}

bool pk_table_find_pages(struct table *table)
{
    uint32_t count = table->header->page_count;
    if (count > pages_within(table, pk_file_size(&table->file)))
        return false;
    know_pages(table, count);
    return true;
}

bool pk_table_extend(struct table *table, uint32_t page_count)
{
    uint64_t pool = pk_table_pool_offset(table->stripe_count);
    /* After a kill, the file may be longer than its header says. */
    uint64_t from = table->page_count ? pool + (uint64_t)table->header->page_count * PAGE_BYTES : 0;
    uint64_t size = pool + (uint64_t)page_count * PAGE_BYTES;
    int cause = size > table->mapped_bytes ? ENOMEM
                : table_is_shared(table)   ? pk_file_extend(&table->file, from, size)
                : mprotect(table->header, size, PROT_READ | PROT_WRITE) == 0 ? 0
                                                                             : errno;
    errno = cause;
    if (table->page_count)
        table->header->growth_errno = cause;
    if (cause) {
        table->cannot_grow_until_ns = clock_ns() + RETRY_GROWTH_NS;
        return false;
    }
    know_pages(table, page_count);
    table->header->page_count = page_count;
    return true;
}

bool pk_table_seed(struct table_seed *seed, uint64_t size_bytes, penstock_error *error)
{
    *seed = (struct table_seed){.clock_offset = pk_clock_epoch_offset(), .size_bytes = size_bytes};
    return getentropy(&seed->hash_key, sizeof seed->hash_key) == 0 ||
           pk_fail(error, PENSTOCK_UNAVAILABLE, "no random bytes for the hash key: %s",
                   pk_errno_text(errno));
}

static struct table *create(const struct shared_file *file, const struct table_seed *seed,
                            bool may_grow_far)
{
    uint64_t ceiling = ceiling_for(seed->size_bytes);
    uint32_t stripes = STRIPES_MIN;
    while (stripes < STRIPES_MAX && stripes * UINT64_C(2) * STRIPE_BYTES <= ceiling)
        stripes *= 2;
    struct table *table = map(file, stripes, ceiling, may_grow_far);
    if (!table || !pk_table_extend(table, pages_within(table, pk_table_least_bytes(stripes)))) {
        int cause = errno;
        if (table)
            pk_table_free(table, NULL);
        errno = cause;
        return NULL;
    }
    struct table_header *header = table->header;
    header->superblock.version = FORMAT_VERSION;
    header->superblock.stripe_count = stripes;
    header->superblock.hash_key = seed->hash_key;
    header->superblock.clock_offset = table->clock_offset = seed->clock_offset;
    header->size_bytes = seed->size_bytes;
    /* No two tables of a store may share a generation, nor may any have 0. */
    header->generation =
        siphash(seed->hash_key, (uint64_t[]){clock_ns(), (uintptr_t)table}, 16) >> 1 | 1;
    header->pool.first_unused = fixed_pages(stripes);
    header->pool.in_use = fixed_pages(stripes);
    for (uint32_t page = 1; page < fixed_pages(stripes); page++)
        header->segment_pages[page - 1] = page;
    return table;
}

struct table *pk_table_new(const struct table_seed *seed, bool may_grow_far, penstock_error *error)
{
    struct table *table =
        create(&(struct shared_file){.fd = -1, .lock_fd = -1}, seed, may_grow_far);
    if (table)
        table->owner_id = 1;
    else
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return table;
}

struct table *pk_table_create(const struct shared_file *file, const struct table_seed *seed)
{
    return create(file, seed, true);
}

struct table *pk_table_map(const struct shared_file *file, const struct superblock *superblock)
{
    uint64_t size = pk_file_size(file);
    struct table *table =
        map(file, superblock->stripe_count, max_u64(size, TABLE_SIZE_DEFAULT), true);
    if (table) {
        table->clock_offset = superblock->clock_offset;
        table->page_count = pages_within(table, size);
    }
    return table;
}

void pk_table_stats(const struct table *table, penstock_stats *stats)
{
    const struct table_header *header = table->header;
    stats->size_bytes = table_ceiling_bytes(table);
    stats->used_bytes =
        sub_floored(header->pool.in_use, fixed_pages(table->stripe_count)) * PAGE_BYTES;
    stats->declined_bans = header->declined_bans;
    stats->declined_leases = header->declined_leases;
    stats->overflows = header->declined_keys;
    for (const struct stripe *stripe = table->stripes;
         stripe < table->stripes + table->stripe_count; stripe++) {
        stats->keys += stripe->slots_used;
        stats->evictions += stripe->evictions;
        stats->merges += stripe->merges;
    }
}
