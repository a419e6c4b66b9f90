/* libpenstock-rules through its public calls, as a host uses it. */
#include <fnmatch.h>
#include <locale.h>
#include <penstock-rules.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static char folder[] = "/tmp/penstock-test-XXXXXX", logged[4096];

static penstock_text text(const char *string)
{
    return (penstock_text){string, string ? strlen(string) : 0};
}

static void write_rules(const char *content)
{
    FILE *file = fopen("rules.yaml", "we");
    assert_true(file && fputs(content, file) >= 0 && fclose(file) == 0);
}

static void add_to_log(__attribute__((unused)) void *context, penstock_log_level level,
                       const char *line)
{
    snprintf(logged + strlen(logged), sizeof logged - strlen(logged), "%d %s\n", level, line);
}

static void add_text(void *string, penstock_text more)
{
    sprintf((char *)string + strlen(string), "%.*s", (int)more.size, more.bytes);
}

static penstock_rules *open_with(const char *content, penstock_rules_options options)
{
    penstock_error error;
    write_rules(content);
    logged[0] = '\0';
    now_ns = 0;
    penstock_rules *rules = penstock_rules_load("rules.yaml", &options, &error);
    if (!rules || penstock_rules_open(rules, NULL, &error) != PENSTOCK_OK)
        fail_msg("%s", error.message);
    return rules;
}

static penstock_rules *open_rules(const char *content)
{
    return open_with(content, (penstock_rules_options){.log = add_to_log, .clock = read_now});
}

static unsigned status_of(penstock_rules *rules, penstock_request request)
{
    penstock_transaction *transaction = penstock_rules_decide(rules, &request);
    unsigned status = penstock_transaction_answer(transaction)->status;
    penstock_transaction_finish(transaction, &(penstock_response){.status = status});
    return status;
}

static penstock_request from(const char *peer)
{
    return (penstock_request){.method = text("GET"), .target = text("/"), .peer_text = text(peer)};
}

static const char *headers_of(const penstock_answer *answer)
{
    static char lines[8192];
    lines[0] = '\0';
    for (size_t i = 0; i < answer->header_count; i++) {
        penstock_text parts[] = {answer->headers[i].name, text(": "), answer->headers[i].value,
                                 text("\n")};
        for (size_t p = 0; p < COUNT_OF(parts); p++)
            add_text(lines, parts[p]);
    }
    return lines;
}

TEST(an_answer_has_all_that_a_host_delivers_and_logs)
{
    penstock_rules *rules = open_rules("rules: [{name: slow, limit: 1/h}, {name: fast, limit: 1/s},"
                                       " {name: trial, limit: 0/s, shadow: true}]");
    penstock_request request = from("192.0.2.1");
    penstock_transaction *first = penstock_rules_decide(rules, &request);
    penstock_transaction *second = penstock_rules_decide(rules, &request);
    const penstock_answer *allowed = penstock_transaction_answer(first);
    const penstock_answer *refused = penstock_transaction_answer(second);

    assert_int_equal(allowed->status, 200);
    assert_int_equal(allowed->flags, PENSTOCK_ANSWER_SHADOW);
    assert_string_equal(allowed->rule, "trial");
    assert_int_equal(allowed->body.size + allowed->content_type.size + allowed->retry_after_s, 0);
    assert_string_equal(headers_of(allowed),
                        "RateLimit-Policy: \"slow\";q=1;w=3600, \"fast\";q=1;w=1\n"
                        "RateLimit: \"slow\";r=0;t=3600, \"fast\";r=0;t=1\n");
    assert_int_equal(refused->status, 429);
    assert_string_equal(refused->rule, "slow");
    assert_int_equal(refused->retry_after_s, 3600);
    assert_contains(headers_of(refused), "Cache-Control: no-store\n");
    assert_contains(headers_of(refused), "Retry-After: 3600\n");
    assert_contains(logged, "1 refused rule=slow client=192.0.2.1 key=");
    penstock_transaction_finish(first, NULL);
    penstock_transaction_finish(second, NULL);

    static char metrics[16384];
    assert_ok(penstock_rules_metrics(rules, add_text, metrics));
    assert_contains(metrics, "penstock_checks_total{result=\"refused\"} 1\n");
    penstock_rules_close(rules);
}

