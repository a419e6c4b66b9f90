/*
 * The key that a rule counts a request under, and the override that goes with it.
 *
 * A lone address or caller's key is stored as it is, so that programs which use the library can
 * share the count. Any other key is its parts, each as LENGTH:BYTES and a comma. So parts never run
 * together, and no header can spell the address that a request without it is counted by.
 */
#ifndef PENSTOCK_RULES_KEY_H
#define PENSTOCK_RULES_KEY_H

#include "rules/match.h"

/* These add the key to `out`, and find its limit set. */
enum value_result key_from_request(const struct rule *rule, struct prepared_request *prepared,
                                   struct buffer *out, const struct limit_set **limit_set);

/* For a key that a caller spells out, a text for each part. NULL if it does not suit the rule. */
const struct limit_set *key_from_parts(const struct ruleset *ruleset, const struct rule *rule,
                                       struct texts parts, struct buffer *out,
                                       penstock_error *error);

/* For a client that the rule counts by its address: always, or when a request lacks the key. */
const struct limit_set *key_from_address(const struct ruleset *ruleset, const struct rule *rule,
                                         struct text client, struct buffer *out,
                                         penstock_error *error);

/* Adds the next part of a key, as it is. */
void key_add_part(const struct rule *rule, struct text part, struct buffer *out);

/* Takes the next part off a key. False if `part` is instead the address that a request without the
 * rule's key is counted by. */
bool key_cut_part(const struct rule *rule, struct text *key, struct text *part);

/* Adds a key's parts in printable form. */
void key_describe(const struct rule *rule, struct text key, struct buffer *out);

/* Lists a key, or for a rule by address a network, under the rule's limit set number `override`.
 * Overrides must come in their order. */
bool override_add(const struct ruleset *ruleset, struct rule *rule, unsigned override,
                  struct texts parts, struct buffer *scratch, penstock_error *error);

/* Once all keys are listed: an override before `override` that has this key or network, or 0. */
unsigned override_before(const struct ruleset *ruleset, const struct rule *rule, unsigned override,
                         struct texts parts, struct buffer *scratch);

#endif
