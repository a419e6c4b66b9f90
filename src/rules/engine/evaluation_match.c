/* Beginning an evaluation, and giving it its matched rules. */
#include "rules/engine/evaluation.h"

#include "base/numbers.h"
#include "rules/request/request.h"

void evaluation_begin(struct evaluation *evaluation, penstock_operation operation, bool may_hold)
{
    evaluation->operation = operation;
    evaluation->may_hold = may_hold;
    evaluation->charge_decides = evaluation->rechecks_ban = false;
    evaluation->ending = ENDING_BY_CALLER;
    evaluation->forbidden = NOT_FORBIDDEN;
    evaluation->lacks_customer = NULL;
    evaluation->customer = NO_CUSTOMER;
    evaluation->shed_by = NULL;
    evaluation->body_wanted_by = NULL;
    evaluation->is_preview = false;
    if (evaluation->call.is_measured) {
        usage_reader_free(evaluation->call.reader);
        evaluation->call = (struct measured_call){0};
    }
    evaluation->is_undone = false;
    evaluation->status = PENSTOCK_OK;
    evaluation->enforced_limits = evaluation->next_shadow = evaluation->next_ban = 0;
    evaluation->banning_limits = evaluation->next_reserved = 0;
    evaluation->has_shadows = evaluation->was_held = evaluation->shadow_peeked = false;
    evaluation->varies_counts = false;
    evaluation->phase = PHASE_START;
    array_clear(&evaluation->matched_rules);
    buffer_clear(&evaluation->keys);
    buffer_clear(&evaluation->values);
    array_clear(&evaluation->limits);
    array_clear(&evaluation->results);
}

void evaluation_begin_again(struct evaluation *evaluation)
{
    enum ending ending = evaluation->ending;
    evaluation_begin(evaluation, evaluation->operation, evaluation->may_hold);
    evaluation->ending = ending;
}

void evaluation_free(struct evaluation *evaluation)
{
    evaluation_cancel(evaluation);
    usage_reader_free(evaluation->call.reader);
    evaluation->call = (struct measured_call){0};
    array_free(&evaluation->matched_rules);
    buffer_free(&evaluation->keys);
    buffer_free(&evaluation->values);
    array_free(&evaluation->limits);
    array_free(&evaluation->results);
    buffer_free(&evaluation->scratch);
}

/* It is the real cause of whatever else the rule has found wrong. */
void evaluation_forbid_body(struct evaluation *evaluation, const struct rule *rule,
                            struct body_field trouble)
{
    evaluation->forbidden = FORBIDDEN_BODY;
    evaluation->forbidding_rule = rule;
    evaluation->trouble = trouble;
}

static void forbid(struct evaluation *evaluation, const struct rule *rule, enum forbidden reason)
{
    if (rule->shadow || evaluation_is_forbidden_outright(evaluation) ||
        evaluation->forbidden == reason)
        return;
    evaluation->forbidden = reason;
    evaluation->forbidding_rule = rule;
}

static bool learns_response(enum ending ending)
{
    return ending == ENDING_REPORTED || ending == ENDING_BY_TICKET;
}

/* Where no refund can follow, successful requests would add up to a ban. */
static uint16_t check_flags_of(const struct rule *rule, enum ending ending)
{
    if (!learns_response(ending))
        return ending == ENDING_UNKNOWN && rule->refund_on ? PENSTOCK_CHECK_NO_BAN : 0;
    return rule->count_on          ? PENSTOCK_CHECK_NO_SPEND
           : rule_may_refund(rule) ? PENSTOCK_CHECK_NO_BAN
                                   : 0;
}

