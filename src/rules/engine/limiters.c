#include "rules/engine/engine.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

struct stored_name {
    char text[256];
};

struct limit_text {
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
};

/* One of a rule's limiters, open or not: a limit's own, or that of its settled costs. */
struct place {
    const struct rule *rule;
    struct rule_limit *limit;
    bool is_settled;
    size_t set, index; /* of the next limit */
};

/* Moves on to the rule's next limiter, from a place that has only its `rule` at first. */
static bool next_place(struct place *place)
{
    const struct rule *rule = place->rule;
    place->is_settled =
        place->limit && !place->is_settled && limit_counts_settled(rule, place->limit);
    if (place->is_settled)
        return true;
    for (; place->set < rule->plan_count; place->set++, place->index = 0) {
        if (place->index < rule->plans[place->set].count) {
            place->limit = &rule->plans[place->set].limits[place->index++];
            return true;
        }
    }
    return false;
}

static penstock_limiter **limiter_at(const struct place *place)
{
    return place->is_settled ? &place->limit->settled : &place->limit->limiter;
}

/* A shadow rule counts under a separate name, so that its bans do not take effect when the rule is
 * later enforced. */
static const char *name_at(const struct place *place, const char *prefix, struct stored_name *name)
{
    const struct rule *rule = place->rule;
    if (rule->name_by_limit_text)
        return penstock_limit_format(&place->limit->limit, name->text);
    snprintf(name->text, sizeof name->text, "%s%s%s%s", prefix ? prefix : "",
             rule->shadow ? "shadow:" : "", place->is_settled ? "settled:" : "", rule->name);
    return name->text;
}

static const char *limit_at(const struct ruleset *ruleset, const struct place *place,
                            struct limit_text *text)
{
    penstock_limit limit = limit_as_opened(place->rule, place->limit->limit);
    if (place->limit->is_cap && ruleset->is_simulated)
        limit.period_ns = 366 * DAY_NS;
    if (place->is_settled)
        limit.ban_ns = limit.ban_max_ns = 0;
    return penstock_limit_format(&limit, text->text);
}

/* A table holds only as many billed keys as the meter admits, so their quotas can be protected. */
static bool open_meter(struct rule *rule, penstock_options options, const char *prefix,
                       penstock_error *error)
{
    penstock_error cause;
    bool is_local = !penstock_store_is_remote(options.store);
    rule->is_on_local_clock = is_local && !options.clock;
    for (size_t i = 0; is_local && rule->is_billed && i < rule->plan_count; i++)
        plan_longest_quota(&rule->plans[i])->check_flags |= PENSTOCK_CHECK_PROTECTED;
    options.name = prefix;
    rule->meter = rule_meter_open(rule, options, &cause);
    return rule->meter || pk_fail(error, cause.status, "rule %s: %s", rule->name, cause.message);
}

bool rule_open(const struct ruleset *ruleset, struct rule *rule, penstock_options options,
               penstock_error *error)
{
    const char *prefix = options.name;
    options.on_error = rule->on_error;
    for (struct place place = {.rule = rule}; next_place(&place);) {
        struct stored_name name;
        struct limit_text text;
        penstock_error cause;
        options.name = name_at(&place, prefix, &name);
        *limiter_at(&place) = penstock_open(limit_at(ruleset, &place, &text), &options, &cause);
        if (!*limiter_at(&place))
            return pk_fail(error, cause.status, "rule %s: %s", rule->name, cause.message);
        rule->limiter = rule->limiter ? rule->limiter : place.limit->limiter;
        /* Envoy's descriptors have what clients send. */
        if (rule_has_part(rule, SOURCE_CALLER) && !rule->is_for_envoy)
            place.limit->check_flags = PENSTOCK_CHECK_CALLERS_KEY;
    }
    if (rule_has_meter(rule) && !ruleset->is_simulated)
        return open_meter(rule, options, prefix, error);
    if (rule->limiter || !rule_has_auto(rule))
        return true;
    struct stored_name name;
    options.name = name_at(&(struct place){.rule = rule}, prefix, &name);
    return (rule->hashing_limiter = penstock_open("0/s", &options, error));
}

penstock_status rule_clear(const struct rule *rule)
{
    penstock_status status = PENSTOCK_OK;
    bool is_cleared[2] = {false, false}; /* One limiter clears all that have its name. */
    for (struct place place = {.rule = rule}; status == PENSTOCK_OK && next_place(&place);) {
        if (!is_cleared[place.is_settled])
            status = penstock_clear(*limiter_at(&place));
        is_cleared[place.is_settled] = true;
    }
    return status;
}

