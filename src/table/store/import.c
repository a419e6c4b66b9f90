#include "table/store/import.h"

/* One key on its way in, under its stripe's lock. */
struct arrival {
    const struct stored_key *key;
    struct change change;
    uint32_t stripe;
    struct state state; /* the key's, under its new record and without chunks */
    uint64_t now_ns;
};

static uint32_t record_for(struct import *import, const struct stored_key *key)
{
    struct table *table = import->table;
    struct change common;
    size_t at = key->state.limit % COUNT_OF(import->records);
    if (import->records[at].limit == key->limit)
        return import->records[at].index;
    if (!change_begin_common(&(struct change){.table = table}, &common))
        return NO_RECORD;
    uint32_t index = pk_record_for(&common, key->name->hash, *key->limit, table->limit_max);
    change_end_common(&common);
    if (index == NO_RECORD)
        return index;
    struct name_record *name = name_at(table, limit_at(table, index)->name);
    name_advance(name, key->name->time_ns & ~CALLER_TIME_ONLY);
    if (!(key->name->time_ns & CALLER_TIME_ONLY))
        name->time_ns &= ~CALLER_TIME_ONLY;
    import->records[at].limit = key->limit;
    return import->records[at].index = index;
}

static struct state *slot_of(const struct arrival *arrival)
{
    return table_find(arrival->change.table, arrival->key->tag);
}

static void reserve_chunk(struct arrival *arrival)
{
    pk_reserve_chunks(&arrival->change, arrival->stripe, &arrival->state, arrival->key->kind, 1);
}

/* False if no chunk could be had, so that the entry may have been merged or dropped. */
static bool add_entry(struct arrival *arrival, struct log_entry entry)
{
    const struct change *change = &arrival->change;
    if (entry.expiry_ns <= arrival->now_ns)
        return true;
    reserve_chunk(arrival);
    struct state *slot = slot_of(arrival);
    if (!slot)
        return false;
    bool has_chunk = stripe_has_chunk(&change->table->stripes[arrival->stripe]);
    if (arrival->key->kind == SLOT_LEASES)
        return pk_leases_add((struct lease_list){change, arrival->stripe, slot},
                             (struct lease){entry.cost, entry.expiry_ns});
    struct sliding_log log = log_view(change->table, slot);
    change_save(change, slot, sizeof *slot);
    pk_log_append(change, arrival->stripe, slot, &log, entry);
    change_commit(change);
    return has_chunk;
}

static bool add_entries(struct arrival *arrival)
{
    const struct stored_key *key = arrival->key;
    if (!arrival->state.chunked)
        return add_entry(arrival,
                         (struct log_entry){arrival->state.until_ns, arrival->state.value});
    const struct chunk *chunk = stored_chunk(key, key->state.value),
                       *last = stored_chunk(key, chunk->previous);
    bool ok = true;
    /* An older release may be changing the list, so it is checked again at each step. */
    for (uint32_t left = key->chunk_count; chunk && left; left--) {
        for (unsigned i = chunk->begin; i < min_u64(chunk->end, CHUNK_ENTRIES); i++)
            ok &= add_entry(arrival, chunk->entries[i]);
        chunk = chunk == last ? NULL : stored_chunk(key, chunk->next);
    }
    return ok;
}

static struct sliding_counter arriving_counter(const struct arrival *arrival,
                                               const struct rate *rate)
{
    struct sliding_counter counter =
        counter_in(rate, arrival->state.until_ns, arrival->state.value);
    const struct chunk *chunk =
        arrival->state.chunked ? stored_chunk(arrival->key, arrival->state.value) : NULL;
    if (chunk) {
        counter.current = min_u64(chunk->entries[0].cost, USAGE_MAX);
        counter.previous = min_u64(chunk->entries[1].cost, USAGE_MAX);
    }
    return sliding_counter_at(rate, counter, arrival->now_ns);
}

static bool add_usage(struct arrival *arrival)
{
    const struct table *table = arrival->change.table;
    const struct limit_record *limit = arrival->key->limit;
    struct state state = arrival->state;
    struct rate rate = rate_of(&(penstock_limit){.algorithm = limit->algorithm_id,
                                                 .count = limit->count,
                                                 .capacity = limit->capacity,
                                                 .period_ns = (int64_t)limit->period_ns});
    if (!rate.count) /* An older release has freed the record since it was checked. */
        return true;
    rate.phase_ns = window_phase_ns(table->header->wall_clock.shift_ns, rate.period_ns);
    if (rate.algorithm == SLIDING_COUNTER)
        reserve_chunk(arrival);
    struct usage usage;
    struct state *slot = slot_of(arrival);
    if (!slot)
        return false;
    pk_state_read(&usage, table, &rate, slot, arrival->now_ns);
    switch (rate.algorithm) {
    case TOKEN_BUCKET:
        usage.bucket = token_bucket_with_deficit(
            &rate,
            token_bucket_deficit(rate.count, usage.bucket, usage.now_ns) +
                token_bucket_deficit(rate.count, (struct token_bucket){state.until_ns, state.value},
                                     usage.now_ns),
            usage.now_ns);
        break;
    case FIXED_WINDOW:
        usage.window = fixed_window_spend(
            &rate, (struct fixed_window){state.until_ns, usage.window.used}, state.value);
        break;
    case SLIDING_COUNTER: {
        struct sliding_counter more = arriving_counter(arrival, &rate);
        usage.counter.end_ns = more.end_ns;
        usage.counter = sliding_counter_spend_previous(
            &rate, sliding_counter_spend(&rate, usage.counter, more.current), more.previous);
        break;
    }
    case SLIDING_LOG:
        return add_entries(arrival);
    }
    pk_state_rewrite((struct state_writer){&arrival->change, arrival->stripe, state.limit, slot},
                     &usage);
    return true;
}