/* A lease stays with the limits that it was taken under. */
static const struct plan *granted_or(const struct evaluation *evaluation, const struct rule *rule,
                                     const struct plan *plan, size_t key_start)
{
    struct grants_in_force *in_force = evaluation->grants;
    if (!in_force || !atomic_load_explicit(&in_force->grants, memory_order_relaxed) ||
        evaluation->operation == PENSTOCK_RELEASE || evaluation->operation == PENSTOCK_RENEW)
        return plan;
    uint64_t fingerprint =
        key_fingerprint(rule, text_from(buffer_text(&evaluation->keys), key_start));
    pthread_mutex_lock(&in_force->mutex);
    if (in_force->grants)
        plan = grants_apply(in_force->grants, rule, fingerprint, plan);
    pthread_mutex_unlock(&in_force->mutex);
    return plan;
}

struct matched_rule *evaluation_add(struct evaluation *evaluation, const struct rule *rule,
                                    const struct plan *plan, size_t key_start)
{
    const struct plan *usual_plan = plan;
    if (rule->plan_count > 1)
        plan = granted_or(evaluation, rule, plan, key_start);
    size_t count = plan->count - (plan->has_cap &&
                                  (evaluation->is_preview || evaluation->ending == ENDING_UNKNOWN ||
                                   evaluation->ending == ENDING_BY_TICKET));
    evaluation->has_shadows |= rule->shadow;
    evaluation->varies_counts |= rule->varies_counts;
    if (rule->is_billed && evaluation->keys.size - key_start > PENSTOCK_METER_KEY_MAX)
        forbid(evaluation, rule, FORBIDDEN_LONG_KEY);
    for (size_t i = 0; !rule->shadow && i < count; i++, evaluation->enforced_limits++)
        array_add(&evaluation->limits, &plan->limits[i]);
    if (evaluation->enforced_limits > PENSTOCK_GROUP_MAX)
        forbid(evaluation, rule, FORBIDDEN_TOO_MANY_LIMITS);
    if (!array_reserve(&evaluation->matched_rules, 1))
        return NULL;
    struct matched_rule *matched =
        &evaluation->matched_rules.items[evaluation->matched_rules.count++];
    *matched = (struct matched_rule){.rule = rule,
                                     .plan = plan,
                                     .usual_plan = usual_plan,
                                     .key_start = key_start,
                                     .key_size = evaluation->keys.size - key_start,
                                     .limit_count = count,
                                     .wait_ns = rule->wait_ns,
                                     .priority = PRIORITY_NORMAL,
                                     .cost = rule->cost,
                                     .check_flags = check_flags_of(rule, evaluation->ending),
                                     .defers_bans = learns_response(evaluation->ending) &&
                                                    rule_may_refund(rule)};
    return matched;
}

struct matched_rule *evaluation_add_on_terms(struct evaluation *evaluation, const struct rule *rule,
                                             const struct terms *terms, size_t key_start)
{
    struct matched_rule *matched = evaluation_add(evaluation, rule, terms->plan, key_start);
    if (matched) {
        matched->cost = terms->cost;
        matched->billing_day = terms->billing_day;
        if (matched->plan == terms->plan)
            matched->own_limit = terms->own_limit;
        matched->unknown_plan_start = (uint32_t)terms->unknown_plan_start;
        matched->unknown_plan_size = (uint16_t)terms->unknown_plan_size;
        matched->unreadable = terms->unreadable;
        matched->is_protected = terms->is_protected;
        matched->has_two_costs = terms->has_two_costs;
        if (terms->measure)
            matched_measure(evaluation, matched, terms);
    }
    if (terms->has_wrong_cost)
        forbid(evaluation, rule, FORBIDDEN_WRONG_COST);
    return matched;
}

struct matched_rule *evaluation_add_key(struct evaluation *evaluation, const struct rule *rule,
                                        const struct terms *terms, struct text key)
{
    size_t key_start = evaluation->keys.size;
    buffer_add(&evaluation->keys, key);
    return evaluation_add_on_terms(evaluation, rule, terms, key_start);
}

/* If guessing a customer's key got a 403 without being counted, it would be free. */
static void deny_for_missing_key(struct evaluation *evaluation, const struct rule *rule)
{
    if (!rule_has_part(rule, SOURCE_CUSTOMER))
        forbid(evaluation, rule, FORBIDDEN_NO_KEY);
    else if (!rule->shadow && !evaluation->lacks_customer)
        evaluation->lacks_customer = rule;
}

