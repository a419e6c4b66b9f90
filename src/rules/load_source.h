/* Reading a source, such as header:X-Plan. `what` names the field in a message. */
#ifndef PENSTOCK_RULES_LOAD_SOURCE_H
#define PENSTOCK_RULES_LOAD_SOURCE_H

#include "rules/document.h"

/* Any kind of source. */
struct value_source load_key_part(struct loader *loader, const struct node *node, const char *what);

/* A source that a request has a value for. Returns NULL if `node` is. */
const struct value_source *load_source(struct loader *loader, const struct node *node,
                                       const char *what);

/* The number of a column among those that are kept. Unless `line` is 0, the file must have it. */
uint32_t load_column(struct loader *loader, unsigned line, struct text name);

/* Adds a column's name as it is compared: in lower case, with _ for a space or a hyphen. */
void column_name_normalized(struct buffer *out, struct text name);

#endif
