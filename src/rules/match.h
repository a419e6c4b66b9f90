/* Which rules a request fits. */
#ifndef PENSTOCK_RULES_MATCH_H
#define PENSTOCK_RULES_MATCH_H

#include "rules/request.h"

/* A request, with the parts that take work to compare worked out once. */
struct subject {
    const struct request *request;
    struct text host, path, clean_path, resolved_path;
};

bool rules_need_url(const struct rules *rules);

/* The subject's texts live in `scratch`. False without memory. */
bool subject_of(const struct request *request, struct buffer *scratch, struct subject *subject);

/* In a pattern, * stands for any text. */
bool pattern_fits(struct text pattern, struct text text);

/* The same, but a pattern that ends in a slash and a star also fits the path before them. */
bool path_pattern_fits(struct text pattern, struct text path);

bool method_fits(struct text pattern, struct text method);

bool is_exempt(const struct matches *unless, const struct subject *subject);
bool rule_fits(const struct rule *rule, const struct subject *subject);

/* A bit for each rule. */
struct rule_set {
    uint64_t words[(RULES_MAX + 63) / 64];
};

static inline size_t rule_set_words(const struct rules *rules)
{
    return (rules->count + 63) / 64;
}

/* False without memory. */
bool path_index_build(struct rules *rules);

/* Finds the rules that are worth trying. */
void path_index_search(const struct rules *rules, const struct subject *subject,
                       struct rule_set *found);

#endif