TEST(proxies_are_believed_only_as_far_as_the_host_says)
{
    penstock_rules *rules =
        open_rules("rules: [{name: a, limit: 0/h, match: {ip: 192.0.2.1, path: /}}]");
    penstock_header headers[] = {{text("x-forwarded-for"), text(" 192.0.2.1 ")},
                                 {text("X-Forwarded-Uri"), text("/elsewhere")}};
    static const struct {
        const char *peer;
        penstock_forwarding forwarding;
        unsigned status;
    } cases[] = {
        {"127.0.0.1", PENSTOCK_FORWARDING_CLIENT, 429},
        {"", PENSTOCK_FORWARDING_CLIENT, 429},
        {"10.0.0.1", PENSTOCK_FORWARDING_CLIENT, 200},
        {"a name", PENSTOCK_FORWARDING_CLIENT, 200},
        {"127.0.0.1", PENSTOCK_FORWARDING_NONE, 200},
        {"192.0.2.1", PENSTOCK_FORWARDING_NONE, 429},
        {"127.0.0.1", PENSTOCK_FORWARDING_REQUEST, 200},
        {"192.0.2.1", PENSTOCK_FORWARDING_REQUEST, 429},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        penstock_request request = from(cases[i].peer);
        request.forwarding = cases[i].forwarding;
        request.headers = headers;
        request.header_count = COUNT_OF(headers);
        assert_int_equal(status_of(rules, request), cases[i].status);
    }
    assert_contains(logged, "2 warning: ignored X-Forwarded-* from 10.0.0.1");
    penstock_rules_close(rules);
}

struct host_headers {
    const char *const *lines; /* names and values in turn, and then NULL */
    char asked[256];
};

static bool find_header(void *context, penstock_text name, size_t *cursor, penstock_text *value)
{
    struct host_headers *host = context;
    if (!*cursor)
        sprintf(host->asked + strlen(host->asked), "%.*s ", (int)name.size, name.bytes);
    for (const char *const *line; *(line = &host->lines[*cursor]);) {
        *cursor += 2;
        *value = text(line[1]);
        if (strlen(line[0]) == name.size && strncasecmp(line[0], name.bytes, name.size) == 0)
            return true;
    }
    return false;
}

TEST(the_host_is_asked_only_for_the_headers_that_the_rules_use)
{
    penstock_rules *rules = open_rules("unless: {header: {X-Free: 'yes'}}\n"
                                       "rules: [{name: a, limit: 1/h, key: [header:K, cookie:c]},"
                                       " {name: b, limit: 9/h, key: header:k}]");
    struct host_headers host = {(const char *[]){"K", "1", "Cookie", "b=2", "cookie", "c=3", NULL},
                                ""};
    penstock_request request = {
        .forwarding = PENSTOCK_FORWARDING_NONE, .find_header = find_header, .context = &host};
    assert_int_equal(status_of(rules, request), 200);
    assert_string_equal(host.asked, "x-free k cookie ");
    assert_int_equal(status_of(rules, request), 429);
    host.lines = (const char *[]){"K", "1", "Cookie", "c=4", NULL};
    assert_int_equal(status_of(rules, request), 200);
    host.lines = (const char *[]){"K", "1", "k", "2", "Cookie", "c=4", NULL};
    assert_int_equal(status_of(rules, request), 403);
    penstock_rules_close(rules);
}

static bool declare_variable(void *declared, penstock_text name)
{
    add_text(declared, name);
    return name.bytes[0] != 'x';
}

