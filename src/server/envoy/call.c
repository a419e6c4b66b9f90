#include "server/envoy/call.h"

#include "base/numbers.h"
#include "rules/engine/engine.h"
#include "rules/request/request.h"
#include "server/envoy/config/config.h"

/* A descriptor's limit, and the parts of its status. */
struct descriptor_match {
    const struct envoy_node *node; /* NULL if it has no limit */
    const struct plan *plan;
    enum envoy_group group;
    size_t key_start, key_size; /* within the call's keys */
    uint64_t cost;
    envoy_status status;
    envoy_limit limit;
    envoy_duration until_reset;
};

static void *allocate(void *arena, size_t size)
{
    return arena_allocate(arena, size);
}

static void leave_to_arena(__attribute__((unused)) void *arena,
                           __attribute__((unused)) void *memory)
{
}

ProtobufCAllocator envoy_call_allocator(struct envoy_call *call)
{
    return (ProtobufCAllocator){allocate, leave_to_arena, &call->arena};
}

static bool fail(struct envoy_call *call, enum grpc_code code, const char *problem)
{
    call->code = code;
    call->problem = problem;
    return false;
}

static bool fail_for_memory(struct envoy_call *call)
{
    return fail(call, GRPC_UNAVAILABLE, "out of memory");
}

/* ---- Matching ------------------------------------------------------------------------------- */

static bool check_request(struct envoy_call *call)
{
    const envoy_request *request = call->request;
    if (!*request->domain || !request->n_descriptors)
        return fail(call, GRPC_INVALID_ARGUMENT,
                    "a call needs a domain and at least one descriptor");
    if (request->n_descriptors > DESCRIPTORS_MAX)
        return fail(call, GRPC_RESOURCE_EXHAUSTED, "a call may have 64 descriptors");
    for (size_t i = 0; i < request->n_descriptors; i++) {
        const envoy_limit *limit = request->descriptors[i]->limit;
        if (request->descriptors[i]->n_entries > ENTRIES_MAX)
            return fail(call, GRPC_RESOURCE_EXHAUSTED, "a descriptor may have 64 entries");
        if (limit && (!limit->unit || (uint32_t)limit->unit >= ENVOY_UNITS))
            return fail(call, GRPC_INVALID_ARGUMENT, "a descriptor's limit has no valid unit");
    }
    return true;
}

static void add_all_entries(const struct envoy_config *config, struct buffer *key,
                            const envoy_descriptor *descriptor)
{
    for (size_t i = 0; i < descriptor->n_entries; i++) {
        const envoy_entry *entry = descriptor->entries[i];
        buffer_add(key, (struct text){entry->key, strlen(entry->key) + 1});
        envoy_add_counted_value(config, entry, key);
        buffer_add_byte(key, '\0');
    }
}

static void match_descriptor(struct envoy_call *call, struct envoy_config *config,
                             const struct envoy_node *root, size_t index, struct buffer *scratch)
{
    const envoy_descriptor *descriptor = call->request->descriptors[index];
    struct descriptor_match *match = &call->matches[index];
    match->key_start = call->keys.size;
    if (descriptor->limit) {
        match->node = root;
        match->plan = envoy_caller_limit(config, root, descriptor->limit);
        add_all_entries(config, &call->keys, descriptor);
    } else {
        match->node = envoy_find_node(config, root, descriptor, &call->keys, scratch);
        match->plan = match->node ? match->node->rule->plans : NULL;
    }
    match->key_size = call->keys.size - match->key_start;
    match->cost = descriptor->hits_addend ? min_u64(descriptor->hits_addend->value, COST_MAX)
                                          : max_u64(call->request->hits_addend, 1);
    if (match->node && !match->plan) {
        call->lacks_a_limit = true;
        match->node = NULL;
    }
}

static bool is_replaced(const struct envoy_call *call, const char *name)
{
    for (size_t i = 0; name && i < call->request->n_descriptors; i++) {
        const struct envoy_node *other = call->matches[i].node;
        for (size_t r = 0; other && r < other->replaces.count; r++)
            if (text_equal(other->replaces.items[r], text_of(name)))
                return true;
    }
    return false;
}

