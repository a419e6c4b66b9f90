/* Single decisions and groups, with the faults that rate limiters are known for. */
#include "support.h"

TEST(an_older_time_does_not_refill_a_span_twice)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/s burst 10");
    now_ns = 100 * SECOND;
    assert_int_equal(passes(limiter, "k", 9), 9);
    now_ns = 95 * SECOND;
    assert_int_equal(passes(limiter, "k", 1), 1);
    now_ns = 100 * SECOND;
    assert_int_equal(passes(limiter, "k", 1), 0);
    penstock_close(limiter);
}

TEST(a_huge_cost_does_not_wrap_round)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "1/day %s", algorithms[i]);
        penstock_limiter *limiter = open_limiter(NULL, NULL, limit);
        assert_int_equal(take(limiter, "k", 200000000).verdict, PENSTOCK_NEVER);
        assert_int_equal(take(limiter, "k", UINT64_MAX).verdict, PENSTOCK_NEVER);
        assert_int_equal(take(limiter, "k", 1).verdict, PENSTOCK_ALLOW);
        for (int again = 0; again < 3; again++)
            assert_ok(penstock_charge(limiter, "k", 1, UINT64_MAX, NULL));
        assert_in_range(peek(limiter, "k", 1).retry_after_ns, DAY_NS, CENTURY_NS + DAY_NS);
        assert_ok(penstock_refund(limiter, "k", 1, UINT64_MAX, PENSTOCK_LATEST, NULL));
        assert_int_equal(passes(limiter, "k", 3), 1);
        penstock_close(limiter);
    }
}

TEST(debt_is_paid_off_and_not_forgiven)
{
    penstock_decision decision;
    penstock_limiter *limiter = open_limiter(NULL, NULL, "10/s");
    assert_ok(penstock_charge(limiter, "k", 1, 30, &decision));
    assert_int_equal(decision.verdict, PENSTOCK_DENY);
    assert_int_equal(take(limiter, "k", 0).retry_after_ns, 2 * SECOND);
    assert_int_equal(take(limiter, "k", 1).retry_after_ns, 2100 * MS);
    now_ns = 2100 * MS;
    assert_int_equal(passes(limiter, "k", 2), 1);
    penstock_close(limiter);
}

TEST(a_charge_that_does_not_fit_is_kept)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "10/min sliding-log");
    assert_ok(penstock_charge(limiter, "k", 1, 15, NULL));
    now_ns = SECOND;
    assert_int_equal(take(limiter, "k", 1).retry_after_ns, 59 * SECOND);
    penstock_close(limiter);
}

TEST(a_new_count_keeps_what_was_used)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "5/h fixed-window");
    assert_int_equal(passes(limiter, "k", 6), 5);
    assert_ok(penstock_set_limit(limiter, "10/h fixed-window", NULL));
    assert_int_equal(take(limiter, "k", 3).remaining, 2);
    assert_ok(penstock_set_limit(limiter, "4/h fixed-window", NULL));
    assert_int_equal(peek(limiter, "k", 1).remaining, 0);
    assert_int_equal(penstock_set_limit(limiter, "4/0h", NULL), PENSTOCK_INVALID);
    assert_int_equal(passes(limiter, "k", 1), 0);
    penstock_close(limiter);
}

TEST(a_slower_rate_applies_from_the_change)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "10/s");
    assert_int_equal(passes(limiter, "k", 10), 10);
    assert_ok(penstock_set_limit(limiter, "1/s burst 10", NULL));
    now_ns = 2 * SECOND;
    assert_int_equal(passes(limiter, "k", 10), 2);
    penstock_close(limiter);
}

TEST(a_new_period_starts_afresh_but_a_ban_stays)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/h ban 1min");
    assert_int_equal(passes(limiter, "used", 1) + passes(limiter, "banned", 2), 2);
    assert_ok(penstock_set_limit(limiter, "1/d sliding-log", NULL));
    assert_int_equal(passes(limiter, "used", 2), 1);
    assert_int_equal(take(limiter, "banned", 1).retry_after_ns, 60 * SECOND);
    penstock_close(limiter);
}

