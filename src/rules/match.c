#include "rules/match.h"

enum {
    SHORT_TEXT_BYTES = 128,       /* searching it costs no more than asking a scan */
    BYTES_BEFORE_SCAN = 64 << 10, /* searching that much costs about as much as a small scan */
};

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

static void add_substrings(struct buffer *substrings, const struct texts *patterns)
{
    for (size_t i = 0; i < patterns->count; i++) {
        struct text rest = patterns->items[i];
        for (text_cut(&rest, '*'); text_find(rest, '*') < rest.size;) {
            struct text piece = text_cut(&rest, '*');
            if (piece.size)
                buffer_add(substrings, (struct text){(const char *)&piece, sizeof piece});
        }
    }
}

static void add_substrings_of_matches(struct buffer *substrings, const struct match *matches,
                                      size_t count)
{
    for (size_t i = 0; i < count; i++) {
        add_substrings(substrings, &matches[i].hosts);
        add_substrings(substrings, &matches[i].paths);
        add_substrings(substrings, &matches[i].clean_paths);
        for (size_t h = 0; h < matches[i].header_count; h++)
            add_substrings(substrings, &matches[i].headers[h].values);
    }
}

bool rules_index_substrings(struct rules *rules)
{
    struct buffer substrings = {0};
    add_substrings_of_matches(&substrings, rules->unless.items, rules->unless.count);
    for (size_t i = 0; i < rules->count; i++) {
        const struct rule *rule = &rules->items[i];
        add_substrings_of_matches(&substrings, &rule->match, 1);
        add_substrings_of_matches(&substrings, rule->unless.items, rule->unless.count);
    }
    bool ok =
        !substrings.failed && substring_index_build(&rules->substrings, (void *)substrings.bytes,
                                                    substrings.size / sizeof(struct text));
    buffer_free(&substrings);
    return ok;
}

/* Where a form of the path lies in the scratch buffer, which may yet move. */
struct span {
    size_t start, size;
};

static struct text text_at(const struct buffer *scratch, struct span span)
{
    return (struct text){buffer_text(scratch).bytes + span.start, span.size};
}

/* Adds a form of the path, unless it is the same as the `last`. */
static struct span add_path(struct buffer *scratch, void (*form)(struct buffer *, struct text),
                            struct text target, struct span last)
{
    struct span added = {.start = scratch->size};
    form(scratch, target);
    added.size = scratch->size - added.start;
    if (!text_equal(text_at(scratch, added), text_at(scratch, last)))
        return added;
    scratch->size = added.start;
    return last;
}

bool subject_begin(struct subject *subject, const struct rules *rules,
                   const struct request *request, struct buffer *scratch)
{
    *subject = (struct subject){.request = request, .substrings = &rules->substrings};
    if (!rules->need_url)
        return true;
    buffer_clear(scratch);
    host_normalized(scratch, request->host);
    struct span host = {0, scratch->size};
    struct span path = add_path(scratch, path_as_sent, request->target, (struct span){0});
    struct span clean = add_path(scratch, path_cleaned, request->target, path);
    bool is_plain = clean.start == path.start && clean.size == path.size &&
                    text_find(text_at(scratch, path), '\\') == path.size;
    struct span resolved =
        is_plain ? clean : add_path(scratch, path_resolved, request->target, clean);
    subject->url = buffer_text(scratch);
    subject->host = text_at(scratch, host);
    subject->path = text_at(scratch, path);
    subject->clean_path = text_at(scratch, clean);
    subject->resolved_path = text_at(scratch, resolved);
    return !scratch->failed;
}

void subject_end(struct subject *subject)
{
    substring_scan_free(&subject->scan);
}

/* A text that patterns are tried on. In a scan, the URL comes first and then each header's value.
 */
struct haystack {
    struct text text;
    struct subject *subject; /* NULL if it is no part of a request */
    size_t position;
};

static struct haystack part_of_url(struct subject *subject, struct text text)
{
    return (struct haystack){text, subject,
                             text.size ? (size_t)(text.bytes - subject->url.bytes) : 0};
}

static void scan(struct subject *subject)
{
    const struct request *request = subject->request;
    size_t position = subject->url.size, total_bytes = position;
    for (size_t i = 0; i < request->header_count; i++)
        total_bytes += request->headers[i].value.size;
    if (!substring_scan_begin(&subject->scan, subject->substrings, total_bytes))
        return;
    substring_scan_add(&subject->scan, subject->url, 0);
    for (size_t i = 0; i < request->header_count; position += request->headers[i++].value.size)
        substring_scan_add(&subject->scan, request->headers[i].value, position);
}

