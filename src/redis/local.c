/*
 * Local-first mode. A node decides from its own entries. Every `sync`, each entry that was touched
 * sends what it has admitted as a charge, and the reply brings it up to date. An entry runs on the
 * clock of the Redis that has its key, so that all nodes' windows line up.
 */
#include <stdlib.h>

#include "redis/local_table.h"
#include "redis/script.h"

/* Redis's time for an entry, when clock_ns reads `local_ns`. */
static uint64_t time_for(const struct redis *redis, const struct local_entry *entry,
                         uint64_t local_ns)
{
    return local_ns + clock_offset_of(node_of(redis, entry->slot));
}

static uint64_t use_ends_at(const struct local_entry *entry)
{
    switch (entry->rate.algorithm) {
    case PENSTOCK_TOKEN_BUCKET:
        return entry->bucket.full_ns;
    case PENSTOCK_FIXED_WINDOW:
        return entry->window.used ? entry->window.end_ns : 0;
    case PENSTOCK_SLIDING_COUNTER:
        if (entry->counter.current)
            return entry->counter.end_ns + entry->rate.period_ns;
        return entry->counter.previous ? entry->counter.end_ns : 0;
    case PENSTOCK_SLIDING_LOG:
        break;
    }
    return 0;
}

/* For after every change to an entry's use or ban. */
static void update_expiry(struct redis *redis, struct local_entry *entry)
{
    uint64_t ends_ns = max_u64(use_ends_at(entry), entry->banned_until_ns);
    uint64_t lasts_ns = sub_floored(ends_ns, time_for(redis, entry, entry->touched_ns));
    pk_local_table_set_expiry(redis->local, entry, entry->touched_ns + lasts_ns);
}

/* The entry for a question, which is added if it is new, and queued for the next sync. */
static struct local_entry *touch(struct redis *redis, const struct question *question,
                                 uint64_t local_ns)
{
    struct local_entry *entry = pk_local_table_find(redis->local, state_id(question));
    if (!entry) {
        bool evicted;
        entry = pk_local_table_add(redis->local, state_id(question), local_ns, &evicted);
        entry->key_hash = question->key_hash;
        entry->name_hash = question->name_hash;
        entry->slot = redis->config.topology == CLUSTER ? pk_hash_slot(question->key_hash) : 0;
        entry->rate = question->rate;
        if (evicted)
            pk_note_local_eviction(redis);
    }
    if (question->rate.algorithm == PENSTOCK_TOKEN_BUCKET &&
        question->rate.count != entry->rate.count)
        entry->bucket = token_bucket_convert(&question->rate, entry->bucket,
                                             time_for(redis, entry, local_ns), entry->rate.count);
    entry->rate = question->rate;
    entry->touched_ns = local_ns;
    update_expiry(redis, entry);
    pk_local_table_enqueue(redis->local, entry);
    return entry;
}

/* Brings an entry up to `now`. Use that has stopped counting is not sent. */
static struct usage use_of(struct local_entry *entry, uint64_t now)
{
    const struct rate *rate = &entry->rate;
    struct usage use = {.rate = rate, .now_ns = now};
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET) {
        use.bucket = entry->bucket;
        return use;
    }
    uint64_t end_ns = window_end(rate, entry->unsent_since_ns);
    if (now >= end_ns) {
        bool counts = rate->algorithm == PENSTOCK_SLIDING_COUNTER && now - end_ns < rate->period_ns;
        entry->unsent_before = counts ? entry->unsent : 0;
        entry->unsent = 0;
        entry->unsent_since_ns = now;
    }
    if (rate->algorithm == PENSTOCK_FIXED_WINDOW)
        use.window = entry->window = fixed_window_at(rate, entry->window, now);
    else
        use.counter = entry->counter = sliding_counter_at(rate, entry->counter, now);
    return use;
}

static void spend(struct local_entry *entry, uint64_t now, uint64_t cost)
{
    const struct rate *rate = &entry->rate;
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET)
        entry->bucket = token_bucket_spend(rate, entry->bucket, now, cost);
    else if (rate->algorithm == PENSTOCK_FIXED_WINDOW)
        entry->window = fixed_window_spend(rate, entry->window, cost);
    else
        entry->counter = sliding_counter_spend(rate, entry->counter, cost);
}

/* Redis counts the charge from when the use began, so a bucket loses none of its refill since. */
static bool send_charge(struct redis *redis, struct local_entry *entry, uint64_t *cost,
                        uint64_t since_ns)
{
    struct job *job = pk_job_new(1);
    if (!job)
        return false;
    job->operation = PENSTOCK_CHARGE;
    job->is_sync = true;
    job->questions[0] = (struct question){.key_hash = entry->key_hash,
                                          .name_hash = entry->name_hash,
                                          .rate = entry->rate,
                                          .cost = *cost,
                                          .taken_ns = since_ns};
    pk_job_send(redis, job);
    if (!job->unanswered) {
        free(job);
        return false;
    }
    entry->syncs++;
    entry->syncing = add_capped(entry->syncing, *cost);
    *cost = 0;
    return true;
}

