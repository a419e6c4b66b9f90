#include "rules/request/request.h"

#include "base/error.h"

static const struct plan *plan_for_key(const struct rule *rule, struct text key)
{
    return &rule->plans[key_map_find(&rule->plan_index.keys, key)];
}

static struct text network_bytes(const struct network *network)
{
    return (struct text){(const char *)network, sizeof *network};
}

/* The first override before `end` with a network that holds all of this one, or 0. */
static unsigned plan_around(const struct rule *rule, struct network inner, unsigned end)
{
    const struct plan_index *index = &rule->plan_index;
    unsigned first = end;
    for (size_t i = 0; i < index->prefix_count && index->first_with_prefix[i] < first; i++) {
        if (index->prefix_bits[i] > inner.bits)
            continue;
        struct network network = network_around(&inner.base, index->prefix_bits[i]);
        unsigned plan_number = key_map_find(&index->keys, network_bytes(&network));
        first = plan_number && plan_number < first ? plan_number : first;
    }
    return first < end ? first : 0;
}

static const struct plan *plan_for_address(const struct rule *rule, const struct address *address)
{
    return &rule->plans[plan_around(rule, (struct network){*address, 128},
                                    (unsigned)rule->plan_count)];
}

static bool is_stored_bare(const struct rule *rule)
{
    return rule_is_by_client(rule) || (rule->key_parts == 1 && rule->key[0].kind == SOURCE_CALLER);
}

/* Makes a part of what was added since `start`. */
static void end_part(const struct rule *rule, struct buffer *out, size_t start)
{
    if (is_stored_bare(rule))
        return;
    size_t size = out->size - start;
    size_t label_size = decimal_size(size) + 1;
    if (!buffer_reserve(out, label_size + 1))
        return;
    memmove(out->bytes + start + label_size, out->bytes + start, size);
    *write_decimal(out->bytes + start, size) = ':';
    out->size += label_size;
    out->bytes[out->size++] = ',';
}

void key_add_part(const struct rule *rule, struct text part, struct buffer *out)
{
    size_t start = out->size;
    buffer_add(out, part);
    end_part(rule, out, start);
}

static void add_address(const struct ruleset *ruleset, const struct address *address,
                        struct buffer *out)
{
    buffer_add(out, text_of(address_key(address, ruleset->ipv6_prefix).text));
}

enum value_result key_from_request(const struct rule *rule, struct prepared_request *prepared,
                                   struct buffer *out, const struct plan **plan)
{
    size_t start = out->size;
    enum value_result worst = VALUE_FOUND;
    for (size_t i = 0; i < rule->key_parts; i++) {
        size_t part_start = out->size;
        enum value_result result = source_read(&rule->key[i], prepared, rule->ignore_case, out);
        worst = result > worst ? result : worst;
        end_part(rule, out, part_start);
    }
    *plan = rule->plans;
    if (worst != VALUE_FOUND)
        out->size = start;
    if (worst != VALUE_FOUND || rule->plan_count == 1)
        return worst;
    if (!rule_is_by_client(rule))
        *plan = plan_for_key(rule, text_from(buffer_text(out), start));
    else if (!prepared->request->client_name.size)
        *plan = plan_for_address(rule, &prepared->request->client);
    return worst;
}

/* An IPv6 client may also be given as its key is shown, with the prefix. */
static bool read_client(const struct ruleset *ruleset, struct text text, struct address *address)
{
    struct network network;
    if (address_parse(text, address))
        return true;
    if (!network_parse(text, &network) ||
        (network.bits != ruleset->ipv6_prefix && network.bits != 128))
        return false;
    *address = network.base;
    return true;
}

/* A network may be given as itself, or as any address or network inside it. */
static bool read_network(const struct value_source *source, struct text text,
                         struct address *address)
{
    struct network given;
    if (address_parse(text, address))
        return true;
    if (!network_parse(text, &given))
        return false;
    *address = given.base;
    return given.bits >= network_of(address, source->lengths).bits;
}

bool names_whole_network(const struct value_source *source, struct text text)
{
    struct network given;
    return network_parse(text, &given) &&
           given.bits == network_of(&given.base, source->lengths).bits;
}

static bool fail_for_network(const struct rule *rule, const struct value_source *source,
                             struct text text, const char *cure, penstock_error *error)
{
    return pk_fail(error, PENSTOCK_INVALID,
                   "rule %s counts each /%u, or /%u in IPv6, and %s is no such network; %s",
                   rule->name, source->lengths.ipv4, source->lengths.ipv6,
                   pk_quote_part(text.bytes, text.size).text, cure);
}

