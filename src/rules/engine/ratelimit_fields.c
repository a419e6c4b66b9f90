/* All that is written here is numbers and names of rules, so nothing needs escaping. */
#include "rules/engine/answer.h"

#include <time.h>

#include "base/numbers.h"

static const struct matched_rule *rule_at(const struct evaluation *evaluation, size_t index)
{
    const struct matched_rule *matched = evaluation->matched_rules.items;
    while (matched->rule->shadow || index >= matched->first_result + matched->limit_count)
        matched++;
    return matched;
}

/* One of the enforced limits, as the client has it. */
static penstock_limit limit_at(const struct evaluation *evaluation, size_t index)
{
    const struct matched_rule *matched = rule_at(evaluation, index);
    return matched_limit(matched, index - matched->first_result);
}

/* The fields have only whole numbers, and no unit for money. */
static bool is_shown(const struct evaluation *evaluation, size_t index)
{
    const struct rule_limit *limit = evaluation->limits.items[index];
    return !limit->is_hidden && !limit->is_money &&
           (!evaluation->varies_counts || limit_at(evaluation, index).count != PENSTOCK_NO_LIMIT);
}

/* When a calendar window was decided, on the clock that it follows. That is the wall clock, even
 * if a local store's own was set wrongly. */
static int64_t calendar_time_ns(const struct ruleset *ruleset, const struct evaluation *evaluation,
                                size_t index)
{
    int64_t stores_ns = evaluation->results.items[index].time_ns;
    int64_t walls_ns = (int64_t)time(NULL) * PENSTOCK_SECOND;
    bool is_wrong =
        !ruleset->has_own_clock && llabs(stores_ns - walls_ns) > 5 * PENSTOCK_SECOND &&
        !penstock_store_is_remote(penstock_get_store(evaluation->limits.items[index]->limiter));
    return is_wrong ? walls_ns : stores_ns;
}

static uint64_t calendar_window_s(const struct ruleset *ruleset,
                                  const struct evaluation *evaluation, size_t index)
{
    penstock_limit limit = limit_at(evaluation, index);
    int64_t start_ns = 0, end_ns = 0;
    penstock_limit_window(&limit, 0, calendar_time_ns(ruleset, evaluation, index), &start_ns,
                          &end_ns);
    return whole_seconds(end_ns - start_ns);
}

/* With one plain limit, its prepared item is the whole value. Returns whether any limit is shown.
 */
static bool add_policy_field(struct answer_headers *headers, const struct ruleset *ruleset,
                             const struct evaluation *evaluation)
{
    const struct text name = TEXT("RateLimit-Policy");
    struct buffer *values = &headers->values;
    size_t start = values->size;
    for (size_t i = 0; i < evaluation->enforced_limits; i++) {
        const struct rule_limit *limit = evaluation->limits.items[i];
        if (!is_shown(evaluation, i))
            continue;
        if (evaluation->enforced_limits == 1 && !limit->limit.calendar &&
            !evaluation->varies_counts) {
            add_fixed_header(headers, name, limit->policy_item);
            return true;
        }
        if (values->size > start)
            buffer_add(values, TEXT(", "));
        if (evaluation->varies_counts && limit_at(evaluation, i).count != limit->limit.count)
            rule_limit_add_policy(values,
                                  &(struct rule_limit){limit_at(evaluation, i), limit->policy,
                                                       .is_cap = limit->is_cap});
        else
            buffer_add(values, limit->policy_item);
        if (limit->limit.calendar)
            buffer_add_number(values, calendar_window_s(ruleset, evaluation, i));
    }
    if (values->size > start)
        add_header(headers, name, start);
    return values->size > start;
}

/* The drafts of draft-ietf-httpapi-ratelimit-headers differ in the letters of two parameters. */
static void add_fields(struct answer_headers *headers, const struct ruleset *ruleset,
                       const struct evaluation *evaluation, char remaining, char seconds)
{
    if (!add_policy_field(headers, ruleset, evaluation))
        return;
    struct buffer *values = &headers->values;
    size_t start = values->size;
    for (size_t i = 0; i < evaluation->enforced_limits; i++) {
        const penstock_decision *result = &evaluation->results.items[i];
        const struct rule_limit *limit = evaluation->limits.items[i];
        char *at = buffer_reserve(values, sizeof ", \"\";r=;t=" + limit->policy.size +
                                              (size_t)2 * DECIMAL_SIZE_MAX);
        if (!at || !is_shown(evaluation, i))
            continue;
        at = write_text(at, values->size > start ? TEXT(", \"") : TEXT("\""));
        at = write_text(at, limit->policy);
        at = write_text(at, (struct text){(char[]){'"', ';', remaining, '='}, 4});
        at = write_decimal(at, result->remaining);
        at = write_text(at, (struct text){(char[]){';', seconds, '='}, 3});
        at = write_decimal(at, whole_seconds(result->next_ns));
        values->size = (size_t)(at - values->bytes);
    }
    add_header(headers, TEXT("RateLimit"), start);
}

void add_ratelimit_fields(struct answer_headers *headers, const struct ruleset *ruleset,
                          const struct evaluation *evaluation)
{
    switch (ruleset->ratelimit_headers) {
    case RATELIMIT_DRAFT_10:
        add_fields(headers, ruleset, evaluation, 'r', 't');
        break;
    case RATELIMIT_DRAFT_12:
        add_fields(headers, ruleset, evaluation, 'a', 'w');
        break;
    case RATELIMIT_NONE:
        break;
    }
}

/* These have room for one limit: the one with the least left. */
void add_x_ratelimit_fields(struct answer_headers *headers, const struct ruleset *ruleset,
                            const struct evaluation *evaluation)
{
    const penstock_decision *results = evaluation->results.items;
    size_t count = evaluation->enforced_limits, least = count;
    for (size_t i = 0; i < count; i++)
        if (is_shown(evaluation, i) &&
            (least == count || results[i].remaining < results[least].remaining))
            least = i;
    if (least == count)
        return;
    penstock_limit limit = limit_at(evaluation, least);
    int64_t time_ns =
        limit.calendar ? calendar_time_ns(ruleset, evaluation, least) : results[least].time_ns;
    add_number_header(headers, TEXT("X-RateLimit-Limit"), limit.count);
    add_number_header(headers, TEXT("X-RateLimit-Remaining"), results[least].remaining);
    add_number_header(headers, TEXT("X-RateLimit-Reset"),
                      whole_seconds(later_by(time_ns, results[least].reset_ns)));
}
