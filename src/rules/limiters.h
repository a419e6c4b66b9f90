/* Opening a ruleset's limiters in a store, and updating the store after a reload. */
#ifndef PENSTOCK_RULES_LIMITERS_H
#define PENSTOCK_RULES_LIMITERS_H

#include "rules/ruleset.h"

/* These open every limiter with the store and clock of `options`. If `options` has a name, it is a
 * prefix for each rule's name in the store. */
bool ruleset_open(struct ruleset *ruleset, penstock_options options, penstock_error *error);
bool rule_open(const struct ruleset *ruleset, struct rule *rule, penstock_options options,
               penstock_error *error);

/* Makes room in the store for the ruleset's limits, by dropping limits of earlier rulesets if need
 * be. `old` is the ruleset in force, or NULL. */
bool ruleset_make_room(const struct ruleset *ruleset, const struct ruleset *old,
                       penstock_options options, penstock_error *error);

/* Makes the keys that were counted under `old` refill at the rates of `ruleset` from now on. */
void ruleset_apply_new_rates(const struct ruleset *ruleset, struct ruleset *old);

/* Forgets every key and ban of rules that are open. */
void ruleset_clear(const struct ruleset *ruleset);

#endif
