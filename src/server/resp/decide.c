/* CL.THROTTLE and PENSTOCK.TAKE. Both reply with redis-cell's five integers. */
#include "server/resp/resp.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/numbers.h"

#define AMOUNT_MAX INT64_C(1000000000000)
#define PERIOD_MAX_S (366 * INT64_C(86400))

/* As in redis-cell, a fraction rounds up unless it is less than a millisecond. */
static int64_t cell_seconds(int64_t ns)
{
    return ns / PENSTOCK_SECOND + (ns % PENSTOCK_SECOND >= PENSTOCK_MILLISECOND);
}

static void write_figures(struct buffer *out, bool is_limited, int64_t limit, int64_t remaining,
                          int64_t retry_after_s, int64_t reset_after_s)
{
    buffer_add(out, is_limited ? TEXT("*5\r\n:1\r\n") : TEXT("*5\r\n:0\r\n"));
    resp_write_number(out, ':', limit);
    resp_write_number(out, ':', remaining);
    resp_write_number(out, ':', retry_after_s);
    resp_write_number(out, ':', reset_after_s);
}

static void write_failure(struct buffer *out, penstock_status status)
{
    resp_write_error(out, "ERR %s", penstock_status_text(status));
}

/* The reply is the callback's context. Without memory it writes an error, and returns NULL. */
static struct resp_reply *new_reply(struct resp_session *session, task_callback *on_decided)
{
    struct resp_reply *reply = calloc(1, sizeof *reply);
    if (reply && (reply->task = task_new(session->connection, on_decided, reply))) {
        TAILQ_INSERT_TAIL(&session->replies, reply, link);
        return reply;
    }
    free(reply);
    write_failure(resp_output(session), PENSTOCK_NO_MEMORY);
    return NULL;
}

/* For a reply whose task has not been run. */
static void end_with_error(struct resp_reply *reply, const char *message)
{
    resp_write_error(&reply->own, "ERR %s", message);
    task_cancel(reply->task);
    reply->task = NULL;
}

/* ---- CL.THROTTLE ----------------------------------------------------------------------------- */

static bool read_number(struct text word, const char *name, int64_t least, int64_t most,
                        int64_t *number, penstock_error *error)
{
    return (resp_read_integer(word, number) && *number >= least && *number <= most) ||
           pk_fail(error, PENSTOCK_INVALID,
                   "%s is %s; use a whole number from %" PRId64 " to %" PRId64, name,
                   pk_quote_part(word.bytes, word.size).text, least, most);
}

/* Sets all but the database. */
static bool read_call(const struct text *words, size_t count, struct throttle_call *call,
                      penstock_error *error)
{
    int64_t burst = 0, amount = 0, period_s = 0, quantity = 1;
    bool ok =
        read_number(words[1], "max_burst", -1, AMOUNT_MAX - 1, &burst, error) &&
        read_number(words[2], "count", 1, AMOUNT_MAX, &amount, error) &&
        read_number(words[3], "period", 1, PERIOD_MAX_S, &period_s, error) &&
        (count < 5 || read_number(words[4], "quantity", -INT64_MAX, INT64_MAX, &quantity, error));
    *call =
        (struct throttle_call){words[0], .capacity = (uint64_t)burst + 1, .count = (uint64_t)amount,
                               .period_s = (uint64_t)period_s, .quantity = quantity};
    return ok;
}

static void write_throttled(struct buffer *out, struct worker *worker,
                            const struct throttle_call *call, const penstock_decision *decision)
{
    if (decision->status != PENSTOCK_OK) {
        write_failure(out, decision->status);
        return;
    }
    bool is_limited = decision->verdict != PENSTOCK_ALLOW;
    counter_add(&worker->counters->throttle_calls[is_limited], 1);
    write_figures(out, is_limited, (int64_t)call->capacity, (int64_t)decision->remaining,
                  decision->verdict == PENSTOCK_DENY ? cell_seconds(decision->retry_after_ns) : -1,
                  cell_seconds(decision->reset_ns));
}

static void on_throttled(void *context, __attribute__((unused)) penstock_transaction *none)
{
    struct resp_reply *reply = context;
    write_throttled(&reply->own, reply->task->worker, &reply->call, &reply->task->decision);
    reply->task = NULL;
}

/* Takes the limit over. */
static void submit(struct resp_session *session, const struct throttle_call *call,
                   struct throttle_limit *limit, penstock_operation operation,
                   const penstock_check *check)
{
    struct resp_reply *reply = new_reply(session, on_throttled);
    if (!reply) {
        throttle_limit_release(limit);
        return;
    }
    reply->limit = limit;
    reply->call = *call;
    penstock_waiter *waiter;
    penstock_status status =
        penstock_submit(operation, check, 1, PENSTOCK_NOW, task_wake, reply->task, &waiter);
    if (status == PENSTOCK_OK)
        task_run_waiter(reply->task, waiter);
    else
        end_with_error(reply, penstock_status_text(status));
}

