/* A pattern covers another if it fits that one's text. It is looked up by that text, and then by
 * stem. Thousands of different patterns with one stem would still take quadratic time, so the work
 * for a file has a bound. */
#include "rules/coverage.h"

#include "base/numbers.h"

enum {
    WORK_MAX = 400 * 1000 * 1000,
    WORK_PER_COMPARISON = 32,
    WORK_PER_LINK = 4,
};

struct coverage_link {
    const struct text *pattern;
    uint32_t rule;
    uint32_t previous; /* the number plus 1 of another with the same key, or 0 */
};

static const struct {
    size_t offset;
    bool (*fits)(struct text pattern, struct text text);
} fields[] = {
    [COVERAGE_HOSTS] = {offsetof(struct match, hosts), pattern_fits},
    [COVERAGE_PATHS] = {offsetof(struct match, paths), path_pattern_fits},
    [COVERAGE_METHODS] = {offsetof(struct match, methods), method_fits},
};

static const struct texts *patterns_of(const struct match *match, size_t field)
{
    return (const void *)((const char *)match + fields[field].offset);
}

static bool add_link(struct coverage_patterns *patterns, struct text key, struct coverage_link link)
{
    uint32_t count = patterns->keys.count, number = string_table_add(&patterns->keys, key);
    if (number == count)
        buffer_add(&patterns->heads, (struct text){(const char *)&(uint32_t){0}, sizeof(uint32_t)});
    if (number == NO_STRING || patterns->heads.failed)
        return false;
    uint32_t *head = (uint32_t *)(void *)patterns->heads.bytes + number;
    link.previous = *head;
    buffer_add(&patterns->links, (struct text){(const char *)&link, sizeof link});
    *head = (uint32_t)(patterns->links.size / sizeof link);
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
        /* A method fits others than itself, so it has no stem. */
        struct text stem = field == COVERAGE_METHODS ? TEXT("") : pattern_stem(*link.pattern);
        patterns->longest_stem = max_u64(patterns->longest_stem, stem.size);
        if (!add_link(patterns, *link.pattern, link) ||
            (stem.size < link.pattern->size && !add_link(patterns, stem, link)))
            return false;
    }
    return true;
}

void coverage_begin(struct coverage *coverage, const struct ruleset *ruleset)
{
    *coverage = (struct coverage){.ruleset = ruleset, .work_left = WORK_MAX};
    for (uint32_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        if (!rule_is_by_address(rule) || rule->shadow || !rule->limit_sets[0].count ||
            rule->match.networks.count || rule->match.header_count)
            continue;
        rule_mask_add(coverage->by_address.words, i);
        for (size_t field = 0; field < COVERAGE_FIELDS; field++)
            if (!add_field(coverage, i, field))
                coverage->work_left = 0;
    }
}

static void spend(struct coverage *coverage, uint64_t work)
{
    coverage->work_left = sub_floored(coverage->work_left, work);
}

/* The search for the rules that cover one pattern. */
struct search {
    size_t field;
    struct text pattern;
    struct rule_mask open; /* the candidates that are not yet known to cover it */
    size_t open_count;
};

static void try_key(struct coverage *coverage, struct search *search, struct text key)
{
    const struct coverage_patterns *patterns = &coverage->fields[search->field];
    const struct coverage_link *links = (const void *)patterns->links.bytes;
    if (!coverage->work_left || !search->open_count)
        return;
    uint32_t number = string_table_find(&patterns->keys, key);
    uint32_t next =
        number == NO_STRING ? 0 : ((const uint32_t *)(void *)patterns->heads.bytes)[number];
    spend(coverage, key.size);
    for (; next && search->open_count && coverage->work_left; next = links[next - 1].previous) {
        const struct coverage_link *link = &links[next - 1];
        uint64_t *word = &search->open.words[link->rule / 64], bit = UINT64_C(1) << link->rule % 64;
        spend(coverage, WORK_PER_LINK);
        if (!(*word & bit))
            continue;
        spend(coverage, WORK_PER_COMPARISON + link->pattern->size + search->pattern.size);
        if (fields[search->field].fits(*link->pattern, search->pattern)) {
            *word &= ~bit;
            search->open_count--;
        }
    }
}

/* Drops the candidates that do not cover `pattern`. Without one, only an absent field covers. */
static void narrow(struct coverage *coverage, struct rule_mask *candidates, size_t field,
                   const struct text *pattern)
{
    const struct coverage_patterns *patterns = &coverage->fields[field];
    size_t words = rule_mask_words(coverage->ruleset);
    struct search search = {.field = field};
    for (size_t w = 0; w < words; w++) {
        search.open.words[w] = candidates->words[w] & ~patterns->absent.words[w];
        if (search.open.words[w])
            search.open_count += (size_t)__builtin_popcountll(search.open.words[w]);
    }
    if (pattern) {
        search.pattern = *pattern;
        try_key(coverage, &search, *pattern);
        for (size_t end = 0; end < pattern->size && end <= patterns->longest_stem;
             end += 1 + text_find(text_from(*pattern, end + 1), '/'))
            try_key(coverage, &search, (struct text){pattern->bytes, end});
    }
    for (size_t w = 0; w < words; w++)
        candidates->words[w] &= ~search.open.words[w];
}

enum coverage_result coverage_of(struct coverage *coverage, const struct match *match)
{
    struct rule_mask candidates = coverage->by_address;
    for (size_t field = 0; field < COVERAGE_FIELDS; field++) {
        const struct texts *patterns = patterns_of(match, field);
        if (!patterns->count)
            narrow(coverage, &candidates, field, NULL);
        for (size_t i = 0; i < patterns->count; i++)
            narrow(coverage, &candidates, field, &patterns->items[i]);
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
        buffer_free(&coverage->fields[field].heads);
        buffer_free(&coverage->fields[field].links);
    }
}
