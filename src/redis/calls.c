#include "redis/calls.h"

#include <stdlib.h>

#include "redis/bans.h"
#include "redis/script.h"

static struct redis_limiter *limiter_of(const penstock_check *check)
{
    return (struct redis_limiter *)check->limiter;
}

/* Gives each question its limit, and folds it into an earlier one for the same state. */
static penstock_status complete_questions(struct job *job, const struct store_request *request)
{
    for (size_t i = 0; i < job->count; i++) {
        struct question *question = &job->questions[i];
        question->rate = limiter_of(&request->checks[i])->rate;
        while (question->first < i &&
               state_id(&job->questions[question->first]) != state_id(question))
            question->first++;
        struct question *first = &job->questions[question->first];
        if (first == question)
            continue;
        if (first->rate.count != question->rate.count ||
            first->rate.capacity != question->rate.capacity ||
            first->rate.ban_ns != question->rate.ban_ns || first->taken_ns != question->taken_ns)
            return PENSTOCK_INVALID;
        first->cost = add_capped(first->cost, question->cost);
        first->ban_ns = max_u64(first->ban_ns, question->ban_ns);
    }
    return PENSTOCK_OK;
}

static void settle_time(struct job *job, const struct store_request *request)
{
    for (size_t i = 0; job->time_ns != PENSTOCK_NOW && i < job->count; i++)
        job->time_ns = max_i64(job->time_ns, limiter_of(&request->checks[i])->latest_ns);
    for (size_t i = 0;
         job->time_ns != PENSTOCK_NOW && job->operation != PENSTOCK_PEEK && i < job->count; i++)
        limiter_of(&request->checks[i])->latest_ns = job->time_ns;
}

static struct job *job_for(const struct redis *redis, const struct store_request *request)
{
    struct job *job = pk_job_new(request->count);
    if (!job)
        return NULL;
    job->operation = request->operation;
    job->waiting = request->waiting;
    job->time_ns = request->time_ns;
    job->due_ns = request->due_ns;
    job->deadline_ns = clock_ns() + (uint64_t)redis->config.timeout_ns;
    for (size_t i = 0; i < request->count; i++) {
        const penstock_check *check = &request->checks[i];
        /* The key's hash leaves the name out, so that all limits on one key are in one slot. */
        job->questions[i] = (struct question){
            .key_hash = siphash(redis->store.hash_key, check->key, check->key_size),
            .name_hash = check->limiter->keyless_hash,
            .cost = check->cost,
            .taken_ns = request->operation == PENSTOCK_REFUND_TAKE ? (uint64_t)check->taken_ns
                                                                   : MOST_RECENT,
            .ban_ns = request->operation == PENSTOCK_BAN
                          ? (uint64_t)min_i64(check->ban_ns, CENTURY_NS)
                          : 0,
        };
    }
    return job;
}

static penstock_status ask_twins(const struct store_request *request, penstock_decision *each)
{
    penstock_check checks[PENSTOCK_GROUP_MAX];
    for (size_t i = 0; i < request->count; i++) {
        checks[i] = request->checks[i];
        checks[i].limiter = limiter_of(&checks[i])->twin;
    }
    struct store_request local = *request;
    local.checks = checks;
    local.each = each;
    penstock_store *store = limiter_of(request->checks)->twin->store;
    return store->ops->decide(store, &local);
}

static void add_ban(penstock_decision *decision, int64_t banned_ns)
{
    if (decision->verdict == PENSTOCK_ALLOW)
        decision->verdict = PENSTOCK_DENY;
    decision->flags |= PENSTOCK_FLAG_BANNED;
    decision->remaining = 0;
    decision->retry_after_ns = max_i64(decision->retry_after_ns, banned_ns);
    decision->next_ns = max_i64(decision->next_ns, banned_ns);
    decision->reset_ns = max_i64(decision->reset_ns, banned_ns);
}

