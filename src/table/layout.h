/*
 * The table as it lies in memory or in a file. It holds numbers and no pointers, and all zeros is
 * an empty table.
 *
 *     header | rows of each segment | segments | names | name sizes | limits | journals | pool
 *
 * A key's hash picks one of many segments. A segment is a small hash table with its own lock, so
 * threads seldom contend, and growing one is a short pause. Within its segment a key may be in
 * either of two buckets of five slots, which lets the table run 87% full.
 *
 * The pool is a matrix of pages, with one column for each segment. Segments grow row by row from
 * the bottom, at about the same pace. So a bucket's address needs no directory, and the pages in
 * use lie together. Chunks, which hold logs and leases, are allocated from the top. When rows and
 * chunks meet, compact.c frees whatever is idle.
 */
#ifndef PENSTOCK_TABLE_LAYOUT_H
#define PENSTOCK_TABLE_LAYOUT_H

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "base/siphash.h"
#include "limit/algorithm.h"

enum {
    PAGE_BYTES = 4096,
    BUCKET_SLOTS = 5,
    PAGE_BUCKETS = 32,
    PAGE_SLOTS = PAGE_BUCKETS * BUCKET_SLOTS,
    LIMITS_MAX = 1 << 15,
    BOOT_ID_BYTES = 40,
};

/* 0 when free. Otherwise it is the holder's owner id, which in memory is always 1. */
typedef _Atomic uint32_t table_lock;

/* The futex on which a lock's waiters sleep. It is only a hint. It cannot be part of the lock,
 * because release 1.0 takes any value there but a live owner's id for a dead owner's. */
typedef _Atomic uint32_t wait_word;

enum {
    WAIT_SLEEPING = 1, /* the next release has to wake a waiter */
    WAIT_STARVING = 2, /* and then let it go first */
    WAIT_RELEASE = 4,  /* the bits from here up count such releases */
};

/* What a key has used of one limit, or its ban. encoding.h gives each algorithm's format. */
struct state {
    uint64_t until_ns; /* when it expires, and equals a new key's */
    uint64_t value : 46;
    uint64_t limit : 15;  /* the index of the limit record that wrote it */
    uint64_t refused : 1; /* a take was refused since the state last expired */
    uint64_t ban : 1;     /* it is a ban, or a cap's leases, and cannot be evicted */
    uint64_t chunked : 1; /* `value` is the number of a first chunk */
};

/* A state as two plain words, for the paths that every request takes. The compiler takes bit-fields
 * apart into single bytes, and reading a word that was written in pieces stalls the processor. */
struct state_words {
    uint64_t until_ns, value;
};

enum {
    VALUE_BITS = 46,           /* above them are the limit's index, then the flags */
    REFUSED_FLAG = LIMITS_MAX, /* the first flag */
};

static inline struct state_words words_of(const struct state *state)
{
    struct state_words words;
    memcpy(&words, state, sizeof words);
    return words;
}

struct bucket {
    uint64_t tags[BUCKET_SLOTS]; /* a keyed hash of name, key, algorithm and period; 0 if empty */
    uint64_t unused;
    struct state states[BUCKET_SLOTS];
};

/* Written only under its lock; the atomic members are also read without it. */
struct segment {
    _Alignas(64) table_lock lock;
    _Atomic uint32_t slots_used;
    uint64_t clock_ns;        /* the latest reading of the store's clock used here */
    uint64_t banned_until_ns; /* no ban here lasts longer, which saves looking for one */
    _Atomic uint32_t free_chunks;
    uint32_t sweep_bucket; /* where the sweep for expired slots continues */
    uint32_t next_lender;  /* which segment to ask for chunks next */
    uint32_t new_refusals; /* recent first refusals, minus evictions of refused keys */
    _Atomic uint64_t evictions, merges, overflows;
};

/* Each name has a time of its own. So a replay of last year's log, or a caller with a wrong clock,
 * cannot make the states of other names look expired. */
#define CALLER_TIME_ONLY (UINT64_C(1) << 63)

