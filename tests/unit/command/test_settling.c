/* What the end of a request does to its counts and bans, on a clock that the tests set. */
#include <penstock-rules.h>
#include <unistd.h>

#include "support.h"

#define TEXT_OF(literal) ((penstock_text){literal, sizeof(literal) - 1})
#define FEBRUARY_NS (1769904000 * SECOND) /* of 2026 */

static penstock_rules *open_rule(const char *rule)
{
    char path[] = "/tmp/penstock-test-XXXXXX";
    int fd = mkstemp(path);
    assert_true(fd >= 0 && dprintf(fd, "store: 'memory:'\nrules: [{name: r, %s}]", rule) > 0);
    close(fd);
    penstock_error error;
    now_ns = FEBRUARY_NS - 2 * SECOND;
    penstock_rules *rules =
        penstock_rules_load(path, &(penstock_rules_options){.clock = read_now}, &error);
    unlink(path);
    if (!rules || penstock_rules_open(rules, NULL, &error) != PENSTOCK_OK)
        fail_msg("%s", error.message);
    return rules;
}

static penstock_transaction *begin(penstock_rules *rules)
{
    return penstock_rules_decide(rules, &(penstock_request){.method = TEXT_OF("GET"),
                                                            .target = TEXT_OF("/"),
                                                            .peer_text = TEXT_OF("192.0.2.1"),
                                                            .reporting = PENSTOCK_REPORTS_END});
}

static void end(penstock_transaction *transaction, unsigned status, const char *cost)
{
    penstock_header used = {TEXT_OF("X-Used"), {cost, cost ? strlen(cost) : 0}};
    penstock_transaction_finish(
        transaction,
        &(penstock_response){.status = status, .headers = &used, .header_count = cost != NULL});
}

/* Of a request that gives its cost back. */
static uint64_t wait_s(penstock_rules *rules)
{
    penstock_transaction *transaction = begin(rules);
    uint64_t seconds = penstock_transaction_answer(transaction)->retry_after_s;
    end(transaction, 200, "0");
    return seconds;
}

/* Six requests at once under a limit of five. Returns the wait of the one that is refused. */
static uint64_t six_at_once(penstock_rules *rules, unsigned status, const char *cost)
{
    penstock_transaction *in_flight[5];
    for (size_t i = 0; i < 5; i++) {
        in_flight[i] = begin(rules);
        assert_int_equal(penstock_transaction_answer(in_flight[i])->status, 200);
    }
    uint64_t seconds = wait_s(rules);
    for (size_t i = 0; i < 5; i++)
        end(in_flight[i], status, cost);
    penstock_rules_tick(rules);
    return seconds;
}

#define LOGIN "limit: 5/min sliding-log ban 15min, "

TEST(six_right_passwords_at_once_start_no_ban)
{
    const char *ways[] = {LOGIN "refund_on: [2xx]", LOGIN "final_cost: 'header:X-Used'"};
    for (size_t i = 0; i < 2; i++) {
        penstock_rules *rules = open_rule(ways[i]);
        assert_int_equal(six_at_once(rules, 200, "0"), 60);
        assert_int_equal(wait_s(rules), 0);
        penstock_rules_close(rules);
    }
}

TEST(six_wrong_passwords_at_once_start_a_ban_without_a_seventh)
{
    penstock_rules *rules = open_rule(LOGIN "refund_on: [2xx]");
    six_at_once(rules, 401, NULL);
    now_ns += 100 * SECOND;
    assert_int_equal(wait_s(rules), 800);
    penstock_rules_close(rules);
}

TEST(guesses_that_hang_up_start_a_ban_too)
{
    penstock_rules *rules = open_rule(LOGIN "refund_on: [2xx]");
    for (size_t i = 0; i < 5; i++)
        penstock_transaction_finish(begin(rules), NULL);
    assert_int_equal(wait_s(rules), 900);
    penstock_rules_close(rules);
}

/* How many requests of the estimate's cost pass from now on, if they keep it. */
static unsigned room(penstock_rules *rules)
{
    for (unsigned passed = 0;; passed++) {
        penstock_transaction *transaction = begin(rules);
        unsigned status = penstock_transaction_answer(transaction)->status;
        end(transaction, 200, NULL);
        if (status != 200)
            return passed;
    }
}

TEST(a_final_cost_goes_to_the_window_of_its_take)
{
    const struct {
        const char *limit;
        int64_t lasts_s, then_s;
        unsigned room;
    } cases[] = {
        {"1000/month", 1, 0, 10},
        {"1000/month", 3, 0, 100},
        {"1000/min fixed-window", 3, 0, 100},
        {"1000/min sliding-counter", 3, 29, 55}, /* half of 900 still counts */
        {"1000/min sliding-counter", 63, 0, 100},
        {"1000/366d", 3, 0, 10},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char rule[128];
        snprintf(rule, sizeof rule, "limit: %s, cost: 10, final_cost: 'header:X-Used'",
                 cases[i].limit);
        penstock_rules *rules = open_rule(rule);
        penstock_transaction *transaction = begin(rules);
        now_ns += cases[i].lasts_s * SECOND;
        end(transaction, 200, "900");
        now_ns += cases[i].then_s * SECOND;
        assert_int_equal(room(rules), cases[i].room);
        penstock_rules_close(rules);
    }
}

TEST(a_host_has_to_pass_the_body_that_a_rule_reads)
{
    penstock_rules *rules = open_rule("limit: 1/h, key: 'json:user'");
    penstock_transaction *transaction = begin(rules);
    assert_int_equal(penstock_transaction_answer(transaction)->status, 501);
    end(transaction, 501, NULL);
    penstock_request request = {.target = TEXT_OF("/"), .flags = PENSTOCK_REQUEST_OFFERS_BODY};
    const unsigned statuses[] = {100, 200, 429};
    for (size_t i = 0; i < 3; i++) {
        transaction = penstock_rules_decide(rules, &request);
        assert_true(penstock_transaction_add_body(transaction, TEXT_OF("{\"user\": 1}")));
        if (i) /* The first client leaves before its body's end, and spends nothing. */
            penstock_transaction_decide_body(transaction, &request);
        assert_int_equal(penstock_transaction_answer(transaction)->status, statuses[i]);
        penstock_transaction_finish(transaction, NULL);
    }
    penstock_rules_close(rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_has_to_pass_the_body_that_a_rule_reads),
        cmocka_unit_test(six_right_passwords_at_once_start_no_ban),
        cmocka_unit_test(six_wrong_passwords_at_once_start_a_ban_without_a_seventh),
        cmocka_unit_test(guesses_that_hang_up_start_a_ban_too),
        cmocka_unit_test(a_final_cost_goes_to_the_window_of_its_take),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
