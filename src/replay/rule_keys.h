/* The keys that one rule counted under: how they are shown, and which were refused most. */
#ifndef PENSTOCK_REPLAY_RULE_KEYS_H
#define PENSTOCK_REPLAY_RULE_KEYS_H

#include <jansson.h>

#include "replay/outcome.h"
#include "replay/traffic.h"

/* A key as a printable string. One that may hold a secret is only a fingerprint. */
json_t *rule_key_name(const struct ruleset *ruleset, const struct rule *rule, struct text key);

/* An array that has each rule's most refused keys. NULL without memory. */
json_t *most_refused_keys(const struct traffic *traffic, const struct outcome *outcome);

/* Fills in `own`, which is all zeros, with what the rule's own limits count: its keys are the
 * clients. False without memory. */
bool traffic_of_rule(struct traffic *own, const struct traffic *traffic, const struct rule *rule);

#endif
