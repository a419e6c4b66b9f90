#include "rules/config/config.h"

#include "rules/config/fields.h"
#include "rules/config/loader.h"

enum {
    TESTS_MAX = 10000,
    REQUESTS_MAX = 20000000, /* in all the tests of a file */
};

static penstock_text text_or(struct loader *loader, const struct node *node, const char *what,
                             struct text otherwise)
{
    return text_to_public(node ? text_trim(load_text(loader, node, what)) : otherwise);
}

static struct named_values *load_named_values(struct loader *loader, const struct node *map,
                                              const char *what)
{
    struct named_values *values = load_allocate(loader, 1, sizeof *values);
    if (!map)
        return values;
    if (map->type != NODE_MAP)
        load_fail(loader, map->line, "%s needs names with values, as in {NAME: VALUE}", what);
    penstock_header *items = load_allocate(loader, map->count / 2, sizeof *items);
    for (const struct node *name = map->first; name; name = name->next->next)
        items[values->count++] =
            (penstock_header){text_to_public(load_text(loader, name, what)),
                              text_to_public(load_text(loader, name->next, what))};
    values->items = items;
    return values;
}

static struct text load_body(struct loader *loader, const struct node *node)
{
    if (node && node->type != NODE_SCALAR)
        load_fail(loader, node->line,
                  "a body is text, so put it in quotes: body: '{\"model\": \"small\"}'");
    return node ? node->text : TEXT("");
}

static penstock_request load_request(struct loader *loader, const struct node *node,
                                     struct text *body)
{
    enum {
        PATH,
        METHOD,
        HOST,
        IP,
        HEADERS,
        VARIABLES,
        BODY,
        FIELDS
    };
    static const char *const names[] = {"path",    "method", "host", "ip",
                                        "headers", "vars",   "body", NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, "a request", names, fields);
    *body = load_body(loader, fields[BODY]);
    const struct named_values *headers = load_named_values(loader, fields[HEADERS], "headers");
    penstock_request request = {.method = text_or(loader, fields[METHOD], "method",
                                                  fields[BODY] ? TEXT("POST") : TEXT("GET")),
                                .host = text_or(loader, fields[HOST], "host", TEXT("")),
                                .target = text_or(loader, fields[PATH], "path", TEXT("/")),
                                .peer_text = text_or(loader, fields[IP], "ip", TEXT("192.0.2.1")),
                                .headers = headers->items,
                                .header_count = headers->count,
                                .find_variable = named_values_find,
                                .context = load_named_values(loader, fields[VARIABLES], "vars")};
    if (!address_parse(text_from_public(request.peer_text), &(struct address){0}))
        load_fail(loader, node->line, "the request's ip is no address");
    if (!text_starts_with(text_from_public(request.target), TEXT("/")))
        load_fail(loader, node->line, "the request's path must start with /");
    return request;
}

static penstock_response load_response(struct loader *loader, const struct node *node,
                                       struct text *body)
{
    enum {
        STATUS,
        HEADERS,
        VARIABLES,
        BODY,
        FIELDS
    };
    static const char *const names[] = {"status", "headers", "vars", "body", NULL};
    const struct node *fields[FIELDS] = {0};
    uint64_t status = 200;
    if (node)
        load_fields(loader, node, "a response", names, fields);
    load_number(loader, fields[STATUS], "status", STATUS_MIN, STATUS_MAX, &status);
    *body = load_body(loader, fields[BODY]);
    const struct named_values *headers = load_named_values(loader, fields[HEADERS], "headers");
    return (penstock_response){.status = (unsigned)status,
                               .headers = headers->items,
                               .header_count = headers->count,
                               .find_variable = named_values_find,
                               .context = load_named_values(loader, fields[VARIABLES], "vars")};
}

