/*
 * Freeing limit records for a new set of limits, in a table that no other process is using.
 *
 * A record is kept if a wanted limit already has it, or if an open limiter will go on using it. Of
 * the others:
 *
 * - A record with the name, algorithm and period of a wanted limit transfers its keys to that
 *   limit, its successor. A successor that has no record takes this one over. No usage is lost.
 * - The rest are evicted with their keys, as far as is needed. Those whose keys expire soonest go
 *   first. Their bans move to one record and stay in force, since a ban is found by its tag alone.
 *
 * The records are written after the keys. If the process is killed in between, token buckets that
 * were already converted are read at their old rate until they have refilled.
 */
#include <stdlib.h>

#include "base/error.h"
#include "table/encoding.h"
#include "table/file.h"
#include "table/records.h"
#include "table/slots.h"

struct wanted {
    uint64_t name_hash;
    uint32_t algorithm_id; /* a record's may be unknown, so this is what is compared */
    struct rate rate;
    uint32_t record; /* NO_RECORD while it has none */
};

enum record_action {
    RECORD_FREE,
    RECORD_KEPT,
    RECORD_TRANSFERRED, /* its keys go to its successor */
    RECORD_EVICTABLE,   /* it can be evicted, if need be */
    RECORD_EVICTED,
};

struct record_plan {
    enum record_action action;
    const struct wanted *successor;
    uint32_t outgoing_references;
    uint64_t last_expiry_ns; /* of its keys' usage */
    bool has_bans;
};

struct plan {
    struct table *table;
    struct wanted *wanted; /* sorted, and each once */
    size_t wanted_count;
    struct record_plan *records;
    struct record_plan **evictable;
    uint32_t ban_record; /* takes the bans of evicted records */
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
    return compare_words((uint64_t[]){a->name_hash, a->algorithm_id, a->rate.period_ns},
                         (uint64_t[]){b->name_hash, b->algorithm_id, b->rate.period_ns}, 3);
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
    const struct record_plan *a = *(struct record_plan *const *)left,
                             *b = *(struct record_plan *const *)right;
    return compare_words((uint64_t[]){a->last_expiry_ns, a->has_bans},
                         (uint64_t[]){b->last_expiry_ns, b->has_bans}, 2);
}

static struct wanted wanted_for(uint64_t keyless_hash, struct rate rate)
{
    return (struct wanted){tag_for(keyless_hash, 0), algorithm_to_id(rate.algorithm), rate,
                           NO_RECORD};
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
        plan->wanted[i] = wanted_for(hash, rate_of(&limit));
    }
    qsort(plan->wanted, count, sizeof *plan->wanted, compare_limits);
    for (size_t i = 0; i < count; i++)
        if (!i || compare_limits(&plan->wanted[i], &plan->wanted[plan->wanted_count - 1]))
            plan->wanted[plan->wanted_count++] = plan->wanted[i];
    return PENSTOCK_OK;
}

static struct wanted limit_in_record(const struct table *table, uint32_t index)
{
    const struct limit_record *record = &table->limits[index];
    return (struct wanted){
        table->names[record->name & (table->limit_max - 1)].hash,
        record->algorithm_id,
        {.period_ns = record->period_ns, .count = record->count, .capacity = record->capacity},
        index};
}

/* Finds the records that the wanted limits already have. Returns how many more records they need
 * than are free. Needs the common lock. */
static size_t find_records(struct plan *plan)
{
    const struct table *table = plan->table;
    size_t available = 0;
    for (size_t i = 0; i < plan->wanted_count; i++)
        plan->wanted[i].record = NO_RECORD;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        struct wanted held = limit_in_record(table, i);
        struct wanted *same =
            bsearch(&held, plan->wanted, plan->wanted_count, sizeof held, compare_limits);
        bool is_wanted = same && same->record == NO_RECORD;
        plan->records[i].action = !held.rate.period_ns ? RECORD_FREE
                                  : is_wanted          ? RECORD_KEPT
                                                       : RECORD_EVICTABLE;
        if (is_wanted)
            same->record = i;
        available += is_wanted || !held.rate.period_ns;
    }
    return sub_floored(plan->wanted_count, available);
}

