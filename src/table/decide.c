/* Deciding a group: lock its stripes, choose the time, and try the fast path before group.c's. */
#include "core/group.h"
#include "table/check.h"
#include "table/fast_take.h"

enum {
    FAST_CHECKS = 16, /* the most that take_fast handles */
};

_Static_assert((8 + sizeof(struct state)) * FAST_CHECKS <= JOURNAL_CHECK_BYTES,
               "a fast take fits in a stripe's own journal");

/* ---- Locking -------------------------------------------------------------------------------- */

static void add_stripe(struct group *group, uint32_t stripe)
{
    uint32_t *stripes = group->stripes;
    size_t at = 0;
    while (at < group->stripe_count && stripes[at] < stripe)
        at++;
    if (at < group->stripe_count && stripes[at] == stripe)
        return;
    for (size_t i = group->stripe_count++; i > at; i--)
        stripes[i] = stripes[i - 1];
    stripes[at] = stripe;
}

static void release_stripes(const struct group *group, size_t count)
{
    for (size_t i = 0; i < count; i++)
        lock_release(group->table, &group->table->stripes[group->stripes[i]].lock);
}

static bool lock_stripes(const struct group *group)
{
    for (size_t i = 0; i < group->stripe_count; i++) {
        if (!lock_take(group->table, &group->table->stripes[group->stripes[i]].lock)) {
            release_stripes(group, i);
            return false;
        }
    }
    return true;
}

/* Locks the stripes of the first limiter's table. If a limiter turns out not to be bound to that,
 * it binds it and starts again. */
FAST penstock_status lock_group(struct group *group)
{
    struct table_store *store = store_of(&group->checks->limiter->base);
    for (size_t tries = 0; tries <= 4 * group->request->count; tries++) {
        struct table *table = group->table = table_of(group->checks->limiter);
        bool is_on_clock = group->request->time_ns == PENSTOCK_NOW;
        group->now_ns = is_on_clock ? table_now(table) : (uint64_t)group->request->time_ns;
        if (UNLIKELY(is_on_clock && group->now_ns >= atomic_load_explicit(&table->upkeep_ns,
                                                                          memory_order_relaxed)))
            store->upkeep(store);
        group->stripe_count = 0;
        for (struct table_check *check = group->checks; check < group->end; check++)
            add_stripe(group, check->stripe = stripe_for(table, check->key_hash));
        if (!lock_stripes(group))
            return PENSTOCK_UNAVAILABLE;
        const struct table_check *check = group->checks;
        while (check < group->end && limiter_is_bound(check->limiter, table))
            check++;
        if (check == group->end)
            return PENSTOCK_OK;
        release_stripes(group, group->stripe_count);

        penstock_error error;
        if (table->is_standby) /* Another process may have gone back to the file. */
            store->upkeep(store);
        if ((table != store->table &&
             !pk_table_rebind(group->checks->limiter, NULL, NULL, &error)) ||
            !pk_table_rebind(check->limiter, NULL, NULL, &error))
            return error.status;
    }
    return PENSTOCK_FULL;
}

/* ---- Preparing ------------------------------------------------------------------------------ */

/* Merges each check into an earlier check of the same state, if there is one. */
static penstock_status merge_duplicates(struct group *group)
{
    for (struct table_check *later = group->checks + 1; later < group->end; later++) {
        for (struct table_check *first = group->checks; first < later && !later->same_as; first++) {
            if (first->key_hash != later->key_hash || first->limiter->salt != later->limiter->salt)
                continue;
            if (first->limiter->limit_index != later->limiter->limit_index ||
                first->limiter->rate.ban_ns != later->limiter->rate.ban_ns ||
                first->limiter->rate.ban_max_ns != later->limiter->rate.ban_max_ns ||
                first->taken_ns != later->taken_ns || !checks_agree(first->given, later->given))
                return PENSTOCK_INVALID;
            first->cost = limiter_cost(&first->limiter->base, add_capped(first->cost, later->cost));
            first->ban_ns = max_u64(first->ban_ns, later->ban_ns);
            later->same_as = first;
        }
    }
    return PENSTOCK_OK;
}

/* The clock was read before the locks were taken, and a caller's time may be stale. So this moves
 * the group's time up to the latest that has been seen, and records it. */
