/*
 * The records of names and limits, and what changes all limiters at once.
 *
 * The table does not count a record's users, because a process may die without saying so. When
 * records run out, a process frees those that no slot and none of its own limiters refer to, and
 * changes the generation. A limiter that finds its generation out of date is bound again. That is
 * also how it learns of a step of the wall clock, and of another table.
 */
#include <inttypes.h>

#include "table/limiter.h"

enum {
    STEP_MIN_NS = 20000000, /* less than this is noise in reading the two clocks */
};

/* ---- The wall clock ------------------------------------------------------------------------- */

/* Each page is a change of its own, so whoever comes after a dead process goes on from there. */
static void finish_clock_step(const struct change *common)
{
    struct table *table = common->table;
    struct wall_clock *clock = &table->header->wall_clock;
    uint64_t page_number = 1;
    for (uint32_t stripe = 0; clock->next_page && stripe < table->stripe_count; stripe++) {
        for (uint32_t index = 0; index < segment_count(table, stripe); index++) {
            struct segment segment = segment_at(table, stripe, index);
            for (uint32_t page = 0; page < segment.page_count; page++) {
                if (page_number++ < clock->next_page)
                    continue;
                struct slot_walk walk = {table, segment, .next_bucket = page * PAGE_BUCKETS};
                walk.segment.page_count = page + 1;
                for (struct state *slot; (slot = next_slot(&walk));) {
                    if (slot_kind(slot) != SLOT_USAGE ||
                        name_at(table, name_of(table, slot))->time_ns & CALLER_TIME_ONLY)
                        continue;
                    change_save(common, &slot->until_ns, sizeof slot->until_ns);
                    slot->until_ns =
                        pk_state_until_after_step(limit_of(table, slot), slot->until_ns, clock);
                }
                change_save(common, clock, sizeof *clock);
                clock->next_page = page_number;
                change_commit(common);
            }
        }
    }
    clock->next_page = 0;
}

bool pk_begin_exclusive(struct table *table, struct change *common)
{
    if (!pk_lock_all(table))
        return false;
    if (!change_begin_common(&(struct change){.table = table}, common)) {
        pk_release_all(table);
        return false;
    }
    finish_clock_step(common);
    return true;
}

void pk_end_exclusive(const struct change *common)
{
    change_end_common(common);
    pk_release_all(common->table);
}

/* A pause between the readings of the two clocks looks like a step, so two must agree. */
bool pk_wall_clock_has_stepped(uint64_t clock_offset, int64_t shift_ns, int64_t *right_ns)
{
    uint64_t first_ns = pk_clock_epoch_offset() - clock_offset;
    if (first_ns - (uint64_t)shift_ns + STEP_MIN_NS < 2 * (uint64_t)STEP_MIN_NS)
        return false;
    uint64_t second_ns = pk_clock_epoch_offset() - clock_offset;
    *right_ns = (int64_t)first_ns / PENSTOCK_MILLISECOND * PENSTOCK_MILLISECOND;
    return second_ns - first_ns + PENSTOCK_MILLISECOND < 2 * PENSTOCK_MILLISECOND;
}

void pk_follow_wall_clock(struct table *table)
{
    struct wall_clock *clock = &table->header->wall_clock;
    struct change common;
    int64_t shift_ns;
    if (!pk_wall_clock_has_stepped(table->clock_offset, clock->shift_ns, &shift_ns) ||
        !pk_begin_exclusive(table, &common))
        return;
    if (pk_wall_clock_has_stepped(table->clock_offset, clock->shift_ns, &shift_ns)) {
        table->header->generation++;
        change_save(&common, clock, sizeof *clock);
        clock->step_ns = (int64_t)((uint64_t)shift_ns - (uint64_t)clock->shift_ns);
        clock->shift_ns = shift_ns;
        clock->stepped_at_ns = table_now(table);
        clock->next_page = 1;
        change_commit(&common);
        finish_clock_step(&common);
    }
    pk_end_exclusive(&common);
}

