/* Whether every request that a `match` selects is also limited by some rule by address. If not, a
 * client can escape a limit by inventing keys. */
#ifndef PENSTOCK_RULES_CONFIG_COVERAGE_H
#define PENSTOCK_RULES_CONFIG_COVERAGE_H

#include "rules/request/request.h"

enum coverage_field {
    COVERAGE_HOSTS,
    COVERAGE_PATHS,
    COVERAGE_METHODS,
    COVERAGE_FIELDS,
};

/* An item in the list of patterns under one key. Links are numbered from 1, and 0 ends a list. */
struct coverage_link {
    const struct text *pattern;
    uint32_t rule;
    uint32_t previous;
};

/* One field's patterns, of all the rules by address. */
struct coverage_patterns {
    struct string_table keys; /* each pattern's own text, and its prefix */
    ARRAY_OF(uint32_t) heads; /* for each key, the number of its latest link */
    ARRAY_OF(struct coverage_link) links;
    size_t longest_prefix;   /* in bytes */
    struct rule_mask absent; /* the rules without this field, which match any value */
};

struct coverage {
    const struct ruleset *ruleset;
    struct coverage_patterns fields[COVERAGE_FIELDS];
    struct rule_mask by_address;
    uint64_t work_left; /* in bytes compared, roughly */
};

enum coverage_result {
    COVERED,
    NOT_COVERED,
    COVERAGE_UNKNOWN, /* memory or work_left ran out */
};

void coverage_begin(struct coverage *coverage, const struct ruleset *ruleset);
enum coverage_result coverage_of(struct coverage *coverage, const struct match *match);
void coverage_free(struct coverage *coverage);

#endif
