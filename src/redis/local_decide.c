#include "redis/local_state.h"

#include "core/group.h"

enum {
    REMEMBER_NS = 1000000000 /* how long a refusal is repeated without asking Redis */
};

/* One check, with what the table has for it. */
struct local_check {
    struct redis_check *check;
    struct entry_id usage_id, ban_id;
    struct local_entry *usage; /* NULL if it has none */
    uint64_t now_ns, banned_ns, leases;
};

struct backlog pk_local_effect(const struct redis_check *check, penstock_operation operation,
                               uint64_t time_ns)
{
    bool refunds = operation == PENSTOCK_REFUND || operation == PENSTOCK_REFUND_TAKE;
    return pk_backlog_of(&check->rate, refunds, cost_to_spend(check),
                         operation == PENSTOCK_TAKE ? MOST_RECENT : check->taken_ns, time_ns,
                         check->window);
}

void pk_local_add(struct local_state *local, struct local_entry *entry, const struct rate *rate,
                  uint64_t now_ns, struct backlog changes)
{
    struct local_usage *usage = &entry->usage;
    if (rate_is_quota(rate) && changes.end_ns > now_ns)
        changes.end_ns = usage->window.end_ns;
    pk_usage_apply(usage, rate, now_ns, changes);
    if (entry->on_callers_clock)
        return;
    changes.last_ns = max_u64(changes.last_ns, usage->reset_ns + MICROSECOND_NS);
    pk_usage_defer(usage, rate, now_ns, changes, false);
    if (rate_is_quota(rate) && (!local_syncs_quota(local, entry) ||
                                node_of_key(local->pool, entry->key_hash)->state == NODE_DOWN))
        local->table.header->facts.wants_flush = true;
}

/* ---- Leases --------------------------------------------------------------------------------- */

/* The leases that were given here, one by one. Those in Redis are not known. */
static const struct local_entry *next_lease(const struct local_table *table,
                                            const struct local_check *at,
                                            const struct local_entry *lease)
{
    while ((lease = pk_local_next(table, at->check->key_hash, at->check->name_hash, lease)) &&
           (lease->type != ENTRY_LEASE || lease->is_unsent || lease->lease_until_ns <= at->now_ns))
        continue;
    return lease;
}

static void hold_lease(struct local_table *table, const struct local_check *at)
{
    struct entry_id id = lease_id(at->check);
    id.on_callers_clock = at->usage_id.on_callers_clock;
    struct local_entry *lease = pk_local_obtain(table, id, false);
    if (lease) {
        lease->lease_until_ns = at->now_ns + at->check->rate.lease_ns;
        lease->seen_ns = table->now_ns;
    }
}

/* A lease that was given in an outage can be released, renewed or reset after it. */
static void change_leases(struct local_table *table, const struct local_check *at,
                          penstock_operation operation)
{
    for (const struct local_entry *lease = next_lease(table, at, NULL), *next; lease;
         lease = next) {
        next = next_lease(table, at, lease);
        if (operation != PENSTOCK_RESET && lease->detail != at->check->lease)
            continue;
        at->check->was_found_locally = true;
        if (operation == PENSTOCK_RENEW)
            hold_lease(table, at);
        else
            pk_local_remove(table, lease);
    }
}

/* ---- Deciding ------------------------------------------------------------------------------- */

static struct local_check locate(const struct local_state *local, struct redis_request *request,
                                 size_t i)
{
    struct redis_check *check = &request->checks[i];
    bool has_time = request->time_ns != PENSTOCK_NOW;
    struct local_check at = {check, usage_id(check), ban_id(check),
                             .now_ns = has_time ? (uint64_t)request->time_ns
                                                : local_now_ns(local, check->key_hash)};
    at.usage_id.on_callers_clock = at.ban_id.on_callers_clock = has_time;
    return at;
}

static void read_ban(const struct local_table *table, struct local_check *at)
{
    const struct local_entry *ban = pk_local_find(table, at->ban_id);
    at->banned_ns = ban ? sub_floored(ban->ban.until_ns, at->now_ns) : 0;
}

