/* Reading one rule: its key, limits and overrides. */
#ifndef PENSTOCK_RULES_LOAD_RULE_H
#define PENSTOCK_RULES_LOAD_RULE_H

#include "rules/document.h"

void load_rule(struct loader *loader, const struct node *node, struct rule *rule);

/* Once a limit set has its limits: puts its cap last, and names each for the RateLimit fields. */
void load_finish_limits(struct loader *loader, struct rule *rule, struct limit_set *limit_set);

#endif
