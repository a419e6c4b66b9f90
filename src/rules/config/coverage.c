/* Pattern A covers pattern B if A matches the text of B. To avoid comparing every pair, patterns
 * are indexed by their whole text and by their prefix (see path_index.c). Thousands of patterns
 * with one prefix would still take quadratic time, so the work for one ruleset is capped. */
#include "rules/config/coverage.h"

#include "base/numbers.h"
#include "rules/request/request.h"

enum {
    WORK_MAX = 400 * 1000 * 1000,
    WORK_PER_COMPARISON = 32,
    WORK_PER_LINK = 4,
};

static const struct {
    size_t offset;
    bool (*matches)(struct text pattern, struct text text);
} fields[] = {
    [COVERAGE_HOSTS] = {offsetof(struct match, hosts), pattern_matches},
    [COVERAGE_PATHS] = {offsetof(struct match, paths), path_pattern_matches},
    [COVERAGE_METHODS] = {offsetof(struct match, methods), method_matches},
};

static const struct texts *patterns_of(const struct match *match, size_t field)
{
    return (const void *)((const char *)match + fields[field].offset);
}

static bool add_link(struct coverage_patterns *patterns, struct text key, struct coverage_link link)
{
    uint32_t count = patterns->keys.count, number = string_table_add(&patterns->keys, key);
    if (number == count)
        array_add(&patterns->heads, 0);
    if (number == NO_STRING || patterns->heads.failed)
        return false;
    uint32_t *head = &patterns->heads.items[number];
    link.previous = *head;
    array_add(&patterns->links, link);
    *head = (uint32_t)patterns->links.count;
    return !patterns->links.failed;
}

static bool add_field(struct coverage *coverage, uint32_t rule, size_t field)
{
    struct coverage_patterns *patterns = &coverage->fields[field];
    const struct texts *texts = patterns_of(&coverage->ruleset->rules[rule].match, field);
    if (!texts->count)
        rule_mask_add(patterns->absent.words, rule);
    for (size_t i = 0; i < texts->count; i++) {
        struct coverage_link link = {&texts->items[i], rule, 0};
        /* GET also matches HEAD, and case is ignored, so every method goes under the empty prefix.
         */
        struct text prefix = field == COVERAGE_METHODS ? TEXT("") : pattern_prefix(*link.pattern);
        patterns->longest_prefix = max_u64(patterns->longest_prefix, prefix.size);
        if (!add_link(patterns, *link.pattern, link) ||
            (prefix.size < link.pattern->size && !add_link(patterns, prefix, link)))
            return false;
    }
    return true;
}

void coverage_begin(struct coverage *coverage, const struct ruleset *ruleset)
{
    *coverage = (struct coverage){.ruleset = ruleset, .work_left = WORK_MAX};
    for (uint32_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        if (!rule_is_by_client(rule) || rule->shadow || !rule->plans[0].count ||
            match_looks_beyond_url(&rule->match))
            continue;
        rule_mask_add(coverage->by_address.words, i);
        for (size_t field = 0; field < COVERAGE_FIELDS; field++)
            if (!add_field(coverage, i, field))
                coverage->work_left = 0;
    }
}

static void charge_work(struct coverage *coverage, uint64_t work)
{
    coverage->work_left = sub_floored(coverage->work_left, work);
}

/* The search for the rules that cover one pattern. */
struct search {
    size_t field;
    struct text pattern;
    struct rule_mask undecided; /* the candidates that are not yet known to cover it */
    size_t undecided_count;
};

static void try_patterns_under(struct coverage *coverage, struct search *search, struct text key)
{
    const struct coverage_patterns *patterns = &coverage->fields[search->field];
    const struct coverage_link *links = patterns->links.items;
    if (!coverage->work_left || !search->undecided_count)
        return;
    uint32_t number = string_table_find(&patterns->keys, key);
    uint32_t next = number == NO_STRING ? 0 : patterns->heads.items[number];
    charge_work(coverage, key.size);
    for (; next && search->undecided_count && coverage->work_left;
         next = links[next - 1].previous) {
        const struct coverage_link *link = &links[next - 1];
        uint64_t *word = &search->undecided.words[link->rule / 64], bit = UINT64_C(1)
                                                                          << link->rule % 64;
        charge_work(coverage, WORK_PER_LINK);
        if (!(*word & bit))
            continue;
        charge_work(coverage, WORK_PER_COMPARISON + link->pattern->size + search->pattern.size);
        if (fields[search->field].matches(*link->pattern, search->pattern)) {
            *word &= ~bit;
            search->undecided_count--;
        }
    }
}

/* Drops the candidates that do not cover `pattern`. A NULL pattern stands for any value, which only
 * a rule without the field covers. */
static void drop_uncovering(struct coverage *coverage, struct rule_mask *candidates, size_t field,
                            const struct text *pattern)
{
    const struct coverage_patterns *patterns = &coverage->fields[field];
    size_t words = rule_mask_words(coverage->ruleset);
    struct search search = {.field = field};
    for (size_t w = 0; w < words; w++) {
        search.undecided.words[w] = candidates->words[w] & ~patterns->absent.words[w];
        if (search.undecided.words[w])
            search.undecided_count += (size_t)__builtin_popcountll(search.undecided.words[w]);
    }
    if (pattern) {
        search.pattern = *pattern;
        try_patterns_under(coverage, &search, *pattern);
        for (size_t end = 0; end < pattern->size && end <= patterns->longest_prefix;
             end += 1 + text_find(text_from(*pattern, end + 1), '/'))
            try_patterns_under(coverage, &search, (struct text){pattern->bytes, end});
    }
    for (size_t w = 0; w < words; w++)
        candidates->words[w] &= ~search.undecided.words[w];
}

enum coverage_result coverage_of(struct coverage *coverage, const struct match *match)
{
    struct rule_mask candidates = coverage->by_address;
    for (size_t field = 0; field < COVERAGE_FIELDS; field++) {
        const struct texts *patterns = patterns_of(match, field);
        if (!patterns->count)
            drop_uncovering(coverage, &candidates, field, NULL);
        for (size_t i = 0; i < patterns->count; i++)
            drop_uncovering(coverage, &candidates, field, &patterns->items[i]);
    }
    for (size_t w = 0; w < rule_mask_words(coverage->ruleset); w++)
        if (candidates.words[w])
            return COVERED;
    return coverage->work_left ? NOT_COVERED : COVERAGE_UNKNOWN;
}

void coverage_free(struct coverage *coverage)
{
    for (size_t field = 0; field < COVERAGE_FIELDS; field++) {
        string_table_free(&coverage->fields[field].keys);
        array_free(&coverage->fields[field].heads);
        array_free(&coverage->fields[field].links);
    }
}
