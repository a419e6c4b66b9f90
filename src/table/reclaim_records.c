/*
 * Freeing limit records for a new set of limits, in a table that no other process is using.
 *
 * A record is kept if it is a meter's, if a wanted limit already has it, or if an open limiter will
 * go on using it. Of the others:
 *
 * - A record with the name, algorithm and period of a wanted limit transfers its keys to that
 *   limit, its successor. A successor that has no record takes this one over. No usage is lost.
 * - The rest are evicted with their keys, as far as is needed. Those whose keys expire soonest go
 *   first. Their bans move to one record and stay in force, since a ban is found by its tag alone.
 *
 * The records are written after the keys. If the process is killed in between, token buckets that
 * were already converted are read at their old rate until they have refilled.
 */
#include "table/limiter.h"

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

struct record_fate {
    enum record_action action;
    const struct wanted *successor;
    uint32_t outgoing_references;
    uint64_t last_expiry_ns; /* of its keys' usage */
    bool has_bans;
};

struct handover {
    penstock_store *store;
    struct table *table;
    uint32_t record_count;
    struct wanted *wanted; /* sorted, and each once */
    size_t wanted_count;
    struct record_fate *records;
    struct record_fate **evictable;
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
    const struct record_fate *a = *(struct record_fate *const *)left,
                             *b = *(struct record_fate *const *)right;
    return compare_words((uint64_t[]){a->last_expiry_ns, a->has_bans},
                         (uint64_t[]){b->last_expiry_ns, b->has_bans}, 2);
}

static struct wanted wanted_for(uint64_t keyless_hash, struct rate rate)
{
    return (struct wanted){tag_for(keyless_hash, 0), rate_stored_id(&rate), rate, NO_RECORD};
}

static bool list_wanted(struct handover *handover, const penstock_named_limit *limits, size_t count,
                        penstock_error *error)
{
    for (size_t i = 0; i < count; i++) {
        penstock_limit limit;
        if (penstock_limit_parse(limits[i].limit, &limit, error) != PENSTOCK_OK)
            return false;
        uint64_t hash = siphash(store_name_key(handover->store, limits[i].name), "", 0);
        handover->wanted[i] = wanted_for(hash, rate_of(&limit));
    }
    qsort(handover->wanted, count, sizeof *handover->wanted, compare_limits);
    for (size_t i = 0; i < count; i++)
        if (!i ||
            compare_limits(&handover->wanted[i], &handover->wanted[handover->wanted_count - 1]))
            handover->wanted[handover->wanted_count++] = handover->wanted[i];
    return true;
}

static struct wanted limit_in_record(const struct table *table, uint32_t index)
{
    const struct limit_record *record = limit_at(table, index);
    return (struct wanted){
        name_at(table, record->name)->hash,
        record->algorithm_id,
        {.period_ns = record->period_ns, .count = record->count, .capacity = record->capacity},
        index};
}

/* Finds the records that the wanted limits already have. Returns how many more records they need
 * than are free. Needs the common lock. */
static size_t find_records(struct handover *handover)
{
    const struct table *table = handover->table;
    size_t available = 0;
    handover->record_count = pk_record_capacity(table);
    for (size_t i = 0; i < handover->wanted_count; i++)
        handover->wanted[i].record = NO_RECORD;
    for (uint32_t i = 0; i < handover->record_count; i++) {
        struct wanted held = limit_in_record(table, i);
        struct wanted *same =
            bsearch(&held, handover->wanted, handover->wanted_count, sizeof held, compare_limits);
        bool is_wanted = same && same->record == NO_RECORD;
        handover->records[i].action = !held.rate.period_ns ? RECORD_FREE
                                      : is_wanted || record_is_of_meter(limit_at(table, i))
                                          ? RECORD_KEPT
                                          : RECORD_EVICTABLE;
        if (is_wanted)
            same->record = i;
        available += is_wanted || !held.rate.period_ns;
    }
    return sub_floored(handover->wanted_count, available);
}