TEST(two_plans_share_a_count)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *basic = open_limiter(store, "api", "2/min burst 2");
    penstock_limiter *pro = open_limiter(store, "api", "60/min burst 3");
    penstock_limiter *other = open_limiter(store, "other", "2/min burst 2");
    assert_int_equal(passes(basic, "k", 5), 2);
    assert_int_equal(passes(pro, "k", 5), 1);
    assert_int_equal(take(basic, "k", 1).retry_after_ns, 60 * SECOND);
    now_ns = 60 * SECOND - 1;
    assert_int_equal(passes(basic, "k", 1), 0);
    now_ns++;
    assert_int_equal(passes(basic, "k", 5), 1);
    assert_int_equal(passes(other, "k", 5), 2);

    penstock_check both[] = {check_of(basic, "k", 1), check_of(pro, "k", 1)};
    assert_int_equal(penstock_decide(PENSTOCK_TAKE, both, 2, PENSTOCK_NOW, NULL, NULL),
                     PENSTOCK_INVALID);
    penstock_store_close(store);
    penstock_close(basic);
    penstock_close(pro);
    penstock_close(other);
}

TEST(a_late_refund_is_not_credited_to_later_usage)
{
    static const char *const limits[] = {"2/10s fixed-window", "2/s sliding-log", "2/s"};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        penstock_limiter *limiter = open_limiter(NULL, NULL, limits[i]);
        now_ns = 9 * SECOND;
        penstock_decision first = take(limiter, "k", 1);
        now_ns = 10 * SECOND;
        assert_int_equal(passes(limiter, "k", 2), 2);
        now_ns += 100 * MS;
        assert_ok(penstock_refund(limiter, "k", 1, 1, first.time_ns, NULL));
        assert_int_equal(passes(limiter, "k", 1), 0);
        assert_ok(penstock_refund(limiter, "k", 1, 1, 10 * SECOND, NULL));
        assert_int_equal(passes(limiter, "k", 2), 1);
        penstock_close(limiter);
    }
}

TEST(keys_are_not_cut_at_a_nul)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/h");
    assert_true(penstock_allow(limiter, "AB\0CD", 5));
    assert_true(penstock_allow(limiter, "AB\0EF", 5));
    assert_false(penstock_allow(limiter, "AB\0CD", 5));
    assert_true(penstock_allow(limiter, NULL, 0));
    assert_false(penstock_allow(limiter, "", 0));
    penstock_close(limiter);
}

TEST(a_refused_user_does_not_drain_the_site)
{
    penstock_store *store = open_store("1MiB");
    penstock_check checks[] = {check_of(open_limiter(store, "user", "2/min"), "alice", 1),
                               check_of(open_limiter(store, "site", "10/min"), "", 1)};
    penstock_decision group, each[2];
    for (int i = 0; i < 50; i++)
        assert_ok(penstock_decide(PENSTOCK_TAKE, checks, 2, PENSTOCK_NOW, &group, each));
    assert_int_equal(group.verdict, PENSTOCK_DENY);
    assert_int_equal(each[1].verdict, PENSTOCK_ALLOW);
    assert_int_equal(each[1].remaining, 8);
    penstock_close(checks[0].limiter);
    penstock_close(checks[1].limiter);
    penstock_store_close(store);
}

TEST(the_same_check_twice_adds_its_costs)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "70/min sliding-log");
    penstock_check checks[PENSTOCK_GROUP_MAX + 1];
    penstock_decision group, each[PENSTOCK_GROUP_MAX + 1];
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        checks[i] = check_of(limiter, "k", 1);
    assert_int_equal(penstock_decide(PENSTOCK_TAKE, checks, 65, 0, &group, each), PENSTOCK_INVALID);
    assert_ok(penstock_decide(PENSTOCK_TAKE, checks, 64, 0, &group, each));
    assert_int_equal(each[63].remaining, 6);
    assert_ok(penstock_decide(PENSTOCK_TAKE, checks, 7, 0, &group, each));
    assert_int_equal(group.verdict, PENSTOCK_DENY);
    checks[0].cost = UINT64_MAX;
    assert_ok(penstock_decide(PENSTOCK_TAKE, checks, 2, 0, &group, each));
    assert_int_equal(group.verdict, PENSTOCK_NEVER);
    penstock_close(limiter);
}

TEST(bans_start_once_and_reset_lifts_them)
{
    penstock_decision decision;
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/s ban 1min");
    assert_int_equal(take(limiter, "k", 1).flags, 0);
    assert_int_equal(peek(limiter, "k", 1).flags, 0);
    assert_int_equal(take(limiter, "k", 2).flags, 0);
    assert_int_equal(take(limiter, "k", 1).flags, PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_BAN_STARTED);
    assert_int_equal(take(limiter, "k", 0).flags, PENSTOCK_FLAG_BANNED);
    assert_ok(penstock_refund(limiter, "k", 1, 1, PENSTOCK_LATEST, &decision));
    assert_int_equal(decision.retry_after_ns, 60 * SECOND);
    assert_ok(penstock_unban(limiter, "k", 1, &decision));
    assert_int_equal(decision.flags, PENSTOCK_FLAG_FOUND);
    assert_int_equal(peek(limiter, "k", 1).flags, 0);
    assert_ok(penstock_ban(limiter, "k", 1, PENSTOCK_FOREVER, &decision));
    assert_int_equal(decision.retry_after_ns, CENTURY_NS);
    assert_ok(penstock_reset(limiter, "k", 1, &decision));
    assert_int_equal(decision.flags, PENSTOCK_FLAG_FOUND);
    assert_ok(penstock_reset(limiter, "k", 1, &decision));
    assert_int_equal(decision.flags, 0);
    assert_int_equal(passes(limiter, "k", 1), 1);
    penstock_close(limiter);
}

