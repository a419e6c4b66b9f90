#include "rules/request/request.h"

#include "base/base64.h"
#include "base/numbers.h"

void source_add_value(const struct value_source *source, struct text value, struct buffer *out)
{
    if (source->kind == SOURCE_HEADER && is_authorization(source->name))
        authorization_normalized(out, value);
    else
        buffer_add(out, value);
}

/* Looks for one value, which may be sent more than once. */
struct search {
    struct buffer *out;
    size_t start;
    size_t size; /* of the first value, which stays in `out` */
    bool ignore_case;
    bool found, ambiguous;
};

static struct text first_value(const struct search *search)
{
    return (struct text){buffer_text(search->out).bytes + search->start, search->size};
}

static struct text added_since_first(const struct search *search)
{
    return text_from(buffer_text(search->out), search->start + search->size);
}

/* Notes the value that has just been added. */
static void note_value(struct search *search)
{
    if (search->ignore_case)
        buffer_lower_from(search->out, search->start + search->size);
    struct text value = added_since_first(search);
    if (!search->found)
        search->size = value.size;
    else if (!search->out->failed)
        search->ambiguous |= !text_equal(value, first_value(search));
    search->found = true;
    search->out->size = search->start + search->size;
}

static void search_cookies(struct search *search, struct text cookies, struct text name)
{
    while (cookies.size) {
        struct text value = text_cut(&cookies, ';');
        if (!text_equal(text_trim(text_cut(&value, '=')), name))
            continue;
        value = text_trim(value);
        if (value.size >= 2 && value.bytes[0] == '"' && value.bytes[value.size - 1] == '"')
            value = (struct text){value.bytes + 1, value.size - 2};
        percent_decoded(search->out, value, false);
        note_value(search);
    }
}

static void search_credentials(struct search *search, const struct value_source *source,
                               struct text authorization)
{
    bool is_basic_user = source->kind == SOURCE_BASIC_USER;
    if (!text_equal_nocase(text_cut_word(&authorization),
                           is_basic_user ? TEXT("Basic") : source->name))
        return;
    if (is_basic_user) {
        base64_decoded(search->out, text_trim(authorization));
        struct text pair = added_since_first(search);
        search->out->size -= pair.size - (text_has(pair, ':') ? text_find(pair, ':') : 0);
    } else {
        buffer_add(search->out, text_trim(authorization));
    }
    note_value(search);
}

static void search_headers(struct search *search, const struct value_source *source,
                           const struct request *request)
{
    struct text name = source_header(source);
    for (size_t i = 0; i < request->header_count; i++) {
        const struct header *header = &request->headers[i];
        if (!text_equal_nocase(header->name, name))
            continue;
        if (source->kind == SOURCE_HEADER) {
            source_add_value(source, header->value, search->out);
            note_value(search);
        } else if (source->kind == SOURCE_COOKIE) {
            search_cookies(search, header->value, source->name);
        } else {
            search_credentials(search, source, header->value);
        }
    }
}

void source_read_client(struct prepared_request *prepared, struct buffer *out)
{
    const struct request *request = prepared->request;
    struct address_text *key = &prepared->client_key;
    if (!key->size && !request->client_name.size)
        *key = address_key(&request->client, prepared->ruleset->ipv6_prefix);
    buffer_add(out, key->size ? (struct text){key->text, key->size} : request->client_name);
}

void route_key_add_part(const struct ruleset *ruleset, struct text part, size_t index, size_t count,
                        struct buffer *out)
{
    struct address address;
    struct address_text key = {.size = 0};
    if (address_parse(part, &address))
        key = address_key(&address, ruleset->ipv6_prefix);
    part = key.size ? (struct text){key.text, key.size} : part;
    buffer_add(out, index ? TEXT(" + ") : TEXT(""));
    for (; part.size; part = text_from(part, 1))
        buffer_add(out,
                   *part.bytes == '+' && count > 1 ? TEXT("++") : (struct text){part.bytes, 1});
}

static void add_route_key(const penstock_route_call *route, const struct ruleset *ruleset,
                          struct buffer *out)
{
    size_t start = out->size, size = 0;
    for (size_t i = 0; i < route->key_parts; i++) {
        route_key_add_part(ruleset, text_from_public(route->key[i]), i, route->key_parts, out);
        size += route->key[i].size;
    }
    out->size = size ? out->size : start;
}

