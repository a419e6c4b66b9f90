/* Waiting: in steps on a clock set by hand, and then for real. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support.h"

static void count_wake(void *wakes)
{
    ++*(int *)wakes;
}

static penstock_waiter *start(penstock_limiter *limiter, uint64_t cost, int64_t deadline_ns,
                              int *wakes)
{
    penstock_check check = check_of(limiter, "k", cost);
    penstock_waiter *waiter;
    assert_ok(
        penstock_waiter_start(&check, 1, deadline_ns, wakes ? count_wake : NULL, wakes, &waiter));
    return waiter;
}

static penstock_status step(penstock_waiter *waiter)
{
    return penstock_waiter_step(waiter, NULL, NULL);
}

/* Runs one wait to its end, waking this late each time. */
static penstock_status wait_by_hand(penstock_limiter *limiter, int64_t deadline_ns, int64_t late_ns)
{
    penstock_waiter *waiter = start(limiter, 1, deadline_ns, NULL);
    penstock_status status;
    while ((status = step(waiter)) == PENSTOCK_PENDING)
        now_ns = penstock_waiter_due(waiter) + late_ns;
    penstock_waiter_free(waiter);
    return status;
}

TEST(more_than_the_burst_is_never_at_once)
{
    penstock_decision decision;
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "5/s");
    assert_int_equal(penstock_wait(limiter, "k", 1, 6, PENSTOCK_FOREVER, NULL, &decision),
                     PENSTOCK_TOO_COSTLY);
    assert_int_equal(decision.verdict, PENSTOCK_NEVER);
    penstock_close(limiter);
}

TEST(idle_credit_is_granted_once)
{
    static const int64_t ends[] = {10, 10, 11, 12, 13};
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/s burst 2");
    take(limiter, "k", 1);
    now_ns = 10 * SECOND;
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        assert_ok(wait_by_hand(limiter, PENSTOCK_FOREVER, 0));
        assert_int_equal(now_ns, ends[i] * SECOND);
    }
    penstock_close(limiter);
}

TEST(a_failed_wait_does_not_lengthen_the_next_or_ban)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/s ban 1h");
    take(limiter, "k", 1);
    assert_int_equal(wait_by_hand(limiter, 100 * MS, 0), PENSTOCK_TIMED_OUT);
    assert_int_equal(now_ns, 0);
    assert_ok(wait_by_hand(limiter, SECOND, 0));
    assert_int_equal(now_ns, SECOND);
    penstock_close(limiter);
}

TEST(cancelled_waits_lose_no_tokens)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/s");
    take(limiter, "k", 1);
    penstock_waiter *first = start(limiter, 1, PENSTOCK_FOREVER, NULL);
    penstock_waiter *second = start(limiter, 1, PENSTOCK_FOREVER, NULL);
    assert_int_equal(step(first), PENSTOCK_PENDING);
    assert_int_equal(step(second), PENSTOCK_PENDING);
    assert_int_equal(stats_of(limiter).waiters, 2);
    now_ns = 500 * MS;
    penstock_waiter_free(first);
    penstock_waiter_free(second);
    now_ns = SECOND;
    assert_int_equal(passes(limiter, "k", 2), 1);
    assert_int_equal(stats_of(limiter).waiters, 0);
    penstock_close(limiter);
}

TEST(waking_late_does_not_add_up)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "3/10ms burst 1");
    for (int i = 0; i <= 3000; i++)
        assert_ok(wait_by_hand(limiter, PENSTOCK_FOREVER, 2 * MS));
    assert_int_equal(now_ns, 10 * SECOND + 2 * MS);

    /* Lateness past one interval is lost: it buys one early take, not ten. */
    assert_ok(wait_by_hand(limiter, PENSTOCK_FOREVER, 35 * MS));
    now_ns++;
    assert_int_equal(passes(limiter, "k", 10), 1);
    penstock_close(limiter);
}

TEST(a_late_waiter_on_a_log_is_recorded_at_the_real_time)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/s sliding-log");
    take(limiter, "k", 1);
    assert_ok(wait_by_hand(limiter, PENSTOCK_FOREVER, 300 * MS));
    assert_int_equal(peek(limiter, "k", 1).retry_after_ns, SECOND);
    penstock_close(limiter);
}

