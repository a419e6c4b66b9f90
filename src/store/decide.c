/* Deciding a group: lock its segments, settle the time, judge every check, and only then write. */
#include "store/decide.h"

#include "store/compact.h"
#include "store/rows.h"
#include "store/target.h"

enum {
    /* A larger group needs the common journal. */
    JOURNAL_CHECKS = (JOURNAL_BYTES - sizeof(struct journal) - sizeof(struct segment_annex)) /
                     JOURNAL_CHECK_BYTES
};

struct group {
    const struct store_request *request;
    struct table *table;
    struct target *targets, *end;
    uint32_t *segments; /* those of the targets, each once, in rising order */
    size_t segment_count;
    uint64_t now;
    struct change change;
    penstock_verdict verdict;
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

/* Locks the segments at a moment when every limiter's rows are current. */
static penstock_status lock_group(const struct group *group)
{
    for (size_t tries = 0; tries <= 2 * group->request->count; tries++) {
        penstock_status status = lock_segments(group);
        if (status != PENSTOCK_OK)
            return status;
        const struct target *target = group->targets;
        while (target < group->end && target->limiter->epoch == group->table->header->epoch)
            target++;
        if (target == group->end)
            return PENSTOCK_OK;
        release_segments(group, group->segment_count);
        status = pk_table_reattach(target->limiter);
        if (status != PENSTOCK_OK)
            return status;
    }
    return PENSTOCK_FULL;
}

/* Folds each target into an earlier one for the same state, if there is one. */
static penstock_status merge_twins(struct group *group)
{
    for (struct target *later = group->targets + 1; later < group->end; later++) {
        for (struct target *first = group->targets; first < later && !later->same_as; first++) {
            if (first->key_hash != later->key_hash || first->limiter->salt != later->limiter->salt)
                continue;
            if (first->limiter->limit_row != later->limiter->limit_row ||
                first->limiter->rate.ban_ns != later->limiter->rate.ban_ns ||
                first->taken_ns != later->taken_ns)
                return PENSTOCK_INVALID;
            first->cost = add_capped(first->cost, later->cost);
            first->ban_ns = max_u64(first->ban_ns, later->ban_ns);
            later->same_as = first;
        }
    }
    return PENSTOCK_OK;
}

/* The clock was read before the locks were taken, and a caller's time may be stale: move `now` up
 * to what has been seen already, and record it. */
static void settle_time(struct group *group)
{
    bool on_clock = group->request->time_ns == PENSTOCK_NOW;
    bool leaves_mark = group->request->operation != PENSTOCK_PEEK;
    uint64_t clock_ns = on_clock ? group->now : 0;
    for (size_t i = 0; on_clock && i < group->segment_count; i++)
        clock_ns = max_u64(clock_ns, group->table->segments[group->segments[i]].clock_ns);
    for (struct target *target = group->targets; target < group->end; target++) {
        struct segment *segment = &group->table->segments[target->segment];
        struct name_row *name = target->limiter->name;
        segment->clock_ns = max_u64(segment->clock_ns, clock_ns);
        if (on_clock && leaves_mark && name->time_ns & OFF_CLOCK)
            name->time_ns &= ~OFF_CLOCK;
        group->now = min_u64(max_u64(group->now, horizon_of(name, segment)), INT64_MAX);
    }
    for (struct target *target = group->targets; target < group->end; target++)
        if (leaves_mark && group->now > clock_ns)
            name_advance(target->limiter->name, group->now);
}

/* The earlier target, if any, with which this one shares an overflow state. */
static struct target *overflow_twin(const struct group *group, const struct target *target)
{
    penstock_operation operation = group->request->operation;
    if (!target->overflows || target->flags & PENSTOCK_FLAG_BANNED ||
        (operation != PENSTOCK_TAKE && operation != PENSTOCK_PEEK))
        return NULL;
    for (struct target *first = group->targets; first < target; first++)
        if (first->overflows && first->limiter->limit_row == target->limiter->limit_row)
            return first;
    return NULL;
}

static penstock_status judge(struct group *group)
{
    group->verdict = PENSTOCK_ALLOW;
    for (struct target *target = group->targets; target < group->end; target++) {
        if (target->same_as)
            continue;
        penstock_status status = pk_target_judge(&group->change, target, group->now);
        struct target *twin = status == PENSTOCK_OK ? overflow_twin(group, target) : NULL;
        if (twin) {
            twin->cost = add_capped(twin->cost, target->cost);
            target->same_as = twin;
            status = pk_target_judge(&group->change, twin, group->now);
        }
        if (status != PENSTOCK_OK)
            return status;
        penstock_verdict verdict = (twin ? twin : target)->verdict;
        if (group->verdict == PENSTOCK_ALLOW || verdict == PENSTOCK_NEVER)
            group->verdict = verdict;
    }
    return PENSTOCK_OK;
}

static penstock_status spend(struct group *group)
{
    const struct store_request *request = group->request;
    for (struct target *target = group->targets; target < group->end; target++) {
        penstock_status status = pk_target_prepare_spend(&group->change, target, request->count);
        if (status != PENSTOCK_OK)
            return status;
    }
    uint64_t due = request->waiting ? (uint64_t)request->due_ns : group->now;
    for (struct target *target = group->targets; target < group->end; target++)
        if (!target->same_as)
            pk_target_spend(&group->change, target, group->now, due);
    return PENSTOCK_OK;
}

static bool is_to_be_banned(const struct target *target)
{
    return target->ban_ns && !target->same_as;
}

/* Bans each target for its ban_ns. If one finds no room an explicit ban fails as a whole, but a
 * refusal stands, with the bans that did fit. */
static penstock_status ban(struct group *group)
{
    const struct store_request *request = group->request;
    bool all_fit = true;
    for (struct target *target = group->targets; target < group->end; target++) {
        penstock_status status = is_to_be_banned(target)
                                     ? pk_target_prepare_ban(&group->change, target, request->count)
                                     : PENSTOCK_OK;
        if (status != PENSTOCK_OK)
            return status;
    }
    for (struct target *target = group->targets; target < group->end; target++)
        if (is_to_be_banned(target))
            all_fit = pk_target_claim_ban(&group->change, target) && all_fit;
    bool fails = !all_fit && request->operation == PENSTOCK_BAN;
    for (struct target *target = group->targets; target < group->end; target++)
        if (is_to_be_banned(target))
            pk_target_ban(&group->change, target, fails ? 0 : group->now + target->ban_ns);
    return fails ? PENSTOCK_FULL : PENSTOCK_OK;
}

static penstock_status refuse(struct group *group)
{
    bool may_ban = group->verdict == PENSTOCK_DENY && !group->request->waiting;
    for (struct target *target = group->targets; target < group->end; target++) {
        if (target->same_as || target->verdict != PENSTOCK_DENY)
            continue;
        pk_target_refuse(&group->change, target, group->now);
        change_commit(&group->change);
        if (may_ban)
            pk_target_propose_ban(group->table, target);
    }
    return ban(group);
}

static penstock_status apply(struct group *group)
{
    penstock_operation operation = group->request->operation;
    switch (operation) {
    case PENSTOCK_TAKE:
        return group->verdict == PENSTOCK_ALLOW ? spend(group) : refuse(group);
    case PENSTOCK_CHARGE:
        return spend(group);
    case PENSTOCK_BAN:
        return ban(group);
    case PENSTOCK_PEEK:
        return PENSTOCK_OK;
    default:
        break;
    }
    for (struct target *target = group->targets; target < group->end; target++) {
        if (target->same_as)
            continue;
        if (operation == PENSTOCK_RESET)
            pk_target_reset(&group->change, target, group->now);
        else
            pk_target_refund(&group->change, target, group->now);
    }
    return PENSTOCK_OK;
}

static void report(const struct group *group)
{
    const struct store_request *request = group->request;
    bool asks = request->operation == PENSTOCK_PEEK ||
                (request->operation == PENSTOCK_TAKE && group->verdict != PENSTOCK_ALLOW);
    for (size_t i = 0; i < request->count; i++) {
        const struct target *target = &group->targets[i];
        request->each[i] = target->same_as ? request->each[target->same_as - group->targets]
                                           : pk_target_report(group->table, target, group->now,
                                                              asks ? target->cost : 0);
        /* Use that was rounded up for lack of room can look like debt, but the take has passed. */
        if (request->operation == PENSTOCK_TAKE && !asks) {
            request->each[i].verdict = PENSTOCK_ALLOW;
            request->each[i].retry_after_ns = 0;
        }
    }
}

static penstock_status decide_locked(struct group *group)
{
    penstock_status status = merge_twins(group);
    if (status == PENSTOCK_OK && group->change.journal && group->request->count > JOURNAL_CHECKS)
        status = change_take_common(&group->change);
    if (status != PENSTOCK_OK)
        return status;
    settle_time(group);
    status = judge(group);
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

/* Hashes a check's key, and starts fetching what deciding it will touch. */
static struct target aim(const penstock_check *check)
{
    const struct table *table = table_of(check->limiter);
    struct table_limiter *limiter = (struct table_limiter *)check->limiter;
    uint64_t key_hash = limiter_hash(check->limiter, check->key, check->key_size);
    uint32_t segment = segment_for(table, key_hash);
    struct hand hand = hand_for(column_of(table, segment), tag_of(limiter, key_hash));
    bucket_prefetch(hand.buckets[0]);
    bucket_prefetch(hand.buckets[1]);
    __builtin_prefetch(&table->segments[segment], 1);
    return (struct target){.limiter = limiter, .key_hash = key_hash, .segment = segment};
}

void pk_table_prefetch(const penstock_check *check)
{
    aim(check);
}

penstock_status pk_table_decide(penstock_store *store, const struct store_request *request)
{
    struct target targets[PENSTOCK_GROUP_MAX];
    uint32_t segments[PENSTOCK_GROUP_MAX];
    segments[0] = 0;
    struct group group = {.request = request,
                          .table = (struct table *)store,
                          .targets = targets,
                          .end = targets + request->count,
                          .segments = segments};
    for (size_t i = 0; i < request->count; i++) {
        const penstock_check *check = &request->checks[i];
        targets[i] = aim(check);
        targets[i].cost = check->cost;
        targets[i].taken_ns =
            request->operation == PENSTOCK_REFUND_TAKE ? (uint64_t)check->taken_ns : MOST_RECENT;
        if (request->operation == PENSTOCK_BAN)
            targets[i].ban_ns = (uint64_t)min_i64(check->ban_ns, CENTURY_NS);
        add_segment(&group, targets[i].segment);
    }
    group.now =
        request->time_ns == PENSTOCK_NOW ? table_now(group.table) : (uint64_t)request->time_ns;
    return decide(&group);
}

bool pk_table_take_one(struct table_limiter *limiter, uint64_t key_hash, uint64_t clock_ns)
{
    static const struct store_request take = {PENSTOCK_TAKE, .count = 1, .time_ns = PENSTOCK_NOW};
    struct table *table = table_of(&limiter->base);
    uint32_t segment = segment_for(table, key_hash);
    struct target target = {
        .limiter = limiter, .key_hash = key_hash, .segment = segment, .cost = 1};
    struct group group = {.request = &take,
                          .table = table,
                          .targets = &target,
                          .end = &target + 1,
                          .segments = &segment,
                          .segment_count = 1,
                          .now = clock_ns};
    return decide(&group) == PENSTOCK_OK && group.verdict == PENSTOCK_ALLOW;
}
