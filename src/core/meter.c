/* The public calls on a meter. */
#include "limit/meter.h"

#include "base/error.h"
#include "core/store.h"

static penstock_limiter *as_limiter(penstock_meter *meter)
{
    return (penstock_limiter *)meter;
}

static const struct meter_ops *ops_of(penstock_meter *meter)
{
    return as_limiter(meter)->store->ops->meters;
}

penstock_meter *penstock_meter_open(const penstock_options *options, penstock_error *error)
{
    static const penstock_limit limit = {PENSTOCK_FIXED_WINDOW, USAGE_MAX, METER_PERIOD_NS,
                                         .capacity = USAGE_MAX};
    if (!options || !options->store || !options->name) {
        pk_fail(error, PENSTOCK_INVALID, "a meter needs a store and a name");
        return NULL;
    }
    penstock_options own = *options;
    own.on_error = PENSTOCK_ON_ERROR_DEFAULT;
    return (penstock_meter *)pk_limiter_open(own.store, &limit, &own, error);
}

void penstock_meter_close(penstock_meter *meter)
{
    penstock_close(as_limiter(meter));
}

static bool is_key(const void *bytes, size_t size)
{
    return (bytes || !size) && size <= PENSTOCK_METER_KEY_MAX;
}

static bool is_period(const penstock_period *period)
{
    return period->start_ns >= 0 && period->start_ns < period->end_ns &&
           period->end_ns < period->next_end_ns && period->start_ns % MINUTE_NS == 0 &&
           period->end_ns % MINUTE_NS == 0 && period->next_end_ns % MINUTE_NS == 0 &&
           period->next_end_ns - period->end_ns <= 370 * DAY_NS &&
           period->kind < PENSTOCK_PERIOD_KINDS &&
           (period->limit < USAGE_MAX || period->limit == PENSTOCK_NO_LIMIT);
}

static bool suits_receipt(penstock_meter *meter, const penstock_usage *usage)
{
    return is_period(usage->receipt) && period_id(usage->receipt) != period_id(&usage->period) &&
           usage->amount >= 0 && (uint64_t)usage->amount <= USAGE_MAX &&
           !penstock_store_is_remote(as_limiter(meter)->store);
}

penstock_status penstock_meter_add(penstock_meter *meter, const penstock_usage *usage,
                                   penstock_reading *reading)
{
    penstock_reading ignored;
    if (!meter || !usage || !is_key(usage->key, usage->key_size) || !is_period(&usage->period) ||
        usage->amount == INT64_MIN || (usage->receipt && !suits_receipt(meter, usage)))
        return PENSTOCK_INVALID;
    return ops_of(meter)->add(as_limiter(meter), usage, reading ? reading : &ignored);
}

void penstock_meter_prefetch(penstock_meter *meter, const void *key, size_t key_size)
{
    if (meter && key && as_limiter(meter)->store->ops->prefetch)
        as_limiter(meter)->store->ops->prefetch(
            &(penstock_check){as_limiter(meter), key, .key_size = key_size});
}

penstock_status penstock_meter_flush(penstock_meter *meter, penstock_error *error)
{
    if (!meter)
        return pk_report(error, PENSTOCK_INVALID, "the meter is NULL");
    penstock_error cause;
    return pk_report_outcome(
        !ops_of(meter)->flush || ops_of(meter)->flush(as_limiter(meter), &cause), &cause, error);
}

penstock_status penstock_meter_list(penstock_meter *meter, const penstock_meter_query *query,
                                    penstock_error *error)
{
    if (!meter || !query || !query->visit || (query->key && !query->key->bytes && query->key->size))
        return pk_report(error, PENSTOCK_INVALID, "the meter, the query or a part of it is NULL");
    penstock_error cause;
    return pk_report_outcome(ops_of(meter)->list(as_limiter(meter), query, &cause), &cause, error);
}
