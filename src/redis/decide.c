#include "redis/store.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/event.h"
#include "core/group.h"
#include "core/store.h"
#include "redis/request.h"

enum {
    QUEUE_WAIT_MAX_NS = 1000000000 /* for a submitted decision, unless `timeout` is longer */
};

static struct redis_limiter *limiter_of(const penstock_check *check)
{
    return (struct redis_limiter *)check->limiter;
}

/* The limiter's rate, as this one check wants it applied. */
static void set_rate(struct redis_check *check, const penstock_check *given)
{
    check->rate = limiter_of(given)->rate;
    if (given->flags & PENSTOCK_CHECK_OWN_COUNT)
        check->rate = rate_with_count(check->rate, own_count_of(given));
    if (given->flags & PENSTOCK_CHECK_NO_BAN)
        check->rate.ban_ns = 0;
    if (given->flags & (PENSTOCK_CHECK_WHOLE_REFUND | PENSTOCK_CHECK_ADDS_TO_TAKE))
        check->taken_ns = rate_whole_refund_time(&check->rate, check->taken_ns);
    if (given->billing_day)
        check->rate.calendar.billing_day = given->billing_day;
}

/* Gives each check its limit, and merges it into an earlier check on the same state. Fails if the
 * two disagree about the limit. */
static penstock_status merge_checks(struct redis_request *request,
                                    const struct store_request *input)
{
    for (size_t i = 0; i < request->count; i++) {
        struct redis_check *check = &request->checks[i];
        set_rate(check, &input->checks[i]);
        while (check->merged_into < i &&
               state_id(&request->checks[check->merged_into]) != state_id(check))
            check->merged_into++;
        struct redis_check *first = &request->checks[check->merged_into];
        if (first == check)
            continue;
        if (first->rate.count != check->rate.count ||
            first->rate.capacity != check->rate.capacity ||
            first->rate.ban_ns != check->rate.ban_ns ||
            first->rate.ban_max_ns != check->rate.ban_max_ns ||
            first->taken_ns != check->taken_ns ||
            !checks_agree(&input->checks[check->merged_into], &input->checks[i]))
            return PENSTOCK_INVALID;
        first->cost = limiter_cost(input->checks[i].limiter, add_capped(first->cost, check->cost));
        first->ban_ns = max_u64(first->ban_ns, check->ban_ns);
    }
    return PENSTOCK_OK;
}

/* If the caller gives a time, it is moved up to the latest that any of the limiters has seen. */
static void keep_time_monotonic(struct redis_request *request, const struct store_request *input)
{
    for (size_t i = 0; request->time_ns != PENSTOCK_NOW && i < request->count; i++)
        request->time_ns = max_i64(request->time_ns, limiter_of(&input->checks[i])->latest_ns);
    for (size_t i = 0; request->time_ns != PENSTOCK_NOW && request->operation != PENSTOCK_PEEK &&
                       i < request->count;
         i++)
        limiter_of(&input->checks[i])->latest_ns = request->time_ns;
}

/* If Redis's time turns out to be in another window, the pipeline corrects that and asks again. */
static void set_quota_windows(const struct redis_store *redis, struct redis_request *request)
{
    for (size_t i = 0; i < request->count; i++)
        if (rate_is_quota(&request->checks[i].rate))
            set_quota_window(&request->checks[i], request->time_ns == PENSTOCK_NOW
                                                      ? clock_ns() + redis->pool.clock_offset
                                                      : (uint64_t)request->time_ns);
}

/* Does what needs the mutex for a new request, and sets its status. */
static void prepare(const struct redis_store *redis, struct redis_request *request,
                    const struct store_request *input)
{
    request->status = merge_checks(request, input);
    for (size_t i = 0; i < input->count; i++) {
        limiter_of(&input->checks[i])->has_used_redis_clock |= input->time_ns == PENSTOCK_NOW;
        limiter_of(&input->checks[i])->has_used_callers_clock |= input->time_ns != PENSTOCK_NOW;
    }
    keep_time_monotonic(request, input);
    set_quota_windows(redis, request);
}

