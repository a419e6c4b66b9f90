#include "table/account.h"

#include "core/group.h"
#include "table/check.h"

struct __attribute__((packed, aligned(4), may_alias)) stored_period {
    uint64_t used : VALUE_BITS;
    uint64_t peak : SHARE_BITS;
    uint64_t limit : VALUE_BITS; /* all ones for none */
    uint64_t kind : 64 - VALUE_BITS;
    uint32_t start, end, next_end; /* in minutes */
};

enum {
    CHUNK_BYTES = CHUNK_ENTRIES * sizeof(struct log_entry),
    CHUNK_PERIODS = CHUNK_BYTES / sizeof(struct stored_period),
};

_Static_assert(CHUNK_PERIODS == 4 && CHUNK_BYTES == PENSTOCK_METER_KEY_MAX, "layout");

static uint64_t mark_of(uint64_t tag)
{
    return tag >> 16;
}

static int64_t time_of(uint32_t minutes)
{
    return capped_i64((uint128)minutes * (uint64_t)MINUTE_NS);
}

static penstock_period period_of(const struct stored_period *stored)
{
    return (penstock_period){time_of(stored->start),
                             time_of(stored->end),
                             max_i64(time_of(stored->next_end), time_of(stored->end)),
                             stored->limit == USAGE_MAX ? PENSTOCK_NO_LIMIT : stored->limit,
                             stored->used,
                             stored->kind};
}

