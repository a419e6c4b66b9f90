/* The table does not count who has a row open, as a process may die without saying so. When rows
 * run out, a process frees those that no slot and none of its own limiters refer to, and raises the
 * epoch. A limiter that then finds its epoch old looks its rows up again. */
#include "store/rows.h"

#include "core/error.h"
#include "store/room.h"
#include "store/use.h"

#define NO_ROW UINT32_MAX

typedef void slot_visitor(const struct change *change, uint32_t segment, struct slot slot,
                          void *context);

/* Visits every key of a segment whose lock is held, as of the store's clock. */
static void visit_segment(struct table *table, uint32_t segment, slot_visitor *visit, void *context)
{
    struct segment *header = &table->segments[segment];
    struct change change = change_begin(table, segment);
    struct column column = column_of(table, segment);
    header->clock_ns = max_u64(header->clock_ns, table_now(table));
    for (uint32_t b = 0; b < column.buckets && header->slots_used; b++) {
        struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            if (bucket->tags[i]) {
                visit(&change, segment, slot_at(bucket, i), context);
                change_commit(&change);
            }
        }
    }
}

/* Visits every key, holding up one segment at a time. */
static penstock_status visit_table(struct table *table, slot_visitor *visit, void *context)
{
    for (uint32_t i = 0; i < table->segment_count; i++) {
        penstock_status status = lock_take(table, &table->segments[i].lock);
        if (status != PENSTOCK_OK)
            return status;
        visit_segment(table, i, visit, context);
        lock_release(&table->segments[i].lock);
    }
    return PENSTOCK_OK;
}

struct row_set {
    uint8_t bits[LIMITS_MAX / 8];
};

static void row_set_add(struct row_set *set, uint32_t row)
{
    set->bits[row / 8] |= (uint8_t)(1 << row % 8);
}

static bool row_set_has(const struct row_set *set, uint32_t row)
{
    return set->bits[row / 8] >> row % 8 & 1;
}

static void mark_limit(const struct change *change, uint32_t segment, struct slot slot, void *used)
{
    if (is_expired(change->table, &change->table->segments[segment], slot.state))
        pk_slot_remove(change, segment, slot);
    else
        row_set_add(used, slot.state->limit);
}

/* Needs all the locks. The order of the writes leaves the table whole at every point. */
static void free_unused_rows(struct table *table)
{
    struct row_set limits = {0}, names = {0};
    for (uint32_t i = 0; i < table->segment_count; i++)
        visit_segment(table, i, mark_limit, &limits);
    table->header->epoch++;
    struct change change = change_begin(table, 0);
    for (uint32_t i = 0; i < table->limit_max; i++) {
        struct limit_row *row = &table->limits[i];
        if (row_set_has(&limits, i) || table->pins[i] ||
            (row->overflow.until_ns && !is_expired(table, table->segments, &row->overflow))) {
            row_set_add(&names, row->name & (table->limit_max - 1));
            continue;
        }
        pk_chunks_release(&change, 0, &row->overflow);
        change_save(&change, row, sizeof *row);
        *row = (struct limit_row){0};
        change_commit(&change);
    }
    for (uint32_t i = 0; i < table->limit_max; i++)
        if (!row_set_has(&names, i))
            table->names[i].hash = 0;
}

/* The row for a name, which is added if it is new. Needs the common lock. */
static uint32_t name_row_for(struct table *table, uint64_t hash)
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
        return NO_ROW;
    table->header->name_count = (uint32_t)max_u64(count, free + 1);
    table->name_sizes[free] = 0;
    table->names[free].time_ns = OFF_CLOCK;
    atomic_signal_fence(memory_order_seq_cst);
    table->names[free].hash = hash;
    return free;
}

static uint32_t limit_row_for(struct table *table, uint32_t name, const struct rate *rate)
{
    uint32_t count = (uint32_t)min_u64(table->header->limit_count, table->limit_max);
    uint32_t free = count;
    for (uint32_t i = count; i-- > 0;) {
        const struct limit_row *row = &table->limits[i];
        if (row->name == name && row->period_ns == rate->period_ns && row->count == rate->count &&
            row->capacity == rate->capacity && row->algorithm == rate->algorithm)
            return i;
        if (!row->period_ns)
            free = i;
    }
    if (free == table->limit_max)
        return NO_ROW;
    table->header->limit_count = (uint32_t)max_u64(count, free + 1);
    table->limits[free] = (struct limit_row){.count = rate->count,
                                             .capacity = rate->capacity,
                                             .name = name,
                                             .algorithm = rate->algorithm};
    atomic_signal_fence(memory_order_seq_cst);
    table->limits[free].period_ns = rate->period_ns;
    return free;
}

static uint64_t name_hash(const struct table_limiter *limiter)
{
    return tag_for(limiter->base.keyless_hash, 0);
}

/* Gives the limiter this rate and its rows, unless those have run out. Needs the common lock, and
 * all the others if the limiter may be in use. */
