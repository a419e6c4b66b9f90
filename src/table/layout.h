/*
 * The table as it lies in memory or in a file: format 2. It holds numbers and no pointers.
 *
 *   header | stripes | ban filters | journals | common journal | pool of pages
 *
 * A key's hash picks a stripe, which has a lock and a journal, so threads seldom contend. A stripe
 * has one or more segments. A segment is a hash table of up to 60 pages, and so is rebuilt in a
 * fraction of a millisecond. One that would be larger is split, by linear hashing. In its segment a
 * key may be in either of two buckets of five slots, which lets the table run 87% full.
 *
 * All that grows comes from the pool, a page at a time, and goes back to it. So the file grows only
 * at its end, nothing leaves holes that only its own kind could fill, and the ceiling is a number.
 * A page holds buckets, or the chunks of logs and leases, or records, or lists of segments' pages.
 */
#ifndef PENSTOCK_TABLE_LAYOUT_H
#define PENSTOCK_TABLE_LAYOUT_H

#include <stdatomic.h>
#include <string.h>

#include "base/siphash.h"
#include "limit/meter.h"
#include "limit/sliding_log.h"

enum {
    FORMAT_VERSION = 2,
    PAGE_BYTES = 4096,
    BUCKET_SLOTS = 5,
    PAGE_BUCKETS = 32,
    PAGE_SLOTS = PAGE_BUCKETS * BUCKET_SLOTS,
    PAGE_CHUNKS = 32, /* the first of them is a struct chunk_page */
    PAGE_RECORDS = 128,
    PAGE_SEGMENTS = 16,
    STRIPES_MIN = 8,
    STRIPES_MAX = 128,
    SEGMENTS_MAX = 1 << 16,
    SEGMENT_PAGES_MAX = 60,
    LIMITS_MAX = 1 << 15,
    BOOT_ID_BYTES = 40,
};

/* ---- Slots ---------------------------------------------------------------------------------- */

/*
 * A tag is a keyed hash of a name, a key, an algorithm and a period. Its bits say where it is:
 *
 *   63     56 55      40 39            20 19           0
 *   | stripe | segment  | second bucket  | first bucket |
 *
 * It is the hash of the name and the key, with a salt for the rest. The salt leaves the stripe
 * alone, so a key's usage and its ban are under one lock.
 */
#define TAG_STRIPE_SHIFT 56
#define TAG_SALT_MASK (UINT64_MAX >> 8)

enum slot_kind {
    SLOT_EMPTY,
    SLOT_USAGE,     /* encoding.h has each algorithm's state */
    SLOT_BAN,       /* its state has only an end */
    SLOT_LEASES,    /* a key's leases under a cap */
    SLOT_PAST_BANS, /* how many bans a key has had, if they grow; it may be evicted */
    SLOT_ACCOUNT,   /* a meter's key and its periods; see account.h */
    SLOT_KINDS
};

struct state {
    uint64_t until_ns; /* when it expires, and equals a new key's */
    uint64_t value : 46;
    uint64_t limit : 15;       /* the index of the limit record that wrote it */
    uint64_t refused : 1;      /* a take was refused since the state last expired */
    uint64_t is_protected : 1; /* see PENSTOCK_CHECK_PROTECTED */
    uint64_t chunked : 1;      /* `value` is the number of a first chunk */
};

/* A state as two plain words, for the paths that every request takes. The compiler takes bit-fields
 * apart into single bytes, and reading a word that was written in pieces stalls the processor. */
struct state_words {
    uint64_t until_ns, value;
};

enum {
    VALUE_BITS = 46,           /* above them are the limit's index, then the flags */
    REFUSED_FLAG = LIMITS_MAX, /* the first flag */
    PROTECTED_FLAG = REFUSED_FLAG << 1,
};

static inline struct state_words words_of(const struct state *state)
{
    struct state_words words;
    memcpy(&words, state, sizeof words);
    return words;
}

enum {
    KIND_BITS = 4,
    BUCKET_MARK = 0x75e, /* above the kinds; it tells a page of buckets from any other */
    BUCKET_MARK_SHIFT = KIND_BITS * BUCKET_SLOTS,
};

/*
 * A copy of a file that is in use has pages from different moments, and so does a file after a
 * power cut. A key that has moved meanwhile may be in neither place. So a move takes a number off
 * one bucket's `balance` and adds it to the other's, and a segment knows their sum.
 */
