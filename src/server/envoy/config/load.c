/* Reading the files of envoyproxy/ratelimit. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "rules/config/config.h"
#include "server/envoy/config/config.h"

enum {
    FILES_MAX = 1000,
    WILDCARDS_MAX = 1000
};

struct reader {
    struct loader *loader;
    struct envoy_config *config;
    bool has_warned;
};

/* What a node inherits from those above it. */
struct ancestry {
    struct envoy_node *node;
    struct text label; /* the domain, keys and values, as a rule's name would have them */
    uint64_t hash;     /* of the same, exactly */
    struct value_source key[KEY_PARTS_MAX];
    size_t key_parts;
};

/* Generated files spell out nulls, empty strings and empty lists. */
static void load_present_fields(struct loader *loader, const struct node *map, const char *what,
                                const char *const *names, const struct node **values)
{
    load_fields(loader, map, what, names, values);
    for (size_t i = 0; names[i]; i++)
        if (values[i] &&
            (values[i]->type == NODE_SCALAR ? values[i]->is_null || !values[i]->text.size
                                            : !values[i]->count))
            values[i] = NULL;
}

static bool is_set(struct loader *loader, const struct node *node, const char *what)
{
    bool value = false;
    load_boolean(loader, node, what, &value);
    return value;
}

/* ---- Rules ---------------------------------------------------------------------------------- */

static void extend_label(struct loader *loader, struct ancestry *ancestry, char separator,
                         struct text word)
{
    buffer_add(&loader->scratch, ancestry->label);
    buffer_add(&loader->scratch, (struct text){&separator, ancestry->label.size > 0});
    buffer_add(&loader->scratch, word);
    loader->scratch.size = min_u64(loader->scratch.size, NAME_MAX_BYTES + 1);
    ancestry->label = load_copy_scratch(loader);
    ancestry->hash =
        siphash((struct hash_key){ancestry->hash, (uint64_t)separator}, word.bytes, word.size);
}

/* A label that is no valid name, or is taken, is made one by a hash. */
static const char *name_for(struct loader *loader, const struct ancestry *ancestry)
{
    struct text label = ancestry->label;
    char *name = load_allocate(loader, NAME_MAX_BYTES + 1, 1);
    if (label.size <= NAME_MAX_BYTES && strspn(label.bytes, NAME_CHARACTERS) == label.size &&
        string_table_find(&loader->ruleset->names, label) == NO_STRING)
        return label.bytes;
    size_t size = min_u64(label.size, NAME_MAX_BYTES - strlen("-12345678"));
    for (size_t i = 0; i < size; i++)
        name[i] = (char)(strchr(NAME_CHARACTERS, label.bytes[i]) ? label.bytes[i] : '-');
    snprintf(name + size, NAME_MAX_BYTES + 1 - size, "-%08" PRIx32, (uint32_t)ancestry->hash);
    return name;
}

static struct rule *add_rule(struct reader *reader, unsigned line, const struct ancestry *ancestry)
{
    struct loader *loader = reader->loader;
    struct ruleset *ruleset = loader->ruleset;
    struct rule rule = {name_for(loader, ancestry),
                        line,
                        .key_parts = ancestry->key_parts,
                        .cost = 1,
                        .refusal = ruleset->refusal,
                        .is_for_envoy = true,
                        .plans = load_allocate(loader, 2, sizeof(struct plan)),
                        .plan_count = 1};
    memcpy(rule.key, ancestry->key, sizeof rule.key);
    if (ruleset->names.count == RULES_MAX)
        load_fail(loader, line, "there may be %d limits and rules in all", RULES_MAX);
    if (string_table_find(&ruleset->names, text_of(rule.name)) != NO_STRING)
        load_fail(loader, line, "another rule is named %s; rename that one", rule.name);
    array_add(&reader->config->new_rules, rule);
    load_require_memory(loader,
                        !reader->config->new_rules.failed &&
                            string_table_add(&ruleset->names, text_of(rule.name)) != NO_STRING);
    return &reader->config->new_rules.items[reader->config->new_rules.count - 1];
}