/* A wanted limit that can take over a record's keys. One that has no record yet is preferred. */
static struct wanted *choose_successor(const struct handover *handover, const struct wanted *held)
{
    size_t low = 0, high = handover->wanted_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_states(&handover->wanted[middle], held) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    struct wanted *successor = NULL;
    for (; low < handover->wanted_count && !compare_states(&handover->wanted[low], held); low++)
        if (handover->wanted[low].rate.count && (!successor || successor->record != NO_RECORD))
            successor = &handover->wanted[low];
    return successor;
}

static bool is_empty(const struct record_fate *record)
{
    return !record->last_expiry_ns && !record->has_bans;
}

/* Chooses an action for every record. Returns false if not every wanted limit can have a record. */
static bool choose_actions(struct handover *handover)
{
    const struct table *table = handover->table;
    size_t lacking = find_records(handover), evictable_count = 0;
    for (uint32_t i = 0; i < handover->record_count; i++) {
        struct record_fate *record = &handover->records[i];
        if (record->action == RECORD_EVICTABLE &&
            table->limit_references[i] > record->outgoing_references)
            record->action = RECORD_KEPT;
        if (record->action != RECORD_EVICTABLE)
            continue;
        struct wanted held = limit_in_record(table, i),
                      *successor = choose_successor(handover, &held);
        if (!successor) {
            handover->evictable[evictable_count++] = record;
            continue;
        }
        successor->record = successor->record == NO_RECORD ? i : successor->record;
        record->action = RECORD_TRANSFERRED;
        record->successor = successor;
        lacking = sub_floored(lacking, 1);
    }
    if (lacking > evictable_count)
        return false;

    qsort(handover->evictable, evictable_count, sizeof(struct record_fate *), compare_expiries);
    bool moves_bans = false;
    for (size_t i = 0; i < lacking; i++)
        moves_bans = moves_bans || handover->evictable[i]->has_bans ||
                     handover->evictable[i]->outgoing_references;
    /* One more record is evicted to hold the bans. If there is none, the bans keep their index, and
     * so come under whichever limit gets that record. */
    size_t evicted = min_u64(lacking + moves_bans, evictable_count);
    for (size_t i = 0; i < evictable_count; i++) {
        struct record_fate *record = handover->evictable[i];
        if (i < evicted || (is_empty(record) && !record->outgoing_references))
            record->action = RECORD_EVICTED;
    }
    handover->ban_record = evicted > lacking
                               ? (uint32_t)(handover->evictable[lacking] - handover->records)
                               : NO_RECORD;
    return true;
}

static void note_slot(const struct change *change, struct state *slot, void *context)
{
    struct record_fate *record = &((struct handover *)context)->records[slot->limit];
    if (is_expired(change->table, slot))
        pk_slot_remove(change, slot);
    else if (slot_kind(slot) != SLOT_USAGE)
        record->has_bans = true;
    else
        record->last_expiry_ns = max_u64(record->last_expiry_ns, slot->until_ns);
}

static void transfer_state(const struct change *change, struct state *slot,
                           const struct wanted *successor)
{
    const struct table *table = change->table;
    uint32_t stripe = stripe_for(table, slot_tag(slot));
    struct usage usage;
    if (slot_kind(slot) == SLOT_USAGE &&
        pk_algorithm_traits(successor->algorithm_id)->state_depends_on_count) {
        pk_state_read(&usage, table, &successor->rate, slot,
                      state_time_ns(table, &table->stripes[stripe], slot));
        pk_state_rewrite((struct state_writer){change, stripe, successor->record, slot}, &usage);
    } else {
        change_save(change, slot, sizeof *slot);
        slot->limit = successor->record;
    }
}

static void move_ban(const struct change *change, struct state *slot, uint32_t record)
{
    count_units(change->table, slot, SLOT_BAN, -1);
    change_save(change, slot, sizeof *slot);
    slot->limit = record;
    count_units(change->table, slot, SLOT_BAN, 1);
}

