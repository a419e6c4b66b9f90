#include "store/target.h"

#include "store/ban_filter.h"
#include "store/ban_share.h"
#include "store/room.h"
#include "store/use.h"

static uint64_t state_tag(const struct target *target)
{
    return tag_of(target->limiter, target->key_hash);
}

static uint64_t ban_tag(const struct target *target)
{
    return tag_for(target->key_hash, 0);
}

/* Slots move when others are placed, so each step makes sure of its own. */
static struct slot find_state(const struct table *table, const struct target *target)
{
    if (target->overflows)
        return (struct slot){NULL, &table->limits[target->limiter->limit_row].overflow};
    if (target->slot.tag && *target->slot.tag == state_tag(target))
        return target->slot;
    return table_find(table, target->segment, state_tag(target));
}

static bool may_hold_bans(const struct table *table, const struct target *target, uint64_t now)
{
    return table->segments[target->segment].banned_until_ns > now;
}

static uint64_t ban_left(const struct table *table, const struct target *target, uint64_t now)
{
    if (!may_hold_bans(table, target, now))
        return 0;
    const struct state *ban = table_find(table, target->segment, ban_tag(target)).state;
    return ban ? sub_floored(ban->until_ns, now) : 0;
}

/* A limit of 0 has no use to keep: it passes a cost of 0 and nothing else. */
static bool keeps_use(const struct target *target)
{
    return target->limiter->rate.count > 0;
}

static struct pen pen_for(const struct change *change, const struct target *target,
                          struct state *state)
{
    return (struct pen){change, target->limiter, target->segment, state};
}

static uint32_t name_row_of(const struct table *table, const struct target *target)
{
    return (uint32_t)(target->limiter->name - table->names);
}

static bool has_room(const struct change *change, const struct target *target)
{
    return pk_room_exists(change, target->segment, state_tag(target));
}

/* Finds out whether a new key has to share the overflow state, and if so takes its lock. */
static penstock_status check_for_overflow(struct change *change, struct target *target)
{
    if (has_room(change, target))
        return PENSTOCK_OK;
    penstock_status status = pk_room_reserve(change, target->segment, 1);
    if (status != PENSTOCK_OK || has_room(change, target))
        return status;
    target->overflows = true;
    count_event(&change->table->segments[target->segment].overflows);
    return change_take_common(change);
}

static penstock_status judge_use(struct change *change, struct target *target, uint64_t now)
{
    const struct table *table = change->table;
    const struct table_limiter *limiter = target->limiter;
    target->slot = find_state(table, target);
    struct state *state = target->slot.state;
    if (!state && table->segments[target->segment].banned_until_ns) {
        penstock_status status = check_for_overflow(change, target);
        if (status != PENSTOCK_OK)
            return status;
        state = find_state(table, target).state;
    }
    target->is_new = !state;

    struct usage use;
    pk_use_read(&use, limiter, state, now);
    target->lacks_room = !pk_usage_fits(&use, min_u64(target->cost, limiter->rate.capacity));
    target->needs_chunk = pk_use_needs_chunk(&use, target->cost);

    /* Expired entries are dropped now, so that no later step walks them again. A peek into the
     * future must leave them. */
    if (state && limiter->rate.algorithm == PENSTOCK_SLIDING_LOG &&
        use.log.used != log_view(table, state).used &&
        now <= horizon_of(limiter->name, &table->segments[target->segment])) {
        pk_use_rewrite(pen_for(change, target, state), &use);
        change_commit(change);
    }
    return PENSTOCK_OK;
}

penstock_status pk_target_judge(struct change *change, struct target *target, uint64_t now)
{
    penstock_status status = keeps_use(target) ? judge_use(change, target, now) : PENSTOCK_OK;
    if (ban_left(change->table, target, now))
        target->flags |= PENSTOCK_FLAG_BANNED;
    if (target->cost > target->limiter->rate.capacity)
        target->verdict = PENSTOCK_NEVER;
    else if (target->lacks_room || target->flags & PENSTOCK_FLAG_BANNED)
        target->verdict = PENSTOCK_DENY;
    else
        target->verdict = PENSTOCK_ALLOW;
    return status;
}

penstock_status pk_target_prepare_spend(struct change *change, const struct target *target,
                                        size_t count)
{
    if (target->needs_chunk)
        pk_room_reserve_chunk(change, target->segment);
    if (!target->is_new || !target->cost)
        return PENSTOCK_OK;
    return pk_room_reserve(change, target->segment, (uint32_t)count);
}

