#include "table/check.h"

static uint64_t ban_tag(const struct table_check *check)
{
    return tag_for(check->key_hash, 0);
}

static struct state blank_state(const struct table_check *check)
{
    return (struct state){.limit = check->limiter->limit_index,
                          .is_protected = check_is_protected(check)};
}

/* ---- Usage ---------------------------------------------------------------------------------- */

/* The fixed window that a key without one joins at this time. */
static struct time_span window_at(const struct table_check *check, uint64_t time_ns)
{
    const struct rate *rate = check->rate;
    if (!rate->calendar.unit)
        return plain_window(rate, time_ns);
    time_ns = max_u64(time_ns, rate->floor_ns);
    uint64_t wall_ns =
        (uint64_t)max_i64((int64_t)(time_ns + (uint64_t)check->limiter->shift_ns), 0);
    struct time_span window =
        pk_calendar_window(&rate->calendar, check->given->billing_day, wall_ns);
    return (struct time_span){sub_floored(time_ns, wall_ns - window.start_ns),
                              time_ns + (window.end_ns - wall_ns)};
}

static void read_usage(struct usage *usage, const struct table *table,
                       const struct table_check *check, uint64_t now_ns)
{
    const struct rate *rate = check->rate;
    pk_state_read(usage, table, rate, check->slot, now_ns);
    if (rate->algorithm != FIXED_WINDOW)
        return;
    if (window_is_carried(usage->window.end_ns)) {
        usage->window.end_ns =
            window_at(check, sub_floored(usage->window.end_ns, carried_ns(rate->period_ns))).end_ns;
        usage->window = fixed_window_at(rate, usage->window, now_ns);
    }
    if (!usage->window.end_ns)
        usage->window.end_ns = window_at(check, now_ns).end_ns;
}

static struct state_writer writer_for(const struct change *change, const struct table_check *check)
{
    return (struct state_writer){change, check->stripe, check->limiter->limit_index, check->slot};
}

static void evaluate_usage(const struct change *change, struct table_check *check, uint64_t now_ns)
{
    const struct table *table = change->table;
    const struct rate *rate = check->rate;
    struct usage usage;
    read_usage(&usage, table, check, now_ns);
    check->is_over_limit = !pk_usage_fits(&usage, min_u64(check->cost, rate->capacity));
    check->needs_chunk = pk_state_needs_chunk(&usage, check->cost);

    /* A log's expired entries are dropped now, so that no later step walks them again. A peek into
     * the future must leave them. */
    if (check->slot && rate->algorithm == SLIDING_LOG &&
        usage.log.used != log_view(table, check->slot).used &&
        now_ns <= name_time_ns(check->limiter->name, &table->stripes[check->stripe])) {
        pk_state_rewrite(writer_for(change, check), &usage);
        change_commit(change);
    }
}

void pk_check_evaluate(const struct change *change, struct table_check *check, uint64_t now_ns)
{
    const struct rate *rate = check->rate;
    if (check_has_state(check) && rate->is_cap)
        check->is_over_limit =
            !cap_fits(rate, pk_leases_count(change->table, check->slot, now_ns), check->cost);
    else if (check_has_state(check))
        evaluate_usage(change, check, now_ns);
    if (check_ban_left_ns(change->table, check, now_ns))
        check->flags |= PENSTOCK_FLAG_BANNED;
    if (check->cost > rate->capacity)
        check->verdict = PENSTOCK_NEVER;
    else if (check->is_over_limit || check->flags & PENSTOCK_FLAG_BANNED)
        check->verdict = PENSTOCK_DENY;
    else
        check->verdict = PENSTOCK_ALLOW;
}

/* How many windows have ended since the take that a charge adds to. For a calendar it is 0 or 1. */
static uint64_t windows_since_take(const struct table_check *check, uint64_t now_ns)
{
    const struct rate *rate = check->rate;
    if (check->taken_ns >= now_ns || !rate_windows_counted(rate))
        return 0;
    if (rate->calendar.unit)
        return check->taken_ns < window_at(check, now_ns).start_ns && now_ns >= rate->floor_ns;
    return (window_end(rate, now_ns) - window_end(rate, check->taken_ns)) / rate->period_ns;
}

void pk_check_spend(const struct change *change, struct table_check *check, uint64_t now_ns,
                    uint64_t due_ns)
{
    /* Only a damaged table loses a slot that has been reserved. */
    if (!check_spends(check) || check_is_cap(check) || !check->slot)
        return;
    uint64_t windows_ago = windows_since_take(check, now_ns);
    if (windows_ago && windows_ago >= rate_windows_counted(check->rate))
        return;
    struct usage usage;
    read_usage(&usage, change->table, check, now_ns);
    if (windows_ago)
        usage.counter = sliding_counter_spend_previous(usage.rate, usage.counter, check->cost);
    pk_state_spend(writer_for(change, check), &usage, windows_ago ? 0 : check->cost, due_ns);
}

