/* Finding a descriptor's limit. */
#include "server/envoy/config/config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "rules/request/request.h"

const char *const envoy_unit_names[] = {"UNKNOWN", "SECOND", "MINUTE", "HOUR", "DAY",
                                        "MONTH",   "YEAR",   "WEEK",   NULL};
const int64_t envoy_unit_seconds[] = {0, 1, 60, 3600, 86400, 2592000, 31536000, 604800};

struct text envoy_path(const struct envoy_node *parent, struct text key, struct text value,
                       struct buffer *scratch)
{
    uint32_t number = parent ? parent->number : NO_STRING;
    buffer_clear(scratch);
    buffer_add(scratch, (struct text){(const char *)&number, sizeof number});
    buffer_add(scratch, key);
    buffer_add_byte(scratch, '\0');
    buffer_add(scratch, value);
    return buffer_text(scratch);
}

static const struct envoy_node *find_exactly(const struct envoy_config *config,
                                             const struct envoy_node *parent, struct text key,
                                             struct text value, struct buffer *scratch)
{
    uint32_t number = string_table_find(&config->paths, envoy_path(parent, key, value, scratch));
    return number == NO_STRING ? NULL : config->nodes.items[number];
}

const struct envoy_node *envoy_find_domain(const struct envoy_config *config, struct text domain,
                                           struct buffer *scratch)
{
    return find_exactly(config, NULL, domain, TEXT(""), scratch);
}

bool envoy_read_ipv6(struct text key, struct text value, struct network *network)
{
    return (text_equal(key, TEXT("remote_address")) ||
            text_equal(key, TEXT("masked_remote_address"))) &&
           text_has(value, ':') && network_parse(value, network);
}

/* A network that Envoy has masked to more than one client stays as it is.
 * `text` holds the result, if that is not the value itself. */
static struct text counted_value(const struct envoy_config *config, const envoy_entry *entry,
                                 struct address_text *text)
{
    struct network network;
    if (!envoy_read_ipv6(text_of(entry->key), text_of(entry->value), &network) ||
        network.bits < (address_is_ipv4(&network.base) ? 128 : config->ruleset->ipv6_prefix))
        return text_of(entry->value);
    *text = address_key(&network.base, config->ruleset->ipv6_prefix);
    return (struct text){text->text, text->size};
}

void envoy_add_counted_value(const struct envoy_config *config, const envoy_entry *entry,
                             struct buffer *out)
{
    struct address_text text;
    buffer_add(out, counted_value(config, entry, &text));
}

static const struct envoy_node *find_network(const struct envoy_config *config,
                                             const struct envoy_node *parent, struct text key,
                                             struct network network, struct buffer *scratch)
{
    struct text bytes = {(const char *)&network, sizeof network};
    uint32_t number =
        string_table_find(&config->network_paths, envoy_path(parent, key, bytes, scratch));
    return number == NO_STRING ? NULL : config->network_nodes.items[number];
}

/* The node that lists the address, or else the one that lists its client's network. */
static const struct envoy_node *find_by_address(const struct envoy_config *config,
                                                const struct envoy_node *parent, struct text key,
                                                struct text value, struct buffer *scratch)
{
    struct network network;
    unsigned prefix = config->ruleset->ipv6_prefix;
    if (!config->network_nodes.count || !envoy_read_ipv6(key, value, &network))
        return NULL;
    const struct envoy_node *node = find_network(config, parent, key, network, scratch);
    if (node || network.bits <= prefix)
        return node;
    return find_network(config, parent, key, network_around(&network.base, prefix), scratch);
}

static const struct envoy_node *find_child(const struct envoy_config *config,
                                           const struct envoy_node *parent, struct text key,
                                           struct text value, struct buffer *scratch)
{
    const struct envoy_node *child =
        value.size ? find_exactly(config, parent, key, value, scratch) : NULL;
    child = child ? child : find_by_address(config, parent, key, value, scratch);
    for (const struct envoy_node *each = parent->first_wildcard; each && !child;
         each = each->next_wildcard)
        if (text_equal(each->key, key) && pattern_matches(each->value, value))
            child = each;
    return child ? child : find_exactly(config, parent, key, TEXT(""), scratch);
}

const struct envoy_node *envoy_find_node(const struct envoy_config *config,
                                         const struct envoy_node *root,
                                         const envoy_descriptor *descriptor, struct buffer *key,
                                         struct buffer *scratch)
{
    const struct envoy_node *node = root;
    const envoy_entry *parts[KEY_PARTS_MAX];
    struct address_text text;
    size_t count = 0;
    for (size_t i = 0; node && i < descriptor->n_entries; i++) {
        struct text value = text_of(descriptor->entries[i]->value);
        node = find_child(config, node, text_of(descriptor->entries[i]->key), value, scratch);
        key->failed |= scratch->failed;
        if (node && node->counts_values_apart)
            parts[count++] = descriptor->entries[i];
    }
    if (!node || node == root || !node->rule)
        return NULL;
    for (size_t i = 0; i < count; i++)
        key_add_part(node->rule, counted_value(config, parts[i], &text), key);
    return node;
}

bool envoy_window(uint32_t count, int64_t seconds, penstock_limit *limit)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    snprintf(text, sizeof text, "%" PRIu32 "/%" PRId64 "s fixed-window", count, seconds);
    return penstock_limit_parse(text, limit, NULL) == PENSTOCK_OK;
}

struct caller_limit {
    struct plan set;
    struct rule_limit limit;
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
};

static struct plan *open_caller_limit(const struct rule *rule, const envoy_limit *given)
{
    struct caller_limit *opened = calloc(1, sizeof *opened);
    if (!opened)
        return NULL;
    opened->limit = rule->plans[1].limits[0];
    envoy_window(given->requests_per_unit, envoy_unit_seconds[given->unit], &opened->limit.limit);
    opened->set = (struct plan){penstock_limit_format(&opened->limit.limit, opened->text),
                                &opened->limit, .count = 1};
    opened->limit.limiter = penstock_open(
        opened->text, &(penstock_options){penstock_get_store(rule->limiter), .name = rule->name},
        NULL);
    if (opened->limit.limiter)
        return &opened->set;
    free(opened);
    return NULL;
}

static void close_caller_limit(struct plan *set)
{
    if (set)
        penstock_close(set->limits->limiter);
    free(set);
}

const struct plan *envoy_caller_limit(struct envoy_config *config, const struct envoy_node *root,
                                      const envoy_limit *limit)
{
    const uint32_t words[] = {root->number, limit->requests_per_unit, limit->unit};
    struct text name = {(const char *)words, sizeof words};
    pthread_mutex_lock(&config->mutex);
    uint32_t number = string_table_find(&config->caller_names, name);
    if (number == NO_STRING && config->caller_names.count < CALLER_LIMITS_MAX)
        number = string_table_add(&config->caller_names, name);
    if (number != NO_STRING && !config->caller_limits[number])
        config->caller_limits[number] = open_caller_limit(root->rule, limit);
    const struct plan *set = number == NO_STRING ? NULL : config->caller_limits[number];
    pthread_mutex_unlock(&config->mutex);
    return set;
}

void envoy_config_free(struct envoy_config *config)
{
    for (uint32_t i = 0; i < config->caller_names.count; i++)
        close_caller_limit(config->caller_limits[i]);
    string_table_free(&config->caller_names);
    string_table_free(&config->paths);
    array_free(&config->nodes);
    string_table_free(&config->network_paths);
    array_free(&config->network_nodes);
    array_free(&config->new_rules);
    pthread_mutex_destroy(&config->mutex);
}
