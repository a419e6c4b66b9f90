#include "rules/engine/state.h"

#include <limits.h>

#include "base/clock.h"
#include "rules/request/request.h"

enum {
    IDLE_BYTES_MAX = 16 << 10 /* A transaction whose buffers have grown past this is not reused. */
};

penstock_transaction *transaction_begin(penstock_rules *rules, penstock_wake *wake, void *context)
{
    penstock_transaction *transaction;
    struct version_reference reference = rules_acquire(rules, &transaction);
    transaction = transaction ? transaction : calloc(1, sizeof *transaction);
    if (!transaction) {
        rules_release(rules, reference, NULL);
        return NULL;
    }
    transaction->rules = rules;
    transaction->reference = reference;
    transaction->ruleset = reference.version->ruleset;
    transaction->is_request = transaction->is_decided = transaction->has_answer = false;
    transaction->is_repeat = transaction->is_evaluated = transaction->is_counted = false;
    transaction->slots.taken = 0;
    transaction->slots.is_deferred = false;
    array_clear(&transaction->slots.list);
    transaction->evaluation.ending = ENDING_BY_CALLER;
    transaction->evaluation.grants = &rules->shards[reference.shard].grants;
    transaction->evaluation.watch = &rules->meters;
    transaction->evaluation.wake = wake;
    transaction->evaluation.context = context;
    transaction->evaluation.may_block = false;
    return transaction;
}

static struct request_counters *request_counters(const penstock_transaction *transaction)
{
    return &transaction->rules->shards[transaction->reference.shard].counters;
}

/* The earlier transactions may have other rulesets, so their rules are found by name. */
static void find_applied_rules(const struct ruleset *ruleset, const penstock_request *request,
                               struct rule_mask *applied)
{
    *applied = (struct rule_mask){0};
    for (size_t i = 0; i < request->earlier_count; i++) {
        const penstock_transaction *earlier = request->earlier[i];
        for (size_t m = 0; earlier && m < earlier->evaluation.matched_rules.count; m++) {
            const char *name = earlier->evaluation.matched_rules.items[m].rule->name;
            const struct rule *rule = ruleset_find(ruleset, text_of(name));
            if (rule)
                rule_mask_add(applied->words, (size_t)(rule - ruleset->rules));
        }
    }
}

/* If the headers show that it cannot be read, shadow rules do without it. */
static void open_body(penstock_transaction *transaction, struct request *request)
{
    struct evaluation *evaluation = &transaction->evaluation;
    request->body = transaction->body = request_open_body(request, transaction->ruleset);
    if (!request->body) {
        evaluation->status = PENSTOCK_NO_MEMORY;
    } else if (body_whole_problem(request->body) && evaluation->body_wanted_by->shadow) {
        evaluation_begin_again(evaluation);
        evaluation_add_request(evaluation, transaction->ruleset, request);
        transaction_drop_body(transaction);
    }
}

void transaction_add_request(penstock_transaction *transaction, const penstock_request *request)
{
    const struct ruleset *ruleset = transaction->ruleset;
    struct request read;
    if (!request_read(&read, ruleset, request, &transaction->headers)) {
        transaction->evaluation.status = PENSTOCK_NO_MEMORY;
        return;
    }
    transaction->is_repeat = request->earlier_count;
    bool is_from_proxy = ruleset->has_auto && request_is_from_proxy(&read, ruleset);
    if (!request_follow_proxies(&read, ruleset, request->forwarding) && transaction->is_request &&
        !transaction->is_repeat && !transaction->body) {
        struct request_counters *counters = request_counters(transaction);
        request_counter_add(counters, &counters->ignored_forwarding, 1);
        rules_log_ignored_forwarding(&transaction->rules->log, &read.client);
    }
    transaction->client = read.client;
    read.body = transaction->body;
    if (transaction->evaluation.ending == ENDING_REPORTED)
        read.body_access =
            request->flags & PENSTOCK_REQUEST_OFFERS_BODY ? BODY_IS_OFFERED : BODY_IS_WITHHELD;
    struct rule_mask applied;
    if (transaction->is_repeat) {
        find_applied_rules(ruleset, request, &applied);
        transaction->evaluation.left_out = &applied;
    }
    evaluation_add_request(&transaction->evaluation, ruleset, &read);
    if (transaction->evaluation.is_preview)
        open_body(transaction, &read);
    transaction->evaluation.left_out = NULL;
    if (ruleset->has_auto && !transaction->evaluation.is_preview &&
        transaction->evaluation.ending == ENDING_REPORTED && !ruleset->has_own_clock)
        slots_prepare(transaction, &read, is_from_proxy, request->flags);
}

