/* Waiting in steps. A waiter reserves nothing. Whenever it is first in its queues it tries a take,
 * and a refusal tells it when to try again. So waiting works with every algorithm and store, and
 * giving up costs nothing. */
#include <penstock.h>

#include <limits.h>
#include <stdlib.h>

#include "core/group.h"
#include "core/store.h"
#include "limit/algorithm.h"

/* How often a queue's first waiter checks for a refund or reset by another process. */
#define RECHECK_NS PENSTOCK_SECOND

/* The same for a lease that another process has released, or that has expired. */
#define LEASE_RECHECK_NS (20 * PENSTOCK_MILLISECOND)

struct penstock_waiter {
    penstock_store *store;
    int64_t deadline_ns;
    int64_t ready_ns; /* it could not have passed before this, on the clock that decides */
    int64_t step_ns;
    penstock_status status;
    bool is_submitted;   /* it comes from penstock_submit, and joins no queue */
    bool has_given_time; /* the caller of penstock_submit gave one */
    struct store_request request;
    void *call;          /* while the store is being asked */
    uint64_t wake_count; /* the queues', when the store was asked */
    size_t count;
    penstock_check *checks;
    struct queue_entry *entries;
    penstock_decision each[]; /* followed by the checks, the entries and the keys */
};

static void copy_checks(penstock_waiter *waiter, const penstock_check *checks, size_t count,
                        struct queue_entry entry)
{
    waiter->count = count;
    waiter->checks = (void *)(waiter->each + count);
    waiter->entries = (void *)(waiter->checks + count);
    char *keys = (void *)(waiter->entries + count);
    for (size_t i = 0; i < count; i++) {
        const penstock_check *check = &checks[i];
        waiter->entries[i] = entry;
        waiter->entries[i].key_hash = limiter_hash(check->limiter, check->key, check->key_size);
        waiter->checks[i] = *check;
        if (check->key_size)
            waiter->checks[i].key = memcpy(keys, check->key, check->key_size);
        keys += check->key_size;
    }
}

static penstock_status start(penstock_operation operation, const penstock_check *checks,
                             size_t count, penstock_wake *wake, void *context,
                             penstock_waiter **waiter)
{
    if (!waiter)
        return PENSTOCK_INVALID;
    *waiter = NULL;
    penstock_status status = pk_group_validate(operation, checks, count);
    if (status != PENSTOCK_OK)
        return status;

    size_t size =
        sizeof(penstock_waiter) +
        count * (sizeof(penstock_decision) + sizeof(penstock_check) + sizeof(struct queue_entry));
    for (size_t i = 0; i < count; i++)
        size = add_capped(size, checks[i].key_size);
    penstock_waiter *started = calloc(1, size);
    if (!started)
        return PENSTOCK_NO_MEMORY;
    started->store = checks[0].limiter->store;
    copy_checks(started, checks, count,
                (struct queue_entry){.sequence = started->store->queues.next_sequence++,
                                     .wake = wake,
                                     .context = context});
    started->request = (struct store_request){
        .operation = operation, .checks = started->checks, .count = count, .each = started->each};
    started->status = PENSTOCK_PENDING;
    *waiter = started;
    return PENSTOCK_OK;
}

/* Whether the decisions and the deadline are on different clocks. */
static bool has_two_clocks(const penstock_waiter *waiter)
{
    return store_is_remote(waiter->store) && !waiter->checks[0].limiter->clock;
}

penstock_status penstock_waiter_start(const penstock_check *checks, size_t count,
                                      int64_t deadline_ns, penstock_wake *wake, void *context,
                                      penstock_waiter **waiter)
{
    penstock_status status = start(PENSTOCK_TAKE, checks, count, wake, context, waiter);
    if (status != PENSTOCK_OK)
        return status;
    penstock_waiter *started = *waiter;
    started->deadline_ns = deadline_ns;
    started->step_ns = penstock_now(checks[0].limiter);
    started->ready_ns = has_two_clocks(started) ? PENSTOCK_FOREVER : started->step_ns;
    started->store->queues.waiters++;
    return PENSTOCK_OK;
}