/* A wanted limit that can take over a record's keys. One that has no record yet is preferred. */
static struct wanted *choose_successor(const struct plan *plan, const struct wanted *held)
{
    size_t low = 0, high = plan->wanted_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_states(&plan->wanted[middle], held) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    struct wanted *successor = NULL;
    for (; low < plan->wanted_count && !compare_states(&plan->wanted[low], held); low++)
        if (plan->wanted[low].rate.count && (!successor || successor->record != NO_RECORD))
            successor = &plan->wanted[low];
    return successor;
}

static bool is_empty(const struct record_plan *record)
{
    return !record->last_expiry_ns && !record->has_bans;
}

/* Chooses an action for every record. Returns false if not every wanted limit can have a record. */
static bool choose_actions(struct plan *plan)
{
    const struct table *table = plan->table;
    size_t lacking = find_records(plan), evictable_count = 0;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        struct record_plan *record = &plan->records[i];
        if (record->action == RECORD_EVICTABLE &&
            table->limit_references[i] > record->outgoing_references)
            record->action = RECORD_KEPT;
        if (record->action != RECORD_EVICTABLE)
            continue;
        struct wanted held = limit_in_record(table, i), *successor = choose_successor(plan, &held);
        if (!successor) {
            plan->evictable[evictable_count++] = record;
            continue;
        }
        successor->record = successor->record == NO_RECORD ? i : successor->record;
        record->action = RECORD_TRANSFERRED;
        record->successor = successor;
        lacking = sub_floored(lacking, 1);
    }
    if (lacking > evictable_count)
        return false;

    qsort(plan->evictable, evictable_count, sizeof(struct record_plan *), compare_expiries);
    bool moves_bans = false;
    for (size_t i = 0; i < lacking; i++)
        moves_bans =
            moves_bans || plan->evictable[i]->has_bans || plan->evictable[i]->outgoing_references;
    /* One more record is evicted to hold the bans. If there is none, the bans keep their index, and
     * so come under whichever limit gets that record. */
    size_t evicted = min_u64(lacking + moves_bans, evictable_count);
    for (size_t i = 0; i < evictable_count; i++) {
        struct record_plan *record = plan->evictable[i];
        if (i < evicted || (is_empty(record) && !record->outgoing_references))
            record->action = RECORD_EVICTED;
    }
    plan->ban_record =
        evicted > lacking ? (uint32_t)(plan->evictable[lacking] - plan->records) : NO_RECORD;
    return true;
}

static struct record_plan *plan_for(const struct plan *plan, const struct state *state)
{
    return &plan->records[limit_of(plan->table, state) - plan->table->limits];
}

static void note_slot(const struct change *change, uint32_t segment, struct slot slot,
                      void *context)
{
    struct record_plan *record = plan_for(context, slot.state);
    if (is_expired(change->table, &change->table->segments[segment], slot.state))
        pk_slot_remove(change, segment, slot);
    else if (slot.state->ban)
        record->has_bans = true;
    else
        record->last_expiry_ns = max_u64(record->last_expiry_ns, slot.state->until_ns);
}

static void transfer_state(const struct change *change, uint32_t segment, struct state *stored,
                           const struct wanted *successor)
{
    const struct table *table = change->table;
    struct state state = *stored;
    uint64_t now_ns =
        name_time_ns(&table->names[name_of(table, stored)], &table->segments[segment]);
    if (!state.ban)
        pk_state_convert(&state, &successor->rate, limit_of(table, stored)->count, now_ns);
    state.limit = successor->record;
    change_state(change, stored, state);
}

static void move_ban(const struct change *change, struct state *stored, uint32_t record)
{
    struct state state = *stored;
    state.limit = record;
    change->table->name_sizes[name_of(change->table, stored)]--;
    change->table->name_sizes[name_of(change->table, &state)]++;
    change_state(change, stored, state);
}

