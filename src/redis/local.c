/*
 * Local-first mode. A key's entry is the fleet's use as Redis last told it, plus what this node has
 * admitted since. Every `sync`, each entry that was touched sends that as a charge, and the reply
 * brings it up to date. Times here are on Redis's clock, so that all nodes' windows line up.
 */
#include <stdlib.h>

#include "redis/script.h"

enum {
    ENTRIES = 1 << 17,
    WAYS = 8,
};

struct entry {
    uint64_t id; /* 0 while empty */
    uint64_t key_hash, name_hash;
    struct rate rate;
    union {
        struct token_bucket bucket;
        struct fixed_window window;
        struct sliding_counter counter;
    };
    uint64_t banned_until_ns;
    uint64_t unsent, unsent_since_ns;
    uint64_t unsent_before; /* a sliding counter's, from the previous window */
    uint64_t touched_ns;
    unsigned syncs; /* under way */
    bool is_listed, is_refused;
};

struct local_table {
    uint32_t listed[ENTRIES]; /* a ring of the entries for the next sync */
    size_t first_listed, listed_count;
    struct entry entries[ENTRIES];
};

struct local_table *pk_local_new(void)
{
    return calloc(1, sizeof(struct local_table));
}

static uint64_t fleet_now(const struct redis *redis)
{
    return clock_ns() + redis->clock_offset;
}

static struct entry *set_for(struct local_table *table, uint64_t id)
{
    return &table->entries[(id * UINT64_C(0x9e3779b97f4a7c15) >> 32) % (ENTRIES / WAYS) * WAYS];
}

static struct entry *find(struct local_table *table, const struct question *question)
{
    struct entry *set = set_for(table, state_id(question));
    for (size_t i = 0; i < WAYS; i++)
        if (set[i].id == state_id(question))
            return &set[i];
    return NULL;
}

/* What is lost with an entry: least, knowledge that the next sync brings back; more, use that Redis
 * has not heard of; most, a refusal. Among equals, the one that was touched longest ago goes.
 */
static uint128 worth(const struct entry *entry, uint64_t now)
{
    bool refuses = entry->is_refused && entry->touched_ns + entry->rate.period_ns > now;
    return (uint128)((entry->touched_ns == now) * 4U + (entry->unsent || entry->unsent_before) +
                     refuses * 2U)
               << 64 |
           entry->touched_ns;
}

static void list(struct local_table *table, struct entry *entry)
{
    if (!entry->is_listed)
        table->listed[(table->first_listed + table->listed_count++) % ENTRIES] =
            (uint32_t)(entry - table->entries);
    entry->is_listed = true;
}

static struct entry *find_or_add(struct local_table *table, const struct question *question,
                                 uint64_t now)
{
    struct entry *entry = find(table, question);
    if (!entry) {
        struct entry *set = entry = set_for(table, state_id(question));
        for (size_t i = 1; i < WAYS; i++)
            entry = worth(&set[i], now) < worth(entry, now) ? &set[i] : entry;
        *entry = (struct entry){.id = state_id(question),
                                .key_hash = question->key_hash,
                                .name_hash = question->name_hash,
                                .rate = question->rate,
                                .is_listed = entry->is_listed};
    }
    if (question->rate.algorithm == PENSTOCK_TOKEN_BUCKET &&
        question->rate.count != entry->rate.count)
        entry->bucket =
            token_bucket_convert(&question->rate, entry->bucket, now, entry->rate.count);
    entry->rate = question->rate;
    entry->touched_ns = now;
    list(table, entry);
    return entry;
}

/* Brings an entry up to `now`. Use that has stopped counting is not sent. */
static struct use use_of(struct entry *entry, uint64_t now)
{
    const struct rate *rate = &entry->rate;
    struct use use = {.rate = rate, .now = now};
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

static void spend(struct entry *entry, uint64_t now, uint64_t cost)
{
    const struct rate *rate = &entry->rate;
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET)
        entry->bucket = token_bucket_spend(rate, entry->bucket, now, cost);
    else if (rate->algorithm == PENSTOCK_FIXED_WINDOW)
        entry->window = fixed_window_spend(rate, entry->window, cost);
    else
        entry->counter = sliding_counter_spend(rate, entry->counter, cost);
}

static struct node *node_for(const struct redis *redis, const struct entry *entry)
{
    return node_of(redis, redis->config.topology == CLUSTER ? pk_hash_slot(entry->key_hash) : 0);
}

/* Redis counts the charge from when the use began, so a bucket loses none of its refill since. */
static bool send_charge(struct redis *redis, struct entry *entry, uint64_t *cost, uint64_t since_ns)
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
    *cost = 0;
    return true;
}

/* False if it has to wait for another time. What is sent is never sent again. */
static bool send_entry(struct redis *redis, struct entry *entry)
{
    const struct rate *rate = &entry->rate;
    if (node_for(redis, entry)->state != NODE_UP)
        return false;
    uint64_t now = fleet_now(redis);
    struct use use = use_of(entry, now);
    /* In an outage every node admits the whole limit. Only what a bucket still lacks is owed. */
    if (rate->algorithm == PENSTOCK_TOKEN_BUCKET &&
        sub_floored(now, entry->unsent_since_ns) >
            3 * (uint64_t)(redis->config.sync_ns + redis->config.timeout_ns)) {
        entry->unsent = (uint64_t)min_u128(
            entry->unsent, token_bucket_lack(rate->count, use.bucket, now) / rate->period_ns);
        entry->unsent_since_ns = now;
    }
    return (!entry->unsent_before || send_charge(redis, entry, &entry->unsent_before,
                                                 entry->unsent_since_ns - rate->period_ns)) &&
           send_charge(redis, entry, &entry->unsent, entry->unsent_since_ns);
}