TEST(a_limit_of_zero_passes_only_a_cost_of_zero)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "0/min %s ban 1h", algorithms[i]);
        penstock_limiter *limiter = open_on_real_clock(NULL, NULL, limit);
        assert_int_equal(passes(limiter, "k", 3), 0);
        assert_int_equal(take(limiter, "k", 1).verdict, PENSTOCK_NEVER);
        assert_ok(penstock_charge(limiter, "k", 1, 5, NULL));
        assert_int_equal(take(limiter, "k", 0).verdict, PENSTOCK_ALLOW);
        penstock_close(limiter);
    }
}

TEST(a_peek_into_the_future_leaves_no_mark)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "3/s sliding-log");
    penstock_check check = check_of(limiter, "k", 1);
    penstock_decision decision;
    for (; now_ns < 3 * MS; now_ns += MS)
        assert_int_equal(passes(limiter, "k", 1), 1);
    assert_ok(penstock_decide(PENSTOCK_PEEK, &check, 1, SECOND + MS, &decision, NULL));
    assert_int_equal(decision.remaining, 2);
    assert_int_equal(take(limiter, "k", 1).retry_after_ns, SECOND - 3 * MS);
    penstock_close(limiter);
}

TEST(a_batch_decides_each_check_by_itself)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "1/s");
    penstock_check checks[] = {check_of(limiter, "a", 1), check_of(limiter, "a", 1),
                               check_of(NULL, "a", 1), check_of(limiter, "a", 1)};
    int64_t times[] = {0, 400 * MS, 0, SECOND};
    penstock_decision each[4];
    assert_int_equal(penstock_batch(PENSTOCK_TAKE, checks, 4, times, each), PENSTOCK_INVALID);
    assert_int_equal(each[0].verdict, PENSTOCK_ALLOW);
    assert_int_equal(each[1].retry_after_ns, 600 * MS);
    assert_int_equal(each[2].status, PENSTOCK_INVALID);
    assert_int_equal(each[3].verdict, PENSTOCK_ALLOW);
    penstock_close(limiter);
}

TEST(clear_forgets_one_name)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *gone = open_limiter(store, "gone", "1/h ban 1h");
    penstock_limiter *kept = open_limiter(store, "kept", "1/h");
    assert_int_equal(passes(gone, "k", 2) + passes(kept, "k", 2), 2);
    assert_ok(penstock_clear(gone));
    assert_int_equal(passes(gone, "k", 1), 1);
    assert_int_equal(passes(kept, "k", 1), 0);
    penstock_close(gone);
    penstock_close(kept);
    penstock_store_close(store);
}

TEST(null_arguments_are_errors)
{
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/h");
    penstock_limiter *stranger = open_on_real_clock(NULL, NULL, "1/h");
    penstock_check apart[] = {check_of(limiter, "k", 1), check_of(stranger, "k", 1)};
    penstock_decision decision = {.verdict = PENSTOCK_ALLOW};
    penstock_waiter *waiter;
    bool allowed[1] = {true};
    penstock_status statuses[] = {
        penstock_take(NULL, "k", 1, 1, &decision),
        penstock_peek(limiter, NULL, 1, 1, NULL),
        penstock_ban(limiter, "k", 1, 0, NULL),
        penstock_refund(limiter, "k", 1, 1, -2, NULL),
        penstock_decide(PENSTOCK_TAKE, NULL, 1, 0, NULL, NULL),
        penstock_decide(PENSTOCK_TAKE, apart, 0, 0, NULL, NULL),
        penstock_decide(PENSTOCK_TAKE, apart, 1, -2, NULL, NULL),
        penstock_decide((penstock_operation)99, apart, 1, 0, NULL, NULL),
        penstock_batch(PENSTOCK_TAKE, NULL, 1, NULL, NULL),
        penstock_wait(NULL, "k", 1, 1, 0, NULL, NULL),
        penstock_wait_until(NULL, 1, 0, NULL, NULL, NULL),
        penstock_waiter_start(NULL, 1, 0, NULL, NULL, &waiter),
        penstock_waiter_start(apart, 1, 0, NULL, NULL, NULL),
        penstock_waiter_step(NULL, NULL, NULL),
        penstock_set_limit(NULL, "1/s", NULL),
        penstock_set_limit(limiter, NULL, NULL),
        penstock_get_limit(limiter, NULL),
        penstock_clear(NULL),
        penstock_store_stats(NULL, NULL),
        penstock_duration_parse(NULL, NULL, NULL),
    };
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        assert_int_equal(statuses[i], PENSTOCK_INVALID);
    assert_int_equal(penstock_decide(PENSTOCK_TAKE, apart, 2, 0, NULL, NULL), PENSTOCK_MIXED_GROUP);
    assert_int_equal(decision.verdict, PENSTOCK_DENY);
    assert_false(penstock_allow(NULL, "k", 1) || penstock_allow(limiter, NULL, 1));
    assert_int_equal(penstock_allow_batch(limiter, &(penstock_key){NULL, 1}, 1, allowed), 0);
    assert_false(allowed[0]);
    assert_null(penstock_open(NULL, NULL, NULL));
    assert_null(penstock_store_open(NULL, NULL));
    assert_int_equal(passes(limiter, "k", 2), 1);
    penstock_close(NULL);
    penstock_close(limiter);
    penstock_close(stranger);
}

