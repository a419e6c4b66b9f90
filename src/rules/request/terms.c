#include "rules/request/request.h"

#include "base/date.h"
#include "base/numbers.h"

static const struct billing_day unreadable = {.form = BILLING_DAY_UNREADABLE};

static struct billing_day day_of_date(uint64_t year, uint64_t month, uint64_t day)
{
    bool exists = month >= 1 && month <= 12 && day >= 1 &&
                  day <= (uint64_t)days_in_month((int)year, (int)month);
    return exists ? (struct billing_day){BILLING_DAY_DATE, (uint16_t)day} : unreadable;
}

/* Its size tells a day from 20260315, and from a Unix time in seconds or in finer units. A column
 * of numbers that has gaps is often exported as 15.0. */
static struct billing_day day_of_number(uint64_t number, bool is_whole, const struct zone *zone)
{
    const uint64_t year_1973_s = 100000000, year_2286_s = 10000000000;
    if (is_whole && number >= 1 && number <= 31)
        return (struct billing_day){BILLING_DAY_NUMBER, (uint16_t)number};
    if (is_whole && decimal_size(number) == strlen("20260315"))
        return day_of_date(number / 10000, number / 100 % 100, number % 100);
    while (number >= year_2286_s)
        number /= 1000;
    if (number < year_1973_s)
        return unreadable;
    int64_t local_s = (int64_t)number + pk_zone_offset_at(zone, (int64_t)number).offset_s;
    return (struct billing_day){BILLING_DAY_DATE, (uint16_t)date_of(day_number_at(local_s)).day};
}

/* Whoever writes dots puts the day first. */
static struct billing_day day_before_year(uint64_t first, uint64_t second, uint64_t year,
                                          bool has_dots)
{
    struct billing_day day_first = day_of_date(year, second, first);
    struct billing_day month_first = has_dots ? unreadable : day_of_date(year, first, second);
    if (day_first.day && month_first.day && first != second)
        return (struct billing_day){.form = BILLING_DAY_AMBIGUOUS};
    return day_first.day ? day_first : month_first;
}

struct billing_day billing_day_read(struct text text, const struct zone *zone)
{
    uint64_t first, second = 0, third;
    struct text first_digits = text_cut_digits(&text);
    bool has_dot = text_starts_with(text, TEXT("."));
    if (!text_to_u64(first_digits, &first))
        return unreadable;
    if (text_cut_one_of(&text, "./-"))
        text_to_u64(text_cut_digits(&text), &second);
    if (!text.size)
        return has_dot || !second ? day_of_number(first, !second, zone) : unreadable;
    struct text third_digits = text_cut_one_of(&text, "./-") ? text_cut_digits(&text) : TEXT("");
    if (!text_to_u64(third_digits, &third) || (text.size && !text_cut_one_of(&text, " T,")))
        return unreadable;
    if (first_digits.size == 4)
        return day_of_date(first, second, third);
    return third_digits.size == 4 ? day_before_year(first, second, third, has_dot) : unreadable;
}

struct reader {
    const struct rule *rule;
    struct prepared_request *prepared;
    struct buffer *values;
    struct terms terms;
};

/* The value lasts until `values` next changes. It is empty unless the result is VALUE_FOUND. */
static enum value_result read_value(const struct reader *reader, const struct value_source *source,
                                    struct text *value)
{
    size_t start = reader->values->size;
    enum value_result result = source_read(source, reader->prepared, false, reader->values);
    *value =
        result == VALUE_FOUND ? text_trim(text_from(buffer_text(reader->values), start)) : TEXT("");
    reader->values->size = start;
    return result;
}

/* A number that is too large to read must not come cheap. Nor must two values that differ, of which
 * the backend may read either. */
static uint64_t cost_from(struct reader *reader, const struct value_source *source)
{
    struct text value;
    uint64_t cost;
    if (read_value(reader, source, &value) == VALUE_AMBIGUOUS) {
        reader->terms.has_two_costs = true;
        return COST_MAX;
    }
    if (rule_cost_parse(reader->rule, value, &cost))
        return min_u64(cost, COST_MAX);
    if (value.size) {
        reader->terms.unreadable = source;
        reader->terms.has_wrong_cost |= source_comes_from_client(source);
    }
    return rule_unit(reader->rule);
}

/* A request with no body costs no tokens. A caller that names a key has no request to measure. */
static uint64_t cost_by_measure(struct reader *reader, enum measure measure)
{
    struct terms *terms = &reader->terms;
    if (!terms->measure &&
        request_call(reader->prepared, measure == MEASURE_PRICE, &terms->call) == VALUE_FOUND)
        terms->measure = measure;
    return reader->prepared->request->body_access == BODY_IS_ELSEWHERE;
}

static uint64_t cost_for_reading(struct reader *reader, struct text method,
                                 enum path_reading reading)
{
    for (size_t i = 0; i < reader->rule->costs.count; i++) {
        const struct choice *choice = &reader->rule->costs.items[i];
        if (match_fits_reading(&choice->match, method, reading, reader->prepared))
            return choice->measure  ? cost_by_measure(reader, choice->measure)
                   : choice->source ? cost_from(reader, choice->source)
                                    : choice->value;
    }
    return rule_unit(reader->rule);
}

/* A backend may read the path in any of three ways, and may act on any of the request's methods.
 * So the highest cost counts. */
