/* A process's view of a table: where its parts are, and how a key finds its buckets. */
#ifndef PENSTOCK_TABLE_TABLE_H
#define PENSTOCK_TABLE_TABLE_H

#include <penstock.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/clock.h"
#include "core/store.h"
#include "table/layout.h"

#define TABLE_SIZE_MIN (UINT64_C(256) << 10)
#define TABLE_SIZE_DEFAULT (UINT64_C(64) << 20)
#define TABLE_SIZE_MAX (UINT64_C(16) << 30)

enum shortage {
    SHORTAGE_EVICTIONS,
    SHORTAGE_MERGES,
    SHORTAGE_OVERFLOWS,
    SHORTAGE_DECLINED_BANS,
    SHORTAGE_DECLINED_LEASES,
    SHORTAGE_KINDS
};

/* The two things for which the pool is used. */
enum pool_part {
    POOL_ROWS,
    POOL_CHUNKS,
    POOL_PARTS
};

/* What this process last saw of one of the table's counters. */
struct shortage_watch {
    _Atomic uint64_t count;
    _Atomic uint64_t recent_until_ns; /* on clock_ns */
};

/* The addresses and counts here follow from the size alone, so a damaged file cannot corrupt
 * them. */
struct table {
    penstock_store store;
    uint64_t clock_offset;
    _Atomic uint32_t owner_id; /* what it writes into a lock; 0 just after a fork */

    struct table_header *header;
    _Atomic uint8_t *rows; /* of each segment, minus 1; packed, so that they stay cached */
    struct segment *segments;
    struct name_record *names;
    _Atomic int32_t *name_sizes; /* about how many slots each name holds */
    struct limit_record *limits;
    char *journals;   /* NULL in memory, which does not outlive a process */
    char *extensions; /* JOURNAL_BYTES apart */
    struct journal *common_journal;
    struct bucket *pool;
    struct chunk_area chunks;

    _Atomic uint32_t *limit_references; /* for each limit record, this process's limiters */

    uint64_t size;
    uint32_t segment_count;
    uint32_t limit_max; /* a power of two; also the most names */
    uint32_t row_max;
    uint32_t pool_rows;

    /* See compact.h. */
    atomic_bool compaction_due, compacting;
    _Atomic int64_t shortages_until_sample[POOL_PARTS];
    uint32_t *chunk_marks; /* a bit for each chunk, for use under all the locks */

    struct shortage_watch shortages[SHORTAGE_KINDS];
    _Atomic uint64_t leases_recounted_ns; /* see lease_share.h */

    char *path; /* of a state file that is on a disk, resolved; otherwise NULL */
    struct topic_file *topic_files; /* under the store's mutex */

    penstock_store *fallback; /* see fallback.h; it is opened under the store's mutex */
    _Atomic uint64_t degraded;
};

/* A slot, or an overflow state. */
struct slot {
    uint64_t *tag; /* NULL for an overflow state, which is in no bucket */
    struct state *state;
};

struct table_limiter {
    penstock_limiter base;
    /* The rest is written under all the table's locks, so any one of them will do to read it. */
    _Atomic uint64_t salt; /* tells this algorithm and period from others on the name */
    struct rate rate;
    uint64_t generation; /* the header's, when the records were looked up */
    uint32_t limit_index;
    bool has_no_record; /* it gave its record up to a new set of limits */
    struct name_record *name;

    struct slot keyless; /* the empty key's last slot; under its segment's lock */
};

static inline struct table *table_of(const penstock_limiter *limiter)
{
    return (struct table *)limiter->store;
}

static inline uint64_t table_now(const struct table *table)
{
    return clock_ns() + table->clock_offset;
}

static inline uint32_t segment_for(const struct table *table, uint64_t key_hash)
{
    return (uint32_t)((key_hash >> 32) * table->segment_count >> 32);
}

static inline struct segment_extension *extension_of(const struct table *table, uint32_t segment)
{
    return (struct segment_extension *)(table->extensions + (size_t)segment * JOURNAL_BYTES);
}

