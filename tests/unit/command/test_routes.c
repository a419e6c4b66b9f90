/* Rules that a host adds beside its routes, through the public calls. */
#include <penstock-rules.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support.h"

static char folder[] = "/tmp/penstock-test-XXXXXX", answered[512];

static penstock_text text(const char *string)
{
    return (penstock_text){string, string ? strlen(string) : 0};
}

static void write_file(const char *name, const char *content)
{
    FILE *file = fopen(name, "we");
    assert_true(file && fputs(content, file) >= 0 && fclose(file) == 0);
}

static penstock_rules *open_rules(const char *content)
{
    penstock_error error;
    penstock_rules_options options = {.store = "memory:"};
    if (content)
        write_file("rules.yaml", content);
    penstock_rules *rules = content ? penstock_rules_load("rules.yaml", &options, &error)
                                    : penstock_rules_for_app("my app", &options, &error);
    if (!rules || penstock_rules_open(rules, NULL, &error) != PENSTOCK_OK)
        fail_msg("%s", error.message);
    return rules;
}

static uint64_t add(penstock_rules *rules, penstock_route route)
{
    uint64_t number;
    penstock_error error;
    if (penstock_rules_add_route(rules, &route, &number, &error) != PENSTOCK_OK)
        fail_msg("%s", error.message);
    return number;
}

static penstock_route post(const char *pattern, const char *fields)
{
    return (penstock_route){text("POST"), text(pattern), .fields = text(fields)};
}

/* It leaves the refusing rule and the body in `answered`. */
static unsigned call(penstock_rules *rules, uint64_t number, const char *first, const char *second)
{
    penstock_route_call route = {number, (penstock_text[]){text(first), text(second)},
                                 .key_parts = second ? 2 : 1};
    penstock_header header = {text("Authorization"), text("Bearer k")};
    penstock_transaction *transaction =
        penstock_rules_decide(rules, &(penstock_request){.target = text("/"),
                                                         .headers = &header,
                                                         .header_count = 1,
                                                         .route = number ? &route : NULL});
    const penstock_answer *answer = penstock_transaction_answer(transaction);
    unsigned status = answer->status;
    if (answer->rule)
        snprintf(answered, sizeof answered, "%s %.*s", answer->rule, (int)answer->body.size,
                 answer->body.bytes);
    penstock_transaction_finish(transaction, &(penstock_response){.status = status});
    return status;
}

static unsigned passing(penstock_rules *rules, uint64_t number, const char *first,
                        const char *second)
{
    unsigned count = 0;
    while (count < 20 && call(rules, number, first, second) == 200)
        count++;
    return count;
}

TEST(a_route_is_named_after_its_pattern_and_applies_only_when_it_is_called)
{
    penstock_rules *rules = open_rules(NULL);
    uint64_t first = add(rules, post("/users/<int:id>", "{\"limit\": [\"2/h\"]}"));
    uint64_t second = add(rules, post("/users/<int:id>", "{\"limit\": \"3/day\"}"));
    assert_int_equal(add(rules, post("/users/<int:id>", "{\"limit\": [\"2/h\"]}")), first);
    assert_int_equal(passing(rules, 0, NULL, NULL), 20);
    assert_int_equal(passing(rules, first, NULL, NULL), 2);
    assert_contains(answered, "POST:/users/<int:id> ");
    assert_int_equal(passing(rules, second, NULL, NULL), 3);
    assert_contains(answered, "POST:/users/<int:id>#2 ");
    assert_int_equal(passing(rules, add(rules, post("a \"b\"\\\n", "{limit: 0/h}")), NULL, NULL),
                     0);
    assert_contains(answered, "POST:/a%20%22b%22%5C%0A ");
    for (const char *last = "ab"; *last; last++) {
        char pattern[200] = "";
        memset(pattern, 'x', 150);
        pattern[150] = *last;
        assert_int_equal(passing(rules, add(rules, post(pattern, "{limit: 1/h}")), NULL, NULL), 1);
    }
    assert_int_equal(call(rules, 99, NULL, NULL), 503);
    assert_ok(penstock_rules_clear(rules, NULL));
    assert_int_equal(passing(rules, first, NULL, NULL), 2);
    penstock_rules_close(rules);
}

static uint64_t add_at(penstock_rules *rules, uint32_t ordinal, const char *name,
                       const char *fields)
{
    return add(rules, (penstock_route){text("POST"), text("/"), text(name), text(fields),
                                       .ordinal = ordinal});
}

