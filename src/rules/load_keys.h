/* Reading the keys that overrides list, in the rules file and in keys files. Only their hashes are
 * kept, and a keys file is read in pieces. */
#ifndef PENSTOCK_RULES_LOAD_KEYS_H
#define PENSTOCK_RULES_LOAD_KEYS_H

#include "rules/document.h"

/* An override's `keys` and `keys_file`. Either may be NULL. */
struct listed_keys {
    const struct node *list, *file;
};

/* `listed` has an item for each of the rule's overrides. */
void load_override_keys(struct loader *loader, struct rule *rule, const struct listed_keys *listed);

#endif
