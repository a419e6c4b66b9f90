#include "rules/config/config.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/fields.h"
#include "rules/config/loader.h"
#include "rules/request/request.h"
#include "rules/ruleset.h"

static void set_defaults(struct loader *loader)
{
    struct ruleset *ruleset = loader->ruleset;
    ruleset->borrowers = load_allocate(loader, 1, sizeof *ruleset->borrowers);
    ruleset->store = "memory:";
    ruleset->ipv6_prefix = IPV6_PREFIX_DEFAULT;
    ruleset->trusted = (struct networks){load_allocate(loader, 2, sizeof(struct network)), 2};
    network_parse(TEXT("127.0.0.0/8"), &ruleset->trusted.items[0]);
    network_parse(TEXT("::1"), &ruleset->trusted.items[1]);
    ruleset->record_activity = true;
    ruleset->max_held = 4096;
    ruleset->max_held_per_key = 256;
    ruleset->refusal.status = 429;
    ruleset->max_body_bytes = 64 << 20;
    ruleset->shortest_lease_ns = PENSTOCK_FOREVER;
}

static void register_name(struct loader *loader, const struct rule *rule)
{
    const struct rule *same_name = ruleset_find(loader->ruleset, text_of(rule->name));
    if (same_name)
        load_fail(loader, rule->line, "the rule on line %u is also named %s; rename one",
                  same_name->line, rule->name);
    if (string_table_add(&loader->ruleset->names, text_of(rule->name)) == NO_STRING)
        load_fail(loader, 0, "out of memory");
}

static void load_rules(struct loader *loader, const struct node *file, const struct node *node)
{
    struct ruleset *ruleset = loader->ruleset;
    struct items items = items_of(node);
    if (!node || node->type == NODE_SCALAR)
        load_fail(loader, (node ? node : file)->line,
                  "the file needs a list of rules, as in \"rules: [{name: all, limit: 100/min}]\"");
    if (items.count > RULES_MAX)
        load_fail(loader, node->line, "a file may have %d rules", RULES_MAX);
    ruleset->rules = load_allocate(loader, items.count, sizeof *ruleset->rules);
    for (const struct node *item = items.first; ruleset->rule_count < items.count;
         item = item->next) {
        struct rule *rule = &ruleset->rules[ruleset->rule_count++];
        load_rule(loader, item, rule);
        register_name(loader, rule);
    }
}

/* Adds a message with its quoted parts left out, because they could hold a password. */
static void add_without_quotations(struct buffer *out, const char *message)
{
    for (bool quoted = false; *message; message++) {
        if (*message == '"') {
            quoted = !quoted;
            buffer_add(out, quoted ? TEXT("\"...\"") : TEXT(""));
        } else if (!quoted) {
            buffer_add_byte(out, *message);
        } else if (*message == '\\' && message[1]) {
            message++;
        }
    }
}

static void check_store(struct loader *loader, unsigned line)
{
    const struct ruleset *ruleset = loader->ruleset;
    penstock_error error;
    if (store_url_is_valid(ruleset->store, &error))
        return;
    if (!ruleset->store_variable)
        load_fail(loader, line, "%s", error.message);
    add_without_quotations(&loader->scratch, error.message);
    load_fail(loader, line, "in the environment variable %s: %s", ruleset->store_variable,
              buffer_string(&loader->scratch));
}

static struct text value_of_variable(const char *name)
{
    return text_trim(text_bare_line(text_of(getenv(name))));
}

static void load_default_store(struct loader *loader)
{
    static const char variable[] = "PENSTOCK_STORE";
    struct ruleset *ruleset = loader->ruleset;
    struct text url = value_of_variable(variable);
    const struct load_options *options = loader->options;
    if (url.size) {
        ruleset->store_variable = variable;
        ruleset->store = load_copy(loader, url).bytes;
        check_store(loader, 0);
    } else if (!options->has_own_clock && (ruleset->name || !rules_path_is_stream(options->path))) {
        default_store_name(&loader->scratch, ruleset->name, options->path);
        ruleset->default_store = load_copy_scratch(loader).bytes;
    }
}

