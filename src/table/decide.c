/* Deciding a group: lock its segments, choose the time, evaluate every check, then write. */
#include "table/table.h"

#include "core/group.h"
#include "table/check.h"
#include "table/encoding.h"
#include "table/fast_take.h"
#include "table/records.h"
#include "table/slots.h"

enum {
    /* A larger group needs the common journal. */
    JOURNAL_CHECKS = (JOURNAL_BYTES - sizeof(struct journal) - sizeof(struct segment_extension)) /
                     JOURNAL_CHECK_BYTES,
    FAST_CHECKS = 16, /* the most that take_fast handles */
};

_Static_assert(FAST_CHECKS *(8 + sizeof(struct state)) <= JOURNAL_CHECK_BYTES,
               "a fast take fits in a segment's own journal");

struct group {
    const struct store_request *request;
    struct table *table;
    struct table_check *checks, *end;
    uint32_t *segments; /* those of the checks, each once, in rising order */
    size_t segment_count;
    uint64_t now_ns;
    struct change change;
    penstock_verdict verdict;
    bool is_declined; /* one of its checks is */
};

static void add_segment(struct group *group, uint32_t segment)
{
    uint32_t *segments = group->segments;
    size_t at = 0;
    while (at < group->segment_count && segments[at] < segment)
        at++;
    if (at < group->segment_count && segments[at] == segment)
        return;
    for (size_t i = group->segment_count++; i > at; i--)
        segments[i] = segments[i - 1];
    segments[at] = segment;
}

static void release_segments(const struct group *group, size_t count)
{
    for (size_t i = 0; i < count; i++)
        lock_release(group->table, &group->table->segments[group->segments[i]].lock);
}

static penstock_status lock_segments(const struct group *group)
{
    for (size_t i = 0; i < group->segment_count; i++) {
        penstock_status status =
            lock_take(group->table, &group->table->segments[group->segments[i]].lock);
        if (status != PENSTOCK_OK) {
            release_segments(group, i);
            return status;
        }
    }
    return PENSTOCK_OK;
}

/* Locks the segments. If a limiter's records turn out to be stale, it looks them up and retries. */
static penstock_status lock_group(const struct group *group)
{
    for (size_t tries = 0; tries <= 2 * group->request->count; tries++) {
        penstock_status status = lock_segments(group);
        if (status != PENSTOCK_OK)
            return status;
        const struct table_check *check = group->checks;
        while (check < group->end && check->limiter->generation == group->table->header->generation)
            check++;
        if (check == group->end)
            return PENSTOCK_OK;
        release_segments(group, group->segment_count);
        status = pk_table_reattach(check->limiter);
        if (status != PENSTOCK_OK)
            return status;
    }
    return PENSTOCK_FULL;
}

