/*
 * Reading the state files of releases 1.0 and 1.1.
 *
 *   header | rows of each segment | segments | names | name sizes | limits | journals | pool
 *
 * The size of each part follows from the file's. The pool is a matrix of pages of buckets, with a
 * column for each segment. Chunks are numbered from its end downward. States and chunks are as they
 * are now, except that a state's second flag marks a ban, or leases if it has a value.
 */
#include <sys/mman.h>

#include "table/store/import.h"

enum {
    HEADER_BYTES = 320,
    POOL_EXTENT_OFFSET = 192, /* the rows in use, in 32 bits */
    COMMON_LOCK_OFFSET = 256,
    SEGMENT_JOURNAL_BYTES = 2048,
    LEAST_COMMON_JOURNAL_BYTES = 65 * 448,
};

struct old_segment {
    uint32_t lock, slots_used;
    uint64_t clock_ns, rest[6];
};

struct old_limit {
    struct limit_record record;
    uint64_t rest[4];
};

static size_t carve(size_t *offset, size_t size)
{
    size_t start = *offset;
    *offset += (size + 63) / 64 * 64;
    return start;
}

static void lay_out(struct format_1 *old)
{
    size_t segments = max_u64(old->size >> 18, min_u64(old->size >> 16, 16)), end = HEADER_BYTES;
    size_t limits =
        min_u64(UINT64_C(1) << (63 - __builtin_clzll(old->size / PAGE_BYTES)), LIMITS_MAX);
    old->segment_count = (uint32_t)segments;
    old->limit_max = (uint32_t)limits;
    old->rows = carve(&end, segments);
    old->segments = carve(&end, segments * sizeof(struct old_segment));
    old->names = carve(&end, limits * sizeof(struct name_record));
    carve(&end, limits * sizeof(int32_t));
    old->limits = carve(&end, limits * sizeof(struct old_limit));
    old->journals = carve(&end, segments * SEGMENT_JOURNAL_BYTES);
    old->common_journal = carve(&end, max_u64(old->size / segments, LEAST_COMMON_JOURNAL_BYTES));
    old->pool = (size_t)div_up(end, PAGE_BYTES) * PAGE_BYTES;

    size_t pages = (old->size - old->pool) / PAGE_BYTES,
           reserve_rows = max_u64(pages / segments / 8, 1);
    old->row_max = (uint32_t)(pages / segments - reserve_rows);
    old->chunk_count = (uint32_t)((pages - reserve_rows * segments) * PAGE_CHUNKS);
}

static const struct old_segment *old_segment_at(const struct format_1 *old, uint32_t index)
{
    return (const struct old_segment *)(old->base + old->segments) + index;
}

static uint32_t word_at(const struct format_1 *old, size_t offset)
{
    return *(const uint32_t *)(old->base + offset);
}

bool pk_format_1_map(struct format_1 *old, int fd, uint64_t size, bool is_of_this_boot)
{
    *old = (struct format_1){
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0), size,
        .is_of_this_boot = is_of_this_boot};
    if (old->base == MAP_FAILED)
        return false;
    lay_out(old);
    struct restorable area = {old->base, HEADER_BYTES, old->journals, old->pool, size};
    if (word_at(old, COMMON_LOCK_OFFSET))
        pk_journal_undo((struct journal *)(old->base + old->common_journal),
                        old->pool - old->common_journal, area);
    for (uint32_t i = 0; i < old->segment_count; i++)
        if (old_segment_at(old, i)->lock)
            pk_journal_undo(
                (struct journal *)(old->base + old->journals + (size_t)i * SEGMENT_JOURNAL_BYTES),
                SEGMENT_JOURNAL_BYTES, area);
    return true;
}

void pk_format_1_unmap(const struct format_1 *old)
{
    munmap(old->base, old->size);
}

struct stored_times pk_format_1_times(const struct format_1 *old)
{
    struct stored_times times = {0};
    for (uint32_t i = 0; i < old->segment_count; i++)
        times.latest_ns = max_u64(times.latest_ns, old_segment_at(old, i)->clock_ns);
    return times;
}

static struct stored_key read_key(const struct format_1 *old, const struct state *slot)
{
    const struct limit_record *limit =
        &((const struct old_limit *)(old->base + old->limits))[slot->limit % old->limit_max].record;
    struct stored_key key = {
        .tag = slot_tag(slot),
        .kind = !slot->is_protected ? SLOT_USAGE
                : slot->value       ? SLOT_LEASES
                                    : SLOT_BAN,
        .state = *slot,
        .limit = limit,
        .name = (const struct name_record *)(old->base + old->names) + limit->name % old->limit_max,
        .chunk_0 = (const struct chunk *)(old->base + old->size - old->size % PAGE_BYTES),
        .chunk_step = -1,
        .chunk_count = old->chunk_count + 1,
    };
    /* The salt had all 64 bits. */
    if (key.kind != SLOT_BAN)
        key.tag ^= salt_for(((const struct superblock *)old->base)->hash_key, limit->algorithm_id,
                            limit->period_ns) &
                   ~TAG_SALT_MASK;
    bool is_window = key.kind == SLOT_USAGE && limit->algorithm_id == FIXED_WINDOW;
    key.state.until_ns += is_window && window_is_carried(key.state.until_ns);
    /* The file does not say which keys are customers', and a flood may come before their next
     * request. */
    key.state.is_protected = is_window && limit->period_ns >= DAY_NS;
    return key;
}

bool pk_format_1_import(struct table *table, const void *format_1)
{
    const struct format_1 *old = format_1;
    struct import import = {.table = table};
    bool ok = true;
    for (uint32_t segment = 0; ok && segment < old->segment_count; segment++) {
        /* After a power cut, a segment's keys may be in rows that it does not know of yet. */
        uint64_t rows = max_u64((uint8_t)old->base[old->rows + segment] + 1U,
                                old->is_of_this_boot ? 0 : word_at(old, POOL_EXTENT_OFFSET));
        for (size_t row = 0; ok && row < min_u64(rows, old->row_max); row++) {
            const struct bucket *page =
                (const void *)(old->base + old->pool +
                               (row * old->segment_count + segment) * PAGE_BYTES);
            for (unsigned i = 0; ok && i < PAGE_SLOTS; i++) {
                const struct state *slot = &page[i / BUCKET_SLOTS].states[i % BUCKET_SLOTS];
                if (!slot_tag(slot))
                    continue;
                struct stored_key key = read_key(old, slot);
                ok = pk_import_key(&import, &key);
            }
        }
    }
    return ok;
}
