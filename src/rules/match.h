/* Which rules a request fits. */
#ifndef PENSTOCK_RULES_MATCH_H
#define PENSTOCK_RULES_MATCH_H

#include "rules/request.h"

/* A request, with the parts that take work to compare worked out once. */
struct subject {
    const struct request *request;
    struct text host, path, clean_path, resolved_path;
    struct text url; /* those four, end to end */

    /* Once patterns have searched too much of a long request, it is scanned for all of them. */
    const struct substring_index *substrings;
    size_t bytes_searched;
    struct substring_scan scan;
};

bool rules_need_url(const struct rules *rules);

/* The subject's texts live in `scratch`. False without memory; if true, call subject_end. */
bool subject_begin(struct subject *subject, const struct rules *rules,
                   const struct request *request, struct buffer *scratch);
void subject_end(struct subject *subject);

/* Indexes what the rules' patterns have between stars. False without memory. */
bool rules_index_substrings(struct rules *rules);

/* In a pattern, * stands for any text. */
bool pattern_fits(struct text pattern, struct text text);

/* The same, but a pattern that ends in a slash and a star also fits the path before them. */
bool path_pattern_fits(struct text pattern, struct text path);

bool method_fits(struct text pattern, struct text method);

bool is_exempt(const struct matches *unless, struct subject *subject);
bool rule_fits(const struct rule *rule, struct subject *subject);

/* A bit for each rule. */
struct rule_set {
    uint64_t words[(RULES_MAX + 63) / 64];
};

static inline size_t rule_set_words(const struct rules *rules)
{
    return (rules->count + 63) / 64;
}

static inline void rule_set_add(uint64_t *words, size_t rule)
{
    words[rule / 64] |= UINT64_C(1) << rule % 64;
}

/* A pattern's whole segments before any star. */
struct text pattern_stem(struct text pattern);

/* False without memory. */
bool path_index_build(struct rules *rules);

/* Finds the rules that are worth trying. */
void path_index_search(const struct rules *rules, const struct subject *subject,
                       struct rule_set *found);

#endif