FAST void choose_time(struct group *group)
{
    bool on_clock = group->request->time_ns == PENSTOCK_NOW;
    bool advances_name = group->request->operation != PENSTOCK_PEEK;
    uint64_t clock_ns = on_clock ? group->now_ns : 0;
    for (size_t i = 0; on_clock && i < group->stripe_count; i++)
        clock_ns = max_u64(clock_ns, group->table->stripes[group->stripes[i]].clock_ns);
    for (struct table_check *check = group->checks; check < group->end; check++) {
        struct stripe *stripe = &group->table->stripes[check->stripe];
        struct name_record *name = check->limiter->name;
        stripe->clock_ns = max_u64(stripe->clock_ns, clock_ns);
        if (on_clock && advances_name && name->time_ns & CALLER_TIME_ONLY)
            name->time_ns &= ~CALLER_TIME_ONLY;
        group->now_ns = min_u64(max_u64(group->now_ns, name_time_ns(name, stripe)), INT64_MAX);
    }
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (advances_name && group->now_ns > clock_ns)
            name_advance(check->limiter->name, group->now_ns);
}

penstock_status pk_table_lock_key(struct group *group)
{
    penstock_status status = lock_group(group);
    if (status != PENSTOCK_OK)
        return status;
    group->change = change_begin(group->table, group->checks->stripe);
    choose_time(group);
    return PENSTOCK_OK;
}

/* ---- The whole decision --------------------------------------------------------------------- */

/* Decides the usual take: each cost is 1, and each key has a state in its slot and no ban. Returns
 * false, having changed nothing, if the group needs the general path. */
static bool take_fast(struct group *group)
{
    const struct store_request *request = group->request;
    struct state_words after[FAST_CHECKS];
    bool is_refused[FAST_CHECKS], any_is_refused = false;
    size_t count = request->count;
    if (request->operation != PENSTOCK_TAKE || request->waiting || !request->each ||
        count > FAST_CHECKS)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct table_check *check = &group->checks[i];
        if (!check->slot || check->cost != 1 || check->same_as || check_is_cap(check) ||
            check->given->flags & (PENSTOCK_CHECK_NO_SPEND | PENSTOCK_CHECK_OWN_COUNT |
                                   (check->slot->is_protected ? 0 : PENSTOCK_CHECK_PROTECTED)) ||
            check_ban_left_ns(group->table, check, group->now_ns))
            return false;
        enum outcome outcome =
            take_from_state(check->limiter, check->slot, group->now_ns, &after[i]);
        is_refused[i] = outcome == REFUSED;
        any_is_refused |= is_refused[i];
        if (outcome == UNDECIDED || (is_refused[i] && check->limiter->rate.ban_ns))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        const struct table_check *check = &group->checks[i];
        if (!any_is_refused)
            change_words(&group->change, check->slot, after[i]);
        else if (is_refused[i])
            mark_refused(check->slot);
        if (!any_is_refused && rate_is_quota(&check->limiter->rate))
            mark_for_sync(&group->table->stripes[check->stripe]);
        pk_state_report(group->table, &check->limiter->rate, check->slot, group->now_ns,
                        any_is_refused, &request->each[i]);
    }
    return true;
}

/* `locations` are where the keys were expected in the table `located`, which may be NULL. */
static penstock_status decide(struct group *group, const struct table *located,
                              const struct key_location *locations)
{
    penstock_status status = lock_group(group);
    if (status != PENSTOCK_OK)
        return status;
    group->change = change_begin(group->table, group->stripes[0]);
    status = merge_duplicates(group);
    if (status == PENSTOCK_OK) {
        choose_time(group);
        for (struct table_check *check = group->checks; check < group->end; check++) {
            if (located == group->table)
                check->slot = find_at_location(located, &locations[check - group->checks],
                                               tag_of(check->limiter, check->key_hash));
            if (!check->slot)
                check_find_slot(group->table, check);
        }
        status = take_fast(group) ? PENSTOCK_OK : pk_table_decide_group(group);
    }
    change_commit(&group->change);
    release_stripes(group, group->stripe_count);
    return status;
}