static void assign_groups(struct envoy_call *call)
{
    for (size_t i = 0; i < call->request->n_descriptors; i++) {
        struct descriptor_match *match = &call->matches[i];
        if (!match->node || is_replaced(call, match->node->name))
            continue;
        if (!match->plan->count)
            match->status.limit_remaining = UINT32_MAX;
        else if (call->request->descriptors[i]->is_negative_hits)
            match->group = GROUP_REFUNDED;
        else
            match->group = match->node->is_charged ? GROUP_CHARGED : GROUP_TAKEN;
    }
}

static bool match_all(struct envoy_call *call, struct envoy_config *config, struct buffer *scratch)
{
    size_t count = call->request->n_descriptors;
    call->matches = arena_allocate(&call->arena, count * sizeof *call->matches);
    call->response.statuses = arena_allocate(&call->arena, count * sizeof(envoy_status *));
    if (!call->matches || !call->response.statuses)
        return fail_for_memory(call);
    const struct envoy_node *root =
        envoy_find_domain(config, text_of(call->request->domain), scratch);
    call->keys.failed |= scratch->failed;
    for (size_t i = 0; i < count; i++) {
        call->matches[i] =
            (struct descriptor_match){.group = GROUP_NONE, .status = ENVOY(STATUS__INIT)};
        call->matches[i].status.code = ENVOY(CODE__OK);
        call->response.statuses[call->response.n_statuses++] = &call->matches[i].status;
        if (root)
            match_descriptor(call, config, root, i, scratch);
    }
    assign_groups(call);
    return !call->keys.failed || fail_for_memory(call);
}

/* ---- The answer ----------------------------------------------------------------------------- */

static envoy_unit unit_of(const penstock_limit *limit)
{
    for (size_t unit = 1; unit < ENVOY_UNITS; unit++)
        if (limit->period_ns == envoy_unit_seconds[unit] * PENSTOCK_SECOND)
            return (envoy_unit)unit;
    return ENVOY(UNIT__NO_UNIT);
}

/* A window ends at its time even if the key has used nothing of it. */
static int64_t until_reset_ns(const penstock_limit *limit, const penstock_decision *result)
{
    int64_t start_ns, end_ns;
    if (result->verdict == PENSTOCK_DENY && result->retry_after_ns)
        return result->retry_after_ns;
    if (result->reset_ns || penstock_limit_window(limit, 0, result->time_ns, &start_ns, &end_ns))
        return result->reset_ns;
    return end_ns - result->time_ns;
}

/* Of several limits, the one that refuses for longest speaks, or else the one with the least left.
 */
static void write_status(struct descriptor_match *match, const struct evaluation *evaluation,
                         const struct matched_rule *matched)
{
    const penstock_decision *results = matched_results(evaluation, matched), *worst = results;
    for (const penstock_decision *each = results; each < results + matched->limit_count; each++)
        if (each->retry_after_ns != worst->retry_after_ns
                ? each->retry_after_ns > worst->retry_after_ns
                : each->remaining < worst->remaining)
            worst = each;
    const penstock_limit *limit = &matched->plan->limits[worst - results].limit;
    match->limit = (envoy_limit)ENVOY(LIMIT__INIT);
    match->limit.requests_per_unit = (uint32_t)min_u64(limit->count, UINT32_MAX);
    match->limit.unit = unit_of(limit);
    if (match->node->name)
        match->limit.name = (char *)match->node->name;
    match->until_reset = (envoy_duration)ENVOY(DURATION__INIT);
    match->until_reset.seconds =
        (int64_t)div_up((uint64_t)until_reset_ns(limit, worst), PENSTOCK_SECOND);
    match->status.current_limit = &match->limit;
    match->status.duration_until_reset = &match->until_reset;
    match->status.limit_remaining = (uint32_t)min_u64(worst->remaining, UINT32_MAX);
    if (matched->decision.verdict != PENSTOCK_ALLOW && !matched->rule->shadow &&
        match->group != GROUP_REFUNDED)
        match->status.code = ENVOY(CODE__OVER_LIMIT);
}

static char *copy_of(struct envoy_call *call, struct text text)
{
    char *copy = arena_allocate(&call->arena, text.size + 1);
    if (copy)
        *write_text(copy, text) = '\0';
    return copy;
}

