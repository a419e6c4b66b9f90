#include "rules/request/request.h"

#include "base/numbers.h"
#include "base/url.h"

enum {
    OVERRIDE_METHODS_MAX = 8
};

const struct header *request_header(const struct request *request, struct text name)
{
    for (size_t i = request->header_count; i-- > 0;)
        if (text_equal_nocase(request->headers[i].name, name))
            return &request->headers[i];
    return NULL;
}

struct text request_variable(const struct request *request, struct text name)
{
    penstock_text value;
    bool found = request->find_variable &&
                 request->find_variable(request->variable_context, text_to_public(name),
                                        &(size_t){0}, &value);
    return found ? text_from_public(value) : TEXT("");
}

bool named_values_find(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    const struct named_values *values = context;
    while (*cursor < values->count) {
        const penstock_header *item = &values->items[(*cursor)++];
        *value = item->value;
        if (text_equal(text_from_public(item->name), text_from_public(name)))
            return true;
    }
    return false;
}

bool query_next_value(struct text *query, struct text name, struct buffer *out)
{
    for (size_t start = out->size; query->size;) {
        struct text value = text_cut(query, '&');
        percent_decoded(out, text_cut(&value, '='), true);
        bool is_wanted = text_equal(text_from(buffer_text(out), start), name);
        out->size = start;
        if (is_wanted) {
            percent_decoded(out, value, true);
            return true;
        }
    }
    return false;
}

#define HEADER_NAME(name)      \
    {                          \
        name, sizeof(name) - 1 \
    }
const struct text method_override_headers[] = {HEADER_NAME("X-HTTP-Method-Override"),
                                               HEADER_NAME("X-HTTP-Method"),
                                               HEADER_NAME("X-Method-Override")};

bool request_override_methods(const struct request *request, struct buffer *out)
{
    for (size_t i = 0; i < request->header_count; i++)
        for (size_t n = 0; n < COUNT_OF(method_override_headers); n++)
            if (text_equal_nocase(request->headers[i].name, method_override_headers[n])) {
                buffer_add(out, request->headers[i].value);
                buffer_add_byte(out, ',');
            }
    for (struct text query = query_of(request->target);
         query_next_value(&query, TEXT("_method"), out);)
        buffer_add_byte(out, ',');

    /* Drops the blanks and the empty items, in place. */
    size_t count = 0;
    struct text list = buffer_text(out);
    for (out->size = 0; list.size && !out->failed;) {
        struct text method = text_trim(text_cut(&list, ','));
        if (!method.size)
            continue;
        if (++count > OVERRIDE_METHODS_MAX)
            return false;
        memmove(out->bytes + out->size, method.bytes, method.size);
        out->size += method.size;
        out->bytes[out->size++] = ',';
    }
    return true;
}

bool networks_contain(const struct networks *networks, const struct address *address)
{
    for (size_t i = 0; i < networks->count; i++)
        if (network_contains(&networks->items[i], address))
            return true;
    return false;
}

bool is_token(struct text text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.bytes[i] <= ' ' || text.bytes[i] > '~' ||
            strchr("\"(),/:;<=>?@[\\]{}", text.bytes[i]))
            return false;
    return text.size > 0;
}

bool is_authorization(struct text header_name)
{
    return text_equal_nocase(header_name, TEXT("Authorization")) ||
           text_equal_nocase(header_name, TEXT("Proxy-Authorization"));
}

void authorization_normalized(struct buffer *out, struct text value)
{
    struct text credentials = value, scheme = text_cut_word(&credentials);
    bool is_bearer = text_equal_nocase(scheme, TEXT("Bearer"));
    if (is_bearer || text_equal_nocase(scheme, TEXT("Basic"))) {
        value = text_trim(credentials);
        buffer_add(out, is_bearer ? TEXT("Bearer") : TEXT("Basic"));
        buffer_add(out, value.size ? TEXT(" ") : TEXT(""));
    }
    buffer_add(out, value);
}

