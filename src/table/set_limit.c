/*
 * Changing limits. Some states, such as a token bucket's, are read with the count of the record
 * that wrote them. A new count applies to those only once they are rewritten. All the limits that
 * change together share one pass over the table for that.
 */
#include "table/limiter.h"

static bool needs_conversion(const struct limit_record *from, const struct rate *to)
{
    return from->period_ns == to->period_ns && from->algorithm_id == rate_stored_id(to) &&
           pk_algorithm_traits(rate_stored_id(to))->state_depends_on_count &&
           from->count != to->count && to->count > 0;
}

/* `context` has, for each record, the limiter that has left it. Records may have changed since. */
static void convert_state(const struct change *change, struct state *slot, void *context)
{
    const struct table *table = change->table;
    const struct table_limiter *to = ((const struct table_limiter **)context)[slot->limit];
    if (!to || !limiter_is_bound(to, table) || to->has_no_record || slot_kind(slot) != SLOT_USAGE ||
        name_at(table, name_of(table, slot)) != to->name ||
        !needs_conversion(limit_of(table, slot), &to->rate))
        return;
    uint32_t stripe = stripe_for(table, slot_tag(slot));
    struct usage usage;
    pk_state_read(&usage, table, &to->rate, slot, name_time_ns(to->name, &table->stripes[stripe]));
    pk_state_rewrite((struct state_writer){change, stripe, to->limit_index, slot}, &usage);
}

bool pk_table_set_limits(const struct limit_change *changes, size_t count, penstock_error *error)
{
    const struct table_limiter **by_record = calloc(LIMITS_MAX, sizeof(struct table_limiter *));
    bool ok = by_record || pk_fail_plainly(error, PENSTOCK_NO_MEMORY), converts = false;
    for (const struct limit_change *change = changes; ok && change < changes + count; change++) {
        struct table_limiter *limiter = (struct table_limiter *)change->limiter;
        penstock_limit old;
        uint32_t old_record;
        penstock_get_limit(change->limiter, &old);
        ok = pk_table_rebind(limiter, &change->limit, &old_record, error);
        if (ok && limiter->base.fallback)
            penstock_set_limit(
                limiter->base.fallback,
                penstock_limit_format(&change->limit, (char[PENSTOCK_LIMIT_TEXT_SIZE]){0}), NULL);
        if (ok && change->time_ns != PENSTOCK_NOW)
            name_advance(limiter->name, (uint64_t)change->time_ns);
        if (ok && old_record != NO_RECORD && old.count != change->limit.count &&
            pk_algorithm_traits(old.algorithm)->state_depends_on_count) {
            by_record[old_record] = limiter;
            converts = true;
        }
    }
    /* A key that this misses is converted at its next take. */
    if (converts)
        pk_scan(store_of(changes[0].limiter)->table, convert_state, (void *)by_record);
    free((void *)by_record);
    return ok;
}
