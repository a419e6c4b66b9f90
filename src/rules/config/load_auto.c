/* Reading `limit: auto`, and the fields that go with it. */
#include "rules/config/loader.h"

#include <stdio.h>

#include "rules/config/config.h"
#include "rules/config/fields.h"
#include "rules/request/request.h"

bool limit_is_auto(struct text text)
{
    text = text_trim(text);
    return text_equal_nocase(text_cut_word(&text), TEXT("auto"));
}

bool auto_bounds_parse(const char *text, struct auto_bounds *bounds, penstock_error *error)
{
    struct text rest = text_trim(text_of(text));
    struct auto_bounds given = {0, 0};
    text_cut_word(&rest);
    for (struct text word; (word = text_cut_word(&rest)).size;) {
        uint32_t *bound = text_equal_nocase(word, TEXT("min"))   ? &given.min
                          : text_equal_nocase(word, TEXT("max")) ? &given.max
                                                                 : NULL;
        uint64_t number;
        if (text_equal_nocase(word, TEXT("ban")))
            return pk_fail(error, PENSTOCK_INVALID,
                           "limit %s: auto sheds clients that have done nothing wrong, so it "
                           "cannot ban; put the ban on a limit such as 100/min",
                           pk_quote(text).text);
        if (!bound || *bound)
            return pk_fail(error, PENSTOCK_INVALID,
                           "limit %s: %s cannot come here; write auto, or auto min 4 max 200",
                           pk_quote(text).text, pk_quote_part(word.bytes, word.size).text);
        if (!text_to_u64(text_cut_word(&rest), &number) || !number || number > AUTO_CAP_MAX)
            return pk_fail(error, PENSTOCK_INVALID,
                           "limit %s: %.3s needs a number of requests, from 1 to %d",
                           pk_quote(text).text, word.bytes, AUTO_CAP_MAX);
        *bound = (uint32_t)number;
    }
    *bounds = (struct auto_bounds){given.min ? given.min : 1, given.max ? given.max : AUTO_CAP_MAX};
    return bounds->min <= bounds->max ||
           pk_fail(error, PENSTOCK_INVALID, "limit %s: its min is above its max",
                   pk_quote(text).text);
}

const char *auto_bounds_format(struct auto_bounds bounds, char text[PENSTOCK_LIMIT_TEXT_SIZE])
{
    char min[20] = "", max[20] = "";
    if (bounds.min > 1)
        snprintf(min, sizeof min, " min %u", bounds.min);
    if (bounds.max < AUTO_CAP_MAX)
        snprintf(max, sizeof max, " max %u", bounds.max);
    snprintf(text, PENSTOCK_LIMIT_TEXT_SIZE, "auto%s%s", min, max);
    return text;
}

void load_auto(struct loader *loader, const struct node *node, struct rule *rule,
               const struct plan *plan)
{
    penstock_error error;
    struct auto_bounds bounds;
    if (!auto_bounds_parse(node->text.bytes, &bounds, &error))
        load_fail(loader, node->line, "%s", error.message);
    if (rule_is_only_called(rule))
        load_fail(loader, node->line,
                  "auto has to time a backend's answers, and a rule that is only called by name "
                  "sees none; use a cap such as 20 concurrent");
    if (plan == rule->plans && rule_has_auto(rule))
        load_fail(loader, node->line, "a rule can have auto only once");
    if (plan == rule->plans)
        rule->auto_bounds = bounds;
    else if (!rule_has_auto(rule) || ((bounds.min > 1 || bounds.max < AUTO_CAP_MAX) &&
                                      memcmp(&bounds, &rule->auto_bounds, sizeof bounds) != 0))
        load_fail(loader, node->line,
                  "auto is one cap for the whole rule, so an override cannot have its own; give "
                  "the override a priority instead");
    loader->ruleset->need_ends = loader->ruleset->has_auto = true;
}

static void load_one_priority(struct loader *loader, const struct node *node, struct choice *choice)
{
    struct text text = text_trim(node->text);
    if (node->type == NODE_MAP || text_find(text, ':') < text.size)
        choice->source = load_source(loader, node, "priority");
    else if ((choice->value = priority_named(text_trim(load_text(loader, node, "priority")))) ==
             PRIORITIES)
        load_fail(
            loader, node->line,
            "priority %s is unknown; use high, normal, low, or a source such as customer:priority",
            pk_quote(node->text.bytes).text);
}

void load_priority(struct loader *loader, const struct node *node, const struct rule *rule,
                   struct plan *plan)
{
    plan->priorities = rule->plans->priorities;
    if (node && !rule_has_auto(rule))
        load_fail(loader, node->line,
                  "a priority orders the queue of limit: auto, which this rule does not have");
    if (node)
        plan->priorities = load_choices(loader, node, "priority", "high", load_one_priority);
}

void load_request_start(struct loader *loader, const struct node *node, struct rule *rule)
{
    rule->request_start = load_source(loader, node, "request_start");
    if (node && rule->request_start->kind != SOURCE_HEADER)
        load_fail(loader, node->line, "request_start is a header, as in header:X-Request-Start");
    if (node && !rule_has_auto(rule))
        load_fail(loader, node->line,
                  "request_start is for limit: auto, which this rule does not have");
}
