#include "cli/cli.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/engine/engine.h"

/* 1 January 2024 was a Monday, so a window of every kind starts then. */
#define START_NS (INT64_C(1704067200) * PENSTOCK_SECOND)

struct runner {
    struct ruleset *ruleset;
    int64_t now_ns;
    struct evaluation evaluation;
    struct answer answer;
};

static int64_t read_clock(void *runner)
{
    return ((struct runner *)runner)->now_ns;
}

/* The clock jumps over the time for which a request is held. */
static void make_request(struct runner *runner, const struct test_step *step)
{
    struct evaluation *evaluation = &runner->evaluation;
    evaluation_begin(evaluation, PENSTOCK_TAKE, true);
    evaluation->ending = ENDING_REPORTED;
    cli_add_request(evaluation, runner->ruleset, &step->request, step->request_body, NULL);
    while (!evaluation_step(evaluation))
        runner->now_ns = evaluation->due_ns;
    evaluation_pass_response(evaluation, step->response_body, true);
    if (!step->stays_in_flight || evaluation_result(evaluation) != EVALUATION_ALLOWED)
        evaluation_settle(evaluation, &step->response);
}

/* An allowed request meets both a status of 200 and that of its own response. */
static bool is_as_expected(const struct test_step *step, const penstock_answer *answer)
{
    const struct expectation *expected = &step->expected;
    return (!expected->status || expected->status == answer->status ||
            (answer->status == 200 && expected->status == step->response.status)) &&
           (!expected->rule || text_equal(text_of(expected->rule), text_of(answer->rule))) &&
           (!expected->has_retry_after || expected->retry_after_s == answer->retry_after_s);
}

static void print_failure(const struct runner *runner, const struct rules_test *test,
                          const struct test_step *step)
{
    const struct expectation *expected = &step->expected;
    const penstock_answer *answer = &runner->answer.public;
    struct buffer line = {0};
    buffer_printf(&line, "%s:%u: test %s%sfailed: expected", runner->ruleset->path, step->line,
                  test->name ? pk_quote(test->name).text : "", test->name ? " " : "");
    if (expected->status)
        buffer_printf(&line, " status %" PRIu64 ",", expected->status);
    if (expected->rule)
        buffer_printf(&line, " rule %s,", expected->rule);
    if (expected->has_retry_after)
        buffer_printf(&line, " retry_after %" PRIu64 ",", expected->retry_after_s);
    buffer_add(&line, TEXT(" but "));
    if (step->repeat > 1)
        buffer_printf(&line, "request %" PRIu64, step->repeat);
    else
        buffer_add(&line, TEXT("the request"));
    buffer_printf(&line, " %s %u",
                  answer->status == 200 ? "was allowed, with status" : "got status",
                  answer->status);
    if (answer->rule)
        buffer_printf(&line, ", rule %s", answer->rule);
    if (answer->retry_after_s)
        buffer_printf(&line, ", retry_after %" PRIu64, answer->retry_after_s);
    cli_fail("%s", buffer_string(&line));
    buffer_free(&line);
}

static bool steps_pass(struct runner *runner, const struct rules_test *test)
{
    for (const struct test_step *step = test->steps; step < test->steps + test->step_count;
         step++) {
        runner->now_ns = later_by(runner->now_ns, step->after_ns);
        if (!step->repeat)
            continue;
        for (uint64_t i = 0; i < step->repeat; i++)
            make_request(runner, step);
        answer_write(&runner->answer, runner->ruleset, &runner->evaluation);
        if (!is_as_expected(step, &runner->answer.public)) {
            print_failure(runner, test, step);
            return false;
        }
    }
    return true;
}

/* Returns the exit status. */
static int run_test(struct ruleset *ruleset, const struct rules_test *test)
{
    struct runner runner = {ruleset, .now_ns = START_NS};
    penstock_error error;
    penstock_options options = {.store = store_open_scratch(ruleset->store, &error),
                                .clock = read_clock,
                                .clock_context = &runner};
    int status = !options.store || !ruleset_open(ruleset, options, &error)
                     ? cli_fail("%s", error.message)
                 : steps_pass(&runner, test) ? EXIT_DONE
                                             : EXIT_REFUSED;
    evaluation_free(&runner.evaluation);
    answer_free(&runner.answer);
    ruleset_close(ruleset);
    penstock_store_close(options.store);
    return status;
}

int run_tests(struct ruleset *ruleset)
{
    size_t passed = 0, count = ruleset->test_count;
    ruleset->is_simulated = true;
    for (size_t i = 0; i < count; i++) {
        int status = run_test(ruleset, &ruleset->tests[i]);
        if (status == EXIT_ERROR)
            return status;
        passed += status == EXIT_DONE;
    }
    if (count)
        printf("\n%zu of %zu test%s passed.\n", passed, count, count == 1 ? "" : "s");
    return passed == count ? EXIT_DONE : EXIT_REFUSED;
}
