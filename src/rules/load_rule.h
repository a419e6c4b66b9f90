/* Reading one rule: its key, limits and overrides. */
#ifndef PENSTOCK_RULES_LOAD_RULE_H
#define PENSTOCK_RULES_LOAD_RULE_H

#include "rules/document.h"

/* Names go unescaped into headers, metrics and logs, so few characters are allowed. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
enum {
    NAME_MAX_BYTES = 64
};

/* Reads the value of a field `limit`, which `owner` has or lacks. */
void load_limits(struct loader *loader, const struct node *owner, const struct node *node,
                 struct rule *rule, struct limit_set *limit_set);

void load_rule(struct loader *loader, const struct node *node, struct rule *rule);

/* Once a limit set has its limits: puts its cap last, and names each for the RateLimit fields. */
void load_finish_limits(struct loader *loader, struct rule *rule, struct limit_set *limit_set);

#endif
