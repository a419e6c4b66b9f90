#include "rules/limiters.h"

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

/* A shadow rule counts under a separate name, so that its bans do not take effect when the rule is
 * later enforced. */
static struct stored_name stored_name(const struct rule *rule, const char *prefix)
{
    struct stored_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s", prefix ? prefix : "",
             rule->shadow ? "shadow:" : "", rule->name);
    return name;
}

static const char *text_to_open(const struct ruleset *ruleset, const struct rule_limit *limit,
                                char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    penstock_limit opened = limit->limit;
    if (limit->is_cap && ruleset->leases_never_expire)
        opened.period_ns = 366 * DAY_NS;
    return penstock_limit_format(&opened, text);
}

bool rule_open(const struct ruleset *ruleset, struct rule *rule, penstock_options options,
               penstock_error *error)
{
    struct stored_name name = stored_name(rule, options.name);
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    options.name = rule->name_by_limit_text ? NULL : name.text;
    options.on_error = rule->on_error;
    for (size_t s = 0; s < rule->limit_set_count; s++) {
        for (size_t i = 0; i < rule->limit_sets[s].count; i++) {
            struct rule_limit *limit = &rule->limit_sets[s].limits[i];
            penstock_error cause;
            limit->limiter = penstock_open(text_to_open(ruleset, limit, text), &options, &cause);
            if (!limit->limiter) {
                pk_fail(error, cause.status, "rule %s: %s", rule->name, cause.message);
                return false;
            }
            rule->limiter = rule->limiter ? rule->limiter : limit->limiter;
        }
    }
    return true;
}

bool ruleset_open(struct ruleset *ruleset, penstock_options options, penstock_error *error)
{
    ruleset->has_own_clock = options.clock;
    for (size_t i = 0; i < ruleset->rule_count; i++)
        if (!rule_open(ruleset, &ruleset->rules[i], options, error))
            return false;
    return true;
}

static size_t limit_count(const struct ruleset *ruleset)
{
    size_t count = 0;
    for (size_t r = 0; ruleset && r < ruleset->rule_count; r++)
        for (size_t s = 0; s < ruleset->rules[r].limit_set_count; s++)
            count += ruleset->rules[r].limit_sets[s].count;
    return count;
}

static size_t list_limiters(const struct ruleset *ruleset, penstock_limiter **limiters)
{
    size_t count = 0;
    for (size_t r = 0; ruleset && r < ruleset->rule_count; r++)
        for (size_t s = 0; s < ruleset->rules[r].limit_set_count; s++)
            for (size_t i = 0; i < ruleset->rules[r].limit_sets[s].count; i++)
                limiters[count++] = ruleset->rules[r].limit_sets[s].limits[i].limiter;
    return count;
}

static size_t list_limits(const struct ruleset *ruleset, const char *prefix,
                          struct stored_name *names, struct limit_text *texts,
                          penstock_named_limit *limits)
{
    size_t count = 0;
    for (size_t r = 0; r < ruleset->rule_count; r++) {
        const struct rule *rule = &ruleset->rules[r];
        names[r] = stored_name(rule, prefix);
        for (size_t s = 0; s < rule->limit_set_count; s++)
            for (size_t i = 0; i < rule->limit_sets[s].count; i++, count++) {
                const char *text =
                    penstock_limit_format(&rule->limit_sets[s].limits[i].limit, texts[count].text);
                limits[count] =
                    (penstock_named_limit){rule->name_by_limit_text ? text : names[r].text, text};
            }
    }
    return count;
}

bool ruleset_make_room(const struct ruleset *ruleset, const struct ruleset *old,
                       penstock_options options, penstock_error *error)
{
    struct stored_name *names = calloc(ruleset->rule_count + 1, sizeof *names);
    struct limit_text *texts = calloc(limit_count(ruleset) + 1, sizeof *texts);
    penstock_named_limit *limits = calloc(limit_count(ruleset) + 1, sizeof *limits);
    penstock_limiter **outgoing = calloc(limit_count(old) + 1, sizeof(penstock_limiter *));
    penstock_status status =
        names && texts && limits && outgoing
            ? penstock_store_make_room(options.store, limits,
                                       list_limits(ruleset, options.name, names, texts, limits),
                                       outgoing, list_limiters(old, outgoing), error)
            : pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    free(names);
    free(texts);
    free(limits);
    free(outgoing);
    return status == PENSTOCK_OK;
}

/* The arguments for penstock_set_limits: the old limiters whose rates change, and their new limits.
 */
struct changes {
    penstock_limiter **limiters;
    const char **limits;
    struct limit_text *texts;
    size_t count;
};

static void add_changes(struct changes *changes, const struct limit_set *old,
                        const struct limit_set *new)
{
    if (!old->count || !new->count)
        return;
    for (const struct rule_limit *from = old->limits; from < old->limits + old->count; from++) {
        for (const struct rule_limit *to = new->limits; to < new->limits + new->count; to++) {
            if (!penstock_limits_share_usage(&from->limit, &to->limit) ||
                from->limit.count == to->limit.count)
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
        add_changes(changes, from->limit_sets, to->limit_sets);
        for (size_t s = 1; s < from->limit_set_count; s++) {
            const char *name = from->limit_sets[s].name;
            const struct limit_set *successor = name ? rule_find_plan(to, text_of(name)) : NULL;
            if (successor)
                add_changes(changes, &from->limit_sets[s], successor);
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
