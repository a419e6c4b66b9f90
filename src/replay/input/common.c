#include "replay/input/format.h"

#include "base/numbers.h"

const char has_no_time_and_request[] = "it has no [time] followed by a \"request\"";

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

/* A list without the empty items at its end. */
static struct text without_trailing_commas(struct text list)
{
    while (list.size && (list.bytes[list.size - 1] == ',' || list.bytes[list.size - 1] == ' '))
        list.size--;
    return list;
}

static struct text last_item(struct text list)
{
    const char *comma = list.size ? memrchr(list.bytes, ',', list.size) : NULL;
    return text_trim(text_from(list, comma ? (size_t)(comma + 1 - list.bytes) : 0));
}

/* Takes the field as X-Forwarded-For if it ends in an address. */
static bool read_forwarded(struct text field, const char *name, struct entry *entry)
{
    field = without_trailing_commas(field);
    if (!is_address(last_item(field)))
        return false;
    entry->forwarded_for = field;
    entry->forwarded_field = name;
    return true;
}

/* nginx's own packages log X-Forwarded-For as the only further field. Among several, it is the
 * first address without a port, since the upstream server's has one. */
static void read_further_fields(struct text rest, struct entry *entry)
{
    struct text field;
    for (bool is_first = true; text_cut(&rest, '"'), take_quoted(&rest, &field); is_first = false) {
        struct text last = last_item(field);
        bool has_port = text_has(last, ':') &&
                        (text_find(last, '.') < text_find(last, ':') || text_has(last, ']'));
        if ((!has_port || (is_first && !rest.size)) &&
            read_forwarded(field, "a list of proxies after the user agent", entry))
            return;
    }
}

/* STATUS BYTES "REFERER" "USER-AGENT" */
static void read_combined(struct text rest, struct entry *entry)
{
    struct text referer, agent;
    if (entry->needs_end && rest.size) {
        struct text words = rest;
        entry_set_status(entry, text_cut_word(&words));
    }
    text_cut(&rest, '"');
    if (!take_quoted(&rest, &referer))
        return;
    entry_add_logged_header(entry, TEXT("Referer"), referer);
    if (!take_next_quoted(&rest, &agent))
        return;
    entry_add_logged_header(entry, TEXT("User-Agent"), agent);
    if (rest.size && !entry->forwarded_for.size)
        read_further_fields(rest, entry);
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
        if (is_address(last_item(word)))
            return before;
        first = first.size ? first : before;
    }
    struct text shorter = front;
    take_last_word(&shorter);
    take_last_word(&shorter);
    return first.size ? first : shorter.size ? shorter : text_cut_word(&front);
}

/* Unlike the time or the pod's name that Docker and Kubernetes can put in front of a line. */
static bool may_be_host(struct text word)
{
    struct text port = word;
    text_cut(&port, ':');
    return word.size && (is_address(word) ||
                         (!text_has(word, '/') && !text_has(word, ' ') && !text_has(port, ':')));
}

/* Finds a list of proxies in quotes or parentheses, and returns the text that has the client: what
 * follows the list or, if nothing does, what comes before it. */
static struct text without_enclosed_list(struct text front, struct entry *entry)
{
    size_t open = min_u64(text_find(front, '"'), text_find(front, '('));
    if (open == front.size)
        return front;
    struct text before = text_trim((struct text){front.bytes, open}),
                after = text_from(front, open + 1);
    struct text list = text_cut(&after, front.bytes[open] == '(' ? ')' : '"');
    if (!text_equal(list, TEXT("-")) &&
        !read_forwarded(list, "a list of proxies before the time", entry))
        return front;
    if (!text_trim(after).size)
        return before;
    if (may_be_host(before)) {
        entry->host = before;
        entry->fields |= HAS_HOST;
    }
    return after;
}

/* Reads the text before the time. The client, or a list of forwarded addresses, is just before
 * IDENT. A single word before that is a virtual host. Several words are a prefix from syslog or a
 * container runtime. */
static void read_client_and_host(struct text front, struct entry *entry)
{
    entry->client = (struct text){front.bytes, text_find(front, ' ')};
    entry->client_field = "the first field";
    if (text_starts_with(text_from(front, entry->client.size), TEXT(" - ")) &&
        !text_has(entry->client, ',') && front.bytes[0] != '"')
        return;

    struct text rest = without_enclosed_list(without_ident(front), entry);
    struct text last = take_last_word(&rest), first = last, before = take_last_word(&rest);
    for (; before.size && before.bytes[before.size - 1] == ','; before = take_last_word(&rest))
        first = before;
    bool host_is_last = !rest.size && is_address(before) && !is_address(last_item(last));
    entry->client = host_is_last ? before : last;
    if (entry->client.bytes != front.bytes)
        entry->client_field = "the address before the user's name";
    if (first.bytes != last.bytes || text_has(last, ',')) {
        entry->client = TEXT("");
        entry->forwarded_for =
            (struct text){first.bytes, (size_t)(last.bytes + last.size - first.bytes)};
        entry->forwarded_field = "a list of proxies before the time";
    }
    if (!rest.size && may_be_host(host_is_last ? last : before)) {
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

const char *entry_from_common(struct text line, struct entry *entry)
{
    size_t open, close;
    if (!find_time(line, &open, &close))
        return has_no_time_and_request;
    struct text front = {line.bytes, open};
    struct text rest = text_from(line, close + sizeof "] \"" - 1);
    struct text request;
    entry->format = "common or combined";
    read_client_and_host(front, entry);
    if (!entry->client.size && !entry->forwarded_for.size)
        return has_no_client;
    struct text time = {line.bytes + open + 1, close - open - 1};
    if ((!entry->times.pattern && !text_starts_with(text_from(time, 2), TEXT("/"))) ||
        !time_read(&entry->times, time, &entry->time_ns))
        return "its time is not like [25/Dec/2026:19:30:00 +0000]";
    if (!take_quoted(&rest, &request))
        return "its request is cut off";
    if (entry->needs_request_fields)
        entry_set_request(entry, request);
    read_combined(rest, entry);
    return NULL;
}