/* After a small step back, a window that had ended must not start again for a key whose usage in it
 * is gone. So until the wall clock has caught up, new keys join the later window. */
static void align_windows(struct table_limiter *limiter, const struct wall_clock *clock)
{
    struct rate *rate = &limiter->rate;
    uint64_t back_ns = clock->step_ns < 0 ? -(uint64_t)clock->step_ns : UINT64_MAX;
    bool follows = !limiter->base.clock;
    limiter->shift_ns = follows ? clock->shift_ns : 0;
    rate->phase_ns = window_phase_ns(limiter->shift_ns, rate->period_ns);
    rate->floor_ns =
        follows && back_ns < min_u64(rate->period_ns, DAY_NS) ? clock->stepped_at_ns + back_ns : 0;
}

/* ---- Records -------------------------------------------------------------------------------- */

uint32_t pk_record_capacity(const struct table *table)
{
    uint64_t for_size = UINT64_C(1)
                        << (63 - __builtin_clzll(table_ceiling_bytes(table) / PAGE_BYTES));
    return (uint32_t)min_u64(max_u64(for_size, limit_count(table)), table->limit_max);
}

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

static void mark_limit(const struct change *change, struct state *slot, void *used)
{
    if (is_expired(change->table, slot))
        pk_slot_remove(change, slot);
    else
        record_set_add(used, slot->limit);
}

void pk_limit_record_write(const struct change *common, uint32_t index, struct limit_record to)
{
    struct limit_record *record = limit_at(common->table, index);
    change_save(common, record, sizeof *record);
    *record = to;
    change_commit(common);
}

void pk_names_free_unused(const struct table *table)
{
    struct record_set names = {0};
    for (uint32_t i = 0; i < limit_count(table); i++)
        if (limit_at(table, i)->period_ns)
            record_set_add(&names, limit_at(table, i)->name % LIMITS_MAX);
    for (uint32_t i = 0; i < name_count(table); i++)
        if (!record_set_has(&names, i))
            name_at(table, i)->hash = 0;
}

/* The order of the writes keeps the table consistent at every point. */
static void free_unused_records(const struct change *common)
{
    struct table *table = common->table;
    struct record_set limits = {0};
    pk_scan_locked(table, mark_limit, &limits);
    table->header->generation++;
    for (uint32_t i = 0; i < limit_count(table); i++)
        if (!record_set_has(&limits, i) && !table->limit_references[i])
            pk_limit_record_write(common, i, (struct limit_record){0});
    pk_names_free_unused(table);
}

/* Makes sure that the record at `index` exists, in an array that has `count` of them. */
static bool extend_records(const struct change *common, _Atomic uint32_t *pages,
                           _Atomic uint32_t *count, uint32_t index, uint32_t capacity)
{
    if (index >= capacity)
        return false;
    _Atomic uint32_t *page = &pages[index / PAGE_RECORDS];
    if (!*page && !pk_pool_prepare(common, 1))
        return false;
    if (!*page)
        change_atomic(common, page, pk_page_take(common));
    if (index >= *count)
        change_atomic(common, count, index + 1);
    return true;
}

static uint32_t name_record_for(const struct change *common, uint64_t hash, uint32_t capacity)
{
    struct table *table = common->table;
    uint32_t free = name_count(table);
    for (uint32_t i = free; i-- > 0;) {
        if (name_at(table, i)->hash == hash)
            return i;
        if (!name_at(table, i)->hash)
            free = i;
    }
    if (!extend_records(common, table->header->name_pages, &table->header->name_count, free,
                        capacity))
        return NO_RECORD;
    change_save(common, name_at(table, free), sizeof(struct name_record));
    *space_of(table, free) = (struct name_space){0};
    *name_at(table, free) = (struct name_record){hash, CALLER_TIME_ONLY};
    change_commit(common);
    return free;
}