/* `address` is set if a part is one, or is a network. */
static bool add_parts(const struct ruleset *ruleset, const struct rule *rule, struct texts parts,
                      struct buffer *out, struct address *address, penstock_error *error)
{
    if (parts.count && parts.count <= KEY_PARTS_MAX && text_equal(rule->key->name, ROUTE_KEY)) {
        size_t start = out->size;
        for (size_t i = 0; i < parts.count; i++)
            route_key_add_part(ruleset, parts.items[i], i, parts.count, out);
        if (rule->ignore_case)
            buffer_lower_from(out, start);
        end_part(rule, out, start);
        return true;
    }
    if (parts.count != rule->key_parts) {
        pk_fail(error, PENSTOCK_INVALID, "rule %s takes a key of %zu part%s, not %zu", rule->name,
                rule->key_parts, rule->key_parts == 1 ? "" : "s", parts.count);
        return false;
    }
    for (size_t i = 0; i < parts.count; i++) {
        struct text part = parts.items[i];
        enum source_kind kind = rule->key[i].kind;
        size_t part_start = out->size;
        if (!part.size || (kind == SOURCE_IP && !read_client(ruleset, part, address))) {
            pk_fail(error, PENSTOCK_INVALID, "the key %s for rule %s is %s",
                    pk_quote_part(part.bytes, part.size).text, rule->name,
                    part.size ? "not an address" : "empty");
            return false;
        }
        if (kind == SOURCE_NETWORK && !read_network(&rule->key[i], part, address))
            return fail_for_network(rule, &rule->key[i], part, "give one, or an address in it",
                                    error);
        if (kind == SOURCE_IP)
            add_address(ruleset, address, out);
        else if (kind == SOURCE_NETWORK)
            source_add_network(&rule->key[i], address, out);
        else if (kind == SOURCE_HOST)
            host_normalized(out, part);
        else if (kind == SOURCE_PATH)
            path_cleaned(out, part);
        else
            source_add_value(&rule->key[i], part, out);
        if (rule->ignore_case)
            buffer_lower_from(out, part_start);
        end_part(rule, out, part_start);
    }
    return true;
}

const struct plan *key_from_parts(const struct ruleset *ruleset, const struct rule *rule,
                                  struct texts parts, struct buffer *out, penstock_error *error)
{
    size_t start = out->size;
    struct address address = {0};
    if (!add_parts(ruleset, rule, parts, out, &address, error))
        return NULL;
    return rule_is_by_client(rule) ? plan_for_address(rule, &address)
                                   : plan_for_key(rule, text_from(buffer_text(out), start));
}

static bool lists_address(const struct rule *rule, const struct address *address)
{
    return key_map_find(&rule->plan_index.keys, network_bytes(&(struct network){*address, 128}));
}

/* Whether each part is a customer's cell, a pattern of the prices, or the key that a customer is
 * found by. Of a request's sources, only `found_by` is known to have such a key. */
static bool is_made_of_cells(const struct customers *customers, const struct rule *rule,
                             const struct value_source *found_by)
{
    for (size_t i = 0; customers && i < rule->key_parts; i++)
        if (rule->key[i].kind != SOURCE_CUSTOMER && rule->key[i].kind != SOURCE_MODEL &&
            !(found_by ? sources_are_equal(found_by, &rule->key[i])
                       : customers_are_found_by(customers, &rule->key[i])))
            return false;
    return customers && rule->key_parts;
}

bool request_key_is_protected(const struct rule *rule, const struct plan *listed,
                              struct prepared_request *prepared, struct buffer *scratch)
{
    if (listed != rule->plans && !rule_has_part(rule, SOURCE_NETWORK) &&
        (!rule_is_by_address(rule) || lists_address(rule, &prepared->request->client)))
        return true;
    const struct customers *customers = prepared->ruleset->customers;
    return is_made_of_cells(customers, rule, NULL) && request_has_customer(prepared, scratch) &&
           (customers->by_count == 1 ||
            is_made_of_cells(customers, rule, prepared->customer_source));
}

static bool is_cell(const struct customers *customers, const struct value_source *source,
                    struct text part, struct buffer *scratch)
{
    if (source->kind == SOURCE_CUSTOMER)
        return string_table_find(&customers->texts, part) != NO_STRING;
    size_t start = scratch->size;
    source_add_value(source, part, scratch);
    uint32_t row = customers_find(customers, text_from(buffer_text(scratch), start));
    scratch->size = start;
    return row != NO_CUSTOMER;
}

static bool is_pattern_of_prices(const struct ruleset *ruleset, struct text part)
{
    for (size_t i = 0; i < ruleset->price_count; i++)
        if (text_equal(ruleset->prices[i].pattern, part))
            return true;
    return false;
}

bool parts_are_protected(const struct ruleset *ruleset, const struct rule *rule,
                         const struct plan *listed, struct texts parts, struct buffer *scratch)
{
    struct address address;
    if (listed != rule->plans && !rule_has_part(rule, SOURCE_NETWORK) &&
        (!rule_is_by_address(rule) ||
         (read_client(ruleset, parts.items[0], &address) && lists_address(rule, &address))))
        return true;
    bool are_cells = is_made_of_cells(ruleset->customers, rule, NULL);
    for (size_t i = 0; are_cells && i < parts.count; i++)
        are_cells = rule->key[i].kind == SOURCE_MODEL
                        ? is_pattern_of_prices(ruleset, parts.items[i])
                        : is_cell(ruleset->customers, &rule->key[i], parts.items[i], scratch);
    return are_cells;
}

