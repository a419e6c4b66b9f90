#include "replay/simulation.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "replay/traffic.h"

static void print_record(struct decision_printer *printer, const struct logged_request *request,
                         const struct decision_record *record)
{
    struct buffer *text = &printer->text;
    buffer_clear(text);
    buffer_add_seconds(text, request->time_ns);
    buffer_add_byte(text, '\t');
    buffer_add_printable(text, string_table_text(&printer->traffic->clients, request->client));
    buffer_add_byte(text, '\t');
    buffer_add_number(text, details_of(printer->traffic, request).cost);
    buffer_printf(text, "\t%s\t", record->verdict);
    if (record->remaining == UINT64_MAX)
        buffer_add_byte(text, '-');
    else
        buffer_add_number(text, record->remaining);
    buffer_add_byte(text, '\t');
    if (record->retry_after_ns == PENSTOCK_FOREVER)
        buffer_add_byte(text, '-');
    else
        buffer_add_seconds(text, record->retry_after_ns);
    fprintf(printer->out, "%s\n", buffer_string(text));
}

/* Gives the decision on the request with this index. False without memory. */
static bool decision_printer_add(struct decision_printer *printer, size_t request,
                                 const penstock_decision *decision)
{
    size_t index = request - printer->first_request;
    while (printer->records.count <= index && !printer->records.failed)
        array_add(&printer->records, (struct decision_record){0});
    if (printer->records.failed)
        return false;
    struct decision_record *records = printer->records.items;
    records[index] = (struct decision_record){verdict_name(decision->verdict), decision->remaining,
                                              decision->retry_after_ns};

    const struct logged_request *requests =
        printer->traffic->requests.items + printer->first_request;
    size_t count = printer->records.count, printed = printer->printed;
    for (; printed < count && records[printed].verdict; printed++)
        print_record(printer, &requests[printed], &records[printed]);

    /* Dropping printed records only once they are the majority keeps the copying linear. */
    if (printed * 2 >= count) {
        memmove(records, records + printed, (count - printed) * sizeof *records);
        printer->records.count -= printed;
        printer->first_request += printed;
        printed = 0;
    }
    printer->printed = printed;
    return true;
}

/* A request that has arrived, and is not yet decided or is still in flight. */
struct pending_request {
    struct heap_node node; /* first, to share its address; its `order` is the request's index */
    struct simulation *simulation;
    atomic_bool is_woken;
    bool is_in_flight;
    struct evaluation evaluation;
    uint64_t counted; /* while it counts toward the caps on held requests */
};

int64_t simulation_clock(void *simulation)
{
    return ((struct simulation *)simulation)->now_ns;
}

/* Redis's threads call this too, but only for the request that is being stepped. That one is not
 * queued, so they never touch the queue. */
static void wake(void *context)
{
    struct pending_request *pending = context;
    pending->is_woken = true;
    if (pending->node.position && !pending->is_in_flight &&
        pending->simulation->now_ns < pending->node.due_ns)
        heap_schedule(&pending->simulation->queue, &pending->node, pending->simulation->now_ns);
}

static void record_decision(struct simulation *simulation, size_t index,
                            const penstock_decision *decision)
{
    bool refused = decision->verdict != PENSTOCK_ALLOW;
    simulation->outcome->denied += refused;
    simulation->outcome->refused[index / 8] |= (uint8_t)(refused << index % 8);
    if (simulation->decisions.out && !decision_printer_add(&simulation->decisions, index, decision))
        simulation->status = PENSTOCK_NO_MEMORY;
}

static void record_forbidden(struct simulation *simulation, size_t index, size_t rule)
{
    simulation->outcome->rule_results[rule].forbidden++;
    record_decision(
        simulation, index,
        &(penstock_decision){.verdict = PENSTOCK_NEVER, .retry_after_ns = PENSTOCK_FOREVER});
}