uint32_t pk_record_for(const struct change *common, uint64_t name_hash, struct limit_record limit,
                       uint32_t capacity)
{
    struct table *table = common->table;
    uint32_t free = limit_count(table);
    limit.name = name_record_for(common, name_hash, capacity);
    if (limit.name == NO_RECORD)
        return NO_RECORD;
    for (uint32_t i = free; i-- > 0;) {
        if (memcmp(limit_at(table, i), &limit, sizeof limit) == 0)
            return i;
        if (!limit_at(table, i)->period_ns)
            free = i;
    }
    if (!extend_records(common, table->header->limit_pages, &table->header->limit_count, free,
                        capacity))
        return NO_RECORD;
    pk_limit_record_write(common, free, limit);
    return free;
}

static uint64_t name_hash(const struct table_limiter *limiter)
{
    return tag_for(limiter->base.keyless_hash, 0);
}

/* The record for a rate under the limiter's name. A right `guess` saves the search. */
static uint32_t record_for(const struct change *common, const struct table_limiter *limiter,
                           const struct rate *rate, uint32_t guess)
{
    const struct table *table = common->table;
    const struct limit_record *guessed = limit_at(table, guess);
    struct limit_record limit = {rate->period_ns, rate->count, rate->capacity, guessed->name,
                                 rate_stored_id(rate)};
    if (guess < limit_count(table) && name_at(table, limit.name)->hash == name_hash(limiter) &&
        memcmp(guessed, &limit, sizeof limit) == 0)
        return guess;
    return pk_record_for(common, name_hash(limiter), limit, pk_record_capacity(table));
}

/* ---- Limiters ------------------------------------------------------------------------------- */

static void release_record(struct table_limiter *limiter)
{
    if (limiter->table && !limiter->has_no_record)
        limiter->table->limit_references[limiter->limit_index]--;
}

static void enter_generation(struct table_limiter *limiter, struct table *table)
{
    limiter->keyless_slot = NULL;
    limiter->generation = table->header->generation;
    limiter->table = table;
}

/* Gives the limiter this rate and its records. Returns false if records have run out. The change
 * must be exclusive if the limiter may be in use. */
static bool bind_rate(const struct change *common, struct table_limiter *limiter, struct rate rate,
                      uint32_t guess)
{
    struct table *table = common->table;
    uint32_t record = record_for(common, limiter, &rate, guess);
    if (record == NO_RECORD)
        return false;
    release_record(limiter);
    table->limit_references[record]++;
    limiter->salt = salt_for(limiter->base.store->hash_key, rate_stored_id(&rate), rate.period_ns) &
                    TAG_SALT_MASK;
    limiter->rate = rate;
    limiter->limit_index = record;
    limiter->name = name_at(table, limit_at(table, record)->name);
    limiter->has_no_record = false;
    align_windows(limiter, &table->header->wall_clock);
    enter_generation(limiter, table);
    return true;
}

void pk_limiter_move_to_record(const struct change *common, struct table_limiter *limiter,
                               uint32_t index)
{
    const struct limit_record *record = limit_at(common->table, index);
    penstock_limit limit;
    penstock_get_limit(&limiter->base, &limit);
    limit.count = record->count;
    limit.capacity = record->capacity;
    bind_rate(common, limiter, rate_of(&limit), index);
    limiter_publish(&limiter->base, &limit);
}

void pk_limiter_drop_record(struct table_limiter *limiter)
{
    release_record(limiter);
    limiter->has_no_record = true;
    limiter->rate.count = 0;
    limiter->rate.capacity = UINT64_MAX;
}