/* Gives the caps of a take one new id. Returns false if the system has no random numbers. */
static bool set_leases(struct redis_request *request, const struct store_request *input)
{
    uint64_t random_bits = 0;
    for (size_t i = 0; i < input->count; i++) {
        struct redis_check *check = &request->checks[i];
        if (!input->checks[i].limiter->is_cap)
            continue;
        if (operation_is_on_lease(input->operation) && input->checks[i].lease <= LEASE_ID_MAX)
            check->lease = input->checks[i].lease;
        if (input->operation != PENSTOCK_TAKE)
            continue;
        if (!random_bits && getentropy(&random_bits, sizeof random_bits) != 0)
            return false;
        check->lease = lease_id_from(random_bits);
    }
    return true;
}

uint64_t pk_redis_hash(const penstock_limiter *limiter, const void *key, size_t key_size)
{
    return siphash(limiter->store->hash_key, key, key_size);
}

static struct redis_request *request_for(const struct redis_store *redis,
                                         const struct store_request *input)
{
    struct redis_request *request = pk_request_new(input->count);
    if (!request)
        return NULL;
    request->operation = input->operation;
    request->waiting = input->waiting;
    request->time_ns = input->time_ns;
    request->due_ns = input->due_ns;
    request->deadline_ns = clock_ns() + (uint64_t)redis->config.timeout_ns;
    for (size_t i = 0; i < input->count; i++) {
        const penstock_check *check = &input->checks[i];
        request->needs_redis |= check->flags & PENSTOCK_CHECK_FINGERPRINT;
        request->checks[i] = (struct redis_check){
            .key_hash = check->flags & PENSTOCK_CHECK_FINGERPRINT
                            ? hash_in_fingerprint(check)
                            : pk_redis_hash(check->limiter, check->key, check->key_size),
            .name_hash = check->limiter->keyless_hash,
            .cost = limiter_cost(check->limiter, check->cost),
            .spends_nothing = check->flags & PENSTOCK_CHECK_NO_SPEND,
            .is_lasting = check->flags & (PENSTOCK_CHECK_PROTECTED | PENSTOCK_CHECK_CALLERS_KEY),
            .counts_locally =
                limiter_on_error(check->limiter, redis->config.on_error) == PENSTOCK_ON_ERROR_LOCAL,
            .taken_ns = check_corrects_take(input->operation, check) ? (uint64_t)check->taken_ns
                                                                     : MOST_RECENT,
            .ban_ns =
                input->operation == PENSTOCK_BAN ? (uint64_t)min_i64(check->ban_ns, CENTURY_NS) : 0,
        };
    }
    if (set_leases(request, input))
        return request;
    free(request);
    return NULL;
}

static void copy_decisions(const struct redis_request *request, penstock_decision *each)
{
    for (size_t i = 0; i < request->count; i++) {
        const struct redis_check *check = &request->checks[request->checks[i].merged_into];
        each[i] = check->decision;
        each[i].flags |= check->was_found_locally ? PENSTOCK_FLAG_FOUND : 0;
    }
}

/* For pk_decide_on_error, which gives it those checks of a take or a peek that count locally. */
static penstock_status decide_locally(const struct store_request *input)
{
    struct redis_store *redis = (struct redis_store *)input->checks->limiter->store;
    struct redis_request *request = request_for(redis, input);
    if (!request)
        return PENSTOCK_NO_MEMORY;
    pthread_mutex_lock(&redis->monitor.mutex);
    prepare(redis, request, input);
    bool is_decided = request->status == PENSTOCK_OK && pk_local_decide(&redis->local, request);
    pthread_mutex_unlock(&redis->monitor.mutex);
    if (is_decided)
        copy_decisions(request, input->each);
    free(request);
    return is_decided ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE;
}

/* Returns false if the call is to fail instead. It releases the mutex meanwhile. */
static bool decide_on_error(struct redis_store *redis, const struct store_request *input,
                            struct redis_request *request, penstock_on_error policy)
{
    bool counts_locally = true, is_allowed = input->operation == PENSTOCK_TAKE;
    for (size_t i = 0; i < input->count; i++)
        counts_locally &=
            limiter_on_error(input->checks[i].limiter, policy) == PENSTOCK_ON_ERROR_LOCAL;
    if (!operation_asks_admission(input->operation)) {
        if (!counts_locally || !pk_local_decide(&redis->local, request))
            return false;
        copy_decisions(request, input->each);
        for (size_t i = 0; i < input->count; i++)
            input->each[i].flags |= PENSTOCK_FLAG_DEGRADED;
        return true;
    }
    pthread_mutex_unlock(&redis->monitor.mutex);
    bool is_decided =
        pk_decide_on_error(input, policy, redis->base.ops->now(&redis->base), decide_locally);
    pthread_mutex_lock(&redis->monitor.mutex);
    for (size_t i = 0; is_decided && i < input->count; i++)
        is_allowed = is_allowed && input->each[i].verdict == PENSTOCK_ALLOW;
    if (is_decided && is_allowed)
        pk_local_count_allowed(&redis->local, request);
    return is_decided;
}

