/* Refusals are remembered for a moment, so that a flood from one client is no flood on Redis. */
#include <stdlib.h>

#include "redis/redis.h"

enum {
    REFUSALS = 8192,
    REMEMBER_NS = 1000000000,
};

/* What Redis said of one check in a refused group, which need not be the one that refused. */
struct refusal {
    uint64_t id, count, capacity;
    uint64_t cost;
    uint64_t noted_ns, until_ns;
    penstock_decision answer;
    struct usage use;
};

struct refusal *pk_refusals_new(void)
{
    return calloc(REFUSALS, sizeof(struct refusal));
}

static struct refusal *place_for(const struct redis *redis, const struct question *question)
{
    return &redis->refusals[(state_id(question) * UINT64_C(0x9e3779b97f4a7c15) >> 32) % REFUSALS];
}

void pk_refusals_forget(struct redis *redis, const struct job *job)
{
    /* A ban holds for the name's other limits too. */
    if (!job || job->operation == PENSTOCK_RESET || job->operation == PENSTOCK_BAN)
        for (size_t i = 0; i < REFUSALS; i++)
            if (redis->refusals[i].until_ns)
                redis->refusals[i].until_ns = 0;
    for (size_t i = 0; job && job->operation != PENSTOCK_PEEK && i < job->count; i++) {
        struct refusal *place = place_for(redis, &job->questions[i]);
        if (place->id == state_id(&job->questions[i]))
            place->until_ns = 0;
    }
}

void pk_refusals_note(struct redis *redis, const struct job *job)
{
    bool refused = false;
    pk_refusals_forget(redis, job);
    for (size_t i = 0; i < job->count; i++)
        refused = refused || (job->questions[i].first == i &&
                              job->questions[i].answer.verdict == PENSTOCK_DENY);
    uint64_t now_ns = clock_ns();
    /* It is timed from when it was asked, so that it ends no later than the refusal does. */
    uint64_t asked_ns = job->deadline_ns - (uint64_t)redis->config.timeout_ns;
    for (size_t i = 0; refused && job->operation == PENSTOCK_TAKE && i < job->count; i++) {
        const struct question *question = &job->questions[i];
        const penstock_decision *answer = &question->answer;
        struct refusal *place = place_for(redis, question);
        bool denied = answer->verdict == PENSTOCK_DENY;
        bool displaces_refusal =
            !denied && place->until_ns > now_ns && place->answer.verdict == PENSTOCK_DENY;
        bool would_dodge_ban =
            denied && question->rate.ban_ns && !(answer->flags & PENSTOCK_FLAG_BANNED);
        if (question->first != i || answer->verdict == PENSTOCK_NEVER || displaces_refusal ||
            would_dodge_ban)
            continue;
        *place = (struct refusal){
            state_id(question),
            question->rate.count,
            question->rate.capacity,
            question->cost,
            asked_ns,
            asked_ns +
                (uint64_t)min_i64(denied ? answer->retry_after_ns : REMEMBER_NS, REMEMBER_NS),
            *answer,
            question->use};
    }
}

static const struct refusal *recall(const struct redis *redis, const struct question *question,
                                    uint64_t now_ns)
{
    const struct refusal *place = place_for(redis, question);
    bool holds = place->until_ns > now_ns && place->id == state_id(question) &&
                 place->count == question->rate.count &&
                 place->capacity == question->rate.capacity && place->cost <= question->cost;
    return holds ? place : NULL;
}

/* How a check stands, going by what Redis said of it. A log's wait for a higher cost is unknown. */
static struct availability standing_by(const struct refusal *refusal,
                                       const struct question *question, uint64_t now_ns)
{
    const penstock_decision *then = &refusal->answer;
    uint64_t age_ns = sub_floored(now_ns, refusal->noted_ns);
    uint64_t retry_ns = (uint64_t)then->retry_after_ns;
    struct usage use = refusal->use;
    use.rate = &question->rate;
    if (question->cost > refusal->cost && use.rate->algorithm != PENSTOCK_SLIDING_LOG &&
        use.rate->count)
        retry_ns = max_u64(retry_ns, pk_usage_availability(&use, question->cost, false).retry_ns);
    return (struct availability){then->remaining, sub_floored(retry_ns, age_ns),
                                 sub_floored((uint64_t)then->next_ns, age_ns),
                                 sub_floored((uint64_t)then->reset_ns, age_ns)};
}

/* Whether one of the checks is known to be refused, and none could be due for a ban. */
static bool is_known(const struct redis *redis, const struct job *job, uint64_t now_ns)
{
    bool refused = false;
    for (size_t i = 0; i < job->count; i++) {
        const struct question *question = &job->questions[job->questions[i].first];
        const struct refusal *refusal = recall(redis, question, now_ns);
        bool denies = refusal && refusal->answer.verdict == PENSTOCK_DENY;
        if (question->rate.ban_ns && !denies &&
            !(refusal && question->cost <= refusal->answer.remaining))
            return false;
        refused = refused || denies;
    }
    return refused;
}

bool pk_refusals_answer(struct redis *redis, struct job *job)
{
    uint64_t now_ns = clock_ns();
    if (job->operation != PENSTOCK_TAKE || job->time_ns != PENSTOCK_NOW ||
        !is_known(redis, job, now_ns))
        return false;
    for (struct question *question = job->questions; question < job->questions + job->count;
         question++) {
        const struct refusal *refusal = recall(redis, question, now_ns);
        struct availability standing =
            refusal ? standing_by(refusal, question, now_ns)
                    : (struct availability){.remaining = question->rate.capacity};
        question->answer = pk_decision_from(&question->rate, standing, question->cost, 0,
                                            now_ns + redis->clock_offset);
        question->answer.flags =
            PENSTOCK_FLAG_REMEMBERED | (refusal ? refusal->answer.flags & PENSTOCK_FLAG_BANNED : 0);
    }
    return true;
}