static void set_limit(struct loader *loader, struct rule *rule, struct plan *set, uint32_t count,
                      int64_t seconds)
{
    set->limits = load_allocate(loader, 1, sizeof *set->limits);
    if (!envoy_window(count, seconds, &set->limits[set->count++].limit))
        load_fail(loader, rule->line, "unit_multiplier makes this window too long");
    load_finish_limits(loader, rule, set);
}

/* The rules' array has its final place only now. */
static void move_rules_to_ruleset(struct reader *reader)
{
    struct ruleset *ruleset = reader->loader->ruleset;
    struct envoy_config *config = reader->config;
    struct rule *rules = load_allocate(reader->loader, ruleset->names.count, sizeof *rules);
    for (size_t i = 0; i < ruleset->rule_count; i++)
        rules[i] = ruleset->rules[i];
    ruleset->rules = rules;
    for (size_t i = 0, next = 0; i < config->nodes.count; i++) {
        if (!config->nodes.items[i]->rule)
            continue;
        config->nodes.items[i]->rule = &rules[ruleset->rule_count];
        rules[ruleset->rule_count++] = config->new_rules.items[next++];
    }
    array_free(&config->new_rules);
}

/* ---- Nodes ---------------------------------------------------------------------------------- */

static struct envoy_node *add_node(struct reader *reader, const struct envoy_node *parent,
                                   struct text key, struct text value, unsigned line)
{
    struct loader *loader = reader->loader;
    struct envoy_config *config = reader->config;
    struct envoy_node *node = load_allocate(loader, 1, sizeof *node);
    *node =
        (struct envoy_node){key, value,
                            .number = string_table_add(
                                &config->paths, envoy_path(parent, key, value, &loader->scratch))};
    load_require_memory(loader, !loader->scratch.failed && node->number != NO_STRING);
    buffer_clear(&loader->scratch);
    if (node->number < config->nodes.count && !parent)
        load_fail(loader, line, "another file also has the domain %s; join them",
                  pk_quote(key.bytes).text);
    if (node->number < config->nodes.count)
        load_fail(loader, line,
                  "an earlier descriptor beside this one has the same key, %s, and "
                  "the same value; keep one",
                  pk_quote(key.bytes).text);
    array_add(&config->nodes, node);
    load_require_memory(loader, !config->nodes.failed);
    return node;
}

/* Of two spellings of one network, the first keeps the place. */
static void add_if_network(struct reader *reader, const struct envoy_node *parent,
                           struct envoy_node *node)
{
    struct loader *loader = reader->loader;
    struct envoy_config *config = reader->config;
    struct network network;
    if (!envoy_read_ipv6(node->key, node->value, &network))
        return;
    struct text bytes = {(const char *)&network, sizeof network};
    uint32_t number = string_table_add(&config->network_paths,
                                       envoy_path(parent, node->key, bytes, &loader->scratch));
    if (number == config->network_nodes.count)
        array_add(&config->network_nodes, node);
    load_require_memory(loader, !loader->scratch.failed && number != NO_STRING &&
                                    !config->network_nodes.failed);
    buffer_clear(&loader->scratch);
}

static void add_wildcard(struct loader *loader, struct envoy_node *parent, struct envoy_node *node,
                         unsigned line)
{
    struct envoy_node **link = &parent->first_wildcard;
    for (size_t count = 1; *link; link = &(*link)->next_wildcard)
        if (++count > WILDCARDS_MAX)
            load_fail(loader, line, "one list of descriptors may have %d wildcards", WILDCARDS_MAX);
    *link = node;
}

