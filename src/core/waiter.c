/* Waiting in steps. A waiter reserves nothing: whenever it is first in line it tries a take, and a
 * refusal tells it when to try again. So it works with every algorithm and store, and giving up
 * costs nothing. */
#include <penstock.h>

#include <stdlib.h>

#include "core/group.h"
#include "core/store.h"

/* How often the head of a line looks whether another process has given room back. */
#define RECHECK_NS PENSTOCK_SECOND

struct penstock_waiter {
    penstock_store *store;
    struct place place;
    int64_t deadline_ns;
    int64_t ready_ns; /* it could not have passed before this */
    int64_t step_ns;
    penstock_status status;
    size_t count;
    penstock_check *checks;
    uint64_t *key_hashes;
    penstock_decision each[]; /* followed by the checks, the hashes and the keys */
};

static void copy_checks(penstock_waiter *waiter, const penstock_check *checks, size_t count)
{
    waiter->count = count;
    waiter->checks = (void *)(waiter->each + count);
    waiter->key_hashes = (void *)(waiter->checks + count);
    char *keys = (void *)(waiter->key_hashes + count);
    for (size_t i = 0; i < count; i++) {
        const penstock_check *check = &checks[i];
        waiter->key_hashes[i] = limiter_hash(check->limiter, check->key, check->key_size);
        waiter->checks[i] = *check;
        if (check->key_size)
            waiter->checks[i].key = memcpy(keys, check->key, check->key_size);
        keys += check->key_size;
    }
}

penstock_status penstock_waiter_start(const penstock_check *checks, size_t count,
                                      int64_t deadline_ns, penstock_wake *wake, void *context,
                                      penstock_waiter **waiter)
{
    if (!waiter)
        return PENSTOCK_INVALID;
    *waiter = NULL;
    penstock_status status = pk_group_validate(PENSTOCK_TAKE, checks, count);
    if (status != PENSTOCK_OK)
        return status;

    size_t size = sizeof(penstock_waiter) +
                  count * (sizeof(penstock_decision) + sizeof(penstock_check) + sizeof(uint64_t));
    for (size_t i = 0; i < count; i++)
        size = add_capped(size, checks[i].key_size);
    penstock_waiter *started = calloc(1, size);
    if (!started)
        return PENSTOCK_NO_MEMORY;
    copy_checks(started, checks, count);
    started->store = checks[0].limiter->store;
    started->place =
        (struct place){.ticket = started->store->lines.tickets++, .wake = wake, .context = context};
    started->deadline_ns = deadline_ns;
    started->ready_ns = started->step_ns = penstock_now(checks[0].limiter);
    started->status = PENSTOCK_PENDING;
    started->store->lines.waiters++;
    *waiter = started;
    return PENSTOCK_OK;
}

/* The first check on whose key an older waiter stands, or `count`. Needs the store's mutex. */
static size_t check_behind_others(penstock_waiter *waiter)
{
    size_t i = 0;
    while (i < waiter->count &&
           !pk_lines_ahead(&waiter->store->lines, waiter->key_hashes[i], &waiter->place))
        i++;
    return i;
}

/* The least time in which a limit could let `cost` through, in any number of takes. */
static int64_t least_wait(const penstock_limit *limit, const penstock_decision *now, uint64_t cost)
{
    if (cost <= now->remaining || limit->count == 0)
        return 0;
    uint64_t after_next = cost - now->remaining - 1;
    uint64_t period = (uint64_t)limit->period_ns;
    if (limit->algorithm == PENSTOCK_TOKEN_BUCKET)
        return later_by(now->next_ns, capped_i64((uint128)after_next * period / limit->count));
    uint64_t periods = after_next / limit->count;
    if (limit->algorithm == PENSTOCK_SLIDING_COUNTER)
        periods = sub_floored(periods, 1);
    return later_by(now->next_ns, capped_i64((uint128)periods * period));
}

/* Turns a peek's results into refusals that allow for the waiters ahead. Needs the mutex. */
static void add_those_ahead(penstock_waiter *waiter)
{
    for (size_t i = 0; i < waiter->count; i++) {
        penstock_decision *result = &waiter->each[i];
        struct line *line =
            pk_lines_ahead(&waiter->store->lines, waiter->key_hashes[i], &waiter->place);
        if (!line || result->verdict == PENSTOCK_NEVER)
            continue;
        uint64_t cost =
            add_capped(pk_line_cost_ahead(line, &waiter->place), waiter->checks[i].cost);
        int64_t wait_ns = least_wait(&waiter->checks[i].limiter->limit, result, cost);
        result->verdict = PENSTOCK_DENY;
        result->retry_after_ns = max_i64(max_i64(result->retry_after_ns, wait_ns), 1);
    }
}