TEST(equal_limits_of_one_route_are_told_apart_by_their_ordinals)
{
    penstock_rules *rules = open_rules(NULL);
    uint64_t second = add_at(rules, 2, NULL, "{limit: 2/h}");
    uint64_t first = add_at(rules, 1, NULL, "{limit: 2/h}");
    assert_int_equal(add_at(rules, 0, NULL, "{limit: 2/h}"), first);
    assert_int_equal(add_at(rules, 2, NULL, "{limit: 2/h}"), second);
    assert_int_equal(passing(rules, first, NULL, NULL), 2);
    assert_contains(answered, "POST:/ ");
    assert_int_equal(passing(rules, second, NULL, NULL), 2);
    assert_contains(answered, "POST:/#2 ");
    for (uint32_t ordinal = 1; ordinal <= 2; ordinal++) /* another handler with that pattern */
        assert_int_equal(passing(rules, add_at(rules, ordinal, NULL, "{limit: 3/h}"), NULL, NULL),
                         3);
    assert_contains(answered, "POST:/#4 ");
    assert_int_equal(add_at(rules, 1, "a", "{limit: 2/h}"), add_at(rules, 2, "a", "{limit: 2/h}"));
    penstock_rules_close(rules);
}

static bool find_header(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    const char *const *header = context;
    *value = text(header[1]);
    return !(*cursor)++ && name.size == strlen(header[0]) &&
           !memcmp(name.bytes, header[0], name.size);
}

static unsigned status_with(penstock_rules *rules, uint64_t number, const char *name,
                            const char *value)
{
    penstock_transaction *transaction = penstock_rules_decide(
        rules,
        &(penstock_request){.forwarding = PENSTOCK_FORWARDING_NONE,
                            .find_header = find_header,
                            .context = (const char *[]){name, value},
                            .route = number ? &(penstock_route_call){.number = number} : NULL});
    unsigned status = penstock_transaction_answer(transaction)->status;
    penstock_transaction_finish(transaction, NULL);
    return status;
}

TEST(later_routes_leave_the_earlier_ones_and_their_requests_as_they_are)
{
    penstock_rules *rules = open_rules("rules: [{name: all, limit: 1/h, key: 'header:F'}]");
    uint64_t keyed = add(rules, post("/keyed", "{limit: 1/h, key: 'header:K'}")), number;
    penstock_route_call cap = {add(rules, post("/cap", "{limit: 1 concurrent}")), .key_parts = 0};
    penstock_transaction *slow = penstock_rules_decide(rules, &(penstock_request){.route = &cap});
    for (unsigned i = 0; i < 150; i++) {
        penstock_route wrong = post("/", i % 2 ? "{limit: 1/h, match: {}}" : "{limit: auto}");
        assert_int_equal(penstock_rules_add_route(rules, &wrong, &number, NULL), PENSTOCK_INVALID);
        assert_int_equal(passing(rules, add_at(rules, i + 1, NULL, "{limit: 1/h}"), NULL, NULL), 1);
    }
    for (const char *const *value = (const char *[]){"a", "b", NULL}; *value; value++) {
        assert_int_equal(status_with(rules, 0, "f", *value), 200);
        assert_int_equal(status_with(rules, keyed, "k", *value), 200);
        assert_int_equal(status_with(rules, keyed, "k", *value), 429);
    }
    assert_int_equal(passing(rules, cap.number, NULL, NULL), 0);
    assert_ok(penstock_rules_reload(rules, NULL));
    penstock_transaction_finish(slow, NULL);
    assert_int_equal(passing(rules, cap.number, NULL, NULL), 20);
    penstock_rules_close(rules);
}

