#include "replay/traffic.h"

#include <stdlib.h>

#include "rules/request/request.h"

static bool records_header(const struct entry *entry, struct text name)
{
    struct request logged = {.headers = entry->headers.items, .header_count = entry->headers.count};
    bool is_credential =
        text_equal_nocase(name, TEXT("Cookie")) || text_equal_nocase(name, TEXT("Authorization"));
    return request_header(&logged, name) || (entry->fields & HAS_ALL_HEADERS && !is_credential);
}

/* Returns true, so that it can end a condition. */
static bool note_missing(struct missing_field *field, const char *description, struct text name)
{
    field->description = description;
    field->name = name;
    return true;
}

static bool lacks_field(const struct entry *entry, unsigned flag, struct missing_field *field)
{
    const char *description = flag == HAS_METHOD  ? "the method"
                              : flag == HAS_PATH  ? "the path"
                              : flag == HAS_QUERY ? "the query"
                                                  : "the host";
    return !(entry->fields & flag) && note_missing(field, description, TEXT(""));
}

static bool lacks_header(const struct entry *entry, struct text name, struct missing_field *field)
{
    return !records_header(entry, name) && note_missing(field, "the header ", name);
}

static bool match_lacks(const struct match *match, const struct entry *entry,
                        struct missing_field *field)
{
    for (size_t i = 0; i < match->header_count; i++)
        if (lacks_header(entry, match->headers[i].name, field))
            return true;
    if (match->field_count)
        return note_missing(field, "the request's body", TEXT(""));
    if (match->variable_count)
        return note_missing(field, "the variable ", match->variables[0].name);
    return (match->hosts.count && lacks_field(entry, HAS_HOST, field)) ||
           (match->paths.count && lacks_field(entry, HAS_PATH, field)) ||
           (match->methods.count && lacks_field(entry, HAS_METHOD, field));
}

static bool unless_lacks(const struct matches *unless, const struct entry *entry,
                         struct missing_field *field)
{
    for (size_t i = 0; i < unless->count; i++)
        if (match_lacks(&unless->items[i], entry, field))
            return true;
    return false;
}

/* A source of NULL lacks nothing. */
static bool source_lacks(const struct ruleset *ruleset, const struct value_source *part,
                         const struct entry *entry, struct missing_field *field)
{
    if (part && part->kind == SOURCE_CUSTOMER)
        part = ruleset->customers->by;
    switch (part ? part->kind : SOURCE_GLOBAL) {
    case SOURCE_HEADER:
    case SOURCE_COOKIE:
    case SOURCE_AUTH:
    case SOURCE_BASIC_USER:
        return lacks_header(entry, source_header(part), field);
    case SOURCE_VARIABLE:
        return note_missing(field, "the variable ", part->name);
    case SOURCE_HOST:
        return lacks_field(entry, HAS_HOST, field);
    case SOURCE_QUERY:
        return lacks_field(entry, HAS_QUERY, field);
    case SOURCE_PATH:
        return lacks_field(entry, HAS_PATH, field);
    case SOURCE_JSON:
    case SOURCE_FORM:
    case SOURCE_MODEL:
        return note_missing(field, "the request's body", TEXT(""));
    case SOURCE_CALLER:
        return note_missing(field, "calls to the API", TEXT(""));
    case SOURCE_IP:
    case SOURCE_NETWORK:
    case SOURCE_GLOBAL:
    case SOURCE_CUSTOMER:
        break;
    }
    return false;
}

static bool terms_lack(const struct ruleset *ruleset, const struct rule *rule,
                       const struct entry *entry, struct missing_field *field)
{
    for (size_t i = 0; i < rule->costs.count; i++)
        if (match_lacks(&rule->costs.items[i].match, entry, field) ||
            source_lacks(ruleset, rule->costs.items[i].source, entry, field))
            return true;
    return source_lacks(ruleset, rule->plan_source, entry, field) ||
           source_lacks(ruleset, rule->billing_day, entry, field) ||
           source_lacks(ruleset, rule->limit_from, entry, field);
}

static bool rule_lacks(const struct ruleset *ruleset, const struct rule *rule,
                       const struct entry *entry, struct missing_field *field)
{
    if (rule->reads_body)
        return note_missing(field, "the request's body", TEXT(""));
    for (size_t i = 0; i < rule->key_parts; i++)
        if (source_lacks(ruleset, &rule->key[i], entry, field))
            return true;
    return match_lacks(&rule->match, entry, field);
}

static bool recorded_fields_changed(struct missing_fields *missing, const struct entry *entry)
{
    struct buffer *recorded = &missing->scratch;
    buffer_clear(recorded);
    buffer_add_byte(recorded, (char)entry->fields);
    for (size_t i = 0; i < entry->headers.count; i++) {
        buffer_add(recorded, entry->headers.items[i].name);
        buffer_add_byte(recorded, ':');
    }
    if (text_equal(buffer_text(recorded), buffer_text(&missing->recorded_fields)))
        return false;
    buffer_clear(&missing->recorded_fields);
    buffer_add(&missing->recorded_fields, buffer_text(recorded));
    return true;
}

static void count_for_field(struct missing_field *field, uint64_t requests)
{
    if (field->is_missing_now)
        field->requests += requests;
}

static void count_requests(struct missing_fields *missing)
{
    uint64_t requests = missing->uncounted_requests;
    for (size_t i = 0; i < missing->ruleset->rule_count; i++) {
        count_for_field(&missing->rules[i].match_or_key, requests);
        count_for_field(&missing->rules[i].unless, requests);
        count_for_field(&missing->rules[i].terms, requests);
    }
    count_for_field(&missing->file_unless, requests);
    count_for_field(&missing->client_header, requests);
    missing->uncounted_requests = 0;
}

static void examine_rules(struct missing_fields *missing, const struct entry *entry)
{
    const struct ruleset *ruleset = missing->ruleset;
    memset(missing->skipped_rules.words, 0, rule_mask_words(ruleset) * sizeof(uint64_t));
    for (size_t i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        struct rule_missing_fields *fields = &missing->rules[i];
        bool is_skipped = rule_lacks(ruleset, rule, entry, &fields->match_or_key);
        fields->match_or_key.is_missing_now = is_skipped;
        fields->unless.is_missing_now =
            !is_skipped && unless_lacks(&rule->unless, entry, &fields->unless);
        fields->terms.is_missing_now =
            !is_skipped && terms_lack(ruleset, rule, entry, &fields->terms);
        if (is_skipped)
            rule_mask_add(missing->skipped_rules.words, i);
    }
    missing->file_unless.is_missing_now =
        unless_lacks(&ruleset->unless, entry, &missing->file_unless);
    missing->client_header.is_missing_now =
        ruleset->client_header.size &&
        lacks_header(entry, ruleset->client_header, &missing->client_header);
}

bool missing_fields_init(struct missing_fields *missing, const struct ruleset *ruleset)
{
    *missing = (struct missing_fields){
        .ruleset = ruleset, .rules = calloc(ruleset->rule_count + 1, sizeof *missing->rules)};
    return missing->rules;
}

void missing_fields_add(struct missing_fields *missing, const struct entry *entry)
{
    if (recorded_fields_changed(missing, entry)) {
        count_requests(missing);
        examine_rules(missing, entry);
    }
    missing->uncounted_requests++;
}

void missing_fields_finish(struct missing_fields *missing)
{
    if (missing->rules)
        count_requests(missing);
}

void missing_fields_free(struct missing_fields *missing)
{
    free(missing->rules);
    buffer_free(&missing->recorded_fields);
    buffer_free(&missing->scratch);
}
