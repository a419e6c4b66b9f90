/* A key that a caller or an operator spells out for one rule, where there is no request to read it
 * from. It gets the terms that a request with that key would get. */
#ifndef PENSTOCK_RULES_NAMED_KEY_H
#define PENSTOCK_RULES_NAMED_KEY_H

#include "rules/terms.h"

/* Without parts or an address, the key is made of the variables and of the customer's row. */
struct named_key {
    struct texts parts;
    struct text address;            /* in place of parts, unless its bytes are NULL */
    struct text plan;               /* beats the key's own, likewise; empty for the base plan */
    struct named_values *variables; /* may be NULL */
    const uint32_t *customer;       /* the row, if the caller knows it; else NULL */
};

enum plan_certainty {
    PLAN_IS_KNOWN,
    PLAN_IS_IN_REQUEST, /* each request names it, and the caller has not; the base plan stands in */
    PLAN_DIFFERS_BY_ROW,
};

struct named_terms {
    struct terms terms;
    enum plan_certainty certainty;
};

/* Adds the key to `keys`, and finds its terms. `values` is as for terms_of. */
bool named_key_read(const struct ruleset *ruleset, const struct rule *rule,
                    const struct named_key *key, struct buffer *keys, struct buffer *values,
                    struct named_terms *found, penstock_error *error);

/* Only finds the terms, for a key whose text is not known. `listed` is as for terms_of. */
bool named_key_read_terms(const struct ruleset *ruleset, const struct rule *rule,
                          const struct named_key *key, const struct limit_set *listed,
                          struct buffer *values, struct named_terms *found, penstock_error *error);

/* Fails if the operation would have to guess among the plans of the key's rows. `option` is how the
 * caller names a plan. */
bool named_terms_suit(const struct rule *rule, const struct named_terms *found,
                      penstock_operation operation, const char *option, penstock_error *error);

/* Whether the rule's customer_groups are needed to find the terms of a key. */
bool rule_groups_customers(const struct ruleset *ruleset, const struct rule *rule);

/* Adds the name of a key's group. Only the parts that are customers' cells are read. */
void customer_group_name(const struct rule *rule, const struct text *parts, struct buffer *out);

/* Makes that the name of the group's rows on one plan. */
void customer_group_name_add_plan(const struct rule *rule, const struct limit_set *plan,
                                  struct buffer *name);

#endif
