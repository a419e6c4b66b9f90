/* The table does not count a record's users, because a process may die without saying so. When
 * records run out, a process frees those that no slot and none of its own limiters refer to, and
 * raises the generation. A limiter that finds its generation out of date looks its records up
 * again. */
#include "table/records.h"

#include "base/error.h"
#include "table/slots.h"
#include "table/table.h"

struct record_set {
    uint8_t bits[LIMITS_MAX / 8];
};

static void record_set_add(struct record_set *set, uint32_t record)
{
    set->bits[record / 8] |= (uint8_t)(1 << record % 8);
}

static bool record_set_has(const struct record_set *set, uint32_t record)
{
    return set->bits[record / 8] >> record % 8 & 1;
}

static void mark_limit(const struct change *change, uint32_t segment, struct slot slot, void *used)
{
    if (is_expired(change->table, &change->table->segments[segment], slot.state))
        pk_slot_remove(change, segment, slot);
    else
        record_set_add(used, slot.state->limit);
}

void pk_limit_record_write(struct table *table, uint32_t index, struct limit_record to)
{
    struct limit_record *record = &table->limits[index];
    struct change change = change_begin(table, 0);
    pk_chunks_release(&change, 0, &record->overflow);
    change_save(&change, record, sizeof *record);
    to.overflow = (struct state){0};
    *record = to;
    change_commit(&change);
}

void pk_names_free_unused(struct table *table)
{
    struct record_set names = {0};
    for (uint32_t i = 0; i < table->limit_max; i++)
        if (table->limits[i].period_ns)
            record_set_add(&names, table->limits[i].name & (table->limit_max - 1));
    for (uint32_t i = 0; i < table->limit_max; i++)
        if (!record_set_has(&names, i))
            table->names[i].hash = 0;
}

/* Needs all the locks. The order of the writes keeps the table consistent at every point. */
static void free_unused_records(struct table *table)
{
    struct record_set limits = {0};
    pk_scan_locked(table, mark_limit, &limits);
    table->header->generation++;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        const struct state *overflow = &table->limits[i].overflow;
        if (!record_set_has(&limits, i) && !table->limit_references[i] &&
            (!overflow->until_ns || is_expired(table, table->segments, overflow)))
            pk_limit_record_write(table, i, (struct limit_record){0});
    }
    pk_names_free_unused(table);
}

static bool record_holds(const struct limit_record *record, uint32_t name, const struct rate *rate)
{
    return record->name == name && record->period_ns == rate->period_ns &&
           record->count == rate->count && record->capacity == rate->capacity &&
           record->algorithm_id == algorithm_to_id(rate->algorithm);
}

/* The index of a name's record, which is added if it is new. Needs the common lock. */
static uint32_t name_record_for(struct table *table, uint64_t hash)
{
    uint32_t count = (uint32_t)min_u64(table->header->name_count, table->limit_max);
    uint32_t free = count;
    for (uint32_t i = count; i-- > 0;) {
        if (table->names[i].hash == hash)
            return i;
        if (!table->names[i].hash)
            free = i;
    }
    if (free == table->limit_max)
        return NO_RECORD;
    table->header->name_count = (uint32_t)max_u64(count, free + 1);
    table->name_sizes[free] = 0;
    table->names[free].time_ns = CALLER_TIME_ONLY;
    atomic_signal_fence(memory_order_seq_cst);
    table->names[free].hash = hash;
    return free;
}

static uint32_t limit_record_for(struct table *table, uint32_t name, const struct rate *rate)
{
    uint32_t count = (uint32_t)min_u64(table->header->limit_count, table->limit_max);
    uint32_t free = count;
    for (uint32_t i = count; i-- > 0;) {
        const struct limit_record *record = &table->limits[i];
        if (record_holds(record, name, rate))
            return i;
        if (!record->period_ns)
            free = i;
    }
    if (free == table->limit_max)
        return NO_RECORD;
    table->header->limit_count = (uint32_t)max_u64(count, free + 1);
    table->limits[free] = (struct limit_record){.count = rate->count,
                                                .capacity = rate->capacity,
                                                .name = name,
                                                .algorithm_id = algorithm_to_id(rate->algorithm)};
    atomic_signal_fence(memory_order_seq_cst);
    table->limits[free].period_ns = rate->period_ns;
    return free;
}