penstock_transaction *transaction_start(penstock_rules *rules, const penstock_request *request,
                                        enum ending ending, penstock_wake *wake, void *context)
{
    penstock_transaction *transaction = rules ? transaction_begin(rules, wake, context) : NULL;
    if (!transaction)
        return NULL;
    transaction->is_request = true;
    evaluation_begin(&transaction->evaluation, PENSTOCK_TAKE, true);
    if (request && transaction->ruleset->need_ends)
        transaction->evaluation.ending = ending;
    if (request && rules->limiter_options.store)
        transaction_add_request(transaction, request);
    else
        transaction->evaluation.status = PENSTOCK_INVALID;
    return transaction;
}

penstock_transaction *penstock_rules_start(penstock_rules *rules, const penstock_request *request,
                                           penstock_wake *wake, void *context)
{
    bool reports_end = request && request->reporting == PENSTOCK_REPORTS_END;
    return transaction_start(rules, request, reports_end ? ENDING_REPORTED : ENDING_UNKNOWN, wake,
                             context);
}

void transaction_restart(penstock_transaction *transaction, penstock_operation operation)
{
    transaction->is_evaluated = transaction->is_decided = transaction->is_counted =
        transaction->has_answer = false;
    evaluation_begin(&transaction->evaluation, operation, false);
}

void transaction_count_request(const penstock_transaction *transaction,
                               enum evaluation_result result)
{
    struct request_counters *counters = request_counters(transaction);
    request_counter_add(counters, &counters->results[result], 1);
}

static int64_t time_to_step(const penstock_transaction *transaction)
{
    const struct slot_request *awaited = slots_awaited(&transaction->slots);
    return awaited                          ? (int64_t)slot_request_wait_ns(awaited)
           : transaction->evaluation.waiter ? evaluation_time_to_step(&transaction->evaluation)
                                            : 0;
}

penstock_transaction *transaction_await(penstock_transaction *transaction, struct event *woken)
{
    if (transaction)
        transaction->evaluation.may_block = true;
    while (transaction && penstock_transaction_step(transaction) == PENSTOCK_PENDING)
        event_wait(woken, time_to_step(transaction));
    /* A slot that is asked for later must not wake an event that has gone. */
    for (size_t i = 0;
         transaction && transaction->slots.is_deferred && i < transaction->slots.list.count; i++)
        transaction->slots.list.items[i].request.wake = NULL;
    event_destroy(woken);
    return transaction;
}

penstock_transaction *penstock_rules_decide(penstock_rules *rules, const penstock_request *request)
{
    struct event woken;
    event_init(&woken);
    return transaction_await(penstock_rules_start(rules, request, event_set, &woken), &woken);
}

/* A call from Envoy may take several evaluations, and so is counted by transaction_count_request.
 */
static bool is_named_take(const penstock_transaction *transaction)
{
    const struct evaluation *evaluation = &transaction->evaluation;
    return !transaction->is_request && evaluation->operation == PENSTOCK_TAKE &&
           evaluation->matched_rules.count && !evaluation->matched_rules.items->rule->is_for_envoy;
}

static void report_unreadable_values(const penstock_transaction *transaction)
{
    const struct evaluation *evaluation = &transaction->evaluation;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (!matched->unreadable)
            continue;
        struct rule_counters *counters = transaction_counters(transaction, matched->rule);
        rule_counter_add(counters, &counters->unreadable_values, 1);
        rules_log_unreadable_value(&transaction->rules->log, matched);
    }
}

static void defer_ban(const penstock_transaction *transaction, const struct matched_rule *matched)
{
    struct deferred_bans *bans = &transaction->rules->deferred_bans;
    uint64_t fingerprint =
        key_fingerprint(matched->rule, matched_key(&transaction->evaluation, matched));
    pthread_mutex_lock(&bans->mutex);
    size_t at = 0;
    while (at < bans->count && bans->fingerprints[at] != fingerprint)
        at++;
    struct deferred_ban *ban =
        at == bans->count && at < DEFERRED_BANS_MAX ? malloc(sizeof *ban) : NULL;
    if (ban) {
        *ban = (struct deferred_ban){.client = transaction->client, .refused_ns = clock_ns()};
        ticket_write_rule(&ban->ticket, &transaction->evaluation, matched);
        bans->fingerprints[at] = fingerprint;
        bans->items[bans->count++] = ban;
    }
    pthread_mutex_unlock(&bans->mutex);
}

/* Lists the refusals that await settlement. */
static void defer_bans(const penstock_transaction *transaction)
{
    const struct evaluation *evaluation = &transaction->evaluation;
    for (size_t i = 0; !evaluation->rechecks_ban && i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->awaits_settlement && !matched->rule->shadow &&
            matched->key_size <= DEFERRED_KEY_MAX_BYTES)
            defer_ban(transaction, matched);
    }
}

