/* Which customers have a rule's key, and so how many clients an action on that key reaches. These
 * calls may read every row of the customers file. */
#ifndef PENSTOCK_ONCALL_SHARING_H
#define PENSTOCK_ONCALL_SHARING_H

#include "rules/ruleset.h"

struct sharing {
    bool is_shared;
    size_t customers; /* that have the key; 0 if any client may have it */
};

/* The key's bytes are NULL if only its fingerprint is known. */
struct sharing key_sharing(const struct ruleset *ruleset, const struct rule *rule, struct text key);

/* Whether the rule takes parts of its key from the customers file, and no row has these. There is a
 * part for each of the rule's. */
bool key_lacks_customer(const struct ruleset *ruleset, const struct rule *rule,
                        const struct text *parts);

#endif