void resp_throttle(struct resp_session *session, const struct text *words, size_t count)
{
    struct worker *worker = session->connection->worker;
    struct throttle_call call;
    penstock_error error;
    if (!read_call(words, count, &call, &error)) {
        resp_write_error(resp_output(session), "ERR %s", error.message);
        return;
    }
    call.database = session->database;
    penstock_decision decision = {.verdict = call.quantity > 0 ? PENSTOCK_NEVER : PENSTOCK_ALLOW};
    if (!call.capacity) {
        write_throttled(resp_output(session), worker, &call, &decision);
        return;
    }
    penstock_check check;
    struct throttle_limit *limit = throttle_prepare(worker->server->throttle, worker->number, &call,
                                                    &worker->scratch, &check, &error);
    penstock_operation operation = call.quantity < 0 ? PENSTOCK_REFUND : PENSTOCK_TAKE;
    if (!limit) {
        resp_write_error(resp_output(session), "ERR %s", error.message);
    } else if (penstock_store_is_remote(penstock_get_store(check.limiter))) {
        submit(session, &call, limit, operation, &check);
    } else {
        penstock_decide(operation, &check, 1, PENSTOCK_NOW, NULL, &decision);
        throttle_limit_release(limit);
        write_throttled(resp_output(session), worker, &call, &decision);
    }
}

/* ---- PENSTOCK.TAKE --------------------------------------------------------------------------- */

/* Of several limits, the one with the least left speaks. */
static void write_taken(struct buffer *out, const struct evaluation *evaluation)
{
    const struct matched_rule *matched = evaluation->matched_rules.items;
    const penstock_decision *decision = &evaluation->decision;
    bool is_limited = decision->verdict != PENSTOCK_ALLOW;
    if (!matched->limit_count) {
        write_figures(out, is_limited, -1, -1, -1, 0);
        return;
    }
    const penstock_decision *results = matched_results(evaluation, matched);
    size_t least = 0;
    for (size_t i = 1; i < matched->limit_count; i++)
        if (results[i].remaining < results[least].remaining)
            least = i;
    write_figures(
        out, is_limited, capped_i64(matched_limit(matched, least).capacity),
        capped_i64(results[least].remaining),
        decision->verdict == PENSTOCK_DENY ? (int64_t)whole_seconds(decision->retry_after_ns) : -1,
        (int64_t)whole_seconds(results[least].reset_ns));
}

static void on_taken(void *context, penstock_transaction *transaction)
{
    struct resp_reply *reply = context;
    const struct evaluation *evaluation = &transaction->evaluation;
    if (evaluation->forbidden)
        resp_write_error(&reply->own, "ERR %s", forbidden_text(evaluation->forbidden));
    else if (evaluation->status != PENSTOCK_OK)
        write_failure(&reply->own, evaluation->status);
    else
        write_taken(&reply->own, evaluation);
    reply->task = NULL;
}

static bool add_check(penstock_transaction *transaction, const struct text *words, size_t count,
                      penstock_error *error)
{
    struct evaluation *evaluation = &transaction->evaluation;
    const struct rule *rule = ruleset_find(transaction->ruleset, words[0]);
    penstock_text key = text_to_public(words[1]);
    penstock_rule_check check = {text_to_public(words[0]), &key,
                                 .key_parts = !rule || rule->key_parts, .has_cost = count > 2};
    if (check.has_cost && !rule_cost_parse(rule, words[2], &check.cost))
        return pk_fail(error, PENSTOCK_INVALID, "a cost is a number, 0 or more");
    evaluation_begin(evaluation, PENSTOCK_TAKE, true);
    if (!evaluation_add_check(evaluation, transaction->ruleset, &check, "the JSON API's override",
                              error))
        return false;
    return !evaluation->matched_rules.items[0].plan->has_cap ||
           pk_fail(error, PENSTOCK_INVALID,
                   "rule %s has a cap, whose lease could not be released here; use the JSON API",
                   evaluation->matched_rules.items[0].rule->name);
}

void resp_take(struct resp_session *session, const struct text *words, size_t count)
{
    struct resp_reply *reply = new_reply(session, on_taken);
    if (!reply)
        return;
    penstock_transaction *transaction =
        transaction_begin(session->connection->worker->server->rules, task_wake, reply->task);
    penstock_error error;
    if (transaction ? add_check(transaction, words, count, &error)
                    : pk_fail_plainly(&error, PENSTOCK_NO_MEMORY)) {
        task_run(reply->task, transaction);
        return;
    }
    penstock_transaction_finish(transaction, NULL);
    end_with_error(reply, error.message);
}
