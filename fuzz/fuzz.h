/* What the fuzz targets share. */
#ifndef PENSTOCK_FUZZ_FUZZ_H
#define PENSTOCK_FUZZ_FUZZ_H

#include <stdlib.h>

#include "rules/config/config.h"
#include "rules/engine/engine.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds)
{
    if (!holds)
        abort();
}

static inline bool is_one_line(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ')
            return false;
    return true;
}

static inline struct load_options every_kind_of_rule(void)
{
    static const char text[] =
        "client_header: Forwarded\n"
        "unless: [{path: /free/*}, {method: OPTIONS, header: {A: '*'}}]\n"
        "rules:\n"
        "- {name: ip, limit: [9/s, 99/h sliding-log ban 1s], overrides: "
        "{name: o, keys: 10.0.0.0/8, limit: unlimited}}\n"
        "- {name: h, limit: 3/s, key: [header:K, host], match: {path: "
        "[/a/*/b, '*.x'], host: '*.com'}}\n"
        "- {name: q, limit: 3/s sliding-counter, key: [query:k, cookie:c, "
        "path], if_missing: skip}\n"
        "- {name: w, limit: 1/s, key: global, wait: 2s, match: {path: /w}}\n"
        "- {name: s, limit: 1/s fixed-window, shadow: true, wait: 1s}\n"
        "- {name: a, limit: 1/120ms, key: header:Authorization, ignore_case: true}\n"
        "- {name: c, limit: 5/s, key: caller}\n"
        "- {name: n, limit: 5/s, key: network:20/44}\n"
        "- {name: m, limit: [9/month, 2 concurrent], key: bearer, plan: var:p, billing_day: "
        "basic_user, "
        "cost: [{match: {path: /i}, cost: query:n}], refund_on: 5xx, overrides: {name: pro, limit: "
        "99/month}, "
        "refusal: {content_type: application/json, body: '{plan} {limit}'}}\n";
    static const struct text content = {text, sizeof text - 1};
    return (struct load_options){.path = "rules.yaml", .content = &content};
}

/* The same, opened once and for all. */
static inline penstock_rules *open_rules(void)
{
    static penstock_rules *rules;
    if (!rules) {
        struct load_options source = every_kind_of_rule();
        rules = rules_new(&source, &(penstock_rules_options){.store = "memory:?size=256KiB"}, NULL);
        require(penstock_rules_open(rules, NULL, NULL) == PENSTOCK_OK);
    }
    return rules;
}

#endif
