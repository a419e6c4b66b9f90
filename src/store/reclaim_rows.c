/*
 * Making rows free for a new set of limits, in a table that no other process is using.
 *
 * A row that a wanted limit already has is kept, and so is one that an open limiter will go on
 * using. Of the others:
 *
 * - A row with the name, algorithm and period of a wanted limit hands its keys to that limit, which
 *   takes the row over if it has none. No use is lost.
 * - The rest are freed as far as need be, first those whose keys expire soonest. Their keys are
 *   evicted. A ban is found by its tag alone, so their bans move to one row and stay in force.
 *
 * The rows are written after the keys. If the process is killed in between, the buckets that were
 * already converted are read at their old rate until they have refilled.
 */
#include <stdlib.h>

#include "base/error.h"
#include "store/file.h"
#include "store/room.h"
#include "store/rows.h"
#include "store/scan.h"
#include "store/use.h"

struct wanted {
    uint64_t name_hash;
    struct rate rate;
    uint32_t row; /* NO_ROW while it has none */
};

enum row_fate {
    ROW_FREE,
    ROW_KEPT,
    ROW_INHERITED, /* its keys go to its heir */
    ROW_SPARE,     /* it can be evicted, if need be */
    ROW_EVICTED,
};

struct row_plan {
    enum row_fate fate;
    const struct wanted *heir;
    uint32_t outgoing_pins;
    uint64_t last_expiry_ns; /* of its keys' use */
    bool has_bans;
};

struct plan {
    struct table *table;
    struct wanted *wanted; /* sorted, and each once */
    size_t wanted_count;
    struct row_plan *rows;
    struct row_plan **spares;
    uint32_t ban_row; /* takes the bans of evicted rows */
};

static int compare_words(const uint64_t *a, const uint64_t *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

/* Limits that compare equal here share their keys' state. */
static int compare_states(const struct wanted *a, const struct wanted *b)
{
    return compare_words((uint64_t[]){a->name_hash, a->rate.algorithm, a->rate.period_ns},
                         (uint64_t[]){b->name_hash, b->rate.algorithm, b->rate.period_ns}, 3);
}

static int compare_limits(const void *left, const void *right)
{
    const struct wanted *a = left, *b = right;
    int order = compare_states(a, b);
    return order ? order
                 : compare_words((uint64_t[]){a->rate.count, a->rate.capacity},
                                 (uint64_t[]){b->rate.count, b->rate.capacity}, 2);
}

static int compare_expiries(const void *left, const void *right)
{
    const struct row_plan *a = *(struct row_plan *const *)left,
                          *b = *(struct row_plan *const *)right;
    return compare_words((uint64_t[]){a->last_expiry_ns, a->has_bans},
                         (uint64_t[]){b->last_expiry_ns, b->has_bans}, 2);
}

static penstock_status list_wanted(struct plan *plan, const penstock_named_limit *limits,
                                   size_t count, penstock_error *error)
{
    for (size_t i = 0; i < count; i++) {
        penstock_limit limit;
        penstock_status status = penstock_limit_parse(limits[i].limit, &limit, error);
        if (status != PENSTOCK_OK)
            return status;
        uint64_t hash = siphash(store_name_key(&plan->table->store, limits[i].name), "", 0);
        plan->wanted[i] = (struct wanted){tag_for(hash, 0), rate_of(&limit), NO_ROW};
    }
    qsort(plan->wanted, count, sizeof *plan->wanted, compare_limits);
    for (size_t i = 0; i < count; i++)
        if (!i || compare_limits(&plan->wanted[i], &plan->wanted[plan->wanted_count - 1]))
            plan->wanted[plan->wanted_count++] = plan->wanted[i];
    return PENSTOCK_OK;
}

static struct wanted limit_in_row(const struct table *table, uint32_t index)
{
    const struct limit_row *row = &table->limits[index];
    return (struct wanted){table->names[row->name & (table->limit_max - 1)].hash,
                           {.algorithm = (penstock_algorithm)row->algorithm,
                            .period_ns = row->period_ns,
                            .count = row->count,
                            .capacity = row->capacity},
                           index};
}

/* Finds the rows that the wanted limits have. Returns how many more rows they need than are free.
 * Needs the common lock. */
static size_t find_rows(struct plan *plan)
{
    const struct table *table = plan->table;
    size_t available = 0;
    for (size_t i = 0; i < plan->wanted_count; i++)
        plan->wanted[i].row = NO_ROW;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        struct wanted held = limit_in_row(table, i);
        struct wanted *same =
            bsearch(&held, plan->wanted, plan->wanted_count, sizeof held, compare_limits);
        bool is_wanted = same && same->row == NO_ROW;
        plan->rows[i].fate = !held.rate.period_ns ? ROW_FREE : is_wanted ? ROW_KEPT : ROW_SPARE;
        if (is_wanted)
            same->row = i;
        available += is_wanted || !held.rate.period_ns;
    }
    return sub_floored(plan->wanted_count, available);
}

