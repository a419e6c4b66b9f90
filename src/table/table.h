/*
 * A process's view of a table: where its parts are, and how a tag finds its buckets.
 *
 * Nothing read from a file is trusted. Every number of a page or a chunk is checked against the
 * pages that this process knows to exist, and a wrong one leads to page 0.
 */
#ifndef PENSTOCK_TABLE_TABLE_H
#define PENSTOCK_TABLE_TABLE_H

#include <stdlib.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/clock.h"
#include "base/error.h"
#include "core/store.h"
#include "limit/algorithm.h"
#include "table/file/file.h"
#include "table/layout.h"

#define TABLE_SIZE_MIN (UINT64_C(256) << 10)
#define TABLE_SIZE_DEFAULT (UINT64_C(64) << 20)
#define TABLE_SIZE_MAX (UINT64_C(16) << 30)

static inline bool is_table_size(uint64_t size_bytes)
{
    return size_bytes >= TABLE_SIZE_MIN && size_bytes <= TABLE_SIZE_MAX;
}

/* 0 stands for the default. */
static inline uint64_t ceiling_for(uint64_t size_bytes)
{
    return size_bytes ? max_u64(min_u64(size_bytes, TABLE_SIZE_MAX), TABLE_SIZE_MIN)
                      : TABLE_SIZE_DEFAULT;
}

#define FAST __attribute__((always_inline)) static inline
#define UNLIKELY(condition) __builtin_expect((condition), false)

/* The mapping reaches far beyond the file's end, so the table grows without moving. */
struct table {
    struct table_header *header;
    struct stripe *stripes;
    char *pool;
    char *journals; /* NULL in private memory, which does not outlive a process */
    uint64_t clock_offset;
    _Atomic uint64_t upkeep_ns;  /* when its store next looks at the clock and the file */
    _Atomic uint32_t owner_id;   /* what it writes into a lock; 0 just after a fork */
    _Atomic uint32_t page_count; /* that it knows to exist */
    uint32_t stripe_count;

    struct ban_filter *ban_filters;
    struct journal *common_journal;
    uint64_t mapped_bytes;
    struct shared_file file;            /* unless it is private */
    _Atomic uint32_t *limit_references; /* for each limit record, this process's limiters */
    uint32_t limit_max;                 /* the length of that array */

    _Atomic uint64_t cannot_grow_until_ns; /* on clock_ns */
    _Atomic uint64_t size_bytes_seen;      /* the header's, for a table that has to stand in */

    /* The lock that last made a wait time out, and what it then held. */
    _Atomic(table_lock *) stuck_lock;
    _Atomic uint32_t stuck_word;

    bool is_standby;    /* it counts in place of a file that cannot be used */
    struct table *next; /* an earlier table of the same store */
};

/* What the table's calls need of its store. table/store has the rest. */
struct table_store {
    penstock_store base;
    struct table *_Atomic table;
    _Atomic uint64_t degraded;
    /* Looks at the clock and the file, and may change `table`. No lock may be held. */
    void (*upkeep)(struct table_store *store);
};

static inline struct table_store *store_of(const penstock_limiter *limiter)
{
    return (struct table_store *)limiter->store;
}

/* A limiter's table changes when its store's does. */
struct table_limiter {
    penstock_limiter base;

    /* The rest is written under all the table's locks, so any one of them will do to read it. */
    struct table *_Atomic table;
    _Atomic uint64_t generation; /* the header's, when the limiter was bound */
    _Atomic uint64_t salt;       /* tells this algorithm and period from others on the name */
    struct rate rate;
    int64_t shift_ns; /* from its clock to the wall clock */
    uint32_t limit_index;
    bool has_no_record; /* it gave its record up to a new set of limits */
    struct name_record *name;

    /* Where the empty key was last found; under its stripe's lock. */
    struct state *keyless_slot;
    uint32_t keyless_rebuilds;
};

static inline struct table *table_of(const struct table_limiter *limiter)
{
    return atomic_load_explicit(&limiter->table, memory_order_acquire);
}

/* Needs one of the table's locks. */
static inline bool limiter_is_bound(const struct table_limiter *limiter, const struct table *table)
{
    return atomic_load_explicit(&limiter->generation, memory_order_relaxed) ==
           table->header->generation;
}

static inline bool table_is_shared(const struct table *table)
{
    return table->journals;
}

static inline uint64_t table_now(const struct table *table)
{
    return clock_ns() + table->clock_offset;
}

static inline uint64_t salt_for(struct hash_key key, uint64_t algorithm_id, uint64_t period_ns)
{
    return siphash(key, (uint64_t[]){algorithm_id, period_ns}, 2 * sizeof(uint64_t));
}