TEST(the_host_is_asked_for_a_variable_only_when_a_rule_needs_it)
{
    char declared[64] = "";
    penstock_rules_options options = {.declare_variable = declare_variable,
                                      .variable_context = declared};
    penstock_rules *rules = open_with("store: memory\n"
                                      "rules: [{name: a, limit: 1/h, key: var:u,"
                                      " match: {path: /a, var: {p: 'fr*'}}},"
                                      " {name: b, limit: 9/h, key: var:u, match: {path: /b}}]",
                                      options);
    assert_int_equal(strlen(declared), 2);
    struct host_headers host = {(const char *[]){"u", "1", "p", "free", NULL}, ""};
    penstock_request request = {
        .target = text("/"), .find_variable = find_header, .context = &host};
    assert_int_equal(status_of(rules, request), 200);
    assert_string_equal(host.asked, "");
    request.target = text("/a");
    assert_int_equal(status_of(rules, request), 200);
    assert_string_equal(host.asked, "p u ");
    assert_int_equal(status_of(rules, request), 429);
    host.lines = (const char *[]){"u", "2", "p", "free", NULL};
    assert_int_equal(status_of(rules, request), 200);
    host.lines = (const char *[]){"u", "1", "p", "pro", NULL};
    assert_int_equal(status_of(rules, request), 200);
    penstock_rules_close(rules);

    penstock_error error;
    write_rules("rules:\n- {name: a, limit: 1/h, key: var:xy}");
    assert_null(penstock_rules_load("rules.yaml", &options, &error));
    assert_contains(error.message, "rules.yaml:2: there is no variable \"xy\"");
    write_rules("rules:\n- {name: a, limit: 1/h, key: var:$u}");
    assert_null(penstock_rules_load("rules.yaml", &options, &error));
    assert_contains(error.message, "without a $");
}

static void random_word(char *word, size_t size, uint64_t *seed)
{
    for (size_t i = 0; i < size; i++)
        word[i] = (char)('a' + random_below(seed, 3));
    word[size] = '\0';
}

TEST(patterns_on_a_long_variable_agree_with_fnmatch)
{
    static char patterns[60][24], content[8192] = "rules:\n", value[8001];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        random_word(patterns[i], 17, &seed);
        patterns[i][0] = patterns[i][8] = patterns[i][16] = '*';
        sprintf(content + strlen(content), "- {name: r%zu, limit: 9/s, match: {var: {v: '%s'}}}\n",
                i, patterns[i]);
    }
    penstock_rules *rules = open_rules(content);
    for (size_t size = 125; size < sizeof value; size *= 2) {
        random_word(value, size, &seed);
        struct host_headers host = {(const char *[]){"v", value, NULL}, ""};
        penstock_transaction *transaction = penstock_rules_decide(
            rules, &(penstock_request){.find_variable = find_header, .context = &host});
        const char *headers = headers_of(penstock_transaction_answer(transaction));
        for (size_t i = 0; i < COUNT_OF(patterns); i++) {
            char name[16];
            sprintf(name, "\"r%zu\"", i);
            assert_int_equal(strstr(headers, name) != NULL, fnmatch(patterns[i], value, 0) == 0);
        }
        penstock_transaction_finish(transaction, NULL);
    }
    penstock_rules_close(rules);
}

static void count_wake(void *wakes)
{
    ++*(int *)wakes;
}

TEST(held_requests_go_in_steps_within_their_caps_and_outlast_a_reload)
{
    penstock_rules *rules =
        open_rules("max_held_per_key: 3\nrules: [{name: a, limit: 1/s, wait: 1min}]");
    penstock_request request = from("192.0.2.1");
    penstock_transaction *each[5];
    int wakes[5] = {0};
    for (size_t i = 0; i < COUNT_OF(each); i++) {
        bool is_held = i >= 1 && i <= 3;
        each[i] = penstock_rules_start(rules, &request, count_wake, &wakes[i]);
        assert_int_equal(penstock_transaction_step(each[i]),
                         is_held ? PENSTOCK_PENDING : PENSTOCK_OK);
        assert_int_equal(penstock_transaction_is_held(each[i]), is_held);
    }
    assert_int_equal(penstock_transaction_answer(each[4])->status, 429);
    assert_null(penstock_transaction_answer(each[1]));
    assert_int_equal(penstock_transaction_timeout_ms(each[1]), 1000);

    write_rules("rules: []");
    assert_ok(penstock_rules_reload(rules, NULL));
    assert_int_equal(status_of(rules, request), 200);
    penstock_transaction_finish(each[1], NULL);
    assert_int_equal(wakes[2], 1);
    now_ns = SECOND;
    assert_ok(penstock_transaction_step(each[2]));
    assert_int_equal(penstock_transaction_answer(each[2])->status, 200);
    assert_int_equal(penstock_transaction_answer(each[2])->flags, PENSTOCK_ANSWER_HELD);
    assert_string_equal(penstock_transaction_answer(each[2])->rule, "a");
    penstock_transaction_end_hold(each[3]);
    assert_ok(penstock_transaction_step(each[3]));
    assert_int_equal(penstock_transaction_answer(each[3])->status, 429);
    for (size_t i = 0; i < COUNT_OF(each); i++)
        penstock_transaction_finish(i == 1 ? NULL : each[i], NULL);
    penstock_rules_close(rules);
}

