/* Reading a table's keys where it cannot be trusted, and adding them to another. */
#ifndef PENSTOCK_TABLE_STORE_IMPORT_H
#define PENSTOCK_TABLE_STORE_IMPORT_H

#include "table/account.h"
#include "table/limiter.h"

/* What a file says about its clock. */
struct stored_times {
    uint64_t latest_ns; /* the latest reading */
    int64_t shift_ns;   /* as in struct wall_clock */
};

/* A key as it lies in a table of any format. */
struct stored_key {
    uint64_t tag; /* as in the present format */
    enum slot_kind kind;
    struct state state;
    const struct limit_record *limit;
    const struct name_record *name;
    const struct chunk *chunk_0; /* chunk N is N steps from this */
    int chunk_step;
    uint32_t chunk_count;
};

static inline const struct chunk *stored_chunk(const struct stored_key *key, uint64_t number)
{
    return number && number < key->chunk_count ? key->chunk_0 + (ptrdiff_t)number * key->chunk_step
                                               : NULL;
}

/* ---- Verifying ------------------------------------------------------------------------------ */

struct stored_key pk_stored_key(const struct table *table, const struct state *slot);

/* Whether its kind and records make sense; and whether its chunks are a list that agrees with it.
 */
bool pk_stored_key_is_valid(const struct stored_key *key);
bool pk_stored_key_has_its_chunks(const struct stored_key *key);

/* pk_account_read, for a key of that kind. */
bool pk_stored_account(const struct stored_key *key, struct account *account);

/* Whether the file has a page for each segment that it claims. A damaged count of segments would
 * make every walk over the table very long. */
bool pk_table_segments_fit(const struct table *table);

/* Finds out whether every key is where it belongs. If so, it works out all that follows from the
 * keys anew: the free pages and chunks, the counts of space, and the filters of bans. No process
 * may be using the table. False if memory runs out. */
bool pk_table_verify(struct table *table, bool *is_sound);

/* ---- Importing ------------------------------------------------------------------------------ */

/* Start it as {table}. Both tables must have the same hash key. */
struct import {
    struct table *table;
    bool adds; /* to a key's usage that is there; otherwise the later of the two is kept */
    struct {
        const struct limit_record *limit;
        uint32_t index;
    } records[256]; /* a cache of where the source's records have gone */
};

/* Passes over a key that is invalid or has expired. False if there is no room for it. */
bool pk_import_key(struct import *import, const struct stored_key *key);

/* Imports whatever keys are found in the pages of a table that is not sound. */
bool pk_import_salvage(struct table *table, const void *damaged_table);

/* Moves every key that there is room for. The caller has all the source's locks. */
void pk_import_and_remove(struct table *table, struct table *source);

/* ---- Format 1 ------------------------------------------------------------------------------- */

struct format_1 {
    char *base;
    uint64_t size;
    bool is_of_this_boot;
    uint32_t segment_count, limit_max, row_max, chunk_count;
    size_t rows, segments, names, limits, journals, common_journal, pool; /* offsets */
};

/* Format 1 has the file's size where the inode now is. */
static inline uint64_t format_1_size(const struct superblock *superblock)
{
    return superblock->inode;
}

/* Maps a private copy of the file, with its unfinished changes undone. Fails with errno set. */
bool pk_format_1_map(struct format_1 *old, int fd, uint64_t size, bool is_of_this_boot);
void pk_format_1_unmap(const struct format_1 *old);

struct stored_times pk_format_1_times(const struct format_1 *old);
bool pk_format_1_import(struct table *table, const void *format_1);

#endif