/* One of the request's nodes that is still connecting, or NULL. */
static const struct node *connecting_node(const struct redis_store *redis,
                                          const struct redis_request *request)
{
    for (size_t i = 0; i < request->part_count; i++) {
        const struct node *node = node_of(&redis->pool, request->parts[i].slot);
        if (node->state == NODE_CONNECTING || node->is_connecting)
            return node;
    }
    return NULL;
}

/* How long a submitted request may wait before it is looked at again, or 0 to give it up. It may
 * wait past `timeout` while Redis keeps answering. When Redis falls silent, a connected node fails
 * its requests itself. A node that is connecting waits longer, so that case is timed here. */
static uint64_t time_to_wait_ns(const struct redis_store *redis,
                                const struct redis_request *request)
{
    uint64_t now_ns = clock_ns(), timeout_ns = (uint64_t)redis->config.timeout_ns;
    if (now_ns < request->deadline_ns)
        return request->deadline_ns - now_ns;
    const struct node *node = connecting_node(redis, request);
    uint64_t last_activity_ns = node ? node->connection.last_activity_ns : now_ns;
    uint64_t latest_ns = request->deadline_ns - timeout_ns + QUEUE_WAIT_MAX_NS;
    return sub_floored(min_u64(last_activity_ns + timeout_ns, latest_ns), now_ns);
}

static void report_timeout(struct redis_store *redis, const struct redis_request *request)
{
    const struct node *node = connecting_node(redis, request);
    if (node) {
        pk_report_degraded(&redis->reporter, &node->host,
                           "it did not answer in time while we were connecting");
        return;
    }
    node = node_of(&redis->pool, request->parts[0].slot);
    pk_report_degraded(&redis->reporter, &node->host,
                       node->queued >= BATCH_CHECKS_MAX
                           ? "it did not answer in time, as decisions are queueing for it"
                           : "it did not answer in time");
}

/* Ends a call, with the request's results or else by `on_error`. The caller holds the mutex, and
 * this releases it. */
static penstock_status conclude(struct redis_store *redis, const struct store_request *input,
                                struct redis_request *request)
{
    bool has_answers = !request->pending_parts || request->is_undoing;
    penstock_status status =
        has_answers || request->status != PENSTOCK_OK ? request->status : PENSTOCK_UNAVAILABLE;
    if (!has_answers && request->status == PENSTOCK_OK)
        report_timeout(redis, request);
    if (status == PENSTOCK_OK)
        copy_decisions(request, input->each);
    const penstock_error *outage =
        status == PENSTOCK_UNAVAILABLE ? pk_node_pool_outage(&redis->pool) : NULL;
    /* A one-shot store did not wait to be opened, so it reports wrong settings here. */
    bool degrades = status == PENSTOCK_UNAVAILABLE &&
                    !(redis->config.one_shot && outage && outage->status == PENSTOCK_INVALID);
    redis->degraded += degrades;
    /* Whatever Redis goes on to do with it is taken back. Its caller is not woken again. */
    request->has_timed_out = request->is_cancelled = !has_answers;
    request->wake = NULL;
    /* The URL's on_error is only for outages, but a limiter's own covers a damaged key too. */
    if ((degrades || status == PENSTOCK_DAMAGED) &&
        decide_on_error(redis, input, request,
                        degrades ? redis->config.on_error : PENSTOCK_ON_ERROR_FAIL))
        status = PENSTOCK_OK;
    pk_dispatch_abandon(&redis->dispatcher, request, !has_answers);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return status;
}

/* Decides a new request from the local table, or sends it. Returns with the mutex held. */
static void start(struct redis_store *redis, struct redis_request *request,
                  const struct store_request *input)
{
    redis_lock_running(redis);
    request->fork_depth = redis->fork_depth;
    prepare(redis, request, input);
    enum local_answer answer =
        request->status == PENSTOCK_OK ? pk_local_answer(&redis->local, request) : LOCAL_DECIDED;
    if (answer == LOCAL_REPORT_AND_ASK)
        pk_report_keys(&redis->dispatcher, request);
    if (answer == LOCAL_REPORT_AND_ASK && pk_local_holds_back(&redis->local, request))
        request->status = PENSTOCK_UNAVAILABLE;
    else if (answer != LOCAL_DECIDED)
        pk_dispatch_send(&redis->dispatcher, request);
}

