#include "rules/request/request.h"

#include "base/numbers.h"

struct rule_link {
    size_t rule;
    struct rule_link *next;
};

struct text pattern_prefix(struct text pattern)
{
    size_t star = text_find(pattern, '*');
    if (star < pattern.size) {
        const char *slash = memrchr(pattern.bytes, '/', star);
        pattern.size = slash ? (size_t)(slash - pattern.bytes) : 0;
    }
    return pattern;
}

static bool index_patterns(struct ruleset *ruleset, size_t rule, const struct texts *patterns)
{
    struct path_index *index = &ruleset->index;
    for (size_t i = 0; i < patterns->count; i++) {
        struct text prefix = pattern_prefix(patterns->items[i]);
        uint32_t number = string_table_add(&index->prefixes, prefix);
        if (number == NO_STRING)
            return false;
        if (index->rules[number] && index->rules[number]->rule == rule)
            continue;
        struct rule_link *link = ruleset_allocate(ruleset, 1, sizeof *link);
        if (!link)
            return false;
        *link = (struct rule_link){rule, index->rules[number]};
        index->rules[number] = link;
        size_t depth = 0;
        for (size_t at = 0; at < prefix.size; at++)
            depth += prefix.bytes[at] == '/';
        index->depth = max_u64(index->depth, depth);
        index->longest_prefix = max_u64(index->longest_prefix, prefix.size);
    }
    return true;
}

bool path_index_build(struct ruleset *ruleset)
{
    struct path_index *index = &ruleset->index;
    size_t patterns = 0;
    for (size_t i = 0; i < ruleset->rule_count; i++)
        patterns += 2 * ruleset->rules[i].match.paths.count;
    index->rules = ruleset_allocate(ruleset, patterns, sizeof(struct rule_link *));
    index->others = ruleset_allocate(ruleset, rule_mask_words(ruleset), sizeof *index->others);
    if (!index->rules || !index->others)
        return false;
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct match *match = &ruleset->rules[i].match;
        if (rule_is_only_called(&ruleset->rules[i]))
            continue;
        if (!match->paths.count)
            rule_mask_add(index->others, i);
        if (!index_patterns(ruleset, i, &match->paths) ||
            !index_patterns(ruleset, i, &match->clean_paths))
            return false;
    }
    return true;
}

static void search_path(const struct path_index *index, struct text path, struct rule_mask *found)
{
    for (size_t depth = 0, end = 0; depth <= index->depth && end <= index->longest_prefix;
         depth++) {
        uint32_t number = string_table_find(&index->prefixes, (struct text){path.bytes, end});
        for (const struct rule_link *link = number == NO_STRING ? NULL : index->rules[number]; link;
             link = link->next)
            rule_mask_add(found->words, link->rule);
        if (end == path.size)
            break;
        end += 1 + text_find(text_from(path, end + 1), '/');
    }
}

void path_index_search(const struct ruleset *ruleset, const struct prepared_request *prepared,
                       struct rule_mask *found)
{
    memcpy(found->words, ruleset->index.others, rule_mask_words(ruleset) * sizeof(uint64_t));
    if (!ruleset->index.prefixes.count)
        return;
    search_path(&ruleset->index, prepared->path, found);
    if (!text_equal(prepared->path, prepared->clean_path))
        search_path(&ruleset->index, prepared->clean_path, found);
    if (!text_equal(prepared->clean_path, prepared->resolved_path))
        search_path(&ruleset->index, prepared->resolved_path, found);
}