struct name_record {
    uint64_t hash; /* 0 in a free record */
    /* The latest time that a caller gave. CALLER_TIME_ONLY is set in it until the name is first
     * used on the store's clock. */
    _Atomic uint64_t time_ns;
};

/* A limit that is in use. With it any process can interpret a state, and rank it for eviction. */
struct limit_record {
    uint64_t period_ns; /* 0 in a free record */
    uint64_t count;
    uint64_t capacity;
    uint32_t name;
    uint32_t algorithm_id; /* a damaged or newer file may have one that is unknown here */
    struct state overflow; /* shared by the keys whose candidate slots all hold bans */
    uint64_t unused[2];
};

/* What identifies a file. It changes only at the first use in a boot, or when its clock is set. */
struct superblock {
    char magic[8];
    uint32_t version;
    uint32_t unused;
    uint64_t size;
    struct hash_key hash_key;
    char boot_id[BOOT_ID_BYTES];
    uint64_t clock_offset; /* from the time since that boot to the store's clock */
    uint64_t checksum;
};

struct table_header {
    struct superblock superblock;

    _Alignas(64) uint64_t generation; /* rises, under all the locks, when records are freed */
    /* At least the number of locks with WAIT_SLEEPING. Every call reads this cache line anyway. */
    _Atomic uint32_t contended_locks;

    /* How much of the pool is reserved: rows in the low half, and chunks in the high half. */
    _Alignas(64) _Atomic uint64_t pool_extent;

    /* Guards the name and limit records, the overflow states and the common journal. Take segments'
     * locks first, in rising order, and this one last. */
    _Alignas(64) table_lock common_lock;
    uint32_t name_count; /* no record from this index on is in use */
    uint32_t limit_count;
    table_lock recovery_lock;
    _Atomic uint32_t last_owner_id;
    _Atomic uint32_t filtering_owners; /* how many ids were taken by releases after 1.0 */

    wait_word common_waiters;
    table_lock topic_lock; /* guards the topics' files; see topic.c */
    _Atomic uint64_t declined_bans, declined_leases;
    _Atomic int64_t lease_units; /* see lease_share.h */
};

static inline uint32_t extent_rows(uint64_t extent)
{
    return (uint32_t)extent;
}

static inline uint64_t extent_chunks(uint64_t extent)
{
    return extent >> 32;
}

static inline uint64_t extent_of(uint64_t rows, uint64_t chunks)
{
    return chunks << 32 | rows;
}

/* The bytes that a change has overwritten, so that it can be undone if its process dies. */
struct journal {
    _Atomic uint64_t size; /* of the entries, in bytes; 0 when no change is under way */
    uint64_t words[];      /* an entry is offset << 16 | length, then the bytes, padded to 8 */
};

enum {
    JOURNAL_BYTES = 2048,      /* a segment's own, with its extension */
    JOURNAL_CHECK_BYTES = 448, /* the most that one check of a group can record */
};

enum {
    BAN_FILTER_WORDS = 16
};

/* A segment's members that were added after release 1.0. They lie at the end of its journal, beyond
 * anything that release 1.0 writes. */
struct segment_extension {
    _Alignas(64) uint64_t ban_filter[BAN_FILTER_WORDS]; /* see ban_filter.h */
    uint32_t false_matches;                             /* since the filter was last built */
    wait_word waiters;
    uint64_t lease_sequence; /* makes the ids of leases differ */
};

_Static_assert(sizeof(struct journal) + (size_t)4 * JOURNAL_CHECK_BYTES +
                       sizeof(struct segment_extension) <=
                   JOURNAL_BYTES,
               "layout");
_Static_assert(sizeof(struct state) == 16 && sizeof(struct chunk) == 128, "layout");
_Static_assert(sizeof(struct table_header) == 320, "layout");
_Static_assert(sizeof(struct bucket) * PAGE_BUCKETS == PAGE_BYTES, "layout");
_Static_assert(sizeof(struct segment) == 64 && sizeof(struct limit_record) == 64, "layout");

#endif
