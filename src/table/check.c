#include "table/check.h"

#include <stdlib.h>

#include "table/encoding.h"
#include "table/file.h"
#include "table/slots.h"

static uint64_t state_tag(const struct table_check *check)
{
    return tag_of(check->limiter, check->key_hash);
}

static uint64_t ban_tag(const struct table_check *check)
{
    return tag_for(check->key_hash, 0);
}

/* The calendar window that holds `now_ns`. The store's clock may have been set by a wall clock that
 * has since been corrected, so the window is found on the wall clock as it is now. */
static struct time_span calendar_window(const struct table_check *check, uint64_t now_ns)
{
    const struct table_limiter *limiter = check->limiter;
    int64_t ahead_ns = check->is_on_clock ? pk_table_clock_error_ns(table_of(&limiter->base)) : 0;
    if (llabs(ahead_ns) < PENSTOCK_MILLISECOND) /* That much is noise in reading the two clocks. */
        ahead_ns = 0;
    uint64_t wall_ns =
        ahead_ns > 0 ? sub_floored(now_ns, (uint64_t)ahead_ns) : now_ns - (uint64_t)ahead_ns;
    struct time_span window =
        pk_calendar_window(&limiter->rate.calendar, check->given->billing_day, wall_ns);
    return (struct time_span){sub_floored(now_ns, wall_ns - window.start_ns),
                              now_ns + (window.end_ns - wall_ns)};
}

static void read_usage(struct usage *usage, const struct table_check *check,
                       const struct state *state, uint64_t now_ns)
{
    pk_state_read(usage, check->limiter, state, now_ns);
    if (usage_lacks_calendar_window(usage))
        usage->window.end_ns = calendar_window(check, now_ns).end_ns;
}

static struct state_writer writer_for(const struct change *change, const struct table_check *check,
                                      struct state *state)
{
    return (struct state_writer){change, check->limiter, check->segment, state};
}

static uint32_t name_index_of(const struct table *table, const struct table_check *check)
{
    return (uint32_t)(check->limiter->name - table->names);
}

static bool can_get_slot(const struct change *change, const struct table_check *check)
{
    return pk_slot_is_available(change, check->segment, state_tag(check));
}

/* Finds out whether a new key has to share the overflow state. If so, it takes the common lock. */
static penstock_status check_for_overflow(struct change *change, struct table_check *check)
{
    if (can_get_slot(change, check))
        return PENSTOCK_OK;
    penstock_status status = pk_reserve_slots(change, check->segment, 1);
    if (status != PENSTOCK_OK || can_get_slot(change, check))
        return status;
    check->overflows = true;
    count_event(&change->table->segments[check->segment].overflows);
    return change_take_common(change);
}

static penstock_status evaluate_usage(struct change *change, struct table_check *check,
                                      uint64_t now_ns)
{
    const struct table *table = change->table;
    const struct table_limiter *limiter = check->limiter;
    check->slot = check_find_slot(table, check);
    struct state *state = check->slot.state;
    if (!state && !limiter->base.is_cap && table->segments[check->segment].banned_until_ns) {
        penstock_status status = check_for_overflow(change, check);
        if (status != PENSTOCK_OK)
            return status;
        state = check_find_slot(table, check).state;
    }
    check->is_new = !state;

    struct usage usage;
    read_usage(&usage, check, state, now_ns);
    check->is_over_limit = !pk_usage_fits(&usage, min_u64(check->cost, limiter->rate.capacity));
    check->needs_chunk = pk_state_needs_chunk(&usage, check->cost);

    /* Expired entries are dropped now, so that no later step walks them again. A peek into the
     * future must leave them. */
    if (state && state_has_expired_entries(table, state, &usage) &&
        now_ns <= name_time_ns(limiter->name, &table->segments[check->segment])) {
        pk_state_rewrite(writer_for(change, check, state), &usage);
        change_commit(change);
    }
    return PENSTOCK_OK;
}