static void load_replaces(struct loader *loader, const struct node *list, struct envoy_node *node)
{
    static const char *const names[] = {"name", NULL};
    struct items items = items_of(list);
    node->replaces.items = load_allocate(loader, items.count, sizeof(struct text));
    for (const struct node *item = items.first, *name; node->replaces.count < items.count;
         item = item->next) {
        load_present_fields(loader, item, "an item of replaces", names, &name);
        if (!name)
            load_fail(loader, item->line, "this item of replaces has no name");
        struct text replaced = load_text(loader, name, "name");
        if (text_equal(replaced, text_of(node->name)))
            load_fail(loader, item->line, "the limit %s replaces itself",
                      pk_quote(node->name).text);
        node->replaces.items[node->replaces.count++] = replaced;
    }
}

/* Helm writes a million as 1e+06. */
static void load_count(struct loader *loader, const struct node *node, const char *what,
                       uint64_t *count)
{
    char *end = NULL;
    double number = node ? strtod(load_text(loader, node, what).bytes, &end) : 0;
    if (node && !*end && number >= 1 && number <= UINT32_MAX && number == (uint32_t)number)
        *count = (uint32_t)number;
    else
        load_number(loader, node, what, 0, UINT32_MAX, count);
}

static void load_rate_limit(struct loader *loader, const struct node *map, struct envoy_node *node,
                            struct rule *rule)
{
    enum {
        UNIT,
        COUNT,
        UNLIMITED,
        NAME,
        REPLACES,
        MULTIPLIER,
        FIELDS
    };
    static const char *const names[] = {"unit",     "requests_per_unit", "unlimited", "name",
                                        "replaces", "unit_multiplier",   NULL};
    const struct node *fields[FIELDS];
    uint64_t count = 0, multiplier = 1;
    load_present_fields(loader, map, "rate_limit", names, fields);
    load_count(loader, fields[COUNT], names[COUNT], &count);
    load_number(loader, fields[MULTIPLIER], names[MULTIPLIER], 1, UINT32_MAX, &multiplier);
    node->name = fields[NAME] ? load_text(loader, fields[NAME], "name").bytes : NULL;
    node->is_charged = true;
    load_replaces(loader, fields[REPLACES], node);
    bool is_unlimited = is_set(loader, fields[UNLIMITED], "unlimited");
    bool has_unit = fields[UNIT] && !text_equal_nocase(fields[UNIT]->text, TEXT("unknown"));
    if (is_unlimited == has_unit)
        load_fail(loader, map->line,
                  "rate_limit needs either a unit, such as minute, or unlimited: true");
    if (is_unlimited)
        return;
    size_t unit = load_choice(loader, fields[UNIT]->line, load_text(loader, fields[UNIT], "unit"),
                              "a unit", envoy_unit_names + 1);
    if (!fields[COUNT])
        load_warn(loader, map->line, "requests_per_unit is missing, so every request is refused");
    set_limit(loader, rule, rule->plans, (uint32_t)count,
              envoy_unit_seconds[unit + 1] * (int64_t)multiplier);
}

static void load_our_limit(struct loader *loader, const struct node *owner,
                           const struct node *limit, const struct envoy_node *node,
                           struct rule *rule)
{
    load_limits(loader, owner, limit, rule, rule->plans);
    if (rule->has_cap)
        load_fail(loader, limit->line,
                  "Envoy does not say when a request ends, so it cannot have a cap");
    for (size_t i = 0; node->is_charged && i < rule->plans->count; i++)
        if (rule->plans->limits[i].limit.ban_ns)
            load_fail(loader, limit->line, "a charge starts no ban; remove one of the two");
}

enum descriptor_field {
    KEY,
    VALUE,
    RATE_LIMIT,
    SHADOW_MODE,
    SHARE_THRESHOLD,
    DESCRIPTORS,
    LIMIT,
    CHARGE,
    DETAILED_METRIC,
    VALUE_TO_METRIC,
    QUOTA_MODE,
    METADATA,
    DESCRIPTOR_FIELDS
};

