/* Reading a bill's rows from the rules' meters. */
#include "billing/billing.h"

#include "base/error.h"
#include "base/timestamp.h"

enum {
    EARLIER_PERIODS = 13
};

struct reader {
    struct bill *bill;
    const struct ruleset *ruleset;
    const struct bill_query *query;
    bool wants_previous, has_date;
    bool knows_key; /* some rule has a meter for it */
    struct buffer key, customer;

    /* Of the rule that is being read. */
    const struct rule *rule;
    const char *name;
    int64_t time_ns;
};

void bill_free(struct bill *bill)
{
    array_free(&bill->rows);
    arena_free(&bill->texts);
    *bill = (struct bill){0};
}

int bill_row_compare(const void *a, const void *b)
{
    const struct bill_row *first = a, *second = b;
    int order = first->rule == second->rule ? 0 : strcmp(first->rule, second->rule);
    order = order ? order : strcmp(first->customer, second->customer);
    order = order ? order : compare_u64((uint64_t)first->to_ns, (uint64_t)second->to_ns);
    return order ? order : compare_u64(first->id, second->id);
}

static const char *keep_text(struct bill *bill, struct text text)
{
    char *copy = arena_allocate(&bill->texts, text.size + 1);
    bill->rows.failed |= !copy;
    if (copy)
        *write_text(copy, text) = '\0';
    return copy;
}

static void add_row(struct reader *reader, struct text key, const penstock_period *period,
                    uint64_t over)
{
    struct buffer *text = &reader->customer;
    buffer_clear(text);
    metered_key_describe(reader->rule, key, text);
    size_t size = text->size;
    if (buffer_reserve(text, 4 * size)) /* so that the source does not move */
        buffer_add_printable(text, (struct text){text->bytes, size});
    reader->bill->rows.failed |= text->failed;
    struct bill_row row = {reader->name,
                           keep_text(reader->bill, text_from(buffer_text(text), size)),
                           period->start_ns,
                           period->end_ns,
                           siphash((struct hash_key){0}, key.size ? key.bytes : "", key.size) +
                               period->kind,
                           period->used,
                           period->limit,
                           .over = over};
    row.is_money = period_kind_currency(period->kind, row.unit);
    array_add(&reader->bill->rows, row);
}

/* ---- Periods --------------------------------------------------------------------------------- */

/* A period is the previous one for as long as the next was to last. So if a change of billing day
 * makes that one short, a run once a month still gets each of them once. */
static bool is_wanted(const struct reader *reader, const penstock_period *period)
{
    return reader->wants_previous
               ? period->end_ns <= reader->time_ns && reader->time_ns < period->next_end_ns
               : period->start_ns <= reader->time_ns && reader->time_ns < period->end_ns;
}

static bool fail_for_period(const struct reader *reader, const char *cause, penstock_error *error)
{
    struct text period = reader->query->period;
    return pk_fail(error, PENSTOCK_INVALID, "the period %s %s",
                   pk_quote_part(period.bytes, period.size).text, cause);
}

static int64_t oldest_kept_ns(const struct rule *rule, int64_t now_ns)
{
    int64_t oldest_ns = now_ns;
    for (size_t i = 0; i < rule->plan_count; i++) {
        int64_t start_ns = now_ns + 1;
        for (int n = 0; n <= EARLIER_PERIODS + !!rule->billing_day && start_ns; n++)
            start_ns = quota_period_at(&rule->plans[i].metered->limit, start_ns - 1).start_ns;
        oldest_ns = min_i64(oldest_ns, start_ns);
    }
    return oldest_ns;
}