/* Merges each check into an earlier check of the same state, if there is one. */
static penstock_status merge_duplicates(struct group *group)
{
    for (struct table_check *later = group->checks + 1; later < group->end; later++) {
        for (struct table_check *first = group->checks; first < later && !later->same_as; first++) {
            if (first->key_hash != later->key_hash || first->limiter->salt != later->limiter->salt)
                continue;
            if (first->limiter->limit_index != later->limiter->limit_index ||
                first->limiter->rate.ban_ns != later->limiter->rate.ban_ns ||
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
static void choose_time(struct group *group)
{
    bool on_clock = group->request->time_ns == PENSTOCK_NOW;
    bool advances_name = group->request->operation != PENSTOCK_PEEK;
    uint64_t clock_ns = on_clock ? group->now_ns : 0;
    for (size_t i = 0; on_clock && i < group->segment_count; i++)
        clock_ns = max_u64(clock_ns, group->table->segments[group->segments[i]].clock_ns);
    for (struct table_check *check = group->checks; check < group->end; check++) {
        struct segment *segment = &group->table->segments[check->segment];
        struct name_record *name = check->limiter->name;
        segment->clock_ns = max_u64(segment->clock_ns, clock_ns);
        if (on_clock && advances_name && name->time_ns & CALLER_TIME_ONLY)
            name->time_ns &= ~CALLER_TIME_ONLY;
        group->now_ns = min_u64(max_u64(group->now_ns, name_time_ns(name, segment)), INT64_MAX);
    }
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (advances_name && group->now_ns > clock_ns)
            name_advance(check->limiter->name, group->now_ns);
}

/* The earlier check, if any, with which this one shares an overflow state. */
static struct table_check *earlier_with_same_overflow(const struct group *group,
                                                      const struct table_check *check)
{
    if (!check->overflows || check->flags & PENSTOCK_FLAG_BANNED ||
        !operation_asks_admission(group->request->operation))
        return NULL;
    for (struct table_check *first = group->checks; first < check; first++)
        if (first->overflows && first->limiter->limit_index == check->limiter->limit_index &&
            checks_agree(first->given, check->given))
            return first;
    return NULL;
}

static penstock_status evaluate(struct group *group)
{
    group->verdict = PENSTOCK_ALLOW;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (check->same_as)
            continue;
        penstock_status status = pk_check_evaluate(&group->change, check, group->now_ns);
        struct table_check *earlier =
            status == PENSTOCK_OK ? earlier_with_same_overflow(group, check) : NULL;
        if (earlier) {
            earlier->cost = add_capped(earlier->cost, check->cost);
            check->same_as = earlier;
            status = pk_check_evaluate(&group->change, earlier, group->now_ns);
        }
        if (status != PENSTOCK_OK)
            return status;
        penstock_verdict verdict = (earlier ? earlier : check)->verdict;
        if (group->verdict == PENSTOCK_ALLOW || verdict == PENSTOCK_NEVER)
            group->verdict = verdict;
    }
    return PENSTOCK_OK;
}

/* Leases are taken before anything is spent, because only they can find no space. If one does, the
 * others are released again. A process that dies in between leaves them to expire. */
static bool take_leases(struct group *group)
{
    uint64_t id = 0;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (!check->limiter->base.is_cap || !check_spends(check))
            continue;
        id = id ? id : pk_check_new_lease_id(group->table, check, group->now_ns);
        if (pk_check_take_lease(&group->change, check, id, group->now_ns))
            continue;
        for (struct table_check *taken = group->checks; taken < check; taken++) {
            if (taken->lease)
                pk_check_release(&group->change, taken, id, group->now_ns);
            taken->lease = taken->flags = 0;
        }
        check->is_declined = group->is_declined = true;
        group->verdict = PENSTOCK_DENY;
        return false;
    }
    return true;
}

static penstock_status spend(struct group *group)
{
    const struct store_request *request = group->request;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        penstock_status status = pk_check_prepare_spend(&group->change, check, request->count);
        if (status != PENSTOCK_OK)
            return status;
    }
    if (!take_leases(group))
        return PENSTOCK_OK;
    uint64_t due_ns = request->waiting ? (uint64_t)request->due_ns : group->now_ns;
    for (struct table_check *check = group->checks; check < group->end; check++)
        pk_check_spend(&group->change, check, group->now_ns, due_ns);
    return PENSTOCK_OK;
}

static bool is_to_be_banned(const struct table_check *check)
{
    return check->ban_ns && !check->same_as;
}

/* Bans each check's key for its `ban_ns`. If one ban gets no slot, PENSTOCK_BAN fails as a whole. A
 * refusal does not fail, and keeps the bans that did fit. */
static penstock_status ban(struct group *group)
{
    const struct store_request *request = group->request;
    bool all_fit = true;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        penstock_status status = is_to_be_banned(check)
                                     ? pk_check_prepare_ban(&group->change, check, request->count)
                                     : PENSTOCK_OK;
        if (status != PENSTOCK_OK)
            return status;
    }
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (is_to_be_banned(check))
            all_fit = pk_check_reserve_ban(&group->change, check) && all_fit;
    bool fails = !all_fit && request->operation == PENSTOCK_BAN;
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (is_to_be_banned(check))
            pk_check_ban(&group->change, check, fails ? 0 : group->now_ns + check->ban_ns);
    return fails ? PENSTOCK_FULL : PENSTOCK_OK;
}

static penstock_status refuse(struct group *group)
{
    bool may_ban = group->verdict == PENSTOCK_DENY && !group->request->waiting;
    for (struct table_check *check = group->checks; check < group->end; check++) {
        if (check->same_as || check->verdict != PENSTOCK_DENY)
            continue;
        pk_check_refuse(&group->change, check, group->now_ns);
        change_commit(&group->change);
        if (may_ban)
            pk_check_propose_ban(group->table, check);
    }
    return ban(group);
}

