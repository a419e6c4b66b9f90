/* Waiting in steps. A waiter reserves nothing: whenever it is first in line it tries a take, and a
 * refusal tells it when to try again. So it works with every algorithm and store, and giving up
 * costs nothing. */
#include <penstock.h>

#include <stdlib.h>

#include "core/group.h"
#include "core/store.h"

/* How often the head of a line looks whether another process has given room back. */
#define RECHECK_NS PENSTOCK_SECOND

struct stand {
    uint64_t key_hash;
    struct place place;
};

struct penstock_waiter {
    penstock_store *store;
    int64_t deadline_ns;
    int64_t ready_ns; /* it could not have passed before this */
    int64_t step_ns;
    penstock_status status;
    size_t count;
    penstock_check *checks;
    struct stand *stands;
    penstock_decision each[]; /* followed by the checks, the stands and the keys */
};

static void copy_checks(penstock_waiter *waiter, const penstock_check *checks, size_t count,
                        struct place place)
{
    waiter->count = count;
    waiter->checks = (void *)(waiter->each + count);
    waiter->stands = (void *)(waiter->checks + count);
    char *keys = (void *)(waiter->stands + count);
    for (size_t i = 0; i < count; i++) {
        const penstock_check *check = &checks[i];
        waiter->stands[i] =
            (struct stand){limiter_hash(check->limiter, check->key, check->key_size), place};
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

    size_t size = sizeof(penstock_waiter) + count * (sizeof(penstock_decision) +
                                                     sizeof(penstock_check) + sizeof(struct stand));
    for (size_t i = 0; i < count; i++)
        size = add_capped(size, checks[i].key_size);
    penstock_waiter *started = calloc(1, size);
    if (!started)
        return PENSTOCK_NO_MEMORY;
    started->store = checks[0].limiter->store;
    copy_checks(started, checks, count,
                (struct place){
                    .ticket = started->store->lines.tickets++, .wake = wake, .context = context});
    started->deadline_ns = deadline_ns;
    started->ready_ns = started->step_ns = penstock_now(checks[0].limiter);
    started->status = PENSTOCK_PENDING;
    started->store->lines.waiters++;
    *waiter = started;
    return PENSTOCK_OK;
}

/* From here to `settle`, the store's mutex is needed. */

static uint64_t line_id(const penstock_waiter *waiter, size_t i)
{
    return pk_line_id(waiter->checks[i].limiter, waiter->stands[i].key_hash);
}

static struct line *line_ahead(const penstock_waiter *waiter, size_t i)
{
    return pk_lines_ahead(&waiter->store->lines, line_id(waiter, i), &waiter->stands[i].place);
}

/* The first check on whose key an older waiter stands, or `count`. */
static size_t check_behind_others(const penstock_waiter *waiter)
{
    size_t i = 0;
    while (i < waiter->count && !line_ahead(waiter, i))
        i++;
    return i;
}

/* Leaves the line of every check but `kept`, which may be `count`. */
static void leave_lines(penstock_waiter *waiter, size_t kept)
{
    for (size_t i = 0; i < waiter->count; i++)
        if (i != kept)
            pk_lines_leave(&waiter->store->lines, &waiter->stands[i].place);
}

/* The least time in which a limit could let `cost` through, in any number of takes. */
static int64_t least_wait(const penstock_limit *limit, const penstock_decision *now, uint64_t cost)
{
    /* A ban hides the room that there is. */
    if (cost <= now->remaining || limit->count == 0 || now->flags & PENSTOCK_BANNED)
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

/* Turns a peek's results into refusals that allow for the waiters  ahead. */
static void add_those_ahead(penstock_waiter *waiter)
{
    for (size_t i = 0; i < waiter->count; i++) {
        penstock_decision *result = &waiter->each[i];
        struct line *line = line_ahead(waiter, i);
        if (!line || result->verdict == PENSTOCK_NEVER)
            continue;
        uint64_t cost =
            add_capped(pk_line_cost_ahead(line, &waiter->stands[i].place), waiter->checks[i].cost);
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

/* When a waiter that is held up in this place should look again. */
static int64_t next_step(const penstock_waiter *waiter, const struct place *place, int64_t now_ns)
{
    const struct place *first = place->line->first;
    if (first == place)
        return waiter->store->shared ? min_i64(place->due_ns, later_by(now_ns, RECHECK_NS))
                                     : place->due_ns;
    if (place->wake)
        return waiter->deadline_ns;
    int64_t turn_ns = max_i64(place->due_ns, first->due_ns);
    return min_i64(max_i64(turn_ns, later_by(now_ns, PENSTOCK_MILLISECOND)), waiter->deadline_ns);
}

/* Acts on the store's answer to a take or, for a waiter behind others, a peek. A peek that allows
 * means that those ahead have just left. */
static penstock_status settle(penstock_waiter *waiter, bool took, uint64_t changes)
{
    struct lines *lines = &waiter->store->lines;
    size_t behind = took ? waiter->count : check_behind_others(waiter);
    if (behind < waiter->count)
        add_those_ahead(waiter);
    penstock_decision group = pk_group_combine(waiter->each, waiter->count);
    int64_t due_ns = later_by(group.time_ns, group.retry_after_ns);
    if (group.verdict == PENSTOCK_NEVER)
        return PENSTOCK_TOO_COSTLY;
    if (group.verdict == PENSTOCK_ALLOW)
        return took ? PENSTOCK_OK : PENSTOCK_PENDING;
    if (due_ns > waiter->deadline_ns)
        return PENSTOCK_TIMED_OUT;

    /* It keeps its other places, or younger waiters on two keys could starve it in turn. But if
     * plain takes keep getting in ahead of it here, it may be stuck, and must block nobody else. */
    size_t i = behind < waiter->count ? behind : slowest_check(waiter);
    struct place *place = &waiter->stands[i].place;
    if (took && place->line && due_ns > waiter->ready_ns && place->outrun++)
        leave_lines(waiter, i);
    if (!pk_lines_join(lines, line_id(waiter, i), place, waiter->checks[i].cost))
        return PENSTOCK_NO_MEMORY;
    for (size_t j = 0; j < waiter->count; j++)
        waiter->stands[j].place.due_ns = due_ns;
    if (took)
        waiter->ready_ns = due_ns;
    waiter->step_ns =
        lines->changes == changes ? next_step(waiter, place, group.time_ns) : group.time_ns;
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
    leave_lines(waiter, waiter->count);
    pthread_mutex_unlock(&waiter->store->mutex);
    waiter->store->lines.waiters--;
}

penstock_status penstock_waiter_step(penstock_waiter *waiter, penstock_decision *decision,
                                     penstock_decision *each)
{
    if (!waiter)
        return pk_group_fail(PENSTOCK_INVALID, 0, decision, NULL);
    if (waiter->status == PENSTOCK_PENDING) {
        do
            waiter->status = attempt(waiter);
        while (waiter->status == PENSTOCK_PENDING &&
               pk_group_combine(waiter->each, waiter->count).verdict == PENSTOCK_ALLOW);
        if (waiter->status != PENSTOCK_PENDING)
            leave(waiter);
    }
    penstock_status status = waiter->status;
    if (status != PENSTOCK_OK && status != PENSTOCK_PENDING && status != PENSTOCK_TOO_COSTLY &&
        status != PENSTOCK_TIMED_OUT)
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
