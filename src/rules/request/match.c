#include "rules/request/request.h"

#include <stdlib.h>

enum {
    SHORT_TEXT_BYTES = 128,       /* searching it costs no more than asking a scan */
    BYTES_BEFORE_SCAN = 64 << 10, /* searching that much costs about as much as a small scan */
};

static bool match_ignores_url(const struct match *match, __attribute__((unused)) void *context)
{
    return !match->hosts.count && !match->paths.count;
}

static bool source_ignores_url(const struct value_source *source,
                               __attribute__((unused)) void *context)
{
    return source->kind != SOURCE_HOST && source->kind != SOURCE_PATH;
}

bool ruleset_need_url(const struct ruleset *ruleset)
{
    return ruleset->reads_calls || !ruleset_each_match(ruleset, match_ignores_url, NULL) ||
           !ruleset_each_source(ruleset, source_ignores_url, NULL);
}

static bool match_ignores_method(const struct match *match, __attribute__((unused)) void *context)
{
    return !match->methods.count;
}

bool ruleset_need_method(const struct ruleset *ruleset)
{
    return !ruleset_each_match(ruleset, match_ignores_method, NULL);
}

typedef ARRAY_OF(struct text) text_array;

static void add_substrings(text_array *substrings, const struct texts *patterns)
{
    for (size_t i = 0; i < patterns->count; i++) {
        struct text rest = patterns->items[i];
        for (text_cut(&rest, '*'); text_find(rest, '*') < rest.size;) {
            struct text piece = text_cut(&rest, '*');
            if (piece.size)
                array_add(substrings, piece);
        }
    }
}

static bool add_substrings_of_match(const struct match *match, void *substrings)
{
    add_substrings(substrings, &match->hosts);
    add_substrings(substrings, &match->paths);
    add_substrings(substrings, &match->clean_paths);
    for (size_t i = 0; i < match->header_count; i++)
        add_substrings(substrings, &match->headers[i].values);
    for (size_t i = 0; i < match->variable_count; i++)
        add_substrings(substrings, &match->variables[i].values);
    return true;
}