/* In an outage every node admits the whole limit, so a bucket owes only what it still lacks. That
 * is sent as whole tokens, dated back by as much as they were rounded up. */
static void forgive_refilled(struct local_entry *entry, uint64_t now)
{
    const struct rate *rate = &entry->rate;
    uint128 lack = token_bucket_deficit(rate->count, entry->bucket, now);
    entry->unsent = (uint64_t)min_u128(entry->unsent, div_up(lack, rate->period_ns));
    uint128 owed = scaled(rate, entry->unsent);
    entry->unsent_since_ns = now - (owed > lack ? (uint64_t)((owed - lack) / rate->count) : 0);
}

/* False if it has to wait for another time. */
static bool send_entry(struct redis *redis, struct local_entry *entry)
{
    const struct rate *rate = &entry->rate;
    if (node_of(redis, entry->slot)->state != NODE_UP)
        return false;
    uint64_t now = time_for(redis, entry, clock_ns());
    uint64_t overdue_ns = 3 * (uint64_t)(redis->config.sync_ns + redis->config.timeout_ns);
    use_of(entry, now);
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET &&
        sub_floored(now, entry->unsent_since_ns) > overdue_ns)
        forgive_refilled(entry, now);
    return (!entry->unsent_before || send_charge(redis, entry, &entry->unsent_before,
                                                 entry->unsent_since_ns - rate->period_ns)) &&
           send_charge(redis, entry, &entry->unsent, entry->unsent_since_ns);
}

/* No more than a round is queued at a time, so that a caller's decision never waits behind many. */
void pk_local_sync(struct redis *redis)
{
    struct local_table *table = redis->local;
    struct local_entry *entry;
    for (size_t left = pk_local_table_queued(table);
         left && (entry = pk_local_table_first_queued(table));) {
        const struct node *node = node_of(redis, entry->slot);
        if (node->state == NODE_UP && node->queued >= ROUND_QUESTIONS) {
            if (!pk_redis_pause(redis, PENSTOCK_MILLISECOND / 2))
                return;
            continue;
        }
        left--;
        pk_local_table_dequeue(table);
        if (entry->id && (entry->syncs || !send_entry(redis, entry)))
            pk_local_table_enqueue(table, entry);
    }
}

void *pk_local_sync_forever(void *argument)
{
    struct redis *redis = argument;
    pthread_mutex_lock(&redis->mutex);
    while (pk_redis_pause(redis, (uint64_t)redis->config.sync_ns))
        pk_local_sync(redis);
    pthread_mutex_unlock(&redis->mutex);
    return NULL;
}

static bool has_entries(const struct rate *rate)
{
    return rate->count && rate->algorithm != PENSTOCK_SLIDING_LOG;
}

/* Puts a charge that certainly never reached Redis back among the use that is to be sent. */
static void take_back(struct local_entry *entry, const struct question *charge, uint64_t now)
{
    const struct rate *rate = &entry->rate;
    use_of(entry, now);
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET) {
        entry->unsent_since_ns = charge->cost ? charge->taken_ns : entry->unsent_since_ns;
        entry->unsent = add_capped(entry->unsent, charge->cost);
        return;
    }
    uint64_t charged_end_ns = window_end(rate, charge->taken_ns);
    uint64_t end_ns = window_end(rate, entry->unsent_since_ns);
    if (charged_end_ns == end_ns)
        entry->unsent = add_capped(entry->unsent, charge->cost);
    else if (rate->algorithm == PENSTOCK_SLIDING_COUNTER &&
             charged_end_ns + rate->period_ns == end_ns)
        entry->unsent_before = add_capped(entry->unsent_before, charge->cost);
}

/* Replaces an entry's use by Redis's, plus what had not reached Redis when it answered. */
static void adopt_use(struct local_entry *entry, const struct usage *use, uint64_t now)
{
    if (entry->rate.algorithm == PENSTOCK_TOKEN_BUCKET)
        entry->bucket = use->bucket;
    else if (entry->rate.algorithm == PENSTOCK_FIXED_WINDOW)
        entry->window = use->window;
    else
        entry->counter = use->counter;
    use_of(entry, now);
    if (entry->unsent)
        spend(entry, entry->unsent_since_ns, entry->unsent);
    if (entry->syncing)
        spend(entry, now, entry->syncing);
    if (entry->unsent_before)
        entry->counter.previous +=
            recordable(&entry->rate, entry->counter.previous, entry->unsent_before);
}