void source_add_network(const struct value_source *source, const struct address *address,
                        struct buffer *out)
{
    struct network network = network_of(address, source->lengths);
    struct address_text text = network_text(&network);
    buffer_add(out, (struct text){text.text, text.size});
}

static enum value_result result_of(const struct search *search)
{
    return search->ambiguous ? VALUE_AMBIGUOUS : search->size ? VALUE_FOUND : VALUE_MISSING;
}

static enum value_result read_from_body(const struct value_source *source,
                                        struct prepared_request *prepared, struct search *search)
{
    struct priced_call call = {0};
    struct text value = {0};
    enum value_result result = source->kind == SOURCE_MODEL
                                   ? request_call(prepared, true, &call)
                                   : request_body_field(prepared, source->column, &value);
    if (result == VALUE_FOUND) {
        buffer_add(search->out, call.price ? call.price->pattern : value);
        note_value(search);
    }
    return result;
}

static enum value_result read_from_request(const struct value_source *source,
                                           struct prepared_request *prepared, bool ignore_case,
                                           struct buffer *out)
{
    struct search search = {.out = out, .start = out->size, .ignore_case = ignore_case};
    switch (source->kind) {
    case SOURCE_IP:
        source_read_client(prepared, out);
        return VALUE_FOUND;
    case SOURCE_NETWORK:
        if (prepared->request->client_name.size)
            buffer_add(out, prepared->request->client_name);
        else
            source_add_network(source, &prepared->request->client, out);
        return VALUE_FOUND;
    case SOURCE_HOST:
        buffer_add(out, prepared->host);
        return prepared->host.size ? VALUE_FOUND : VALUE_MISSING;
    case SOURCE_PATH:
        buffer_add(out, prepared->clean_path);
        return VALUE_FOUND;
    case SOURCE_QUERY:
        for (struct text query = query_of(prepared->request->target);
             query_next_value(&query, source->name, out);)
            note_value(&search);
        break;
    case SOURCE_VARIABLE:
        if (prepared->request->route && text_equal(source->name, ROUTE_KEY))
            add_route_key(prepared->request->route, prepared->ruleset, out);
        else
            buffer_add(out, request_variable(prepared->request, source->name));
        note_value(&search);
        break;
    case SOURCE_HEADER:
    case SOURCE_COOKIE:
    case SOURCE_AUTH:
    case SOURCE_BASIC_USER:
        search_headers(&search, source, prepared->request);
        break;
    case SOURCE_JSON:
    case SOURCE_FORM:
    case SOURCE_MODEL:
        return read_from_body(source, prepared, &search);
    case SOURCE_GLOBAL:
    case SOURCE_CALLER:
    case SOURCE_CUSTOMER:
        break;
    }
    return result_of(&search);
}

static bool is_one_customer(const struct customers *customers, uint32_t row, uint32_t other)
{
    struct text id = customer_cell(customers, row, customers->id_column);
    return row == other ||
           (id.size && text_equal(id, customer_cell(customers, other, customers->id_column)));
}

/* It borrows the end of `out`. */
static void seek_customer(struct prepared_request *prepared, struct buffer *out)
{
    const struct customers *customers = prepared->ruleset->customers;
    size_t start = out->size;
    uint32_t named = NO_CUSTOMER;
    bool is_ambiguous = false;
    prepared->has_sought_customer = true;
    prepared->customer = NO_CUSTOMER;
    for (size_t i = 0; i < customers->by_count; i++, out->size = start) {
        enum value_result result = read_from_request(&customers->by[i], prepared, false, out);
        is_ambiguous |= result == VALUE_AMBIGUOUS;
        if (result != VALUE_FOUND)
            continue;
        uint32_t row = customers_find(customers, text_from(buffer_text(out), start));
        if (!prepared->customer_source) {
            prepared->customer_source = &customers->by[i];
            prepared->customer = row;
        }
        if (named == NO_CUSTOMER)
            named = row;
        else if (row != NO_CUSTOMER && !is_one_customer(customers, row, named))
            prepared->names_two_customers = true;
    }
    prepared->customer_result = is_ambiguous                        ? VALUE_AMBIGUOUS
                                : prepared->customer == NO_CUSTOMER ? VALUE_MISSING
                                                                    : VALUE_FOUND;
}

