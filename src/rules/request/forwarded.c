/* Lists of hops are read from the right. What a trusted proxy has added is there, and nothing that
 * a client wrote further left, such as an open quote, can change how it is read. */
#include "rules/request/request.h"

#include <netinet/in.h>

/* Takes the last item off a list, and its separator too. */
static struct text cut_last(struct text *list, char separator, bool has_quotes)
{
    size_t start = list->size;
    for (bool quoted = false; start && (quoted || list->bytes[start - 1] != separator); start--)
        if (has_quotes && list->bytes[start - 1] == '"')
            quoted = !quoted || (start > 1 && list->bytes[start - 2] == '\\');
    struct text last = text_from(*list, start);
    list->size = start ? start - 1 : 0;
    return text_trim(last);
}

/* A node of RFC 7239: perhaps quoted, and perhaps with a port, which may be obfuscated. */
static bool read_node(struct text value, struct address *address)
{
    char node[2 * INET6_ADDRSTRLEN];
    size_t size = 0;
    bool quoted = value.size >= 2 && value.bytes[0] == '"' && value.bytes[value.size - 1] == '"';
    if (quoted)
        value = (struct text){value.bytes + 1, value.size - 2};
    for (size_t i = 0; i < value.size && !text_starts_with(text_from(value, i), TEXT(":_")); i++) {
        if (size == sizeof node)
            return false;
        i += quoted && value.bytes[i] == '\\' && i + 1 < value.size;
        node[size++] = value.bytes[i];
    }
    return size && address_parse((struct text){node, size}, address);
}

/* An element of Forwarded, such as for=192.0.2.1;proto=https. */
static bool read_element(struct text element, struct address *address)
{
    struct text node = {0};
    size_t nodes = 0;
    while (element.size) {
        struct text value = cut_last(&element, ';', true);
        if (text_equal_nocase(text_cut(&value, '='), TEXT("for"))) {
            node = value;
            nodes++;
        }
    }
    return nodes == 1 && read_node(node, address);
}

/* Goes through the items of all the lines of one header, last first. */
struct hops {
    const struct request *request;
    struct text name;
    bool is_rfc7239;
    size_t lines_left;
    struct text rest;
};

static struct hops hops_in(const struct request *request, struct text name)
{
    return (struct hops){.request = request,
                         .name = name,
                         .is_rfc7239 = text_equal_nocase(name, TEXT("Forwarded")),
                         .lines_left = name.size ? request->header_count : 0};
}

/* Passes over empty items, and so is empty only at the end. */
static struct text next_item(struct hops *hops)
{
    struct text item = {0};
    while (!item.size && (hops->rest.size || hops->lines_left)) {
        if (hops->rest.size)
            item = cut_last(&hops->rest, ',', hops->is_rfc7239);
        else if (text_equal_nocase(hops->request->headers[--hops->lines_left].name, hops->name))
            hops->rest = hops->request->headers[hops->lines_left].value;
    }
    return item;
}

bool request_lists_hops(const struct request *request, struct text header)
{
    struct hops hops = hops_in(request, header);
    return next_item(&hops).size;
}

/* Makes the next hop the client, if it is an address. Returns whether it is a trusted one, and so
 * vouches for the hop on its left. */
static bool follow_hop(struct hops *hops, const struct networks *trusted, struct address *client)
{
    struct address hop;
    struct text item = next_item(hops);
    if (!(hops->is_rfc7239 ? read_element(item, &hop) : address_parse(item, &hop)))
        return false;
    *client = hop;
    return networks_contain(trusted, &hop);
}

void request_follow_hops(struct request *request, const struct networks *trusted,
                         struct text header)
{
    struct hops hops = hops_in(request, header);
    while (follow_hop(&hops, trusted, &request->client))
        continue;
}

/* A proxy passes `client_header` on from anyone. The last hop of X-Forwarded-For says from whom. */
static bool find_client(struct request *request, const struct networks *trusted,
                        struct text client_header)
{
    struct hops hops = hops_in(request, TEXT("X-Forwarded-For"));
    bool has_header = request_lists_hops(request, client_header);
    if (has_header && request_lists_hops(request, hops.name) &&
        !follow_hop(&hops, trusted, &request->client))
        return false;
    request_follow_hops(request, trusted, has_header ? client_header : hops.name);
    return true;
}

/* What follows X-Forwarded- in a header's name; empty for any other header. */
static struct text forwarded_part(struct text name)
{
    const struct text prefix = TEXT("X-Forwarded-");
    bool has_prefix = name.size > prefix.size &&
                      text_equal_nocase((struct text){name.bytes, prefix.size}, prefix);
    return has_prefix ? text_from(name, prefix.size) : TEXT("");
}

static bool has_forwarding_headers(const struct request *request, struct text client_header)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (forwarded_part(request->headers[i].name).size)
            return true;
    return request_lists_hops(request, client_header);
}

/* Of several lines, the last that has a value counts. */
static void read_original_request(struct request *request)
{
    for (size_t i = 0; i < request->header_count; i++) {
        struct header header = request->headers[i];
        struct text part = header.value.size ? forwarded_part(header.name) : TEXT("");
        if (text_equal_nocase(part, TEXT("Method")))
            request->method = header.value;
        else if (text_equal_nocase(part, TEXT("Host")))
            request->host = header.value;
        else if (text_equal_nocase(part, TEXT("Uri")))
            request->target = header.value;
    }
}

/* ingress-nginx sends these two, and passes on whatever X-Forwarded-Uri its client has sent. */
static void read_x_original(struct request *request)
{
    const struct header *method = request_header(request, TEXT("X-Original-Method"));
    const struct header *url = request_header(request, TEXT("X-Original-URL"));
    if (method)
        request->method = method->value;
    if (!url)
        return;
    struct text rest = text_from(url->value, text_find(url->value, ':') + strlen("://"));
    request->host = (struct text){rest.bytes, text_find(rest, '/')};
    request->target = text_from(rest, request->host.size);
}

bool request_is_from_proxy(const struct request *request, const struct ruleset *ruleset)
{
    return request->is_from_unix_socket ||
           (!request->client_name.size && networks_contain(&ruleset->trusted, &request->client));
}

bool request_follow_proxies(struct request *request, const struct ruleset *ruleset,
                            penstock_forwarding forwarding)
{
    if (forwarding == PENSTOCK_FORWARDING_NONE)
        return true;
    if (!request_is_from_proxy(request, ruleset))
        return !has_forwarding_headers(request, ruleset->client_header);
    if (forwarding == PENSTOCK_FORWARDING_REQUEST && ruleset->reads_x_original)
        read_x_original(request);
    else if (forwarding == PENSTOCK_FORWARDING_REQUEST)
        read_original_request(request);
    return find_client(request, &ruleset->trusted, ruleset->client_header);
}
