/* How one key of one rule is shown to an operator, without giving a secret away. */
#ifndef PENSTOCK_RULES_CLIENT_H
#define PENSTOCK_RULES_CLIENT_H

#include "base/numbers.h"
#include "rules/ruleset.h"

/* Any bytes. What does not fit is cut off. */
struct short_text {
    uint8_t size;
    char bytes[79];
};

struct client {
    uint64_t fingerprint;
    struct short_text name; /* empty for a key that may be a secret */
    struct short_text plan; /* the override that it has without a grant; empty for none */
};

static inline struct text short_text(const struct short_text *text)
{
    return (struct text){text->bytes, text->size};
}

static inline void short_text_add(struct short_text *to, struct text text)
{
    text.size = min_u64(text.size, sizeof to->bytes - to->size);
    to->size = (uint8_t)(write_text(to->bytes + to->size, text) - to->bytes);
}

static inline struct short_text short_text_of(struct text text)
{
    struct short_text copy = {0};
    short_text_add(&copy, text);
    return copy;
}

/* For a rule that is open. It is 0 if the rule has no limit at all. */
static inline uint64_t key_fingerprint(const struct rule *rule, struct text key)
{
    return penstock_fingerprint(rule->limiter, key.bytes, key.size);
}

/* Empty unless the rule says show_key, or every part of the key is an address or a customer's cell
 * other than their key. A global rule's key is named "everyone". */
struct short_text key_public_name(const struct ruleset *ruleset, const struct rule *rule,
                                  struct text key);

/* An override's name, or "#N" for an unnamed one. Empty for the rule's own limits. */
struct text plan_name(const struct rule *rule, const struct limit_set *limit_set);

/* The limits that plan_name gives this name, or else the rule's own. */
const struct limit_set *plan_limits(const struct rule *rule, struct text name);

void client_pack(struct buffer *out, const struct client *client);
struct client client_unpack(struct text *entry);

/* For qsort and bsearch, on structs that start with a struct client. */
int client_compare(const void *a, const void *b);

#endif