static uint64_t cost_of(struct reader *reader)
{
    if (!reader->rule->costs.count)
        return reader->rule->cost;
    uint64_t cost = 0;
    struct text method = reader->prepared->request->method;
    struct text others = reader->prepared->override_methods;
    do {
        for (enum path_reading reading = PATH_AS_SENT; reading <= PATH_RESOLVED; reading++)
            cost = max_u64(cost, cost_for_reading(reader, method, reading));
        method = text_cut(&others, ',');
    } while (method.size);
    return cost;
}

const char *const priority_names[PRIORITIES] = {
    [PRIORITY_LOW] = "low", [PRIORITY_NORMAL] = "normal", [PRIORITY_HIGH] = "high"};

enum priority priority_named(struct text name)
{
    enum priority priority = 0;
    while (priority < PRIORITIES && !text_equal_nocase(name, text_of(priority_names[priority])))
        priority++;
    return priority;
}

static enum priority priority_for_reading(struct reader *reader, struct text method,
                                          enum path_reading reading)
{
    struct choices choices = reader->terms.plan->priorities;
    for (size_t i = 0; i < choices.count; i++) {
        const struct choice *choice = &choices.items[i];
        struct text value;
        if (!match_fits_reading(&choice->match, method, reading, reader->prepared))
            continue;
        if (!choice->source)
            return (enum priority)choice->value;
        bool is_ambiguous = read_value(reader, choice->source, &value) == VALUE_AMBIGUOUS;
        if (priority_named(value) < PRIORITIES)
            return priority_named(value);
        reader->terms.unreadable = value.size || is_ambiguous ? choice->source : NULL;
        break;
    }
    return PRIORITY_NORMAL;
}

/* As with a cost, the reading that is worst for the client counts. */
enum priority priority_of(const struct plan *plan, struct prepared_request *prepared,
                          struct buffer *values, const struct value_source **unknown)
{
    struct reader reader = {NULL, prepared, values, {.plan = plan}};
    enum priority priority = PRIORITY_HIGH;
    struct text method = prepared->request->method, others = prepared->override_methods;
    do {
        for (enum path_reading reading = PATH_AS_SENT; reading <= PATH_RESOLVED; reading++)
            priority =
                (enum priority)min_u64(priority, priority_for_reading(&reader, method, reading));
        method = text_cut(&others, ',');
    } while (method.size);
    *unknown = reader.terms.unreadable ? reader.terms.unreadable : *unknown;
    return priority;
}

static void read_billing_day(struct reader *reader)
{
    const struct rule *rule = reader->rule;
    struct text value;
    bool is_ambiguous = read_value(reader, rule->billing_day, &value) == VALUE_AMBIGUOUS;
    reader->terms.billing_day = billing_day_read(value, rule->billing_zone).day;
    if (is_ambiguous || (value.size && !reader->terms.billing_day))
        reader->terms.unreadable = rule->billing_day;
}

static void read_plan(struct reader *reader)
{
    struct terms *terms = &reader->terms;
    struct text name;
    if (read_value(reader, reader->rule->plan_source, &name) == VALUE_AMBIGUOUS)
        terms->unreadable = reader->rule->plan_source;
    const struct plan *plan = rule_find_plan(reader->rule, name);
    if (plan) {
        terms->plan = plan;
    } else if (name.size) {
        terms->unknown_plan_start = (size_t)(name.bytes - reader->values->bytes);
        terms->unknown_plan_size = min_u64(name.size, PLAN_SHOWN_MAX_BYTES);
        reader->values->size = terms->unknown_plan_start + terms->unknown_plan_size;
    }
}

static void read_own_limit(struct reader *reader)
{
    const struct rule *rule = reader->rule;
    struct text value;
    if (read_value(reader, rule->limit_from, &value) == VALUE_AMBIGUOUS ||
        (value.size && own_limit_read(rule, reader->terms.plan, value, &reader->terms.own_limit)))
        reader->terms.unreadable = rule->limit_from;
}

struct terms terms_of(const struct rule *rule, const struct plan *listed,
                      struct prepared_request *prepared, struct buffer *values)
{
    struct reader reader = {rule, prepared, values, {.plan = listed}};
    reader.terms.cost = cost_of(&reader);
    if (rule->billing_day)
        read_billing_day(&reader);
    if (rule->plan_source && listed == rule->plans)
        read_plan(&reader);
    if (rule->limit_from)
        read_own_limit(&reader);
    return reader.terms;
}

void describe_unreadable(const struct rule *rule, const struct value_source *source,
                         struct buffer *out)
{
    buffer_printf(out, "its %s, the ", source->field);
    source_describe(source, out);
    buffer_add(
        out,
        source == rule->plan_source ? TEXT(", was sent twice, so the rule's own limit applies")
        : source == rule->limit_from
            ? TEXT(", is not one of the plan's limits with another amount, so the plan's applies")
        : source == rule->billing_day
            ? TEXT(", is not one day or date, so the limit's own day applies")
        : strcmp(source->field, "priority") == 0
            ? TEXT(", is not one of high, normal and low, so it is normal")
        : source == rule->final_cost
            ? TEXT(", is negative, too large or no number, so the first cost stands")
            : TEXT(", is negative or no number, so the cost is 1"));
}
