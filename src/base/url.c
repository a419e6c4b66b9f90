#include "base/url.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

bool pk_url_word_is(const char *word, const char *expected)
{
    return text_equal_nocase(text_of(word), text_of(expected));
}

struct store_url pk_url_split(const char *url)
{
    struct text location = text_of(url), scheme;
    location.size = text_find(location, '?');
    const char *query = location.bytes + location.size;
    scheme = text_cut(&location, ':');
    return (struct store_url){text_equal_nocase(scheme, TEXT("memory")) ? PENSTOCK_STORE_MEMORY
                              : text_equal_nocase(scheme, TEXT("file")) ? PENSTOCK_STORE_FILE
                                                                        : PENSTOCK_STORE_OTHER,
                              scheme, location, query + (*query == '?')};
}

size_t pk_percent_decode(struct text text, bool plus_is_space, char *decoded, size_t room)
{
    size_t size = 0;
    for (size_t i = 0; i < text.size && size < room; i++) {
        char c = text.bytes[i];
        int byte = c == '%' ? text_hex_byte(text, i + 1) : -1;
        decoded[size++] = (char)(byte >= 0 ? byte : c == '+' && plus_is_space ? ' ' : c);
        i += byte >= 0 ? 2 : 0;
    }
    return size;
}

bool pk_url_decode(const char *text, size_t size, char *decoded, size_t room)
{
    size_t length = pk_percent_decode((struct text){text, size}, false, decoded, room);
    decoded[min_u64(length, room - 1)] = '\0';
    return strlen(decoded) == length;
}

bool penstock_store_url_path(const char *url, char *path, size_t size)
{
    struct store_url parts = pk_url_split(url);
    return parts.kind == PENSTOCK_STORE_FILE && parts.location.size && size &&
           pk_url_decode(parts.location.bytes, parts.location.size, path, size);
}

bool pk_url_next_option(const char **query, struct url_option *option, penstock_error *error)
{
    const char *text = *query;
    size_t size = strcspn(text, "&");
    size_t name_size = strcspn(text, "&=");
    *query = text + size + (text[size] == '&');
    if (name_size == size || !pk_url_decode(text, name_size, option->name, sizeof option->name))
        return pk_fail(error, PENSTOCK_INVALID, "store option %s: write NAME=VALUE",
                       pk_quote_part(text, name_size).text);
    if (!pk_url_decode(text + name_size + 1, size - name_size - 1, option->value,
                       sizeof option->value))
        return pk_fail(error, PENSTOCK_INVALID,
                       "store option %s: the value is over %zu bytes or holds a NUL",
                       pk_quote(option->name).text, sizeof option->value - 1);
    return true;
}

bool pk_size_parse(const char *text, uint64_t *bytes)
{
    static const struct {
        const char *name;
        uint64_t bytes;
    } units[] = {
        {"", 1},        {"B", 1},         {"K", 1 << 10},     {"KiB", 1 << 10},
        {"kB", 1000},   {"M", 1 << 20},   {"MiB", 1 << 20},   {"MB", 1000000},
        {"G", 1 << 30}, {"GiB", 1 << 30}, {"GB", 1000000000},
    };
    if (*text < '0' || *text > '9')
        return false;
    char *unit;
    uint128 number = strtoull(text, &unit, 10);
    unit += strspn(unit, " ");
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (pk_url_word_is(unit, units[i].name)) {
            *bytes = (uint64_t)min_u128(number * units[i].bytes, UINT64_MAX);
            return true;
        }
    }
    return false;
}