static struct expectation load_expectation(struct loader *loader, const struct node *node)
{
    enum {
        STATUS,
        RULE,
        RETRY_AFTER,
        FIELDS
    };
    static const char *const names[] = {"status", "rule", "retry_after", NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, "expect", names, fields);
    if (!node->count)
        load_fail(loader, node->line, "this expects nothing; write {status: 429}, for example");
    struct expectation expected = {.has_retry_after = fields[RETRY_AFTER]};
    load_number(loader, fields[STATUS], "status", STATUS_MIN, STATUS_MAX, &expected.status);
    load_number(loader, fields[RETRY_AFTER], "retry_after", 0, INT64_MAX, &expected.retry_after_s);
    load_string(loader, fields[RULE], "rule", &expected.rule);
    if (expected.rule && !ruleset_find(loader->ruleset, text_of(expected.rule)))
        load_fail(loader, node->line, "there is no rule %s", pk_quote(expected.rule).text);
    return expected;
}

enum step_field {
    REQUEST,
    RESPONSE,
    REPEAT,
    EXPECT,
    IN_FLIGHT,
    AFTER,
    NAME,
    STEPS,
    STEP_FIELDS
};

static const char *const step_names[] = {"request", "response", "repeat", "expect", "in_flight",
                                         "after",   "name",     "steps",  NULL};

/* Returns whether it expects anything. */
static bool load_step(struct loader *loader, const struct node *node, struct test_step *step)
{
    const struct node *fields[STEP_FIELDS];
    load_fields(loader, node, "a test", step_names, fields);
    step->line = node->line;
    load_duration(loader, fields[AFTER], "after", &step->after_ns);
    if (fields[STEPS])
        load_fail(loader, node->line, "a step cannot have steps of its own");
    if (!fields[REQUEST] && fields[AFTER] && node->count == 2)
        return false;
    if (!fields[REQUEST])
        load_fail(loader, node->line, "this needs a request, as in \"request: {path: /}\"");
    step->repeat = 1;
    step->request = load_request(loader, fields[REQUEST], &step->request_body);
    step->response = load_response(loader, fields[RESPONSE], &step->response_body);
    load_number(loader, fields[REPEAT], "repeat", 1, REQUESTS_MAX, &step->repeat);
    load_boolean(loader, fields[IN_FLIGHT], "in_flight", &step->stays_in_flight);
    loader->test_requests += step->repeat;
    if (loader->test_requests > REQUESTS_MAX)
        load_fail(loader, node->line, "a file's tests may make %d requests in all", REQUESTS_MAX);
    if (fields[EXPECT])
        step->expected = load_expectation(loader, fields[EXPECT]);
    return fields[EXPECT];
}

/* A test is one step, a list of steps, or has such a list in `steps`. */
static void load_test(struct loader *loader, const struct node *node, struct rules_test *test)
{
    const struct node *fields[STEP_FIELDS] = {0};
    if (node->type != NODE_LIST)
        load_fields(loader, node, "a test", step_names, fields);
    load_string(loader, fields[NAME], "name", &test->name);
    if (fields[STEPS] && node->count > (fields[NAME] ? 4 : 2))
        load_fail(loader, node->line, "a test with steps can have only a name beside them");
    struct items steps = items_of(fields[STEPS] ? fields[STEPS] : node);
    bool expects = false;
    test->steps = load_allocate(loader, steps.count, sizeof *test->steps);
    for (const struct node *step = steps.first; test->step_count < steps.count; step = step->next)
        expects |= load_step(loader, step, &test->steps[test->step_count++]);
    if (!expects)
        load_fail(loader, node->line, "this test cannot fail; add \"expect: {status: ...}\"");
}

void load_tests(struct loader *loader, const struct node *node)
{
    struct ruleset *ruleset = loader->ruleset;
    struct items items = items_of(node);
    if (items.count > TESTS_MAX)
        load_fail(loader, node->line, "a file may have %d tests", TESTS_MAX);
    ruleset->tests = load_allocate(loader, items.count, sizeof *ruleset->tests);
    for (const struct node *item = items.first; ruleset->test_count < items.count;
         item = item->next)
        load_test(loader, item, &ruleset->tests[ruleset->test_count++]);
}