void pk_target_propose_ban(struct table *table, struct target *target)
{
    if (!target->limiter->rate.ban_ns || target->flags & PENSTOCK_FLAG_BANNED)
        return;
    if (pk_ban_share_admits(table, target->segment, ban_tag(target), name_row_of(table, target)))
        target->ban_ns = target->limiter->rate.ban_ns;
    else
        table->header->declined_bans++;
}

penstock_status pk_target_prepare_ban(struct change *change, const struct target *target,
                                      size_t count)
{
    if (table_find(change->table, target->segment, ban_tag(target)).state)
        return PENSTOCK_OK;
    return pk_room_reserve(change, target->segment, (uint32_t)count);
}

void pk_target_spend(const struct change *change, struct target *target, uint64_t now, uint64_t due)
{
    if (!target->cost || !keeps_use(target))
        return;
    target->slot = find_state(change->table, target);
    if (!target->slot.state)
        target->slot = pk_slot_claim(change, target->segment, state_tag(target),
                                     (struct state){.limit = target->limiter->limit_row});
    struct state *state = target->slot.state;
    if (!state) /* This group has just moved a ban into the last slot at hand; that is counted. */
        return;
    struct usage use;
    pk_use_read(&use, target->limiter, state, now);
    pk_use_spend(pen_for(change, target, state), &use, target->cost, due);
}

void pk_target_refuse(const struct change *change, const struct target *target, uint64_t now)
{
    struct state *state = find_state(change->table, target).state;
    if (!state || !keeps_use(target))
        return;
    if (state->limit != target->limiter->limit_row) {
        /* The retry-after that we give holds only if this limit's rate applies from now on. */
        struct usage use;
        pk_use_read(&use, target->limiter, state, now);
        pk_use_rewrite(pen_for(change, target, state), &use);
    }
    if (target->lacks_room && !state->refused) {
        change_save(change, state, sizeof *state);
        state->refused = true;
        note_refusal(&change->table->segments[target->segment]);
    }
}

void pk_target_refund(const struct change *change, const struct target *target, uint64_t now)
{
    struct state *state = find_state(change->table, target).state;
    if (!state || !keeps_use(target))
        return;
    struct usage use;
    pk_use_read(&use, target->limiter, state, now);
    pk_use_refund(pen_for(change, target, state), &use, target->cost, target->taken_ns);
}

/* A slot that is claimed for a ban whose end is not written yet. */
#define CLAIMED UINT64_MAX

static struct state ban_until(const struct target *target, uint64_t until_ns)
{
    return (struct state){.until_ns = until_ns, .limit = target->limiter->limit_row, .ban = true};
}

bool pk_target_claim_ban(const struct change *change, const struct target *target)
{
    struct segment *segment = &change->table->segments[target->segment];
    note_refusal(segment);
    struct state *old = table_find(change->table, target->segment, ban_tag(target)).state;
    if (old && is_expired(change->table, segment, old))
        change_state(change, old, ban_until(target, CLAIMED));
    return old ||
           pk_slot_claim(change, target->segment, ban_tag(target), ban_until(target, CLAIMED))
               .state;
}

void pk_target_ban(const struct change *change, struct target *target, uint64_t until_ns)
{
    struct segment *segment = &change->table->segments[target->segment];
    struct state *ban = table_find(change->table, target->segment, ban_tag(target)).state;
    if (!ban || (ban->until_ns != CLAIMED && ban->until_ns >= until_ns))
        return;
    segment->banned_until_ns = max_u64(segment->banned_until_ns, until_ns);
    ban_filter_add(change->table, target->segment, target->key_hash);
    change_state(change, ban, ban_until(target, until_ns));
    target->flags |= PENSTOCK_FLAG_BAN_STARTED;
}

void pk_target_reset(const struct change *change, struct target *target, uint64_t now)
{
    uint64_t tags[] = {state_tag(target), ban_tag(target)};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        struct slot slot = table_find(change->table, target->segment, tags[i]);
        if (!slot.state)
            continue;
        if (slot.state->until_ns > now)
            target->flags |= PENSTOCK_FLAG_FOUND;
        pk_slot_remove(change, target->segment, slot);
    }
}

penstock_decision pk_target_report(const struct table *table, const struct target *target,
                                   uint64_t now, uint64_t cost)
{
    uint64_t banned_ns = ban_left(table, target, now);
    struct availability standing = {0};
    if (keeps_use(target)) {
        struct usage use;
        pk_use_read(&use, target->limiter, find_state(table, target).state, now);
        standing = pk_usage_availability(&use, cost, banned_ns);
    }
    penstock_decision decision =
        pk_decision_from(&target->limiter->rate, standing, cost, banned_ns, now);
    decision.flags |= target->flags & ~(uint32_t)PENSTOCK_FLAG_BANNED;
    return decision;
}
