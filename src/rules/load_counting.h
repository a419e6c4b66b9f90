/* Reading the fields of a rule that say what a request costs, before and after its response. Each
 * call accepts a `node` of NULL. */
#ifndef PENSTOCK_RULES_LOAD_COUNTING_H
#define PENSTOCK_RULES_LOAD_COUNTING_H

#include "rules/document.h"

void load_cost(struct loader *loader, const struct node *node, struct rule *rule);

const struct value_source *load_final_cost(struct loader *loader, const struct node *node);

const struct status_set *load_statuses(struct loader *loader, const struct node *node,
                                       const char *what);

#endif