/* A ban's tag has no salt, so that it holds for every limit on the name. */
static inline uint64_t tag_for(uint64_t key_hash, uint64_t salt)
{
    return max_u64(key_hash ^ salt, 1);
}

static inline uint64_t tag_of(const struct table_limiter *limiter, uint64_t key_hash)
{
    return tag_for(key_hash, atomic_load_explicit(&limiter->salt, memory_order_relaxed));
}

/* A segment's buckets, as they were when this was made. */
struct column {
    struct bucket *bottom;
    size_t row_buckets;
    uint32_t buckets;
};

static inline struct column column_of(const struct table *table, uint32_t segment)
{
    uint32_t rows = atomic_load_explicit(&table->rows[segment], memory_order_relaxed);
    return (struct column){table->pool + (size_t)segment * PAGE_BUCKETS,
                           (size_t)table->segment_count * PAGE_BUCKETS,
                           (uint32_t)min_u64(rows + 1, table->row_max) * PAGE_BUCKETS};
}

static inline struct bucket *bucket_at(struct column column, uint32_t index)
{
    return column.bottom + index / PAGE_BUCKETS * column.row_buckets + index % PAGE_BUCKETS;
}

/* The two buckets that a tag may be in, whose slots are its candidate slots. They always differ. */
struct candidates {
    struct bucket *buckets[2];
};

static inline uint32_t first_index(struct column column, uint64_t tag)
{
    return (uint32_t)((tag & 0xffffff) * column.buckets >> 24);
}

static inline struct bucket *first_bucket(struct column column, uint64_t tag)
{
    return bucket_at(column, first_index(column, tag));
}

static inline struct candidates candidates_for(struct column column, uint64_t tag)
{
    uint32_t second = (uint32_t)((tag >> 24 & 0xffffff) * (column.buckets - 1) >> 24);
    second += second >= first_index(column, tag);
    return (struct candidates){{first_bucket(column, tag), bucket_at(column, second)}};
}

static inline void bucket_prefetch(const struct bucket *bucket)
{
    __builtin_prefetch(bucket, 1);
    __builtin_prefetch((const char *)bucket + 64, 1);
}

