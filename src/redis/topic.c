/* A handle's side of a call on a topic. */
#include "redis/dispatch.h"

#include <stdlib.h>

#include "base/error.h"
#include "core/stream.h"
#include "redis/store.h"

struct redis_topic {
    penstock_topic base;
    struct topic_job *job;
    unsigned fork_depth; /* the store's when the job was queued */
};

static penstock_status open_topic(__attribute__((unused)) penstock_topic *topic)
{
    return PENSTOCK_OK;
}

static penstock_status start(penstock_topic *base)
{
    struct redis_topic *topic = (struct redis_topic *)base;
    struct redis_store *redis = (struct redis_store *)base->store;
    if (!topic_call_is_valid(base))
        return PENSTOCK_INVALID;
    redis_lock_running(redis);
    struct topic_job *job = pk_redis_start_topic_thread(redis) ? malloc(sizeof *job) : NULL;
    if (job) {
        *job = (struct topic_job){.call = base->call,
                                  .key = pk_key_name_shared(redis->config.prefix, base->name, 0),
                                  .is_grants = strcmp(base->name, GRANTS_NAME) == 0,
                                  .is_stream = topic_is_stream(base),
                                  .outcome.status = PENSTOCK_PENDING};
        base->call.bytes = NULL;
        topic->job = job;
        topic->fork_depth = redis->fork_depth;
        TAILQ_INSERT_TAIL(&redis->topics.jobs, job, link);
        pthread_cond_broadcast(&redis->monitor.changed);
    }
    pthread_mutex_unlock(&redis->monitor.mutex);
    return job ? PENSTOCK_OK : PENSTOCK_NO_MEMORY;
}

/* A job from before a fork is the parent's. No thread in the child knows of its copy. */
static bool is_inherited(const struct redis_topic *topic)
{
    return topic->fork_depth != ((struct redis_store *)topic->base.store)->fork_depth;
}

static penstock_status finish(penstock_topic *base, bool waits, penstock_error *error)
{
    struct redis_topic *topic = (struct redis_topic *)base;
    struct monitor *monitor = &((struct redis_store *)base->store)->monitor;
    struct topic_job *job = topic->job;
    if (is_inherited(topic)) {
        pk_topic_job_free(job);
        return pk_report(error, PENSTOCK_TIMED_OUT, "the call was left to the parent process");
    }
    pthread_mutex_lock(&monitor->mutex);
    while (waits && job->outcome.status == PENSTOCK_PENDING)
        pthread_cond_wait(&monitor->changed, &monitor->mutex);
    *error = job->outcome;
    pthread_mutex_unlock(&monitor->mutex);
    if (error->status == PENSTOCK_OK) {
        base->call = job->call;
        job->call.bytes = NULL;
    }
    if (error->status != PENSTOCK_PENDING)
        pk_topic_job_free(job);
    return error->status;
}

static void abandon(penstock_topic *base)
{
    struct redis_topic *topic = (struct redis_topic *)base;
    struct monitor *monitor = &((struct redis_store *)base->store)->monitor;
    pthread_mutex_lock(&monitor->mutex);
    topic->job->is_abandoned = true;
    if (is_inherited(topic) || topic->job->outcome.status != PENSTOCK_PENDING)
        pk_topic_job_free(topic->job);
    pthread_mutex_unlock(&monitor->mutex);
}

const struct topic_ops pk_redis_topics = {
    .topic_size = sizeof(struct redis_topic),
    .open = open_topic,
    .start = start,
    .finish = finish,
    .abandon = abandon,
};
