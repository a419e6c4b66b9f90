/* The general path for a group that is locked: evaluate every check, find space, and only then
 * write. */
#include "core/group.h"

#include "table/check.h"
#include "table/fast_take.h"

enum {
    /* A larger group needs the common journal. */
    JOURNAL_CHECKS = (JOURNAL_BYTES - sizeof(struct journal)) / JOURNAL_CHECK_BYTES,
};

static void evaluate(struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (check->same_as)
            continue;
        if (check->slot && check_is_protected(check) && !check->slot->is_protected) {
            pk_slot_protect(&group->change, check->slot);
            change_commit(&group->change);
        }
        pk_check_evaluate(&group->change, check, group->now_ns);
        if (group->verdict == PENSTOCK_ALLOW || check->verdict == PENSTOCK_NEVER)
            group->verdict = check->verdict;
    }
}

/* ---- Writing -------------------------------------------------------------------------------- */

static bool is_to_be_banned(const struct table_check *check)
{
    return check->ban_ns && !check->same_as;
}

static void write_check(const struct group *group, const struct change *change,
                        struct table_check *check)
{
    const struct store_request *request = group->request;
    switch (request->operation) {
    case PENSTOCK_TAKE:
    case PENSTOCK_CHARGE:
    case PENSTOCK_BAN:
        if (check->ban_ns)
            pk_check_ban(change, check, group->now_ns);
        else if (request->operation == PENSTOCK_CHARGE || group->verdict == PENSTOCK_ALLOW)
            pk_check_spend(change, check, group->now_ns,
                           request->waiting ? (uint64_t)request->due_ns : group->now_ns);
        break;
    case PENSTOCK_REFUND:
    case PENSTOCK_REFUND_TAKE:
        pk_check_refund(change, check, group->now_ns);
        break;
    case PENSTOCK_RESET:
        pk_check_reset(change, check, group->now_ns);
        break;
    case PENSTOCK_UNBAN:
        pk_check_unban(change, check, group->now_ns);
        break;
    case PENSTOCK_PEEK:
    case PENSTOCK_RELEASE:
    case PENSTOCK_RENEW:
        break;
    }
    if (rate_is_quota(check->rate) ||
        check->flags & (PENSTOCK_FLAG_BAN_STARTED | PENSTOCK_FLAG_FOUND))
        mark_for_sync(&group->table->stripes[check->stripe]);
}

/* Does the operation for every check, as one change. */
static penstock_status write_checks(struct group *group)
{
    struct change common, *change = &group->change;
    if (change->journal && group->request->count > JOURNAL_CHECKS) {
        if (!change_begin_common(change, &common))
            return PENSTOCK_UNAVAILABLE;
        change = &common;
    }
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (!check->same_as)
            write_check(group, change, check);
    if (change == &common)
        change_end_common(&common);
    return PENSTOCK_OK;
}

/* Returns the check that has found no space, or NULL. */
static struct table_check *reserve_space(struct group *group)
{
    uint32_t chunks = 0;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (!check_spends(check) || (check->slot && !check->needs_chunk && !check_is_cap(check)))
            continue;
        bool has_slot = pk_check_reserve_slot(&group->change, check, group->now_ns);
        find_slots(group);
        if (!has_slot)
            return check;
        chunks += check->needs_chunk;
    }
    for (struct table_check *check = group->checks; chunks && check < group->end; check++)
        if (check->needs_chunk && check_spends(check))
            pk_check_reserve_chunk(&group->change, check, chunks);
    if (chunks)
        find_slots(group);
    return NULL;
}

/* Leases are taken before anything is spent, because they alone cannot do without a chunk. A
 * process that dies in between leaves them to expire. Returns as reserve_space does. */
static struct table_check *take_leases(struct group *group)
{
    uint64_t id = 0;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (!check_is_cap(check) || !check_spends(check))
            continue;
        id = id ? id : pk_check_new_lease_id(group->table, check, group->now_ns);
        if (!pk_check_take_lease(&group->change, check, id, group->now_ns)) {
            group->table->header->declined_leases++;
            return check;
        }
    }
    return NULL;
}

static void undo_leases(struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (check_is_cap(check) && check_spends(check)) {
            pk_check_release(&group->change, check, check->lease, group->now_ns);
            check->lease = 0;
            check->flags &= ~(uint32_t)PENSTOCK_FLAG_FOUND;
        }
    }
}

static penstock_status spend(struct group *group)
{
    struct table_check *declined = reserve_space(group);
    declined = declined ? declined : take_leases(group);
    penstock_status status = declined ? PENSTOCK_FULL : write_checks(group);
    if (status == PENSTOCK_OK)
        return status;
    undo_leases(group);
    if (group->change.has_failed)
        return PENSTOCK_UNAVAILABLE;
    if (!declined || group->request->operation == PENSTOCK_CHARGE)
        return status;
    declined->is_declined = true;
    group->verdict = PENSTOCK_DENY;
    return PENSTOCK_OK;
}