static const char *const descriptor_fields[] = {
    "key",         "value",    "rate_limit", "shadow_mode",     "share_threshold",
    "descriptors", "limit",    "charge",     "detailed_metric", "value_to_metric",
    "quota_mode",  "metadata", NULL};

static void check_fields(struct reader *reader, unsigned line, const struct node *const *fields)
{
    struct loader *loader = reader->loader;
    if (!fields[KEY])
        load_fail(loader, line, "this descriptor has no key");
    if (is_set(loader, fields[QUOTA_MODE], "quota_mode") && fields[LIMIT] &&
        !is_set(loader, fields[CHARGE], "charge"))
        load_fail(loader, fields[QUOTA_MODE]->line,
                  "quota_mode needs rate_limit, or limit with charge: true");
    if (fields[LIMIT] && fields[RATE_LIMIT])
        load_fail(loader, fields[LIMIT]->line, "limit goes in place of rate_limit; keep one");
    if (fields[CHARGE] && !fields[LIMIT])
        load_fail(loader, fields[CHARGE]->line, "charge goes only with limit");
    for (size_t i = DETAILED_METRIC; i <= VALUE_TO_METRIC; i++) {
        if (is_set(loader, fields[i], descriptor_fields[i]) && !reader->has_warned) {
            load_warn(loader, fields[i]->line,
                      "detailed_metric and value_to_metric are ignored; "
                      "`penstock top` shows the values that are refused most");
            reader->has_warned = true;
        }
    }
}

/* Only an address is shown to operators. Any other value may be a secret. */
static void add_key_part(struct loader *loader, struct ancestry *ancestry, unsigned line)
{
    if (ancestry->key_parts == KEY_PARTS_MAX)
        load_fail(loader, line, "a limit may count apart by %d entries", KEY_PARTS_MAX);
    ancestry->key[ancestry->key_parts++].kind =
        text_equal(ancestry->node->key, TEXT("remote_address")) ? SOURCE_IP : SOURCE_CALLER;
}

/* NOLINTNEXTLINE(misc-no-recursion): the document's depth is bounded. */
static void load_descriptor(struct reader *reader, const struct node *map, struct ancestry ancestry)
{
    struct loader *loader = reader->loader;
    const struct node *fields[DESCRIPTOR_FIELDS];
    load_present_fields(loader, map, "a descriptor", descriptor_fields, fields);
    check_fields(reader, map->line, fields);
    struct text value = fields[VALUE] ? load_text(loader, fields[VALUE], "value") : TEXT("");
    struct envoy_node *node =
        add_node(reader, ancestry.node, load_text(loader, fields[KEY], "key"), value, map->line);
    bool shares = is_set(loader, fields[SHARE_THRESHOLD], "share_threshold");
    if (shares && !text_has(value, '*'))
        load_fail(loader, fields[SHARE_THRESHOLD]->line, "share_threshold needs a value with a *");
    if (text_has(value, '*'))
        add_wildcard(loader, ancestry.node, node, map->line);
    add_if_network(reader, ancestry.node, node);
    ancestry.node = node;
    extend_label(loader, &ancestry, '.', node->key);
    if (value.size)
        extend_label(loader, &ancestry, '_', value);
    node->counts_values_apart = !value.size || (text_has(value, '*') && !shares);
    if (node->counts_values_apart)
        add_key_part(loader, &ancestry, map->line);

    if (fields[RATE_LIMIT] || fields[LIMIT]) {
        struct rule *rule = add_rule(reader, map->line, &ancestry);
        node->rule = rule;
        node->is_charged = is_set(loader, fields[CHARGE], "charge");
        node->is_quota = is_set(loader, fields[QUOTA_MODE], "quota_mode");
        node->metadata = fields[METADATA] ? envoy_metadata_load(loader, fields[METADATA]) : NULL;
        rule->shadow = is_set(loader, fields[SHADOW_MODE], "shadow_mode");
        if (fields[LIMIT])
            load_our_limit(loader, map, fields[LIMIT], node, rule);
        else
            load_rate_limit(loader, fields[RATE_LIMIT], node, rule);
    }
    struct items children = items_of(fields[DESCRIPTORS]);
    for (const struct node *child = children.first; children.count--; child = child->next)
        load_descriptor(reader, child, ancestry);
}