penstock_status pk_check_evaluate(struct change *change, struct table_check *check, uint64_t now_ns)
{
    penstock_status status =
        check_has_state(check) ? evaluate_usage(change, check, now_ns) : PENSTOCK_OK;
    if (check_ban_left_ns(change->table, check, now_ns))
        check->flags |= PENSTOCK_FLAG_BANNED;
    if (check->cost > check->limiter->rate.capacity)
        check->verdict = PENSTOCK_NEVER;
    else if (check->is_over_limit || check->flags & PENSTOCK_FLAG_BANNED)
        check->verdict = PENSTOCK_DENY;
    else
        check->verdict = PENSTOCK_ALLOW;
    return status;
}

penstock_status pk_check_prepare_spend(struct change *change, const struct table_check *check,
                                       size_t count)
{
    if (check->needs_chunk)
        pk_reserve_chunk(change, check->segment);
    if (!check->is_new || !check_spends(check))
        return PENSTOCK_OK;
    return pk_reserve_slots(change, check->segment, (uint32_t)count);
}

void pk_check_propose_ban(struct table *table, struct table_check *check)
{
    if (!check->limiter->rate.ban_ns || check->flags & PENSTOCK_FLAG_BANNED ||
        check->given->flags & PENSTOCK_CHECK_NO_BAN)
        return;
    if (pk_ban_share_admits(table, check->segment, ban_tag(check), name_index_of(table, check)))
        check->ban_ns = check->limiter->rate.ban_ns;
    else
        table->header->declined_bans++;
}

penstock_status pk_check_prepare_ban(struct change *change, const struct table_check *check,
                                     size_t count)
{
    if (table_find(change->table, check->segment, ban_tag(check)).state)
        return PENSTOCK_OK;
    return pk_reserve_slots(change, check->segment, (uint32_t)count);
}

/* How many windows have ended since the take that a charge adds to. For a calendar it is 0 or 1. */
static uint64_t windows_since_take(const struct table_check *check, uint64_t now_ns)
{
    const struct rate *rate = &check->limiter->rate;
    if (check->taken_ns >= now_ns || !rate_windows_counted(rate))
        return 0;
    if (rate->calendar.unit)
        return check->taken_ns < calendar_window(check, now_ns).start_ns;
    return now_ns / rate->period_ns - check->taken_ns / rate->period_ns;
}

void pk_check_spend(const struct change *change, struct table_check *check, uint64_t now_ns,
                    uint64_t due_ns)
{
    if (!check_spends(check) || check->limiter->base.is_cap)
        return;
    uint64_t windows_ago = windows_since_take(check, now_ns);
    if (windows_ago && windows_ago >= rate_windows_counted(&check->limiter->rate))
        return;
    check->slot = check_find_slot(change->table, check);
    if (!check->slot.state)
        check->slot = pk_slot_insert(change, check->segment, state_tag(check),
                                     (struct state){.limit = check->limiter->limit_index});
    struct state *state = check->slot.state;
    if (!state) /* A ban of this group took the last candidate slot; `overflows` counts it. */
        return;
    struct usage usage;
    read_usage(&usage, check, state, now_ns);
    if (windows_ago)
        usage.counter = sliding_counter_spend_previous(usage.rate, usage.counter, check->cost);
    pk_state_spend(writer_for(change, check, state), &usage, windows_ago ? 0 : check->cost, due_ns);
}

void pk_check_refuse(const struct change *change, const struct table_check *check, uint64_t now_ns)
{
    struct state *state = check_find_slot(change->table, check).state;
    if (!state || !check_has_state(check) || check->limiter->base.is_cap)
        return;
    if (state->limit != check->limiter->limit_index) {
        /* The retry-after that we give holds only if this limit's rate applies from now on. */
        struct usage usage;
        read_usage(&usage, check, state, now_ns);
        pk_state_rewrite(writer_for(change, check, state), &usage);
    }
    if (check->is_over_limit && !state->refused) {
        change_save(change, state, sizeof *state);
        state->refused = true;
        note_refusal(&change->table->segments[check->segment]);
    }
}