FAST uint64_t hash_of_check(const penstock_check *check)
{
    return check->flags & PENSTOCK_CHECK_FINGERPRINT
               ? hash_in_fingerprint(check)
               : limiter_hash(check->limiter, check->key, check->key_size);
}

void pk_table_prefetch(const penstock_check *check)
{
    const struct table_limiter *limiter = (struct table_limiter *)check->limiter;
    const struct table *table = table_of(limiter);
    struct key_location location = locate(table, limiter, hash_of_check(check));
    prefetch(table, &location);
}

static penstock_status decide_request(const struct store_request *request, bool *was_in_standby)
{
    struct table_check checks[PENSTOCK_GROUP_MAX];
    uint32_t stripes[PENSTOCK_GROUP_MAX];
    stripes[0] = 0;
    checks[0].limiter = (struct table_limiter *)request->checks->limiter;
    struct key_location locations[PENSTOCK_GROUP_MAX];
    const struct table *table = table_of(checks[0].limiter);
    struct group group = {
        .request = request, .checks = checks, .end = checks + request->count, .stripes = stripes};
    for (size_t i = 0; i < request->count; i++) {
        const penstock_check *given = &request->checks[i];
        checks[i] = (struct table_check){0};
        checks[i].limiter = (struct table_limiter *)given->limiter;
        checks[i].given = given;
        checks[i].key_hash = hash_of_check(given);
        checks[i].cost = limiter_cost(given->limiter, given->cost);
        checks[i].taken_ns = check_corrects_take(request->operation, given)
                                 ? (uint64_t)given->taken_ns
                                 : MOST_RECENT;
        if (request->operation == PENSTOCK_BAN)
            checks[i].ban_ns = (uint64_t)min_i64(given->ban_ns, CENTURY_NS);
    }
    /* A prefetch waits for its address to be translated. Only those that are close together in the
     * code wait at the same time, so no hashing comes between them. */
    for (size_t i = 0; i < request->count; i++)
        locations[i] = locate(table, checks[i].limiter, checks[i].key_hash);
    for (size_t i = 0; i < request->count; i++)
        prefetch(table, &locations[i]);
    penstock_status status = decide(&group, table, locations);
    *was_in_standby = group.table->is_standby;
    return status;
}

static penstock_status decide_in_standby(const struct store_request *request)
{
    return decide_request(request, &(bool){false});
}

/* A standby table is the local count of a store that is failing. A table that a stopped process has
 * locked has no such count, except in the limiters that ask for one. */
penstock_status pk_table_decide(penstock_store *base, const struct store_request *request)
{
    struct table_store *store = (struct table_store *)base;
    if (UNLIKELY(store->table->is_standby) && table_now(store->table) >= store->table->upkeep_ns)
        store->upkeep(store);
    bool is_failing = store->table->is_standby, was_in_standby = false;
    penstock_status status =
        is_failing ? PENSTOCK_UNAVAILABLE : decide_request(request, &was_in_standby);
    for (size_t i = 0; UNLIKELY(was_in_standby) && status == PENSTOCK_OK && i < request->count; i++)
        request->each[i].flags |= PENSTOCK_FLAG_DEGRADED;
    if (status != PENSTOCK_UNAVAILABLE ||
        !pk_decide_on_error(request, is_failing ? PENSTOCK_ON_ERROR_LOCAL : PENSTOCK_ON_ERROR_FAIL,
                            capped_i64(table_now(store->table)),
                            is_failing ? decide_in_standby : pk_decide_on_fallback))
        return status;
    store->degraded++;
    return PENSTOCK_OK;
}

bool pk_table_take_one(struct table_limiter *limiter, uint64_t key_hash)
{
    static const struct store_request take = {PENSTOCK_TAKE, .count = 1, .time_ns = PENSTOCK_NOW};
    static const penstock_check plain;
    uint32_t stripe = 0;
    struct table_check check = {.limiter = limiter,
                                .given = &plain,
                                .key_hash = key_hash,
                                .cost = 1,
                                .taken_ns = MOST_RECENT};
    struct group group = {
        .request = &take, .checks = &check, .end = &check + 1, .stripes = &stripe};
    return decide(&group, NULL, NULL) == PENSTOCK_OK && group.verdict == PENSTOCK_ALLOW;
}