TEST(a_key_from_the_host_keeps_its_parts_apart)
{
    penstock_rules *rules = open_rules(NULL);
    uint64_t login = add(
        rules,
        (penstock_route){.name = text("login"), .fields = text("{limit: 1/h}"), .has_key = true});
    const char *const keys[][2] = {{"a + b", "c"},       {"a", "b + c"}, {"a +", "c"},
                                   {"a", "+ c"},         {"a", ""},      {"", "a"},
                                   {"2001:db8::1", "a"}, {"", ""}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_int_equal(passing(rules, login, keys[i][0], keys[i][1]), 1);
    assert_int_equal(passing(rules, login, "2001:db8::2", "a"), 0);
    assert_int_equal(passing(rules, login, NULL, NULL), 0); /* Both count by address. */
    penstock_rule_check check = {text("login"), (penstock_text[]){text("2001:db8::3"), text("a")},
                                 .key_parts = 2};
    penstock_transaction_finish(
        penstock_rules_decide_checks(rules, PENSTOCK_RESET, &check, 1, NULL), NULL);
    assert_int_equal(passing(rules, login, "2001:db8::2", "a"), 1);
    penstock_rules_close(rules);
}

TEST(a_route_has_the_files_settings_and_outlasts_a_reload)
{
    write_file("customers.csv", "key,id,plan\nk,ann,pro\n");
    penstock_rules *rules = open_rules(
        "customers: {file: customers.csv, by: bearer}\nrefusal: {body: old}\n"
        "rules: [{name: all, limit: 4/h, plan: customer:plan, overrides: {name: x, limit: 9/h}}]");
    assert_int_equal(call(rules, 0, NULL, NULL), 200);
    write_file("rules.yaml", "broken: [");
    uint64_t route = add(rules, post("/", "{limit: 1/h, key: 'customer:id', plan: 'customer:plan', "
                                          "overrides: [{name: pro, limit: 3/h}]}"));
    assert_int_equal(passing(rules, route, NULL, NULL), 3);
    assert_contains(answered, "POST:/ old");
    assert_int_equal(passing(rules, 0, NULL, NULL), 3);

    penstock_error error;
    write_file("rules.yaml", "rules: []");
    assert_int_equal(penstock_rules_reload(rules, &error), PENSTOCK_INVALID);
    assert_contains(error.message, "the limit of POST:/: ");
    write_file("rules.yaml",
               "customers: {file: customers.csv, by: bearer}\nrefusal: {body: new}\n"
               "rules: [{name: a, limit: 1/h, key: customer:plan}, {name: b, limit: 1/h}]");
    assert_ok(penstock_rules_reload(rules, NULL));
    assert_int_equal(passing(rules, route, NULL, NULL), 0);
    assert_contains(answered, "POST:/ new");
    penstock_rules_close(rules);
}

TEST(a_wrong_route_is_named_and_changes_nothing)
{
    static const char *const cases[][2] = {
        {"{limit: 5/fortnight}", "the limit of POST:/a: "},
        {"{limit: 1/h, limt: 2}", "limt"},
        {"{limit: auto}", "only in a rules file"},
        {"{limit: 1/month, meter: true}", "only in a rules file"},
        {"{limit: 1/h, match: {path: '*a*'}}", "only in a rules file"},
        {"{limit: 1/h, key: 'json:user'}", "cannot read the body"},
        {"{limit: 1/h, key: 'customer:id'}", "once there is a file"},
        {"[", "POST:/a"},
    };
    penstock_rules *rules = open_rules("rules: [{name: all, limit: 4/h}]");
    penstock_error error;
    uint64_t number;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        penstock_route route = post("/a", cases[i][0]);
        assert_int_equal(penstock_rules_add_route(rules, &route, &number, &error),
                         PENSTOCK_INVALID);
        assert_contains(error.message, cases[i][1]);
    }
    penstock_route named = {.name = text("all"), .fields = text("{limit: 1/h}")};
    assert_int_equal(penstock_rules_add_route(rules, &named, &number, &error), PENSTOCK_INVALID);
    assert_contains(error.message, "another rule is named all");
    assert_int_equal(add(rules, post("/a", "{limit: 1/h}")), 1);
    assert_int_equal(passing(rules, 0, NULL, NULL), 4);
    penstock_rules_close(rules);
}

static atomic_uint allowed;

static void *add_and_call(void *rules)
{
    for (unsigned i = 0; i < 100; i++) {
        char pattern[16];
        snprintf(pattern, sizeof pattern, "/%u", i);
        penstock_route_call route = {add(rules, post(pattern, "{limit: 2/h}")), .key_parts = 0};
        penstock_transaction *transaction =
            penstock_rules_decide(rules, &(penstock_request){.route = &route});
        if (i % 16 == 0)
            penstock_rules_reload(rules, NULL);
        allowed += penstock_transaction_answer(transaction)->status == 200;
        penstock_transaction_finish(transaction, NULL);
    }
    return NULL;
}

TEST(threads_add_the_same_routes_while_the_file_is_reloaded)
{
    penstock_rules *rules = open_rules("rules: [{name: all, limit: 4/h}]");
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_and_call, rules), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(allowed, 200);
    assert_int_equal(passing(rules, 0, NULL, NULL), 4);
    penstock_rules_close(rules);
}

int main(void)
{
    if (!mkdtemp(folder) || chdir(folder) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_route_is_named_after_its_pattern_and_applies_only_when_it_is_called),
        cmocka_unit_test(equal_limits_of_one_route_are_told_apart_by_their_ordinals),
        cmocka_unit_test(later_routes_leave_the_earlier_ones_and_their_requests_as_they_are),
        cmocka_unit_test(a_key_from_the_host_keeps_its_parts_apart),
        cmocka_unit_test(a_route_has_the_files_settings_and_outlasts_a_reload),
        cmocka_unit_test(a_wrong_route_is_named_and_changes_nothing),
        cmocka_unit_test(threads_add_the_same_routes_while_the_file_is_reloaded),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink("rules.yaml");
    unlink("customers.csv");
    rmdir(folder);
    return failures;
}
