/* The table's rows of names and limits, and the passes over all of a name's keys. */
#ifndef PENSTOCK_STORE_ROWS_H
#define PENSTOCK_STORE_ROWS_H

#include "store/table.h"

/* As struct store_ops describes them. */
penstock_status pk_table_attach(penstock_limiter *base, penstock_error *error);
void pk_table_detach(penstock_limiter *base);
penstock_status pk_table_change(penstock_limiter *base, const penstock_limit *limit,
                                int64_t time_ns, penstock_error *error);
penstock_status pk_table_clear(penstock_limiter *limiter);

/* Looks a limiter's rows up again, after the epoch has changed. No lock may be held. */
penstock_status pk_table_reattach(struct table_limiter *limiter);

/* Moves a name's time forward to one that a caller gave. */
static inline void name_advance(struct name_row *name, uint64_t time_ns)
{
    uint64_t seen = atomic_load_explicit(&name->time_ns, memory_order_relaxed);
    while ((seen & ~OFF_CLOCK) < time_ns &&
           !atomic_compare_exchange_weak(&name->time_ns, &seen, (seen & OFF_CLOCK) | time_ns))
        continue;
}

#endif