static uint64_t calendar_end_ns(const struct local_check *at)
{
    const struct redis_check *check = at->check;
    return !check->rate.calendar.unit || at->now_ns < check->window.end_ns
               ? check->window.end_ns
               : pk_calendar_window(&check->rate.calendar, 0, at->now_ns).end_ns;
}

/* Returns false if the table has no room. */
static bool load(struct local_table *table, struct local_check *at)
{
    read_ban(table, at);
    for (const struct local_entry *lease = NULL;
         at->check->rate.is_cap && (lease = next_lease(table, at, lease));)
        at->leases++;
    if (!has_usage(at->check))
        return true;
    at->usage = pk_local_obtain(table, at->usage_id, at->check->is_lasting);
    if (!at->usage)
        return false;
    pk_usage_advance(at->usage, &at->check->rate, at->now_ns, calendar_end_ns(at));
    if (at->usage->on_callers_clock)
        at->usage->seen_ns = table->now_ns;
    return true;
}

static penstock_decision decision_for(const struct local_check *at, uint64_t cost,
                                      uint64_t banned_ns)
{
    const struct rate *rate = &at->check->rate;
    struct availability availability = {.remaining = rate->capacity};
    if (at->usage)
        availability = pk_usage_availability(&at->usage->usage, rate, at->now_ns, cost, banned_ns);
    else if (rate->is_cap && rate->count)
        availability = cap_availability(rate, at->leases, min_u64(cost, rate->count), banned_ns);
    return decision_from(rate, availability, cost, banned_ns, at->now_ns);
}

/* A `ban_ns` of 0 lifts the ban. Returns whether a ban has started or become longer. */
static bool change_ban(struct local_table *table, const struct local_check *at, uint64_t time_ns,
                       uint64_t ban_ns)
{
    struct local_entry *entry = pk_local_obtain(table, at->ban_id, at->check->is_lasting);
    if (!entry)
        return false;
    time_ns = whole_us_ns(time_ns);
    ban_ns = whole_us_ns(ban_ns + MICROSECOND_NS - 1);
    struct ban_times change = {.lifted_ns = max_u64(time_ns, entry->ban.banned_ns)};
    if (ban_ns)
        change = (struct ban_times){whole_us_ns(at->now_ns) + ban_ns,
                                    max_u64(time_ns, entry->ban.lifted_ns + MICROSECOND_NS), 0};
    if (entry->on_callers_clock) {
        entry->seen_ns = table->now_ns;
        change.lifted_ns = max_u64(change.lifted_ns, !ban_ns);
    } else {
        entry->is_unsent = table->header->facts.wants_flush = true;
        entry->must_announce |= !ban_ns;
    }
    return ban_merge(&entry->ban, change, at->now_ns) && ban_ns;
}

static void reset(struct local_table *table, struct local_check *at, uint64_t time_ns)
{
    const struct rate *rate = &at->check->rate;
    struct local_entry *entry = rate->count ? pk_local_obtain(table, at->usage_id, false) : NULL;
    if (!entry)
        return;
    /* It dates from after all that is known here, as it has to end all of that. */
    uint64_t known_ns = max_u64(entry->usage.backlog.last_ns, entry->usage.reset_ns + 1);
    for (const struct local_entry *call = NULL; (call = next_call_for(table, entry, call));)
        known_ns = max_u64(known_ns, call->call.was_direct ? 0 : call->call.backlog.last_ns);
    known_ns = max_u64(known_ns, entry->on_callers_clock ? 0 : entry->seen_ns);
    pk_usage_reset(entry, at->now_ns, whole_us_ns(max_u64(time_ns, known_ns + MICROSECOND_NS - 1)));
    entry->is_unsent = entry->must_announce = !entry->on_callers_clock;
}

