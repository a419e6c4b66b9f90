#include "rules/match.h"

static bool any_needs_url(const struct match *matches, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (matches[i].hosts.count || matches[i].paths.count)
            return true;
    return false;
}

bool rules_need_url(const struct rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct rule *rule = &rules->items[i];
        if (any_needs_url(&rule->match, 1) ||
            any_needs_url(rule->unless.items, rule->unless.count) ||
            rule_has_part(rule, KEY_HOST) || rule_has_part(rule, KEY_PATH))
            return true;
    }
    return any_needs_url(rules->unless.items, rules->unless.count);
}

bool subject_of(const struct request *request, struct buffer *scratch, struct subject *subject)
{
    buffer_clear(scratch);
    host_normalized(scratch, request->host);
    size_t host_end = scratch->size;
    path_as_sent(scratch, request->target);
    size_t path_end = scratch->size;
    path_cleaned(scratch, request->target);
    size_t clean_end = scratch->size;
    if (scratch->failed)
        return false;
    struct text path = {scratch->bytes + host_end, path_end - host_end};
    bool is_plain = text_find(path, '\\') == path.size &&
                    text_equal(path, text_from(buffer_text(scratch), path_end));
    if (!is_plain)
        path_resolved(scratch, request->target);
    struct text all = buffer_text(scratch),
                clean_path = {all.bytes + path_end, clean_end - path_end};
    *subject = (struct subject){request,
                                {all.bytes, host_end},
                                {all.bytes + host_end, path.size},
                                clean_path,
                                is_plain ? clean_path : text_from(all, clean_end)};
    return !scratch->failed;
}

/* Each piece between two stars is taken at its first place, which never needs undoing. */
bool pattern_fits(struct text pattern, struct text text)
{
    if (text_find(pattern, '*') == pattern.size)
        return text_equal(pattern, text);
    struct text piece = text_cut(&pattern, '*');
    if (!text_starts_with(text, piece))
        return false;
    text = text_from(text, piece.size);
    while (text_find(pattern, '*') < pattern.size) {
        piece = text_cut(&pattern, '*');
        const char *found = memmem(text.bytes, text.size, piece.bytes, piece.size);
        if (!found)
            return false;
        text = text_from(text, (size_t)(found - text.bytes) + piece.size);
    }
    return text.size >= pattern.size &&
           text_equal(text_from(text, text.size - pattern.size), pattern);
}

bool path_pattern_fits(struct text pattern, struct text path)
{
    return pattern_fits(pattern, path) ||
           (pattern.size >= 2 && text_equal(text_from(pattern, pattern.size - 2), TEXT("/*")) &&
            pattern_fits((struct text){pattern.bytes, pattern.size - 2}, path));
}

bool method_fits(struct text pattern, struct text method)
{
    return text_equal_nocase(pattern, method) || text_equal(pattern, TEXT("*")) ||
           (text_equal_nocase(pattern, TEXT("GET")) && text_equal_nocase(method, TEXT("HEAD")));
}

static bool any_fits(const struct texts *patterns, struct text text,
                     bool (*fits)(struct text, struct text))
{
    for (size_t i = 0; i < patterns->count; i++)
        if (fits(patterns->items[i], text))
            return true;
    return !patterns->count;
}

static bool header_fits(const struct header_match *match, const struct request *request)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (text_equal_nocase(request->headers[i].name, match->name) &&
            any_fits(&match->values, request->headers[i].value, pattern_fits))
            return true;
    return false;
}

static bool fits_but_for_path(const struct match *match, const struct subject *subject)
{
    const struct request *request = subject->request;
    if (match->networks.count &&
        (request->client_name.size || !networks_hold(&match->networks, &request->client)))
        return false;
    for (size_t i = 0; i < match->header_count; i++)
        if (!header_fits(&match->headers[i], request))
            return false;
    return any_fits(&match->methods, request->method, method_fits) &&
           any_fits(&match->hosts, subject->host, pattern_fits);
}

/* A backend may read a path in any of these ways. So one is enough to be limited, and all are
 * needed to be exempt. */
bool is_exempt(const struct matches *unless, const struct subject *subject)
{
    for (size_t i = 0; i < unless->count; i++) {
        const struct match *match = &unless->items[i];
        if (any_fits(&match->paths, subject->path, path_pattern_fits) &&
            any_fits(&match->clean_paths, subject->clean_path, path_pattern_fits) &&
            any_fits(&match->clean_paths, subject->resolved_path, path_pattern_fits) &&
            fits_but_for_path(match, subject))
            return true;
    }
    return false;
}

bool rule_fits(const struct rule *rule, const struct subject *subject)
{
    return (any_fits(&rule->match.paths, subject->path, path_pattern_fits) ||
            any_fits(&rule->match.clean_paths, subject->clean_path, path_pattern_fits) ||
            any_fits(&rule->match.clean_paths, subject->resolved_path, path_pattern_fits)) &&
           fits_but_for_path(&rule->match, subject) && !is_exempt(&rule->unless, subject);
}