bool ruleset_index_substrings(struct ruleset *ruleset)
{
    text_array substrings = {0};
    ruleset_each_match(ruleset, add_substrings_of_match, &substrings);
    bool ok = !substrings.failed &&
              substring_index_build(&ruleset->substrings, substrings.items, substrings.count);
    array_free(&substrings);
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

bool prepare_request(struct prepared_request *prepared, const struct ruleset *ruleset,
                     const struct request *request, struct buffer *scratch)
{
    *prepared = (struct prepared_request){.ruleset = ruleset,
                                          .request = request,
                                          .url_and_headers = {.headers = request->headers,
                                                              .header_count = request->header_count,
                                                              .substrings = &ruleset->substrings}};
    buffer_clear(scratch);
    prepared->has_too_many_methods =
        ruleset->need_method && !request_override_methods(request, scratch);
    prepared->override_methods = buffer_text(scratch);
    if (!ruleset->need_url)
        return !scratch->failed;
    struct span methods = {0, scratch->size};
    host_normalized(scratch, request->host);
    struct span host = {methods.size, scratch->size - methods.size};
    struct span path = add_path(scratch, path_as_sent, request->target, (struct span){0});
    struct span clean = path, resolved = path;
    if (!path_is_plain(text_at(scratch, path))) {
        clean = add_path(scratch, path_cleaned, request->target, path);
        resolved = add_path(scratch, path_resolved, request->target, clean);
    }
    prepared->url_and_headers.first = buffer_text(scratch);
    prepared->override_methods = text_at(scratch, methods);
    prepared->host = text_at(scratch, host);
    prepared->path = text_at(scratch, path);
    prepared->clean_path = text_at(scratch, clean);
    prepared->resolved_path = text_at(scratch, resolved);
    return !scratch->failed;
}

void prepared_request_free(struct prepared_request *prepared)
{
    substring_scan_free(&prepared->url_and_headers.scan);
    for (size_t i = 0; prepared->variables && i < prepared->ruleset->variable_names.count; i++)
        substring_scan_free(&prepared->variables[i].scan);
    free(prepared->variables);
}

/* A text that patterns are tried on. */
struct haystack {
    struct text text;
    struct searched_texts *whole; /* what it is a part of, or NULL */
    size_t position;              /* within that */
};

static struct haystack part_of_url(struct prepared_request *prepared, struct text text)
{
    struct searched_texts *whole = &prepared->url_and_headers;
    return (struct haystack){text, whole,
                             text.size ? (size_t)(text.bytes - whole->first.bytes) : 0};
}

/* A long value is kept, so that it has one scan however many rules look at it. */
static struct haystack value_of_variable(struct prepared_request *prepared,
                                         const struct variable_match *match)
{
    const struct ruleset *ruleset = prepared->ruleset;
    struct searched_texts *kept = prepared->variables ? &prepared->variables[match->number] : NULL;
    if (kept && kept->first.size)
        return (struct haystack){kept->first, kept, 0};
    struct text value = request_variable(prepared->request, match->name);
    if (value.size > SHORT_TEXT_BYTES && !prepared->variables)
        prepared->variables = calloc(ruleset->variable_names.count, sizeof *prepared->variables);
    if (value.size <= SHORT_TEXT_BYTES || !prepared->variables)
        return (struct haystack){.text = value};
    kept = &prepared->variables[match->number];
    *kept = (struct searched_texts){.first = value, .substrings = &ruleset->substrings};
    return (struct haystack){value, kept, 0};
}

static void scan(struct searched_texts *texts)
{
    size_t position = texts->first.size, total_bytes = position;
    for (size_t i = 0; i < texts->header_count; i++)
        total_bytes += texts->headers[i].value.size;
    if (!substring_scan_begin(&texts->scan, texts->substrings, total_bytes))
        return;
    substring_scan_add(&texts->scan, texts->first, 0);
    for (size_t i = 0; i < texts->header_count; position += texts->headers[i++].value.size)
        substring_scan_add(&texts->scan, texts->headers[i].value, position);
}

/* As memmem, in what follows the first `skipped` bytes. */
static const char *find_piece(const struct haystack *haystack, size_t skipped, struct text piece)
{
    struct searched_texts *whole = haystack->whole;
    struct text rest = text_from(haystack->text, skipped);
    if (whole && rest.size > SHORT_TEXT_BYTES) {
        if (!whole->scan.blocks && whole->bytes_searched > BYTES_BEFORE_SCAN)
            scan(whole);
        if (whole->scan.blocks)
            return substring_scan_find(&whole->scan, rest, haystack->position + skipped, piece);
        whole->bytes_searched += rest.size;
    }
    return memmem(rest.bytes, rest.size, piece.bytes, piece.size);
}

/* Each piece between two stars is taken at its first place, which never needs undoing. */
static bool glob_matches(struct text pattern, const struct haystack *haystack)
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

static bool path_glob_matches(struct text pattern, const struct haystack *path)
{
    return glob_matches(pattern, path) ||
           (pattern.size >= 2 && text_equal(text_from(pattern, pattern.size - 2), TEXT("/*")) &&
            glob_matches((struct text){pattern.bytes, pattern.size - 2}, path));
}

bool pattern_matches(struct text pattern, struct text text)
{
    return glob_matches(pattern, &(struct haystack){.text = text});
}

bool path_pattern_matches(struct text pattern, struct text path)
{
    return path_glob_matches(pattern, &(struct haystack){.text = path});
}

bool method_matches(struct text pattern, struct text method)
{
    return text_equal_nocase(pattern, method) || text_equal(pattern, TEXT("*")) ||
           (text_equal_nocase(pattern, TEXT("GET")) && text_equal_nocase(method, TEXT("HEAD")));
}

static bool any_method_matches(const struct texts *patterns, struct text method)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (method_matches(patterns->items[i], method))
            return true;
    return !patterns->count;
}

/* Whether, for any of the request's methods, it is as `wanted` that the match has that method. */
static bool has_method_that_fits(const struct match *match, const struct prepared_request *prepared,
                                 bool wanted)
{
    for (struct text others = prepared->override_methods; others.size;)
        if (any_method_matches(&match->methods, text_cut(&others, ',')) == wanted)
            return true;
    return any_method_matches(&match->methods, prepared->request->method) == wanted;
}