static void spend(struct local_state *local, const struct redis_request *request,
                  struct local_check *at, uint64_t time_ns)
{
    const struct rate *rate = &at->check->rate;
    if (rate->is_cap && request->operation == PENSTOCK_TAKE && cost_to_spend(at->check)) {
        hold_lease(&local->table, at);
        at->leases++;
    }
    if (!at->usage)
        return;
    if (request->operation == PENSTOCK_TAKE) {
        time_ns = at->now_ns;
        at->check->window.end_ns = calendar_end_ns(at);
    }
    struct backlog changes = pk_local_effect(at->check, request->operation, time_ns);
    if (request->waiting)
        changes.since_ns =
            pk_usage_spend_time(&at->usage->usage, rate, at->now_ns, (uint64_t)request->due_ns);
    pk_local_add(local, at->usage, rate, at->now_ns, changes);
}

/* Returns the flags that the check's decision gets. What follows a request dates from when it was
 * asked for, and not from when Redis turned out to be silent. */
static uint32_t apply(struct local_state *local, const struct redis_request *request,
                      penstock_operation operation, struct local_check *at, bool passes,
                      uint64_t age_ns)
{
    struct local_table *table = &local->table;
    const struct redis_check *check = at->check;
    uint64_t time_ns = at->now_ns - age_ns;
    uint32_t found = check->was_found_locally ? PENSTOCK_FLAG_FOUND : 0;
    switch (operation) {
    case PENSTOCK_TAKE:
        if (passes)
            spend(local, request, at, time_ns);
        else if (check->rate.ban_ns && !request->waiting && !at->banned_ns &&
                 check->decision.verdict == PENSTOCK_DENY &&
                 change_ban(table, at, at->now_ns, check->rate.ban_ns))
            return PENSTOCK_FLAG_BAN_STARTED;
        break;
    case PENSTOCK_CHARGE:
    case PENSTOCK_REFUND:
    case PENSTOCK_REFUND_TAKE:
        spend(local, request, at, time_ns);
        break;
    case PENSTOCK_BAN:
        return change_ban(table, at, time_ns, check->ban_ns) ? PENSTOCK_FLAG_BAN_STARTED : 0;
    case PENSTOCK_RESET:
        found |= at->usage && decision_for(at, 0, 0).reset_ns ? PENSTOCK_FLAG_FOUND : 0;
        reset(table, at, time_ns);
        /* fall through */
    case PENSTOCK_UNBAN:
        change_ban(table, at, time_ns, 0);
        return at->banned_ns ? PENSTOCK_FLAG_FOUND : found;
    case PENSTOCK_PEEK:
    case PENSTOCK_RELEASE:
    case PENSTOCK_RENEW:
        break;
    }
    return found;
}

static bool decide(struct local_state *local, struct redis_request *request, bool is_local_first)
{
    struct local_check checks[PENSTOCK_GROUP_MAX];
    uint32_t flags[PENSTOCK_GROUP_MAX];
    penstock_operation operation = operation_to_run(request);
    bool passes = operation == PENSTOCK_TAKE;
    size_t count = 0;
    for (size_t i = 0; i < request->count; i++) {
        if (request->checks[i].merged_into != i)
            continue;
        struct local_check *at = &checks[count++];
        *at = locate(local, request, i);
        if (!load(&local->table, at))
            return false;
        at->check->decision = decision_for(at, at->check->cost, at->banned_ns);
        passes = passes && at->check->decision.verdict == PENSTOCK_ALLOW;
        if (at->usage && is_local_first) {
            at->usage->wants_total = true;
            at->usage->was_refused |= at->check->decision.verdict == PENSTOCK_DENY;
        }
    }
    uint64_t made_ns = request->deadline_ns - (uint64_t)local->config->timeout_ns;
    uint64_t age_ns =
        is_local_first || request->time_ns != PENSTOCK_NOW ? 0 : sub_floored(clock_ns(), made_ns);
    for (size_t i = 0; i < count; i++)
        flags[i] = apply(local, request, operation, &checks[i], passes, age_ns);
    for (size_t i = 0; i < count; i++) {
        struct redis_check *check = checks[i].check;
        if (!passes)
            read_ban(&local->table, &checks[i]);
        check->decision =
            decision_for(&checks[i], operation_reports_cost(operation, passes) ? check->cost : 0,
                         checks[i].banned_ns);
        check->decision.flags |= flags[i];
        check->decision.lease = passes && cost_to_spend(check) ? check->lease : 0;
    }
    return true;
}