static penstock_status refund(struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (!check->same_as)
            pk_check_refund(&group->change, check, group->now_ns);
    return PENSTOCK_OK;
}

static penstock_status reset(struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (!check->same_as)
            pk_check_reset(&group->change, check, group->now_ns);
    return PENSTOCK_OK;
}

static penstock_status unban(struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (!check->same_as)
            pk_check_unban(&group->change, check, group->now_ns);
    return PENSTOCK_OK;
}

static penstock_status release(struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++)
        if (!check->same_as && check->limiter->base.is_cap)
            pk_check_release(&group->change, check, check->given->lease, group->now_ns);
    return PENSTOCK_OK;
}

static penstock_status renew(struct group *group)
{
    penstock_status status = PENSTOCK_OK;
    for (struct table_check *check = group->checks; check < group->end && !status; check++)
        if (!check->same_as && check->limiter->base.is_cap)
            status = pk_check_renew(&group->change, check, check->given->lease, group->now_ns);
    return status;
}

static penstock_status apply(struct group *group)
{
    switch (group->request->operation) {
    case PENSTOCK_TAKE:
        return group->verdict == PENSTOCK_ALLOW ? spend(group) : refuse(group);
    case PENSTOCK_PEEK:
        break;
    case PENSTOCK_CHARGE:
        return spend(group);
    case PENSTOCK_REFUND:
    case PENSTOCK_REFUND_TAKE:
        return refund(group);
    case PENSTOCK_BAN:
        return ban(group);
    case PENSTOCK_RESET:
        return reset(group);
    case PENSTOCK_UNBAN:
        return unban(group);
    case PENSTOCK_RELEASE:
        return release(group);
    case PENSTOCK_RENEW:
        return renew(group);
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

/* Decides the usual take: each cost is 1, and each key has a state in its slot and no ban. Returns
 * false, having changed nothing, if the group needs the general path. */
static bool take_fast(struct group *group)
{
    const struct store_request *request = group->request;
    struct state *stored[FAST_CHECKS];
    struct state_words after[FAST_CHECKS];
    bool is_refused[FAST_CHECKS], any_is_refused = false;
    size_t count = request->count;
    if (request->operation != PENSTOCK_TAKE || request->waiting || !request->each ||
        count > FAST_CHECKS)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct table_check *check = &group->checks[i];
        if (check->cost != 1 || check->same_as || check->given->flags & PENSTOCK_CHECK_NO_SPEND ||
            check_ban_left_ns(group->table, check, group->now_ns))
            return false;
        stored[i] =
            table_find(group->table, check->segment, tag_of(check->limiter, check->key_hash)).state;
        enum outcome outcome =
            stored[i] ? take_from_state(check->limiter, stored[i], group->now_ns, &after[i])
                      : UNDECIDED;
        is_refused[i] = outcome == REFUSED;
        any_is_refused |= is_refused[i];
        if (outcome == UNDECIDED || (is_refused[i] && check->limiter->rate.ban_ns))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        const struct table_check *check = &group->checks[i];
        if (!any_is_refused)
            change_words(&group->change, stored[i], after[i]);
        else if (is_refused[i])
            mark_refused(group->table, check->segment, stored[i]);
        pk_state_report(check->limiter, stored[i], group->now_ns, any_is_refused,
                        &request->each[i]);
    }
    return true;
}

static penstock_status decide_locked(struct group *group)
{
    penstock_status status = merge_duplicates(group);
    if (status != PENSTOCK_OK)
        return status;
    choose_time(group);
    if (take_fast(group))
        return PENSTOCK_OK;
    if (group->change.journal && group->request->count > JOURNAL_CHECKS)
        status = change_take_common(&group->change);
    if (status == PENSTOCK_OK && !operation_is_on_lease(group->request->operation))
        status = evaluate(group);
    if (status == PENSTOCK_OK)
        status = apply(group);
    if (status == PENSTOCK_OK && group->request->each)
        report(group);
    return status;
}

static penstock_status decide(struct group *group)
{
    penstock_status status = lock_group(group);
    if (status != PENSTOCK_OK)
        return status;
    group->change = change_begin(group->table, group->segments[0]);
    status = decide_locked(group);
    change_end(&group->change);
    release_segments(group, group->segment_count);
    if (compaction_is_due(group->table))
        pk_compact_when_due(group->table);
    return status;
}

/* Hashes a check's key, and starts fetching what deciding it will touch. Returns the hash. */
FAST uint64_t locate(const penstock_check *check)
{
    const struct table *table = table_of(check->limiter);
    struct table_limiter *limiter = (struct table_limiter *)check->limiter;
    uint64_t key_hash = check->flags & PENSTOCK_CHECK_FINGERPRINT
                            ? hash_in_fingerprint(check)
                            : limiter_hash(check->limiter, check->key, check->key_size);
    uint32_t segment = segment_for(table, key_hash);
    struct candidates candidates =
        candidates_for(column_of(table, segment), tag_of(limiter, key_hash));
    bucket_prefetch(candidates.buckets[0]);
    bucket_prefetch(candidates.buckets[1]);
    __builtin_prefetch(&table->segments[segment], 1);
    return key_hash;
}

void pk_table_prefetch(const penstock_check *check)
{
    locate(check);
}

/* Returns PENSTOCK_PENDING if a lease found no space, and a recount has since made some. */
static penstock_status decide_request(struct table *table, const struct store_request *request,
                                      bool may_recount)
{
    struct table_check checks[PENSTOCK_GROUP_MAX];
    uint32_t segments[PENSTOCK_GROUP_MAX];
    segments[0] = 0;
    struct group group = {.request = request,
                          .table = table,
                          .checks = checks,
                          .end = checks + request->count,
                          .segments = segments};
    for (size_t i = 0; i < request->count; i++) {
        const penstock_check *given = &request->checks[i];
        uint64_t key_hash = locate(given);
        checks[i] = (struct table_check){0};
        checks[i].limiter = (struct table_limiter *)given->limiter;
        checks[i].given = given;
        checks[i].key_hash = key_hash;
        checks[i].segment = segment_for(table, key_hash);
        checks[i].is_on_clock = request->time_ns == PENSTOCK_NOW;
        checks[i].cost = limiter_cost(given->limiter, given->cost);
        checks[i].taken_ns = check_corrects_take(request->operation, given)
                                 ? (uint64_t)given->taken_ns
                                 : MOST_RECENT;
        if (request->operation == PENSTOCK_BAN)
            checks[i].ban_ns = (uint64_t)min_i64(given->ban_ns, CENTURY_NS);
        add_segment(&group, checks[i].segment);
    }
    group.now_ns =
        request->time_ns == PENSTOCK_NOW ? table_now(group.table) : (uint64_t)request->time_ns;
    penstock_status status = decide(&group);
    if (!group.is_declined)
        return status;
    if (may_recount && pk_lease_share_recount(table, group.now_ns))
        return PENSTOCK_PENDING;
    table->header->declined_leases++;
    return status;
}

penstock_status pk_table_decide(penstock_store *store, const struct store_request *request)
{
    struct table *table = (struct table *)store;
    penstock_status status = decide_request(table, request, true);
    if (status == PENSTOCK_PENDING)
        status = decide_request(table, request, false);
    return status == PENSTOCK_OK ? status : pk_table_decide_on_error(table, request, status);
}

bool pk_table_take_one(struct table_limiter *limiter, uint64_t key_hash, uint64_t clock_ns)
{
    static const struct store_request take = {PENSTOCK_TAKE, .count = 1, .time_ns = PENSTOCK_NOW};
    struct table *table = table_of(&limiter->base);
    uint32_t segment = segment_for(table, key_hash);
    static const penstock_check plain;
    struct table_check check = {.limiter = limiter,
                                .given = &plain,
                                .key_hash = key_hash,
                                .segment = segment,
                                .is_on_clock = true,
                                .cost = 1,
                                .taken_ns = MOST_RECENT};
    struct group group = {.request = &take,
                          .table = table,
                          .checks = &check,
                          .end = &check + 1,
                          .segments = &segment,
                          .segment_count = 1,
                          .now_ns = clock_ns};
    return decide(&group) == PENSTOCK_OK && group.verdict == PENSTOCK_ALLOW;
}