static bool bind_or_free_records(const struct change *common, struct table_limiter *limiter,
                                 struct rate rate, uint32_t guess, penstock_error *error)
{
    if (bind_rate(common, limiter, rate, guess))
        return true;
    free_unused_records(common);
    if (bind_rate(common, limiter, rate, guess))
        return true;
    uint32_t capacity = pk_record_capacity(common->table);
    if (limit_count(common->table) < capacity && name_count(common->table) < capacity)
        return pk_fail(error, PENSTOCK_FULL, "the store cannot grow to hold another limit: %s",
                       pk_errno_text(common->table->header->growth_errno));
    return pk_fail(
        error, PENSTOCK_FULL, "the store already holds %" PRIu32 " limits, the most %s", capacity,
        capacity < LIMITS_MAX ? "for its size; use fewer names and limits, or a larger size"
                              : "that any can; use fewer names and limits");
}

/* A store changes its table under the old one's locks. */
static bool begin_on_present_table(const struct table_limiter *limiter, struct change *common,
                                   bool is_exclusive)
{
    for (;;) {
        struct table *table = store_of(&limiter->base)->table;
        if (is_exclusive ? !pk_begin_exclusive(table, common)
                         : !change_begin_common(&(struct change){.table = table}, common))
            return false;
        if (table == store_of(&limiter->base)->table)
            return true;
        (is_exclusive ? pk_end_exclusive : change_end_common)(common);
    }
}

bool pk_table_rebind(struct table_limiter *limiter, const penstock_limit *limit,
                     uint32_t *old_record, penstock_error *error)
{
    struct change common;
    uint32_t guess = NO_RECORD;
    /* Search under the common lock alone, so that decisions can go on meanwhile. */
    if (limit && begin_on_present_table(limiter, &common, false)) {
        struct rate rate = rate_of(limit);
        guess = record_for(&common, limiter, &rate, limiter->limit_index);
        change_end_common(&common);
    }
    if (!begin_on_present_table(limiter, &common, true))
        return pk_fail_plainly(error, PENSTOCK_UNAVAILABLE);
    if (old_record)
        *old_record = limiter->has_no_record
                          ? NO_RECORD
                          : record_for(&common, limiter, &limiter->rate, limiter->limit_index);
    bool ok = true;
    if (!limit && limiter->has_no_record)
        enter_generation(limiter, common.table);
    else
        ok = bind_or_free_records(&common, limiter, limit ? rate_of(limit) : limiter->rate,
                                  limit ? guess : limiter->limit_index, error);
    if (ok && limit)
        limiter_publish(&limiter->base, limit);
    pk_end_exclusive(&common);
    return ok;
}

bool pk_table_attach(penstock_limiter *base, penstock_error *error)
{
    struct table_limiter *limiter = (struct table_limiter *)base;
    struct change common;
    limiter->rate = rate_of(&base->limit);
    if (!begin_on_present_table(limiter, &common, false))
        return pk_fail_plainly(error, PENSTOCK_UNAVAILABLE);
    bool is_bound = !common.table->header->wall_clock.next_page &&
                    bind_rate(&common, limiter, limiter->rate, NO_RECORD);
    change_end_common(&common);
    return is_bound || pk_table_rebind(limiter, NULL, NULL, error);
}

void pk_table_detach(penstock_limiter *base)
{
    release_record((struct table_limiter *)base);
}

static void remove_if_named(const struct change *change, struct state *slot, void *limiter)
{
    if (name_at(change->table, name_of(change->table, slot))->hash != name_hash(limiter))
        return;
    struct stripe *stripe = &change->table->stripes[stripe_for(change->table, slot_tag(slot))];
    stripe->needs_sync = true;
    /* Whoever next needs pages looks here. */
    atomic_store_explicit(&stripe->searched_ns, 0, memory_order_relaxed);
    pk_slot_remove(change, slot);
}

penstock_status pk_table_clear(penstock_limiter *limiter)
{
    struct table *table = store_of(limiter)->table;
    bool is_done = pk_scan(table, remove_if_named, limiter);
    table->header->searched_ns = 0;
    return is_done ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
}
