#include "redis/request.h"

#include <stdlib.h>

#include "base/clock.h"
#include "core/group.h"

enum {
    REFUSALS = 8192,
    REMEMBER_NS = 1000000000,
};

/* Redis's answer for one check of a refused group. The check itself may have been allowed. */
struct refusal {
    uint64_t id, count, capacity;
    uint64_t cost;
    uint64_t asked_ns, until_ns; /* on clock_ns */
    penstock_decision decision;
    struct usage usage;
};

struct refusal_cache {
    struct refusal entries[REFUSALS];
};

struct refusal_cache *pk_refusal_cache_new(void)
{
    return calloc(1, sizeof(struct refusal_cache));
}

static size_t index_of(const struct redis_check *check)
{
    return (state_id(check) * UINT64_C(0x9e3779b97f4a7c15) >> 32) % REFUSALS;
}

/* It writes only to entries that are in use, so that untouched pages take no memory. */
void pk_refusal_cache_clear(struct refusal_cache *cache)
{
    for (size_t i = 0; i < REFUSALS; i++)
        if (cache->entries[i].until_ns)
            cache->entries[i].until_ns = 0;
}

void pk_refusal_cache_invalidate(struct refusal_cache *cache, const struct redis_request *request)
{
    /* These also affect the name's other limits, whose entries cannot be looked up. */
    if (operation_lifts_ban(request->operation) || request->operation == PENSTOCK_BAN)
        pk_refusal_cache_clear(cache);
    for (size_t i = 0; request->operation != PENSTOCK_PEEK && i < request->count; i++) {
        struct refusal *entry = &cache->entries[index_of(&request->checks[i])];
        if (entry->id == state_id(&request->checks[i]))
            entry->until_ns = 0;
    }
}

static void remember(struct refusal_cache *cache, const struct redis_check *check,
                     uint64_t asked_ns, uint64_t now_ns)
{
    const penstock_decision *decision = &check->decision;
    struct refusal *entry = &cache->entries[index_of(check)];
    bool denied = decision->verdict == PENSTOCK_DENY;
    bool displaces_refusal =
        !denied && entry->until_ns > now_ns && entry->decision.verdict == PENSTOCK_DENY;
    /* The next refusal would start a ban, which only Redis can do. */
    bool would_skip_ban = denied && check->rate.ban_ns && !(decision->flags & PENSTOCK_FLAG_BANNED);
    /* Another process may release a lease at any moment. */
    bool may_end = check->rate.lease_ns && !(decision->flags & PENSTOCK_FLAG_BANNED);
    if (decision->verdict == PENSTOCK_NEVER || displaces_refusal || would_skip_ban || may_end)
        return;
    int64_t lasts_ns = denied ? min_i64(decision->retry_after_ns, REMEMBER_NS) : REMEMBER_NS;
    *entry = (struct refusal){
        .id = state_id(check),
        .count = check->rate.count,
        .capacity = check->rate.capacity,
        .cost = check->cost,
        .asked_ns = asked_ns,
        .until_ns = asked_ns + (uint64_t)lasts_ns,
        .decision = *decision,
        .usage = check->usage,
    };
}

void pk_refusal_cache_update(struct refusal_cache *cache, const struct redis_request *request,
                             uint64_t asked_ns)
{
    pk_refusal_cache_invalidate(cache, request);
    bool refused = false;
    for (size_t i = 0; i < request->count; i++)
        refused = refused || (request->checks[i].merged_into == i &&
                              request->checks[i].decision.verdict == PENSTOCK_DENY);
    if (!refused || request->operation != PENSTOCK_TAKE)
        return;
    uint64_t now_ns = clock_ns();
    for (size_t i = 0; i < request->count; i++)
        if (request->checks[i].merged_into == i)
            remember(cache, &request->checks[i], asked_ns, now_ns);
}

static const struct refusal *find(const struct refusal_cache *cache,
                                  const struct redis_check *check, uint64_t now_ns)
{
    const struct refusal *entry = &cache->entries[index_of(check)];
    bool holds = entry->until_ns > now_ns && entry->id == state_id(check) &&
                 entry->count == check->rate.count && entry->capacity == check->rate.capacity &&
                 entry->cost <= check->cost;
    return holds ? entry : NULL;
}

/* Redis's figures, less the time that has passed. If the cost is higher than it was then, the wait
 * is worked out again where the state is at hand. */
static struct availability availability_from(const struct refusal *refusal,
                                             const struct redis_check *check, uint64_t now_ns)
{
    const penstock_decision *then = &refusal->decision;
    uint64_t age_ns = sub_floored(now_ns, refusal->asked_ns);
    uint64_t retry_ns = (uint64_t)then->retry_after_ns;
    struct usage usage = refusal->usage;
    usage.rate = &check->rate;
    if (check->cost > refusal->cost && rate_has_simple_state(usage.rate))
        retry_ns = max_u64(retry_ns, usage_availability(&usage, check->cost, false).retry_ns);
    return (struct availability){then->remaining, sub_floored(retry_ns, age_ns),
                                 sub_floored((uint64_t)then->next_ns, age_ns),
                                 sub_floored((uint64_t)then->reset_ns, age_ns)};
}

/* Whether one check is known to be refused, and no other might have to start a ban. */
static bool is_known_refused(const struct refusal_cache *cache, const struct redis_request *request,
                             uint64_t now_ns)
{
    bool refused = false;
    for (size_t i = 0; i < request->count; i++) {
        const struct redis_check *check = &request->checks[request->checks[i].merged_into];
        const struct refusal *refusal = find(cache, check, now_ns);
        bool denies = refusal && refusal->decision.verdict == PENSTOCK_DENY;
        if (check->rate.ban_ns && !(denies && refusal->decision.flags & PENSTOCK_FLAG_BANNED) &&
            !(refusal && check->cost <= refusal->decision.remaining))
            return false;
        refused = refused || denies;
    }
    return refused;
}

bool pk_refusal_cache_answer(const struct refusal_cache *cache, struct redis_request *request,
                             uint64_t clock_offset)
{
    uint64_t now_ns = clock_ns();
    if (request->operation != PENSTOCK_TAKE || request->time_ns != PENSTOCK_NOW ||
        !is_known_refused(cache, request, now_ns))
        return false;
    for (struct redis_check *check = request->checks; check < request->checks + request->count;
         check++) {
        const struct refusal *refusal = find(cache, check, now_ns);
        struct availability availability =
            refusal ? availability_from(refusal, check, now_ns)
                    : (struct availability){.remaining = check->rate.capacity};
        check->decision =
            decision_from(&check->rate, availability, check->cost, 0, now_ns + clock_offset);
        check->decision.flags = PENSTOCK_FLAG_REMEMBERED |
                                (refusal ? refusal->decision.flags & PENSTOCK_FLAG_BANNED : 0);
    }
    return true;
}