static void load_store(struct loader *loader, const struct node *node)
{
    struct ruleset *ruleset = loader->ruleset;
    load_string(loader, node, "store", &ruleset->store);
    struct text variable = store_url_variable(ruleset->store);
    if (variable.size) {
        ruleset->store_variable = load_copy(loader, variable).bytes;
        struct text value = value_of_variable(ruleset->store_variable);
        if (!value.size)
            return;
        ruleset->store = load_copy(loader, value).bytes;
    } else if (ruleset->store[0] == '$') {
        load_fail(loader, node->line,
                  "write a variable as ${NAME}, with no default and nothing before or after it");
    } else if (strstr(ruleset->store, "${")) {
        load_warn(
            loader, node->line,
            "${...} is expanded only when it is the whole value of store; here it is plain text");
    }
    check_store(loader, node->line);
    store_url_resolve(&loader->scratch, ruleset->store, load_folder(loader));
    ruleset->store = load_copy_scratch(loader).bytes;
}

static struct text load_client_header(struct loader *loader, const struct node *node)
{
    struct text name = load_copy(loader, text_trim(load_text(loader, node, "client_header")));
    if (!is_token(name))
        load_fail(loader, node->line, "%s is no header's name; write one, such as CF-Connecting-IP",
                  pk_quote(name.bytes).text);
    return text_equal_nocase(name, TEXT("X-Forwarded-For")) ? TEXT("") : name;
}

static enum ratelimit_headers load_ratelimit_headers(struct loader *loader, const struct node *node)
{
    static const char *const names[] = {[RATELIMIT_DRAFT_10] = "draft-10",
                                        [RATELIMIT_DRAFT_12] = "draft-12",
                                        [RATELIMIT_NONE] = "none",
                                        NULL};
    return (enum ratelimit_headers)load_choice(loader, node->line,
                                               load_text(loader, node, "ratelimit_headers"),
                                               "a value of ratelimit_headers", names);
}

static bool load_forwarded_headers(struct loader *loader, const struct node *node)
{
    static const char *const names[] = {"x-forwarded", "x-original", NULL};
    return load_choice(loader, node->line, load_text(loader, node, "forwarded_headers"),
                       "a value of forwarded_headers", names);
}

struct text webhook_host(struct text url)
{
    struct text scheme = text_cut(&url, ':');
    if (!(text_equal_nocase(scheme, TEXT("http")) || text_equal_nocase(scheme, TEXT("https"))) ||
        !text_starts_with(url, TEXT("//")))
        return TEXT("");
    struct text host = text_from(url, 2);
    host.size = min_u64(text_find(host, '/'), min_u64(text_find(host, '?'), text_find(host, '#')));
    while (text_has(host, '@'))
        text_cut(&host, '@');
    return host;
}

/* The message does not quote the URL, which may hold a password. */
static const char *load_webhook(struct loader *loader, const struct node *node)
{
    struct text url = load_copy(loader, text_trim(load_text(loader, node, "webhook")));
    bool is_valid = webhook_host(url).size;
    for (size_t i = 0; i < url.size; i++)
        is_valid &= (unsigned char)url.bytes[i] > ' ' && url.bytes[i] != 0x7f;
    if (!is_valid)
        load_fail(loader, node->line,
                  "webhook needs a URL with no blanks, such as https://example.com/hooks/penstock");
    if (strstr(url.bytes, "${"))
        load_fail(loader, node->line, "${...} is not expanded in webhook; write the URL out");
    return url.bytes;
}

static void load_extension(struct loader *loader, const struct ruleset_extension *extension,
                           const struct node *const *fields)
{
    if (extension)
        extension->load(loader, fields, extension->context);
}

