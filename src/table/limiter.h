/* A limiter on a table: binding it to its records, and deciding with it. */
#ifndef PENSTOCK_TABLE_LIMITER_H
#define PENSTOCK_TABLE_LIMITER_H

#include "table/encoding.h"

/* ---- Deciding ------------------------------------------------------------------------------- */

/* As struct store_ops describes them. */
penstock_status pk_table_decide(penstock_store *base, const struct store_request *request);
void pk_table_prefetch(const penstock_check *check);
bool pk_table_allow(penstock_limiter *base, const void *key, size_t key_size);
size_t pk_table_allow_batch(penstock_limiter *base, const penstock_key *keys, size_t count,
                            bool *allowed);

/* A take of cost 1 for a key that has been hashed. */
bool pk_table_take_one(struct table_limiter *limiter, uint64_t key_hash);

/* ---- Records -------------------------------------------------------------------------------- */

#define NO_RECORD UINT32_MAX

/* As struct store_ops describes them. */
bool pk_table_attach(penstock_limiter *base, penstock_error *error);
void pk_table_detach(penstock_limiter *base);
bool pk_table_set_limits(const struct limit_change *changes, size_t count, penstock_error *error);
bool pk_table_make_room(penstock_store *store, const penstock_named_limit *limits, size_t count,
                        penstock_limiter *const *outgoing, size_t outgoing_count,
                        penstock_error *error);
penstock_status pk_table_clear(penstock_limiter *limiter);

/* Binds a limiter that may be in use to its store's present table, and to `limit` unless that is
 * NULL. `old_record` may be NULL, and gets the one that it had there. No lock may be held. */
bool pk_table_rebind(struct table_limiter *limiter, const penstock_limit *limit,
                     uint32_t *old_record, penstock_error *error);

/* How many limit records the table may have, for its ceiling. */
uint32_t pk_record_capacity(const struct table *table);

/* Takes every lock, and begins a common change. Limiters can then be changed while in use. */
bool pk_begin_exclusive(struct table *table, struct change *common);
void pk_end_exclusive(const struct change *common);

/* Finds or adds the record of a limit, whose `name` is ignored. NO_RECORD if that would make more
 * than `capacity`, or the system has no room. */
uint32_t pk_record_for(const struct change *common, uint64_t name_hash, struct limit_record limit,
                       uint32_t capacity);

/* These four need an exclusive change. */

/* A record of zeros is free. */
void pk_limit_record_write(const struct change *common, uint32_t index, struct limit_record to);
void pk_names_free_unused(const struct table *table);

/* Gives a limiter the count and capacity of a record that has its name, algorithm and period. */
void pk_limiter_move_to_record(const struct change *common, struct table_limiter *limiter,
                               uint32_t index);

/* From then on the limiter counts nothing, and refuses only keys that are banned. */
void pk_limiter_drop_record(struct table_limiter *limiter);

/* Moves a name's time forward to one that a caller gave. */
static inline void name_advance(struct name_record *name, uint64_t time_ns)
{
    uint64_t seen = atomic_load_explicit(&name->time_ns, memory_order_relaxed);
    while (
        (seen & ~CALLER_TIME_ONLY) < time_ns &&
        !atomic_compare_exchange_weak(&name->time_ns, &seen, (seen & CALLER_TIME_ONLY) | time_ns))
        continue;
}

/* ---- The wall clock ------------------------------------------------------------------------- */

/* What `shift_ns` should be, in whole milliseconds. False if it is close enough to that already. */
bool pk_wall_clock_has_stepped(uint64_t clock_offset, int64_t shift_ns, int64_t *right_ns);

/* Makes the table's windows follow the wall clock, if that has stepped. No lock may be held. */
void pk_follow_wall_clock(struct table *table);

#endif