static void record_refused_key(struct simulation *simulation, const struct evaluation *evaluation,
                               const struct matched_rule *matched)
{
    uint32_t key;
    memcpy(&key, matched_key(evaluation, matched).bytes, sizeof key);
    array_add(&simulation->outcome->refusals,
              (uint64_t)(matched->rule - simulation->ruleset->rules) << 32 | key);
    if (simulation->outcome->refusals.failed)
        simulation->status = PENSTOCK_NO_MEMORY;
}

static void record_evaluation(struct simulation *simulation, const struct pending_request *pending)
{
    const struct evaluation *evaluation = &pending->evaluation;
    if (evaluation->status != PENSTOCK_OK) {
        simulation->status = evaluation->status;
        return;
    }
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        struct rule_result *result =
            &simulation->outcome->rule_results[matched->rule - simulation->ruleset->rules];
        result->requests++;
        result->denied += matched->decision.verdict != PENSTOCK_ALLOW;
        if (simulation->traffic->ruleset && matched->decision.verdict != PENSTOCK_ALLOW)
            record_refused_key(simulation, evaluation, matched);
        result->held += matched->held;
        result->bans += (matched->decision.flags & PENSTOCK_FLAG_BAN_STARTED) != 0;
    }
    simulation->outcome->held += evaluation->was_held;
    if (evaluation->forbidden)
        record_forbidden(simulation, pending->node.order,
                         (size_t)(evaluation->forbidding_rule - simulation->ruleset->rules));
    else
        record_decision(simulation, pending->node.order, &evaluation->decision);
}

/* Steps a request until it is decided or held, and returns whether it is decided. The log's time
 * stands still while Redis is asked. */
static bool step(struct pending_request *pending)
{
    struct simulation *simulation = pending->simulation;
    /* Without `wait` nothing is held, and without a wake callback a step blocks for Redis. */
    if (!simulation->has_waits)
        return evaluation_step(&pending->evaluation);
    for (;; usleep(20)) {
        pending->is_woken = false;
        bool done = hold_counts_step(&simulation->holds, simulation->ruleset, &pending->evaluation,
                                     &pending->counted);
        if (done || !evaluation_awaits_store(&pending->evaluation))
            return done;
    }
}

static void free_pending(struct pending_request *pending)
{
    if (!pending)
        return;
    hold_counts_leave(&pending->simulation->holds, &pending->counted);
    evaluation_free(&pending->evaluation);
    free(pending);
}

static void schedule(struct simulation *simulation, struct pending_request *pending)
{
    heap_schedule(&simulation->queue, &pending->node,
                  pending->is_woken ? simulation->now_ns : pending->evaluation.due_ns);
}

static struct request_details details_of_pending(const struct pending_request *pending)
{
    const struct traffic *traffic = pending->simulation->traffic;
    return details_of(traffic, &traffic->requests.items[pending->node.order]);
}

static void settle(struct pending_request *pending)
{
    pending->is_in_flight = false;
    evaluation_settle(&pending->evaluation,
                      &(penstock_response){.status = details_of_pending(pending).status});
}

/* Takes a request as far as it can go now. Returns whether it has ended; if not, it is queued. */
static bool advance(struct simulation *simulation, struct pending_request *pending)
{
    if (!pending->is_in_flight) {
        if (!step(pending)) {
            schedule(simulation, pending);
            return false;
        }
        record_evaluation(simulation, pending);
        if (!simulation->ruleset->need_ends)
            return true;
        int64_t duration_ns = details_of_pending(pending).duration_ms * PENSTOCK_MILLISECOND;
        if (duration_ns && evaluation_result(&pending->evaluation) == EVALUATION_ALLOWED) {
            pending->is_in_flight = true;
            heap_schedule(&simulation->queue, &pending->node,
                          later_by(simulation->now_ns, duration_ns));
            return false;
        }
    }
    settle(pending);
    return true;
}

/* Advances the requests that are due by `until_ns`, in order of time and then of arrival. */
static void step_due_requests(struct simulation *simulation, int64_t until_ns)
{
    for (struct pending_request *pending;
         (pending = (struct pending_request *)heap_take_due(&simulation->queue, until_ns));) {
        simulation->now_ns = max_i64(simulation->now_ns, pending->node.due_ns);
        if (simulation->now_ns == PENSTOCK_FOREVER)
            evaluation_end_hold(&pending->evaluation);
        if (advance(simulation, pending))
            free_pending(pending);
    }
}