/* As memmem, in what follows the first `skipped` bytes. */
static const char *find_piece(const struct haystack *haystack, size_t skipped, struct text piece)
{
    struct subject *subject = haystack->subject;
    struct text rest = text_from(haystack->text, skipped);
    if (subject && rest.size > SHORT_TEXT_BYTES) {
        if (!subject->scan.blocks && subject->bytes_searched > BYTES_BEFORE_SCAN)
            scan(subject);
        if (subject->scan.blocks)
            return substring_scan_find(&subject->scan, rest, haystack->position + skipped, piece);
        subject->bytes_searched += rest.size;
    }
    return memmem(rest.bytes, rest.size, piece.bytes, piece.size);
}

/* Each piece between two stars is taken at its first place, which never needs undoing. */
static bool fits(struct text pattern, const struct haystack *haystack)
{
    struct text text = haystack->text;
    if (text_find(pattern, '*') == pattern.size)
        return text_equal(pattern, text);
    struct text piece = text_cut(&pattern, '*');
    if (!text_starts_with(text, piece))
        return false;
    size_t used = piece.size;
    while (text_find(pattern, '*') < pattern.size) {
        piece = text_cut(&pattern, '*');
        if (!piece.size)
            continue;
        const char *found = find_piece(haystack, used, piece);
        if (!found)
            return false;
        used = (size_t)(found - text.bytes) + piece.size;
    }
    return text.size - used >= pattern.size &&
           text_equal(text_from(text, text.size - pattern.size), pattern);
}

static bool fits_as_path(struct text pattern, const struct haystack *path)
{
    return fits(pattern, path) ||
           (pattern.size >= 2 && text_equal(text_from(pattern, pattern.size - 2), TEXT("/*")) &&
            fits((struct text){pattern.bytes, pattern.size - 2}, path));
}

bool pattern_fits(struct text pattern, struct text text)
{
    return fits(pattern, &(struct haystack){.text = text});
}

bool path_pattern_fits(struct text pattern, struct text path)
{
    return fits_as_path(pattern, &(struct haystack){.text = path});
}

bool method_fits(struct text pattern, struct text method)
{
    return text_equal_nocase(pattern, method) || text_equal(pattern, TEXT("*")) ||
           (text_equal_nocase(pattern, TEXT("GET")) && text_equal_nocase(method, TEXT("HEAD")));
}

static bool any_method_fits(const struct texts *patterns, struct text method)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (method_fits(patterns->items[i], method))
            return true;
    return !patterns->count;
}

static bool any_fits(const struct texts *patterns, struct haystack haystack,
                     bool (*fit)(struct text, const struct haystack *))
{
    for (size_t i = 0; i < patterns->count; i++)
        if (fit(patterns->items[i], &haystack))
            return true;
    return !patterns->count;
}

static bool any_path_fits(const struct texts *patterns, struct subject *subject, struct text path)
{
    return any_fits(patterns, part_of_url(subject, path), fits_as_path);
}

static bool header_fits(const struct header_match *match, struct subject *subject)
{
    const struct header *headers = subject->request->headers;
    size_t position = subject->url.size;
    for (size_t i = 0; i < subject->request->header_count; position += headers[i++].value.size)
        if (text_equal_nocase(headers[i].name, match->name) &&
            any_fits(&match->values, (struct haystack){headers[i].value, subject, position}, fits))
            return true;
    return false;
}

static bool fits_but_for_path(const struct match *match, struct subject *subject)
{
    const struct request *request = subject->request;
    if (match->networks.count &&
        (request->client_name.size || !networks_hold(&match->networks, &request->client)))
        return false;
    for (size_t i = 0; i < match->header_count; i++)
        if (!header_fits(&match->headers[i], subject))
            return false;
    return any_method_fits(&match->methods, request->method) &&
           any_fits(&match->hosts, part_of_url(subject, subject->host), fits);
}

static bool resolves_otherwise(const struct subject *subject)
{
    return subject->resolved_path.bytes != subject->clean_path.bytes ||
           subject->resolved_path.size != subject->clean_path.size;
}

/* A backend may read a path in any of these ways. So one is enough to be limited, and all are
 * needed to be exempt. */
bool is_exempt(const struct matches *unless, struct subject *subject)
{
    for (size_t i = 0; i < unless->count; i++) {
        const struct match *match = &unless->items[i];
        if (any_path_fits(&match->paths, subject, subject->path) &&
            any_path_fits(&match->clean_paths, subject, subject->clean_path) &&
            any_path_fits(&match->clean_paths, subject, subject->resolved_path) &&
            fits_but_for_path(match, subject))
            return true;
    }
    return false;
}

bool rule_fits(const struct rule *rule, struct subject *subject)
{
    const struct match *match = &rule->match;
    return (any_path_fits(&match->paths, subject, subject->path) ||
            any_path_fits(&match->clean_paths, subject, subject->clean_path) ||
            (resolves_otherwise(subject) &&
             any_path_fits(&match->clean_paths, subject, subject->resolved_path))) &&
           fits_but_for_path(match, subject) && !is_exempt(&rule->unless, subject);
}