__attribute__((always_inline)) static inline void
add_rule(struct evaluation *evaluation, const struct rule *rule, struct prepared_request *prepared)
{
    size_t key_start = evaluation->keys.size;
    const struct plan *plan;
    enum value_result result = key_from_request(rule, prepared, &evaluation->keys, &plan);
    bool is_protected = (plan != rule->plans || prepared->ruleset->customers) &&
                        result == VALUE_FOUND &&
                        request_key_is_protected(rule, plan, prepared, &evaluation->keys);
    if (result == VALUE_MISSING && rule->if_missing == MISSING_BY_ADDRESS) {
        source_read_client(prepared, &evaluation->keys);
        result = VALUE_FOUND;
    }
    if (result == VALUE_FOUND && rule_has_terms(rule)) {
        struct terms terms = terms_of(rule, plan, prepared, &evaluation->values);
        terms.is_protected = is_protected;
        evaluation_add_on_terms(evaluation, rule, &terms, key_start);
    } else if (result == VALUE_FOUND) {
        struct matched_rule *matched = evaluation_add(evaluation, rule, plan, key_start);
        if (matched)
            matched->is_protected = is_protected;
    } else if (result == VALUE_AMBIGUOUS) {
        forbid(evaluation, rule, FORBIDDEN_TWO_KEYS);
    } else if (prepared->names_two_customers && rule_has_part(rule, SOURCE_CUSTOMER)) {
        forbid(evaluation, rule, FORBIDDEN_TWO_CUSTOMERS);
    } else if (rule->if_missing == MISSING_DENY) {
        deny_for_missing_key(evaluation, rule);
    }
    if (result != VALUE_FOUND || !rule_has_auto(rule) || evaluation->matched_rules.failed)
        return;
    struct matched_rule *matched =
        &evaluation->matched_rules.items[evaluation->matched_rules.count - 1];
    if (matched->plan->priorities.count)
        matched->priority =
            priority_of(matched->plan, prepared, &evaluation->values, &matched->unreadable);
}

/* What the parts of its key that need no body have to say. */
static enum value_result read_key_without_body(struct evaluation *evaluation,
                                               const struct rule *rule,
                                               struct prepared_request *prepared)
{
    enum value_result worst = VALUE_FOUND;
    size_t start = evaluation->keys.size;
    for (size_t i = 0; i < rule->key_parts; i++, evaluation->keys.size = start)
        if (!source_is_of_body(&rule->key[i]))
            worst = (enum value_result)max_u64(
                worst, source_read(&rule->key[i], prepared, false, &evaluation->keys));
    return worst;
}

/* So that a quota which is spent exactly refuses before the body is read. */
static bool is_sure_to_cost(const struct rule *rule, const struct prepared_request *prepared)
{
    const struct header *length = request_header(prepared->request, TEXT("Content-Length"));
    const struct choice *cost = rule->costs.items;
    uint64_t size;
    return length && text_to_u64(length->value, &size) && size && rule->is_measured &&
           cost->measure && match_is_empty(&cost->match) &&
           !(cost->measure == MEASURE_PRICE && prepared->ruleset->has_free_model);
}

/* For a rule that needs the body. `is_sure` says that it applies whatever is in there. */
static void await_body(struct evaluation *evaluation, const struct rule *rule, bool is_sure,
                       struct prepared_request *prepared)
{
    enum value_result result = read_key_without_body(evaluation, rule, prepared);
    size_t count = evaluation->matched_rules.count;
    if (result == VALUE_MISSING && rule->if_missing == MISSING_SKIP)
        return;
    if (is_sure && result == VALUE_AMBIGUOUS) {
        forbid(evaluation, rule, FORBIDDEN_TWO_KEYS);
    } else if (is_sure && result == VALUE_MISSING && rule->if_missing == MISSING_DENY) {
        deny_for_missing_key(evaluation, rule);
    } else if (prepared->request->body_access == BODY_IS_WITHHELD) {
        if (!rule->shadow)
            evaluation_forbid_body(evaluation, rule,
                                   (struct body_field){.problem = BODY_NOT_PASSED});
    } else if (!evaluation->body_wanted_by || evaluation->body_wanted_by->shadow) {
        evaluation->body_wanted_by = rule;
    }
    if (!evaluation->is_preview || !is_sure || rule_has_part_that(rule, source_is_of_body) ||
        rule->shadow || (rule->plan_source && source_is_of_body(rule->plan_source)) ||
        (rule->limit_from && source_is_of_body(rule->limit_from)))
        return;
    add_rule(evaluation, rule, prepared);
    if (evaluation->matched_rules.count > count)
        evaluation->matched_rules.items[count].cost = is_sure_to_cost(rule, prepared);
}