/* A date is the rule's own, and so stands for its first instant in the rule's zone. */
static bool read_date(struct reader *reader, penstock_error *error)
{
    const struct zone *zone = zone_with_name(reader->rule->plans->metered->limit.zone);
    struct text rest = reader->query->period;
    bool is_day = rest.size == strlen("2026-12-31");
    char noon[] = "2026-12-31T12:00:00";
    if (is_day) {
        write_text(noon, rest);
        rest = text_of(noon);
    }
    if (!timestamp_take_iso(&rest, zone, &reader->time_ns) || rest.size)
        return fail_for_period(
            reader, "is unknown; write current, previous, or a date such as 2026-11-30", error);
    penstock_limit day = {
        PENSTOCK_FIXED_WINDOW,           1, DAY_NS, 1, .calendar = PENSTOCK_CALENDAR_DAY,
        .zone = zone ? zone->name : NULL};
    reader->time_ns = is_day ? quota_period_at(&day, reader->time_ns).start_ns : reader->time_ns;
    if (reader->time_ns > reader->query->now_ns)
        return fail_for_period(reader, "is in the future", error);
    return reader->time_ns >= oldest_kept_ns(reader->rule, reader->query->now_ns) ||
           pk_fail(error, PENSTOCK_INVALID,
                   "the period %s is no longer kept; rule %s keeps the current one and the %d "
                   "before it",
                   pk_quote_part(reader->query->period.bytes, reader->query->period.size).text,
                   reader->rule->name, EARLIER_PERIODS);
}

/* ---- Keys ------------------------------------------------------------------------------------ */

/* Fewer parts than the key has are its first ones, except that one alone is the customer's. */
static bool has_parts(const struct rule *rule, struct text key, struct texts wanted)
{
    bool wants_customer = wanted.count == 1 && rule_has_part(rule, SOURCE_CUSTOMER);
    size_t found = 0;
    for (size_t i = 0; key.size && i < rule->key_parts && found < wanted.count; i++) {
        struct text part;
        key_cut_part(rule, &key, &part);
        if (wants_customer && rule->key[i].kind != SOURCE_CUSTOMER)
            continue;
        if (!(rule->ignore_case ? text_equal_nocase : text_equal)(part, wanted.items[found++]))
            return false;
    }
    return found == wanted.count;
}

static void read_account(void *context, const penstock_account *account)
{
    struct reader *reader = context;
    struct text key = {account->key.bytes, account->key.size};
    if (!reader->key.size && !has_parts(reader->rule, key, reader->query->key))
        return;
    reader->knows_key = true;
    for (const penstock_period *period = account->periods;
         period < account->periods + account->period_count; period++)
        if (period->used && !(period->kind & KIND_ANNEX) && is_wanted(reader, period))
            add_row(reader, key, period, account_overage(account, period));
}

static bool is_customer(const struct ruleset *ruleset, struct text id)
{
    return ruleset->customers && customers_find_id(ruleset->customers, id) != NO_CUSTOMER;
}

/* A customer of the file who has used nothing gets a row that says so. */
static void add_empty_row(struct reader *reader, const struct terms *terms)
{
    struct matched_rule matched = {reader->rule, terms->plan, .billing_day = terms->billing_day,
                                   .own_limit = terms->own_limit};
    penstock_limit quota =
        matched_limit(&matched, (size_t)(terms->plan->metered - terms->plan->limits));
    penstock_period period = quota_period_at(&quota, reader->time_ns);
    if (reader->wants_previous)
        period = quota_period_at(&quota, period.start_ns - 1);
    reader->knows_key = true;
    period.kind = period_kind_of(reader->rule, &quota);
    add_row(reader, buffer_text(&reader->key), &period, 0);
}

