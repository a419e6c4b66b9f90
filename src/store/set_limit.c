/* Changing limits. A token bucket refills at the rate of the row that wrote it, so a new count has
 * to be written into its keys. All the limits that change together share one pass for that. */
#include <stdlib.h>

#include "base/error.h"
#include "store/rows.h"
#include "store/scan.h"
#include "store/use.h"

/* What the buckets that one row wrote are to become. */
struct conversion {
    const struct table_limiter *limiter; /* NULL if they stay as they are */
    uint32_t row;
};

struct conversions {
    struct conversion *by_row;
    uint64_t epoch; /* the rows' numbers hold only while this does */
    bool are_needed;
};

static void convert_bucket(const struct change *change, uint32_t segment, struct slot slot,
                           void *context)
{
    const struct conversions *conversions = context;
    const struct table *table = change->table;
    struct conversion to = conversions->by_row[limit_of(table, slot.state) - table->limits];
    if (!to.limiter || slot.state->ban || to.limiter->limit_row != to.row ||
        to.limiter->has_no_row || table->header->epoch != conversions->epoch)
        return;
    struct usage use;
    pk_use_read(&use, to.limiter, slot.state,
                horizon_of(to.limiter->name, &table->segments[segment]));
    pk_use_rewrite((struct pen){change, to.limiter, segment, slot.state}, &use);
}

static bool changes_refill(const struct rate *from, const struct rate *to)
{
    return from->algorithm == PENSTOCK_TOKEN_BUCKET && to->algorithm == PENSTOCK_TOKEN_BUCKET &&
           from->period_ns == to->period_ns && from->count != to->count && to->count > 0;
}

static penstock_status change_one(const struct limit_change *change,
                                  struct conversions *conversions, penstock_error *error)
{
    struct table_limiter *limiter = (struct table_limiter *)change->limiter;
    struct rebinding done;
    penstock_status status = pk_table_rebind(limiter, &change->limit, &done, error);
    if (status != PENSTOCK_OK)
        return status;
    if (change->time_ns != PENSTOCK_NOW)
        name_advance(done.name, (uint64_t)change->time_ns);
    if (done.epoch != conversions->epoch && conversions->are_needed)
        memset(conversions->by_row, 0,
               table_of(change->limiter)->limit_max * sizeof *conversions->by_row);
    conversions->epoch = done.epoch;
    if (done.old_row != NO_ROW && changes_refill(&done.old_rate, &done.rate)) {
        conversions->by_row[done.old_row] = (struct conversion){limiter, done.row};
        conversions->are_needed = true;
    }
    return PENSTOCK_OK;
}

penstock_status pk_table_change(const struct limit_change *changes, size_t count,
                                penstock_error *error)
{
    struct table *table = table_of(changes[0].limiter);
    struct conversions conversions = {.by_row =
                                          calloc(table->limit_max, sizeof(struct conversion))};
    if (!conversions.by_row)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    penstock_status status = PENSTOCK_OK;
    for (size_t i = 0; i < count && status == PENSTOCK_OK; i++)
        status = change_one(&changes[i], &conversions, error);
    /* A key that this misses is converted at its next take. */
    if (conversions.are_needed)
        pk_scan(table, convert_bucket, &conversions);
    free(conversions.by_row);
    return status;
}