static void learn(struct redis *redis, const struct job *job, const struct question *question,
                  struct local_entry *entry)
{
    uint64_t now = time_for(redis, entry, clock_ns());
    if (job->is_sync && entry->syncs) {
        entry->syncs--;
        entry->syncing = entry->syncs ? sub_floored(entry->syncing, question->cost) : 0;
    }
    /* A charge that may have been counted is never sent again. */
    if (job->is_sync && job->status == PENSTOCK_UNAVAILABLE && !job->may_have_run) {
        take_back(entry, question, now);
        pk_local_table_enqueue(redis->local, entry);
    }
    if (job->status != PENSTOCK_OK || question->rate.count != entry->rate.count)
        return;
    entry->banned_until_ns = question->banned_ns ? question->use.now_ns + question->banned_ns : 0;
    /* Of several syncs, the last one's answer says it all. */
    if (!job->is_sync || !entry->syncs)
        adopt_use(entry, &question->use, now);
    update_expiry(redis, entry);
}

void pk_local_learn(struct redis *redis, const struct job *job)
{
    bool has_banned = job->operation == PENSTOCK_BAN && job->status == PENSTOCK_OK;
    for (size_t i = 0; i < job->count && job->time_ns == PENSTOCK_NOW; i++) {
        const struct question *question = &job->questions[i];
        if (question->first != i || !has_entries(&question->rate))
            continue;
        struct local_entry *entry = has_banned
                                        ? touch(redis, question, clock_ns())
                                        : pk_local_table_find(redis->local, state_id(question));
        if (entry)
            learn(redis, job, question, entry);
    }
}

void pk_local_stand_in(struct redis *redis, const struct job *job)
{
    uint64_t local_ns = clock_ns();
    if (job->operation != PENSTOCK_BAN && job->operation != PENSTOCK_RESET)
        return;
    for (const struct question *question = job->questions; question < job->questions + job->count;
         question++) {
        if (!has_entries(&question->rate))
            continue;
        struct local_entry *entry = touch(redis, question, local_ns);
        if (job->operation == PENSTOCK_RESET) {
            pk_local_table_remove(redis->local, entry);
            continue;
        }
        entry->banned_until_ns =
            max_u64(entry->banned_until_ns, time_for(redis, entry, local_ns) + question->ban_ns);
        update_expiry(redis, entry);
    }
}

/* Sliding logs and limits with bans stay exact, and so does any group that has one. */
static bool can_be_local(const struct redis *redis, const struct job *job)
{
    if (job->operation > PENSTOCK_CHARGE || job->time_ns != PENSTOCK_NOW)
        return false;
    for (const struct question *question = job->questions; question < job->questions + job->count;
         question++)
        if (!has_entries(&question->rate) || question->rate.ban_ns)
            return false;
    return redis->config.on_error == ON_ERROR_LOCAL || !pk_redis_trouble(redis);
}

static penstock_decision report(struct local_entry *entry, uint64_t now, uint64_t cost)
{
    struct usage use = use_of(entry, now);
    uint64_t banned_ns = sub_floored(entry->banned_until_ns, now);
    return pk_decision_from(&entry->rate, pk_usage_availability(&use, cost, banned_ns), cost,
                            banned_ns, now);
}

static void admit(struct local_entry *entry, uint64_t cost, uint64_t due, uint64_t now)
{
    if (entry->rate.algorithm == PENSTOCK_TOKEN_BUCKET && due < now)
        now = token_bucket_backdate(&entry->rate, entry->bucket, due, now);
    spend(entry, now, cost);
    entry->unsent_since_ns = entry->unsent ? entry->unsent_since_ns : now;
    entry->unsent = add_capped(entry->unsent, cost);
}

static void decide(struct redis *redis, struct job *job)
{
    struct local_entry *entries[PENSTOCK_GROUP_MAX];
    uint64_t local_ns = clock_ns();
    bool fits = true, degraded = pk_redis_trouble(redis);
    for (size_t i = 0; i < job->count; i++) {
        struct question *question = &job->questions[i];
        entries[i] = question->first == i ? touch(redis, question, local_ns) : NULL;
        if (!entries[i])
            continue;
        question->answer =
            report(entries[i], time_for(redis, entries[i], local_ns), question->cost);
        entries[i]->was_refused |= question->answer.verdict == PENSTOCK_DENY;
        fits = fits && question->answer.verdict == PENSTOCK_ALLOW;
    }
    bool spends = job->operation == PENSTOCK_CHARGE || (job->operation == PENSTOCK_TAKE && fits);
    for (size_t i = 0; i < job->count; i++) {
        struct question *question = &job->questions[i];
        if (entries[i] && spends) {
            uint64_t now = (uint64_t)question->answer.time_ns;
            admit(entries[i], question->cost, job->waiting ? (uint64_t)job->due_ns : now, now);
            update_expiry(redis, entries[i]);
            question->answer = report(entries[i], now, 0);
        }
        question->answer.flags |= degraded ? PENSTOCK_FLAG_DEGRADED : 0;
    }
    redis->degraded += degraded;
}

bool pk_local_answer(struct redis *redis, struct job *job)
{
    if (can_be_local(redis, job)) {
        decide(redis, job);
        return true;
    }
    for (size_t i = 0; i < job->count; i++) {
        struct local_entry *entry = pk_local_table_find(redis->local, state_id(&job->questions[i]));
        if (entry && (entry->unsent || entry->unsent_before))
            send_entry(redis, entry);
    }
    return false;
}