/* Without memory a refusal says less, but stays one. */
static void add_response_header(struct envoy_call *call, const char *name, struct text value)
{
    enum {
        HEADERS_MAX = 2
    };
    envoy_response *response = &call->response;
    envoy_entry *header = arena_allocate(&call->arena, sizeof *header);
    if (!response->response_headers_to_add)
        response->response_headers_to_add =
            arena_allocate(&call->arena, HEADERS_MAX * sizeof(envoy_entry *));
    if (!header || !response->response_headers_to_add)
        return;
    *header = (envoy_entry)ENVOY(ENTRY__INIT);
    header->key = (char *)name;
    header->value = copy_of(call, value);
    if (header->value)
        response->response_headers_to_add[response->n_response_headers_to_add++] = header;
}

static void add_refusal_body(struct envoy_call *call, penstock_transaction *transaction)
{
    const penstock_answer *answer = penstock_transaction_answer(transaction);
    char *body = copy_of(call, text_from_public(answer->body));
    if (!body)
        return;
    call->response.raw_body = (ProtobufCBinaryData){answer->body.size, (uint8_t *)body};
    add_response_header(call, "Content-Type", text_from_public(answer->content_type));
}

static bool is_over_limit(const struct descriptor_match *match)
{
    return match->status.code == ENVOY(CODE__OVER_LIMIT);
}

/* Whether some limit refuses the call, or all of its quotas do. If so, `*seconds` is how long that
 * lasts. A quota that is not decided yet does not refuse. */
static bool is_refused(const struct envoy_call *call, int64_t *seconds)
{
    size_t limits_over = 0, quotas = 0, quotas_over = 0;
    int64_t quota_seconds = INT64_MAX;
    *seconds = 0;
    for (const struct descriptor_match *at = call->matches;
         at < call->matches + call->response.n_statuses; at++) {
        if (at->group != GROUP_NONE && at->node->is_quota) {
            quotas++;
            quotas_over += is_over_limit(at);
            quota_seconds = min_i64(quota_seconds, at->until_reset.seconds);
        } else if (is_over_limit(at)) {
            limits_over++;
            *seconds = max_i64(*seconds, at->until_reset.seconds);
        }
    }
    bool has_no_quota_left = quotas && quotas_over == quotas;
    if (has_no_quota_left)
        *seconds = max_i64(*seconds, quota_seconds);
    return limits_over || has_no_quota_left;
}

/* Without memory the answer goes without it. */
static void add_metadata(struct envoy_call *call)
{
    envoy_struct *all = NULL;
    for (const struct descriptor_match *at = call->matches;
         at < call->matches + call->response.n_statuses; at++) {
        if (at->group == GROUP_NONE || !at->node->metadata || is_over_limit(at))
            continue;
        all =
            all ? envoy_metadata_merge(all, at->node->metadata, &call->arena) : at->node->metadata;
        if (!all)
            return;
    }
    if (all)
        call->response.dynamic_metadata = envoy_metadata_wrap(all, &call->arena);
}

static void add_retry_after(struct envoy_call *call)
{
    char digits[DECIMAL_SIZE_MAX];
    int64_t seconds;
    is_refused(call, &seconds);
    if (seconds)
        add_response_header(
            call, "Retry-After",
            (struct text){digits, (size_t)(write_decimal(digits, (uint64_t)seconds) - digits)});
}

/* ---- Deciding ------------------------------------------------------------------------------- */

static bool is_over(const struct envoy_call *call)
{
    return call->response.overall_code == ENVOY(CODE__OVER_LIMIT);
}

/* Limits of our kind spend nothing on a call that is refused already. */
static penstock_operation operation_of(const struct envoy_call *call)
{
    if (call->group == GROUP_TAKEN)
        return is_over(call) ? PENSTOCK_PEEK : PENSTOCK_TAKE;
    return call->group == GROUP_CHARGED ? PENSTOCK_CHARGE : PENSTOCK_REFUND;
}

