#include "replay/entry.h"

#include <ctype.h>

void entry_begin(struct entry *entry, struct text line)
{
    entry->cost = 1;
    entry->status = 0;
    entry->duration_ns = 0;
    entry->fields = 0;
    entry->client = entry->forwarded_for = entry->method = entry->host = entry->target = TEXT("");
    json_decref(entry->json);
    entry->json = NULL;
    array_clear(&entry->headers);
    buffer_clear(&entry->unescaped);
    /* Reserve enough now that the buffer never moves: unescaping makes no text longer, and no part
     * of the line is unescaped more than twice. */
    if (entry->needs_request_fields)
        buffer_reserve(&entry->unescaped, 2 * line.size);
}

void entry_free(struct entry *entry)
{
    json_decref(entry->json);
    array_free(&entry->headers);
    buffer_free(&entry->unescaped);
}

struct text entry_unescape(struct entry *entry, struct text text)
{
    struct buffer *out = &entry->unescaped;
    size_t start = out->size;
    if (text_equal(text, TEXT("-")))
        return TEXT("");
    if (!entry->needs_request_fields || text_find(text, '\\') == text.size)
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
    entry->fields |= HAS_REQUEST;
    request_line = entry_unescape(entry, request_line);
    entry->method = text_cut_word(&request_line);
    entry->target = text_cut_word(&request_line);
}

/* nginx logs 499 for a client that left before its response. */
void entry_set_status(struct entry *entry, struct text status)
{
    uint64_t number = 0;
    text_to_u64(status, &number);
    entry->fields |= HAS_STATUS;
    entry->status = number <= STATUS_MAX && number != 499 ? (unsigned)number : 0;
}

void entry_add_logged_header(struct entry *entry, struct text name, struct text value)
{
    struct header header = {name, entry_unescape(entry, value)};
    header.value.bytes = header.value.size ? header.value.bytes : NULL;
    array_add(&entry->headers, header);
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