/* A wanted limit that can take a row's keys: one that lacks a row, if there is one. */
static struct wanted *choose_heir(const struct plan *plan, const struct wanted *held)
{
    size_t low = 0, high = plan->wanted_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_states(&plan->wanted[middle], held) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    struct wanted *heir = NULL;
    for (; low < plan->wanted_count && !compare_states(&plan->wanted[low], held); low++)
        if (plan->wanted[low].rate.count && (!heir || heir->row != NO_ROW))
            heir = &plan->wanted[low];
    return heir;
}

static bool is_empty(const struct row_plan *row)
{
    return !row->last_expiry_ns && !row->has_bans;
}

/* Gives every row its fate. False if the wanted limits cannot all have one. */
static bool decide_fates(struct plan *plan)
{
    const struct table *table = plan->table;
    size_t lacking = find_rows(plan), spare_count = 0;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        struct row_plan *row = &plan->rows[i];
        if (row->fate == ROW_SPARE && table->pins[i] > row->outgoing_pins)
            row->fate = ROW_KEPT;
        if (row->fate != ROW_SPARE)
            continue;
        struct wanted held = limit_in_row(table, i), *heir = choose_heir(plan, &held);
        if (!heir) {
            plan->spares[spare_count++] = row;
            continue;
        }
        heir->row = heir->row == NO_ROW ? i : heir->row;
        row->fate = ROW_INHERITED;
        row->heir = heir;
        lacking = sub_floored(lacking, 1);
    }
    if (lacking > spare_count)
        return false;

    qsort(plan->spares, spare_count, sizeof(struct row_plan *), compare_expiries);
    bool moves_bans = false;
    for (size_t i = 0; i < lacking; i++)
        moves_bans = moves_bans || plan->spares[i]->has_bans || plan->spares[i]->outgoing_pins;
    /* One more row is evicted to hold them. Without one they stay, under whatever takes their row.
     */
    size_t evicted = min_u64(lacking + moves_bans, spare_count);
    for (size_t i = 0; i < spare_count; i++) {
        struct row_plan *row = plan->spares[i];
        if (i < evicted || (is_empty(row) && !row->outgoing_pins))
            row->fate = ROW_EVICTED;
    }
    plan->ban_row = evicted > lacking ? (uint32_t)(plan->spares[lacking] - plan->rows) : NO_ROW;
    return true;
}

static struct row_plan *plan_for(const struct plan *plan, const struct state *state)
{
    return &plan->rows[limit_of(plan->table, state) - plan->table->limits];
}

static void survey_slot(const struct change *change, uint32_t segment, struct slot slot,
                        void *context)
{
    struct row_plan *row = plan_for(context, slot.state);
    if (is_expired(change->table, &change->table->segments[segment], slot.state))
        pk_slot_remove(change, segment, slot);
    else if (slot.state->ban)
        row->has_bans = true;
    else
        row->last_expiry_ns = max_u64(row->last_expiry_ns, slot.state->until_ns);
}

static void hand_to_heir(const struct change *change, uint32_t segment, struct state *stored,
                         const struct wanted *heir)
{
    const struct table *table = change->table;
    struct state state = *stored;
    if (!state.ban && heir->rate.algorithm == PENSTOCK_TOKEN_BUCKET) {
        uint64_t now = horizon_of(&table->names[name_of(table, stored)], &table->segments[segment]);
        struct token_bucket bucket = token_bucket_convert(&heir->rate, bucket_in(state), now,
                                                          limit_of(table, stored)->count);
        state.until_ns = bucket.full_ns;
        state.value = bucket.excess;
    }
    state.limit = heir->row;
    change_state(change, stored, state);
}

static void move_ban(const struct change *change, struct state *stored, uint32_t row)
{
    struct state state = *stored;
    state.limit = row;
    change->table->name_sizes[name_of(change->table, stored)]--;
    change->table->name_sizes[name_of(change->table, &state)]++;
    change_state(change, stored, state);
}