/* Bans each check's key for its `ban_ns`. If one ban gets no slot, PENSTOCK_BAN fails as a whole.
 * A refusal does not fail, and starts the bans that do fit. */
static penstock_status ban(struct group *group)
{
    bool is_asked_for = group->request->operation == PENSTOCK_BAN, has_any = false;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        has_any |= is_to_be_banned(check);
        if (!is_to_be_banned(check) || pk_check_reserve_ban(&group->change, check, is_asked_for))
            continue;
        if (is_asked_for)
            return group->change.has_failed ? PENSTOCK_UNAVAILABLE : PENSTOCK_FULL;
        group->table->header->declined_bans++;
        check->ban_ns = 0;
    }
    if (!has_any)
        return PENSTOCK_OK;
    find_slots(group);
    return write_checks(group);
}

static penstock_status refuse(struct group *group)
{
    bool may_ban = group->verdict == PENSTOCK_DENY && !group->request->waiting;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (check->same_as || check->verdict != PENSTOCK_DENY)
            continue;
        pk_check_refuse(&group->change, check, group->now_ns);
        change_commit(&group->change);
        if (may_ban && !(check->flags & PENSTOCK_FLAG_BANNED) &&
            !(check->given->flags & PENSTOCK_CHECK_NO_BAN))
            pk_check_choose_ban(group->table, check, group->now_ns);
    }
    return ban(group);
}

static penstock_status release_or_renew(struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (check->same_as || !check_is_cap(check))
            continue;
        if (group->request->operation == PENSTOCK_RELEASE)
            pk_check_release(&group->change, check, check->given->lease, group->now_ns);
        else if (pk_check_renew(&group->change, check, check->given->lease, group->now_ns))
            find_slots(group);
        else
            return PENSTOCK_FULL;
    }
    return PENSTOCK_OK;
}

static penstock_status apply(struct group *group)
{
    switch (group->request->operation) {
    case PENSTOCK_TAKE:
        return group->verdict == PENSTOCK_ALLOW ? spend(group) : refuse(group);
    case PENSTOCK_CHARGE:
        return spend(group);
    case PENSTOCK_BAN:
        return ban(group);
    case PENSTOCK_REFUND:
    case PENSTOCK_REFUND_TAKE:
    case PENSTOCK_RESET:
    case PENSTOCK_UNBAN:
        return write_checks(group);
    case PENSTOCK_RELEASE:
    case PENSTOCK_RENEW:
        return release_or_renew(group);
    case PENSTOCK_PEEK:
        break;
    }
    return PENSTOCK_OK;
}

static void report(const struct group *group)
{
    const struct store_request *request = group->request;
    bool reports_cost =
        operation_reports_cost(request->operation, group->verdict == PENSTOCK_ALLOW);
    for (size_t i = 0; i < request->count; i++) {
        const struct table_check *check = &group->checks[i];
        request->each[i] = check->same_as ? request->each[check->same_as - group->checks]
                                          : pk_check_report(group->table, check, group->now_ns,
                                                            reports_cost ? check->cost : 0);
        /* Usage that was rounded up for lack of space can look like debt, but the take passed. */
        if (request->operation == PENSTOCK_TAKE && !reports_cost) {
            request->each[i].verdict = PENSTOCK_ALLOW;
            request->each[i].retry_after_ns = 0;
        }
    }
}

penstock_status pk_table_decide_group(struct group *group)
{
    uint64_t kept_tags[3 * PENSTOCK_GROUP_MAX];
    struct rate own_rates[PENSTOCK_GROUP_MAX];
    for (struct table_check *check = group->checks; check < group->end; check++) {
        check->rate = &check->limiter->rate;
        if (check->given->flags & PENSTOCK_CHECK_OWN_COUNT) {
            own_rates[check - group->checks] =
                rate_with_count(*check->rate, own_count_of(check->given));
            check->rate = &own_rates[check - group->checks];
        }
        kept_tags[group->change.kept_count++] = tag_of(check->limiter, check->key_hash);
        kept_tags[group->change.kept_count++] = tag_for(check->key_hash, 0);
        if (check->rate->ban_max_ns)
            kept_tags[group->change.kept_count++] = past_bans_tag(check->key_hash);
    }
    group->change.kept_tags = kept_tags;
    group->verdict = PENSTOCK_ALLOW;
    if (!operation_is_on_lease(group->request->operation))
        evaluate(group);
    penstock_status status = apply(group);
    if (status == PENSTOCK_OK && group->request->each)
        report(group);
    group->change.kept_tags = NULL;
    group->change.kept_count = 0;
    return status;
}
