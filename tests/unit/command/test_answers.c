/* Answers while allocations fail. Each test fails every allocation of one exchange in turn. */
#include <errno.h>
#include <jansson.h>

#include "server/answer.h"
#include "server/calls.h"
#include "support.h"

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_realloc(void *memory, size_t size);

static long allocations, failing = -1;

static bool fails(void)
{
    if (allocations++ != failing)
        return false;
    errno = ENOMEM;
    return true;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return fails() ? NULL : __real_realloc(memory, size);
}

static void *allocate_for_json(size_t size)
{
    return fails() ? NULL : malloc(size);
}

struct exchange {
    struct ruleset *ruleset;
    struct evaluation evaluation;
    struct buffer out, scratch;
};

static struct ruleset *refusing_rules(void)
{
    struct ruleset *ruleset = ruleset_parse(
        "rules.yaml",
        TEXT(
            "rules:\n"
            "- {name: a-name-that-is-long-enough-to-make-the-body-of-a-refusal-grow, key: header:K,"
            "   limit: [0/s, 0/min, 0/h, 0/day], if_missing: skip}\n"
            "- {name: r, key: caller, limit: [9/s, 9/min]}\n"),
        NULL);
    penstock_store *store = open_store("256KiB");
    assert_true(ruleset && ruleset_open(ruleset, (penstock_options){.store = store}, NULL));
    penstock_store_close(store);
    return ruleset;
}

/* Returns the status of an answer whose body is one whole JSON object. */
static unsigned long status_of(struct buffer *out, const char *expected_in_success)
{
    const char *answer = buffer_string(out), *body = strstr(answer, "\r\n\r\n");
    unsigned long status = strtoul(answer + strlen("HTTP/1.1 "), NULL, 10);
    assert_non_null(body);
    json_t *json = json_loads(body, 0, NULL);
    if (!json_is_object(json))
        fail_msg("the body is cut off: %s", answer);
    json_decref(json);
    if (status != 503)
        assert_contains(body, expected_in_success);
    return status;
}

/* Returns how many of the answers were 503. All others must have `status` and `expected`. */
static unsigned fail_each_allocation(void (*run)(struct exchange *), unsigned long status,
                                     const char *expected)
{
    unsigned unavailable = 0;
    bool failed = true;
    for (long nth = 0; failed; nth++) {
        struct exchange exchange = {.ruleset = refusing_rules()};
        assert_non_null(buffer_reserve(&exchange.out, 4096));
        buffer_add(&exchange.scratch, TEXT("an earlier client's body"));
        failing = allocations + nth;
        run(&exchange);
        failed = allocations > failing;
        failing = -1;

        unsigned long answered = status_of(&exchange.out, expected);
        unavailable += answered == 503;
        if (!failed || answered != 503)
            assert_int_equal(answered, status);
        evaluation_free(&exchange.evaluation);
        buffer_free(&exchange.out);
        buffer_free(&exchange.scratch);
        ruleset_free(exchange.ruleset);
    }
    return unavailable;
}

/* Only the answer's allocations fail. */
static void answer_a_refusal(struct exchange *exchange)
{
    struct header key = {TEXT("K"), TEXT("k")};
    long nth = failing - allocations;
    failing = -1;
    evaluation_begin(&exchange->evaluation, PENSTOCK_TAKE, true);
    evaluation_add_request(&exchange->evaluation, exchange->ruleset,
                           &(struct request){.headers = &key, .header_count = 1});
    assert_true(evaluation_step(&exchange->evaluation));
    failing = allocations + nth;
    answer_check(&exchange->out, (struct http_manner){0}, &exchange->evaluation,
                 &exchange->ruleset->server, &exchange->scratch);
}

static void take_by_api(struct exchange *exchange)
{
    penstock_error error;
    assert_true(call_read_checks(TEXT("{\"checks\": [{\"rule\": \"r\", \"key\": \"k\"}]}"),
                                 PENSTOCK_TAKE, exchange->ruleset, &exchange->evaluation, &error));
    assert_true(evaluation_step(&exchange->evaluation));
    answer_call(&exchange->out, (struct http_manner){0}, &exchange->evaluation, NULL,
                &exchange->scratch);
}

static void explain(struct exchange *exchange)
{
    penstock_error error;
    struct address client = {0};
    assert_true(call_read_request(
        TEXT("{\"headers\": {\"A\": [\"1\", \"2\", \"3\", \"4\"], \"K\": \"k\"}}"),
        exchange->ruleset, &exchange->evaluation, &client, &error));
    assert_true(evaluation_step(&exchange->evaluation));
    answer_call(&exchange->out, (struct http_manner){0}, &exchange->evaluation, &client,
                &exchange->scratch);
}

TEST(a_refusal_stays_a_whole_refusal)
{
    assert_int_equal(fail_each_allocation(answer_a_refusal, 429, "\"status\":429"), 0);
}

TEST(a_call_gets_its_whole_answer_or_503)
{
    assert_true(fail_each_allocation(take_by_api, 200, "\"remaining\":8") > 0);
}

TEST(an_explanation_sees_every_header_or_gives_503)
{
    assert_true(fail_each_allocation(explain, 200, "\"limit\":\"0/") > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_refusal_stays_a_whole_refusal),
        cmocka_unit_test(a_call_gets_its_whole_answer_or_503),
        cmocka_unit_test(an_explanation_sees_every_header_or_gives_503),
    };
    json_set_alloc_funcs(allocate_for_json, free);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