TEST(waiters_are_served_in_arrival_order)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        int wakes = 0;
        snprintf(limit, sizeof limit, "10/s %s", algorithms[i]);
        penstock_limiter *limiter = open_limiter(NULL, NULL, limit);
        take(limiter, "k", 5);
        penstock_waiter *large = start(limiter, 8, PENSTOCK_FOREVER, NULL);
        assert_int_equal(step(large), PENSTOCK_PENDING);
        penstock_waiter *small = start(limiter, 1, PENSTOCK_FOREVER, &wakes);
        assert_int_equal(step(small), PENSTOCK_PENDING);
        assert_int_equal(passes(limiter, "k", 1), 1);
        while (step(large) == PENSTOCK_PENDING) {
            now_ns = penstock_waiter_due(large);
            assert_int_equal(step(small), PENSTOCK_PENDING);
        }
        assert_int_equal(wakes, 1);
        while (step(small) == PENSTOCK_PENDING)
            now_ns = penstock_waiter_due(small);
        assert_ok(step(large) + step(small));
        penstock_waiter_free(large);
        penstock_waiter_free(small);
        penstock_close(limiter);
    }
}

TEST(a_queue_too_long_for_the_deadline_is_plain_at_once)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "10/s burst 1");
    penstock_waiter *waiters[7];
    penstock_decision decision;
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        waiters[i] = start(limiter, 1, 500 * MS, NULL);
        assert_int_equal(penstock_waiter_step(waiters[i], &decision, NULL),
                         i == 0  ? PENSTOCK_OK
                         : i < 6 ? PENSTOCK_PENDING
                                 : PENSTOCK_TIMED_OUT);
    }
    assert_int_equal(decision.retry_after_ns, 600 * MS);
    for (size_t i = 1; i < 6; i++) {
        now_ns = penstock_waiter_due(waiters[i]);
        assert_int_equal(now_ns, (int64_t)i * 100 * MS);
        assert_ok(step(waiters[i]));
    }
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        penstock_waiter_free(waiters[i]);
    penstock_close(limiter);
}

TEST(a_client_stuck_on_its_own_limit_does_not_block_the_site)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *user = open_limiter(store, "user", "1/h");
    penstock_limiter *site = open_limiter(store, "site", "10/s");
    penstock_check checks[] = {check_of(site, "k", 1), check_of(user, "alice", 1)};
    penstock_waiter *stuck;
    take(user, "alice", 1);
    assert_ok(penstock_waiter_start(checks, 2, PENSTOCK_FOREVER, NULL, NULL, &stuck));
    assert_int_equal(step(stuck), PENSTOCK_PENDING);
    assert_ok(wait_by_hand(site, 0, 0));
    penstock_waiter_free(stuck);
    penstock_close(user);
    penstock_close(site);
    penstock_store_close(store);
}

TEST(a_refund_or_a_new_limit_wakes_the_waiter)
{
    int wakes = 0;
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/h");
    take(limiter, "k", 1);
    for (int round = 1; round <= 2; round++) {
        penstock_waiter *waiter = start(limiter, 1, PENSTOCK_FOREVER, &wakes);
        assert_int_equal(step(waiter), PENSTOCK_PENDING);
        assert_ok(round == 1 ? penstock_refund(limiter, "k", 1, 1, PENSTOCK_LATEST, NULL)
                             : penstock_set_limit(limiter, "2/h", NULL));
        assert_int_equal(wakes, round);
        assert_ok(step(waiter));
        penstock_waiter_free(waiter);
    }
    penstock_close(limiter);
}

struct sleeper {
    pthread_t thread;
    penstock_limiter *limiter;
    penstock_cancel *cancel;
    penstock_status status;
    penstock_decision decision;
};

static void *sleep_on_key(void *argument)
{
    struct sleeper *sleeper = argument;
    sleeper->status = penstock_wait(sleeper->limiter, "k", 1, 1, PENSTOCK_FOREVER, sleeper->cancel,
                                    &sleeper->decision);
    return NULL;
}