/* Redis's bans are not copied to the fallback, where they would outlast a reset on another node. */
static penstock_status decide_locally(const struct store_request *request,
                                      const uint64_t *banned_ns)
{
    struct store_request local = *request;
    for (size_t i = 0; i < request->count; i++)
        if (banned_ns[i] && request->operation == PENSTOCK_TAKE)
            local.operation = PENSTOCK_PEEK;
    penstock_status status = ask_twins(&local, request->each);
    for (size_t i = 0; status == PENSTOCK_OK && i < request->count; i++) {
        if (banned_ns[i] && request->operation == PENSTOCK_RESET)
            request->each[i].flags |= PENSTOCK_FLAG_FOUND;
        else if (banned_ns[i])
            add_ban(&request->each[i], (int64_t)banned_ns[i]);
    }
    return status;
}

static penstock_status decide_by_policy(struct redis *redis, const struct store_request *request,
                                        const uint64_t *banned_ns)
{
    enum on_error policy = redis->config.on_error;
    if (policy == ON_ERROR_LOCAL)
        return decide_locally(request, banned_ns);
    if (policy == ON_ERROR_FAIL || request->operation > PENSTOCK_PEEK)
        return PENSTOCK_UNAVAILABLE;
    int64_t now_ns =
        request->time_ns == PENSTOCK_NOW ? redis->store.ops->now(&redis->store) : request->time_ns;
    for (size_t i = 0; i < request->count; i++) {
        penstock_limit limit;
        penstock_get_limit(request->checks[i].limiter, &limit);
        struct availability allowing = {.remaining = limit.capacity};
        struct availability denying = {0, PENSTOCK_SECOND, PENSTOCK_SECOND, PENSTOCK_SECOND};
        request->each[i] = pk_decision_from(&(struct rate){.capacity = limit.capacity},
                                            policy == ON_ERROR_ALLOW ? allowing : denying,
                                            request->checks[i].cost, 0, (uint64_t)now_ns);
    }
    return PENSTOCK_OK;
}

/* The node that a job is waiting to be connected to, or NULL. */
static const struct node *connecting_node(const struct redis *redis, const struct job *job)
{
    for (size_t i = 0; i < job->part_count; i++) {
        const struct node *node = node_of(redis, job->parts[i].slot);
        if (node->state == NODE_CONNECTING || node->is_connecting)
            return node;
    }
    return NULL;
}

/* How much longer a submitted job may wait before it is looked at again; 0 if it is to be given up.
 * It outlasts `timeout` while Redis keeps answering. A connected node fails its jobs itself when
 * Redis falls silent, but one that is connecting is more patient than they are. */
static uint64_t time_to_wait_ns(const struct redis *redis, const struct job *job)
{
    uint64_t now_ns = clock_ns(), timeout_ns = (uint64_t)redis->config.timeout_ns;
    if (now_ns < job->deadline_ns)
        return job->deadline_ns - now_ns;
    const struct node *node = connecting_node(redis, job);
    uint64_t heard_ns = node ? node->wire.heard_ns : now_ns;
    uint64_t latest_ns = job->deadline_ns - timeout_ns + QUEUE_WAIT_MAX_NS;
    return sub_floored(min_u64(heard_ns + timeout_ns, latest_ns), now_ns);
}

static void note_timeout(const struct redis *redis, const struct job *job)
{
    const struct node *node = connecting_node(redis, job);
    if (node) {
        pk_note_degraded(node, "it did not answer in time while we were connecting");
        return;
    }
    node = node_of(redis, job->parts[0].slot);
    pk_note_degraded(node, node->queued >= ROUND_QUESTIONS
                               ? "it did not answer in time, as decisions are queueing for it"
                               : "it did not answer in time");
}