static bool read_rule(struct reader *reader, penstock_error *error)
{
    const struct rule *rule = reader->rule;
    struct texts parts = reader->query->key;
    struct named_terms found;
    reader->time_ns = reader->query->now_ns;
    if (reader->has_date && !read_date(reader, error))
        return false;
    reader->name = keep_text(reader->bill, text_of(rule->name));
    buffer_clear(&reader->key);
    bool is_whole_key = parts.count && parts.count == rule->key_parts;
    if (is_whole_key && !named_key_read(reader->ruleset, rule, &(struct named_key){.parts = parts},
                                        &reader->key, &reader->customer, &found, NULL))
        return true;
    penstock_key key = {reader->key.bytes, reader->key.size};
    penstock_meter_query query = {is_whole_key ? &key : NULL, parts.count ? 0 : reader->time_ns,
                                  read_account, .context = reader};
    size_t count = reader->bill->rows.count;
    if (penstock_meter_list(rule->meter, &query, error) != PENSTOCK_OK)
        return false;
    if (is_whole_key && count == reader->bill->rows.count && found.terms.is_protected)
        add_empty_row(reader, &found.terms);
    return true;
}

/* ---- The bill -------------------------------------------------------------------------------- */

static bool check_rule(const struct ruleset *ruleset, struct text name, penstock_error *error)
{
    const struct rule *rule = ruleset_find(ruleset, name);
    if (!name.size)
        return ruleset_is_billed(ruleset) ||
               pk_fail(error, PENSTOCK_INVALID, "no rule has \"meter: true\", so no usage is kept");
    if (!rule)
        return pk_fail(error, PENSTOCK_INVALID, "there is no rule %s",
                       pk_quote_part(name.bytes, name.size).text);
    return rule->is_billed ||
           pk_fail(error, PENSTOCK_INVALID,
                   "rule %s lacks \"meter: true\", so its usage is not kept", rule->name);
}

/* A customer's secret must not be repeated. */
static bool check_key(const struct reader *reader, penstock_error *error)
{
    struct texts parts = reader->query->key;
    if (!parts.count || reader->knows_key ||
        (parts.count == 1 && is_customer(reader->ruleset, parts.items[0])))
        return true;
    if (reader->ruleset->customers &&
        customers_find(reader->ruleset->customers, parts.items[0]) != NO_CUSTOMER)
        return pk_fail(error, PENSTOCK_INVALID, "that is a customer's key; give their id");
    return pk_fail(error, PENSTOCK_INVALID, "there is no customer %s%s, and no usage of one",
                   pk_quote_part(parts.items[0].bytes, parts.items[0].size).text,
                   parts.count > 1 ? " with those other parts" : "");
}

/* A store may have listed a key twice. */
static void sort_rows(struct bill *bill)
{
    struct bill_row *rows = bill->rows.items;
    size_t kept = 0;
    if (bill->rows.count)
        qsort(rows, bill->rows.count, sizeof *rows, bill_row_compare);
    for (size_t i = 0; i < bill->rows.count; i++)
        if (!kept || bill_row_compare(&rows[kept - 1], &rows[i]) != 0)
            rows[kept++] = rows[i];
    bill->rows.count = kept;
}

bool bill_read(struct bill *bill, const struct ruleset *ruleset, const struct bill_query *query,
               penstock_error *error)
{
    struct reader reader = {bill, ruleset, query,
                            .wants_previous = text_equal_nocase(query->period, TEXT("previous"))};
    reader.has_date = query->period.size && !reader.wants_previous &&
                      !text_equal_nocase(query->period, TEXT("current"));
    bool ok = check_rule(ruleset, query->rule, error);
    for (reader.rule = ruleset->rules; ok && reader.rule < ruleset->rules + ruleset->rule_count;
         reader.rule++)
        if (reader.rule->is_billed &&
            (!query->rule.size || text_equal(query->rule, text_of(reader.rule->name))))
            ok = read_rule(&reader, error);
    ok = ok &&
         ((!bill->rows.failed && !reader.key.failed) ||
          pk_fail_plainly(error, PENSTOCK_NO_MEMORY)) &&
         check_key(&reader, error);
    if (ok && reader.has_date && !bill->rows.count)
        ok = fail_for_period(&reader, "has no usage on record", error);
    if (ok)
        sort_rows(bill);
    buffer_free(&reader.key);
    buffer_free(&reader.customer);
    return ok;
}