/* Begins the next group that has any descriptors. False if there is none. */
static bool begin_group(struct envoy_call *call, penstock_transaction *transaction)
{
    struct evaluation *evaluation = &transaction->evaluation;
    for (; call->group != GROUP_NONE; call->group++) {
        transaction_restart(transaction, operation_of(call));
        evaluation->charge_decides = call->group == GROUP_CHARGED;
        for (const struct descriptor_match *at = call->matches;
             at < call->matches + call->response.n_statuses; at++) {
            if (at->group == call->group)
                evaluation_add_key(
                    evaluation, at->node->rule, &(struct terms){at->plan, .cost = at->cost},
                    (struct text){buffer_text(&call->keys).bytes + at->key_start, at->key_size});
        }
        if (evaluation->matched_rules.count || evaluation_lacks_memory(evaluation))
            return true;
    }
    return false;
}

static bool end_group(struct envoy_call *call, penstock_transaction *transaction)
{
    const struct evaluation *evaluation = &transaction->evaluation;
    const struct matched_rule *matched = evaluation->matched_rules.items;
    if (evaluation->forbidden)
        return fail(call, GRPC_RESOURCE_EXHAUSTED, forbidden_text(evaluation->forbidden));
    if (evaluation->status == PENSTOCK_INVALID)
        return fail(call, GRPC_INVALID_ARGUMENT, "two equal descriptors have different limits");
    if (evaluation->status != PENSTOCK_OK)
        return fail(call, GRPC_UNAVAILABLE, penstock_status_text(evaluation->status));
    for (struct descriptor_match *at = call->matches;
         at < call->matches + call->response.n_statuses; at++)
        if (at->group == call->group)
            write_status(at, evaluation, matched++);
    if (call->group != GROUP_REFUNDED && !is_over(call) &&
        evaluation->decision.verdict != PENSTOCK_ALLOW && is_refused(call, &(int64_t){0})) {
        call->response.overall_code = ENVOY(CODE__OVER_LIMIT);
        if (transaction->ruleset->refusal.body.bytes)
            add_refusal_body(call, transaction);
    }
    call->group++;
    return true;
}

static bool goes_on(void *context, penstock_transaction *transaction)
{
    return end_group(context, transaction) && begin_group(context, transaction);
}

static void finish(void *context, penstock_transaction *transaction)
{
    struct envoy_call *call = context;
    if (call->code == GRPC_OK && is_over(call))
        add_retry_after(call);
    else if (call->code == GRPC_OK && call->lacks_a_limit)
        fail(call, GRPC_RESOURCE_EXHAUSTED, "callers have named more distinct limits than fit");
    if (call->code == GRPC_OK)
        add_metadata(call);
    if (transaction)
        transaction_count_request(transaction, call->code != GRPC_OK ? EVALUATION_FAILED
                                               : is_over(call)       ? EVALUATION_REFUSED
                                                                     : EVALUATION_ALLOWED);
    call->task = NULL;
    call->on_done(call);
}

void envoy_call_start(struct envoy_call *call, struct connection *connection)
{
    struct worker *worker = connection->worker;
    struct task *task = call->task = task_new(connection, finish, call);
    penstock_transaction *transaction =
        task ? transaction_begin(worker->server->rules, task_wake, task) : NULL;
    call->response = (envoy_response)ENVOY(RATE_LIMIT_RESPONSE__INIT);
    call->response.overall_code = ENVOY(CODE__OK);
    if (!transaction)
        fail_for_memory(call);
    else if (!server_settings_of(transaction->ruleset)->envoy)
        fail(call, GRPC_UNIMPLEMENTED, "this server was started without --envoy-config");
    else if (check_request(call) &&
             match_all(call, server_settings_of(transaction->ruleset)->envoy, &worker->scratch) &&
             begin_group(call, transaction)) {
        task->goes_on = goes_on;
        task_run(task, transaction);
        return;
    }
    finish(call, call->code == GRPC_OK ? transaction : NULL);
    penstock_transaction_finish(transaction, NULL);
    if (task)
        task_cancel(task);
}

void envoy_call_free(struct envoy_call *call, bool is_connection_open)
{
    if (call->task && is_connection_open)
        task_cancel(call->task);
    arena_free(&call->arena);
    buffer_free(&call->keys);
    *call = (struct envoy_call){0};
}
