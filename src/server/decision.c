#include "server/connection.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "rules/engine/engine.h"
#include "server/worker.h"

/* Closing a timer takes a turn of the loop, so a worker keeps its decisions for reuse. */
struct decision *decision_new(struct connection *connection, decision_callback *on_decided,
                              void *context)
{
    struct worker *worker = connection->worker;
    struct decision *decision = TAILQ_FIRST(&worker->idle_decisions);
    if (decision) {
        TAILQ_REMOVE(&worker->idle_decisions, decision, link);
    } else {
        decision = calloc(1, sizeof *decision);
        if (!decision)
            return NULL;
        uv_timer_init(&worker->loop, &decision->timer);
        decision->timer.data = decision;
        decision->worker = worker;
    }
    decision->connection = connection;
    decision->on_decided = on_decided;
    decision->context = context;
    decision->goes_on = NULL;
    decision->start_ns = clock_ns();
    TAILQ_INSERT_TAIL(&connection->decisions, decision, link);
    return decision;
}

void decision_wake(void *context)
{
    struct decision *decision = context;
    struct worker *worker = decision->worker;
    pthread_mutex_lock(&worker->mutex);
    if (!decision->is_woken)
        TAILQ_INSERT_TAIL(&worker->woken_decisions, decision, among_woken);
    decision->is_woken = true;
    pthread_mutex_unlock(&worker->mutex);
    uv_async_send(&worker->wakeup);
}

/* It may stay among the woken ones. If it is in use again by then, it gets a harmless early step.
 */
void decision_cancel(struct decision *decision)
{
    penstock_transaction_finish(decision->transaction, NULL);
    decision->transaction = NULL;
    if (decision->job) {
        decision->job->decision = NULL;
        uv_cancel((uv_req_t *)&decision->job->work);
        decision->job = NULL;
    }
    if (uv_is_active((uv_handle_t *)&decision->timer))
        uv_timer_stop(&decision->timer);
    TAILQ_REMOVE(&decision->connection->decisions, decision, link);
    TAILQ_INSERT_HEAD(&decision->worker->idle_decisions, decision, link);
}

static void on_due(uv_timer_t *timer);

static void step(struct decision *decision)
{
    penstock_transaction *transaction = decision->transaction;
    penstock_status status;
    do
        status = penstock_transaction_step(transaction);
    while (status != PENSTOCK_PENDING && decision->goes_on &&
           decision->goes_on(decision->context, transaction));
    if (status == PENSTOCK_PENDING) {
        uv_update_time(&decision->worker->loop);
        uv_timer_start(&decision->timer, on_due,
                       (uint64_t)max_i64(penstock_transaction_timeout_ms(transaction), 1), 0);
        return;
    }
    decision->on_decided(decision->context, transaction);
    if (transaction && !transaction->evaluation.was_held)
        metrics_add_latency(decision->worker->counters,
                            sub_floored(clock_ns(), decision->start_ns));
    decision_cancel(decision);
}

void decision_run(struct decision *decision, penstock_transaction *transaction)
{
    decision->transaction = transaction;
    step(decision);
}

static void run_job(uv_work_t *work)
{
    struct job *job = work->data;
    job->run(job);
}

static void end_job(uv_work_t *work, __attribute__((unused)) int status)
{
    struct job *job = work->data;
    struct decision *decision = job->decision;
    struct connection *connection = decision ? decision->connection : NULL;
    if (decision) {
        decision->job = NULL;
        decision->on_decided(decision->context, NULL);
        decision_cancel(decision);
    }
    job->free(job);
    if (connection)
        connection->on_progress(connection);
}

void decision_run_job(struct decision *decision, struct job *job)
{
    decision->job = job;
    job->decision = decision;
    job->work.data = job;
    uv_queue_work(&decision->worker->loop, &job->work, run_job, end_job);
}

static void step_and_resume(struct decision *decision)
{
    struct connection *connection = decision->connection;
    step(decision);
    connection->on_progress(connection);
}

static void on_due(uv_timer_t *timer)
{
    step_and_resume(timer->data);
}

void decisions_step_woken(struct worker *worker)
{
    for (;;) {
        pthread_mutex_lock(&worker->mutex);
        struct decision *decision = TAILQ_FIRST(&worker->woken_decisions);
        if (decision) {
            TAILQ_REMOVE(&worker->woken_decisions, decision, among_woken);
            decision->is_woken = false;
        }
        pthread_mutex_unlock(&worker->mutex);
        if (!decision)
            return;
        if (decision->transaction)
            step_and_resume(decision);
    }
}

bool decisions_have_a_hold(const struct decisions *decisions)
{
    for (const struct decision *each = TAILQ_FIRST(decisions); each; each = TAILQ_NEXT(each, link))
        if (penstock_transaction_is_held(each->transaction))
            return true;
    return false;
}

void decisions_end_holds(const struct decisions *decisions)
{
    for (struct decision *each = TAILQ_FIRST(decisions); each; each = TAILQ_NEXT(each, link)) {
        penstock_transaction_end_hold(each->transaction);
        decision_wake(each);
    }
}

static void on_timer_closed(uv_handle_t *timer)
{
    free(timer->data);
}

void decisions_free_idle(struct worker *worker)
{
    decisions_step_woken(worker);
    for (struct decision *decision; (decision = TAILQ_FIRST(&worker->idle_decisions));) {
        TAILQ_REMOVE(&worker->idle_decisions, decision, link);
        uv_close((uv_handle_t *)&decision->timer, on_timer_closed);
    }
}