static void count_and_log(penstock_transaction *transaction)
{
    if (transaction->is_counted)
        return;
    transaction->is_counted = true;
    const struct evaluation *evaluation = &transaction->evaluation;
    enum evaluation_result result = evaluation_result(evaluation);
    bool has_verdicts = result == EVALUATION_ALLOWED || result == EVALUATION_REFUSED;
    bool was_counted =
        evaluation->rechecks_ban || (transaction->is_repeat && result == EVALUATION_ALLOWED);
    struct request_counters *counters = request_counters(transaction);
    request_counter_add(counters, &counters->results[result],
                        transaction->is_request && !was_counted);
    request_counter_add(counters, &counters->takes[result], is_named_take(transaction));
    for (size_t i = 0; has_verdicts && i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        count_matched_rule(transaction_counters(transaction, matched->rule), evaluation, matched);
    }
    if (has_verdicts)
        report_unreadable_values(transaction);
    if (result == EVALUATION_REFUSED)
        defer_bans(transaction);
    request_counter_add(counters, &counters->degraded,
                        has_verdicts && evaluation->decision.flags & PENSTOCK_FLAG_DEGRADED);
    if (has_verdicts && ruleset_has_events(transaction->ruleset) &&
        (result == EVALUATION_REFUSED || evaluation->has_shadows))
        recorder_note(transaction);
    rules_log_evaluation(&transaction->rules->log, evaluation,
                         transaction->is_request ? &transaction->client : NULL);
}

static bool has_gone_through(const struct evaluation *evaluation)
{
    enum evaluation_result result = evaluation_result(evaluation);
    return !evaluation->rechecks_ban &&
           (result == EVALUATION_ALLOWED ||
            (result == EVALUATION_REFUSED && evaluation->operation != PENSTOCK_TAKE));
}

/* After a preview. The request's headers may already show that its body would be refused. */
static bool awaits_body(penstock_transaction *transaction)
{
    struct evaluation *evaluation = &transaction->evaluation;
    struct body_field trouble = {.problem = body_whole_problem(transaction->body)};
    if (trouble.problem && evaluation_asks_for_body(evaluation))
        evaluation_forbid_body(evaluation, evaluation->body_wanted_by, trouble);
    if (!evaluation_asks_for_body(evaluation))
        transaction_drop_body(transaction);
    return transaction->body;
}

penstock_status penstock_transaction_step(penstock_transaction *transaction)
{
    if (!transaction || transaction->is_decided)
        return PENSTOCK_OK;
    if (!transaction->is_evaluated) {
        if (!hold_counts_step(&transaction->rules->holds, transaction->ruleset,
                              &transaction->evaluation, &transaction->hold))
            return PENSTOCK_PENDING;
        transaction->is_evaluated = true;
        if (evaluation_awaits_end(&transaction->evaluation))
            renewals_add(transaction);
        if (!transaction->is_request && has_gone_through(&transaction->evaluation))
            evaluation_repeat_on_settled(&transaction->evaluation);
    }
    if (transaction->body && awaits_body(transaction)) {
        transaction->is_decided = true;
        return PENSTOCK_OK;
    }
    bool needs_slots = transaction->slots.list.count &&
                       evaluation_result(&transaction->evaluation) == EVALUATION_ALLOWED;
    if (needs_slots && !transaction->slots.is_deferred && !slots_step(transaction))
        return PENSTOCK_PENDING;
    transaction->is_decided = true;
    if (!needs_slots || !transaction->slots.is_deferred)
        count_and_log(transaction);
    return PENSTOCK_OK;
}

bool penstock_transaction_ask_for_slot(penstock_transaction *transaction)
{
    if (!transaction || !transaction->is_decided || transaction->is_counted || transaction->body)
        return false;
    transaction->slots.is_deferred = transaction->is_decided = transaction->has_answer = false;
    return true;
}

int penstock_transaction_timeout_ms(const penstock_transaction *transaction)
{
    return transaction
               ? (int)min_u128(div_up((uint64_t)time_to_step(transaction), PENSTOCK_MILLISECOND),
                               INT_MAX)
               : 0;
}

bool penstock_transaction_is_held(const penstock_transaction *transaction)
{
    return transaction && (transaction->hold || slots_awaited(&transaction->slots));
}

void penstock_transaction_end_hold(penstock_transaction *transaction)
{
    if (!transaction)
        return;
    evaluation_end_hold(&transaction->evaluation);
    slots_end_wait(transaction);
}