static bool falls_back_on_address(const struct rule *rule)
{
    return rule->if_missing == MISSING_BY_ADDRESS && !rule_has_part(rule, SOURCE_CALLER) &&
           (rule_has_part_that(rule, source_is_optional) || rule_has_part(rule, SOURCE_HOST));
}

const struct plan *key_from_address(const struct ruleset *ruleset, const struct rule *rule,
                                    struct text client, struct buffer *out, penstock_error *error)
{
    struct address address;
    if (rule_is_by_network(rule))
        return key_from_parts(ruleset, rule, (struct texts){&client, 1}, out, error);
    if (!rule_is_by_address(rule) && !falls_back_on_address(rule)) {
        pk_fail(error, PENSTOCK_INVALID, "rule %s counts nobody by address alone; give its key",
                rule->name);
        return NULL;
    }
    if (!read_client(ruleset, client, &address)) {
        pk_fail(error, PENSTOCK_INVALID, "%s is not an address",
                pk_quote_part(client.bytes, client.size).text);
        return NULL;
    }
    add_address(ruleset, &address, out);
    return rule_is_by_address(rule) ? plan_for_address(rule, &address) : rule->plans;
}

bool key_cut_part(const struct rule *rule, struct text *key, struct text *part)
{
    struct text rest = *key;
    uint64_t size;
    bool is_labelled = !is_stored_bare(rule) && text_to_u64(text_cut(&rest, ':'), &size) &&
                       size < rest.size && rest.bytes[size] == ',';
    *part = is_labelled ? (struct text){rest.bytes, size} : *key;
    *key = is_labelled ? text_from(rest, size + 1) : TEXT("");
    return is_labelled || is_stored_bare(rule);
}

void key_describe(const struct rule *rule, struct text key, struct buffer *out)
{
    buffer_add(out, rule->key_parts ? TEXT("") : TEXT("one for all clients"));
    for (bool is_first = true; key.size; is_first = false) {
        struct text part;
        bool is_part = key_cut_part(rule, &key, &part);
        buffer_add(out, is_first ? TEXT("") : TEXT(" + "));
        buffer_add_printable(out, part);
        buffer_add(out, is_part ? TEXT("") : TEXT(", since the request lacks the rule's key"));
    }
}

/* The addresses of a network share one count, so an override cannot give some of them another
 * limit. It can list many networks at once, if the key has no other part. */
static bool lists_whole_networks(const struct rule *rule, struct texts parts, penstock_error *error)
{
    for (size_t i = 0; parts.count == rule->key_parts && i < parts.count; i++) {
        const struct value_source *source = &rule->key[i];
        struct network given;
        if (source->kind != SOURCE_NETWORK || names_whole_network(source, parts.items[i]))
            continue;
        if (parts.count > 1 || !network_parse(parts.items[i], &given) ||
            given.bits > network_of(&given.base, source->lengths).bits)
            return fail_for_network(rule, source, parts.items[i],
                                    "list a whole one, or exempt addresses with unless", error);
    }
    return true;
}

bool plan_list_key(const struct ruleset *ruleset, struct rule *rule, unsigned plan_number,
                   struct texts parts, struct buffer *scratch, penstock_error *error)
{
    struct plan_index *index = &rule->plan_index;
    struct network network;
    if (!lists_whole_networks(rule, parts, error))
        return false;
    if (rule_is_by_client(rule) && parts.count == 1) {
        if (!network_parse(parts.items[0], &network))
            return pk_fail(error, PENSTOCK_INVALID,
                           "rule %s counts by address, but %s is no address or network", rule->name,
                           pk_quote_part(parts.items[0].bytes, parts.items[0].size).text);
        if (!memchr(index->prefix_bits, (int)network.bits, index->prefix_count)) {
            index->prefix_bits[index->prefix_count] = (uint8_t)network.bits;
            index->first_with_prefix[index->prefix_count++] = (uint16_t)plan_number;
        }
        buffer_add(scratch, network_bytes(&network));
    } else if (!add_parts(ruleset, rule, parts, scratch, &network.base, error)) {
        return false;
    }
    if (scratch->failed || !key_map_add(&index->keys, buffer_text(scratch), plan_number))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return true;
}

unsigned earlier_plan_with_key(const struct ruleset *ruleset, const struct rule *rule,
                               unsigned plan_number, struct texts parts, struct buffer *scratch)
{
    struct network network;
    if (rule_is_by_client(rule))
        return parts.count == 1 && network_parse(parts.items[0], &network)
                   ? plan_around(rule, network, plan_number)
                   : 0;
    if (!add_parts(ruleset, rule, parts, scratch, &network.base, NULL))
        return 0;
    unsigned first = key_map_find(&rule->plan_index.keys, buffer_text(scratch));
    return first < plan_number ? first : 0;
}
