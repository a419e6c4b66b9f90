#include "server/connection.h"

#include <limits.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "rules/engine/engine.h"
#include "server/worker.h"

/* Closing a timer takes a turn of the loop, so a worker keeps its tasks for reuse. */
struct task *task_new(struct connection *connection, task_callback *on_decided, void *context)
{
    struct worker *worker = connection->worker;
    struct task *task = TAILQ_FIRST(&worker->idle_tasks);
    if (task) {
        TAILQ_REMOVE(&worker->idle_tasks, task, link);
    } else {
        task = calloc(1, sizeof *task);
        if (!task)
            return NULL;
        uv_timer_init(&worker->loop, &task->timer);
        task->timer.data = task;
        task->worker = worker;
    }
    task->connection = connection;
    task->on_decided = on_decided;
    task->context = context;
    task->goes_on = NULL;
    task->start_ns = clock_ns();
    TAILQ_INSERT_TAIL(&connection->tasks, task, link);
    return task;
}

void task_wake(void *context)
{
    struct task *task = context;
    struct worker *worker = task->worker;
    pthread_mutex_lock(&worker->mutex);
    if (!task->is_woken)
        TAILQ_INSERT_TAIL(&worker->woken_tasks, task, among_woken);
    task->is_woken = true;
    pthread_mutex_unlock(&worker->mutex);
    uv_async_send(&worker->wakeup);
}

/* It may stay among the woken ones. If it is in use again by then, it gets a harmless early step.
 */
void task_cancel(struct task *task)
{
    penstock_transaction_finish(task->transaction, NULL);
    task->transaction = NULL;
    if (task->waiter) {
        penstock_waiter_free(task->waiter);
        task->waiter = NULL;
    }
    if (task->job) {
        task->job->task = NULL;
        uv_cancel((uv_req_t *)&task->job->work);
        task->job = NULL;
    }
    if (uv_is_active((uv_handle_t *)&task->timer))
        uv_timer_stop(&task->timer);
    TAILQ_REMOVE(&task->connection->tasks, task, link);
    TAILQ_INSERT_HEAD(&task->worker->idle_tasks, task, link);
}

static void on_due(uv_timer_t *timer);

static void step_again_in(struct task *task, int timeout_ms)
{
    uv_update_time(&task->worker->loop);
    uv_timer_start(&task->timer, on_due, (uint64_t)max_i64(timeout_ms, 1), 0);
}

static void step_waiter(struct task *task)
{
    penstock_status status = penstock_waiter_step(task->waiter, &task->decision, NULL);
    if (status == PENSTOCK_PENDING) {
        int timeout_ms = penstock_waiter_timeout_ms(task->waiter);
        step_again_in(task, timeout_ms < 0 ? INT_MAX : timeout_ms);
        return;
    }
    task->decision.status = status;
    task->on_decided(task->context, NULL);
    task_cancel(task);
}

void task_run_waiter(struct task *task, penstock_waiter *waiter)
{
    task->waiter = waiter;
    step_waiter(task);
}

static void step(struct task *task)
{
    penstock_transaction *transaction = task->transaction;
    penstock_status status;
    do
        status = penstock_transaction_step(transaction);
    while (status != PENSTOCK_PENDING && task->goes_on &&
           task->goes_on(task->context, transaction));
    if (status == PENSTOCK_PENDING) {
        step_again_in(task, penstock_transaction_timeout_ms(transaction));
        return;
    }
    task->on_decided(task->context, transaction);
    if (transaction && !transaction->evaluation.was_held)
        metrics_add_latency(task->worker->counters, sub_floored(clock_ns(), task->start_ns));
    task_cancel(task);
}

void task_run(struct task *task, penstock_transaction *transaction)
{
    task->transaction = transaction;
    step(task);
}

static void run_job(uv_work_t *work)
{
    struct job *job = work->data;
    job->run(job);
}

static void end_job(uv_work_t *work, __attribute__((unused)) int status)
{
    struct job *job = work->data;
    struct task *task = job->task;
    struct connection *connection = task ? task->connection : NULL;
    if (task) {
        task->job = NULL;
        task->on_decided(task->context, NULL);
        task_cancel(task);
    }
    job->free(job);
    if (connection)
        connection->on_progress(connection);
}

void task_run_job(struct task *task, struct job *job)
{
    task->job = job;
    job->task = task;
    job->work.data = job;
    uv_queue_work(&task->worker->loop, &job->work, run_job, end_job);
}

static void step_and_resume(struct task *task)
{
    struct connection *connection = task->connection;
    if (task->waiter)
        step_waiter(task);
    else
        step(task);
    connection->on_progress(connection);
}

static void on_due(uv_timer_t *timer)
{
    step_and_resume(timer->data);
}

void tasks_step_woken(struct worker *worker)
{
    for (;;) {
        pthread_mutex_lock(&worker->mutex);
        struct task *task = TAILQ_FIRST(&worker->woken_tasks);
        if (task) {
            TAILQ_REMOVE(&worker->woken_tasks, task, among_woken);
            task->is_woken = false;
        }
        pthread_mutex_unlock(&worker->mutex);
        if (!task)
            return;
        if (task->transaction || task->waiter)
            step_and_resume(task);
    }
}

bool tasks_have_a_hold(const struct tasks *tasks)
{
    for (const struct task *each = TAILQ_FIRST(tasks); each; each = TAILQ_NEXT(each, link))
        if (penstock_transaction_is_held(each->transaction))
            return true;
    return false;
}

void tasks_end_holds(const struct tasks *tasks)
{
    for (struct task *each = TAILQ_FIRST(tasks); each; each = TAILQ_NEXT(each, link)) {
        penstock_transaction_end_hold(each->transaction);
        task_wake(each);
    }
}

static void on_timer_closed(uv_handle_t *timer)
{
    free(timer->data);
}

void tasks_free_idle(struct worker *worker)
{
    tasks_step_woken(worker);
    for (struct task *task; (task = TAILQ_FIRST(&worker->idle_tasks));) {
        TAILQ_REMOVE(&worker->idle_tasks, task, link);
        uv_close((uv_handle_t *)&task->timer, on_timer_closed);
    }
}