/* Ends a call, with its job's answers or without Redis. Takes the mutex held, and releases it. */
static penstock_status conclude(struct redis *redis, const struct store_request *request,
                                struct job *job)
{
    bool has_answers = !job->unanswered || job->is_undoing;
    penstock_status status =
        has_answers || job->status != PENSTOCK_OK ? job->status : PENSTOCK_UNAVAILABLE;
    if (!has_answers && job->status == PENSTOCK_OK)
        note_timeout(redis, job);
    for (size_t i = 0; status == PENSTOCK_OK && i < job->count; i++)
        request->each[i] = job->questions[job->questions[i].first].answer;
    const penstock_error *trouble = status == PENSTOCK_UNAVAILABLE ? pk_redis_trouble(redis) : NULL;
    bool degrades = status == PENSTOCK_UNAVAILABLE &&
                    !(redis->config.one_shot && trouble && trouble->status == PENSTOCK_INVALID);
    redis->degraded += degrades;
    uint64_t banned_ns[PENSTOCK_GROUP_MAX];
    if (degrades)
        pk_bans_recall(redis->bans, job, banned_ns);
    if (degrades && redis->local && redis->config.on_error == ON_ERROR_LOCAL)
        pk_local_stand_in(redis, job);
    pk_job_abandon(redis, job, false);
    pthread_mutex_unlock(&redis->mutex);

    if (status == PENSTOCK_OK && request->operation == PENSTOCK_RESET)
        ask_twins(request, NULL);
    if (degrades)
        status = decide_by_policy(redis, request, banned_ns);
    for (size_t i = 0; degrades && status == PENSTOCK_OK && i < request->count; i++)
        request->each[i].flags |= PENSTOCK_FLAG_DEGRADED;
    return status;
}

penstock_status pk_redis_submit(penstock_store *store, const struct store_request *request,
                                penstock_wake *wake, void *context, void **call)
{
    struct redis *redis = (struct redis *)store;
    if (request->time_ns > TIME_MAX_NS)
        return PENSTOCK_INVALID;
    struct job *job = job_for(redis, request);
    if (!job)
        return PENSTOCK_NO_MEMORY;
    job->wake = wake;
    job->context = context;
    pthread_mutex_lock(&redis->mutex);
    job->status = complete_questions(job, request);
    settle_time(job, request);
    if (job->operation > PENSTOCK_PEEK)
        pk_refusals_forget(redis, job);
    if (job->status == PENSTOCK_OK && !(redis->local && pk_local_answer(redis, job)) &&
        !pk_refusals_answer(redis, job))
        pk_job_send(redis, job);
    if (!job->unanswered || job->status != PENSTOCK_OK)
        return conclude(redis, request, job);
    pthread_mutex_unlock(&redis->mutex);
    *call = job;
    return PENSTOCK_PENDING;
}

penstock_status pk_redis_collect(penstock_store *store, const struct store_request *request,
                                 void *call, int64_t *wait_ns)
{
    struct redis *redis = (struct redis *)store;
    struct job *job = call;
    pthread_mutex_lock(&redis->mutex);
    *wait_ns = job->unanswered ? (int64_t)time_to_wait_ns(redis, job) : 0;
    if (!*wait_ns)
        return conclude(redis, request, job);
    pthread_mutex_unlock(&redis->mutex);
    return PENSTOCK_PENDING;
}

void pk_redis_cancel(penstock_store *store, void *call)
{
    struct redis *redis = (struct redis *)store;
    pthread_mutex_lock(&redis->mutex);
    pk_job_abandon(redis, call, true);
    pthread_mutex_unlock(&redis->mutex);
}

static void signal_answer(void *answered)
{
    pthread_cond_signal(answered);
}

penstock_status pk_redis_decide(penstock_store *store, const struct store_request *request)
{
    struct redis *redis = (struct redis *)store;
    pthread_cond_t answered;
    void *call = NULL;
    condition_init(&answered);
    penstock_status status = pk_redis_submit(store, request, signal_answer, &answered, &call);
    if (call) {
        struct job *job = call;
        pthread_mutex_lock(&redis->mutex);
        for (uint64_t left_ns;
             job->unanswered && (left_ns = sub_floored(job->deadline_ns, clock_ns()));)
            condition_wait(&answered, &redis->mutex, left_ns);
        status = conclude(redis, request, job);
    }
    pthread_cond_destroy(&answered);
    return status;
}
