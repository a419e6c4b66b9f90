/* Which rules a request matches. */
#ifndef PENSTOCK_RULES_MATCH_H
#define PENSTOCK_RULES_MATCH_H

#include "rules/request.h"

/* Texts of a request that patterns search: one text, and then the values of some headers. Once
 * patterns have searched too much of them, they are scanned for all patterns at once. */
struct searched_texts {
    struct text first;
    const struct header *headers;
    size_t header_count;
    const struct substring_index *substrings;
    size_t bytes_searched;
    struct substring_scan scan;
};

/* A request, with the parts that take work to compare worked out once. */
struct prepared_request {
    const struct ruleset *ruleset;
    const struct request *request;
    struct text host, path, clean_path, resolved_path;
    struct text override_methods;   /* those that it asks for in place of its own, with commas */
    bool has_too_many_methods;      /* for that list */
    struct address_text client_key; /* its size is 0 until a rule needs it */
    struct searched_texts url_and_headers; /* its first text has those, end to end */
    struct searched_texts *variables; /* one for each, once any has had a long value; else NULL */

    bool has_sought_customer;
    enum value_result customer_result;
    uint32_t customer; /* the row, if that result is VALUE_FOUND */
};

bool ruleset_need_url(const struct ruleset *ruleset);
bool ruleset_need_method(const struct ruleset *ruleset);

/* The prepared texts live in `scratch`. False without memory; if true, call prepared_request_free.
 */
bool prepare_request(struct prepared_request *prepared, const struct ruleset *ruleset,
                     const struct request *request, struct buffer *scratch);
void prepared_request_free(struct prepared_request *prepared);

/* Indexes what the rules' patterns have between stars. False without memory. */
bool ruleset_index_substrings(struct ruleset *ruleset);

/* In a pattern, * stands for any text. */
bool pattern_matches(struct text pattern, struct text text);

/* The same, but a pattern that ends in a slash and a star also matches the path before them. */
bool path_pattern_matches(struct text pattern, struct text path);

bool method_matches(struct text pattern, struct text method);

bool is_exempt(const struct matches *unless, struct prepared_request *prepared);
bool rule_matches(const struct rule *rule, struct prepared_request *prepared);

enum path_reading {
    PATH_AS_SENT,
    PATH_CLEANED,
    PATH_RESOLVED,
};

/* Whether a request fits a match, if it has this one method, and its path is read in this one way.
 */
bool match_fits_reading(const struct match *match, struct text method, enum path_reading reading,
                        struct prepared_request *prepared);

/* A bit for each rule. */
struct rule_mask {
    uint64_t words[(RULES_MAX + 63) / 64];
};

static inline size_t rule_mask_words(const struct ruleset *ruleset)
{
    return (ruleset->rule_count + 63) / 64;
}

static inline void rule_mask_add(uint64_t *words, size_t rule)
{
    words[rule / 64] |= UINT64_C(1) << rule % 64;
}

#endif
