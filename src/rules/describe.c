#include "rules/describe.h"

#include <inttypes.h>

#include "rules/stores.h"

static void add_duration(struct buffer *out, const char *before, int64_t ns, const char *after)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    buffer_printf(out, "%s%s%s", before, penstock_duration_format(ns, text), after);
}

static void add_network(struct buffer *out, const struct network *network)
{
    unsigned skipped = address_is_ipv4(&network->base) ? 96 : 0;
    buffer_add(out, text_of(address_key(&network->base, 128).text));
    if (network->bits < 128)
        buffer_printf(out, "/%u", network->bits - skipped);
}

static void add_networks(struct buffer *out, const char *before, const struct networks *networks)
{
    for (size_t i = 0; i < networks->count; i++) {
        buffer_add(out, text_of(i ? " or " : before));
        add_network(out, &networks->items[i]);
    }
}

static void add_choices(struct buffer *out, const char *before, const struct texts *texts)
{
    for (size_t i = 0; i < texts->count; i++) {
        buffer_add(out, text_of(i ? " or " : before));
        buffer_add_printable(out, texts->items[i].size ? texts->items[i] : TEXT("/"));
    }
}

static void add_match(struct buffer *out, const struct match *match)
{
    add_choices(out, "", &match->methods);
    buffer_add(out, match->methods.count ? TEXT(" requests") : TEXT("all requests"));
    add_choices(out, " for ", &match->paths);
    add_choices(out, " on ", &match->hosts);
    add_networks(out, " from ", &match->networks);
    for (size_t i = 0; i < match->header_count; i++) {
        buffer_printf(out, " %s %s", i ? "and" : "with", match->headers[i].name.bytes);
        add_choices(out, ": ", &match->headers[i].values);
    }
    for (size_t i = 0; i < match->variable_count; i++) {
        buffer_printf(out, " %s the variable %s", i || match->header_count ? "and" : "with",
                      match->variables[i].name.bytes);
        add_choices(out, ": ", &match->variables[i].values);
    }
}

static void add_unless(struct buffer *out, const char *before, const struct matches *unless)
{
    for (size_t i = 0; i < unless->count; i++) {
        buffer_add(out, text_of(before));
        add_match(out, &unless->items[i]);
        buffer_add(out, TEXT(".\n"));
    }
}

static void add_limit_set(struct buffer *out, const struct limit_set *limit_set)
{
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    for (size_t i = 0; i < limit_set->count; i++) {
        buffer_add(out, i ? TEXT("; and ") : TEXT(""));
        buffer_add(out, text_of(penstock_limit_describe(&limit_set->limits[i].limit, text)));
    }
    buffer_add(out, limit_set->count ? TEXT(".\n") : TEXT("no limit.\n"));
}

static void add_key(struct buffer *out, const struct rule *rule)
{
    static const char *const descriptions[] = {[KEY_IP] = "client address",
                                               [KEY_HEADER] = "value of the header ",
                                               [KEY_COOKIE] = "value of the cookie ",
                                               [KEY_QUERY] = "value of the query parameter ",
                                               [KEY_VARIABLE] = "value of the variable ",
                                               [KEY_HOST] = "host",
                                               [KEY_PATH] = "path",
                                               [KEY_CALLER] = "key that the caller gives"};
    buffer_add(out, rule->key_parts ? TEXT("  For each ") : TEXT("  For all clients together"));
    for (size_t i = 0; i < rule->key_parts; i++) {
        buffer_printf(out, "%s%s", i ? " and " : "", descriptions[rule->key[i].source]);
        buffer_add_printable(out, rule->key[i].name);
    }
    buffer_add(out, rule->ignore_case ? TEXT(", with A-Z read as a-z: ") : TEXT(": "));
}

static void add_rule(struct buffer *out, const struct rule *rule)
{
    static const char *const if_missing[] = {"is counted by its address", "is not counted",
                                             "gets 403"};
    bool by_caller = rule_has_part(rule, KEY_CALLER);
    buffer_printf(out, "\n%s%s: ", rule->name,
                  rule->shadow ? " (shadow: counted, never enforced)" : "");
    if (by_caller)
        buffer_add(out, TEXT("calls to the API only"));
    else
        add_match(out, &rule->match);
    buffer_add(out, TEXT(".\n"));
    add_unless(out, "  Except ", &rule->unless);
    add_key(out, rule);
    add_limit_set(out, rule->limit_sets);
    for (size_t i = 1; i < rule->limit_set_count; i++) {
        const struct limit_set *override = &rule->limit_sets[i];
        buffer_printf(out, "  For %zu listed key%s", override->key_count,
                      override->key_count == 1 ? "" : "s");
        if (override->name)
            buffer_printf(out, " (%s)", override->name);
        buffer_add(out, TEXT(": "));
        add_limit_set(out, override);
    }
    if (rule->cost != 1)
        buffer_printf(out, "  A request costs %" PRIu64 ".\n", rule->cost);
    if (!by_caller && rule_has_optional_part(rule))
        buffer_printf(out, "  A request without the key %s.\n", if_missing[rule->if_missing]);
    if (rule->wait_ns)
        add_duration(out, "  A request is held for up to ", rule->wait_ns,
                     " before it is refused.\n");
}

/* A store's URL is never shown, since it may hold a password. */
static void add_settings(struct buffer *out, const struct ruleset *ruleset)
{
    if (ruleset->client_header.size)
        buffer_printf(
            out,
            "The client's address is read from %s, unless the last hop of X-Forwarded-For "
            "is not trusted.\n",
            ruleset->client_header.bytes);
    if (ruleset->store_variable)
        buffer_printf(out, "The store's URL comes from the environment variable %s%s.\n",
                      ruleset->store_variable,
                      store_url_variable(ruleset->store).size ? ", which is not set here" : "");
    switch (ruleset->ratelimit_headers) {
    case RATELIMIT_DRAFT_10:
        break;
    case RATELIMIT_DRAFT_12:
        buffer_add(out, TEXT("Answers carry the RateLimit fields of draft 12.\n"));
        break;
    case RATELIMIT_NONE:
        buffer_add(out, TEXT("Answers carry no RateLimit or RateLimit-Policy field.\n"));
        break;
    }
    if (ruleset->x_ratelimit_headers)
        buffer_add(out, TEXT("Answers carry X-RateLimit-Limit, -Remaining and -Reset.\n"));
}

void ruleset_describe(const struct ruleset *ruleset, FILE *out)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s has %zu rule%s.\n", ruleset->path, ruleset->rule_count,
                  ruleset->rule_count == 1 ? "" : "s");
    add_networks(&text, "Forwarding headers are believed from ", &ruleset->trusted);
    buffer_add(&text,
               ruleset->trusted.count ? TEXT(".\n") : TEXT("No address is a trusted proxy.\n"));
    add_settings(&text, ruleset);
    add_unless(&text, "Exempt from every rule: ", &ruleset->unless);
    for (size_t i = 0; i < ruleset->rule_count; i++)
        add_rule(&text, &ruleset->rules[i]);
    fputs(buffer_string(&text), out);
    buffer_free(&text);
}
