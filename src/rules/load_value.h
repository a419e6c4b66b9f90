/* Reading plain values from the tree. Each call fails the load if the value is wrong, and uses
 * `what` to name the field in its message. */
#ifndef PENSTOCK_RULES_LOAD_VALUE_H
#define PENSTOCK_RULES_LOAD_VALUE_H

#include "rules/document.h"

/* Sets values[i] to the value of the field names[i], or NULL. `names` ends with NULL. */
void load_fields(struct loader *loader, const struct node *map, const char *what,
                 const char *const *names, const struct node **values);

/* The index of a word among `names`, which ends with NULL. */
size_t load_choice(struct loader *loader, unsigned line, struct text word, const char *what,
                   const char *const *names);

struct text load_text(struct loader *loader, const struct node *node, const char *what);

/* The path of a file that the rules name. */
const char *load_path(struct loader *loader, const struct node *node, const char *what);

/* These four leave `*value` as it is if `node` is NULL. */
void load_string(struct loader *loader, const struct node *node, const char *what,
                 const char **value);
void load_number(struct loader *loader, const struct node *node, const char *what, uint64_t least,
                 uint64_t most, uint64_t *value);
void load_duration(struct loader *loader, const struct node *node, const char *what,
                   int64_t *value);
void load_boolean(struct loader *loader, const struct node *node, const char *what, bool *value);

/* Warns if a valid limit or duration has the unit M, which is minutes but looks like months. */
void load_check_units(struct loader *loader, const struct node *node);

#endif
