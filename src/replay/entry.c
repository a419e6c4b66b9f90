#include "replay/entry.h"

#include <ctype.h>

#include "base/timestamp.h"

void entry_begin(struct entry *entry, struct text line)
{
    entry->cost = 1;
    entry->has = 0;
    entry->client = entry->forwarded_for = entry->method = entry->host = entry->target = TEXT("");
    json_decref(entry->json);
    entry->json = NULL;
    buffer_clear(&entry->headers);
    buffer_clear(&entry->unescaped);
    /* No text grows by being unescaped, and none is read more than twice, so none will move. */
    if (entry->wants_details)
        buffer_reserve(&entry->unescaped, 2 * line.size);
}

void entry_free(struct entry *entry)
{
    json_decref(entry->json);
    buffer_free(&entry->headers);
    buffer_free(&entry->unescaped);
}

struct text entry_unescape(struct entry *entry, struct text text)
{
    struct buffer *out = &entry->unescaped;
    size_t start = out->size;
    if (text_equal(text, TEXT("-")))
        return TEXT("");
    if (!entry->wants_details || text_find(text, '\\') == text.size)
        return text;
    for (size_t i = 0; i < text.size; i++) {
        const char *at = text.bytes + i;
        bool escapes = *at == '\\' && i + 1 < text.size;
        if (escapes && at[1] == 'x' && i + 3 < text.size && isxdigit((unsigned char)at[2]) &&
            isxdigit((unsigned char)at[3])) {
            percent_decoded(out, (struct text){(char[]){'%', at[2], at[3]}, 3}, false);
            i += 3;
        } else {
            i += escapes && (at[1] == '"' || at[1] == '\\');
            buffer_add_byte(out, text.bytes[i]);
        }
    }
    return text_from(buffer_text(out), start);
}

void entry_set_request(struct entry *entry, struct text request_line)
{
    entry->has |= HAS_REQUEST;
    request_line = entry_unescape(entry, request_line);
    entry->method = text_cut_word(&request_line);
    entry->target = text_cut_word(&request_line);
}

void entry_add_logged_header(struct entry *entry, struct text name, struct text value)
{
    struct header header = {name, entry_unescape(entry, value)};
    header.value.bytes = header.value.size ? header.value.bytes : NULL;
    buffer_add(&entry->headers, (struct text){(const char *)&header, sizeof header});
}

size_t find_unescaped(struct text text, struct text end)
{
    for (size_t at = 0;; at++) {
        at += text_find(text_from(text, at), end.bytes[0]);
        if (at >= text.size)
            return text.size;
        size_t backslashes = 0;
        while (backslashes < at && text.bytes[at - 1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0 && text_starts_with(text_from(text, at), end))
            return at;
    }
}

bool looks_like_trace(struct text line)
{
    uint64_t seconds;
    struct text word = text_cut_word(&line);
    return text_to_u64(text_cut(&word, '.'), &seconds) && text_find(word, '.') == word.size;
}

static struct text take_column(struct text *rest)
{
    struct text word = text_cut_word(rest);
    if (text_starts_with(word, TEXT("#")))
        word.size = rest->size = 0;
    return word;
}

const char *entry_from_trace(struct text line, struct entry *entry)
{
    entry_begin(entry, line);
    if (!timestamp_from_seconds(take_column(&line), &entry->time_ns))
        return "its time is not seconds since 1970, before 2262 and with up to nine decimals";
    entry->client = take_column(&line);
    if (!entry->client.size)
        return "it has a time but no key";
    struct text cost = take_column(&line);
    if (cost.size && !text_to_u64(cost, &entry->cost))
        return "its cost is not a whole number below 2^64";
    return NULL;
}