struct bucket {
    uint64_t tags[BUCKET_SLOTS]; /* 0 if empty */
    uint32_t kinds, balance;
    struct state states[BUCKET_SLOTS];
};

/* Sixteen segments, with a column for each. What a lookup needs of them all is then close together.
 */
struct segment_page {
    _Atomic uint32_t page_count[PAGE_SEGMENTS];
    _Atomic uint32_t pages[SEGMENT_PAGES_MAX][PAGE_SEGMENTS];
    uint32_t balance[PAGE_SEGMENTS]; /* of its buckets, plus the number of bits that select it */
    uint32_t unused[PAGE_SEGMENTS];
    uint32_t slots_used[PAGE_SEGMENTS];
};

/* The head of a page of chunks. A stripe lists those of its pages that have a free chunk. */
struct chunk_page {
    uint32_t next, previous; /* `previous` means nothing in the list's first page */
    uint32_t free_chunks;    /* a bit for each */
};

#define ALL_CHUNKS_FREE (UINT32_MAX - 1)

/* ---- Records -------------------------------------------------------------------------------- */

/* Each name has a time of its own. So a replay of last year's log, or a caller with a wrong clock,
 * cannot make the states of other names look expired. */
#define CALLER_TIME_ONLY (UINT64_C(1) << 63)

struct name_record {
    uint64_t hash; /* 0 in a free record */
    /* The latest time that a caller gave. CALLER_TIME_ONLY is set in it until the name is first
     * used on the store's clock. */
    _Atomic uint64_t time_ns;
};

/* A slot is one unit of space. */
enum {
    CHUNK_UNITS = 5,
    PAGE_UNITS = PAGE_SLOTS * 9 / 10,
};

/* The space of a name's unprotected keys. It is not journalled, so a kill can leave it a little
 * off. */
struct name_space {
    _Atomic int32_t units;
    _Atomic int32_t ban_units; /* this and the leases' are part of those */
    union {
        _Atomic int32_t lease_units;
        _Atomic int32_t account_units; /* of a meter, which has no others */
    };
    _Atomic uint32_t evicted_rank; /* the highest, when its keys were last evicted; see evict.c */
};

struct name_page {
    struct name_record records[PAGE_RECORDS];
    struct name_space spaces[PAGE_RECORDS]; /* apart, as they change far more often */
};

/* A limit that is in use. With it any process can interpret a state, and rank it for eviction. */
struct limit_record {
    uint64_t period_ns; /* 0 in a free record */
    uint64_t count;
    uint64_t capacity;
    uint32_t name;
    uint32_t algorithm_id; /* see rate_stored_id; a damaged file may have any number */
};

static inline bool record_is_of_meter(const struct limit_record *limit)
{
    return limit->period_ns == (uint64_t)METER_PERIOD_NS;
}

/* ---- Stripes -------------------------------------------------------------------------------- */

/* 0 when free. Otherwise its low bits are the holder's owner id, and lock.c has the rest. */
typedef _Atomic uint32_t table_lock;

/* Written only under its lock; the atomic members are also read without it. */
struct stripe {
    _Alignas(64) table_lock lock;
    _Atomic uint32_t needs_sync; /* a quota's count or a ban has changed */
    uint64_t clock_ns;           /* the latest reading of the store's clock used here */
    uint64_t banned_until_ns;    /* no ban here lasts longer, which saves looking for one */
    _Atomic uint64_t evictions, merges;
    _Atomic uint32_t slots_used;
    uint32_t released_chunks;  /* a list of chunks that have yet to be marked free in their pages */
    uint32_t open_chunk_pages; /* the list of pages that have a free chunk */
    uint32_t free_chunks;      /* in those */
    uint32_t chunk_pages;
    uint32_t false_matches; /* of its ban filter, since that was last built */

    _Alignas(64) uint64_t lease_sequence; /* makes the ids of leases differ */
    uint32_t next_segment, next_bucket;   /* where the sweeps go on */
    _Atomic uint64_t searched_ns;         /* when a search here last found no idle page */
};

/* It has a bit set for every key that is banned in its stripe, and for few others. */
struct ban_filter {
    uint64_t words[32];
};

/* The bytes that a change has overwritten, so that it can be undone if its process dies. */
struct journal {
    _Atomic uint64_t size; /* of the entries, in bytes; 0 when no change is under way */
    uint64_t words[];      /* an entry is offset << 16 | length, then the bytes, padded to 8 */
};