static uint64_t name_hash(const struct table_limiter *limiter)
{
    return tag_for(limiter->base.keyless_hash, 0);
}

/* The index of the record for a rate under the limiter's name, or NO_RECORD if records have run
 * out. A right `guess` saves the search. Needs the common lock. */
static uint32_t record_for(const struct table_limiter *limiter, const struct rate *rate,
                           uint32_t guess)
{
    struct table *table = table_of(&limiter->base);
    const struct limit_record *record = &table->limits[guess & (table->limit_max - 1)];
    uint32_t name = record->name & (table->limit_max - 1);
    if (table->names[name].hash == name_hash(limiter) && record_holds(record, name, rate))
        return (uint32_t)(record - table->limits);
    name = name_record_for(table, name_hash(limiter));
    return name == NO_RECORD ? NO_RECORD : limit_record_for(table, name, rate);
}

static void release_record(struct table_limiter *limiter)
{
    if (limiter->name && !limiter->has_no_record)
        table_of(&limiter->base)->limit_references[limiter->limit_index]--;
}

/* Gives the limiter this rate and its records. Returns false if records have run out. Needs the
 * common lock, and all the others too if the limiter may be in use. */
static bool bind_records(struct table_limiter *limiter, struct rate rate, uint32_t guess)
{
    struct table *table = table_of(&limiter->base);
    uint32_t record = record_for(limiter, &rate, guess);
    if (record == NO_RECORD)
        return false;
    release_record(limiter);
    table->limit_references[record]++;
    uint64_t kind[] = {algorithm_to_id(rate.algorithm), rate.period_ns};
    limiter->salt = siphash(table->store.hash_key, kind, sizeof kind);
    limiter->rate = rate;
    limiter->generation = table->header->generation;
    limiter->limit_index = record;
    limiter->name = &table->names[table->limits[record].name & (table->limit_max - 1)];
    limiter->has_no_record = false;
    return true;
}

void pk_limiter_move_to_record(struct table_limiter *limiter, uint32_t index)
{
    const struct limit_record *record = &table_of(&limiter->base)->limits[index];
    penstock_limit limit;
    penstock_get_limit(&limiter->base, &limit);
    limit.count = record->count;
    limit.capacity = record->capacity;
    bind_records(limiter, rate_of(&limit), index);
    limiter_publish(&limiter->base, &limit);
}

void pk_limiter_drop_record(struct table_limiter *limiter)
{
    release_record(limiter);
    limiter->has_no_record = true;
    limiter->rate.count = 0;
    limiter->rate.capacity = UINT64_MAX;
}

/* Needs all the locks. */
static penstock_status bind_or_free_records(struct table_limiter *limiter, struct rate rate,
                                            uint32_t guess, penstock_error *error)
{
    struct table *table = table_of(&limiter->base);
    if (bind_records(limiter, rate, guess))
        return PENSTOCK_OK;
    free_unused_records(table);
    if (bind_records(limiter, rate, guess))
        return PENSTOCK_OK;
    return pk_report(
        error, PENSTOCK_FULL, "the store already holds %u limits, the most %s", table->limit_max,
        table->limit_max < LIMITS_MAX ? "for its size; use fewer names and limits, or a larger size"
                                      : "that any can; use fewer names and limits");
}

static penstock_status attach_under_all_locks(struct table_limiter *limiter, penstock_error *error)
{
    struct table *table = table_of(&limiter->base);
    penstock_status status = pk_lock_all(table);
    if (status != PENSTOCK_OK)
        return pk_report_plainly(error, status);
    if (limiter->has_no_record)
        limiter->generation = table->header->generation;
    else
        status = bind_or_free_records(limiter, limiter->rate, limiter->limit_index, error);
    pk_release_all(table);
    return status;
}

