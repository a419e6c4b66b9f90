#include "replay/entry_common.h"

#include <ctype.h>

#include "base/timestamp.h"

/* Takes a quoted field off the front, from just after its opening quote. */
static bool take_quoted(struct text *rest, struct text *field)
{
    *field = (struct text){rest->bytes, find_unescaped(*rest, TEXT("\""))};
    bool closed = field->size < rest->size;
    *rest = text_from(*rest, field->size + 1);
    return closed;
}

static bool take_next_quoted(struct text *rest, struct text *field)
{
    if (!text_starts_with(*rest, TEXT(" \"")))
        return false;
    *rest = text_from(*rest, 2);
    return take_quoted(rest, field);
}

static struct text take_last_word(struct text *text)
{
    *text = text_trim(*text);
    size_t end = text->size;
    while (text->size && text->bytes[text->size - 1] != ' ')
        text->size--;
    return (struct text){text->bytes + text->size, end - text->size};
}

static bool is_address(struct text text)
{
    return address_parse(text, &(struct address){0});
}

/* A list without the empty items at its end. */
static struct text without_trailing_commas(struct text list)
{
    while (list.size && (list.bytes[list.size - 1] == ',' || list.bytes[list.size - 1] == ' '))
        list.size--;
    return list;
}

/* A cheap test of whether the last quoted field could be an X-Forwarded-For. */
static bool ends_in_address(struct text rest)
{
    size_t end =
        without_trailing_commas((struct text){rest.bytes, rest.size - (rest.size > 0)}).size;
    size_t at = end;
    while (at && (isxdigit((unsigned char)rest.bytes[at - 1]) || rest.bytes[at - 1] == '.' ||
                  rest.bytes[at - 1] == ':'))
        at--;
    return at && end - at >= strlen("::1") && strchr("\" ,", rest.bytes[at - 1]);
}

/* STATUS BYTES "REFERER" "USER-AGENT", to which nginx's own packages add "X-FORWARDED-FOR". */
static void read_combined(struct text rest, struct entry *entry)
{
    struct text referer, agent, forwarded;
    struct text status = text_cut_word(&rest);
    if (entry->needs_end && status.size)
        entry_set_status(entry, status);
    text_cut_word(&rest);
    if (!take_next_quoted(&rest, &referer))
        return;
    entry_add_logged_header(entry, TEXT("Referer"), referer);
    if (!take_next_quoted(&rest, &agent))
        return;
    entry_add_logged_header(entry, TEXT("User-Agent"), agent);
    if (!take_next_quoted(&rest, &forwarded) || rest.size || entry->forwarded_for.size)
        return;
    forwarded = without_trailing_commas(forwarded);
    const char *comma = memrchr(forwarded.bytes, ',', forwarded.size);
    if (is_address(
            text_trim(text_from(forwarded, comma ? (size_t)(comma + 1 - forwarded.bytes) : 0))))
        entry->forwarded_for = forwarded;
}

/* Returns the text before IDENT USER. IDENT is "-" on any modern server, but a prefix such as
 * syslog's may contain dashes too, so a dash after an address is preferred. */
static struct text without_ident(struct text front)
{
    struct text first = {NULL, 0};
    for (struct text rest = front, word; (word = text_cut_word(&rest)).size;) {
        struct text before = {front.bytes, (size_t)(word.bytes + word.size - front.bytes)};
        if (!text_starts_with(rest, TEXT(" - ")))
            continue;
        if (is_address(word))
            return before;
        first = first.size ? first : before;
    }
    struct text shorter = front;
    take_last_word(&shorter);
    take_last_word(&shorter);
    return first.size ? first : shorter.size ? shorter : text_cut_word(&front);
}

/* Reads the text before the time. The client, or a list of forwarded addresses, is just before
 * IDENT. A single word before that is a virtual host. Several words are a prefix from syslog or a
 * container runtime. */
static void read_client_and_host(struct text front, struct entry *entry)
{
    struct text rest = front;
    entry->client = text_cut_word(&rest);
    if (text_starts_with(rest, TEXT(" - ")))
        return;
    rest = without_ident(front);
    struct text last = take_last_word(&rest), first = last, before = take_last_word(&rest);
    for (; before.size && before.bytes[before.size - 1] == ','; before = take_last_word(&rest))
        first = before;
    bool host_is_last = !rest.size && is_address(before) && !is_address(last);
    entry->client = first.bytes != last.bytes ? TEXT("") : host_is_last ? before : last;
    if (first.bytes != last.bytes)
        entry->forwarded_for =
            (struct text){first.bytes, (size_t)(last.bytes + last.size - first.bytes)};
    if (before.size && !rest.size) {
        entry->host = host_is_last ? last : before;
        entry->fields |= HAS_HOST;
    }
}

/* Finds the brackets round the time. The client chooses the user name, which may contain brackets
 * but no unescaped quote. So the right brackets are those just before the request's quote. */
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

/* Parsing a date is slow. So a time in the usual layout is parsed only if its minute is new. */
static bool read_time(struct text text, struct entry *entry)
{
    enum {
        SIZE = sizeof "25/Dec/2026:19:30:00 +0000" - 1,
        SECONDS_AT = sizeof "25/Dec/2026:19:30:" - 1,
        ZONE_AT = SECONDS_AT + 2,
    };
    const char *time = text.bytes;
    if (text.size != SIZE || time[SECONDS_AT] < '0' || time[SECONDS_AT] > '5' ||
        time[SECONDS_AT + 1] < '0' || time[SECONDS_AT + 1] > '9')
        return timestamp_from_common(text, &entry->time_ns);
    char *minute = entry->last_minute;
    if (!minute[0] || memcmp(time, minute, SECONDS_AT) != 0 ||
        memcmp(time + ZONE_AT, minute + ZONE_AT, SIZE - ZONE_AT) != 0) {
        memcpy(minute, time, SIZE);
        minute[SECONDS_AT] = minute[SECONDS_AT + 1] = '0';
        if (!timestamp_from_common((struct text){minute, SIZE}, &entry->last_minute_ns)) {
            minute[0] = '\0';
            return false;
        }
    }
    int64_t seconds = (time[SECONDS_AT] - '0') * 10 + (time[SECONDS_AT + 1] - '0');
    return !__builtin_add_overflow(entry->last_minute_ns, seconds * PENSTOCK_SECOND,
                                   &entry->time_ns);
}

const char *entry_from_common(struct text line, struct entry *entry)
{
    size_t open, close;
    if (!find_time(line, &open, &close))
        return "it has no [time] followed by a \"request\"";
    struct text front = {line.bytes, open};
    struct text rest = text_from(line, close + sizeof "] \"" - 1);
    struct text request;
    read_client_and_host(front, entry);
    if (!entry->client.size && !entry->forwarded_for.size)
        return "it has no client";
    if (!read_time((struct text){line.bytes + open + 1, close - open - 1}, entry))
        return "its time is not like [25/Dec/2026:19:30:00 +0000]";
    if (!take_quoted(&rest, &request))
        return "its request is cut off";
    if (entry->needs_request_fields)
        entry_set_request(entry, request);
    if (entry->needs_request_fields || ends_in_address(rest))
        read_combined(rest, entry);
    return NULL;
}