static void end_slots(penstock_transaction *transaction, enum ending_kind ending)
{
    if (!transaction->slots.list.count)
        return;
    slots_release(transaction, ending);
    if (transaction->is_decided)
        count_and_log(transaction);
}

void penstock_transaction_report_status(penstock_transaction *transaction, unsigned status)
{
    if (transaction && transaction->is_decided)
        end_slots(transaction, !status                          ? ENDED_UNSENT
                               : status >= 502 && status <= 504 ? ENDED_FAILED
                                                                : ENDED_ANSWERED);
}

void penstock_transaction_undo(penstock_transaction *transaction)
{
    if (!transaction || !transaction->is_evaluated)
        return;
    end_slots(transaction, ENDED_UNSENT);
    evaluation_undo(&transaction->evaluation);
}

const penstock_answer *penstock_transaction_answer(penstock_transaction *transaction)
{
    if (!transaction)
        return &answer_without_memory;
    if (!transaction->is_decided)
        return NULL;
    if (transaction->body)
        return &answer_for_body;
    if (!transaction->has_answer) {
        answer_write(&transaction->answer, transaction->ruleset, &transaction->evaluation);
        if (transaction->slots.list.count && transaction->answer.public.status == 200)
            transaction->answer.public.flags |= PENSTOCK_ANSWER_AUTO;
    }
    transaction->has_answer = true;
    return &transaction->answer.public;
}

static size_t buffer_bytes(const penstock_transaction *transaction)
{
    return transaction->evaluation.keys.capacity + transaction->evaluation.scratch.capacity +
           transaction->evaluation.values.capacity + transaction->answer.body.capacity +
           transaction->evaluation.matched_rules.capacity * sizeof(struct matched_rule) +
           transaction->headers.capacity * sizeof(struct header);
}

static void count_estimates(const penstock_transaction *transaction)
{
    const struct evaluation *evaluation = &transaction->evaluation;
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        struct rule_counters *counters = transaction_counters(transaction, matched->rule);
        if (matched->measure && evaluation->call.basis == USAGE_CUT_SHORT)
            rule_counter_add(counters, &counters->cut_responses, 1);
        if (matched->measure && evaluation->call.basis == USAGE_UNKNOWN)
            rule_counter_add(counters, &counters->responses_without_usage, 1);
    }
}

void penstock_transaction_settle(penstock_transaction *transaction,
                                 const penstock_response *response)
{
    if (!transaction || !transaction->is_decided ||
        !evaluation_awaits_end(&transaction->evaluation))
        return;
    if (response && response->status)
        penstock_transaction_report_status(transaction, response->status);
    else
        end_slots(transaction, ENDED_ABANDONED);
    renewals_remove(transaction);
    evaluation_settle(&transaction->evaluation, response);
    if (transaction->evaluation.call.is_measured)
        count_estimates(transaction);
    report_unreadable_values(transaction);
}

void penstock_transaction_finish(penstock_transaction *transaction,
                                 const penstock_response *response)
{
    if (!transaction)
        return;
    evaluation_cancel(&transaction->evaluation);
    if (!transaction->is_decided) {
        penstock_transaction_undo(transaction);
        transaction->is_counted = true; /* It was neither allowed nor refused. */
    }
    if (evaluation_awaits_end(&transaction->evaluation)) {
        transaction->is_decided = true; /* One that is given up may already hold a lease. */
        penstock_transaction_settle(transaction, response);
    }
    hold_counts_leave(&transaction->rules->holds, &transaction->hold);
    transaction_drop_body(transaction);
    if (transaction->evaluation.call.is_measured)
        evaluation_begin_again(&transaction->evaluation); /* which frees the response's reader */
    bool is_reusable = buffer_bytes(transaction) <= IDLE_BYTES_MAX;
    if (!rules_release(transaction->rules, transaction->reference,
                       is_reusable ? transaction : NULL))
        transaction_free(transaction);
}

void transaction_free(penstock_transaction *transaction)
{
    evaluation_free(&transaction->evaluation);
    answer_free(&transaction->answer);
    array_free(&transaction->headers);
    array_free(&transaction->slots.list);
    free(transaction);
}

void proxies_note_request(penstock_rules *rules, enum proxy_kind kind)
{
    if (atomic_load_explicit(&rules->proxy_kinds, memory_order_relaxed) & kind ||
        atomic_fetch_or(&rules->proxy_kinds, kind) & kind)
        return;
    struct version_reference reference = rules_acquire(rules, NULL);
    ruleset_warn_of_proxies(reference.version->ruleset, kind, rules_log_warning, &rules->log);
    rules_release(rules, reference, NULL);
}
