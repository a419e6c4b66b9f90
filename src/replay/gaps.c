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

static bool lacks_part(const struct entry *entry, unsigned part, struct gap *gap)
{
    const char *field = part == HAS_METHOD  ? "the method"
                        : part == HAS_PATH  ? "the path"
                        : part == HAS_QUERY ? "the query"
                                            : "the host";
    return !(entry->has & part) && lacks(gap, field, TEXT(""));
}

static bool lacks_header(const struct entry *entry, struct text name, struct gap *gap)
{
    return !records_header(entry, name) && lacks(gap, "the header ", name);
}

static bool match_lacks(const struct match *match, const struct entry *entry, struct gap *gap)
{
    for (size_t i = 0; i < match->header_count; i++)
        if (lacks_header(entry, match->headers[i].name, gap))
            return true;
    return (match->hosts.count && lacks_part(entry, HAS_HOST, gap)) ||
           (match->paths.count && lacks_part(entry, HAS_PATH, gap)) ||
           (match->methods.count && lacks_part(entry, HAS_METHOD, gap));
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
        return lacks_header(entry, part->name, gap);
    case KEY_COOKIE:
        return lacks_header(entry, TEXT("Cookie"), gap);
    case KEY_HOST:
        return lacks_part(entry, HAS_HOST, gap);
    case KEY_QUERY:
        return lacks_part(entry, HAS_QUERY, gap);
    case KEY_PATH:
        return lacks_part(entry, HAS_PATH, gap);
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
    return match_lacks(&rule->match, entry, gap);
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

/* Counts the lines of the last shape, and notes whether those of the next have the gap. */
static void move_on(const struct traffic *traffic, struct gap *gap, bool is_open)
{
    gap->requests += gap->is_open ? traffic->requests_in_shape : 0;
    gap->is_open = is_open;
}

void traffic_note_fields(struct traffic *traffic, const struct entry *entry)
{
    const struct ruleset *ruleset = traffic->ruleset;
    if (entry && !has_new_shape(traffic, entry)) {
        traffic->requests_in_shape++;
        return;
    }
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        struct gaps *gaps = &traffic->gaps[i];
        uint64_t bit = UINT64_C(1) << i % 64, *word = &traffic->lacking.words[i / 64];
        move_on(traffic, &gaps->rule, entry && rule_lacks(rule, entry, &gaps->rule));
        move_on(traffic, &gaps->unless,
                entry && !gaps->rule.is_open && unless_lacks(&rule->unless, entry, &gaps->unless));
        *word = gaps->rule.is_open ? *word | bit : *word & ~bit;
    }
    struct gap *files = &traffic->gaps[ruleset->rule_count].unless;
    move_on(traffic, files, entry && unless_lacks(&ruleset->unless, entry, files));
    move_on(traffic, &traffic->client_header_gap,
            entry && ruleset->client_header.size &&
                lacks_header(entry, ruleset->client_header, &traffic->client_header_gap));
    traffic->requests_in_shape = 1;
}