penstock_status pk_redis_submit(penstock_store *store, const struct store_request *input,
                                penstock_wake *wake, void *context, void **call)
{
    struct redis_store *redis = (struct redis_store *)store;
    if (input->time_ns > TIME_MAX_NS)
        return PENSTOCK_INVALID;
    struct redis_request *request = request_for(redis, input);
    if (!request)
        return PENSTOCK_NO_MEMORY;
    request->wake = wake;
    request->context = context;
    start(redis, request, input);
    if (!request->pending_parts || request->status != PENSTOCK_OK)
        return conclude(redis, input, request);
    pthread_mutex_unlock(&redis->monitor.mutex);
    *call = request;
    return PENSTOCK_PENDING;
}

/* A request that was submitted before a fork is the parent's. The child's copy will get no answer,
 * and must neither use nor refund a take that has passed, so it is made to look as if it failed. */
static void fail_if_inherited(const struct redis_store *redis, struct redis_request *request)
{
    if (request->fork_depth == redis->fork_depth)
        return;
    request->part_count = request->pending_parts = 0;
    request->status = PENSTOCK_UNAVAILABLE;
}

penstock_status pk_redis_collect(penstock_store *store, const struct store_request *input,
                                 void *call, int64_t *wait_ns)
{
    struct redis_store *redis = (struct redis_store *)store;
    struct redis_request *request = call;
    pthread_mutex_lock(&redis->monitor.mutex);
    fail_if_inherited(redis, request);
    *wait_ns = request->pending_parts ? (int64_t)time_to_wait_ns(redis, request) : 0;
    if (!*wait_ns)
        return conclude(redis, input, request);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return PENSTOCK_PENDING;
}

void pk_redis_cancel(penstock_store *store, void *call)
{
    struct redis_store *redis = (struct redis_store *)store;
    pthread_mutex_lock(&redis->monitor.mutex);
    fail_if_inherited(redis, call);
    pk_dispatch_abandon(&redis->dispatcher, call, true);
    pthread_mutex_unlock(&redis->monitor.mutex);
}

/* Whatever on_error says, what follows a request is kept if Redis fails. */
penstock_status pk_redis_post(penstock_store *store, const struct store_request *input)
{
    struct redis_store *redis = (struct redis_store *)store;
    if (input->time_ns > TIME_MAX_NS)
        return PENSTOCK_INVALID;
    struct redis_request *request = request_for(redis, input);
    if (!request)
        return PENSTOCK_NO_MEMORY;
    /* A take that on_error allowed was counted only under a quota. */
    for (size_t i = 0; refunds_degraded_take(input) && i < input->count; i++) {
        penstock_limit limit;
        penstock_get_limit(input->checks[i].limiter, &limit);
        struct rate rate = rate_of(&limit);
        if (!request->checks[i].counts_locally && !rate_is_quota(&rate))
            request->checks[i].cost = 0;
    }
    request->is_posted = true;
    start(redis, request, input);
    penstock_status status = request->status;
    if (status == PENSTOCK_UNAVAILABLE &&
        (request->pending_parts || pk_local_decide(&redis->local, request)))
        status = PENSTOCK_OK;
    pk_dispatch_abandon(&redis->dispatcher, request, false);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return status;
}

static void signal_answer(void *answered)
{
    pthread_cond_signal(answered);
}

penstock_status pk_redis_decide(penstock_store *store, const struct store_request *input)
{
    struct redis_store *redis = (struct redis_store *)store;
    pthread_cond_t answered;
    void *call = NULL;
    condition_init(&answered);
    penstock_status status = pk_redis_submit(store, input, signal_answer, &answered, &call);
    if (call) {
        struct redis_request *request = call;
        pthread_mutex_lock(&redis->monitor.mutex);
        for (uint64_t left_ns;
             request->pending_parts && (left_ns = sub_floored(request->deadline_ns, clock_ns()));)
            condition_wait(&answered, &redis->monitor.mutex, left_ns);
        status = conclude(redis, input, request);
    }
    pthread_cond_destroy(&answered);
    return status;
}