void pk_check_refund(const struct change *change, const struct table_check *check, uint64_t now_ns)
{
    struct state *state = check_find_slot(change->table, check).state;
    if (!state || !check_has_state(check))
        return;
    struct usage usage;
    read_usage(&usage, check, state, now_ns);
    uint64_t taken_ns = check->given->flags & PENSTOCK_CHECK_WHOLE_REFUND
                            ? rate_whole_refund_time(usage.rate, check->taken_ns)
                            : check->taken_ns;
    if (usage.rate->calendar.unit && taken_ns != MOST_RECENT) {
        if (taken_ns < calendar_window(check, now_ns).start_ns || taken_ns >= usage.window.end_ns)
            return;
        taken_ns = MOST_RECENT;
    }
    pk_state_refund(writer_for(change, check, state), &usage, check->cost, taken_ns);
}

/* The `until_ns` of a slot that is reserved for a ban whose end is not written yet. */
#define BAN_RESERVED UINT64_MAX

static struct state ban_until(const struct table_check *check, uint64_t until_ns)
{
    return (struct state){.until_ns = until_ns, .limit = check->limiter->limit_index, .ban = true};
}

bool pk_check_reserve_ban(const struct change *change, const struct table_check *check)
{
    struct segment *segment = &change->table->segments[check->segment];
    note_refusal(segment);
    struct state *old = table_find(change->table, check->segment, ban_tag(check)).state;
    if (old && is_expired(change->table, segment, old))
        change_state(change, old, ban_until(check, BAN_RESERVED));
    return old ||
           pk_slot_insert(change, check->segment, ban_tag(check), ban_until(check, BAN_RESERVED))
               .state;
}

void pk_check_ban(const struct change *change, struct table_check *check, uint64_t until_ns)
{
    struct segment *segment = &change->table->segments[check->segment];
    struct state *ban = table_find(change->table, check->segment, ban_tag(check)).state;
    if (!ban || (ban->until_ns != BAN_RESERVED && ban->until_ns >= until_ns))
        return;
    segment->banned_until_ns = max_u64(segment->banned_until_ns, until_ns);
    ban_filter_add(change->table, check->segment, check->key_hash);
    change_state(change, ban, ban_until(check, until_ns));
    check->flags |= PENSTOCK_FLAG_BAN_STARTED;
}

static void forget(const struct change *change, struct table_check *check, uint64_t tag,
                   uint64_t now_ns)
{
    struct slot slot = table_find(change->table, check->segment, tag);
    if (!slot.state)
        return;
    if (slot.state->until_ns > now_ns)
        check->flags |= PENSTOCK_FLAG_FOUND;
    pk_slot_remove(change, check->segment, slot);
}

void pk_check_unban(const struct change *change, struct table_check *check, uint64_t now_ns)
{
    /* Another check of the group may have lifted this ban already. */
    if (check->flags & PENSTOCK_FLAG_BANNED)
        check->flags |= PENSTOCK_FLAG_FOUND;
    forget(change, check, ban_tag(check), now_ns);
}

void pk_check_reset(const struct change *change, struct table_check *check, uint64_t now_ns)
{
    forget(change, check, state_tag(check), now_ns);
    forget(change, check, ban_tag(check), now_ns);
}

penstock_decision pk_check_report(const struct table *table, const struct table_check *check,
                                  uint64_t now_ns, uint64_t cost)
{
    uint64_t banned_ns = check_ban_left_ns(table, check, now_ns);
    struct availability availability = {0};
    if (check->is_declined) {
        availability = (struct availability){0, CAP_WAIT_NS, CAP_WAIT_NS, CAP_WAIT_NS};
    } else if (check_has_state(check)) {
        struct usage usage;
        read_usage(&usage, check, check_find_slot(table, check).state, now_ns);
        availability = usage_availability(&usage, cost, banned_ns);
    }
    penstock_decision decision =
        decision_from(&check->limiter->rate, availability, cost, banned_ns, now_ns);
    decision.flags |= check->flags & ~(uint32_t)PENSTOCK_FLAG_BANNED;
    decision.lease = check->lease;
    return decision;
}
