/* From a host's description of a request to ours. No bytes are copied. */
#include "rules/request.h"

#include "base/numbers.h"

static void add_header(header_array *headers, struct text name, penstock_text value)
{
    array_add(headers, (struct header){name, text_trim(text_from_public(value))});
}

/* Asks the host for the headers that the rules use, and no others. */
static void find_headers(header_array *headers, const struct ruleset *ruleset,
                         const penstock_request *given)
{
    size_t count = given->forwarding == PENSTOCK_FORWARDING_NONE ? ruleset->rule_header_count
                                                                 : ruleset->header_names.count;
    for (uint32_t i = 0; i < count; i++) {
        struct text name = string_table_text(&ruleset->header_names, i);
        penstock_text value;
        for (size_t cursor = 0;
             !headers->failed &&
             given->find_header(given->context, text_to_public(name), &cursor, &value);)
            add_header(headers, name, value);
    }
}

static void read_peer(struct request *request, const penstock_request *given)
{
    static const struct address loopback = {{[10] = 0xff, 0xff, 127, 0, 0, 1}};
    struct text text = text_from_public(given->peer_text);
    request->is_from_unix_socket =
        given->peer ? !address_from_socket(given->peer, &request->client) : !text.size;
    if (request->is_from_unix_socket)
        request->client = loopback;
    else if (!given->peer && !address_parse(text, &request->client))
        request->client_name = text;
}

bool request_read(struct request *request, const struct ruleset *ruleset,
                  const penstock_request *given, header_array *headers)
{
    array_clear(headers);
    if (given->find_header)
        find_headers(headers, ruleset, given);
    for (size_t i = 0; given->headers && i < given->header_count; i++)
        add_header(headers, text_from_public(given->headers[i].name), given->headers[i].value);
    *request = (struct request){.method = text_from_public(given->method),
                                .host = text_from_public(given->host),
                                .target = text_from_public(given->target),
                                .headers = headers->items,
                                .header_count = headers->count,
                                .find_variable = given->find_variable,
                                .variable_context = given->context};
    read_peer(request, given);
    return !headers->failed;
}

static bool add_name(struct ruleset *ruleset, struct text name, struct buffer *scratch)
{
    buffer_clear(scratch);
    buffer_add(scratch, name);
    buffer_lower_from(scratch, 0);
    return !name.size || (!scratch->failed && string_table_add(&ruleset->header_names,
                                                               buffer_text(scratch)) != NO_STRING);
}

static bool add_names_of_matches(struct ruleset *ruleset, const struct match *matches, size_t count,
                                 struct buffer *scratch)
{
    for (size_t i = 0; i < count; i++)
        for (size_t h = 0; h < matches[i].header_count; h++)
            if (!add_name(ruleset, matches[i].headers[h].name, scratch))
                return false;
    return true;
}

static bool add_names_of_rule(struct ruleset *ruleset, const struct rule *rule,
                              struct buffer *scratch)
{
    bool ok = add_names_of_matches(ruleset, &rule->match, 1, scratch) &&
              add_names_of_matches(ruleset, rule->unless.items, rule->unless.count, scratch);
    for (const struct key_part *part = rule->key; ok && part < rule->key + rule->key_parts; part++)
        if (part->source == KEY_HEADER || part->source == KEY_COOKIE)
            ok = add_name(ruleset, part->source == KEY_HEADER ? part->name : TEXT("Cookie"),
                          scratch);
    return ok;
}

bool ruleset_list_header_names(struct ruleset *ruleset)
{
    const struct text forwarding[] = {TEXT("X-Forwarded-For"), TEXT("X-Forwarded-Method"),
                                      TEXT("X-Forwarded-Host"), TEXT("X-Forwarded-Uri"),
                                      ruleset->client_header};
    struct buffer scratch = {0};
    bool ok = add_names_of_matches(ruleset, ruleset->unless.items, ruleset->unless.count, &scratch);
    for (size_t i = 0; ok && i < ruleset->rule_count; i++)
        ok = add_names_of_rule(ruleset, &ruleset->rules[i], &scratch);
    ruleset->rule_header_count = ruleset->header_names.count;
    for (size_t i = 0; ok && i < COUNT_OF(forwarding); i++)
        ok = add_name(ruleset, forwarding[i], &scratch);
    buffer_free(&scratch);
    return ok;
}