static bool is_period(const struct stored_period *stored, const penstock_period *period)
{
    return stored->end == period->end_ns / MINUTE_NS && stored->kind == period->kind;
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* A walk over an account's periods, which stops where its list makes no sense. */
struct period_walk {
    struct chunk_area chunks;
    uint64_t tag;
    uint32_t number; /* of the last sound chunk; 0 if there is none */
    unsigned index, count, seen;
};

static bool is_chunk_of(const struct period_walk *walk, uint64_t number)
{
    return number && number < walk->chunks.count &&
           chunk_at(walk->chunks, number)->used == mark_of(walk->tag);
}

static struct period_walk walk_from(struct chunk_area chunks, uint64_t tag,
                                    const struct state *state)
{
    struct period_walk walk = {chunks, .tag = tag};
    walk.number = state->chunked && is_chunk_of(&walk, state->value) ? (uint32_t)state->value : 0;
    return walk;
}

static struct stored_period *next_period(struct period_walk *walk)
{
    if (!walk->number || walk->seen == METER_PERIODS_MAX)
        return NULL;
    struct chunk *chunk = chunk_at(walk->chunks, walk->number);
    if (walk->index == walk->count) {
        const struct chunk *next = chunk_at(walk->chunks, chunk->next);
        if (!is_chunk_of(walk, chunk->next) || !next->end || next->end > CHUNK_PERIODS)
            return NULL;
        walk->number = chunk->next;
        walk->index = 0;
        walk->count = next->end;
        chunk = chunk_at(walk->chunks, walk->number);
    }
    walk->seen++;
    return (struct stored_period *)chunk->entries + walk->index++;
}

bool pk_account_read(struct account *account, struct chunk_area chunks, uint64_t tag,
                     const struct state *state)
{
    struct period_walk walk = walk_from(chunks, tag, state);
    if (!walk.number)
        return false;
    const struct chunk *first = chunk_at(chunks, walk.number);
    account->key_size = min_u64(first->end, sizeof account->key);
    memcpy(account->key, first->entries, account->key_size);
    account->count = 0;
    for (const struct stored_period *stored; (stored = next_period(&walk));)
        account->periods[account->count++] = period_of(stored);
    account->is_whole = walk.number == first->previous && !chunk_at(chunks, walk.number)->next;
    return true;
}

/* ---- Adding ---------------------------------------------------------------------------------- */

static struct state *slot_of(const struct account_place *place)
{
    return table_find(place->change->table, place->new.tag);
}

static struct period_walk walk_of(const struct account_place *place, const struct state *slot)
{
    return walk_from(chunks_of(place->change->table), place->new.tag, slot);
}

/* Adds an empty chunk after the one with the number `last`, or starts the list if that is 0. */
static uint32_t add_chunk(const struct account_place *place, struct state *slot, uint32_t last)
{
    const struct change *change = place->change;
    uint32_t number = pk_chunk_take(change, place->stripe, slot);
    if (!number)
        return 0;
    struct chunk *chunk = chunk_at(chunks_of(change->table), number);
    chunk->used = mark_of(place->new.tag) & ((UINT64_C(1) << 48) - 1);
    if (last) {
        chunk->previous = last;
        chunk_to_relink(change, last)->next = number;
        chunk_to_relink(change, slot->value)->previous = number;
    } else {
        change_save(change, slot, sizeof *slot);
        slot->value = number;
        slot->chunked = true;
    }
    return number;
}

static struct state *reserve_chunk(const struct account_place *place)
{
    pk_reserve_chunks(place->change, place->stripe, &place->new.state, SLOT_ACCOUNT, 1);
    return slot_of(place);
}

/* Until it has a period, it has expired. */
static struct state *open_account(const struct account_place *place, const penstock_usage *usage)
{
    bool has_slot = slot_of(place) || (pk_share_admits(place->change, place->stripe,
                                                       &place->new.state, SLOT_ACCOUNT, false) &&
                                       pk_slot_add(place->change, &place->new));
    struct state *slot = has_slot ? reserve_chunk(place) : NULL;
    uint32_t number = slot ? add_chunk(place, slot, 0) : 0;
    if (!number)
        return NULL;
    struct chunk *chunk = chunk_at(chunks_of(place->change->table), number);
    chunk->end = (uint8_t)usage->key_size;
    if (usage->key_size)
        memcpy(chunk->entries, usage->key, usage->key_size);
    change_commit(place->change);
    return slot;
}

/* Room for one more period, at the end of the list. */
static struct stored_period *append_period(const struct account_place *place, struct state *slot)
{
    struct period_walk walk = walk_of(place, slot);
    while (next_period(&walk))
        continue;
    uint32_t number =
        walk.count % CHUNK_PERIODS ? walk.number : add_chunk(place, slot, walk.number);
    if (!number)
        return NULL;
    struct chunk *chunk = chunk_to_relink(place->change, number);
    return (struct stored_period *)chunk->entries + chunk->end++;
}

/* It may take the place of the period that expires first. */
static struct stored_period *open_period(const struct account_place *place,
                                         const penstock_usage *usage)
{
    struct state *slot = reserve_chunk(place);
    if (!slot)
        return NULL;
    struct period_walk walk = walk_of(place, slot);
    struct stored_period *oldest = NULL;
    int64_t start_ns = usage->period.start_ns, oldest_until_ns = INT64_MAX;
    for (struct stored_period *stored; (stored = next_period(&walk));) {
        penstock_period period = period_of(stored);
        if (period.kind == usage->period.kind && period.end_ns <= usage->time_ns &&
            period.end_ns < usage->period.end_ns)
            start_ns = max_i64(start_ns, period.end_ns);
        oldest = period_kept_until_ns(&period) <= oldest_until_ns ? stored : oldest;
        oldest_until_ns = min_i64(oldest_until_ns, period_kept_until_ns(&period));
    }
    bool replaces =
        walk.seen == METER_PERIODS_MAX ||
        (walk.seen >= METER_PERIODS && oldest_until_ns - place->shift_ns <= (int64_t)place->now_ns);
    struct stored_period *opened = replaces ? oldest : append_period(place, slot);
    if (!opened)
        return NULL;
    change_save(place->change, opened, sizeof *opened);
    *opened = (struct stored_period){.limit = usage->period.limit & USAGE_MAX,
                                     .kind = usage->period.kind & (PENSTOCK_PERIOD_KINDS - 1),
                                     .start = (uint32_t)(start_ns / MINUTE_NS),
                                     .end = (uint32_t)(usage->period.end_ns / MINUTE_NS),
                                     .next_end = (uint32_t)(usage->period.next_end_ns / MINUTE_NS)};
    change_save(place->change, slot, sizeof *slot);
    slot->until_ns = max_u64(slot->until_ns, (uint64_t)period_kept_until_ns(&usage->period) -
                                                 (uint64_t)place->shift_ns);
    account_set_recent_chunk(slot, 0);
    return opened;
}

/* Each chunk of a walk is a cache miss, so this first tries the one that was used last. */
static struct stored_period *find_period(const struct account_place *place, struct state *slot,
                                         const penstock_period *period)
{
    struct period_walk walk = {chunks_of(place->change->table), .tag = place->new.tag};
    uint32_t recent = (uint32_t)slot->until_ns;
    __builtin_prefetch((char *)chunk_at(walk.chunks, recent) + sizeof(struct chunk) - 1, 1);
    if (slot->chunked && recent != slot->value && is_chunk_of(&walk, recent)) {
        struct chunk *chunk = chunk_at(walk.chunks, recent);
        struct stored_period *periods = (struct stored_period *)chunk->entries;
        for (size_t i = 0; i < min_u64(chunk->end, CHUNK_PERIODS); i++)
            if (is_period(&periods[i], period))
                return &periods[i];
    }
    walk = walk_of(place, slot);
    struct stored_period *stored;
    while ((stored = next_period(&walk)) && !is_period(stored, period))
        continue;
    if (stored) {
        change_save(place->change, slot, sizeof *slot);
        account_set_recent_chunk(slot, walk.number);
        change_commit(place->change);
    }
    return stored;
}

/* The caller commits the change. */
static void write_period(const struct account_place *place, struct stored_period *stored,
                         const penstock_usage *usage, penstock_reading *reading)
{
    penstock_period period = period_of(stored);
    period.used = usage->amount < 0 ? sub_floored(period.used, (uint64_t)-usage->amount)
                                    : min_u64(period.used + (uint64_t)usage->amount, USAGE_MAX);
    uint64_t earlier_limit = period.limit;
    period.limit = usage->keeps_limit ? earlier_limit : usage->period.limit;
    *reading = reading_of(period, stored->peak, earlier_limit);
    if (usage->must_be_known && usage->keeps_limit && !usage->amount)
        return;
    change_save(place->change, stored, sizeof *stored);
    stored->used = period.used & USAGE_MAX;
    stored->peak = reading->peak & ((1 << SHARE_BITS) - 1);
    stored->limit = period.limit & USAGE_MAX;
    atomic_store_explicit(&place->change->table->stripes[place->stripe].needs_sync, true,
                          memory_order_relaxed);
}

penstock_status pk_account_add(const struct account_place *place, const penstock_usage *usage,
                               penstock_reading *reading)
{
    struct change *change = place->change;
    struct state *slot = slot_of(place);
    if (slot && place->new.state.is_protected && !slot->is_protected) {
        pk_slot_protect(change, slot);
        change_commit(change);
    }
    struct stored_period *stored = slot ? find_period(place, slot, &usage->period) : NULL;
    if (!stored && usage->must_be_known)
        return PENSTOCK_EXPIRED;
    if (!stored && ((slot && walk_of(place, slot).number) || open_account(place, usage)))
        stored = open_period(place, usage);
    if (!stored) {
        change->table->header->declined_keys += !change->has_failed;
        return change->has_failed ? PENSTOCK_UNAVAILABLE : PENSTOCK_FULL;
    }
    write_period(place, stored, usage, reading);
    change_commit(change);
    return PENSTOCK_OK;
}

/* Both periods are opened first, so that one change can write the two. */
static penstock_status add_with_receipt(const struct account_place *place,
                                        const penstock_usage *usage, penstock_reading *reading)
{
    penstock_usage total = *usage;
    total.amount = 0;
    total.keeps_limit = true;
    penstock_usage receipt = total;
    receipt.period = *usage->receipt;
    penstock_status status = pk_account_add(place, &total, reading);
    status = status == PENSTOCK_OK ? pk_account_add(place, &receipt, reading) : status;
    if (status != PENSTOCK_OK)
        return status;
    struct stored_period *stored_total = find_period(place, slot_of(place), &total.period),
                         *stored_receipt = find_period(place, slot_of(place), &receipt.period);
    if (!stored_total || !stored_receipt)
        return PENSTOCK_FULL;
    bool is_same_source = reading->period.limit == receipt.period.limit;
    receipt.amount = usage->amount - (int64_t)reading->period.used;
    receipt.keeps_limit = false;
    total.amount = is_same_source ? receipt.amount : usage->amount;
    total.keeps_limit = usage->keeps_limit || !total.amount;
    write_period(place, stored_receipt, &receipt, reading);
    write_period(place, stored_total, &total, reading);
    return PENSTOCK_OK;
}

penstock_status pk_table_meter_add(penstock_limiter *meter, const penstock_usage *usage,
                                   penstock_reading *reading)
{
    struct store_request request = {PENSTOCK_CHARGE, .count = 1,
                                    .time_ns = pk_custom_clock_ns(meter)};
    struct table_limiter *limiter = (struct table_limiter *)meter;
    struct table_check check = {limiter,
                                .key_hash = limiter_hash(meter, usage->key, usage->key_size)};
    struct group group = {&request, .checks = &check, .end = &check + 1, .stripes = &(uint32_t){0}};
    penstock_status status = pk_table_lock_key(&group);
    if (status != PENSTOCK_OK)
        return status;
    struct state blank = {.limit = limiter->limit_index,
                          .is_protected = !!(usage->flags & PENSTOCK_CHECK_PROTECTED)};
    struct account_place place = {&group.change,
                                  check.stripe,
                                  {tag_of(limiter, check.key_hash), SLOT_ACCOUNT, blank},
                                  limiter->shift_ns,
                                  group.now_ns};
    group.change.kept_tags = &place.new.tag;
    group.change.kept_count = 1;
    status = (usage->receipt ? add_with_receipt : pk_account_add)(&place, usage, reading);
    change_commit(&group.change);
    lock_release(group.table, &group.table->stripes[check.stripe].lock);
    return status;
}
