#include "replay/entry.h"

#include "text/timestamp.h"

static const char *const bare_return = "it has a carriage return inside; end lines with LF or CRLF";

/* Takes a quoted field off the front, from just after its opening quote. */
static bool take_quoted(struct text *rest, struct text *field)
{
    for (size_t at = 0;; at++) {
        at += text_find(text_from(*rest, at), '"');
        if (at >= rest->size)
            return false;
        size_t backslashes = 0;
        while (backslashes < at && rest->bytes[at - 1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0) {
            *field = (struct text){rest->bytes, at};
            *rest = text_from(*rest, at + 1);
            return true;
        }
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

const char *entry_from_common(struct text line, struct entry *entry)
{
    size_t open, close;
    if (!find_time(line, &open, &close))
        return "it has no [time] followed by a \"request\"";
    struct text front = {line.bytes, open};
    struct text rest = text_from(line, close + sizeof "] \"" - 1);
    struct text request;
    *entry = (struct entry){.client = text_cut_word(&front), .cost = 1};
    if (!entry->client.size)
        return "it has no client";
    if (!timestamp_from_common((struct text){line.bytes + open + 1, close - open - 1},
                               &entry->time_ns))
        return "its time is not like [25/Dec/2026:19:30:00 +0000]";
    if (!take_quoted(&rest, &request))
        return "its request is cut off";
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
    *entry = (struct entry){.cost = 1};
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