penstock_status penstock_submit(penstock_operation operation, const penstock_check *checks,
                                size_t count, int64_t time_ns, penstock_wake *wake, void *context,
                                penstock_waiter **waiter)
{
    penstock_status status =
        start(operation, checks, time_ns < PENSTOCK_NOW ? 0 : count, wake, context, waiter);
    if (status != PENSTOCK_OK)
        return status;
    (*waiter)->is_submitted = true;
    (*waiter)->has_given_time = time_ns != PENSTOCK_NOW;
    (*waiter)->request.time_ns =
        time_ns == PENSTOCK_NOW ? pk_custom_clock_ns(checks[0].limiter) : time_ns;
    return PENSTOCK_OK;
}

/* The functions from here to handle_result need the store's mutex. */

static struct wait_queue_id queue_id_of(const penstock_waiter *waiter, size_t i)
{
    return pk_wait_queue_id(waiter->checks[i].limiter, waiter->entries[i].key_hash);
}

static struct wait_queue *queue_ahead(const penstock_waiter *waiter, size_t i)
{
    return pk_wait_queue_ahead(&waiter->store->queues, queue_id_of(waiter, i), &waiter->entries[i]);
}

/* The index of the first check that has an older waiter ahead of it, or `count` if none has. */
static size_t check_behind_others(const penstock_waiter *waiter)
{
    size_t i = 0;
    while (i < waiter->count && !queue_ahead(waiter, i))
        i++;
    return i;
}

/* Leaves the queue of every check but `kept`. With `count` for `kept`, it leaves them all. */
static void leave_queues(penstock_waiter *waiter, size_t kept)
{
    for (size_t i = 0; i < waiter->count; i++)
        if (i != kept)
            pk_wait_queue_leave(&waiter->store->queues, &waiter->entries[i]);
}

static penstock_limit limit_of(const penstock_check *check)
{
    penstock_limit limit = check->limiter->limit;
    struct rate rate = rate_of_check(&limit, check);
    limit.count = rate.count;
    limit.capacity = rate.capacity;
    return limit;
}

static int64_t longest_wait_ns(const penstock_check *check)
{
    penstock_limit limit = limit_of(check);
    return pk_algorithm_traits(limit.algorithm)->longest_wait_ns(&limit, check->cost);
}

/* While it waits for check `slow`, a waiter need not block the queue of a limit that recovers
 * sooner. It can rejoin that queue later without losing its turn, because queues go by age. */
static void leave_quicker_queues(penstock_waiter *waiter, size_t slow)
{
    for (size_t i = 0; i < waiter->count; i++)
        if (i != slow && waiter->each[slow].retry_after_ns > longest_wait_ns(&waiter->checks[i]))
            pk_wait_queue_leave(&waiter->store->queues, &waiter->entries[i]);
}

/* The shortest time in which a limit could admit `cost`, in any number of takes. */
static int64_t shortest_wait_ns(const penstock_limit *limit, const penstock_decision *now,
                                uint64_t cost)
{
    /* During a ban, the decision does not show what the key really has remaining. */
    if (cost <= now->remaining || limit->count == 0 || now->flags & PENSTOCK_FLAG_BANNED)
        return 0;
    uint64_t after_next = cost - now->remaining - 1;
    return later_by(now->next_ns,
                    pk_algorithm_traits(limit->algorithm)->shortest_wait_ns(limit, after_next));
}

/* Turns a peek's results into refusals that allow for the waiters ahead. */
static void add_waiters_ahead(penstock_waiter *waiter)
{
    for (size_t i = 0; i < waiter->count; i++) {
        penstock_decision *result = &waiter->each[i];
        struct wait_queue *queue = queue_ahead(waiter, i);
        if (!queue || result->verdict == PENSTOCK_NEVER)
            continue;
        uint64_t cost = add_capped(pk_wait_queue_cost_ahead(queue, &waiter->entries[i]),
                                   waiter->checks[i].cost);
        penstock_limit limit = limit_of(&waiter->checks[i]);
        int64_t wait_ns = shortest_wait_ns(&limit, result, cost);
        result->verdict = PENSTOCK_DENY;
        result->retry_after_ns = max_i64(max_i64(result->retry_after_ns, wait_ns), 1);
    }
}

/* Whether a check lacks only a lease, which may be released at any moment. */
static bool awaits_lease(const penstock_waiter *waiter, size_t i)
{
    return waiter->checks[i].limiter->is_cap && waiter->each[i].verdict == PENSTOCK_DENY &&
           !(waiter->each[i].flags & PENSTOCK_FLAG_BANNED);
}