struct race {
    penstock_rules *rules;
    atomic_uint allowed;
};

static void *ask_often(void *argument)
{
    struct race *race = argument;
    for (int i = 0; i < 2000; i++)
        race->allowed += status_of(race->rules, from("192.0.2.1")) == 200;
    return NULL;
}

TEST(threads_admit_exactly_the_limit_through_reloads)
{
    struct race race = {.rules = open_with("store: memory\nrules: [{name: a, limit: 5000/366d}]",
                                           (penstock_rules_options){0})};
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, ask_often, &race), 0);
    for (int i = 0; i < 50; i++)
        assert_ok(penstock_rules_reload(race.rules, NULL));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(race.allowed, 5000);
    penstock_rules_close(race.rules);
}

TEST(a_blocking_call_sleeps_through_a_hold)
{
    penstock_rules *rules =
        open_with("store: memory\nrules: [{name: a, limit: 1/20ms, wait: 1min}]",
                  (penstock_rules_options){0});
    for (int i = 0; i < 5; i++)
        assert_int_equal(status_of(rules, from("192.0.2.1")), 200);
    penstock_rules_close(rules);
}

TEST(loading_reads_the_environment_and_touches_no_store)
{
    penstock_error error;
    write_rules(
        "store: ${STORE_FOR_TEST}\nlisten: only the server cares\nrules: [{name: a, limit: 2/h}]");
    penstock_rules *unset = penstock_rules_load("rules.yaml", NULL, &error);
    setenv("STORE_FOR_TEST", "file:state?size=256KiB", 1);
    penstock_rules *rules = penstock_rules_load("rules.yaml", NULL, &error);
    assert_int_equal(penstock_rules_open(unset, NULL, &error), PENSTOCK_INVALID);
    assert_contains(error.message, "STORE_FOR_TEST is not set");
    unsetenv("STORE_FOR_TEST");
    assert_int_equal(access("state", F_OK), -1);
    assert_int_equal(status_of(rules, from("192.0.2.1")), 503);
    assert_ok(penstock_rules_open(rules, NULL, &error));
    assert_int_equal(penstock_rules_open(rules, NULL, &error), PENSTOCK_INVALID);

    int child_status;
    pid_t child = fork();
    if (!child)
        _exit(status_of(rules, from("192.0.2.1")) == 200 ? 0 : 1);
    assert_true(waitpid(child, &child_status, 0) == child && child_status == 0);
    assert_int_equal(status_of(rules, from("192.0.2.1")), 200);
    assert_int_equal(status_of(rules, from("192.0.2.1")), 429);
    penstock_rules_close(unset);
    penstock_rules_close(rules);
    unlink("state");
}

TEST(rules_on_one_store_share_counts_by_prefix_and_name)
{
    static const char *const prefixes[] = {"a:", "b:", "a:"};
    penstock_store *store = open_store("256KiB");
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        penstock_rules *rules =
            penstock_rules_from_limits((const char *[]){"1/h"}, 1,
                                       &(penstock_rules_options){.name_prefix = prefixes[i]}, NULL);
        assert_ok(penstock_rules_open(rules, store, NULL));
        assert_int_equal(status_of(rules, from("192.0.2.1")), i < 2 ? 200 : 429);
        penstock_rules_close(rules);
    }
    penstock_store_close(store);
}

TEST(mistakes_are_named_whatever_the_locale_and_change_nothing)
{
    penstock_error error;
    penstock_rules *rules = open_rules("rules: [{name: a, limit: 1/h}]");
    assert_int_equal(status_of(rules, from("192.0.2.1")), 200);
    write_rules("rules:\n  - {name: a, limit: 9/x}");
    assert_int_equal(penstock_rules_reload(rules, &error), PENSTOCK_INVALID);
    assert_contains(error.message, "rules.yaml:2: ");
    assert_contains(logged, "3 reload failed, the old rules stay in force: rules.yaml:2: ");
    assert_int_equal(status_of(rules, from("192.0.2.1")), 429);
    penstock_rules_close(rules);

    assert_string_equal(setlocale(LC_ALL, NULL), "C");
    assert_int_equal(rename("rules.yaml", "r\xc3\xa8gles.yaml"), 0);
    assert_null(penstock_rules_load("r\xc3\xa8gles.yaml", NULL, &error));
    assert_contains(error.message, "r\xc3\xa8gles.yaml:2: ");
    unlink("r\xc3\xa8gles.yaml");
    assert_null(penstock_rules_load(NULL, NULL, NULL));
    assert_null(penstock_rules_from_limits((const char *[]){"1/h", "2/h"}, 2, NULL, &error));
    assert_int_equal(penstock_transaction_answer(penstock_rules_decide(NULL, NULL))->status, 503);
}