penstock_status ruleset_clear(const struct ruleset *ruleset)
{
    penstock_status status = PENSTOCK_OK;
    for (size_t r = 0; status == PENSTOCK_OK && r < ruleset->rule_count; r++)
        status = rule_clear(&ruleset->rules[r]);
    return status;
}

bool ruleset_open(struct ruleset *ruleset, penstock_options options, penstock_error *error)
{
    ruleset->has_own_clock = options.clock;
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (!rule_open(ruleset, &ruleset->rules[i], options, error))
            return false;
    return true;
}

/* Returns how many there are. `limiters` may be NULL. */
static size_t list_limiters(const struct ruleset *ruleset, penstock_limiter **limiters)
{
    size_t count = 0;
    for (size_t r = 0; ruleset && r < ruleset->rule_count; r++)
        for (struct place place = {.rule = &ruleset->rules[r]}; next_place(&place); count++)
            if (limiters)
                limiters[count] = *limiter_at(&place);
    return count;
}

static size_t limit_count(const struct ruleset *ruleset)
{
    return list_limiters(ruleset, NULL);
}

static size_t list_limits(const struct ruleset *ruleset, const char *prefix,
                          struct stored_name *names, struct limit_text *texts,
                          penstock_named_limit *limits)
{
    size_t count = 0;
    for (size_t r = 0; r < ruleset->rule_count; r++)
        for (struct place place = {.rule = &ruleset->rules[r]}; next_place(&place); count++)
            limits[count] = (penstock_named_limit){name_at(&place, prefix, &names[count]),
                                                   limit_at(ruleset, &place, &texts[count])};
    return count;
}

bool ruleset_open_after(struct ruleset *ruleset, const struct ruleset *old,
                        penstock_options options, penstock_error *error)
{
    struct stored_name *names = calloc(limit_count(ruleset) + 1, sizeof *names);
    struct limit_text *texts = calloc(limit_count(ruleset) + 1, sizeof *texts);
    penstock_named_limit *limits = calloc(limit_count(ruleset) + 1, sizeof *limits);
    penstock_limiter **outgoing = calloc(limit_count(old) + 1, sizeof(penstock_limiter *));
    penstock_status status =
        names && texts && limits && outgoing
            ? penstock_store_make_room(options.store, limits,
                                       list_limits(ruleset, options.name, names, texts, limits),
                                       outgoing, list_limiters(old, outgoing), error)
            : pk_report_plainly(error, PENSTOCK_NO_MEMORY);
    free(names);
    free(texts);
    free(limits);
    free(outgoing);
    return status == PENSTOCK_OK && ruleset_open(ruleset, options, error);
}

/* The arguments for penstock_set_limits: the old limiters whose rates change, and their new limits.
 */
struct changes {
    penstock_limiter **limiters;
    const char **limits;
    struct limit_text *texts;
    size_t count;
};

static void add_changes(struct changes *changes, const struct plan *old, const struct plan *new)
{
    if (!old->count || !new->count)
        return;
    for (const struct rule_limit *from = old->limits; from < old->limits + old->count; from++) {
        for (const struct rule_limit *to = new->limits; to < new->limits + new->count; to++) {
            if (!penstock_limits_share_usage(&from->limit, &to->limit) ||
                from->limit.count == to->limit.count || limit_follows_calendar(&to->limit))
                continue;
            size_t i = changes->count++;
            changes->limiters[i] = from->limiter;
            changes->limits[i] = penstock_limit_format(&to->limit, changes->texts[i].text);
        }
    }
}

static void list_changes(struct changes *changes, const struct ruleset *ruleset,
                         const struct ruleset *old)
{
    for (const struct rule *from = old->rules; from < old->rules + old->rule_count; from++) {
        const struct rule *to = ruleset_find(ruleset, text_of(from->name));
        if (!to || to->shadow != from->shadow)
            continue;
        add_changes(changes, from->plans, to->plans);
        for (size_t s = 1; s < from->plan_count; s++) {
            const char *name = from->plans[s].name;
            const struct plan *successor = name ? rule_find_plan(to, text_of(name)) : NULL;
            if (successor)
                add_changes(changes, &from->plans[s], successor);
        }
    }
}

/* If this fails, each key takes on its new rate at its next request instead. */
void ruleset_apply_new_rates(const struct ruleset *ruleset, struct ruleset *old)
{
    size_t most = limit_count(old) + 1;
    struct changes changes = {calloc(most, sizeof(penstock_limiter *)),
                              calloc(most, sizeof(char *)), calloc(most, sizeof(struct limit_text)),
                              0};
    if (changes.limiters && changes.limits && changes.texts)
        list_changes(&changes, ruleset, old);
    penstock_set_limits(changes.limiters, changes.limits, changes.count, NULL);
    free(changes.limiters);
    free(changes.limits);
    free(changes.texts);
}