static bool is_later(struct state a, struct state b)
{
    return a.until_ns != b.until_ns ? a.until_ns > b.until_ns
                                    : !a.chunked && !b.chunked && a.value > b.value;
}

/* Each period that can still be read is kept. Of two copies of one, the higher count stands. */
static bool add_account(struct arrival *arrival, bool adds)
{
    struct account account;
    struct state blank = {.limit = arrival->state.limit,
                          .is_protected = arrival->state.is_protected};
    struct account_place place = {&arrival->change,
                                  arrival->stripe,
                                  {arrival->key->tag, SLOT_ACCOUNT, blank},
                                  arrival->change.table->header->wall_clock.shift_ns,
                                  arrival->now_ns};
    size_t count = pk_stored_account(arrival->key, &account) ? account.count : 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        penstock_usage usage = {account.key, account.key_size, .period = account.periods[i]};
        penstock_reading known;
        ok = pk_account_add(&place, &usage, &known) == PENSTOCK_OK;
        usage.amount =
            ok ? (int64_t)sub_floored(usage.period.used, adds ? 0 : known.period.used) : 0;
        ok = ok && pk_account_add(&place, &usage, &known) == PENSTOCK_OK;
    }
    return ok;
}

static bool add_key(struct arrival *arrival, bool adds)
{
    const struct stored_key *key = arrival->key;
    if (key->kind == SLOT_ACCOUNT)
        return add_account(arrival, adds);
    struct state *slot = slot_of(arrival);
    adds = adds && key->kind != SLOT_BAN && key->kind != SLOT_PAST_BANS;
    if (slot && !adds && !is_later(arrival->state, *slot))
        return true;
    if (slot && (!adds || slot->until_ns <= arrival->now_ns)) {
        pk_slot_remove(&arrival->change, slot);
        change_commit(&arrival->change);
        slot = NULL;
    }
    if (key->kind == SLOT_BAN)
        note_ban(arrival->change.table, key->tag, key->state.until_ns);
    struct new_slot new = {key->tag, key->kind, arrival->state};
    if (new.state.chunked)
        new.state =
            (struct state){.limit = new.state.limit, .is_protected = new.state.is_protected};
    if (!slot && !pk_slot_add(&arrival->change, &new))
        return false;
    if (!slot && !arrival->state.chunked)
        return true;
    return key->kind == SLOT_LEASES ? add_entries(arrival) : add_usage(arrival);
}

/* A key whose chunks are lost counts as having used all of its limit, until it expires. */
static struct state without_lost_chunks(const struct stored_key *key)
{
    struct state state = key->state;
    if (state.chunked && !pk_stored_key_has_its_chunks(key)) {
        state.value = key->limit->algorithm_id == SLIDING_LOG ? key->limit->count : USAGE_MAX;
        state.chunked = false;
    }
    return state;
}

bool pk_import_key(struct import *import, const struct stored_key *key)
{
    struct table *table = import->table;
    uint32_t number = stripe_for(table, key->tag);
    uint64_t clock_ns = table_now(table),
             now_ns = name_time_ns(key->name, &(struct stripe){.clock_ns = clock_ns});
    if (key->state.until_ns <= now_ns || !pk_stored_key_is_valid(key))
        return true;
    uint32_t record = record_for(import, key);
    struct stripe *stripe = &table->stripes[number];
    if (record == NO_RECORD || !lock_take(table, &stripe->lock))
        return false;
    stripe->clock_ns = max_u64(stripe->clock_ns, clock_ns);
    stripe->needs_sync = true;
    struct arrival arrival = {key, change_begin(table, number), number, without_lost_chunks(key),
                              now_ns};
    arrival.state.limit = record;
    arrival.change.kept_tags = &key->tag;
    arrival.change.kept_count = 1;
    bool ok = add_key(&arrival, import->adds);
    change_commit(&arrival.change);
    lock_release(table, &stripe->lock);
    return ok;
}

bool pk_import_salvage(struct table *table, const void *damaged_table)
{
    const struct table *source = damaged_table;
    struct import import = {.table = table};
    bool ok = true;
    for (uint32_t page = 1; ok && page < source->page_count; page++) {
        const struct bucket *buckets = page_at(source, page);
        for (unsigned i = 0; ok && i < PAGE_SLOTS; i++) {
            const struct state *slot = &buckets[i / BUCKET_SLOTS].states[i % BUCKET_SLOTS];
            if (!slot_tag(slot) || !bucket_is_marked(bucket_of(slot)))
                continue;
            struct stored_key key = pk_stored_key(source, slot);
            ok = pk_import_key(&import, &key);
        }
    }
    return ok;
}

/* A kill between the two steps counts this one key's usage twice. */
static void move_key(const struct change *change, struct state *slot, void *import)
{
    struct stored_key key = pk_stored_key(change->table, slot);
    pk_import_key(import, &key);
    pk_slot_remove(change, slot);
}

void pk_import_and_remove(struct table *table, struct table *source)
{
    pk_scan_locked(source, move_key, &(struct import){table, .adds = true});
}
