#include "replay/entry.h"

#include <ctype.h>

#include "text/timestamp.h"

static const char *const bare_return = "it has a carriage return inside; end lines with LF or CRLF";

void entry_begin(struct entry *entry, struct text line)
{
    entry->cost = 1;
    entry->has = 0;
    entry->client = entry->forwarded_for = entry->method = entry->host = entry->target = TEXT("");
    json_decref(entry->json);
    entry->json = NULL;
    buffer_clear(&entry->headers);
    buffer_clear(&entry->unescaped);
    /* No text grows by being unescaped, so with this much room none will move. */
    if (entry->wants_details)
        buffer_reserve(&entry->unescaped, line.size);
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

/* Takes a quoted field off the front, from just after its opening quote. */
static bool take_quoted(struct text *rest, struct text *field)
{
    *field = (struct text){rest->bytes, find_unescaped(*rest, TEXT("\""))};
    bool closed = field->size < rest->size;
    *rest = text_from(*rest, field->size + 1);
    return closed;
}

/* STATUS BYTES "REFERER" "USER-AGENT" */
static void read_combined(struct text rest, struct entry *entry)
{
    struct text referer, agent;
    text_cut_word(&rest);
    text_cut_word(&rest);
    if (!text_starts_with(rest, TEXT(" \"")))
        return;
    rest = text_from(rest, 2);
    if (!take_quoted(&rest, &referer) || !text_starts_with(rest, TEXT(" \"")))
        return;
    rest = text_from(rest, 2);
    entry_add_logged_header(entry, TEXT("Referer"), referer);
    if (take_quoted(&rest, &agent))
        entry_add_logged_header(entry, TEXT("User-Agent"), agent);
}

/* IDENT is "-" on any server of today, so a word before it that is not the client is a host. */
static void read_front(struct text front, struct entry *entry)
{
    struct text all = front;
    entry->client = text_cut_word(&front);
    if (text_starts_with(front, TEXT(" - ")))
        return;
    struct text second = text_cut_word(&front);
    if (entry->client.size && entry->client.bytes[entry->client.size - 1] == ',') {
        entry->forwarded_for = (struct text){all.bytes, find_unescaped(all, TEXT(" - "))};
        entry->client = TEXT("");
    } else if (text_cut_word(&front).size && text_trim(front).size) {
        entry->host = entry->client;
        entry->client = second;
        entry->has |= HAS_HOST;
    }
}

/* A user name is the client's to choose, and may hold brackets but no bare quote. So the time is in
 * the brackets that the request's quote follows. */
static bool find_time(struct text line, size_t *open, size_t *close)
{
    for (size_t at = 0;; at++) {
        at += text_find(text_from(line, at), ']');
        if (at >= line.size)
            return false;
        if (text_starts_with(text_from(line, at), TEXT("] \""))) {
            const char *bracket = memrchr(line.bytes, '[', at);
            *open = bracket ? (size_t)(bracket - line.bytes) : 0;
            *close = at;
            return bracket != NULL;
        }
    }
}

static bool read_time(struct text text, struct entry *entry)
{
    const size_t size = strlen("25/Dec/2026:19:30:00 +0000");
    if (text.size != size)
        return timestamp_from_common(text, &entry->time_ns);
    if (!entry->last_time[0] || memcmp(text.bytes, entry->last_time, size) != 0) {
        entry->last_time[0] = '\0';
        if (!timestamp_from_common(text, &entry->last_time_ns))
            return false;
        memcpy(entry->last_time, text.bytes, size);
    }
    entry->time_ns = entry->last_time_ns;
    return true;
}

const char *entry_from_common(struct text line, struct entry *entry)
{
    size_t open, close;
    if (!find_time(line, &open, &close))
        return "it has no [time] followed by a \"request\"";
    struct text front = {line.bytes, open};
    struct text rest = text_from(line, close + sizeof "] \"" - 1);
    struct text request;
    read_front(front, entry);
    if (!entry->client.size && !entry->forwarded_for.size)
        return "it has no client";
    if (!read_time((struct text){line.bytes + open + 1, close - open - 1}, entry))
        return "its time is not like [25/Dec/2026:19:30:00 +0000]";
    if (!take_quoted(&rest, &request))
        return "its request is cut off";
    if (entry->wants_details) {
        entry_set_request(entry, request);
        read_combined(rest, entry);
    }
    return text_find(rest, '\r') < rest.size ? bare_return : NULL;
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
    if (text_find(line, '\r') < line.size)
        return bare_return;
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
