/* Finding the rules that a path could match, without trying them all.
 *
 * Each path pattern is indexed by its prefix: the whole segments before its first star. A path can
 * match a pattern only if it starts with that prefix. So looking up "", "/a" and "/a/b" finds every
 * rule that could match /a/b. */
#ifndef PENSTOCK_RULES_PATH_INDEX_H
#define PENSTOCK_RULES_PATH_INDEX_H

#include "rules/match.h"

/* The pattern's whole segments before its first star, or all of it if it has no star. */
struct text pattern_prefix(struct text pattern);

/* False without memory. */
bool path_index_build(struct ruleset *ruleset);

/* Sets `found` to the rules that could match the request's path. */
void path_index_search(const struct ruleset *ruleset, const struct prepared_request *prepared,
                       struct rule_mask *found);

#endif