static penstock_status attach(penstock_limiter *base, penstock_error *error)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct table *table = table_of(base);
    limiter->rate = rate_of(&base->limit);
    penstock_status status = lock_take(table, &table->header->common_lock);
    if (status != PENSTOCK_OK)
        return pk_report_plainly(error, status);
    bool bound = bind_records(limiter, limiter->rate, NO_RECORD);
    lock_release(table, &table->header->common_lock);
    return bound ? PENSTOCK_OK : attach_under_all_locks(limiter, error);
}

penstock_status pk_table_attach(penstock_limiter *base, penstock_error *error)
{
    penstock_status status = pk_table_open_fallback(base, error);
    if (status == PENSTOCK_OK)
        status = attach(base, error);
    if (status != PENSTOCK_OK)
        penstock_close(base->fallback);
    return status;
}

void pk_table_detach(penstock_limiter *base)
{
    penstock_close(base->fallback);
    release_record((struct table_limiter *)base);
}

penstock_status pk_table_reattach(struct table_limiter *limiter)
{
    return attach_under_all_locks(limiter, NULL);
}

penstock_status pk_table_rebind(struct table_limiter *limiter, const penstock_limit *limit,
                                struct rebinding *rebinding, penstock_error *error)
{
    struct table *table = table_of(&limiter->base);
    struct rate rate = rate_of(limit);
    /* Search under the common lock alone, so that decisions can go on meanwhile. */
    penstock_status status = lock_take(table, &table->header->common_lock);
    if (status != PENSTOCK_OK)
        return pk_report_plainly(error, status);
    uint32_t guess = record_for(limiter, &rate, limiter->limit_index);
    lock_release(table, &table->header->common_lock);

    status = pk_lock_all(table);
    if (status != PENSTOCK_OK)
        return pk_report_plainly(error, status);
    struct rate old = limiter->rate;
    uint32_t old_record =
        limiter->has_no_record ? NO_RECORD : record_for(limiter, &old, limiter->limit_index);
    status = bind_or_free_records(limiter, rate, guess, error);
    if (status == PENSTOCK_OK) {
        limiter_publish(&limiter->base, limit);
        *rebinding = (struct rebinding){
            old, old_record, rate, limiter->limit_index, limiter->name, limiter->generation};
    }
    pk_release_all(table);
    return status;
}

static void remove_if_named(const struct change *change, uint32_t segment, struct slot slot,
                            void *limiter)
{
    if (change->table->names[name_of(change->table, slot.state)].hash == name_hash(limiter))
        pk_slot_remove(change, segment, slot);
}

static penstock_status clear_overflow_states(struct table *table, struct table_limiter *limiter)
{
    penstock_status status = lock_take(table, &table->segments[0].lock);
    if (status != PENSTOCK_OK)
        return status;
    struct change change = change_begin(table, 0);
    status = change_take_common(&change);
    for (uint32_t i = 0;
         status == PENSTOCK_OK && i < min_u64(table->header->limit_count, table->limit_max); i++) {
        struct limit_record *record = &table->limits[i];
        if (table->names[record->name & (table->limit_max - 1)].hash == name_hash(limiter)) {
            pk_chunks_release(&change, 0, &record->overflow);
            change_state(&change, &record->overflow, (struct state){0});
            change_commit(&change);
        }
    }
    change_end(&change);
    lock_release(table, &table->segments[0].lock);
    return status;
}

penstock_status pk_table_clear(penstock_limiter *limiter)
{
    penstock_status status = pk_scan(table_of(limiter), remove_if_named, limiter);
    return status == PENSTOCK_OK
               ? clear_overflow_states(table_of(limiter), (struct table_limiter *)limiter)
               : status;
}
