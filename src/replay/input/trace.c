#include "replay/input/format.h"

#include "base/timestamp.h"

const char trace_format[] = "trace";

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
    entry->format = trace_format;
    entry->client_field = "the second column";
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