TEST(a_refund_revives_nothing_and_invents_nothing)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        penstock_decision decision;
        snprintf(limit, sizeof limit, "100/100s %s", algorithms[i]);
        penstock_limiter *limiter = open_limiter(NULL, NULL, limit);
        take(limiter, "k", 10);
        take(limiter, "idle", 10);
        now_ns = (i == PENSTOCK_TOKEN_BUCKET ? 50 : 250) * SECOND;
        assert_int_equal(take(limiter, "k", 100).verdict, PENSTOCK_ALLOW);
        assert_ok(penstock_refund(limiter, "k", 1, 10, 0, &decision));
        assert_int_equal(decision.remaining, 0);
        assert_ok(penstock_refund(limiter, "idle", 4, 1, PENSTOCK_LATEST, NULL));
        assert_ok(penstock_reset(limiter, "idle", 4, &decision));
        assert_int_equal(decision.flags, 0);
        penstock_close(limiter);
    }
}

TEST(waits_are_true_on_a_clock_that_was_set_back)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "1/s %s", algorithms[i]);
        penstock_limiter *limiter = open_limiter(NULL, NULL, limit);
        now_ns = 3700 * SECOND;
        assert_int_equal(passes(limiter, "k", 1), 1);
        now_ns = 102 * SECOND;
        penstock_decision refusal = take(limiter, "k", 1), waited;
        assert_int_equal(refusal.reset_ns, refusal.retry_after_ns);
        assert_int_equal(penstock_wait(limiter, "k", 1, 1, 0, NULL, &waited), PENSTOCK_TIMED_OUT);
        assert_int_equal(waited.retry_after_ns, refusal.retry_after_ns);
        now_ns += refusal.retry_after_ns - 1;
        assert_int_equal(passes(limiter, "k", 1), 0);
        now_ns++;
        assert_int_equal(passes(limiter, "k", 1), 1);
        penstock_close(limiter);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_older_time_does_not_refill_a_span_twice),
        cmocka_unit_test(a_huge_cost_does_not_wrap_round),
        cmocka_unit_test(debt_is_paid_off_and_not_forgiven),
        cmocka_unit_test(a_charge_that_does_not_fit_is_kept),
        cmocka_unit_test(a_new_count_keeps_what_was_used),
        cmocka_unit_test(a_slower_rate_applies_from_the_change),
        cmocka_unit_test(a_new_period_starts_afresh_but_a_ban_stays),
        cmocka_unit_test(two_plans_share_a_count),
        cmocka_unit_test(a_late_refund_is_not_credited_to_later_usage),
        cmocka_unit_test(keys_are_not_cut_at_a_nul),
        cmocka_unit_test(a_refused_user_does_not_drain_the_site),
        cmocka_unit_test(the_same_check_twice_adds_its_costs),
        cmocka_unit_test(bans_start_once_and_reset_lifts_them),
        cmocka_unit_test(a_limit_of_zero_passes_only_a_cost_of_zero),
        cmocka_unit_test(a_peek_into_the_future_leaves_no_mark),
        cmocka_unit_test(a_batch_decides_each_check_by_itself),
        cmocka_unit_test(clear_forgets_one_name),
        cmocka_unit_test(null_arguments_are_errors),
        cmocka_unit_test(a_refund_revives_nothing_and_invents_nothing),
        cmocka_unit_test(waits_are_true_on_a_clock_that_was_set_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