/* A key goes to the store as its number, which tells keys apart as well as their text would. */
static void add_match(const struct simulation *simulation, struct evaluation *evaluation,
                      struct logged_match match, uint32_t client, uint64_t cost)
{
    const struct rule *rule = &simulation->ruleset->rules[match.rule];
    size_t key_start = evaluation->keys.size;
    uint32_t key = key_number(simulation->traffic, match, client);
    buffer_add(&evaluation->keys, (struct text){(const char *)&key, sizeof key});
    struct matched_rule *matched =
        evaluation_add(evaluation, rule, &rule->plans[match.plan], key_start);
    if (matched) {
        matched->cost = (uint64_t)min_u128((uint128)cost * match.cost, UINT64_MAX);
        matched->billing_day = (uint16_t)match.billing_day;
        matched->own_limit = match.own_limit;
    }
}

static void begin_evaluation(struct simulation *simulation, const struct logged_request *request,
                             const struct request_details *details, struct evaluation *evaluation)
{
    evaluation_begin(evaluation, PENSTOCK_TAKE, true);
    evaluation->ending = ENDING_REPORTED;
    if (details->lacks_customer)
        evaluation->lacks_customer = &simulation->ruleset->rules[details->lacks_customer - 1];
    struct logged_match match = {.key = KEY_IS_CLIENT, .cost = 1};
    if (!simulation->traffic->ruleset) {
        add_match(simulation, evaluation, match, request->client, details->cost);
        return;
    }
    for (struct text matches = matches_of(simulation->traffic, request);
         take_match(&matches, &match);)
        add_match(simulation, evaluation, match, request->client, details->cost);
}

static void arrive(struct simulation *simulation, size_t index)
{
    const struct logged_request *request = &simulation->traffic->requests.items[index];
    struct request_details details = details_of(simulation->traffic, request);
    simulation->now_ns = request->time_ns;
    if (details.forbidden_by) {
        record_forbidden(simulation, index, details.forbidden_by - 1U);
        return;
    }
    struct pending_request *pending = simulation->reusable =
        simulation->reusable ? simulation->reusable : calloc(1, sizeof *pending);
    if (pending)
        pending->simulation = simulation;
    if (!pending || !array_reserve(&simulation->queue, 1)) {
        simulation->status = PENSTOCK_NO_MEMORY;
        return;
    }
    pending->node.order = index;
    pending->evaluation.wake = simulation->has_waits ? wake : NULL;
    pending->evaluation.context = pending;
    begin_evaluation(simulation, request, &details, &pending->evaluation);
    if (!advance(simulation, pending))
        simulation->reusable = NULL;
}

penstock_status simulation_run(struct simulation *simulation,
                               const volatile sig_atomic_t *interrupted)
{
    const struct traffic *traffic = simulation->traffic;
    hold_counts_init(&simulation->holds);
    for (size_t i = 0; i < simulation->ruleset->rule_count; i++)
        simulation->has_waits = simulation->has_waits || simulation->ruleset->rules[i].wait_ns;
    for (size_t i = 0;
         i < traffic->requests.count && simulation->status == PENSTOCK_OK && !*interrupted; i++) {
        if (i % PROGRESS_INTERVAL == 0 && !simulation->decisions.out)
            progress_show("replaying", i, traffic->requests.count);
        step_due_requests(simulation, traffic->requests.items[i].time_ns);
        arrive(simulation, i);
    }
    step_due_requests(simulation, PENSTOCK_FOREVER);
    progress_hide();
    free_pending(simulation->reusable);
    array_free(&simulation->queue);
    hold_counts_destroy(&simulation->holds);
    array_free(&simulation->decisions.records);
    buffer_free(&simulation->decisions.text);
    return simulation->status;
}