TEST(cancel_and_stop_wake_sleeping_threads)
{
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/h");
    penstock_cancel *cancel = penstock_cancel_new();
    struct sleeper sleepers[4];
    take(limiter, "k", 1);
    for (size_t i = 0; i < COUNT_OF(sleepers); i++) {
        sleepers[i] = (struct sleeper){.limiter = limiter, .cancel = i % 2 ? NULL : cancel};
        assert_int_equal(pthread_create(&sleepers[i].thread, NULL, sleep_on_key, &sleepers[i]), 0);
    }
    while (stats_of(limiter).waiters < COUNT_OF(sleepers))
        usleep(1000);
    penstock_cancel_trigger(cancel);
    for (size_t i = 0; i < COUNT_OF(sleepers); i += 2) {
        pthread_join(sleepers[i].thread, NULL);
        assert_int_equal(sleepers[i].status, PENSTOCK_CANCELLED);
    }
    penstock_stop(limiter);
    penstock_stop(limiter);
    for (size_t i = 1; i < COUNT_OF(sleepers); i += 2) {
        pthread_join(sleepers[i].thread, NULL);
        assert_int_equal(sleepers[i].status, PENSTOCK_STOPPED);
    }
    assert_false(penstock_allow(limiter, "new", 3));
    assert_int_equal(penstock_take(limiter, "new", 3, 1, NULL), PENSTOCK_STOPPED);
    assert_int_equal(penstock_wait(limiter, "new", 3, 1, 0, NULL, NULL), PENSTOCK_STOPPED);
    penstock_cancel_free(cancel);
    penstock_close(limiter);
}

TEST(sleeping_threads_all_pass_and_none_early)
{
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/20ms sliding-log");
    struct sleeper sleepers[8];
    for (size_t i = 0; i < COUNT_OF(sleepers); i++) {
        sleepers[i] = (struct sleeper){.limiter = limiter};
        assert_int_equal(pthread_create(&sleepers[i].thread, NULL, sleep_on_key, &sleepers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(sleepers); i++) {
        pthread_join(sleepers[i].thread, NULL);
        assert_ok(sleepers[i].status);
        for (size_t j = 0; j < i; j++)
            assert_in_range(llabs(sleepers[i].decision.time_ns - sleepers[j].decision.time_ns),
                            20 * MS, 30 * SECOND);
    }
    penstock_close(limiter);
}

TEST(a_group_is_not_starved_by_younger_waiters_on_each_of_its_keys)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *limiters[] = {open_limiter(store, "a", "1/s"),
                                    open_limiter(store, "b", "1/s")};
    penstock_check both[] = {check_of(limiters[0], "k", 1), check_of(limiters[1], "k", 1)};
    penstock_waiter *group, *singles[2] = {NULL, NULL};
    take(limiters[0], "k", 1);
    now_ns = 500 * MS;
    take(limiters[1], "k", 1);
    assert_ok(penstock_waiter_start(both, 2, PENSTOCK_FOREVER, NULL, NULL, &group));
    for (; step(group) == PENSTOCK_PENDING && now_ns < 60 * SECOND; now_ns += 500 * MS) {
        for (size_t i = 0; i < 2; i++) {
            while (!singles[i] || step(singles[i]) == PENSTOCK_OK) {
                penstock_waiter_free(singles[i]);
                singles[i] = start(limiters[i], 1, PENSTOCK_FOREVER, NULL);
            }
        }
    }
    assert_int_equal(now_ns, 2 * SECOND);
    penstock_waiter_free(group);
    for (size_t i = 0; i < 2; i++) {
        penstock_waiter_free(singles[i]);
        penstock_close(limiters[i]);
    }
    penstock_store_close(store);
}

TEST(a_ban_or_another_limits_queue_does_not_time_a_wait_out)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *fast = open_limiter(store, "api", "1000/s");
    penstock_limiter *slow = open_limiter(store, "api", "5/min");
    assert_ok(penstock_ban(slow, "k", 1, 5 * SECOND, NULL));
    penstock_waiter *waiters[] = {start(fast, 100, 6 * SECOND, NULL),
                                  start(slow, 1, 6 * SECOND, NULL),
                                  start(slow, 1, 6 * SECOND, NULL)};
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        assert_int_equal(step(waiters[i]), PENSTOCK_PENDING);
    now_ns = 5 * SECOND;
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        assert_ok(step(waiters[i]));
        penstock_waiter_free(waiters[i]);
    }
    penstock_close(fast);
    penstock_close(slow);
    penstock_store_close(store);
}