static void apply_to_slot(const struct change *change, uint32_t segment, struct slot slot,
                          void *context)
{
    const struct plan *plan = context;
    const struct record_plan *record = plan_for(plan, slot.state);
    switch (record->action) {
    case RECORD_TRANSFERRED:
        transfer_state(change, segment, slot.state, record->successor);
        break;
    case RECORD_EVICTED:
        if (!slot.state->ban) {
            count_event(&change->table->segments[segment].evictions);
            pk_slot_remove(change, segment, slot);
        } else if (plan->ban_record != NO_RECORD) {
            move_ban(change, slot.state, plan->ban_record);
        }
        break;
    case RECORD_FREE:
    case RECORD_KEPT:
    case RECORD_EVICTABLE:
        break;
    }
}

static void apply_to_records(const struct plan *plan)
{
    struct table *table = plan->table;
    for (uint32_t i = 0; i < table->limit_max; i++) {
        const struct record_plan *record = &plan->records[i];
        struct limit_record written = table->limits[i];
        if (record->action == RECORD_TRANSFERRED && record->successor->record == i) {
            written.count = record->successor->rate.count;
            written.capacity = record->successor->rate.capacity;
            pk_limit_record_write(table, i, written);
        } else if (record->action == RECORD_TRANSFERRED ||
                   (record->action == RECORD_EVICTED && i != plan->ban_record)) {
            pk_limit_record_write(table, i, (struct limit_record){0});
        }
    }
    pk_names_free_unused(table);
}

/* An outgoing limiter follows its keys. If they were evicted, it is left without a record. */
static void apply_to_limiter(const struct plan *plan, struct table_limiter *limiter)
{
    const struct record_plan *record = &plan->records[limiter->limit_index];
    if (limiter->has_no_record ||
        (record->action != RECORD_TRANSFERRED && record->action != RECORD_EVICTED))
        return;
    struct wanted own = wanted_for(limiter->base.keyless_hash, limiter->rate);
    if (record->action == RECORD_TRANSFERRED && !compare_states(&own, record->successor))
        pk_limiter_move_to_record(limiter, record->successor->record);
    else
        pk_limiter_drop_record(limiter);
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
    size_t lacking = find_records(plan);
    lock_release(table, &table->header->common_lock);
    if (!lacking || !is_only_user(table))
        return PENSTOCK_OK;

    /* This scan only ranks the records, so decisions may go on during it. */
    status = pk_scan(table, note_slot, plan);
    if (status == PENSTOCK_OK)
        status = pk_lock_all(table);
    if (status != PENSTOCK_OK)
        return status;
    for (size_t i = 0; i < outgoing_count; i++) {
        const struct table_limiter *limiter = (struct table_limiter *)outgoing[i];
        plan->records[limiter->limit_index].outgoing_references += !limiter->has_no_record;
    }
    if (is_only_user(table) && choose_actions(plan)) {
        table->header->generation++;
        pk_scan_locked(table, apply_to_slot, plan);
        apply_to_records(plan);
        for (size_t i = 0; i < outgoing_count; i++)
            apply_to_limiter(plan, (struct table_limiter *)outgoing[i]);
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
                        .records = calloc(table->limit_max, sizeof *plan.records),
                        .evictable = calloc(table->limit_max, sizeof(struct record_plan *))};
    bool has_memory = plan.wanted && plan.records && plan.evictable;
    penstock_status status = has_memory ? list_wanted(&plan, limits, count, error)
                                        : pk_report_plainly(error, PENSTOCK_NO_MEMORY);
    if (has_memory && status == PENSTOCK_OK) {
        status = carry_out(&plan, outgoing, outgoing_count);
        if (status != PENSTOCK_OK)
            pk_fail_plainly(error, status);
    }
    free(plan.wanted);
    free(plan.records);
    free(plan.evictable);
    return status;
}