static int64_t least_wait_ns(const penstock_waiter *waiter, size_t i)
{
    return awaits_lease(waiter, i) ? 1 : waiter->each[i].retry_after_ns;
}

static size_t slowest_check(const penstock_waiter *waiter)
{
    size_t slowest = 0;
    for (size_t i = 1; i < waiter->count; i++)
        if (least_wait_ns(waiter, i) > least_wait_ns(waiter, slowest))
            slowest = i;
    return slowest;
}

/* When a waiter that is delayed at this check should take its next step. */
static int64_t next_step_ns(const penstock_waiter *waiter, size_t i, int64_t now_ns)
{
    const struct queue_entry *entry = &waiter->entries[i], *first = entry->queue->first;
    if (first == entry && awaits_lease(waiter, i))
        return min_i64(later_by(now_ns, LEASE_RECHECK_NS), waiter->deadline_ns);
    if (first == entry)
        return waiter->store->shared ? min_i64(entry->due_ns, later_by(now_ns, RECHECK_NS))
                                     : entry->due_ns;
    if (entry->wake)
        return waiter->deadline_ns;
    int64_t turn_ns = max_i64(entry->due_ns, first->due_ns);
    return min_i64(max_i64(turn_ns, later_by(now_ns, PENSTOCK_MILLISECOND)), waiter->deadline_ns);
}

/* Acts on the store's answer. That is to a take, or to a peek if the waiter was behind others. If a
 * peek allows, the waiters ahead have just left. */
static penstock_status handle_result(penstock_waiter *waiter, int64_t now_ns)
{
    bool took = waiter->request.operation == PENSTOCK_TAKE;
    struct wait_queues *queues = &waiter->store->queues;
    size_t behind = took ? waiter->count : check_behind_others(waiter);
    if (behind < waiter->count)
        add_waiters_ahead(waiter);
    penstock_decision group = pk_group_combine(waiter->each, waiter->count);
    size_t slowest = slowest_check(waiter);
    int64_t due_ns = later_by(now_ns, least_wait_ns(waiter, slowest));
    int64_t ready_ns = later_by(group.time_ns, least_wait_ns(waiter, slowest));
    if (group.verdict == PENSTOCK_NEVER)
        return PENSTOCK_TOO_COSTLY;
    if (group.verdict == PENSTOCK_ALLOW)
        return took ? PENSTOCK_OK : PENSTOCK_PENDING;
    if (due_ns > waiter->deadline_ns)
        return PENSTOCK_TIMED_OUT;

    /* The waiter stays in its other queues, or younger waiters on two keys could take turns to
     * starve it. But if plain takes keep overtaking it here, it may never pass. It then leaves the
     * other queues, so that it blocks nobody there. */
    size_t i = behind < waiter->count ? behind : slowest;
    struct queue_entry *entry = &waiter->entries[i];
    if (took && entry->queue && ready_ns > later_by(waiter->ready_ns, PENSTOCK_MILLISECOND) &&
        entry->times_overtaken++)
        leave_queues(waiter, i);
    leave_quicker_queues(waiter, i);
    if (!pk_wait_queue_join(queues, queue_id_of(waiter, i), entry, waiter->checks[i].cost))
        return PENSTOCK_NO_MEMORY;
    for (size_t j = 0; j < waiter->count; j++)
        waiter->entries[j].due_ns = due_ns;
    if (took)
        waiter->ready_ns = ready_ns;
    waiter->step_ns =
        queues->wake_count == waiter->wake_count ? next_step_ns(waiter, i, now_ns) : now_ns;
    return PENSTOCK_PENDING;
}

/* Sends the request to the store, or looks for its answer. PENSTOCK_PENDING leaves `call` set. */
static penstock_status call_store(penstock_waiter *waiter)
{
    penstock_store *store = waiter->store;
    const struct queue_entry *entry = &waiter->entries[0];
    if (!store_is_remote(store))
        return store->ops->decide(store, &waiter->request);
    int64_t wait_ns = 0;
    penstock_status status = waiter->call ? PENSTOCK_PENDING
                                          : store->ops->submit(store, &waiter->request, entry->wake,
                                                               entry->context, &waiter->call);
    if (status == PENSTOCK_PENDING)
        status = store->ops->collect(store, &waiter->request, waiter->call, &wait_ns);
    if (status != PENSTOCK_PENDING)
        waiter->call = NULL;
    waiter->step_ns = later_by(penstock_now(waiter->checks[0].limiter),
                               entry->wake ? wait_ns : min_i64(wait_ns, PENSTOCK_MILLISECOND));
    return status;
}