void pk_check_refuse(const struct change *change, const struct table_check *check, uint64_t now_ns)
{
    if (!check->slot || !check_has_state(check) || check_is_cap(check))
        return;
    if (check->slot->limit != check->limiter->limit_index) {
        /* The retry-after that we give holds only if this limit's rate applies from now on. */
        struct usage usage;
        read_usage(&usage, change->table, check, now_ns);
        pk_state_rewrite(writer_for(change, check), &usage);
    }
    if (check->is_over_limit && !check->slot->refused) {
        change_save(change, check->slot, sizeof *check->slot);
        check->slot->refused = true;
    }
}

void pk_check_refund(const struct change *change, const struct table_check *check, uint64_t now_ns)
{
    if (!check->slot || !check_has_state(check) || check_is_cap(check))
        return;
    struct usage usage;
    read_usage(&usage, change->table, check, now_ns);
    uint64_t taken_ns = check->given->flags & PENSTOCK_CHECK_WHOLE_REFUND
                            ? rate_whole_refund_time(usage.rate, check->taken_ns)
                            : check->taken_ns;
    if (usage.rate->calendar.unit && taken_ns != MOST_RECENT) {
        if (windows_since_take(check, now_ns) || taken_ns >= usage.window.end_ns)
            return;
        taken_ns = MOST_RECENT;
    }
    pk_state_refund(writer_for(change, check), &usage, check->cost, taken_ns);
}

/* ---- Leases --------------------------------------------------------------------------------- */

/* The key's leases that last beyond `now_ns`. It must have a slot. */
static struct lease_list leases_of(const struct change *change, const struct table_check *check,
                                   uint64_t now_ns)
{
    struct lease_list list = {change, check->stripe, check->slot};
    pk_leases_drop_expired(list, now_ns);
    return list;
}

static struct lease lease_from_now(const struct table_check *check, uint64_t id, uint64_t now_ns)
{
    return (struct lease){id, now_ns + check->rate->lease_ns};
}

uint64_t pk_check_new_lease_id(const struct table *table, const struct table_check *check,
                               uint64_t now_ns)
{
    uint64_t unique[] = {now_ns ^ check->key_hash, ++table->stripes[check->stripe].lease_sequence};
    return lease_id_from(siphash(check->limiter->base.store->hash_key, unique, sizeof unique));
}

bool pk_check_take_lease(const struct change *change, struct table_check *check, uint64_t id,
                         uint64_t now_ns)
{
    bool is_taken =
        check->slot && pk_leases_add((struct lease_list){change, check->stripe, check->slot},
                                     lease_from_now(check, id, now_ns));
    check->lease = is_taken ? id : 0;
    return is_taken;
}

/* An empty slot goes at once, since it would count against the leases' share. */
void pk_check_release(const struct change *change, struct table_check *check, uint64_t id,
                      uint64_t now_ns)
{
    if (check->slot && pk_leases_remove(leases_of(change, check, now_ns), id))
        check->flags |= PENSTOCK_FLAG_FOUND;
    if (check->slot && !check->slot->value) {
        pk_slot_remove(change, check->slot);
        change_commit(change);
        check->slot = NULL;
    }
}

/* A renewal may go past the share, so that work which was admitted keeps its lease. */
bool pk_check_renew(struct change *change, struct table_check *check, uint64_t id, uint64_t now_ns)
{
    struct lease lease = lease_from_now(check, id, now_ns);
    if (!check->slot)
        return true;
    penstock_status status = pk_leases_extend(leases_of(change, check, now_ns), lease);
    if (status == PENSTOCK_FULL) {
        pk_check_reserve_chunk(change, check, 1);
        check_find_slot(change->table, check);
        status = check->slot ? pk_leases_extend(leases_of(change, check, now_ns), lease)
                             : PENSTOCK_EXPIRED;
    }
    check->flags |= status == PENSTOCK_OK ? PENSTOCK_FLAG_FOUND : 0;
    return status != PENSTOCK_FULL;
}

/* ---- Space ---------------------------------------------------------------------------------- */

bool pk_check_reserve_slot(struct change *change, struct table_check *check, uint64_t now_ns)
{
    struct table_header *header = change->table->header;
    struct new_slot new = {tag_of(check->limiter, check->key_hash),
                           check_is_cap(check) ? SLOT_LEASES : SLOT_USAGE, blank_state(check)};
    bool is_new = !check->slot;
    if (check_is_cap(check)) {
        check->needs_chunk =
            !is_new && pk_leases_need_chunk(leases_of(change, check, now_ns),
                                            lease_from_now(check, 0, now_ns).expiry_ns);
        if ((is_new || check->needs_chunk) &&
            !pk_share_admits(change, check->stripe, &new.state, SLOT_LEASES, false)) {
            header->declined_leases++;
            return false;
        }
    }
    if (!is_new || pk_slot_add(change, &new))
        return true;
    header->declined_keys += !change->has_failed;
    check->flags |= PENSTOCK_FLAG_FAILED_CLOSED;
    return false;
}

