/* Answers while allocations fail. Each test fails every allocation of one exchange in turn. */
#include <errno.h>
#include <jansson.h>

#include "rules/config/config.h"
#include "server/http/api.h"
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
    penstock_transaction *transaction;
    struct buffer out, scratch;
};

static penstock_rules *refusing_rules(void)
{
    struct text content = TEXT(
        "rules:\n"
        "- {name: a-name-that-is-long-enough-to-make-the-body-of-a-refusal-grow, key: header:K,"
        "   limit: [0/s, 0/min, 0/h, 0/day], if_missing: skip}\n"
        "- {name: r, key: caller, limit: [9/s, 9/min]}\n");
    penstock_rules *rules =
        rules_new(&(struct load_options){.path = "rules.yaml", .content = &content},
                  &(penstock_rules_options){.store = "memory:?size=256KiB"}, NULL);
    assert_ok(penstock_rules_open(rules, NULL, NULL));
    return rules;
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
        penstock_rules *rules = refusing_rules();
        struct exchange exchange = {.transaction = transaction_begin(rules, NULL, NULL)};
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
        penstock_transaction_finish(exchange.transaction, NULL);
        buffer_free(&exchange.out);
        buffer_free(&exchange.scratch);
        penstock_rules_close(rules);
    }
    return unavailable;
}

/* Only the answer's allocations fail. */
static void answer_a_refusal(struct exchange *exchange)
{
    penstock_header key = {{"K", 1}, {"k", 1}};
    long nth = failing - allocations;
    failing = -1;
    evaluation_begin(&exchange->transaction->evaluation, PENSTOCK_TAKE, true);
    transaction_add_request(exchange->transaction,
                            &(penstock_request){.headers = &key, .header_count = 1});
    assert_ok(penstock_transaction_step(exchange->transaction));
    failing = allocations + nth;
    http_write_answer(&exchange->out, (struct http_framing){0},
                      penstock_transaction_answer(exchange->transaction));
}

static void take_by_api(struct exchange *exchange)
{
    penstock_error error;
    assert_true(api_read_checks(TEXT("{\"checks\": [{\"rule\": \"r\", \"key\": \"k\"}]}"),
                                PENSTOCK_TAKE, exchange->transaction, &error));
    assert_ok(penstock_transaction_step(exchange->transaction));
    api_write_answer(&exchange->out, (struct http_framing){0}, &exchange->transaction->evaluation,
                     NULL, &exchange->scratch);
}

static void explain(struct exchange *exchange)
{
    penstock_error error;
    assert_true(
        api_read_request(TEXT("{\"headers\": {\"A\": [\"1\", \"2\", \"3\", \"4\"], \"K\": \"k\"}}"),
                         exchange->transaction, &error));
    assert_ok(penstock_transaction_step(exchange->transaction));
    api_write_answer(&exchange->out, (struct http_framing){0}, &exchange->transaction->evaluation,
                     &exchange->transaction->client, &exchange->scratch);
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
