/* Which rules a log lacks the fields to judge. That depends only on a line's shape, the fields that
 * it records, so it is worked out again only when that changes. */
#include "replay/traffic.h"

static bool records_header(const struct entry *entry, struct text name)
{
    struct request logged = {.headers = (const void *)entry->headers.bytes,
                             .header_count = entry->headers.size / sizeof(struct header)};
    bool is_credential =
        text_equal_nocase(name, TEXT("Cookie")) || text_equal_nocase(name, TEXT("Authorization"));
    return request_header(&logged, name) || (entry->has & HAS_ALL_HEADERS && !is_credential);
}

static bool lacks(struct gap *gap, const char *field, struct text name)
{
    gap->field = field;
    gap->name = name;
    return true;
}

static bool match_lacks(const struct match *match, const struct entry *entry, struct gap *gap)
{
    for (size_t i = 0; i < match->header_count; i++)
        if (!records_header(entry, match->headers[i].name))
            return lacks(gap, "the header ", match->headers[i].name);
    if (match->hosts.count && !(entry->has & HAS_HOST))
        return lacks(gap, "the host", TEXT(""));
    return (match->methods.count || match->paths.count) && !(entry->has & HAS_REQUEST) &&
           lacks(gap, "the request", TEXT(""));
}

static bool unless_lacks(const struct matches *unless, const struct entry *entry, struct gap *gap)
{
    for (size_t i = 0; i < unless->count; i++)
        if (match_lacks(&unless->items[i], entry, gap))
            return true;
    return false;
}

static bool part_lacks(const struct key_part *part, const struct entry *entry, struct gap *gap)
{
    switch (part->source) {
    case KEY_HEADER:
        return !records_header(entry, part->name) && lacks(gap, "the header ", part->name);
    case KEY_COOKIE:
        return !records_header(entry, TEXT("Cookie")) && lacks(gap, "the header ", TEXT("Cookie"));
    case KEY_HOST:
        return !(entry->has & HAS_HOST) && lacks(gap, "the host", TEXT(""));
    case KEY_QUERY:
    case KEY_PATH:
        return !(entry->has & HAS_REQUEST) && lacks(gap, "the request", TEXT(""));
    case KEY_CALLER:
        return lacks(gap, "calls to the API", TEXT(""));
    default:
        return false;
    }
}

static bool rule_lacks(const struct rule *rule, const struct entry *entry, struct gap *gap)
{
    for (size_t i = 0; i < rule->key_parts; i++)
        if (part_lacks(&rule->key[i], entry, gap))
            return true;
    return match_lacks(&rule->match, entry, gap) || unless_lacks(&rule->unless, entry, gap);
}

static bool has_new_shape(struct traffic *traffic, const struct entry *entry)
{
    const struct header *headers = (const void *)entry->headers.bytes;
    struct buffer *shape = &traffic->scratch;
    buffer_clear(shape);
    buffer_add_byte(shape, (char)entry->has);
    for (size_t i = 0; i < entry->headers.size / sizeof *headers; i++) {
        buffer_add(shape, headers[i].name);
        buffer_add_byte(shape, ':');
    }
    if (text_equal(buffer_text(shape), buffer_text(&traffic->shape)))
        return false;
    buffer_clear(&traffic->shape);
    buffer_add(&traffic->shape, buffer_text(shape));
    return true;
}

void traffic_note_fields(struct traffic *traffic, const struct entry *entry)
{
    const struct rules *rules = traffic->rules;
    if (entry && !has_new_shape(traffic, entry)) {
        traffic->requests_in_shape++;
        return;
    }
    for (size_t i = 0; i < rules->count; i++) {
        uint64_t bit = UINT64_C(1) << i % 64, *word = &traffic->lacking.words[i / 64];
        traffic->gaps[i].requests += *word & bit ? traffic->requests_in_shape : 0;
        *word = entry && rule_lacks(&rules->items[i], entry, &traffic->gaps[i]) ? *word | bit
                                                                                : *word & ~bit;
    }
    traffic->gaps[rules->count].requests +=
        traffic->unless_is_lacking ? traffic->requests_in_shape : 0;
    traffic->unless_is_lacking =
        entry && unless_lacks(&rules->unless, entry, &traffic->gaps[rules->count]);
    traffic->requests_in_shape = 1;
}
