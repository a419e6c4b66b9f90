/* Whether some rule by address limits every request that a match fits. */
#ifndef PENSTOCK_RULES_COVERAGE_H
#define PENSTOCK_RULES_COVERAGE_H

#include "rules/match.h"

enum coverage_field {
    COVERAGE_HOSTS,
    COVERAGE_PATHS,
    COVERAGE_METHODS,
    COVERAGE_FIELDS,
};

/* One field's patterns, of all the rules by address. */
struct coverage_patterns {
    struct string_table keys; /* each pattern's own text, and its stem */
    struct buffer heads;      /* for each key, a uint32_t: its latest link's number plus 1 */
    struct buffer links;      /* of struct coverage_link */
    size_t longest_stem;      /* in bytes */
    struct rule_mask absent;  /* the rules that do not have the field, which anything fits */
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
    COVERAGE_UNKNOWN, /* memory ran out, or the work that is allowed for a file */
};

void coverage_begin(struct coverage *coverage, const struct ruleset *ruleset);
enum coverage_result coverage_of(struct coverage *coverage, const struct match *match);
void coverage_free(struct coverage *coverage);

#endif