static void apply_to_slot(const struct change *change, struct state *slot, void *context)
{
    const struct handover *handover = context;
    const struct record_fate *record = &handover->records[slot->limit];
    if (record->action == RECORD_TRANSFERRED) {
        transfer_state(change, slot, record->successor);
    } else if (record->action == RECORD_EVICTED && slot_kind(slot) != SLOT_BAN) {
        count_event(&change->table->stripes[stripe_for(change->table, slot_tag(slot))].evictions);
        pk_slot_remove(change, slot);
    } else if (record->action == RECORD_EVICTED && handover->ban_record != NO_RECORD) {
        move_ban(change, slot, handover->ban_record);
    }
}

static void apply_to_records(const struct change *common, const struct handover *handover)
{
    for (uint32_t i = 0; i < handover->record_count; i++) {
        const struct record_fate *record = &handover->records[i];
        struct limit_record written = *limit_at(handover->table, i);
        if (record->action == RECORD_TRANSFERRED && record->successor->record == i) {
            written.count = record->successor->rate.count;
            written.capacity = record->successor->rate.capacity;
            pk_limit_record_write(common, i, written);
        } else if (record->action == RECORD_TRANSFERRED ||
                   (record->action == RECORD_EVICTED && i != handover->ban_record)) {
            pk_limit_record_write(common, i, (struct limit_record){0});
        }
    }
    pk_names_free_unused(handover->table);
}

/* An outgoing limiter follows its keys. If they were evicted, it is left without a record. */
static void apply_to_limiter(const struct change *common, const struct handover *handover,
                             struct table_limiter *limiter)
{
    const struct record_fate *record = &handover->records[limiter->limit_index];
    if (limiter->has_no_record || limiter->table != handover->table ||
        (record->action != RECORD_TRANSFERRED && record->action != RECORD_EVICTED))
        return;
    struct wanted own = wanted_for(limiter->base.keyless_hash, limiter->rate);
    if (record->action == RECORD_TRANSFERRED && !compare_states(&own, record->successor))
        pk_limiter_move_to_record(common, limiter, record->successor->record);
    else
        pk_limiter_drop_record(limiter);
}

static bool carry_out(struct handover *handover, penstock_limiter *const *outgoing,
                      size_t outgoing_count)
{
    struct table *table = handover->table;
    struct change common;
    if (!change_begin_common(&(struct change){.table = table}, &common))
        return false;
    size_t lacking = find_records(handover);
    change_end_common(&common);
    if (!lacking || pk_table_has_other_owners(table))
        return true;

    /* This scan only ranks the records, so decisions may go on during it. */
    if (!pk_scan(table, note_slot, handover) || !pk_begin_exclusive(table, &common))
        return false;
    for (size_t i = 0; i < outgoing_count; i++) {
        const struct table_limiter *limiter = (struct table_limiter *)outgoing[i];
        handover->records[limiter->limit_index].outgoing_references +=
            !limiter->has_no_record && limiter->table == table;
    }
    if (!pk_table_has_other_owners(table) && choose_actions(handover)) {
        table->header->generation++;
        pk_scan_locked(table, apply_to_slot, handover);
        apply_to_records(&common, handover);
        for (size_t i = 0; i < outgoing_count; i++)
            apply_to_limiter(&common, handover, (struct table_limiter *)outgoing[i]);
    }
    pk_end_exclusive(&common);
    return true;
}

bool pk_table_make_room(penstock_store *store, const penstock_named_limit *limits, size_t count,
                        penstock_limiter *const *outgoing, size_t outgoing_count,
                        penstock_error *error)
{
    struct handover handover = {.store = store,
                                .table = ((struct table_store *)store)->table,
                                .wanted = calloc(count, sizeof *handover.wanted),
                                .records = calloc(LIMITS_MAX, sizeof *handover.records),
                                .evictable = calloc(LIMITS_MAX, sizeof(struct record_fate *))};
    bool ok = ((handover.wanted && handover.records && handover.evictable) ||
               pk_fail_plainly(error, PENSTOCK_NO_MEMORY)) &&
              list_wanted(&handover, limits, count, error) &&
              (carry_out(&handover, outgoing, outgoing_count) ||
               pk_fail_plainly(error, PENSTOCK_UNAVAILABLE));
    free(handover.wanted);
    free(handover.records);
    free(handover.evictable);
    return ok;
}