static size_t slowest_check(const penstock_waiter *waiter)
{
    size_t slowest = 0;
    for (size_t i = 1; i < waiter->count; i++)
        if (waiter->each[i].retry_after_ns > waiter->each[slowest].retry_after_ns)
            slowest = i;
    return slowest;
}

/* When a waiter that stands in its line should look again. Needs the mutex. */
static int64_t next_step(const penstock_waiter *waiter, int64_t now_ns)
{
    const struct place *place = &waiter->place;
    const struct place *first = place->line->first;
    if (first == place)
        return waiter->store->shared ? min_i64(place->due_ns, later_by(now_ns, RECHECK_NS))
                                     : place->due_ns;
    if (place->wake)
        return waiter->deadline_ns;
    int64_t turn_ns = max_i64(place->due_ns, first->due_ns);
    return min_i64(max_i64(turn_ns, later_by(now_ns, PENSTOCK_MILLISECOND)), waiter->deadline_ns);
}

/* Acts on the store's answer to a take or, for a waiter behind others, a peek. Needs the mutex. */
static penstock_status settle(penstock_waiter *waiter, bool took, uint64_t changes)
{
    struct lines *lines = &waiter->store->lines;
    size_t behind = took ? waiter->count : check_behind_others(waiter);
    if (behind < waiter->count)
        add_those_ahead(waiter);
    penstock_decision group = pk_group_combine(waiter->each, waiter->count);
    if (group.verdict == PENSTOCK_NEVER)
        return PENSTOCK_TOO_COSTLY;
    if (group.verdict == PENSTOCK_ALLOW) {
        /* If this was a peek, those ahead have just left. */
        waiter->step_ns = group.time_ns;
        return took ? PENSTOCK_OK : PENSTOCK_PENDING;
    }
    waiter->place.due_ns = later_by(group.time_ns, group.retry_after_ns);
    if (waiter->place.due_ns > waiter->deadline_ns)
        return PENSTOCK_TIMED_OUT;

    size_t i = behind < waiter->count ? behind : slowest_check(waiter);
    if (!pk_lines_join(lines, waiter->key_hashes[i], &waiter->place, waiter->checks[i].cost))
        return PENSTOCK_NO_MEMORY;
    if (took)
        waiter->ready_ns = waiter->place.due_ns;
    waiter->step_ns = lines->changes == changes ? next_step(waiter, group.time_ns) : group.time_ns;
    return PENSTOCK_PENDING;
}

static penstock_status attempt(penstock_waiter *waiter)
{
    penstock_store *store = waiter->store;
    uint64_t changes = store->lines.changes;
    penstock_status status = pk_group_validate(PENSTOCK_TAKE, waiter->checks, waiter->count);
    if (status != PENSTOCK_OK)
        return status;

    pthread_mutex_lock(&store->mutex);
    bool its_turn = check_behind_others(waiter) == waiter->count;
    pthread_mutex_unlock(&store->mutex);

    struct request request = {
        .operation = its_turn ? PENSTOCK_TAKE : PENSTOCK_PEEK,
        .checks = waiter->checks,
        .count = waiter->count,
        .time_ns = pk_own_time(waiter->checks[0].limiter),
        .waiting = true,
        .due_ns = waiter->ready_ns,
        .each = waiter->each,
    };
    status = store->ops->decide(store, &request);
    if (status != PENSTOCK_OK)
        return status;

    pthread_mutex_lock(&store->mutex);
    status = settle(waiter, its_turn, changes);
    pthread_mutex_unlock(&store->mutex);
    return status;
}

static void leave(penstock_waiter *waiter)
{
    pthread_mutex_lock(&waiter->store->mutex);
    pk_lines_leave(&waiter->store->lines, &waiter->place);
    pthread_mutex_unlock(&waiter->store->mutex);
    waiter->store->lines.waiters--;
}

penstock_status penstock_waiter_step(penstock_waiter *waiter, penstock_decision *decision,
                                     penstock_decision *each)
{
    if (!waiter)
        return pk_group_fail(PENSTOCK_INVALID, 0, decision, NULL);
    if (waiter->status == PENSTOCK_PENDING) {
        waiter->status = attempt(waiter);
        if (waiter->status != PENSTOCK_PENDING)
            leave(waiter);
    }
    penstock_status status = waiter->status;
    if (status != PENSTOCK_OK && status != PENSTOCK_TOO_COSTLY && status != PENSTOCK_TIMED_OUT)
        return pk_group_fail(status, waiter->count, decision, each);
    if (decision)
        *decision = pk_group_combine(waiter->each, waiter->count);
    if (each)
        memcpy(each, waiter->each, waiter->count * sizeof *each);
    return status;
}

int64_t penstock_waiter_due(const penstock_waiter *waiter)
{
    return waiter ? waiter->step_ns : 0;
}

void penstock_waiter_free(penstock_waiter *waiter)
{
    if (waiter && waiter->status == PENSTOCK_PENDING)
        leave(waiter);
    free(waiter);
}