static void settle_slot(const struct change *change, uint32_t segment, struct slot slot,
                        void *context)
{
    const struct plan *plan = context;
    const struct row_plan *row = plan_for(plan, slot.state);
    if (row->fate == ROW_INHERITED) {
        hand_to_heir(change, segment, slot.state, row->heir);
    } else if (row->fate == ROW_EVICTED && !slot.state->ban) {
        count_event(&change->table->segments[segment].evictions);
        pk_slot_remove(change, segment, slot);
    } else if (row->fate == ROW_EVICTED && plan->ban_row != NO_ROW) {
        move_ban(change, slot.state, plan->ban_row);
    }
}

static void settle_rows(const struct plan *plan)
{
    struct table *table = plan->table;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        const struct row_plan *row = &plan->rows[i];
        struct limit_row written = table->limits[i];
        if (row->fate == ROW_INHERITED && row->heir->row == i) {
            written.count = row->heir->rate.count;
            written.capacity = row->heir->rate.capacity;
            pk_row_write(table, i, written);
        } else if (row->fate == ROW_INHERITED || (row->fate == ROW_EVICTED && i != plan->ban_row)) {
            pk_row_write(table, i, (struct limit_row){0});
        }
    }
    pk_names_free_unused(table);
}

/* An outgoing limiter follows its keys. If they were evicted, it is left without a row. */
static void settle_limiter(const struct plan *plan, struct table_limiter *limiter)
{
    const struct row_plan *row = &plan->rows[limiter->limit_row];
    if (limiter->has_no_row || (row->fate != ROW_INHERITED && row->fate != ROW_EVICTED))
        return;
    struct wanted own = {tag_for(limiter->base.keyless_hash, 0), limiter->rate, NO_ROW};
    if (row->fate == ROW_INHERITED && !compare_states(&own, row->heir))
        pk_limiter_move_to_row(limiter, row->heir->row);
    else
        pk_limiter_lose_row(limiter);
}

static bool is_only_user(const struct table *table)
{
    return !is_in_file(table) || !pk_file_has_other_users((const struct file_table *)table);
}

static penstock_status carry_out(struct plan *plan, penstock_limiter *const *outgoing,
                                 size_t outgoing_count)
{
    struct table *table = plan->table;
    penstock_status status = lock_take(table, &table->header->common_lock);
    if (status != PENSTOCK_OK)
        return status;
    size_t lacking = find_rows(plan);
    lock_release(table, &table->header->common_lock);
    if (!lacking || !is_only_user(table))
        return PENSTOCK_OK;

    /* The survey only ranks the rows, so decisions may go on during it. */
    status = pk_scan(table, survey_slot, plan);
    if (status == PENSTOCK_OK)
        status = pk_lock_all(table);
    if (status != PENSTOCK_OK)
        return status;
    for (size_t i = 0; i < outgoing_count; i++) {
        const struct table_limiter *limiter = (struct table_limiter *)outgoing[i];
        plan->rows[limiter->limit_row].outgoing_pins += !limiter->has_no_row;
    }
    if (is_only_user(table) && decide_fates(plan)) {
        table->header->epoch++;
        pk_scan_locked(table, settle_slot, plan);
        settle_rows(plan);
        for (size_t i = 0; i < outgoing_count; i++)
            settle_limiter(plan, (struct table_limiter *)outgoing[i]);
    }
    pk_release_all(table);
    return PENSTOCK_OK;
}

penstock_status pk_table_make_room(penstock_store *store, const penstock_named_limit *limits,
                                   size_t count, penstock_limiter *const *outgoing,
                                   size_t outgoing_count, penstock_error *error)
{
    struct table *table = (struct table *)store;
    struct plan plan = {.table = table,
                        .wanted = calloc(count, sizeof *plan.wanted),
                        .rows = calloc(table->limit_max, sizeof *plan.rows),
                        .spares = calloc(table->limit_max, sizeof(struct row_plan *))};
    penstock_status status = plan.wanted && plan.rows && plan.spares
                                 ? list_wanted(&plan, limits, count, error)
                                 : pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    if (status == PENSTOCK_OK) {
        status = carry_out(&plan, outgoing, outgoing_count);
        if (status != PENSTOCK_OK)
            pk_fail_plainly(error, status);
    }
    free(plan.wanted);
    free(plan.rows);
    free(plan.spares);
    return status;
}