static bool any_matches(const struct texts *patterns, struct haystack haystack,
                        bool (*matches)(struct text, const struct haystack *))
{
    for (size_t i = 0; i < patterns->count; i++)
        if (matches(patterns->items[i], &haystack))
            return true;
    return !patterns->count;
}

static bool any_path_matches(const struct texts *patterns, struct prepared_request *prepared,
                             struct text path)
{
    return any_matches(patterns, part_of_url(prepared, path), path_glob_matches);
}

static bool header_matches(const struct header_match *match, struct prepared_request *prepared)
{
    struct searched_texts *whole = &prepared->url_and_headers;
    const struct header *headers = whole->headers;
    size_t position = whole->first.size;
    for (size_t i = 0; i < whole->header_count; position += headers[i++].value.size)
        if (text_equal_nocase(headers[i].name, match->name) &&
            any_matches(&match->values, (struct haystack){headers[i].value, whole, position},
                        glob_matches))
            return true;
    return false;
}

static bool variables_match(const struct match *match, struct prepared_request *prepared)
{
    for (size_t i = 0; i < match->variable_count; i++) {
        struct haystack value = value_of_variable(prepared, &match->variables[i]);
        if (!value.text.size || !any_matches(&match->variables[i].values, value, glob_matches))
            return false;
    }
    return true;
}

static bool fields_match(const struct match *match, struct prepared_request *prepared)
{
    for (size_t i = 0; i < match->field_count; i++) {
        struct text value;
        if (request_body_field(prepared, match->fields[i].number, &value) != VALUE_FOUND ||
            !any_matches(&match->fields[i].values, (struct haystack){.text = value}, glob_matches))
            return false;
    }
    return true;
}

/* All but the path and the method. Variables and the body come last, since the host may have work
 * to do for them. */
static bool matches_the_rest(const struct match *match, struct prepared_request *prepared)
{
    const struct request *request = prepared->request;
    if (match->networks.count &&
        (request->client_name.size || !networks_contain(&match->networks, &request->client)))
        return false;
    for (size_t i = 0; i < match->header_count; i++)
        if (!header_matches(&match->headers[i], prepared))
            return false;
    return any_matches(&match->hosts, part_of_url(prepared, prepared->host), glob_matches) &&
           variables_match(match, prepared) && fields_match(match, prepared);
}

static bool resolves_otherwise(const struct prepared_request *prepared)
{
    return prepared->resolved_path.bytes != prepared->clean_path.bytes ||
           prepared->resolved_path.size != prepared->clean_path.size;
}

/* A backend may read a path in any of these ways, and act on any of the methods. So one is enough
 * to be limited, and all are needed to be exempt. */
bool is_exempt(const struct matches *unless, struct prepared_request *prepared)
{
    for (size_t i = 0; i < unless->count; i++) {
        const struct match *match = &unless->items[i];
        if (any_path_matches(&match->paths, prepared, prepared->path) &&
            any_path_matches(&match->clean_paths, prepared, prepared->clean_path) &&
            any_path_matches(&match->clean_paths, prepared, prepared->resolved_path) &&
            !has_method_that_fits(match, prepared, false) && matches_the_rest(match, prepared))
            return true;
    }
    return false;
}

bool rule_matches(const struct rule *rule, struct prepared_request *prepared)
{
    const struct match *match = &rule->match;
    return (any_path_matches(&match->paths, prepared, prepared->path) ||
            any_path_matches(&match->clean_paths, prepared, prepared->clean_path) ||
            (resolves_otherwise(prepared) &&
             any_path_matches(&match->clean_paths, prepared, prepared->resolved_path))) &&
           has_method_that_fits(match, prepared, true) && matches_the_rest(match, prepared) &&
           !is_exempt(&rule->unless, prepared);
}

bool match_fits_reading(const struct match *match, struct text method, enum path_reading reading,
                        struct prepared_request *prepared)
{
    const struct text paths[] = {[PATH_AS_SENT] = prepared->path,
                                 [PATH_CLEANED] = prepared->clean_path,
                                 [PATH_RESOLVED] = prepared->resolved_path};
    return any_path_matches(reading == PATH_AS_SENT ? &match->paths : &match->clean_paths, prepared,
                            paths[reading]) &&
           any_method_matches(&match->methods, method) && matches_the_rest(match, prepared);
}