bool pk_local_decide(struct local_state *local, struct redis_request *request)
{
    if (!local_lock(local))
        return false;
    bool is_decided = decide(local, request, false);
    pk_local_unlock(&local->table);
    for (size_t i = 0; i < request->count; i++)
        if (node_of_key(local->pool, request->checks[i].key_hash)->state == NODE_UP)
            local_set_due(local);
    return is_decided;
}

/* Under any other limit, all that was allowed would be a long debt afterwards. */
void pk_local_count_allowed(struct local_state *local, const struct redis_request *request)
{
    for (size_t i = 0; i < request->count && request->time_ns == PENSTOCK_NOW; i++) {
        struct redis_check check = request->checks[i];
        if (check.counts_locally || !rate_is_quota(&check.rate) || check.merged_into != i ||
            !local_lock(local))
            continue;
        struct local_check at = {&check, usage_id(&check), ban_id(&check),
                                 .now_ns = local_now_ns(local, check.key_hash)};
        if (load(&local->table, &at))
            spend(local, request, &at, at.now_ns);
        pk_local_unlock(&local->table);
    }
}

/* ---- Local-first mode ----------------------------------------------------------------------- */

/* In a cluster, one node's outage does not concern the keys of the others. */
static bool node_is_down(const struct local_state *local, const struct redis_check *check)
{
    return node_of_key(local->pool, check->key_hash)->state == NODE_DOWN;
}

static bool charges_ended_window(const struct local_state *local, const struct redis_check *check)
{
    return check->taken_ns != MOST_RECENT &&
           window_end(&check->rate, check->taken_ns) <= local_now_ns(local, check->key_hash);
}

/* A group goes to Redis if any of its limits has a ban, or a state that cannot be copied. */
static bool can_be_local_first(const struct local_state *local, const struct redis_request *request)
{
    bool only_adds_usage =
        operation_asks_admission(request->operation) || request->operation == PENSTOCK_CHARGE;
    if (!local->config->sync_ns || !only_adds_usage || request->needs_redis ||
        request->time_ns != PENSTOCK_NOW)
        return false;
    for (const struct redis_check *check = request->checks;
         check < request->checks + request->count; check++)
        if (!rate_has_simple_state(&check->rate) || check->rate.ban_ns ||
            charges_ended_window(local, check) ||
            (!check->counts_locally && node_is_down(local, check)))
            return false;
    return true;
}

static void mark_degraded(struct local_state *local, struct redis_request *request)
{
    bool is_degraded = false;
    for (size_t i = 0; i < request->count; i++) {
        if (node_is_down(local, &request->checks[i])) {
            request->checks[i].decision.flags |= PENSTOCK_FLAG_DEGRADED;
            is_degraded = true;
        }
    }
    local->degraded += is_degraded;
}

/* ---- Before Redis is asked ------------------------------------------------------------------ */

static bool redis_lacks(const struct local_entry *entry)
{
    return entry && (entry_is_ahead(entry) || entry->restore_after);
}

static bool is_fresh(const struct local_entry *entry, uint64_t now_ns)
{
    return entry && now_ns < entry->seen_ns + REMEMBER_NS && entry->seen_ns < now_ns + REMEMBER_NS;
}

/* A refusal by this entry stands if Redis has just made it, or does not yet know as much. */
static bool may_refuse(const struct local_state *local, const struct local_entry *entry,
                       uint64_t now_ns)
{
    return entry && node_of_key(local->pool, entry->key_hash)->state != NODE_DOWN &&
           ((entry->was_refused && is_fresh(entry, now_ns)) || redis_lacks(entry) ||
            next_call_for(&local->table, entry, NULL));
}

/* Sets the check's decision. Returns false if a refusal might have to start a ban, which only Redis
 * can do. */