static penstock_decision decision_of(penstock_rules *rules, penstock_operation operation,
                                     penstock_rule_check check)
{
    penstock_decision decision;
    penstock_transaction *transaction =
        penstock_rules_decide_checks(rules, operation, &check, 1, NULL);
    assert_ok(penstock_transaction_decision(transaction, &decision, NULL, 0));
    penstock_transaction_finish(transaction, &(penstock_response){.status = 500});
    return decision;
}

TEST(a_check_reaches_the_count_and_the_terms_of_a_request)
{
    penstock_rules *rules =
        open_rules("rules: [{name: a, limit: 5/h, cost: 2, plan: var:plan, refund_on: [5xx],"
                   " overrides: [{name: pro, limit: 50/h}]}]");
    penstock_rule_check check = {text("a"), .address = text("192.0.2.1")};
    assert_int_equal(status_of(rules, from("192.0.2.1")), 200);
    assert_int_equal(decision_of(rules, PENSTOCK_TAKE, check).remaining, 1);
    assert_int_equal(decision_of(rules, PENSTOCK_TAKE, check).verdict, PENSTOCK_DENY);
    assert_int_equal(decision_of(rules, PENSTOCK_REFUND, check).remaining, 3);
    check.has_cost = true;
    assert_int_equal(decision_of(rules, PENSTOCK_TAKE, check).remaining, 3);
    check.variables = &(penstock_header){text("plan"), text("pro")};
    check.variable_count = 1;
    assert_int_equal(decision_of(rules, PENSTOCK_PEEK, check).remaining, 48);
    check.plan = text("");
    assert_int_equal(decision_of(rules, PENSTOCK_PEEK, check).remaining, 3);
    check.ban_ns = PENSTOCK_SECOND;
    assert_true(decision_of(rules, PENSTOCK_BAN, check).flags & PENSTOCK_FLAG_BAN_STARTED);
    assert_int_equal(status_of(rules, from("192.0.2.1")), 429);
    assert_int_equal(decision_of(rules, PENSTOCK_UNBAN, check).remaining, 3);
    assert_int_equal(decision_of(rules, PENSTOCK_RESET, check).remaining, 5);
    penstock_rules_close(rules);
}

TEST(checks_wait_in_steps_and_pass_together)
{
    penstock_rules *rules = open_rules(
        "rules: [{name: slow, key: caller, limit: 1/s}, {name: all, key: global, limit: 9/h}]");
    penstock_text key = text("ann");
    penstock_rule_check checks[] = {{text("slow"), &key, 1, .wait_ns = 2 * PENSTOCK_SECOND},
                                    {.rule = text("all")}};
    penstock_decision all, each[2];
    decision_of(rules, PENSTOCK_TAKE, checks[0]);
    penstock_transaction *held =
        penstock_rules_start_checks(rules, PENSTOCK_TAKE, checks, 2, NULL, NULL, NULL);
    assert_int_equal(penstock_transaction_step(held), PENSTOCK_PENDING);
    assert_int_equal(penstock_transaction_decision(held, &all, each, 2), PENSTOCK_PENDING);
    assert_int_equal(all.verdict, PENSTOCK_DENY);
    assert_int_equal(decision_of(rules, PENSTOCK_PEEK, checks[1]).remaining, 9);
    now_ns = PENSTOCK_SECOND;
    assert_ok(penstock_transaction_step(held));
    assert_ok(penstock_transaction_decision(held, &all, each, 2));
    assert_true(all.verdict == PENSTOCK_ALLOW && each[0].remaining == 0 && each[1].remaining == 8);
    assert_int_equal(penstock_transaction_decision(held, NULL, NULL, 3), PENSTOCK_INVALID);
    assert_int_equal(penstock_transaction_answer(held)->status, 200);
    penstock_transaction_finish(held, NULL);
    penstock_rules_close(rules);
}