/* No more than a round is queued at a time, so that a caller's decision never waits behind many. */
void pk_local_sync(struct redis *redis)
{
    struct local_table *table = redis->local;
    for (size_t left = table->listed_count; left && table->listed_count;) {
        struct entry *entry = &table->entries[table->listed[table->first_listed]];
        const struct node *node = node_for(redis, entry);
        if (node->state == NODE_UP && node->queued >= ROUND_QUESTIONS) {
            if (!pk_redis_pause(redis, PENSTOCK_MILLISECOND / 2))
                return;
            continue;
        }
        left--;
        table->listed_count--;
        table->first_listed = (table->first_listed + 1) % ENTRIES;
        entry->is_listed = false;
        if (entry->id && (entry->syncs || !send_entry(redis, entry)))
            list(table, entry);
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

void pk_local_learn(struct redis *redis, const struct job *job)
{
    for (size_t i = 0; i < job->count && job->time_ns == PENSTOCK_NOW; i++) {
        const struct question *question = &job->questions[i];
        bool is_new_ban = job->operation == PENSTOCK_BAN && job->status == PENSTOCK_OK &&
                          has_entries(&question->rate);
        struct entry *entry = is_new_ban ? find_or_add(redis->local, question, fleet_now(redis))
                                         : find(redis->local, question);
        if (!entry || question->first != i || !question->rate.count)
            continue;
        if (job->is_sync && entry->syncs)
            entry->syncs--;
        if (job->status != PENSTOCK_OK || question->rate.count != entry->rate.count)
            continue;
        entry->banned_until_ns = question->use.now + question->banned_ns;
        if (entry->syncs) /* This answer lacks what they carry, and theirs will follow. */
            continue;
        if (entry->rate.algorithm == PENSTOCK_TOKEN_BUCKET)
            entry->bucket = question->use.bucket;
        else if (entry->rate.algorithm == PENSTOCK_FIXED_WINDOW)
            entry->window = question->use.window;
        else
            entry->counter = question->use.counter;
        use_of(entry, fleet_now(redis));
        if (entry->unsent)
            spend(entry, entry->unsent_since_ns, entry->unsent);
        if (entry->unsent_before)
            entry->counter.previous +=
                recordable(&entry->rate, entry->counter.previous, entry->unsent_before);
    }
}

void pk_local_stand_in(struct redis *redis, const struct job *job)
{
    uint64_t now = fleet_now(redis);
    if (job->operation != PENSTOCK_BAN && job->operation != PENSTOCK_RESET)
        return;
    for (const struct question *question = job->questions; question < job->questions + job->count;
         question++) {
        if (!has_entries(&question->rate))
            continue;
        struct entry *entry = find_or_add(redis->local, question, now);
        if (job->operation == PENSTOCK_BAN)
            entry->banned_until_ns = max_u64(entry->banned_until_ns, now + question->ban_ns);
        else
            *entry = (struct entry){.is_listed = true};
    }
}

void pk_local_clear(struct redis *redis, uint64_t name_hash)
{
    for (struct entry *entry = redis->local->entries; entry < redis->local->entries + ENTRIES;
         entry++)
        if (entry->id && entry->name_hash == name_hash)
            *entry = (struct entry){.is_listed = entry->is_listed};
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

static penstock_decision report(struct entry *entry, uint64_t now, uint64_t cost)
{
    struct use use = use_of(entry, now);
    uint64_t banned_ns = sub_floored(entry->banned_until_ns, now);
    return pk_standing_report(&entry->rate, pk_use_standing(&use, cost, banned_ns), cost, banned_ns,
                              now);
}

static void admit(struct entry *entry, uint64_t cost, uint64_t due, uint64_t now)
{
    if (entry->rate.algorithm == PENSTOCK_TOKEN_BUCKET && due < now)
        now = token_bucket_backdate(&entry->rate, entry->bucket, due, now);
    spend(entry, now, cost);
    entry->unsent_since_ns = entry->unsent ? entry->unsent_since_ns : now;
    entry->unsent = add_capped(entry->unsent, cost);
}

static void decide(struct redis *redis, struct job *job)
{
    struct entry *entries[PENSTOCK_GROUP_MAX];
    uint64_t now = fleet_now(redis);
    bool fits = true, degraded = pk_redis_trouble(redis);
    for (size_t i = 0; i < job->count; i++) {
        struct question *question = &job->questions[i];
        entries[i] = question->first == i ? find_or_add(redis->local, question, now) : NULL;
        if (!entries[i])
            continue;
        question->answer = report(entries[i], now, question->cost);
        entries[i]->is_refused |= question->answer.verdict == PENSTOCK_DENY;
        fits = fits && question->answer.verdict == PENSTOCK_ALLOW;
    }
    bool spends = job->operation == PENSTOCK_CHARGE || (job->operation == PENSTOCK_TAKE && fits);
    for (size_t i = 0; i < job->count; i++) {
        struct question *question = &job->questions[i];
        if (entries[i] && spends) {
            admit(entries[i], question->cost, job->waiting ? (uint64_t)job->due_ns : now, now);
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
        struct entry *entry = find(redis->local, &job->questions[i]);
        if (entry && (entry->unsent || entry->unsent_before))
            send_entry(redis, entry);
    }
    return false;
}