/* A request with no body calls no model. */
static bool counts_nothing(const struct rule *rule, const struct body *body)
{
    return body && !body_size(body) && rule_has_part(rule, SOURCE_MODEL);
}

/* For a file that reads bodies. `may_be_exempt` says that its own `unless` depends on this one. */
__attribute__((noinline)) static void try_rule_with_bodies(struct evaluation *evaluation,
                                                           const struct rule *rule,
                                                           bool may_be_exempt,
                                                           struct prepared_request *prepared)
{
    const struct request *request = prepared->request;
    prepared->lacks_body = false;
    prepared->trouble.problem = BODY_IS_FINE;
    bool matches = rule_matches(rule, prepared), is_sure = !prepared->lacks_body && !may_be_exempt;
    if (!request->body && (rule->reads_body || may_be_exempt)) {
        if ((matches || prepared->lacks_body) && request->body_access != BODY_IS_ELSEWHERE)
            await_body(evaluation, rule, is_sure, prepared);
    } else if (matches && !(evaluation->is_preview && rule->shadow) &&
               !counts_nothing(rule, request->body)) {
        add_rule(evaluation, rule, prepared);
    }
    if (prepared->trouble.problem && !rule->shadow)
        evaluation_forbid_body(evaluation, rule, prepared->trouble);
}

static void add_matching_rules(struct evaluation *evaluation, const struct ruleset *ruleset,
                               struct prepared_request *prepared)
{
    struct rule_mask candidates;
    bool may_be_exempt =
        prepared->lacks_body && prepared->request->body_access != BODY_IS_ELSEWHERE;
    path_index_search(ruleset, prepared, &candidates);
    for (size_t w = 0; w < rule_mask_words(ruleset); w++) {
        uint64_t left_out = evaluation->left_out ? evaluation->left_out->words[w] : 0;
        for (uint64_t word = candidates.words[w] & ~left_out;
             word && !evaluation_is_forbidden_outright(evaluation); word &= word - 1) {
            const struct rule *rule = &ruleset->rules[w * 64 + (size_t)__builtin_ctzll(word)];
            if (prepared->has_too_many_methods)
                forbid(evaluation, rule, FORBIDDEN_TOO_MANY_METHODS);
            else if (rule->count_on && evaluation->ending == ENDING_UNKNOWN)
                continue;
            else if (ruleset->reads_bodies)
                try_rule_with_bodies(evaluation, rule, may_be_exempt, prepared);
            else if (rule_matches(rule, prepared))
                add_rule(evaluation, rule, prepared);
        }
    }
}

static void add_route_rule(struct evaluation *evaluation, const struct ruleset *ruleset,
                           struct prepared_request *prepared)
{
    uint64_t first = ruleset->base ? ruleset->base->rule_count : ruleset->rule_count;
    uint64_t number = prepared->request->route->number, index = first + number - 1;
    if (!number || number > ruleset->rule_count - first)
        evaluation->status = PENSTOCK_INVALID;
    else if (!evaluation->left_out || !(evaluation->left_out->words[index / 64] >> index % 64 & 1))
        add_rule(evaluation, &ruleset->rules[index], prepared);
}

