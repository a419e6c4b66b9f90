#include "rules/key.h"

#include "base/error.h"

static const struct limit_set *limit_set_for_key(const struct rule *rule, struct text key)
{
    return &rule->limit_sets[key_map_find(&rule->overrides.keys, key)];
}

static struct text network_bytes(const struct network *network)
{
    return (struct text){(const char *)network, sizeof *network};
}

/* The first override before `end` with a network that holds all of this one, or 0. */
static unsigned override_around(const struct rule *rule, struct network inner, unsigned end)
{
    const struct override_index *index = &rule->overrides;
    unsigned first = end;
    for (size_t i = 0; i < index->prefix_count && index->first_with_prefix[i] < first; i++) {
        if (index->prefix_bits[i] > inner.bits)
            continue;
        struct network network = network_around(&inner.base, index->prefix_bits[i]);
        unsigned override = key_map_find(&index->keys, network_bytes(&network));
        first = override && override < first ? override : first;
    }
    return first < end ? first : 0;
}

static const struct limit_set *limit_set_for_address(const struct rule *rule,
                                                     const struct address *address)
{
    return &rule->limit_sets[override_around(rule, (struct network){*address, 128},
                                             (unsigned)rule->limit_set_count)];
}

static bool is_stored_bare(const struct rule *rule)
{
    return rule->key_parts == 1 &&
           (rule->key[0].source == KEY_IP || rule->key[0].source == KEY_CALLER);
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

/* Adds a header's value, or a part that needs no decoding, as it is compared. */
static void add_value(const struct key_part *part, struct text value, struct buffer *out)
{
    if (part->source == KEY_HEADER && is_authorization(part->name))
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

static void search_query(struct search *search, struct text target, struct text name)
{
    target.size = text_find(target, '#');
    for (text_cut(&target, '?'); target.size;) {
        struct text value = text_cut(&target, '&');
        percent_decoded(search->out, text_cut(&value, '='), true);
        bool wanted = text_equal(added_since_first(search), name);
        search->out->size = search->start + search->size;
        if (wanted) {
            percent_decoded(search->out, value, true);
            note_value(search);
        }
    }
}

static enum key_result add_sent_value(const struct rule *rule, const struct key_part *part,
                                      const struct request *request, struct buffer *out)
{
    struct search search = {.out = out, .start = out->size, .ignore_case = rule->ignore_case};
    if (part->source == KEY_QUERY)
        search_query(&search, request->target, part->name);
    if (part->source == KEY_VARIABLE) {
        buffer_add(out, request_variable(request, part->name));
        note_value(&search);
    }
    for (size_t i = 0; i < request->header_count; i++) {
        const struct header *header = &request->headers[i];
        if (part->source == KEY_COOKIE && text_equal_nocase(header->name, TEXT("Cookie")))
            search_cookies(&search, header->value, part->name);
        if (part->source == KEY_HEADER && text_equal_nocase(header->name, part->name)) {
            add_value(part, header->value, out);
            note_value(&search);
        }
    }
    return search.ambiguous ? KEY_AMBIGUOUS : search.size ? KEY_FOUND : KEY_MISSING;
}

void key_from_client(struct prepared_request *prepared, struct buffer *out)
{
    const struct request *request = prepared->request;
    struct address_text *key = &prepared->client_key;
    if (!key->size && !request->client_name.size)
        *key = address_key(&request->client, prepared->ruleset->ipv6_prefix);
    buffer_add(out, key->size ? (struct text){key->text, key->size} : request->client_name);
}

static enum key_result add_part(const struct rule *rule, const struct key_part *part,
                                struct prepared_request *prepared, struct buffer *out)
{
    switch (part->source) {
    case KEY_IP:
        key_from_client(prepared, out);
        return KEY_FOUND;
    case KEY_HOST:
        buffer_add(out, prepared->host);
        return prepared->host.size ? KEY_FOUND : KEY_MISSING;
    case KEY_PATH:
        buffer_add(out, prepared->clean_path);
        return KEY_FOUND;
    default:
        return add_sent_value(rule, part, prepared->request, out);
    }
}

enum key_result key_from_request(const struct rule *rule, struct prepared_request *prepared,
                                 struct buffer *out, const struct limit_set **limit_set)
{
    size_t start = out->size;
    enum key_result worst = KEY_FOUND;
    for (size_t i = 0; i < rule->key_parts; i++) {
        size_t part_start = out->size;
        enum key_result result = add_part(rule, &rule->key[i], prepared, out);
        worst = result > worst ? result : worst;
        end_part(rule, out, part_start);
    }
    *limit_set = rule->limit_sets;
    if (worst != KEY_FOUND)
        out->size = start;
    if (worst != KEY_FOUND || rule->limit_set_count == 1)
        return worst;
    if (!rule_is_by_address(rule))
        *limit_set = limit_set_for_key(rule, text_from(buffer_text(out), start));
    else if (!prepared->request->client_name.size)
        *limit_set = limit_set_for_address(rule, &prepared->request->client);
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

/* `address` is set if a part is one. */
static bool add_parts(const struct ruleset *ruleset, const struct rule *rule, struct texts parts,
                      struct buffer *out, struct address *address, penstock_error *error)
{
    if (parts.count != rule->key_parts) {
        pk_fail(error, PENSTOCK_INVALID, "rule %s takes a key of %zu part%s, not %zu", rule->name,
                rule->key_parts, rule->key_parts == 1 ? "" : "s", parts.count);
        return false;
    }
    for (size_t i = 0; i < parts.count; i++) {
        struct text part = parts.items[i];
        enum key_source source = rule->key[i].source;
        size_t part_start = out->size;
        if (!part.size || (source == KEY_IP && !read_client(ruleset, part, address))) {
            pk_fail(error, PENSTOCK_INVALID, "the key %s for rule %s is %s",
                    pk_quote_part(part.bytes, part.size).text, rule->name,
                    part.size ? "not an address" : "empty");
            return false;
        }
        if (source == KEY_IP)
            buffer_add(out, text_of(address_key(address, ruleset->ipv6_prefix).text));
        else if (source == KEY_HOST)
            host_normalized(out, part);
        else if (source == KEY_PATH)
            path_cleaned(out, part);
        else
            add_value(&rule->key[i], part, out);
        if (rule->ignore_case)
            buffer_lower_from(out, part_start);
        end_part(rule, out, part_start);
    }
    return true;
}

const struct limit_set *key_from_parts(const struct ruleset *ruleset, const struct rule *rule,
                                       struct texts parts, struct buffer *out,
                                       penstock_error *error)
{
    size_t start = out->size;
    struct address address = {0};
    if (!add_parts(ruleset, rule, parts, out, &address, error))
        return NULL;
    return rule_is_by_address(rule) ? limit_set_for_address(rule, &address)
                                    : limit_set_for_key(rule, text_from(buffer_text(out), start));
}

static bool falls_back_on_address(const struct rule *rule)
{
    return rule->if_missing == MISSING_BY_ADDRESS && !rule_has_part(rule, KEY_CALLER) &&
           (rule_has_optional_part(rule) || rule_has_part(rule, KEY_HOST));
}

const struct limit_set *key_from_address(const struct ruleset *ruleset, const struct rule *rule,
                                         struct text client, struct buffer *out,
                                         penstock_error *error)
{
    struct address address;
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
    buffer_add(out, text_of(address_key(&address, ruleset->ipv6_prefix).text));
    return rule_is_by_address(rule) ? limit_set_for_address(rule, &address) : rule->limit_sets;
}

bool override_add(const struct ruleset *ruleset, struct rule *rule, unsigned override,
                  struct texts parts, struct buffer *scratch, penstock_error *error)
{
    struct override_index *index = &rule->overrides;
    struct network network;
    if (rule_is_by_address(rule) && parts.count == 1) {
        if (!network_parse(parts.items[0], &network))
            return !pk_fail(error, PENSTOCK_INVALID,
                            "rule %s counts by address, but %s is no address or network",
                            rule->name,
                            pk_quote_part(parts.items[0].bytes, parts.items[0].size).text);
        if (!memchr(index->prefix_bits, (int)network.bits, index->prefix_count)) {
            index->prefix_bits[index->prefix_count] = (uint8_t)network.bits;
            index->first_with_prefix[index->prefix_count++] = (uint16_t) override;
        }
        buffer_add(scratch, network_bytes(&network));
    } else if (!add_parts(ruleset, rule, parts, scratch, &network.base, error)) {
        return false;
    }
    if (scratch->failed || !key_map_add(&index->keys, buffer_text(scratch), override))
        return !pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return true;
}

unsigned override_before(const struct ruleset *ruleset, const struct rule *rule, unsigned override,
                         struct texts parts, struct buffer *scratch)
{
    struct network network;
    if (rule_is_by_address(rule))
        return parts.count == 1 && network_parse(parts.items[0], &network)
                   ? override_around(rule, network, override)
                   : 0;
    if (!add_parts(ruleset, rule, parts, scratch, &network.base, NULL))
        return 0;
    unsigned first = key_map_find(&rule->overrides.keys, buffer_text(scratch));
    return first < override ? first : 0;
}
