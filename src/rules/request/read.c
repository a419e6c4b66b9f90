/* From a host's description of a request to ours. No bytes are copied. */
#include "rules/request/request.h"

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
                                .variable_context = given->context,
                                .route = given->route};
    read_peer(request, given);
    return !headers->failed;
}

struct name_list {
    struct string_table *names;
    struct buffer scratch;
};

static bool add_name(struct name_list *list, struct text name)
{
    buffer_clear(&list->scratch);
    buffer_add(&list->scratch, name);
    buffer_lower_from(&list->scratch, 0);
    return !name.size || (!list->scratch.failed &&
                          string_table_add(list->names, buffer_text(&list->scratch)) != NO_STRING);
}

static bool add_names_of_match(const struct match *match, void *list)
{
    for (size_t i = 0; i < match->header_count; i++)
        if (!add_name(list, match->headers[i].name))
            return false;
    return true;
}

static bool add_name_of_source(const struct value_source *source, void *list)
{
    return add_name(list, source_header(source));
}

bool ruleset_list_header_names(struct ruleset *ruleset)
{
    const struct text forwarding[] = {TEXT("X-Forwarded-For"),
                                      TEXT("X-Forwarded-Method"),
                                      TEXT("X-Forwarded-Host"),
                                      TEXT("X-Forwarded-Uri"),
                                      ruleset->reads_x_original ? TEXT("X-Original-URL") : TEXT(""),
                                      ruleset->reads_x_original ? TEXT("X-Original-Method")
                                                                : TEXT(""),
                                      ruleset->client_header};
    struct name_list list = {.names = &ruleset->header_names};
    bool ok = ruleset_each_match(ruleset, add_names_of_match, &list) &&
              ruleset_each_source(ruleset, add_name_of_source, &list);
    for (size_t i = 0; ok && ruleset->need_method && i < COUNT_OF(method_override_headers); i++)
        ok = add_name(&list, method_override_headers[i]);
    for (size_t i = 0; ok && ruleset->reads_bodies && i < COUNT_OF(body_header_names); i++)
        ok = add_name(&list, text_of(body_header_names[i]));
    ruleset->rule_header_count = ruleset->header_names.count;
    for (size_t i = 0; ok && i < COUNT_OF(forwarding); i++)
        ok = add_name(&list, forwarding[i]);
    buffer_free(&list.scratch);
    return ok;
}
