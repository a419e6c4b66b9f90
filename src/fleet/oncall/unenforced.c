#include "fleet/oncall/oncall.h"

#include "json/fields.h"

static void add_rule(json_t **list, struct text name, unsigned parts)
{
    if (!parts)
        return;
    struct buffer reason = {0};
    unenforced_explain(parts, &reason);
    add_item(list, json_pack("{so ss}", "rule", printable_or_null(name), "reason",
                             reason.failed ? NULL : buffer_string(&reason)));
    buffer_free(&reason);
}

json_t *unenforced_list(const penstock_rules *rules, const struct ruleset *ruleset)
{
    json_t *list = json_array();
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        add_rule(&list, text_of(rule->name), unenforced_parts(ruleset, rule, proxies_seen(rules)));
    }
    return list;
}