static void load_top_level(struct loader *loader, const struct node *file,
                           const struct ruleset_extension *extension)
{
    enum {
        RULES,
        NAME,
        STORE,
        TRUSTED,
        CLIENT_HEADER,
        UNLESS,
        IPV6_PREFIX,
        LISTEN,
        API,
        GRPC,
        SPOE,
        RESP,
        TLS,
        ENVOY_CONFIG,
        FORWARDED_HEADERS,
        THREADS,
        HEADERS,
        X_HEADERS,
        CONNECTIONS,
        HELD,
        HELD_PER_KEY,
        IDLE,
        REQUEST,
        CUSTOMERS,
        REFUSAL,
        WATCH,
        NAME_CLIENTS,
        RECORD_ACTIVITY,
        TESTS,
        PRICES,
        MAX_BODY,
        UNKNOWN_KEY,
        WEBHOOK,
        FIELDS
    };
    static const char *const names[] = {"rules",
                                        "name",
                                        "store",
                                        "trusted_proxies",
                                        "client_header",
                                        "unless",
                                        "ipv6_prefix",
                                        "listen",
                                        "api",
                                        "grpc",
                                        "spoe",
                                        "resp",
                                        "tls",
                                        "envoy_config",
                                        "forwarded_headers",
                                        "threads",
                                        "ratelimit_headers",
                                        "x_ratelimit_headers",
                                        "max_connections",
                                        "max_held",
                                        "max_held_per_key",
                                        "idle_timeout",
                                        "request_timeout",
                                        "customers",
                                        "refusal",
                                        "watch",
                                        "name_clients",
                                        "record_activity",
                                        "tests",
                                        "prices",
                                        "max_body",
                                        "unknown_key",
                                        "webhook",
                                        NULL};
    const struct node *fields[FIELDS];
    struct ruleset *ruleset = loader->ruleset;
    uint64_t prefix = ruleset->ipv6_prefix;
    load_fields(loader, file, "the file", names, fields);
    load_number(loader, fields[IPV6_PREFIX], names[IPV6_PREFIX], 1, 128, &prefix);
    load_number(loader, fields[HELD], names[HELD], 0, 1000000, &ruleset->max_held);
    load_number(loader, fields[HELD_PER_KEY], names[HELD_PER_KEY], 0, 1000000,
                &ruleset->max_held_per_key);
    load_boolean(loader, fields[X_HEADERS], names[X_HEADERS], &ruleset->x_ratelimit_headers);
    if (fields[HEADERS])
        ruleset->ratelimit_headers = load_ratelimit_headers(loader, fields[HEADERS]);
    if (fields[NAME])
        ruleset->name = load_name(loader, fields[NAME]);
    ruleset->names_store = fields[STORE];
    if (fields[STORE])
        load_store(loader, fields[STORE]);
    else
        load_default_store(loader);
    ruleset->ipv6_prefix = (unsigned)prefix;
    if (fields[TRUSTED])
        ruleset->trusted = load_networks(loader, fields[TRUSTED], names[TRUSTED]);
    if (fields[CLIENT_HEADER])
        ruleset->client_header = load_client_header(loader, fields[CLIENT_HEADER]);
    ruleset->names_proxies = fields[TRUSTED] || fields[CLIENT_HEADER];
    if (fields[FORWARDED_HEADERS])
        ruleset->reads_x_original = load_forwarded_headers(loader, fields[FORWARDED_HEADERS]);
    load_extension(
        loader, extension,
        (const struct node *[SERVER_FIELDS]){[FIELD_LISTEN] = fields[LISTEN],
                                             [FIELD_API] = fields[API],
                                             [FIELD_GRPC] = fields[GRPC],
                                             [FIELD_SPOE] = fields[SPOE],
                                             [FIELD_RESP] = fields[RESP],
                                             [FIELD_TLS] = fields[TLS],
                                             [FIELD_ENVOY_CONFIG] = fields[ENVOY_CONFIG],
                                             [FIELD_THREADS] = fields[THREADS],
                                             [FIELD_MAX_CONNECTIONS] = fields[CONNECTIONS],
                                             [FIELD_IDLE_TIMEOUT] = fields[IDLE],
                                             [FIELD_REQUEST_TIMEOUT] = fields[REQUEST]});
    load_prices(loader, fields[PRICES]);
    ruleset->unless = load_unless(loader, fields[UNLESS]);
    load_boolean(loader, fields[WATCH], names[WATCH], &ruleset->watch);
    load_boolean(loader, fields[NAME_CLIENTS], names[NAME_CLIENTS], &ruleset->name_clients);
    load_boolean(loader, fields[RECORD_ACTIVITY], names[RECORD_ACTIVITY],
                 &ruleset->record_activity);
    load_refusal(loader, fields[REFUSAL], "refusal", &ruleset->refusal);
    if (fields[UNKNOWN_KEY])
        ruleset->unknown_key = (struct refusal){401, .style = ruleset->refusal.style};
    load_refusal(loader, fields[UNKNOWN_KEY], "unknown_key", &ruleset->unknown_key);
    load_max_body(loader, fields[MAX_BODY]);
    if (fields[WEBHOOK])
        ruleset->webhook = load_webhook(loader, fields[WEBHOOK]);
    const struct node *customers_file =
        fields[CUSTOMERS] ? load_customers_field(loader, fields[CUSTOMERS]) : NULL;
    load_rules(loader, file, fields[RULES]);
    load_tests(loader, fields[TESTS]);
    if (customers_file)
        load_customers_file(loader, customers_file);
}