static void prepare_attempt(penstock_waiter *waiter)
{
    penstock_store *store = waiter->store;
    pthread_mutex_lock(&store->mutex);
    bool its_turn = check_behind_others(waiter) == waiter->count;
    pthread_mutex_unlock(&store->mutex);
    waiter->request.operation = its_turn ? PENSTOCK_TAKE : PENSTOCK_PEEK;
    waiter->request.time_ns = pk_custom_clock_ns(waiter->checks[0].limiter);
    waiter->request.waiting = true;
    waiter->request.due_ns = waiter->ready_ns;
}

static penstock_status attempt(penstock_waiter *waiter)
{
    penstock_store *store = waiter->store;
    if (!waiter->call)
        waiter->wake_count = store->queues.wake_count;
    penstock_status status =
        pk_group_validate(waiter->request.operation, waiter->checks, waiter->count);
    if (status == PENSTOCK_OK && !waiter->call && !waiter->is_submitted)
        prepare_attempt(waiter);
    if (status == PENSTOCK_OK)
        status = call_store(waiter);
    if (status == PENSTOCK_OK && waiter->is_submitted &&
        operation_gives_back(waiter->request.operation))
        pk_wait_queues_wake_keys(store, waiter->checks, waiter->count);
    if (status != PENSTOCK_OK || waiter->is_submitted)
        return status;

    int64_t now_ns =
        has_two_clocks(waiter) ? penstock_now(waiter->checks[0].limiter) : waiter->each[0].time_ns;
    pthread_mutex_lock(&store->mutex);
    status = handle_result(waiter, now_ns);
    pthread_mutex_unlock(&store->mutex);
    return status;
}

static void leave(penstock_waiter *waiter)
{
    if (waiter->call)
        waiter->store->ops->cancel(waiter->store, waiter->call);
    waiter->call = NULL;
    if (waiter->is_submitted)
        return;
    pthread_mutex_lock(&waiter->store->mutex);
    leave_queues(waiter, waiter->count);
    pthread_mutex_unlock(&waiter->store->mutex);
    waiter->store->queues.waiters--;
}

penstock_status penstock_waiter_step(penstock_waiter *waiter, penstock_decision *decision,
                                     penstock_decision *each)
{
    if (!waiter)
        return pk_group_fail(PENSTOCK_INVALID, 0, decision, NULL);
    if (waiter->status == PENSTOCK_PENDING) {
        do
            waiter->status = attempt(waiter);
        while (waiter->status == PENSTOCK_PENDING && !waiter->call &&
               pk_group_combine(waiter->each, waiter->count).verdict == PENSTOCK_ALLOW);
        for (size_t i = 0; !waiter->call && !waiter->has_given_time && i < waiter->count; i++)
            pk_add_clock_lag(waiter->checks[i].limiter, waiter->request.time_ns, &waiter->each[i]);
        if (waiter->status != PENSTOCK_PENDING)
            leave(waiter);
    }
    penstock_status status = waiter->status;
    bool has_decision = status == PENSTOCK_OK || status == PENSTOCK_TOO_COSTLY ||
                        status == PENSTOCK_TIMED_OUT ||
                        (status == PENSTOCK_PENDING && !waiter->call);
    if (!has_decision)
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

int penstock_waiter_timeout_ms(const penstock_waiter *waiter)
{
    if (!waiter || waiter->step_ns == PENSTOCK_FOREVER)
        return waiter ? -1 : 0;
    int64_t left_ns = max_i64(waiter->step_ns - penstock_now(waiter->checks[0].limiter), 0);
    return (int)min_u128(div_up((uint64_t)left_ns, PENSTOCK_MILLISECOND), INT_MAX);
}

void penstock_waiter_free(penstock_waiter *waiter)
{
    if (waiter && waiter->status == PENSTOCK_PENDING)
        leave(waiter);
    free(waiter);
}
