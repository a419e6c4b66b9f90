/* A client's own limit, as data. It can only change the amount of a limit that its plan has. */
#include "rules/request/request.h"

#define COUNT_MAX UINT64_C(1000000000000)
#define WINDOW_COUNT_MAX UINT64_C(50000000000000)

/* What the text leaves out, such as a zone, is the plan's. `given` has a count of 1. */
static bool differs_only_in_amount(const penstock_limit *given, const penstock_limit *limit)
{
    bool is_cap = limit->algorithm == PENSTOCK_CONCURRENT;
    return (given->algorithm == limit->algorithm ||
            (given->algorithm == PENSTOCK_TOKEN_BUCKET && !is_cap)) &&
           (given->period_ns == limit->period_ns || is_cap) &&
           (given->calendar == limit->calendar || limit->calendar == PENSTOCK_CALENDAR_DAY) &&
           (!given->zone || given->zone == limit->zone) &&
           (!given->billing_day || given->billing_day == limit->billing_day) &&
           (!given->ban_ns ||
            (given->ban_ns == limit->ban_ns && given->ban_max_ns == limit->ban_max_ns)) &&
           (given->capacity == 1 || given->capacity == limit->capacity);
}

/* `rest` is what follows the amount. Without it, that is for the plan's quota or its only limit. */
static const struct rule_limit *limit_meant(const struct plan *plan, struct text rest)
{
    if (!text_trim(rest).size)
        return plan->count == 1 ? plan->limits : plan_longest_quota(plan);
    char text[2 * PENSTOCK_LIMIT_TEXT_SIZE] = "1";
    penstock_limit given;
    if (rest.size + 2 > sizeof text || text_has(rest, '\0'))
        return NULL;
    write_text(text + 1, rest);
    const struct rule_limit *meant = NULL;
    size_t count = penstock_limit_parse(text, &given, NULL) == PENSTOCK_OK && given.count == 1
                       ? plan->count
                       : 0;
    for (size_t i = 0; i < count; i++)
        if (differs_only_in_amount(&given, &plan->limits[i].limit) &&
            (!meant || given.algorithm == plan->limits[i].limit.algorithm))
            meant = &plan->limits[i];
    return meant;
}

const char *own_limit_read(const struct rule *rule, const struct plan *plan, struct text text,
                           struct own_limit *own)
{
    bool is_unlimited = text_equal_nocase(text, TEXT("unlimited"));
    struct text rest = is_unlimited ? TEXT("") : text, amount = amount_cut(&rest),
                code = currency_cut(&rest);
    if (is_unlimited && plan->is_unlimited)
        return NULL;
    if (!is_unlimited && !amount.size)
        return "does not start with an amount";
    if (code.size && !text_equal_nocase(code, text_of(rule->currency)))
        return rule->currency ? "is in another currency than the rule"
                              : "has a currency, and the rule has none";
    const struct rule_limit *meant = limit_meant(plan, rest);
    if (!meant)
        return "is none of the plan's limits with another amount";
    bool is_window = meant->limit.algorithm == PENSTOCK_FIXED_WINDOW,
         is_money = rule->currency && !meant->is_cap;
    uint64_t count = PENSTOCK_NO_LIMIT;
    if (is_unlimited && !limit_follows_calendar(&meant->limit))
        return "can lift only a quota; give an amount";
    if (!is_money && amount.size >= 5 && amount.size <= 7 && amount.bytes[amount.size - 4] == '.')
        return "may have a point between its thousands; leave that out";
    unsigned decimals = is_money ? AMOUNT_DECIMALS : 0;
    if (!is_unlimited && decimal_parse(amount, decimals, &count) &&
        count > (is_window ? WINDOW_COUNT_MAX : COUNT_MAX))
        return "is too large";
    if (!is_unlimited && !decimal_parse_exactly(amount, decimals, &count))
        return is_money ? "is no amount with up to 6 decimals" : "is no whole number";
    *own = (struct own_limit){count, (uint64_t)(meant - plan->limits) + 1};
    return NULL;
}