static bool recall(const struct local_state *local, struct local_check at, bool *is_refused)
{
    struct redis_check *check = at.check;
    const struct local_entry *ban = pk_local_find(&local->table, at.ban_id);
    const struct local_entry *found =
        has_usage(check) ? pk_local_find(&local->table, at.usage_id) : NULL;
    struct local_entry usage;
    if (may_refuse(local, ban, at.now_ns))
        at.banned_ns = sub_floored(ban->ban.until_ns, at.now_ns);
    if (found) {
        usage = *found;
        pk_usage_advance(at.usage = &usage, &check->rate, at.now_ns, calendar_end_ns(&at));
    }
    bool is_known = may_refuse(local, at.usage, at.now_ns);
    if (!is_known && !is_fresh(at.usage, at.now_ns))
        at.usage = NULL;
    check->decision = decision_for(&at, check->cost, at.banned_ns);
    check->decision.flags |= PENSTOCK_FLAG_REMEMBERED;
    bool denies = check->decision.verdict == PENSTOCK_DENY;
    *is_refused |= denies && (at.banned_ns || is_known);
    return !check->rate.ban_ns || at.banned_ns || (at.usage && !denies);
}

static void forget_refusal(struct local_table *table, const struct local_entry *entry)
{
    if (entry && entry->was_refused)
        pk_local_edit(table, entry)->was_refused = false;
}

static enum local_answer prepare(struct local_state *local, struct redis_request *request)
{
    struct local_table *table = &local->table;
    penstock_operation operation = request->operation;
    bool is_lacking = false, may_be_refused = false;
    for (size_t i = 0; i < request->count; i++) {
        struct local_check at = locate(local, request, i);
        const struct local_entry *entries[] = {pk_local_find(table, at.usage_id),
                                               pk_local_find(table, at.ban_id)};
        for (size_t n = 0; n < COUNT_OF(entries); n++) {
            if (!operation_asks_admission(operation))
                forget_refusal(table, entries[n]);
            is_lacking = is_lacking || redis_lacks(entries[n]);
            may_be_refused = may_be_refused || may_refuse(local, entries[n], at.now_ns);
        }
        at.check->skips_past_bans =
            request->time_ns == PENSTOCK_NOW && local_skips_past_bans(table, at.check);
        if (at.check->rate.is_cap &&
            (operation_is_on_lease(operation) || operation == PENSTOCK_RESET))
            change_leases(table, &at, operation);
    }
    bool is_refused = false, recalls = may_be_refused && operation == PENSTOCK_TAKE &&
                                       request->time_ns == PENSTOCK_NOW && !local->config->one_shot;
    for (size_t i = 0; recalls && i < request->count; i++)
        recalls = request->checks[i].merged_into != i ||
                  recall(local, locate(local, request, i), &is_refused);
    return recalls && is_refused ? LOCAL_DECIDED
           : is_lacking          ? LOCAL_REPORT_AND_ASK
                                 : LOCAL_ASK_REDIS;
}

enum local_answer pk_local_answer(struct local_state *local, struct redis_request *request)
{
    if (!local_lock(local))
        return LOCAL_ASK_REDIS;
    bool is_local_first = can_be_local_first(local, request) && decide(local, request, true);
    enum local_answer answer = is_local_first ? LOCAL_DECIDED : prepare(local, request);
    pk_local_unlock(&local->table);
    if (is_local_first)
        mark_degraded(local, request);
    return answer;
}

bool pk_local_holds_back(struct local_state *local, const struct redis_request *request)
{
    bool refunds =
        request->operation == PENSTOCK_REFUND || request->operation == PENSTOCK_REFUND_TAKE;
    if (!refunds || !request->is_posted || !local_lock(local))
        return false;
    bool holds_back = false;
    for (size_t i = 0; i < request->count; i++) {
        const struct local_entry *entry =
            pk_local_find(&local->table, usage_id(&request->checks[i]));
        holds_back = holds_back || (entry && entry_is_ahead(entry));
    }
    pk_local_unlock(&local->table);
    return holds_back;
}