/* ---- Files ---------------------------------------------------------------------------------- */

/* Its own limits are none. A rule needs one limiter for its fingerprints, so it has an override
 * that nothing selects. */
static void add_rule_for_callers(struct reader *reader, unsigned line, struct ancestry ancestry)
{
    extend_label(reader->loader, &ancestry, '.', TEXT("caller-limits"));
    ancestry.key[ancestry.key_parts++].kind = SOURCE_CALLER;
    struct rule *rule = add_rule(reader, line, &ancestry);
    set_limit(reader->loader, rule, &rule->plans[rule->plan_count++], 1, 1);
    ancestry.node->rule = rule;
    ancestry.node->is_charged = true;
}

static void load_file(struct reader *reader, const char *path)
{
    static const char *const names[] = {"domain", "descriptors", NULL};
    struct loader *loader = reader->loader;
    const struct node *fields[2];
    loader->shown_path = load_printable(loader, path);
    const struct node *file = load_document(loader, load_whole_file(loader, path), "a domain");
    load_present_fields(loader, file, "a file for Envoy", names, fields);
    if (!fields[0])
        load_fail(loader, file->line, "this file has no domain");
    struct text domain = load_text(loader, fields[0], "domain");
    struct ancestry ancestry = {.node = add_node(reader, NULL, domain, TEXT(""), fields[0]->line)};
    extend_label(loader, &ancestry, '.', domain);
    add_rule_for_callers(reader, fields[0]->line, ancestry);
    struct items descriptors = items_of(fields[1]);
    for (const struct node *item = descriptors.first; descriptors.count--; item = item->next)
        load_descriptor(reader, item, ancestry);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* The names are copied to the scratch buffer, since a failure must find nothing left to free. */
static struct text list_folder(struct loader *loader, const char *path, bool had_files)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0)
        load_fail(loader, 0, "cannot read %s: %s", pk_quote(path).text, pk_errno_text(errno));
    for (int i = 0; i < count; free(entries[i++]))
        buffer_printf(&loader->scratch, "%s/%s%c", path, entries[i]->d_name, '\0');
    free(entries);
    if (!count && had_files)
        load_fail(loader, 0, "%s has become empty", pk_quote(path).text);
    if (count > FILES_MAX)
        load_fail(loader, 0, "%s has more than %d files", pk_quote(path).text, FILES_MAX);
    return load_copy_scratch(loader);
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

void envoy_config_load(struct loader *loader, const char *path, const struct envoy_config *in_force,
                       struct envoy_config *config)
{
    struct reader reader = {loader, .config = config};
    struct watch *watch = loader->options->watch;
    pthread_mutex_init(&config->mutex, NULL);
    config->ruleset = loader->ruleset;
    if (watch && !loader->ruleset->watch)
        watch_clear(watch); /* These files are always watched, but the rules only if they say so. */
    if (watch)
        watch_add(watch, path);
    loader->ruleset->watch = true;
    if (!is_folder(path))
        load_file(&reader, path);
    for (struct text rest = is_folder(path)
                                ? list_folder(loader, path, in_force && in_force->nodes.count)
                                : TEXT("");
         rest.size;) {
        const char *file = text_cut(&rest, '\0').bytes;
        if (is_folder(file))
            load_fail(loader, 0, "%s is a folder; name the folder that has the files themselves",
                      pk_quote(file).text);
        load_file(&reader, file);
    }
    move_rules_to_ruleset(&reader);
}
