#include "replay/input/entry.h"

#include <jansson.h>

const char has_no_client[] = "it has no client";
const char not_a_request[] = "it is not a request";

void entry_begin(struct entry *entry, struct text line)
{
    entry->cost = 1;
    entry->status = 0;
    entry->duration_ns = 0;
    entry->fields = 0;
    entry->escaping = LOG_ESCAPING_NGINX;
    entry->client = entry->forwarded_for = entry->method = entry->host = entry->target = TEXT("");
    array_clear(&entry->headers);
    buffer_clear(&entry->unescaped);
    buffer_clear(&entry->header_names);
    /* Reserve enough now that the buffer never moves: unescaping makes no text longer, and no part
     * of the line is copied more than three times. */
    if (entry->unescaped.capacity <= 3 * line.size + 1) {
        buffer_reserve(&entry->unescaped, 3 * line.size + 1);
        buffer_reserve(&entry->header_names, entry->unescaped.capacity);
    }
}

void entry_free(struct entry *entry)
{
    array_free(&entry->headers);
    buffer_free(&entry->unescaped);
    buffer_free(&entry->header_names);
}

static void add_from_nginx(struct buffer *out, struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        const char *at = text.bytes + i;
        bool escapes = *at == '\\' && i + 1 < text.size;
        int byte = escapes && at[1] == 'x' ? text_hex_byte(text, i + 2) : -1;
        if (byte >= 0) {
            buffer_add_byte(out, (char)byte);
            i += 3;
        } else {
            i += escapes && (at[1] == '"' || at[1] == '\\');
            buffer_add_byte(out, text.bytes[i]);
        }
    }
}

/* nginx escapes in its own way also inside JSON, unless its format has escape=json. */
static void add_from_json(struct buffer *out, struct text text)
{
    json_t *string =
        json_loadb(text.bytes - 1, text.size + 2, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (string)
        buffer_add(out, (struct text){json_string_value(string), json_string_length(string)});
    else
        add_from_nginx(out, text);
    json_decref(string);
}

struct text entry_unescape(struct entry *entry, struct text text)
{
    struct buffer *out = &entry->unescaped;
    size_t start = out->size;
    if (text_equal(text, TEXT("-")))
        return TEXT("");
    if (entry->escaping == LOG_ESCAPING_W3C)
        percent_decoded(out, text, true);
    else if (!entry->needs_request_fields || !text_has(text, '\\'))
        return text;
    else if (entry->escaping == LOG_ESCAPING_JSON)
        add_from_json(out, text);
    else
        add_from_nginx(out, text);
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
    if (!entry->needs_request_fields)
        return;
    struct header header = {name, entry_unescape(entry, value)};
    header.value.bytes = header.value.size ? header.value.bytes : NULL;
    array_add(&entry->headers, header);
}

struct text entry_header_name(struct entry *entry, struct text name, bool is_variable)
{
    struct buffer *names = &entry->header_names;
    size_t start = names->size;
    for (size_t i = 0; names->capacity - start > name.size && i < name.size; i++)
        buffer_add_byte(names, (char)(is_variable && name.bytes[i] == '_' ? '-' : name.bytes[i]));
    return text_from(buffer_text(names), start);
}
