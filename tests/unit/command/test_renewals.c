/* Renewing the leases of requests in flight, while those and other requests go on. */
#include <penstock-rules.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

static char path[] = "/tmp/penstock-test-XXXXXX";
static penstock_rules *rules;
static penstock_transaction *in_flight[3];
static _Thread_local bool stalls_next_call;
static pthread_t requests;
static bool has_started_requests, have_requests_ended;

static void write_rules(const char *content)
{
    FILE *file = fopen(path, "we");
    assert_true(file && fputs(content, file) >= 0 && fclose(file) == 0);
}

static penstock_transaction *begin(void)
{
    return penstock_rules_decide(rules, &(penstock_request){.method = {"GET", 3},
                                                            .target = {"/", 1},
                                                            .peer_text = {"192.0.2.1", 9},
                                                            .reporting = PENSTOCK_REPORTS_END});
}

/* It ends the request that is being renewed, and then gives up the last use of its rules. */
static void *run_requests(__attribute__((unused)) void *unused)
{
    penstock_transaction_finish(begin(), NULL);
    for (size_t i = 0; i < COUNT_OF(in_flight); i++)
        penstock_transaction_finish(in_flight[i], NULL);
    penstock_rules_reload(rules, NULL);
    return NULL;
}

/* A call to the store reads this clock, which so stands in for a store that is slow. */
static int64_t stalling_clock(__attribute__((unused)) void *unused)
{
    if (stalls_next_call) {
        stalls_next_call = false;
        has_started_requests = pthread_create(&requests, NULL, run_requests, NULL) == 0;
        struct timespec deadline = {time(NULL) + 10, 0};
        have_requests_ended =
            has_started_requests && pthread_timedjoin_np(requests, NULL, &deadline) == 0;
    }
    return 0;
}

TEST(requests_begin_and_end_while_a_renewal_waits_for_the_store)
{
    write_rules("record_activity: false\nrules: [{name: a, limit: 4 concurrent lease 1s}]");
    rules = penstock_rules_load(path, &(penstock_rules_options){.clock = stalling_clock}, NULL);
    assert_ok(penstock_rules_open(rules, NULL, NULL));
    for (size_t i = 0; i < COUNT_OF(in_flight); i++)
        in_flight[i] = begin();

    stalls_next_call = true;
    for (int ticks = 0; ticks < 1000 && stalls_next_call; ticks++, usleep(5000))
        penstock_rules_tick(rules);
    if (has_started_requests && !have_requests_ended)
        pthread_join(requests, NULL);
    assert_true(have_requests_ended);

    /* The renewal came after the release, and has not brought the lease back. */
    penstock_transaction *after[5];
    for (size_t i = 0; i < COUNT_OF(after); i++) {
        after[i] = begin();
        assert_int_equal(penstock_transaction_answer(after[i])->status, i < 4 ? 200 : 429);
    }
    for (size_t i = 0; i < COUNT_OF(after); i++)
        penstock_transaction_finish(after[i], NULL);
    penstock_rules_close(rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_begin_and_end_while_a_renewal_waits_for_the_store),
    };
    int fd = mkstemp(path);
    if (fd < 0)
        return 1;
    close(fd);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}