/* A zone's name is hashed in place of its address. */
static uint64_t hash_of_limits(const struct load_options *options)
{
    penstock_limit limits[PENSTOCK_GROUP_MAX];
    struct hash_key key = {0};
    for (size_t i = 0; i < options->limit_count; i++) {
        memcpy(&limits[i], &options->limits[i], sizeof *limits);
        if (limits[i].zone)
            key.k0 = siphash(key, limits[i].zone, strlen(limits[i].zone));
        limits[i].zone = NULL;
    }
    return siphash(key, limits, options->limit_count * sizeof *limits);
}

static void make_default_rule(struct loader *loader, const struct load_options *options)
{
    struct rule *rule = load_allocate(loader, 1, sizeof *rule);
    struct plan *plan = load_allocate(loader, 1, sizeof *plan);
    plan->limits = load_allocate(loader, options->limit_count, sizeof *plan->limits);
    for (; plan->count < options->limit_count; plan->count++)
        plan->limits[plan->count].limit = options->limits[plan->count];
    *rule = (struct rule){.name = options->rule_name ? options->rule_name : "default",
                          .auto_bounds = options->auto_bounds,
                          .key = {{.kind = SOURCE_IP}},
                          .key_parts = 1,
                          .cost = 1,
                          .refusal = loader->ruleset->refusal,
                          .name_by_limit_text = options->name_by_limit_text && options->limit_count,
                          .plans = plan,
                          .plan_count = 1};
    if (!name_is_valid(text_of(rule->name)))
        load_fail(loader, 0, "the name %s may have up to %d letters, digits, - _ and .",
                  pk_quote(rule->name).text, NAME_MAX_BYTES);
    loader->ruleset->need_ends = loader->ruleset->has_auto = rule_has_auto(rule);
    loader->ruleset->rules = rule;
    loader->ruleset->rule_count = 1;
    loader->ruleset->hash = hash_of_limits(options);
    load_finish_limits(loader, rule, plan);
    register_name(loader, rule);
}