static bool bind_rows(struct table_limiter *limiter, struct rate rate)
{
    struct table *table = table_of(&limiter->base);
    uint32_t name = name_row_for(table, name_hash(limiter));
    uint32_t limit = name == NO_ROW ? NO_ROW : limit_row_for(table, name, &rate);
    if (limit == NO_ROW)
        return false;
    if (limiter->name)
        table->pins[limiter->limit_row]--;
    table->pins[limit]++;
    uint64_t kind[] = {rate.algorithm, rate.period_ns};
    limiter->salt = siphash(table->store.hash_key, kind, sizeof kind);
    limiter->rate = rate;
    limiter->epoch = table->header->epoch;
    limiter->limit_row = limit;
    limiter->name = &table->names[name];
    return true;
}

/* Needs all the locks. */
static penstock_status bind_or_free_rows(struct table_limiter *limiter, struct rate rate,
                                         penstock_error *error)
{
    struct table *table = table_of(&limiter->base);
    if (bind_rows(limiter, rate))
        return PENSTOCK_OK;
    free_unused_rows(table);
    if (bind_rows(limiter, rate))
        return PENSTOCK_OK;
    return pk_fail(
        error, PENSTOCK_FULL, "the store already holds %u limits, the most %s", table->limit_max,
        table->limit_max < LIMITS_MAX ? "for its size; use fewer names and limits, or a larger size"
                                      : "that any can; use fewer names and limits");
}

static penstock_status attach_under_all_locks(struct table_limiter *limiter, penstock_error *error)
{
    struct table *table = table_of(&limiter->base);
    penstock_status status = pk_lock_all(table);
    if (status != PENSTOCK_OK)
        return pk_fail_plainly(error, status);
    status = bind_or_free_rows(limiter, limiter->rate, error);
    pk_release_all(table);
    return status;
}

penstock_status pk_table_attach(penstock_limiter *base, penstock_error *error)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct table *table = table_of(base);
    limiter->rate = rate_of(&base->limit);
    penstock_status status = lock_take(table, &table->header->common_lock);
    if (status != PENSTOCK_OK)
        return pk_fail_plainly(error, status);
    bool bound = bind_rows(limiter, limiter->rate);
    lock_release(&table->header->common_lock);
    return bound ? PENSTOCK_OK : attach_under_all_locks(limiter, error);
}

void pk_table_detach(penstock_limiter *base)
{
    table_of(base)->pins[((struct table_limiter *)base)->limit_row]--;
}

penstock_status pk_table_reattach(struct table_limiter *limiter)
{
    return attach_under_all_locks(limiter, NULL);
}

struct conversion {
    const struct table_limiter *limiter;
    uint32_t from, to;
    uint64_t epoch;
};

/* A bucket refills at the rate of the limit that wrote it, so a new rate has to be written in. */
static void convert_bucket(const struct change *change, uint32_t segment, struct slot slot,
                           void *context)
{
    const struct conversion *conversion = context;
    const struct table_limiter *limiter = conversion->limiter;
    if (slot.state->limit != conversion->from || slot.state->ban ||
        limiter->limit_row != conversion->to || change->table->header->epoch != conversion->epoch)
        return;
    struct use use;
    pk_use_read(&use, limiter, slot.state,
                horizon_of(limiter->name, &change->table->segments[segment]));
    pk_use_rewrite((struct pen){change, limiter, segment, slot.state}, &use);
}

static bool changes_refill(const struct rate *from, const struct rate *to)
{
    return from->algorithm == PENSTOCK_TOKEN_BUCKET && to->algorithm == PENSTOCK_TOKEN_BUCKET &&
           from->period_ns == to->period_ns && from->count != to->count && to->count > 0;
}

penstock_status pk_table_change(penstock_limiter *base, const penstock_limit *limit,
                                int64_t time_ns, penstock_error *error)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct table *table = table_of(base);
    struct rate rate = rate_of(limit);
    penstock_status status = pk_lock_all(table);
    if (status != PENSTOCK_OK)
        return pk_fail_plainly(error, status);
    struct rate old = limiter->rate;
    status = bind_or_free_rows(limiter, rate, error);
    if (status != PENSTOCK_OK) {
        pk_release_all(table);
        return status;
    }
    limiter_publish(base, limit);
    if (time_ns != PENSTOCK_NOW)
        name_advance(limiter->name, (uint64_t)time_ns);
    struct conversion conversion = {limiter, NO_ROW, limiter->limit_row, limiter->epoch};
    if (changes_refill(&old, &rate))
        conversion.from = limit_row_for(table, (uint32_t)(limiter->name - table->names), &old);
    pk_release_all(table);

    /* A key that this misses is converted at its next take. */
    if (conversion.from != NO_ROW)
        visit_table(table, convert_bucket, &conversion);
    return PENSTOCK_OK;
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
        struct limit_row *row = &table->limits[i];
        if (table->names[row->name & (table->limit_max - 1)].hash == name_hash(limiter)) {
            pk_chunks_release(&change, 0, &row->overflow);
            change_state(&change, &row->overflow, (struct state){0});
            change_commit(&change);
        }
    }
    change_end(&change);
    lock_release(&table->segments[0].lock);
    return status;
}

penstock_status pk_table_clear(penstock_limiter *limiter)
{
    penstock_status status = visit_table(table_of(limiter), remove_if_named, limiter);
    return status == PENSTOCK_OK
               ? clear_overflow_states(table_of(limiter), (struct table_limiter *)limiter)
               : status;
}
