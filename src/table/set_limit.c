/* Changing limits. Some states, such as a token bucket's, are read with the count of the record
 * that wrote them. A new count applies to those only once they are rewritten. All the limits that
 * change together share one pass over the table for that. */
#include <stdlib.h>

#include "base/error.h"
#include "table/encoding.h"
#include "table/records.h"
#include "table/slots.h"

/* What the states that one record wrote are converted to. */
struct conversion {
    const struct table_limiter *limiter; /* NULL if they stay as they are */
    uint32_t record;
};

struct conversions {
    struct conversion *by_record;
    uint64_t generation; /* the records' indexes hold only while this does */
    bool are_needed;
};

static void convert_state(const struct change *change, uint32_t segment, struct slot slot,
                          void *context)
{
    const struct conversions *conversions = context;
    const struct table *table = change->table;
    struct conversion to = conversions->by_record[limit_of(table, slot.state) - table->limits];
    if (!to.limiter || slot.state->ban || to.limiter->limit_index != to.record ||
        to.limiter->has_no_record || table->header->generation != conversions->generation)
        return;
    struct usage usage;
    pk_state_read(&usage, to.limiter, slot.state,
                  name_time_ns(to.limiter->name, &table->segments[segment]));
    pk_state_rewrite((struct state_writer){change, to.limiter, segment, slot.state}, &usage);
}

static bool needs_conversion(const struct rate *from, const struct rate *to)
{
    return rate_state_kind(from) == rate_state_kind(to) &&
           pk_algorithm_traits(to->algorithm)->state_depends_on_count && from->count != to->count &&
           to->count > 0;
}

static penstock_status change_one(const struct limit_change *change,
                                  struct conversions *conversions, penstock_error *error)
{
    struct table_limiter *limiter = (struct table_limiter *)change->limiter;
    struct rebinding done;
    penstock_status status = pk_table_rebind(limiter, &change->limit, &done, error);
    if (status != PENSTOCK_OK)
        return status;
    if (limiter->base.fallback)
        penstock_set_limit(
            limiter->base.fallback,
            penstock_limit_format(&change->limit, (char[PENSTOCK_LIMIT_TEXT_SIZE]){0}), NULL);
    if (change->time_ns != PENSTOCK_NOW)
        name_advance(done.name, (uint64_t)change->time_ns);
    if (done.generation != conversions->generation && conversions->are_needed)
        memset(conversions->by_record, 0,
               table_of(change->limiter)->limit_max * sizeof *conversions->by_record);
    conversions->generation = done.generation;
    if (done.old_record != NO_RECORD && needs_conversion(&done.old_rate, &done.rate)) {
        conversions->by_record[done.old_record] = (struct conversion){limiter, done.record};
        conversions->are_needed = true;
    }
    return PENSTOCK_OK;
}

penstock_status pk_table_set_limits(const struct limit_change *changes, size_t count,
                                    penstock_error *error)
{
    struct table *table = table_of(changes[0].limiter);
    struct conversions conversions = {.by_record =
                                          calloc(table->limit_max, sizeof(struct conversion))};
    if (!conversions.by_record)
        return pk_report_plainly(error, PENSTOCK_NO_MEMORY);
    penstock_status status = PENSTOCK_OK;
    for (size_t i = 0; i < count && status == PENSTOCK_OK; i++)
        status = change_one(&changes[i], &conversions, error);
    /* A key that this misses is converted at its next take. */
    if (conversions.are_needed)
        pk_scan(table, convert_state, &conversions);
    free(conversions.by_record);
    return status;
}