/* The app can ask for the customer even if no rule has. */
static void note_customer(struct evaluation *evaluation, struct prepared_request *prepared)
{
    if (request_has_customer(prepared, &evaluation->values))
        evaluation->customer = prepared->customer;
    bool forbids = prepared->names_two_customers && !evaluation->is_preview;
    for (size_t i = 0; forbids && i < evaluation->matched_rules.count; i++)
        forbid(evaluation, evaluation->matched_rules.items[i].rule, FORBIDDEN_TWO_CUSTOMERS);
}

static void add_request(struct evaluation *evaluation, const struct ruleset *ruleset,
                        const struct request *request)
{
    struct prepared_request prepared;
    if (!prepare_request(&prepared, ruleset, request, &evaluation->scratch)) {
        evaluation->status = PENSTOCK_NO_MEMORY;
        return;
    }
    if (prepared.has_too_many_methods || !is_exempt(&ruleset->unless, &prepared))
        (request->route ? add_route_rule : add_matching_rules)(evaluation, ruleset, &prepared);
    if (ruleset->customers)
        note_customer(evaluation, &prepared);
    prepared_request_free(&prepared);
}

void evaluation_add_request(struct evaluation *evaluation, const struct ruleset *ruleset,
                            const struct request *request)
{
    add_request(evaluation, ruleset, request);
    if (!evaluation->body_wanted_by || evaluation_is_forbidden_outright(evaluation) ||
        evaluation->lacks_customer)
        return;
    evaluation_begin_again(evaluation);
    evaluation->is_preview = true;
    add_request(evaluation, ruleset, request);
    for (size_t i = 0; i < evaluation->matched_rules.count; i++) {
        struct matched_rule *matched = &evaluation->matched_rules.items[i];
        matched->check_flags |= PENSTOCK_CHECK_NO_SPEND;
        matched->check_flags |= matched->wait_ns ? PENSTOCK_CHECK_NO_BAN : 0;
        matched->defers_bans &= !matched->wait_ns;
    }
}

bool evaluation_asks_for_body(const struct evaluation *evaluation)
{
    enum evaluation_result result = evaluation_result(evaluation);
    for (size_t i = 0; result == EVALUATION_REFUSED && i < evaluation->matched_rules.count; i++) {
        const struct matched_rule *matched = &evaluation->matched_rules.items[i];
        if (matched->decision.verdict != PENSTOCK_ALLOW &&
            (!matched->wait_ns || matched->decision.flags & PENSTOCK_FLAG_BANNED))
            return false;
    }
    return result == EVALUATION_ALLOWED || result == EVALUATION_REFUSED;
}

void evaluation_describe_forbidden(const struct evaluation *evaluation, struct buffer *out)
{
    struct body_field trouble = evaluation->trouble;
    bool is_of_body = evaluation->forbidden == FORBIDDEN_BODY;
    if (is_of_body && trouble.path.size)
        buffer_printf(out, "the field %.*s ", (int)trouble.path.size, trouble.path.bytes);
    buffer_add(out, text_of(is_of_body ? body_problem_text(trouble.problem)
                                       : forbidden_text(evaluation->forbidden)));
}

const char *forbidden_text(enum forbidden forbidden)
{
    static const char *const texts[] = {
        [NOT_FORBIDDEN] = "",
        [FORBIDDEN_NO_KEY] = "the request lacks the key that it is counted by",
        [FORBIDDEN_TWO_KEYS] =
            "the request has two different values for the key that it is counted by",
        [FORBIDDEN_TWO_CUSTOMERS] = "the request has the keys of two different customers",
        [FORBIDDEN_TOO_MANY_LIMITS] = "more than 64 limits apply to the request",
        [FORBIDDEN_TOO_MANY_METHODS] = "the request asks for more than 8 other methods",
        [FORBIDDEN_WRONG_COST] = "the cost that the request gives is negative, or is no number",
        [FORBIDDEN_LONG_KEY] = "the key that the request is metered by is longer than 100 bytes",
        [FORBIDDEN_BODY] = "the request's body cannot be read",
    };
    return texts[forbidden];
}