TEST(a_checks_lease_is_renewed_until_it_is_finished)
{
    penstock_rules *rules =
        open_rules("rules: [{name: a, key: global, limit: 1 concurrent lease 40ms}]");
    penstock_rule_check check = {.rule = text("a")};
    penstock_transaction *job = penstock_rules_decide_checks(rules, PENSTOCK_TAKE, &check, 1, NULL);
    for (int ticks = 0; !ticks || decision_of(rules, PENSTOCK_PEEK, check).remaining; ticks++) {
        assert_true(ticks < 1000);
        now_ns = 30 * PENSTOCK_MILLISECOND;
        poll(NULL, 0, penstock_rules_tick(rules));
        now_ns = 50 * PENSTOCK_MILLISECOND;
    }
    penstock_transaction_finish(job, NULL);
    assert_int_equal(decision_of(rules, PENSTOCK_PEEK, check).remaining, 1);
    penstock_rules_close(rules);
}

TEST(a_wrong_check_is_named)
{
    penstock_rules *rules = open_rules("rules: [{name: a, key: caller, limit: 1 concurrent}]");
    penstock_text key[9] = {text("ann")}, a = text("a");
    const struct {
        penstock_operation operation;
        penstock_rule_check check;
        const char *message;
    } cases[] = {
        {PENSTOCK_TAKE, {.key_parts = 0}, "there is no rule \"\""},
        {PENSTOCK_TAKE, {a, key, .key_parts = 9}, "a key of 1 part, not 9"},
        {PENSTOCK_TAKE, {a, .key_parts = 1}, "are NULL"},
        {PENSTOCK_TAKE, {a, key, 1, .address = text("::1")}, "not both"},
        {PENSTOCK_TAKE, {a, key, 1, .plan = text("pro")}, "no override of that name"},
        {PENSTOCK_BAN, {a, key, .key_parts = 1}, "needs a duration"},
        {PENSTOCK_CHARGE, {a, key, .key_parts = 1}, "is a cap"},
        {PENSTOCK_RELEASE, {a, key, .key_parts = 1}, "no operation on a rule"},
    };
    penstock_error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(
            penstock_rules_decide_checks(rules, cases[i].operation, &cases[i].check, 1, &error));
        assert_contains(error.message, cases[i].message);
    }
    assert_null(penstock_rules_decide_checks(rules, PENSTOCK_TAKE, &cases->check, 65, &error));
    assert_contains(error.message, "1 to 64");
    assert_null(penstock_rules_decide_checks(NULL, PENSTOCK_TAKE, &cases->check, 1, NULL));
    assert_int_equal(penstock_transaction_decision(NULL, NULL, NULL, 0), PENSTOCK_INVALID);
    penstock_rules_close(rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_has_all_that_a_host_delivers_and_logs),
        cmocka_unit_test(proxies_are_believed_only_as_far_as_the_host_says),
        cmocka_unit_test(the_host_is_asked_only_for_the_headers_that_the_rules_use),
        cmocka_unit_test(the_host_is_asked_for_a_variable_only_when_a_rule_needs_it),
        cmocka_unit_test(patterns_on_a_long_variable_agree_with_fnmatch),
        cmocka_unit_test(held_requests_go_in_steps_within_their_caps_and_outlast_a_reload),
        cmocka_unit_test(threads_admit_exactly_the_limit_through_reloads),
        cmocka_unit_test(a_blocking_call_sleeps_through_a_hold),
        cmocka_unit_test(loading_reads_the_environment_and_touches_no_store),
        cmocka_unit_test(rules_on_one_store_share_counts_by_prefix_and_name),
        cmocka_unit_test(mistakes_are_named_whatever_the_locale_and_change_nothing),
        cmocka_unit_test(a_check_reaches_the_count_and_the_terms_of_a_request),
        cmocka_unit_test(checks_wait_in_steps_and_pass_together),
        cmocka_unit_test(a_checks_lease_is_renewed_until_it_is_finished),
        cmocka_unit_test(a_wrong_check_is_named),
    };
    if (!mkdtemp(folder) || chdir(folder) != 0)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink("rules.yaml");
    rmdir(folder);
    return failures;
}
