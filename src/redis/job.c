/* A job's life: its parts go out, and it ends when the last one is answered. */
#include <stdlib.h>

#include "redis/script.h"

struct job *pk_job_new(size_t count)
{
    struct job *job =
        calloc(1, sizeof *job + count * (sizeof(struct question) + sizeof(struct part)));
    if (job) {
        job->count = count;
        job->parts = (void *)(job->questions + count);
        job->time_ns = PENSTOCK_NOW;
    }
    return job;
}

/* Returns false, having queued nothing, if the node cannot take it now. */
static bool enqueue(struct redis *redis, struct part *part)
{
    struct node *node = node_of(redis, part->slot);
    if (node->queued >= QUEUE_MAX)
        pk_note_degraded(node, "too many decisions are queued for it");
    if (node->state == NODE_DOWN || node->queued >= QUEUE_MAX || redis->stopping)
        return false;
    part->tries = 0;
    part->job->unanswered++;
    pk_node_enqueue(node, part);
    return true;
}

static void add_part(struct job *job, uint16_t slot, penstock_operation operation)
{
    for (size_t i = 0; i < job->part_count; i++)
        if (job->parts[i].slot == slot)
            return;
    job->parts[job->part_count++] = (struct part){.job = job, .slot = slot, .operation = operation};
}

void pk_job_send(struct redis *redis, struct job *job)
{
    /* A take that can never pass spends nothing and starts no ban, so it is only a peek. */
    penstock_operation operation = job->operation;
    for (size_t i = 0; i < job->count; i++)
        if (operation == PENSTOCK_TAKE && job->questions[i].cost > job->questions[i].rate.capacity)
            operation = PENSTOCK_PEEK;
    for (size_t i = 0; i < job->count; i++) {
        struct question *question = &job->questions[i];
        question->slot = redis->config.topology == CLUSTER ? pk_hash_slot(question->key_hash) : 0;
        add_part(job, question->slot, operation);
        if (node_of(redis, question->slot)->state == NODE_DOWN)
            job->status = PENSTOCK_UNAVAILABLE;
    }
    for (size_t i = 0; i < job->part_count && job->status == PENSTOCK_OK; i++)
        if (!enqueue(redis, &job->parts[i]))
            job->status = PENSTOCK_UNAVAILABLE;
}

/* The time to give for refunding a take. A token bucket's refill has gone toward the take only from
 * when the bucket would have been full without it. */
static uint64_t counts_from(const struct question *question)
{
    const struct usage *use = &question->use;
    if (question->rate.algorithm != PENSTOCK_TOKEN_BUCKET || !question->rate.count)
        return use->now_ns;
    return token_bucket_refund(&question->rate, use->bucket, use->now_ns, question->cost,
                               MOST_RECENT)
        .full_ns;
}

static void undo(struct redis *redis, struct part *part)
{
    struct job *job = part->job;
    for (size_t i = 0; i < job->count; i++)
        if (is_asked_in(part, i))
            job->questions[i].taken_ns = counts_from(&job->questions[i]);
    part->operation = PENSTOCK_REFUND_TAKE;
    part->passed = false;
    enqueue(redis, part);
}

/* A take is undone if it passed in only some slots of a cluster, or if its wait was cancelled. */
static void undo_if_need_be(struct redis *redis, struct job *job)
{
    bool stands = !job->is_cancelled && job->status == PENSTOCK_OK;
    for (size_t i = 0; i < job->part_count; i++)
        stands = stands && job->parts[i].passed;
    for (size_t i = 0; i < job->part_count && !stands; i++) {
        if (job->parts[i].passed) {
            job->is_undoing = true;
            undo(redis, &job->parts[i]);
        }
    }
}

static void finish(struct redis *redis, struct job *job)
{
    undo_if_need_be(redis, job);
    if (job->unanswered)
        return;
    if (job->status == PENSTOCK_OK && job->time_ns == PENSTOCK_NOW)
        pk_refusals_note(redis, job);
    if (redis->local)
        pk_local_learn(redis, job);
    if (job->is_abandoned || job->is_sync)
        free(job);
    else if (job->wake)
        job->wake(job->context);
}

static void observe_time(struct redis *redis, const struct part *part)
{
    size_t i = 0;
    while (!is_asked_in(part, i))
        i++;
    pk_node_observe_time(node_of(redis, part->slot),
                         (uint64_t)part->job->questions[i].answer.time_ns, part->sent_ns);
}

void pk_part_finish(struct redis *redis, struct part *part, penstock_status status)
{
    struct job *job = part->job;
    /* If an undo fails the refusal still stands, and errs toward refusing. */
    if (status != PENSTOCK_OK && !job->is_undoing && job->status != PENSTOCK_DAMAGED)
        job->status = status;
    part->passed = part->passed && status == PENSTOCK_OK;
    if (status == PENSTOCK_OK && job->time_ns == PENSTOCK_NOW)
        observe_time(redis, part);
    if (!--job->unanswered)
        finish(redis, job);
}

void pk_job_abandon(struct redis *redis, struct job *job, bool cancels)
{
    job->is_abandoned = true;
    job->is_cancelled = cancels;
    if (!job->unanswered && cancels)
        undo_if_need_be(redis, job);
    if (!job->unanswered)
        free(job);
}
