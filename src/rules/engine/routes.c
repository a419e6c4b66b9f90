/* The rules that an app writes beside its routes. Each new one makes a new version of the rules. */
#include "rules/engine/state.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/packing.h"

enum {
    FIELDS_MAX_BYTES = 16 << 10,
    ROUTES_A_MESSAGE = 16,
};

static size_t route_count_of(const struct ruleset *ruleset)
{
    return ruleset->base ? ruleset->rule_count - ruleset->base->rule_count : 0;
}

struct ruleset *ruleset_with_routes(penstock_rules *rules, struct ruleset *lender,
                                    const route_array *routes, penstock_error *error)
{
    size_t loaded = route_count_of(lender);
    struct load_options how = rules->load_options;
    how.base = lender;
    how.routes = loaded ? routes->items + loaded : routes->items;
    how.route_count = routes->count - loaded;
    struct ruleset *ruleset = ruleset_load(&how, error);
    for (size_t i = lender->rule_count; ruleset && i < ruleset->rule_count; i++) {
        if (!rule_open(ruleset, &ruleset->rules[i], rules->limiter_options, error)) {
            ruleset_free(ruleset);
            return NULL;
        }
    }
    return ruleset;
}

/* Returns the new ruleset, which is in force. */
static struct ruleset *put_in_force(penstock_rules *rules, struct ruleset *lender,
                                    const route_array *routes, penstock_error *error)
{
    struct ruleset *ruleset = ruleset_with_routes(rules, lender, routes, error);
    struct rules_version *version = ruleset ? version_new(rules, ruleset, error) : NULL;
    if (version)
        rules_publish(rules, version);
    return version ? ruleset : NULL;
}

/* ---- Adding ---------------------------------------------------------------------------------- */

static uint32_t ordinal_of(const penstock_route *given)
{
    return given->name.size || !given->ordinal ? 1 : given->ordinal;
}

static bool is_same_limit(const struct route_rule *route, const penstock_route *given)
{
    return text_equal(text_of(route->fields), text_from_public(given->fields)) &&
           route->has_key == given->has_key && route->ordinal == ordinal_of(given);
}

/* The route with this name, or NULL. */
static const struct route_rule *find_route(penstock_rules *rules, struct text name)
{
    const struct ruleset *ruleset = ruleset_in_force(rules);
    const struct rule *rule = ruleset_find(ruleset, name);
    return rule && rule->is_for_route
               ? &rules->routes.items[rule - ruleset->rules - (ptrdiff_t)ruleset->base->rule_count]
               : NULL;
}

/* The index of this very route, or else the count. Several limits of one route are numbered. */
static size_t choose_name(penstock_rules *rules, const penstock_route *given, struct buffer *name)
{
    for (unsigned ordinal = ordinal_of(given);; ordinal++) {
        buffer_clear(name);
        if (given->name.size)
            buffer_add(name, text_from_public(given->name));
        else
            route_name(name, text_from_public(given->method), text_from_public(given->pattern),
                       ordinal);
        const struct route_rule *namesake = find_route(rules, buffer_text(name));
        if (namesake && is_same_limit(namesake, given))
            return (size_t)(namesake - rules->routes.items);
        if (!namesake || given->name.size || name->failed)
            return rules->routes.count;
    }
}

static bool add_new_route(penstock_rules *rules, const penstock_route *given, struct text name,
                          penstock_error *error)
{
    route_array *routes = &rules->routes;
    if (given->name.size && !name_is_valid(name))
        return pk_fail(error, PENSTOCK_INVALID,
                       "the name %s may have up to %d letters, digits, - _ and .",
                       pk_quote_part(name.bytes, name.size).text, RULE_NAME_MAX_BYTES);
    if (!route_list_set(routes, routes->count, name, text_from_public(given->fields),
                        given->has_key))
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    routes->items[routes->count - 1].ordinal = ordinal_of(given);
    struct ruleset *ruleset = put_in_force(rules, ruleset_in_force(rules), routes, error);
    if (!ruleset) {
        route_free(&routes->items[--routes->count]);
        return false;
    }
    if (rules->was_cleared)
        rule_clear(&ruleset->rules[ruleset->rule_count - 1]);
    rules->route_lister.is_due = true;
    return true;
}

penstock_status penstock_rules_add_route(penstock_rules *rules, const penstock_route *route,
                                         uint64_t *number, penstock_error *error)
{
    if (!penstock_rules_store(rules) || !route || !number)
        return pk_report(error, PENSTOCK_INVALID, "the rules are not open, or an argument is NULL");
    if (!route->fields.size || route->fields.size > FIELDS_MAX_BYTES)
        return pk_report(error, PENSTOCK_INVALID, "a route's limit has 1 to %d bytes of fields",
                         FIELDS_MAX_BYTES);
    if (route->ordinal > RULES_MAX)
        return pk_report(error, PENSTOCK_INVALID, "a route may have %d limits", RULES_MAX);
    struct buffer name = {0};
    penstock_error cause;
    pthread_mutex_lock(&rules->reload_mutex);
    size_t index = choose_name(rules, route, &name);
    bool ok = name.failed ? pk_fail_plainly(&cause, PENSTOCK_NO_MEMORY)
                          : index < rules->routes.count ||
                                add_new_route(rules, route, buffer_text(&name), &cause);
    pthread_mutex_unlock(&rules->reload_mutex);
    buffer_free(&name);
    *number = ok ? index + 1 : 0;
    return pk_report_outcome(ok, &cause, error);
}

