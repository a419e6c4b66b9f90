/* Reading `match`, `unless` and lists of networks. */
#ifndef PENSTOCK_RULES_LOAD_MATCH_H
#define PENSTOCK_RULES_LOAD_MATCH_H

#include "rules/document.h"

struct networks load_networks(struct loader *loader, const struct node *node, const char *what);
struct match load_match(struct loader *loader, const struct node *node, const char *what);
struct matches load_unless(struct loader *loader, const struct node *node);

/* Checks the NAME of a var:NAME, and returns its number among the ruleset's variable_names. */
uint32_t load_variable(struct loader *loader, unsigned line, struct text name);

#endif
