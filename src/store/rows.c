/* The table does not count who has a row open, as a process may die without saying so. When rows
 * run out, a process frees those that no slot and none of its own limiters refer to, and raises the
 * epoch. A limiter that then finds its epoch old looks its rows up again. */
#include "store/rows.h"

#include "base/error.h"
#include "store/chunks.h"
#include "store/room.h"
#include "store/scan.h"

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

void pk_row_write(struct table *table, uint32_t index, struct limit_row to)
{
    struct limit_row *row = &table->limits[index];
    struct change change = change_begin(table, 0);
    pk_chunks_release(&change, 0, &row->overflow);
    change_save(&change, row, sizeof *row);
    to.overflow = (struct state){0};
    *row = to;
    change_commit(&change);
}

void pk_names_free_unused(struct table *table)
{
    struct row_set names = {0};
    for (uint32_t i = 0; i < table->limit_max; i++)
        if (table->limits[i].period_ns)
            row_set_add(&names, table->limits[i].name & (table->limit_max - 1));
    for (uint32_t i = 0; i < table->limit_max; i++)
        if (!row_set_has(&names, i))
            table->names[i].hash = 0;
}

/* Needs all the locks. The order of the writes leaves the table whole at every point. */
static void free_unused_rows(struct table *table)
{
    struct row_set limits = {0};
    pk_scan_locked(table, mark_limit, &limits);
    table->header->epoch++;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        const struct state *overflow = &table->limits[i].overflow;
        if (!row_set_has(&limits, i) && !table->pins[i] &&
            (!overflow->until_ns || is_expired(table, table->segments, overflow)))
            pk_row_write(table, i, (struct limit_row){0});
    }
    pk_names_free_unused(table);
}

static bool row_holds(const struct limit_row *row, uint32_t name, const struct rate *rate)
{
    return row->name == name && row->period_ns == rate->period_ns && row->count == rate->count &&
           row->capacity == rate->capacity && row->algorithm == rate->algorithm;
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
        if (row_holds(row, name, rate))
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

/* The row for a rate under the limiter's name, or NO_ROW if rows have run out. Needs the common
 * lock. `guess` is a row that spares the search if it is right. */
static uint32_t row_for(const struct table_limiter *limiter, const struct rate *rate,
                        uint32_t guess)
{
    struct table *table = table_of(&limiter->base);
    const struct limit_row *row = &table->limits[guess & (table->limit_max - 1)];
    uint32_t name = row->name & (table->limit_max - 1);
    if (table->names[name].hash == name_hash(limiter) && row_holds(row, name, rate))
        return (uint32_t)(row - table->limits);
    name = name_row_for(table, name_hash(limiter));
    return name == NO_ROW ? NO_ROW : limit_row_for(table, name, rate);
}

static void unpin(struct table_limiter *limiter)
{
    if (limiter->name && !limiter->has_no_row)
        table_of(&limiter->base)->pins[limiter->limit_row]--;
}

/* Gives the limiter this rate and its rows, unless those have run out. Needs the common lock, and
 * all the others if the limiter may be in use. */
static bool bind_rows(struct table_limiter *limiter, struct rate rate, uint32_t guess)
{
    struct table *table = table_of(&limiter->base);
    uint32_t row = row_for(limiter, &rate, guess);
    if (row == NO_ROW)
        return false;
    unpin(limiter);
    table->pins[row]++;
    uint64_t kind[] = {rate.algorithm, rate.period_ns};
    limiter->salt = siphash(table->store.hash_key, kind, sizeof kind);
    limiter->rate = rate;
    limiter->epoch = table->header->epoch;
    limiter->limit_row = row;
    limiter->name = &table->names[table->limits[row].name & (table->limit_max - 1)];
    limiter->has_no_row = false;
    return true;
}

void pk_limiter_move_to_row(struct table_limiter *limiter, uint32_t index)
{
    const struct limit_row *row = &table_of(&limiter->base)->limits[index];
    penstock_limit limit;
    penstock_get_limit(&limiter->base, &limit);
    limit.count = row->count;
    limit.capacity = row->capacity;
    bind_rows(limiter, rate_of(&limit), index);
    limiter_publish(&limiter->base, &limit);
}

void pk_limiter_lose_row(struct table_limiter *limiter)
{
    unpin(limiter);
    limiter->has_no_row = true;
    limiter->rate.count = 0;
    limiter->rate.capacity = UINT64_MAX;
}

/* Needs all the locks. */
static penstock_status bind_or_free_rows(struct table_limiter *limiter, struct rate rate,
                                         uint32_t guess, penstock_error *error)
{
    struct table *table = table_of(&limiter->base);
    if (bind_rows(limiter, rate, guess))
        return PENSTOCK_OK;
    free_unused_rows(table);
    if (bind_rows(limiter, rate, guess))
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
    if (limiter->has_no_row)
        limiter->epoch = table->header->epoch;
    else
        status = bind_or_free_rows(limiter, limiter->rate, limiter->limit_row, error);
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
    bool bound = bind_rows(limiter, limiter->rate, NO_ROW);
    lock_release(table, &table->header->common_lock);
    return bound ? PENSTOCK_OK : attach_under_all_locks(limiter, error);
}

void pk_table_detach(penstock_limiter *base)
{
    unpin((struct table_limiter *)base);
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
    /* The search for the row holds up no decision. */
    penstock_status status = lock_take(table, &table->header->common_lock);
    if (status != PENSTOCK_OK)
        return pk_fail_plainly(error, status);
    uint32_t guess = row_for(limiter, &rate, limiter->limit_row);
    lock_release(table, &table->header->common_lock);

    status = pk_lock_all(table);
    if (status != PENSTOCK_OK)
        return pk_fail_plainly(error, status);
    struct rate old = limiter->rate;
    uint32_t old_row = limiter->has_no_row ? NO_ROW : row_for(limiter, &old, limiter->limit_row);
    status = bind_or_free_rows(limiter, rate, guess, error);
    if (status == PENSTOCK_OK) {
        limiter_publish(&limiter->base, limit);
        *rebinding = (struct rebinding){old,           old_row,       rate, limiter->limit_row,
                                        limiter->name, limiter->epoch};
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
        struct limit_row *row = &table->limits[i];
        if (table->names[row->name & (table->limit_max - 1)].hash == name_hash(limiter)) {
            pk_chunks_release(&change, 0, &row->overflow);
            change_state(&change, &row->overflow, (struct state){0});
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
