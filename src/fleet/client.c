#include "fleet/fleet.h"

#include "base/packing.h"
#include "rules/request/request.h"

/* A caller can give any text for a part, such as a customer's secret key by mistake. */
static bool is_public(const struct customers *customers, const struct rule *rule,
                      const struct value_source *source, struct text part)
{
    if (source->kind == SOURCE_CUSTOMER)
        return !text_equal(source->name, TEXT("key_sha256")) &&
               string_table_find(&customers->texts, part) != NO_STRING &&
               customers_find(customers, part) == NO_CUSTOMER;
    return source->kind == SOURCE_IP || source->kind == SOURCE_NETWORK ||
           source->kind == SOURCE_MODEL ||
           (rule->show_key && (!customers || customers_are_found_by(customers, source) ||
                               customers_find(customers, part) == NO_CUSTOMER));
}

struct short_text key_public_name(const struct ruleset *ruleset, const struct rule *rule,
                                  struct text key)
{
    struct short_text name = {0};
    struct text part;
    if (rule_has_part(rule, SOURCE_CALLER) && !rule->show_key)
        return name;
    if (!rule->key_parts)
        return short_text_of(TEXT("everyone"));
    if (!key_cut_part(rule, &key, &part) || rule_is_by_client(rule))
        return short_text_of(
            part); /* It is an address, also if the request lacked the rule's key. */
    for (size_t i = 0; i < rule->key_parts; i++, key_cut_part(rule, &key, &part)) {
        if (!is_public(ruleset->customers, rule, &rule->key[i], part))
            return (struct short_text){0};
        short_text_add(&name, i ? TEXT(" + ") : TEXT(""));
        short_text_add(&name, part);
    }
    return name;
}

struct text plan_name(const struct rule *rule, const struct plan *plan)
{
    if (plan->name)
        return text_of(plan->name);
    uint32_t number = (uint32_t)(plan - rule->plans);
    return number ? string_table_text(&rule->plan_index.names, number - 1) : TEXT("");
}

const struct plan *plan_with_name(const struct rule *rule, struct text name)
{
    uint32_t number = string_table_find(&rule->plan_index.names, name);
    return &rule->plans[number == NO_STRING ? 0 : number + 1];
}

void client_pack(struct buffer *out, const struct client *client)
{
    pack_number(out, client->fingerprint);
    pack_text(out, short_text(&client->name));
    pack_text(out, short_text(&client->plan));
}

struct client client_unpack(struct text *entry)
{
    struct client client = {.fingerprint = unpack_number(entry)};
    client.name = short_text_of(unpack_text(entry));
    client.plan = short_text_of(unpack_text(entry));
    return client;
}

int client_compare(const void *a, const void *b)
{
    const struct client *first = a, *second = b;
    return compare_u64(first->fingerprint, second->fingerprint);
}