bool request_has_customer(struct prepared_request *prepared, struct buffer *scratch)
{
    if (!prepared->has_sought_customer)
        seek_customer(prepared, scratch);
    return prepared->customer_result == VALUE_FOUND;
}

enum value_result source_read(const struct value_source *source, struct prepared_request *prepared,
                              bool ignore_case, struct buffer *out)
{
    if (source->kind != SOURCE_CUSTOMER)
        return read_from_request(source, prepared, ignore_case, out);
    if (!request_has_customer(prepared, out))
        return prepared->customer_result;
    struct search search = {.out = out, .start = out->size, .ignore_case = ignore_case};
    buffer_add(out,
               customer_cell(prepared->ruleset->customers, prepared->customer, source->column));
    note_value(&search);
    return result_of(&search);
}

struct text source_header(const struct value_source *source)
{
    switch (source->kind) {
    case SOURCE_HEADER:
        return source->name;
    case SOURCE_COOKIE:
        return TEXT("Cookie");
    case SOURCE_AUTH:
    case SOURCE_BASIC_USER:
        return TEXT("Authorization");
    case SOURCE_IP:
    case SOURCE_NETWORK:
    case SOURCE_QUERY:
    case SOURCE_VARIABLE:
    case SOURCE_HOST:
    case SOURCE_PATH:
    case SOURCE_GLOBAL:
    case SOURCE_CALLER:
    case SOURCE_JSON:
    case SOURCE_FORM:
    case SOURCE_MODEL:
    case SOURCE_CUSTOMER:
        break;
    }
    return TEXT("");
}

bool source_is_client_chosen(const struct value_source *source)
{
    return source->kind == SOURCE_QUERY || source->kind == SOURCE_JSON ||
           source->kind == SOURCE_FORM || source_header(source).size;
}

bool source_comes_from_client(const struct value_source *source)
{
    const struct text prefixes[] = {TEXT("http_"), TEXT("arg_"), TEXT("cookie_")};
    for (size_t i = 0; source->kind == SOURCE_VARIABLE && i < COUNT_OF(prefixes); i++)
        if (text_equal_nocase(
                (struct text){source->name.bytes, min_u64(source->name.size, prefixes[i].size)},
                prefixes[i]))
            return true;
    return source_is_client_chosen(source) || source->kind == SOURCE_HOST ||
           source->kind == SOURCE_PATH;
}

void source_describe(const struct value_source *source, struct buffer *out)
{
    static const char *const descriptions[] = {[SOURCE_IP] = "client address",
                                               [SOURCE_NETWORK] = "client network",
                                               [SOURCE_HEADER] = "value of the header ",
                                               [SOURCE_COOKIE] = "value of the cookie ",
                                               [SOURCE_QUERY] = "value of the query parameter ",
                                               [SOURCE_VARIABLE] = "value of the variable ",
                                               [SOURCE_HOST] = "host",
                                               [SOURCE_PATH] = "path",
                                               [SOURCE_CALLER] = "key that the caller gives",
                                               [SOURCE_AUTH] = "credential of the scheme ",
                                               [SOURCE_BASIC_USER] =
                                                   "user name of the scheme Basic",
                                               [SOURCE_JSON] = "value of the JSON field ",
                                               [SOURCE_FORM] = "value of the form field ",
                                               [SOURCE_MODEL] = "model",
                                               [SOURCE_CUSTOMER] = "customer's "};
    buffer_add(out, text_of(descriptions[source->kind]));
    buffer_add_printable(out, source->name);
    if (source->kind == SOURCE_NETWORK)
        buffer_printf(out, " (/%u, or /%u in IPv6)", source->lengths.ipv4, source->lengths.ipv6);
}

bool source_is_optional(const struct value_source *source)
{
    return source_is_client_chosen(source) || source->kind == SOURCE_VARIABLE ||
           source->kind == SOURCE_CUSTOMER;
}
