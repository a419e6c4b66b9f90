/* A pattern's stem is its whole segments before any star. A path can fit it only by starting with
 * that stem, so looking up a path's few beginnings finds every rule that could match. */
#include "core/numbers.h"
#include "rules/match.h"

struct rule_link {
    size_t rule;
    struct rule_link *next;
};

struct text pattern_stem(struct text pattern)
{
    size_t star = text_find(pattern, '*');
    if (star < pattern.size) {
        const char *slash = memrchr(pattern.bytes, '/', star);
        pattern.size = slash ? (size_t)(slash - pattern.bytes) : 0;
    }
    return pattern;
}

static bool index_patterns(struct rules *rules, size_t rule, const struct texts *patterns)
{
    struct path_index *index = &rules->index;
    for (size_t i = 0; i < patterns->count; i++) {
        struct text stem = pattern_stem(patterns->items[i]);
        uint32_t number = catalog_add(&index->stems, stem);
        if (number == CATALOG_NONE)
            return false;
        if (index->rules[number] && index->rules[number]->rule == rule)
            continue;
        struct rule_link *link = rules_allocate(rules, 1, sizeof *link);
        if (!link)
            return false;
        *link = (struct rule_link){rule, index->rules[number]};
        index->rules[number] = link;
        size_t depth = 0;
        for (size_t at = 0; at < stem.size; at++)
            depth += stem.bytes[at] == '/';
        index->depth = max_u64(index->depth, depth);
        index->longest_stem = max_u64(index->longest_stem, stem.size);
    }
    return true;
}

bool path_index_build(struct rules *rules)
{
    struct path_index *index = &rules->index;
    size_t patterns = 0;
    for (size_t i = 0; i < rules->count; i++)
        patterns += 2 * rules->items[i].match.paths.count;
    index->rules = rules_allocate(rules, patterns, sizeof(struct rule_link *));
    index->others = rules_allocate(rules, rule_set_words(rules), sizeof *index->others);
    if (!index->rules || !index->others)
        return false;
    for (size_t i = 0; i < rules->count; i++) {
        const struct match *match = &rules->items[i].match;
        if (rule_has_part(&rules->items[i], KEY_CALLER))
            continue;
        if (!match->paths.count)
            rule_set_add(index->others, i);
        if (!index_patterns(rules, i, &match->paths) ||
            !index_patterns(rules, i, &match->clean_paths))
            return false;
    }
    return true;
}

static void search_path(const struct path_index *index, struct text path, struct rule_set *found)
{
    for (size_t depth = 0, end = 0; depth <= index->depth && end <= index->longest_stem; depth++) {
        uint32_t number = catalog_find(&index->stems, (struct text){path.bytes, end});
        for (const struct rule_link *link = number == CATALOG_NONE ? NULL : index->rules[number];
             link; link = link->next)
            rule_set_add(found->words, link->rule);
        if (end == path.size)
            break;
        end += 1 + text_find(text_from(path, end + 1), '/');
    }
}

void path_index_search(const struct rules *rules, const struct subject *subject,
                       struct rule_set *found)
{
    memcpy(found->words, rules->index.others, rule_set_words(rules) * sizeof(uint64_t));
    if (!rules->index.stems.count)
        return;
    search_path(&rules->index, subject->path, found);
    if (!text_equal(subject->path, subject->clean_path))
        search_path(&rules->index, subject->clean_path, found);
    if (!text_equal(subject->clean_path, subject->resolved_path))
        search_path(&rules->index, subject->resolved_path, found);
}