static void add_lowered(struct buffer *out, struct text text, char trailing)
{
    size_t start = out->size;
    while (text.size && text.bytes[text.size - 1] == trailing)
        text.size--;
    buffer_add(out, text);
    buffer_lower_from(out, start);
}

void host_normalized(struct buffer *out, struct text host)
{
    host = text_trim(text_cut(&host, ','));
    size_t literal = text_starts_with(host, TEXT("[")) ? text_find(host, ']') : 0;
    host.size = literal + text_find(text_from(host, literal), ':');
    add_lowered(out, host, '.');
}

/* A target may be a whole URL. */
static struct text path_of(struct text target)
{
    target.size = text_find(target, '?');
    target.size = text_find(target, '#');
    size_t slash = text_find(target, '/');
    if (slash > 0 && text_starts_with(text_from(target, slash - 1), TEXT("://"))) {
        target = text_from(target, slash + 2);
        target = text_from(target, text_find(target, '/'));
    }
    return target;
}

void path_as_sent(struct buffer *out, struct text target)
{
    add_lowered(out, path_of(target), '/');
}

bool path_is_plain(struct text path)
{
    char previous = '\0';
    for (size_t i = 0; i < path.size; previous = path.bytes[i++]) {
        char c = path.bytes[i];
        if (c == '%' || c == ';' || c == '\\' || (previous == '/' && (c == '/' || c == '.')))
            return false;
    }
    return !path.size || path.bytes[0] == '/';
}

void percent_decoded(struct buffer *out, struct text text, bool plus_is_space)
{
    size_t plain = plus_is_space ? 0 : text_find(text, '%');
    buffer_add(out, (struct text){text.bytes, plain});
    text = text_from(text, plain);
    char *to = buffer_reserve(out, text.size);
    if (to && text.size)
        out->size += pk_percent_decode(text, plus_is_space, to, text.size);
}

/* Cleans in place: with a slash put in front, the writing never overtakes the reading. */
void path_cleaned(struct buffer *out, struct text target)
{
    size_t start = out->size;
    buffer_add_byte(out, '/');
    percent_decoded(out, path_of(target), false);
    if (out->failed)
        return;
    buffer_lower_from(out, start);
    struct text rest = text_from(buffer_text(out), start + 1);
    for (out->size = start; rest.size;) {
        struct text segment = text_cut(&rest, '/');
        segment.size = text_find(segment, ';');
        if (text_equal(segment, TEXT(".."))) {
            while (out->size > start && out->bytes[--out->size] != '/')
                continue;
        } else if (segment.size && !text_equal(segment, TEXT("."))) {
            out->bytes[out->size] = '/';
            memmove(out->bytes + out->size + 1, segment.bytes, segment.size);
            out->size += 1 + segment.size;
        }
    }
}

static bool is_dots(struct text segment, size_t count)
{
    for (; count && segment.size; count--) {
        bool escaped =
            segment.size >= 3 && text_equal_nocase((struct text){segment.bytes, 3}, TEXT("%2e"));
        if (!escaped && segment.bytes[0] != '.')
            return false;
        segment = text_from(segment, escaped ? 3 : 1);
    }
    return !count && !segment.size;
}

void path_resolved(struct buffer *out, struct text target)
{
    struct buffer resolved = {0};
    for (struct text rest = path_of(target); rest.size;) {
        size_t size = 0;
        while (size < rest.size && rest.bytes[size] != '/' && rest.bytes[size] != '\\')
            size++;
        struct text segment = {rest.bytes, size};
        rest = text_from(rest, size + 1);
        segment.size = text_find(segment, ';');
        if (is_dots(segment, 2)) {
            while (resolved.size && resolved.bytes[--resolved.size] != '/')
                continue;
        } else if (!is_dots(segment, 1)) {
            buffer_add_byte(&resolved, '/');
            buffer_add(&resolved, segment);
        }
    }
    path_cleaned(out, buffer_text(&resolved));
    out->failed |= resolved.failed;
    buffer_free(&resolved);
}