/* A ban's tag has no salt, so that it holds for every limit on the name. */
static inline uint64_t tag_for(uint64_t key_hash, uint64_t salt)
{
    return max_u64(key_hash ^ salt, 1);
}

/* Nor does the count of a key's past bans belong to one limit. */
static inline uint64_t past_bans_tag(uint64_t key_hash)
{
    return tag_for(key_hash, TAG_SALT_MASK);
}

static inline uint64_t tag_of(const struct table_limiter *limiter, uint64_t key_hash)
{
    return tag_for(key_hash, atomic_load_explicit(&limiter->salt, memory_order_relaxed));
}

static inline uint32_t relaxed(const _Atomic uint32_t *word)
{
    return atomic_load_explicit(word, memory_order_relaxed);
}

/* Adds to a counter that only the holder of a lock writes, which needs no atomic addition. */
static inline void count_event(_Atomic uint64_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* ---- Pages and records ---------------------------------------------------------------------- */

static inline void *page_at(const struct table *table, uint32_t number)
{
    return table->pool + (size_t)(number < relaxed(&table->page_count) ? number : 0) * PAGE_BYTES;
}

static inline struct chunk_area chunks_of(const struct table *table)
{
    return (struct chunk_area){(void *)table->pool, relaxed(&table->page_count) * PAGE_CHUNKS};
}

static inline struct limit_record *limit_at(const struct table *table, uint32_t index)
{
    struct limit_record *page =
        page_at(table, relaxed(&table->header->limit_pages[index % LIMITS_MAX / PAGE_RECORDS]));
    return &page[index % PAGE_RECORDS];
}

static inline struct name_page *name_page_of(const struct table *table, uint32_t name)
{
    return page_at(table, relaxed(&table->header->name_pages[name % LIMITS_MAX / PAGE_RECORDS]));
}

static inline struct name_record *name_at(const struct table *table, uint32_t name)
{
    return &name_page_of(table, name)->records[name % PAGE_RECORDS];
}

static inline struct name_space *space_of(const struct table *table, uint32_t name)
{
    return &name_page_of(table, name)->spaces[name % PAGE_RECORDS];
}

static inline struct limit_record *limit_of(const struct table *table, const struct state *state)
{
    return limit_at(table, state->limit);
}

static inline uint32_t name_of(const struct table *table, const struct state *state)
{
    return limit_of(table, state)->name % LIMITS_MAX;
}

static inline uint32_t name_count(const struct table *table)
{
    return (uint32_t)min_u64(relaxed(&table->header->name_count), LIMITS_MAX);
}

static inline uint32_t limit_count(const struct table *table)
{
    return (uint32_t)min_u64(relaxed(&table->header->limit_count), table->limit_max);
}

/* The time that a name has reached. Nothing is ever decided at an earlier time again, so a state
 * that has expired by then can be removed. Needs the stripe's lock. */
static inline uint64_t name_time_ns(const struct name_record *name, const struct stripe *stripe)
{
    uint64_t given = atomic_load_explicit(&name->time_ns, memory_order_relaxed);
    return given & CALLER_TIME_ONLY ? given & ~CALLER_TIME_ONLY : max_u64(given, stripe->clock_ns);
}

static inline uint64_t state_time_ns(const struct table *table, const struct stripe *stripe,
                                     const struct state *state)
{
    return name_time_ns(name_at(table, name_of(table, state)), stripe);
}

/* ---- Segments ------------------------------------------------------------------------------- */

/* It takes a key's hash, or any of its tags. */
static inline uint32_t stripe_for(const struct table *table, uint64_t tag)
{
    return (uint32_t)(tag >> TAG_STRIPE_SHIFT) & (table->stripe_count - 1);
}

/* What was worked out from the segments, without a lock, holds if this is the same under the lock.
 */
static inline uint32_t rebuild_count(const struct table *table)
{
    return atomic_load_explicit(&table->header->rebuilds, memory_order_acquire);
}

static inline uint32_t segment_count(const struct table *table, uint32_t stripe)
{
    return atomic_load_explicit(&table->header->splits[stripe], memory_order_relaxed) + 1U;
}

/* A segment, with the size that it had when this was made. */
struct segment {
    struct segment_page *page;
    uint32_t column, page_count;
    uint32_t stripe, index;
};

FAST struct segment segment_in(struct segment_page *page, uint32_t number, uint32_t stripe,
                               uint32_t index)
{
    uint32_t column = number % PAGE_SEGMENTS;
    return (struct segment){
        page, column, (uint32_t)min_u64(relaxed(&page->page_count[column]), SEGMENT_PAGES_MAX),
        stripe, index};
}

FAST struct segment segment_at(const struct table *table, uint32_t stripe, uint32_t index)
{
    uint32_t number = (index * table->stripe_count + stripe) % SEGMENTS_MAX;
    return segment_in(
        page_at(table, relaxed(&table->header->segment_pages[number / PAGE_SEGMENTS])), number,
        stripe, index);
}

/* Which of a stripe's `count` segments a tag is in. There must be at least two. */
static inline uint32_t segment_index_for(uint64_t tag, uint32_t count)
{
    uint32_t mask = UINT32_MAX >> __builtin_clz(count - 1), index = (uint32_t)(tag >> 40) & mask;
    return index & mask >> (index >= count);
}

/* The stripes' first segments are at the pool's start, which saves a small table one lookup. */
FAST struct segment segment_for(const struct table *table, uint64_t tag)
{
    uint32_t stripe = stripe_for(table, tag), count = segment_count(table, stripe);
    if (__builtin_expect(count == 1, true))
        return segment_in((struct segment_page *)table->pool + 1 + stripe / PAGE_SEGMENTS, stripe,
                          stripe, 0);
    return segment_at(table, stripe, segment_index_for(tag, count));
}

static inline uint32_t *slots_used(struct segment segment)
{
    return &segment.page->slots_used[segment.column];
}

static inline uint32_t bucket_count(struct segment segment)
{
    return segment.page_count * PAGE_BUCKETS;
}

static inline _Atomic uint32_t *page_number_for(struct segment segment, uint32_t bucket)
{
    return &segment.page->pages[bucket / PAGE_BUCKETS][segment.column];
}

static inline struct bucket *bucket_at(const struct table *table, struct segment segment,
                                       uint32_t index)
{
    return (struct bucket *)page_at(table, relaxed(page_number_for(segment, index))) +
           index % PAGE_BUCKETS;
}

/* The two buckets that a tag may be in. They differ, unless the segment has no pages yet. */
static inline uint32_t first_index(struct segment segment, uint64_t tag)
{
    return (uint32_t)((tag & 0xfffff) * bucket_count(segment) >> 20);
}

static inline uint32_t second_index(struct segment segment, uint64_t tag)
{
    uint32_t index =
        (uint32_t)((tag >> 20 & 0xfffff) * sub_floored(bucket_count(segment), 1) >> 20);
    return index + (index >= first_index(segment, tag));
}

struct candidates {
    struct bucket *buckets[2];
};

FAST struct candidates candidates_for(const struct table *table, struct segment segment,
                                      uint64_t tag)
{
    return (struct candidates){{bucket_at(table, segment, first_index(segment, tag)),
                                bucket_at(table, segment, second_index(segment, tag))}};
}

static inline void bucket_prefetch(const struct bucket *bucket)
{
    __builtin_prefetch(bucket, 1);
    __builtin_prefetch((const char *)bucket + 64, 1);
}

/* ---- Slots ---------------------------------------------------------------------------------- */

/* A slot is known by the address of its state, from which its bucket follows. */
static inline struct bucket *bucket_of(const struct state *slot)
{
    return (struct bucket *)((char *)slot - (uintptr_t)slot % sizeof(struct bucket));
}

static inline unsigned index_in_bucket(const struct state *slot)
{
    return (unsigned)(slot - bucket_of(slot)->states);
}

static inline uint64_t slot_tag(const struct state *slot)
{
    return bucket_of(slot)->tags[index_in_bucket(slot)];
}

static inline enum slot_kind slot_kind(const struct state *slot)
{
    return bucket_of(slot)->kinds >> KIND_BITS * index_in_bucket(slot) & ((1U << KIND_BITS) - 1);
}

static inline bool bucket_is_marked(const struct bucket *bucket)
{
    return bucket->kinds >> BUCKET_MARK_SHIFT == BUCKET_MARK;
}

/* A free page must lose its marks, or a salvage would take its old keys for live. */
static inline void page_unmark(struct bucket *buckets)
{
    for (unsigned i = 0; i < PAGE_BUCKETS; i++)
        if (buckets[i].kinds)
            buckets[i].kinds = 0;
}

/* The first index of the tag, or BUCKET_SLOTS. It has no branch, as none could be predicted. */
static inline unsigned bucket_index_of(const struct bucket *bucket, uint64_t tag)
{
#ifdef __SSE2__
    /* SSE2 compares halves of tags, so a match is two bits in a row. */
    const __m128i *pairs = (const void *)bucket->tags;
    __m128i wanted = _mm_set1_epi64x((long long)tag);
    __m128i low =
        _mm_packs_epi32(_mm_cmpeq_epi32(pairs[0], wanted), _mm_cmpeq_epi32(pairs[1], wanted));
    __m128i high = _mm_packs_epi32(_mm_cmpeq_epi32(pairs[2], wanted), _mm_setzero_si128());
    unsigned halves = (unsigned)_mm_movemask_epi8(_mm_packs_epi16(low, high));
    return (unsigned)__builtin_ctz((halves & halves >> 1 & 0x155) | 1 << 2 * BUCKET_SLOTS) / 2;
#else
    unsigned matches = 1 << BUCKET_SLOTS;
#pragma GCC unroll 5
    for (unsigned i = 0; i < BUCKET_SLOTS; i++)
        matches |= (unsigned)(bucket->tags[i] == tag) << i;
    return (unsigned)__builtin_ctz(matches);
#endif
}

/* The slot with this tag, or NULL. A tag of 0 finds an empty slot. */
FAST struct state *candidates_find(struct candidates candidates, uint64_t tag)
{
    unsigned index = bucket_index_of(candidates.buckets[0], tag);
    if (index < BUCKET_SLOTS)
        return &candidates.buckets[0]->states[index];
    index = bucket_index_of(candidates.buckets[1], tag);
    return index < BUCKET_SLOTS ? &candidates.buckets[1]->states[index] : NULL;
}

FAST struct state *table_find(const struct table *table, uint64_t tag)
{
    struct segment segment = segment_for(table, tag);
    struct bucket *bucket = bucket_at(table, segment, first_index(segment, tag));
    unsigned index = bucket_index_of(bucket, tag);
    if (index == BUCKET_SLOTS) {
        bucket = bucket_at(table, segment, second_index(segment, tag));
        index = bucket_index_of(bucket, tag);
    }
    return index < BUCKET_SLOTS ? &bucket->states[index] : NULL;
}

/* A walk over the slots of a segment that are in use. Start it as {table, segment}. */
struct slot_walk {
    const struct table *table;
    struct segment segment;
    uint32_t next_bucket, slots_left;
    struct bucket *bucket;
};

/* NULL at the end. The slot may be changed or removed. */
FAST struct state *next_slot(struct slot_walk *walk)
{
    for (;;) {
        while (walk->slots_left) {
            unsigned index = BUCKET_SLOTS - walk->slots_left--;
            if (walk->bucket->tags[index])
                return &walk->bucket->states[index];
        }
        if (walk->next_bucket >= bucket_count(walk->segment))
            return NULL;
        walk->bucket = walk->next_bucket % PAGE_BUCKETS && walk->bucket
                           ? walk->bucket + 1
                           : bucket_at(walk->table, walk->segment, walk->next_bucket);
        walk->next_bucket++;
        walk->slots_left = BUCKET_SLOTS;
    }
}

/* ---- The mapping ---------------------------------------------------------------------------- */

/* What a new table starts from. Tables that stand in for each other have the key and clock in
 * common. */
struct table_seed {
    struct hash_key hash_key;
    uint64_t clock_offset;
    uint64_t size_bytes; /* 0 for the default */
};

/* A random key, and the wall clock. */
bool pk_table_seed(struct table_seed *seed, uint64_t size_bytes, penstock_error *error);

/* A table in this process's memory. Unless `may_grow_far` is set, it never passes its first
 * ceiling. */
struct table *pk_table_new(const struct table_seed *seed, bool may_grow_far, penstock_error *error);

/* These take the open file over, unless they fail. Creating fills an empty one, all but for its
 * superblock's magic, boot and checksum. They return NULL with errno set. */
struct table *pk_table_create(const struct shared_file *file, const struct table_seed *seed);
struct table *pk_table_map(const struct shared_file *file, const struct superblock *superblock);

/* How many bytes come before the pool, and how many a table has at least. */
size_t pk_table_pool_offset(uint32_t stripe_count);
size_t pk_table_least_bytes(uint32_t stripe_count);

/* Unmaps and frees it, and hands its file back if it has one. */
void pk_table_free(struct table *table, struct shared_file *file);

/* Closes its file, and leaves an empty table in the mapping's place. No limiter is bound to that,
 * so each that still comes there goes on to its store's present table. */
void pk_table_abandon(struct table *table);

/* Learns of pages that another process has added. False if they are out of reach. */
bool pk_table_find_pages(struct table *table);

static inline bool table_catch_up(struct table *table)
{
    return relaxed(&table->header->page_count) <= relaxed(&table->page_count) ||
           pk_table_find_pages(table);
}

/* Makes the pool this many pages long. Needs the common lock. False if the system has no room. */
bool pk_table_extend(struct table *table, uint32_t page_count);

static inline uint64_t table_ceiling_bytes(const struct table *table)
{
    return ceiling_for(atomic_load_explicit(&table->header->size_bytes, memory_order_relaxed));
}

/* Fills in all that is the table's own. */
void pk_table_stats(const struct table *table, penstock_stats *stats);

#endif
