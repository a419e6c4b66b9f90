/* The library's copy of a request's decision, as arrays. */
#include "addon.h"

static napi_value new_optional(napi_env env, const char *text)
{
    napi_value null = NULL;
    napi_get_null(env, &null);
    return text ? new_string(env, text) : null;
}

static napi_value new_rule(napi_env env, penstock_rule_decision rule)
{
    napi_value items[] = {new_optional(env, rule.name), new_optional(env, rule.plan),
                          new_optional(env, rule.remaining), new_optional(env, rule.currency)};
    return new_array(env, items, 4);
}

napi_value new_request_decision(napi_env env, const penstock_request_decision *decision)
{
    static const penstock_request_decision none;
    decision = decision ? decision : &none;
    napi_value cells = decision->customer ? new_array(env, NULL, 0) : new_optional(env, NULL);
    for (uint32_t i = 0; decision->customer && i < decision->cell_count; i++) {
        napi_value pair[] = {new_string(env, decision->customer[i].column),
                             new_string(env, decision->customer[i].value)};
        napi_set_element(env, cells, i, new_array(env, pair, 2));
    }
    napi_value rules = new_array(env, NULL, 0);
    for (uint32_t i = 0; i < decision->rule_count; i++)
        napi_set_element(env, rules, i, new_rule(env, decision->rules[i]));
    penstock_rule_decision summary = {"", decision->plan, decision->remaining, decision->currency};
    return new_array(env, (napi_value[]){cells, new_rule(env, summary), rules}, 3);
}