static inline struct slot slot_at(struct bucket *bucket, unsigned index)
{
    return (struct slot){&bucket->tags[index], &bucket->states[index]};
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

/* The slot with this tag. A tag of 0 finds an empty slot. The state is NULL if there is none. */
__attribute__((always_inline)) static inline struct slot
candidates_find(struct candidates candidates, uint64_t tag)
{
    unsigned index = bucket_index_of(candidates.buckets[0], tag);
    if (index < BUCKET_SLOTS)
        return slot_at(candidates.buckets[0], index);
    index = bucket_index_of(candidates.buckets[1], tag);
    return index < BUCKET_SLOTS ? slot_at(candidates.buckets[1], index) : (struct slot){0};
}

static inline struct slot table_find(const struct table *table, uint32_t segment, uint64_t tag)
{
    return candidates_find(candidates_for(column_of(table, segment), tag), tag);
}

static inline struct limit_record *limit_of(const struct table *table, const struct state *state)
{
    return &table->limits[state->limit & (table->limit_max - 1)];
}

static inline uint32_t name_of(const struct table *table, const struct state *state)
{
    return limit_of(table, state)->name & (table->limit_max - 1);
}

/* The time that a name has reached. Nothing is ever decided at an earlier time again, so a state
 * that has expired by then can be removed. Needs the segment's lock. */
static inline uint64_t name_time_ns(const struct name_record *name, const struct segment *segment)
{
    uint64_t given = atomic_load_explicit(&name->time_ns, memory_order_relaxed);
    return given & CALLER_TIME_ONLY ? given & ~CALLER_TIME_ONLY : max_u64(given, segment->clock_ns);
}

/* Adds to a counter that only the holder of a lock writes, which needs no atomic addition. */
static inline void count_event(_Atomic uint64_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

static inline void note_refusal(struct segment *segment)
{
    enum {
        REMEMBERED = 4
    };
    segment->new_refusals += segment->new_refusals < REMEMBERED;
}

/* Sets the table up as a store on the `size` bytes at `base`. The header there must already have
 * its hash key. Returns false if memory runs out. */
bool pk_table_init(struct table *table, void *base, uint64_t size, const struct store_ops *ops);

void pk_table_unmap(struct table *table);

/* These fail if rows and chunks would overlap. Allocating then returns 0 for the chunk's number. */
bool pk_pool_reserve_rows(struct table *table, uint32_t rows);
uint32_t pk_pool_allocate_chunk(struct table *table);
bool pk_pool_has_chunks(const struct table *table, uint32_t count);

int64_t pk_table_now(penstock_store *store);
void pk_table_stats(penstock_store *store, penstock_stats *stats);

/* ---- URLs ------------------------------------------------------------------------------------ */

/* The URL of a table, as penstock_store_open takes it. */

struct table_url {
    char path[4096];   /* empty for memory */
    uint64_t size;     /* 0 if it gives none */
    bool sets_clock;   /* clock=system */
    bool is_anonymous; /* the path leads to a memfd */
};

penstock_status pk_table_url_parse(const char *text, struct table_url *url, penstock_error *error);

/* ---- Deciding -------------------------------------------------------------------------------- */

/* Deciding on a table, as struct store_ops describes these calls. */

penstock_status pk_table_decide(penstock_store *store, const struct store_request *request);
void pk_table_prefetch(const penstock_check *check);

/* A take of cost 1 for a key that has been hashed, at a reading of the store's clock. */
bool pk_table_take_one(struct table_limiter *limiter, uint64_t key_hash, uint64_t clock_ns);

bool pk_table_allow(penstock_limiter *base, const void *key, size_t key_size);
size_t pk_table_allow_batch(penstock_limiter *base, const penstock_key *keys, size_t count,
                            bool *allowed);

/* ---- Problems -------------------------------------------------------------------------------- */

/* Finding out what keeps a table's decisions from being what their limits promise. */

/* As struct store_ops describes it. */
void pk_table_check_health(penstock_store *store);

/* Call this on opening a file, whose counters cover its whole life and not only the present. */
void pk_table_ignore_past_shortages(struct table *table);

/* ---- Failures -------------------------------------------------------------------------------- */

/* What on_error needs of a file store, which fails while a stopped process holds one of its locks.
 * A limiter that is to count locally meanwhile has a copy in this process's memory. */

/* Gives the limiter its `fallback`, if it needs one. */
penstock_status pk_table_open_fallback(penstock_limiter *limiter, penstock_error *error);

/* For a request that has failed with `status`. Returns what the call is to return. */
__attribute__((cold)) penstock_status pk_table_decide_on_error(struct table *table,
                                                               const struct store_request *request,
                                                               penstock_status status);

/* ---- Topics ---------------------------------------------------------------------------------- */

/* A table's topics. Each is a file: beside the state file, or else one that has no name. */

extern const struct topic_ops pk_table_topics;

/* All of a process's handles on one topic share this, and it lasts as long as the store. */
struct topic_file {
    char name[TOPIC_NAME_BYTES];
    int fd;       /* -1 until it could be opened; changed under the table's topic_lock */
    pid_t opener; /* a private table's child must not write to its parent's file */
    struct topic_file *next;
};

/* Finds or adds the entry for a name. NULL without memory. */
struct topic_file *pk_topic_file_for(struct table *table, const char *name);

/* Opens the file unless it is open, and again if it has been removed or renamed. Needs the
 * topic_lock. */
penstock_status pk_topic_file_open(const struct table *table, struct topic_file *file,
                                   penstock_error *error);

/* Fails with a message that names the file. */
penstock_status pk_topic_file_fail(const struct table *table, const struct topic_file *file,
                                   penstock_status status, const char *cause,
                                   penstock_error *error);

void pk_topic_files_close(struct table *table);

#endif