void pk_check_reserve_chunk(struct change *change, const struct table_check *check, uint32_t count)
{
    struct state owner = blank_state(check);
    pk_reserve_chunks(change, check->stripe, &owner, check_is_cap(check) ? SLOT_LEASES : SLOT_USAGE,
                      count);
}

/* ---- Bans ----------------------------------------------------------------------------------- */

void pk_check_choose_ban(const struct table *table, struct table_check *check, uint64_t now_ns)
{
    const struct rate *rate = check->rate;
    const struct state *past =
        rate->ban_max_ns ? table_find(table, past_bans_tag(check->key_hash)) : NULL;
    uint64_t count = past && past->until_ns > now_ns ? min_u64(past->value, PAST_BANS_MAX) : 0;
    check->ban_ns = rate_ban_ns(rate, count);
    check->ban_count = rate->ban_max_ns ? (uint8_t)(count + 1) : 0;
}

/* A ban starts even if there is no space to count it. */
bool pk_check_reserve_ban(struct change *change, const struct table_check *check, bool is_asked_for)
{
    struct new_slot new = {ban_tag(check), SLOT_BAN, blank_state(check)};
    if (!table_find(change->table, new.tag) &&
        !(pk_share_admits(change, check->stripe, &new.state, SLOT_BAN, is_asked_for) &&
          pk_slot_add(change, &new)))
        return false;
    new = (struct new_slot){past_bans_tag(check->key_hash), SLOT_PAST_BANS, blank_state(check)};
    if (check->ban_count && !table_find(change->table, new.tag))
        pk_slot_add(change, &new);
    return true;
}

static void count_ban(const struct change *change, const struct table_check *check, uint64_t now_ns)
{
    struct state *past =
        check->ban_count ? table_find(change->table, past_bans_tag(check->key_hash)) : NULL;
    if (!past)
        return;
    if (check_is_protected(check) && !past->is_protected)
        pk_slot_protect(change, past);
    change_save(change, past, sizeof *past);
    past->value = check->ban_count;
    past->until_ns = max_u64(past->until_ns, now_ns + check->ban_ns + check->rate->ban_max_ns);
}

void pk_check_ban(const struct change *change, struct table_check *check, uint64_t now_ns)
{
    count_ban(change, check, now_ns);
    struct state *ban = table_find(change->table, ban_tag(check));
    if (!ban || ban->until_ns >= now_ns + check->ban_ns)
        return;
    note_ban(change->table, ban_tag(check), now_ns + check->ban_ns);
    /* A ban that outlived its limit's record may lie under another name's. */
    count_units(change->table, ban, SLOT_BAN, -1);
    change_state(change, ban, blank_state(check));
    count_units(change->table, ban, SLOT_BAN, 1);
    ban->until_ns = now_ns + check->ban_ns;
    check->flags |= PENSTOCK_FLAG_BAN_STARTED;
}

static void forget(const struct change *change, struct table_check *check, struct state *slot,
                   uint64_t now_ns)
{
    if (!slot)
        return;
    if (slot->until_ns > now_ns)
        check->flags |= PENSTOCK_FLAG_FOUND;
    pk_slot_remove(change, slot);
}

void pk_check_unban(const struct change *change, struct table_check *check, uint64_t now_ns)
{
    /* Another check of the group may have lifted this ban already. */
    if (check->flags & PENSTOCK_FLAG_BANNED)
        check->flags |= PENSTOCK_FLAG_FOUND;
    forget(change, check, table_find(change->table, ban_tag(check)), now_ns);
    struct state *past = table_find(change->table, past_bans_tag(check->key_hash));
    if (past)
        pk_slot_remove(change, past);
}

void pk_check_reset(const struct change *change, struct table_check *check, uint64_t now_ns)
{
    forget(change, check, check->slot, now_ns);
    forget(change, check, table_find(change->table, ban_tag(check)), now_ns);
    forget(change, check, table_find(change->table, past_bans_tag(check->key_hash)), now_ns);
    check->slot = NULL;
}

/* ---- The result ----------------------------------------------------------------------------- */

penstock_decision pk_check_report(const struct table *table, const struct table_check *check,
                                  uint64_t now_ns, uint64_t cost)
{
    const struct rate *rate = check->rate;
    uint64_t banned_ns = check_ban_left_ns(table, check, now_ns);
    struct availability availability = {0};
    if (check->is_declined) {
        availability = (struct availability){0, CAP_WAIT_NS, CAP_WAIT_NS, CAP_WAIT_NS};
    } else if (check_has_state(check) && rate->is_cap) {
        availability =
            cap_availability(rate, pk_leases_count(table, check->slot, now_ns), cost, banned_ns);
    } else if (check_has_state(check)) {
        struct usage usage;
        read_usage(&usage, table, check, now_ns);
        availability = usage_availability(&usage, cost, banned_ns);
    }
    penstock_decision decision = decision_from(rate, availability, cost, banned_ns, now_ns);
    decision.flags |= check->flags & ~(uint32_t)PENSTOCK_FLAG_BANNED;
    decision.lease = check->lease;
    return decision;
}
