/* The table's records of names and limits, and the calls that affect all of a name's keys. */
#ifndef PENSTOCK_TABLE_RECORDS_H
#define PENSTOCK_TABLE_RECORDS_H

#include "table/table.h"

#define NO_RECORD UINT32_MAX

/* As struct store_ops describes them. */
penstock_status pk_table_attach(penstock_limiter *base, penstock_error *error);
void pk_table_detach(penstock_limiter *base);
penstock_status pk_table_set_limits(const struct limit_change *changes, size_t count,
                                    penstock_error *error);
penstock_status pk_table_make_room(penstock_store *store, const penstock_named_limit *limits,
                                   size_t count, penstock_limiter *const *outgoing,
                                   size_t outgoing_count, penstock_error *error);
penstock_status pk_table_clear(penstock_limiter *limiter);

struct rebinding {
    struct rate old_rate;
    uint32_t old_record; /* may be NO_RECORD */
    struct rate rate;
    uint32_t record;
    struct name_record *name;
    uint64_t generation;
};

/* Gives a limiter that may be in use another limit, and says what changed. No lock may be held. */
penstock_status pk_table_rebind(struct table_limiter *limiter, const penstock_limit *limit,
                                struct rebinding *rebinding, penstock_error *error);

/* These four need all the locks. */

/* Overwrites a record, and drops its overflow state. A record of zeros is free. */
void pk_limit_record_write(struct table *table, uint32_t index, struct limit_record to);
void pk_names_free_unused(struct table *table);

/* Gives a limiter the count and capacity of a record that has its name, algorithm and period. */
void pk_limiter_move_to_record(struct table_limiter *limiter, uint32_t index);

/* From then on the limiter counts nothing, and refuses only keys that are banned. */
void pk_limiter_drop_record(struct table_limiter *limiter);

/* Looks a limiter's records up again, after the generation has changed. No lock may be held. */
penstock_status pk_table_reattach(struct table_limiter *limiter);

/* Moves a name's time forward to one that a caller gave. */
static inline void name_advance(struct name_record *name, uint64_t time_ns)
{
    uint64_t seen = atomic_load_explicit(&name->time_ns, memory_order_relaxed);
    while (
        (seen & ~CALLER_TIME_ONLY) < time_ns &&
        !atomic_compare_exchange_weak(&name->time_ns, &seen, (seen & CALLER_TIME_ONLY) | time_ns))
        continue;
}

#endif