enum {
    JOURNAL_CHECK_BYTES = 480, /* the most that one check of a group can record */
    JOURNAL_BYTES = 1984,      /* a stripe's own */
    COMMON_JOURNAL_BYTES = (PENSTOCK_GROUP_MAX + 1) * JOURNAL_CHECK_BYTES,
};

/* ---- The header ----------------------------------------------------------------------------- */

/* What identifies a file. It changes only while no process has the file open. Every format has the
 * magic and the version here, and format 1 all the rest but the stripes and the inode. */
struct superblock {
    char magic[8];
    uint32_t version;
    uint32_t stripe_count; /* a power of two */
    uint64_t inode;        /* a copy has another */
    struct hash_key hash_key;
    char boot_id[BOOT_ID_BYTES];
    uint64_t clock_offset; /* from the time since that boot to the store's clock */
    uint64_t checksum;
};

/* Pages are numbered from 0, but page 0 stays empty. It stands in for a page that is missing. */
struct pool {
    uint32_t first_unused; /* no page from this one on has been handed out yet */
    uint32_t first_free;   /* a page that has come back starts with the number of the next */
    _Atomic uint32_t in_use;
};

/* The store's clock never steps. This says how the wall clock has stepped away from it. */
struct wall_clock {
    int64_t shift_ns;       /* the wall clock minus the store's */
    int64_t step_ns;        /* the latest change of that */
    uint64_t stepped_at_ns; /* on the store's clock */
    uint64_t next_page;     /* of those whose windows have yet to follow, plus 1; 0 if none */
};

struct table_header {
    struct superblock superblock;
    uint64_t is_open; /* or was not closed, in which case it is verified before it is used */

    /* Every call reads this cache line, and the next. */
    _Alignas(64) uint64_t generation; /* changes, under all the locks, to make limiters rebind */
    _Atomic uint32_t page_count;      /* of the pool, as far as the file reaches */
    _Atomic uint32_t rebuilds;        /* rises after a segment's pages have changed */

    _Alignas(64) table_lock common_lock; /* guards the journalled part below */
    table_lock recovery_lock;
    table_lock topic_lock; /* guards the topics' files */
    _Atomic uint32_t last_owner_id;
    _Atomic int32_t growth_errno; /* why the file could not grow when that was last tried, or 0 */
    _Atomic uint64_t synced_ns;
    _Atomic uint64_t incomplete_until_ns; /* health says until then that counts may be missing */

    _Alignas(64) _Atomic int32_t protected_units, ban_units, lease_units;
    _Atomic uint32_t next_stripe; /* where the search for idle pages goes on */
    _Atomic uint64_t declined_bans, declined_leases, declined_keys;
    _Atomic int32_t account_units;

    _Alignas(64) _Atomic uint64_t size_bytes; /* the ceiling; 0 for the default */
    _Atomic uint64_t searched_ns;   /* when every stripe was last found to have been searched */
    _Atomic int32_t flooding_units; /* a name with so many gives way; 0 before any has */

    /* From here on, a journal may restore bytes. */
    struct pool pool;
    struct wall_clock wall_clock;
    _Atomic uint32_t name_count, limit_count;          /* no record from this index on is in use */
    _Alignas(64) _Atomic uint16_t splits[STRIPES_MAX]; /* each stripe's segments, minus 1 */
    _Atomic uint32_t name_pages[LIMITS_MAX / PAGE_RECORDS], limit_pages[LIMITS_MAX / PAGE_RECORDS];
    /* A stripe's segment N is the table's segment N * stripe_count + stripe. */
    _Atomic uint32_t segment_pages[SEGMENTS_MAX / PAGE_SEGMENTS];
};

_Static_assert(sizeof(struct state) == 16 && sizeof(struct superblock) == 96, "layout");
_Static_assert(sizeof(struct bucket) * PAGE_BUCKETS == PAGE_BYTES, "layout");
_Static_assert(sizeof(struct chunk) * PAGE_CHUNKS == PAGE_BYTES, "layout");
_Static_assert(sizeof(struct limit_record) * PAGE_RECORDS == PAGE_BYTES, "layout");
_Static_assert(sizeof(struct name_page) == PAGE_BYTES, "layout");
_Static_assert(sizeof(struct segment_page) == PAGE_BYTES && sizeof(struct stripe) == 128, "layout");

#endif
