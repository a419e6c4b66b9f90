/* The public calls that pass a request's body, and a model's response, through a transaction. */
#include "rules/engine/state.h"

/* A shadow rule refuses nothing, except that no host may be made to keep a body without an end. */
static bool is_refused(const struct body *body, const struct rule *wanted_by)
{
    enum body_problem problem = body_whole_problem(body);
    return wanted_by->shadow ? problem == BODY_TOO_LARGE : problem != BODY_IS_FINE;
}

bool penstock_transaction_add_body(penstock_transaction *transaction, penstock_text bytes)
{
    if (!transaction || !transaction->body)
        return false;
    body_add(transaction->body, text_from_public(bytes));
    return !is_refused(transaction->body, transaction->evaluation.body_wanted_by);
}

void penstock_transaction_end_body(penstock_transaction *transaction,
                                   const penstock_request *request)
{
    if (!transaction || !transaction->body || !transaction->is_decided)
        return;
    struct evaluation *evaluation = &transaction->evaluation;
    const struct rule *wanted_by = evaluation->body_wanted_by;
    struct body *body = transaction->body;
    body_end(body);
    evaluation_begin_again(evaluation);
    transaction->is_evaluated = transaction->is_decided = transaction->has_answer = false;
    if (is_refused(body, wanted_by))
        evaluation_forbid_body(evaluation, wanted_by,
                               (struct body_field){.problem = body_whole_problem(body)});
    else if (request)
        transaction_add_request(transaction, request);
    else
        evaluation->status = PENSTOCK_INVALID;
    transaction_drop_body(transaction);
}

void penstock_transaction_decide_body(penstock_transaction *transaction,
                                      const penstock_request *request)
{
    struct event woken;
    if (!transaction || !transaction->body)
        return;
    event_init(&woken);
    transaction->evaluation.wake = event_set;
    transaction->evaluation.context = &woken;
    penstock_transaction_end_body(transaction, request);
    transaction_await(transaction, &woken);
}

penstock_text penstock_transaction_pass_response(penstock_transaction *transaction,
                                                 penstock_text bytes, bool is_last)
{
    return transaction && transaction->is_decided
               ? text_to_public(evaluation_pass_response(&transaction->evaluation,
                                                         text_from_public(bytes), is_last))
               : bytes;
}
