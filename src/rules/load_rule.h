/* Reading one rule: its key, limits and overrides. */
#ifndef PENSTOCK_RULES_LOAD_RULE_H
#define PENSTOCK_RULES_LOAD_RULE_H

#include "rules/document.h"

void load_rule(struct loader *loader, const struct node *node, struct rule *rule);

/* Gives the limits their names in the RateLimit fields. */
void load_policies(struct loader *loader, const struct rule *rule, struct limit_set *limit_set);

#endif