penstock_status penstock_rules_clear(penstock_rules *rules, penstock_error *error)
{
    if (!penstock_rules_store(rules))
        return pk_report(error, PENSTOCK_INVALID, "the rules are not open");
    pthread_mutex_lock(&rules->reload_mutex);
    penstock_status status = ruleset_clear(ruleset_in_force(rules));
    rules->was_cleared = true;
    pthread_mutex_unlock(&rules->reload_mutex);
    if (status != PENSTOCK_OK && error)
        store_describe_failure(penstock_rules_store(rules), status, error);
    return status;
}

/* ---- Listing them in the store --------------------------------------------------------------- */

/* Each is listed again daily, so that the topic can forget those that a deploy has removed. */
static void pack_unlisted(route_array *routes, struct buffer *message)
{
    size_t mark = pack_message(message), count = 0;
    for (size_t i = 0; i < routes->count && count < ROUTES_A_MESSAGE; i++) {
        if (wall_clock_ns() - routes->items[i].listed_ns < DAY_NS)
            continue;
        routes->items[i].listed_ns = wall_clock_ns();
        route_pack(message, &routes->items[i]);
        count++;
    }
    pack_message_end(message, mark);
    message->size = count ? message->size : 0;
}

uint64_t route_lister_step(penstock_rules *rules, bool waits)
{
    struct route_lister *lister = &rules->route_lister;
    struct topic_writer *writer = &lister->writer;
    if (!topic_writer_step(writer, waits))
        return TOPIC_RETRY_NS;
    if ((!lister->is_due && (!writer->topic || clock_ns() < lister->due_ns)) ||
        pthread_mutex_trylock(&rules->reload_mutex) != 0)
        return PENSTOCK_SECOND;
    struct buffer message = {0};
    bool must_pause = writer->outcome.status;
    for (size_t i = 0; (must_pause || lister->may_be_lost) && i < rules->routes.count; i++)
        rules->routes.items[i].listed_ns = 0;
    lister->may_be_lost = false;
    writer->outcome.status = PENSTOCK_OK;
    if (!must_pause)
        pack_unlisted(&rules->routes, &message);
    lister->is_due = message.size;
    lister->due_ns = clock_ns() + 10 * PENSTOCK_SECOND;
    pthread_mutex_unlock(&rules->reload_mutex);
    if (!writer->topic)
        writer->topic = penstock_topic_open(penstock_rules_store(rules), ROUTES_TOPIC, NULL);
    writer->summarize = routes_summarize;
    if (message.size && writer->topic)
        topic_writer_start(writer, &message);
    buffer_free(&message);
    return lister->is_due ? TOPIC_RETRY_NS : PENSTOCK_SECOND;
}

void route_lister_flush(penstock_rules *rules)
{
    while (route_lister_step(rules, true) == TOPIC_RETRY_NS)
        continue;
}

/* One that does not suit these rules is another app's, or from before a change of the file. */
static void keep_those_that_load(struct ruleset *base, route_array *routes)
{
    struct load_options how = {.base = base, .route_count = 1};
    size_t kept = 0;
    for (size_t i = 0; i < routes->count; i++) {
        how.routes = &routes->items[i];
        struct ruleset *trial = ruleset_load(&how, NULL);
        if (trial)
            routes->items[kept++] = routes->items[i];
        else
            route_free(&routes->items[i]);
        ruleset_free(trial);
    }
    routes->count = kept;
}

void routes_catch_up(penstock_rules *rules)
{
    penstock_topic *topic = penstock_topic_open(penstock_rules_store(rules), ROUTES_TOPIC, NULL);
    penstock_topic_result result;
    route_array routes = {0};
    bool has_any = topic && topic_read(topic, &result, NULL) && result.size;
    uint64_t hash = has_any ? siphash((struct hash_key){0}, result.bytes, result.size) : 0;
    if (has_any && pthread_mutex_trylock(&rules->reload_mutex) == 0) {
        if (hash != rules->learned_routes_hash && routes_read(&routes, topic_text(&result))) {
            struct ruleset *in_force = ruleset_in_force(rules);
            struct ruleset *base = in_force->base ? in_force->base : in_force;
            keep_those_that_load(base, &routes);
            rules->learned_routes_hash = put_in_force(rules, base, &routes, NULL) ? hash : 0;
        }
        pthread_mutex_unlock(&rules->reload_mutex);
    }
    route_list_free(&routes);
    penstock_topic_close(topic);
}
