/* The field `refusal`: the status, type and body that a rule refuses with. */
#ifndef PENSTOCK_RULES_REFUSAL_H
#define PENSTOCK_RULES_REFUSAL_H

#include "rules/document.h"

enum placeholder {
    PLACEHOLDER_RULE,
    PLACEHOLDER_RETRY_AFTER,
    PLACEHOLDER_LIMIT,
    PLACEHOLDER_PLAN,
    PLACEHOLDERS,
};

/* Replaces those members of `refusal` that the node gives. The node may be NULL. */
void load_refusal(struct loader *loader, const struct node *node, struct refusal *refusal);

/* Adds the refusal's own body, with each placeholder's value escaped as the body's type needs. */
void refusal_write_body(struct buffer *out, const struct refusal *refusal,
                        const struct text values[PLACEHOLDERS]);

#endif
