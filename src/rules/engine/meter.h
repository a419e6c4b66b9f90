/*
 * A rule's meter: each client's usage in each period, for bills and alerts.
 *
 * The meter follows the rule's quota. Whatever the quota counts goes to the meter too, in the very
 * window that the store has put it in. But a reset leaves the meter alone, and a cost that depends
 * on the response is added only once it is known.
 *
 * Overage is what was used beyond the limit in force at the time. In a period with one limit and no
 * reset, that is the total less the limit, which is exact however little each machine knew. For
 * other periods, each request that goes beyond its limit adds to a count of overage.
 */
#ifndef PENSTOCK_RULES_ENGINE_METER_H
#define PENSTOCK_RULES_ENGINE_METER_H

#include "fleet/events.h"
#include "rules/engine/evaluation.h"

enum {
    BILLING_DAYS = 31
};

/* ---- Adding ---------------------------------------------------------------------------------- */

/* For an operation that has gone through, and whose results are corrected. If a billed rule has no
 * room for the key of a take, this undoes the take and makes it a refusal. */
void evaluation_meter(struct evaluation *evaluation);

/* One rule's part of that. */
penstock_status matched_meter(const struct evaluation *evaluation, struct matched_rule *matched);

/* Makes the meter have this much of the rule's request. */
void matched_meter_cost(const struct evaluation *evaluation, struct matched_rule *matched,
                        uint64_t cost);

/* A period's kind, which is stored, keeps totals apart that must not be added up. */
enum {
    KIND_LENGTH = 3,     /* a mask, for about a day, a week, a month and a year */
    KIND_ANNEX = 4,      /* not a period of its own; see enum annex */
    KIND_UNIT_SHIFT = 3, /* 0 for a count; for money, 5 bits for each letter of the currency */
};

/* An annex is a further number about a period. The meter keeps it as a period that ends this many
 * minutes earlier. Real periods end on a quarter of an hour. */
enum annex {
    ANNEX_OVERAGE = 1, /* its limit is the first that was exceeded */
    ANNEX_CHANGED = 2, /* above 0 once the limit has changed, or the quota has been reset */
    ANNEX_RECEIPT = 4, /* what a fallback has added; the two above have receipts too */
};

static inline penstock_period period_annex(penstock_period period, enum annex annex)
{
    period.end_ns -= (int64_t)annex * 60 * PENSTOCK_SECOND;
    period.start_ns = min_i64(period.start_ns, period.end_ns - 60 * PENSTOCK_SECOND);
    period.kind |= KIND_ANNEX;
    return period;
}

/* NULL if the account has none with that end and kind. */
const penstock_period *account_find(const penstock_account *account, penstock_period period);

uint64_t account_overage(const penstock_account *account, const penstock_period *period);

/* Gives the usage's period its ANNEX_CHANGED. `watch` may be NULL. */
void meter_mark_changed(struct meter_watch *watch, const struct rule *rule, penstock_usage usage);

/* Call it when a reset has emptied the quota of a billed rule. */
void matched_meter_reset(struct meter_watch *watch, const struct matched_rule *matched,
                         struct text key);

/* Opens the rule's meter on the options' store, under their name as a prefix. */
penstock_meter *rule_meter_open(const struct rule *rule, penstock_options options,
                                penstock_error *error);

/* The billing day under which a month that is running ends nearest to this. */
uint16_t billing_day_for(const penstock_limit *limit, uint64_t end_ns);

uint32_t period_kind_of(const struct rule *rule, const penstock_limit *quota);

/* Returns whether the amounts are money. */
bool period_kind_currency(uint32_t kind, char currency[4]);

/* The period of a quota that holds an instant, without its count. */
penstock_period quota_period_at(const penstock_limit *quota, int64_t time_ns);

/* Adds a metered key as a bill names it. */
void metered_key_describe(const struct rule *rule, struct text key, struct buffer *out);

/* ---- Alerts ---------------------------------------------------------------------------------- */

static inline bool ruleset_has_alerts(const struct ruleset *ruleset)
{
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (ruleset->rules[i].alert_count)
            return true;
    return false;
}

typedef void alert_visitor(const struct usage_alert *alert, void *context);

/* Gives every share that has been passed, in the periods that are running or have ended within a
 * day. It reads the whole store, and `visit` may run on another thread. */
bool alerts_list(const struct ruleset *ruleset, alert_visitor *visit, void *context,
                 penstock_error *error);

/* ---- Watching -------------------------------------------------------------------------------- */

/* The periods that the tick has to look at: those that have passed a share in alert_at, those whose
 * totals Redis has yet to give, and those with an amount that the store could not take. */

struct watched_period {
    char rule[RULE_NAME_MAX_BYTES + 1];
    char key[PENSTOCK_METER_KEY_MAX];
    penstock_usage usage; /* without its key, and with the amount that is still to be added */
    uint32_t peak;        /* up to which it has had its alerts */
};

typedef ARRAY_OF(struct watched_period) period_array;

struct meter_watch {
    pthread_mutex_t mutex; /* guards the next three */
    period_array noted;
    struct hash_map positions; /* in `noted`, plus 1 */
    uint64_t lost;             /* amounts that found the list full */

    period_array due; /* this and the next are the tick's */
    uint64_t round_ns;
};

/* Lists a period, or adds to its item. `peak` is UINT32_MAX if it is not known. */
void meter_watch_note(struct meter_watch *watch, const struct rule *rule,
                      const penstock_usage *usage, uint32_t peak);

#endif