static void load_app(struct loader *loader, const struct load_options *options)
{
    struct text given = text_of(options->app_name);
    given.size = min_u64(given.size, NAME_MAX_BYTES);
    char *name = load_allocate(loader, given.size + 1, 1);
    for (size_t i = 0; i < given.size; i++)
        name[i] = (char)(strchr(NAME_CHARACTERS, given.bytes[i]) ? given.bytes[i] : '-');
    if (!*name)
        load_fail(loader, 0, "the app needs a name, for its store to be named after");
    buffer_printf(&loader->scratch, "the app %s", name);
    loader->shown_path = loader->ruleset->path = load_copy_scratch(loader).bytes;
    loader->ruleset->name = name;
    loader->ruleset->is_of_app = true;
    loader->ruleset->rules = load_allocate(loader, 0, sizeof(struct rule));
    load_default_store(loader);
    load_extension(loader, options->extension, (const struct node *[SERVER_FIELDS]){0});
}

static bool load_into(struct loader *loader, const struct load_options *options)
{
    if (setjmp(loader->on_failure))
        return false;
    if (options->base) {
        loader->shown_path = options->base->path;
        load_routes(loader, options->base, options->routes, options->route_count);
        return true;
    }
    set_defaults(loader);
    loader->ruleset->is_in_host = options->is_in_host;
    if (options->app_name) {
        load_app(loader, options);
    } else if (options->path) {
        loader->shown_path = loader->ruleset->path = load_printable(loader, options->path);
        load_top_level(loader,
                       load_document(loader,
                                     options->content ? *options->content
                                                      : load_whole_file(loader, loader->path),
                                     "a list of rules"),
                       options->extension);
    } else {
        load_extension(loader, options->extension, (const struct node *[SERVER_FIELDS]){0});
        if (options->limit_count || options->auto_bounds.max)
            make_default_rule(loader, options);
    }
    if (options->extension)
        options->extension->add_rules(loader);
    loader->ruleset->need_url = ruleset_need_url(loader->ruleset);
    loader->ruleset->need_method = ruleset_need_method(loader->ruleset);
    if (!path_index_build(loader->ruleset) || !ruleset_index_substrings(loader->ruleset) ||
        !ruleset_list_header_names(loader->ruleset))
        load_fail(loader, 0, "out of memory");
    return true;
}

struct ruleset *ruleset_load(const struct load_options *options, penstock_error *error)
{
    struct parsers parsers = {0};
    struct loader loader = {.options = options,
                            .parsers = &parsers,
                            .ruleset = calloc(1, sizeof(struct ruleset)),
                            .path = options->path,
                            .error = error};
    if (!loader.ruleset) {
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return NULL;
    }
    bool loaded = load_into(&loader, options);
    yaml_event_delete(&parsers.event);
    yaml_parser_delete(&parsers.yaml);
    string_table_free(&loader.anchor_names);
    string_table_free(&loader.merged_names);
    if (loader.input)
        fclose(loader.input);
    array_free(&loader.anchors);
    array_free(&loader.column_lines);
    array_free(&loader.customer_rows);
    csv_rows_free(&parsers.csv);
    buffer_free(&loader.file);
    buffer_free(&loader.scratch);
    if (loaded)
        return loader.ruleset;
    ruleset_free(loader.ruleset);
    return NULL;
}

bool limit_list_add(struct limit_list *list, const char *text, penstock_error *error)
{
    penstock_limit limit;
    if (list->count == PENSTOCK_GROUP_MAX)
        return pk_fail(error, PENSTOCK_INVALID, "at most %d limits can apply together",
                       PENSTOCK_GROUP_MAX);
    if (penstock_limit_parse(text, &limit, error) != PENSTOCK_OK)
        return false;
    for (const penstock_limit *other = list->limits; other < list->limits + list->count; other++) {
        char other_text[PENSTOCK_LIMIT_TEXT_SIZE];
        if (penstock_limits_share_usage(other, &limit))
            return pk_fail(error, PENSTOCK_INVALID,
                           "limit %s has the algorithm and period of \"%s\"; keep the stricter one",
                           pk_quote(text).text, penstock_limit_format(other, other_text));
    }
    list->limits[list->count++] = limit;
    return true;
}
