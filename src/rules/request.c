#include "rules/request.h"

#include <ctype.h>

const struct header *request_header(const struct request *request, struct text name)
{
    for (size_t i = request->header_count; i-- > 0;)
        if (text_equal_nocase(request->headers[i].name, name))
            return &request->headers[i];
    return NULL;
}

bool networks_hold(const struct networks *networks, const struct address *address)
{
    for (size_t i = 0; i < networks->count; i++)
        if (network_holds(&networks->items[i], address))
            return true;
    return false;
}

/* Takes the last item off a list with commas. */
static struct text cut_last(struct text *list)
{
    const char *comma = list->size ? memrchr(list->bytes, ',', list->size) : NULL;
    struct text last = text_from(*list, comma ? (size_t)(comma + 1 - list->bytes) : 0);
    list->size = comma ? (size_t)(comma - list->bytes) : 0;
    return text_trim(last);
}

/* Each trusted hop vouches for the one on its left. Returns whether the walk goes on. */
static bool walk_hops(struct text hops, const struct networks *trusted, struct address *client)
{
    do {
        struct address hop;
        if (!address_parse(cut_last(&hops), &hop))
            return false;
        *client = hop;
        if (!networks_hold(trusted, &hop))
            return false;
    } while (hops.size);
    return true;
}

bool request_follow_proxies(struct request *request, const struct networks *trusted,
                            bool trust_peer)
{
    const struct text prefix = TEXT("X-Forwarded-");
    struct request told = {0};
    bool walking = true;
    trust_peer = trust_peer || networks_hold(trusted, &request->client);
    for (size_t i = request->header_count; i-- > 0;) {
        struct header header = request->headers[i];
        if (header.name.size < prefix.size ||
            !text_equal_nocase((struct text){header.name.bytes, prefix.size}, prefix))
            continue;
        if (!trust_peer)
            return false;
        struct text name = text_from(header.name, prefix.size);
        if (text_equal_nocase(name, TEXT("For")))
            walking = walking && walk_hops(header.value, trusted, &request->client);
        else if (!told.method.size && text_equal_nocase(name, TEXT("Method")))
            told.method = header.value;
        else if (!told.host.size && text_equal_nocase(name, TEXT("Host")))
            told.host = header.value;
        else if (!told.target.size && text_equal_nocase(name, TEXT("Uri")))
            told.target = header.value;
    }
    request->method = told.method.size ? told.method : request->method;
    request->host = told.host.size ? told.host : request->host;
    request->target = told.target.size ? told.target : request->target;
    return true;
}

bool is_token(struct text text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.bytes[i] <= ' ' || text.bytes[i] > '~' ||
            strchr("\"(),/:;<=>?@[\\]{}", text.bytes[i]))
            return false;
    return text.size > 0;
}

static void lower_from(struct buffer *out, size_t start)
{
    for (size_t i = start; i < out->size; i++)
        if (out->bytes[i] >= 'A' && out->bytes[i] <= 'Z')
            out->bytes[i] += 'a' - 'A';
}

static void add_lowered(struct buffer *out, struct text text, char trailing)
{
    size_t start = out->size;
    while (text.size && text.bytes[text.size - 1] == trailing)
        text.size--;
    buffer_add(out, text);
    lower_from(out, start);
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

static int hex_value(char digit)
{
    return digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10;
}

void percent_decoded(struct buffer *out, struct text text, bool plus_is_space)
{
    char *to = buffer_reserve(out, text.size);
    for (size_t i = 0; to && i < text.size; i++, out->size++) {
        const char *at = text.bytes + i;
        if (*at == '%' && i + 2 < text.size && isxdigit((unsigned char)at[1]) &&
            isxdigit((unsigned char)at[2])) {
            *to++ = (char)(hex_value(at[1]) * 16 + hex_value(at[2]));
            i += 2;
        } else {
            *to++ = (char)(*at == '+' && plus_is_space ? ' ' : *at);
        }
    }
}

/* Cleans in place: with a slash put in front, the writing never overtakes the reading. */
void path_cleaned(struct buffer *out, struct text target)
{
    size_t start = out->size;
    buffer_add_byte(out, '/');
    percent_decoded(out, path_of(target), false);
    if (out->failed)
        return;
    lower_from(out, start);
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