TEST(a_client_that_has_queued_for_the_site_gives_way_while_it_waits_for_its_own_limit)
{
    static const char *const clients[] = {"alice", "alice", "bob"};
    static const int64_t expected_ns[] = {100 * MS, 5100 * MS, 200 * MS};
    penstock_store *store = open_store("1MiB");
    penstock_limiter *site = open_limiter(store, "site", "10/s burst 1");
    penstock_limiter *own = open_limiter(store, "own", "1/5s");
    penstock_waiter *waiters[COUNT_OF(clients)];
    take(site, "", 1);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        penstock_check checks[] = {check_of(site, "", 1), check_of(own, clients[i], 1)};
        assert_ok(penstock_waiter_start(checks, 2, PENSTOCK_FOREVER, NULL, NULL, &waiters[i]));
    }
    for (; now_ns < 6 * SECOND; now_ns += 100 * MS)
        for (size_t i = 0; i < COUNT_OF(clients); i++)
            step(waiters[i]);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        penstock_decision decision;
        assert_ok(penstock_waiter_step(waiters[i], &decision, NULL));
        assert_int_equal(decision.time_ns, expected_ns[i]);
        penstock_waiter_free(waiters[i]);
    }
    penstock_close(site);
    penstock_close(own);
    penstock_store_close(store);
}

TEST(the_timeout_for_poll_is_rounded_up)
{
    int wakes = 0;
    penstock_limiter *limiter = open_limiter(NULL, NULL, "3/s burst 1");
    take(limiter, "k", 1);
    penstock_waiter *first = start(limiter, 1, PENSTOCK_FOREVER, &wakes);
    penstock_waiter *second = start(limiter, 1, PENSTOCK_FOREVER, &wakes);
    step(first);
    step(second);
    assert_int_equal(penstock_waiter_timeout_ms(first), 334);
    assert_int_equal(penstock_waiter_timeout_ms(second), -1);
    now_ns = SECOND;
    assert_int_equal(penstock_waiter_timeout_ms(first), 0);
    penstock_waiter_free(first);
    penstock_waiter_free(second);
    penstock_close(limiter);
}

TEST(a_reset_wakes_only_the_first_waiter_on_its_own_key)
{
    penstock_limiter *limiter = open_limiter(NULL, "name", "1/h");
    penstock_limiter *same_name = open_limiter(penstock_get_store(limiter), "name", "1/d");
    penstock_waiter *waiters[100];
    int wakes = 0;
    take(limiter, "k", 1);
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        waiters[i] = start(limiter, 1, PENSTOCK_FOREVER, &wakes);
        assert_int_equal(step(waiters[i]), PENSTOCK_PENDING);
    }
    assert_ok(penstock_reset(limiter, "other", 5, NULL));
    assert_int_equal(wakes, 0);
    assert_ok(penstock_reset(same_name, "k", 1, NULL)); /* It may have lifted a ban. */
    assert_int_equal(wakes, 1);
    assert_ok(penstock_reset(limiter, "k", 1, NULL));
    assert_ok(step(waiters[0]));

    penstock_decision decision;
    assert_int_equal(penstock_waiter_step(waiters[50], &decision, NULL), PENSTOCK_PENDING);
    assert_int_equal(decision.retry_after_ns, 50 * (3600 * SECOND));
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        penstock_waiter_free(waiters[i]);
    penstock_close(limiter);
    penstock_close(same_name);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_than_the_burst_is_never_at_once),
        cmocka_unit_test(idle_credit_is_granted_once),
        cmocka_unit_test(a_failed_wait_does_not_lengthen_the_next_or_ban),
        cmocka_unit_test(cancelled_waits_lose_no_tokens),
        cmocka_unit_test(waking_late_does_not_add_up),
        cmocka_unit_test(a_late_waiter_on_a_log_is_recorded_at_the_real_time),
        cmocka_unit_test(waiters_are_served_in_arrival_order),
        cmocka_unit_test(a_queue_too_long_for_the_deadline_is_plain_at_once),
        cmocka_unit_test(a_client_stuck_on_its_own_limit_does_not_block_the_site),
        cmocka_unit_test(a_refund_or_a_new_limit_wakes_the_waiter),
        cmocka_unit_test(cancel_and_stop_wake_sleeping_threads),
        cmocka_unit_test(sleeping_threads_all_pass_and_none_early),
        cmocka_unit_test(a_group_is_not_starved_by_younger_waiters_on_each_of_its_keys),
        cmocka_unit_test(a_ban_or_another_limits_queue_does_not_time_a_wait_out),
        cmocka_unit_test(
            a_client_that_has_queued_for_the_site_gives_way_while_it_waits_for_its_own_limit),
        cmocka_unit_test(the_timeout_for_poll_is_rounded_up),
        cmocka_unit_test(a_reset_wakes_only_the_first_waiter_on_its_own_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
