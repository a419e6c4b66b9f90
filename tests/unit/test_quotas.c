/* Calendar periods and caps, on whichever store the environment names. */
#include <unistd.h>

#include "support.h"

#define JANUARY_2025 (INT64_C(1735689600) * SECOND)
#define HOUR (3600 * SECOND)

TEST(each_spelling_has_its_canonical_text)
{
    static const char *const pairs[][2] = {
        {"1000 per month", "1000/month"},
        {"1000/1Month fixed-window from 1 tz UTC", "1000/month"},
        {"1000/month tz Asia/Seoul from 15", "1000/month from 15 tz Asia/Seoul"},
        {"500/24h fixed-window tz Europe/Berlin", "500/day fixed-window tz Europe/Berlin"},
        {"500/day fixed-window tz utc", "500/d fixed-window"},
        {"100/w fixed-window", "100/week fixed-window"},
        {"100/7d fixed-window", "100/7d fixed-window"},
        {"100/2weeks ban 1week", "100/14d ban 7d"},
        {"5/years ban 1h", "5/year ban 1h"},
        {"3 concurrent lease 60s", "3 concurrent"},
        {"3 requests Concurrent lease 600s", "3 concurrent lease 10min"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        penstock_limit limit;
        assert_ok(penstock_limit_parse(pairs[i][0], &limit, NULL));
        assert_string_equal(penstock_limit_format(&limit, text), pairs[i][1]);
    }
}

TEST(a_wrong_quota_is_refused_with_its_cause)
{
    static const char *const pairs[][2] = {
        {"5/month sliding-log", "write 30d"},
        {"5/year token-bucket", "write 365d"},
        {"5/2months", "write 30d"},
        {"5/month burst 9", "only a token bucket has a burst"},
        {"5/2weeks fixed-window", "only a single week"},
        {"5/s ban 1month", "write 30d"},
        {"5/month from 0", "from 1 to 31"},
        {"5/month from 32", "from 1 to 31"},
        {"5/year from 3", "only with a month"},
        {"5/day tz Europe/Berlin", "tz goes with a fixed window"},
        {"5/7d fixed-window tz UTC", "tz goes with a fixed window"},
        {"5/month tz", "tz needs a zone"},
        {"5/month tz Mars/Olympus", "\"Mars/Olympus\" is not in"},
        {"5/month tz Europe", "\"Europe\" is not in"},
        {"5/month tz ../zoneinfo/UTC", "is not in"},
        {"5/month tz /etc/localtime", "is not in"},
        {"5/s concurrent", "a cap has no period"},
        {"5 concurrent ban 1h", "only lease"},
        {"5 concurrent lease", "the lease is missing"},
        {"0.5 concurrent", "not a whole number"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        penstock_error error;
        assert_int_equal(penstock_limit_parse(pairs[i][0], &(penstock_limit){0}, &error),
                         PENSTOCK_INVALID);
        assert_contains(error.message, pairs[i][1]);
    }
}

TEST(a_new_day_or_zone_keeps_the_use_and_applies_from_the_next_window)
{
    penstock_limiter *month = open_limiter(NULL, "q", "2/month");
    penstock_limiter *thirty = open_limiter(penstock_get_store(month), "q", "2/30d fixed-window");
    now_ns = JANUARY_2025 + 9 * DAY_NS;
    assert_int_equal(passes(month, "k", 3), 2);
    assert_int_equal(peek(thirty, "k", 1).remaining, 2);
    assert_ok(penstock_set_limit(month, "3/month from 15 tz Asia/Seoul", NULL));
    now_ns += 10 * DAY_NS;
    assert_int_equal(passes(month, "k", 3), 1);
    assert_int_equal(peek(month, "k", 1).retry_after_ns, 12 * DAY_NS);
    now_ns += 12 * DAY_NS;
    assert_int_equal(take(month, "k", 1).reset_ns, 14 * DAY_NS - 9 * HOUR);

    penstock_check check = check_of(month, "other", 1);
    penstock_decision decision;
    check.billing_day = 31;
    assert_ok(penstock_decide(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, &decision, NULL));
    assert_int_equal(decision.reset_ns, 27 * DAY_NS - 9 * HOUR);
    check.billing_day = 32;
    assert_int_equal(penstock_decide(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, NULL, NULL),
                     PENSTOCK_INVALID);

    assert_ok(penstock_set_limit(month, "1/day fixed-window tz Europe/Berlin", NULL));
    assert_int_equal(passes(month, "k", 2), 1);
    assert_ok(penstock_set_limit(month, "1/d fixed-window", NULL));
    assert_int_equal(take(month, "k", 1).retry_after_ns, 23 * HOUR);
    penstock_close(month);
    penstock_close(thirty);
}

TEST(a_lease_frees_only_its_own_slot_and_only_once)
{
    penstock_limiter *cap = open_limiter(NULL, NULL, "2 concurrent");
    penstock_decision decision;
    uint64_t first = take(cap, "k", 9).lease, second = take(cap, "k", 1).lease;
    assert_true(first && second && first != second);
    decision = take(cap, "k", 1);
    assert_true(decision.verdict == PENSTOCK_DENY && !decision.lease);
    assert_int_equal(decision.retry_after_ns, SECOND);

    assert_ok(penstock_release(cap, "other", 5, first, NULL));
    assert_ok(penstock_release(cap, "k", 1, 0, NULL));
    assert_ok(penstock_release(cap, "k", 1, first | UINT64_C(1) << 60, NULL));
    assert_int_equal(peek(cap, "k", 1).remaining, 0);
    assert_ok(penstock_release(cap, "k", 1, first, &decision));
    assert_int_equal(decision.flags, PENSTOCK_FLAG_FOUND);
    assert_true(take(cap, "k", 1).lease);
    assert_ok(penstock_release(cap, "k", 1, first, &decision));
    assert_int_equal(decision.flags + decision.remaining, 0);

    now_ns = 60 * SECOND - tick_ns();
    assert_ok(penstock_renew(cap, "k", 1, second, NULL));
    now_ns = 60 * SECOND;
    assert_int_equal(peek(cap, "k", 1).remaining, 1);
    now_ns = 120 * SECOND;
    assert_int_equal(penstock_renew(cap, "k", 1, second, &decision), PENSTOCK_EXPIRED);
    assert_int_equal(decision.status, PENSTOCK_EXPIRED);
    penstock_close(cap);
}

TEST(calls_that_cannot_hand_back_a_lease_reject_a_cap)
{
    penstock_limiter *cap = open_on_real_clock(NULL, NULL, "2 concurrent");
    penstock_check check = check_of(cap, "k", 1);
    bool allowed;
    assert_false(penstock_allow(cap, "k", 1));
    assert_int_equal(penstock_allow_batch(cap, &(penstock_key){"k", 1}, 1, &allowed), 0);
    assert_int_equal(penstock_take(cap, "k", 1, 1, NULL), PENSTOCK_INVALID);
    assert_int_equal(penstock_wait(cap, "k", 1, 1, 0, NULL, NULL), PENSTOCK_INVALID);
    assert_int_equal(penstock_batch(PENSTOCK_TAKE, &check, 1, NULL, NULL), PENSTOCK_INVALID);
    assert_int_equal(penstock_post(PENSTOCK_TAKE, &check, 1), PENSTOCK_INVALID);
    assert_int_equal(penstock_charge(cap, "k", 1, 1, NULL), PENSTOCK_INVALID);
    assert_int_equal(penstock_refund(cap, "k", 1, 1, PENSTOCK_LATEST, NULL), PENSTOCK_INVALID);
    assert_int_equal(penstock_set_limit(cap, "2/s", NULL), PENSTOCK_INVALID);
    assert_int_equal(peek(cap, "k", 1).remaining, 2);
    penstock_close(cap);
}

/* Returns once the store has answered. */
static penstock_status step(penstock_waiter *waiter, penstock_decision *decision)
{
    penstock_status status;
    while ((status = penstock_waiter_step(waiter, decision, NULL)) == PENSTOCK_PENDING &&
           decision->status == PENSTOCK_PENDING)
        usleep(100);
    return status;
}

static void ignore_wake(__attribute__((unused)) void *context)
{
}

TEST(a_waiter_looks_for_a_lease_every_20_ms_until_its_deadline)
{
    penstock_limiter *cap = open_limiter(NULL, NULL, "1 concurrent");
    penstock_check check = check_of(cap, "k", 1);
    penstock_waiter *first, *second;
    penstock_decision decision;
    check.lease = take(cap, "k", 1).lease;
    assert_ok(penstock_waiter_start(&check, 1, 500 * MS, ignore_wake, NULL, &first));
    assert_ok(penstock_waiter_start(&check, 1, 500 * MS, ignore_wake, NULL, &second));
    assert_int_equal(step(first, &decision), PENSTOCK_PENDING);
    assert_int_equal(step(second, &decision), PENSTOCK_PENDING);
    assert_int_equal(penstock_waiter_due(first), 20 * MS);
    assert_ok(penstock_post(PENSTOCK_RELEASE, &check, 1));
    assert_int_equal(step(second, &decision), PENSTOCK_PENDING);
    assert_ok(step(first, &decision));
    assert_true(decision.lease);
    now_ns = 499 * MS;
    assert_int_equal(step(second, &decision), PENSTOCK_PENDING);
    now_ns = penstock_waiter_due(second);
    assert_int_equal(now_ns, 500 * MS);
    assert_int_equal(step(second, &decision), PENSTOCK_TIMED_OUT);
    penstock_waiter_free(first);
    penstock_waiter_free(second);
    penstock_close(cap);
}

static uint64_t lease_for(penstock_limiter *cap, uint64_t key)
{
    penstock_decision decision;
    assert_ok(penstock_take(cap, &key, sizeof key, 1, &decision));
    return decision.lease;
}

TEST(leases_have_a_share_of_the_table_and_get_it_back)
{
    if (getenv("TEST_IN_REDIS"))
        skip();
    penstock_store *store = open_store("4MiB");
    penstock_limiter *cap = open_limiter(store, "cap", "1000000 concurrent");
    penstock_limiter *rate = open_limiter(store, "rate", "1/h");
    for (uint64_t keys = 1; keys <= 100000; keys *= 100000, now_ns += 60 * SECOND) {
        uint64_t held = 0;
        while (lease_for(cap, held % keys))
            held++;
        /* A quarter of the table, at 128 bytes for seven leases of one key, or for five keys. */
        uint64_t quarter = (UINT64_C(1) << 20) / 128 * (keys == 1 ? 7 : 5);
        assert_in_range(held, quarter * 3 / 4, quarter);

        penstock_check group[] = {check_of(rate, "k", 1), check_of(cap, "new", 1)};
        penstock_decision decision;
        assert_ok(penstock_decide(PENSTOCK_TAKE, group, 2, PENSTOCK_NOW, &decision, NULL));
        assert_true(decision.verdict == PENSTOCK_DENY && decision.retry_after_ns == SECOND);
        assert_int_equal(peek(rate, "k", 1).remaining, 1);
        assert_int_equal(passes(rate, keys == 1 ? "a" : "b", 2), 1);
    }
    penstock_error error;
    assert_int_equal(stats_of(cap).declined_leases, 4);
    assert_int_equal(penstock_store_health(store, &error), PENSTOCK_FULL);
    assert_contains(error.message, "leases have their whole share");
    assert_true(lease_for(cap, 999999));
    penstock_close(cap);
    penstock_close(rate);
    penstock_store_close(store);
}

TEST(a_flood_of_keys_and_logs_evicts_no_lease_and_refuses_none)
{
    if (getenv("TEST_IN_REDIS"))
        skip();
    penstock_store *store = open_store("256KiB");
    penstock_limiter *cap = open_limiter(store, "cap", "20 concurrent");
    penstock_limiter *log = open_limiter(store, "log", "100/h sliding-log");
    uint64_t leases[20];
    for (size_t i = 0; i < COUNT_OF(leases); i++) {
        for (uint64_t call = 0; call < 4000; call++, now_ns++)
            penstock_allow(log, &(uint64_t){i * 4000 + call / 3}, 8);
        leases[i] = take(cap, "k", 1).lease;
    }
    assert_true(stats_of(cap).evictions && stats_of(cap).merges);
    assert_int_equal(take(cap, "k", 1).verdict, PENSTOCK_DENY);
    for (size_t i = 0; i < COUNT_OF(leases); i++)
        assert_ok(penstock_renew(cap, "k", 1, leases[i], NULL));
    penstock_close(cap);
    penstock_close(log);
    penstock_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_has_its_canonical_text),
        cmocka_unit_test(a_wrong_quota_is_refused_with_its_cause),
        cmocka_unit_test(a_new_day_or_zone_keeps_the_use_and_applies_from_the_next_window),
        cmocka_unit_test(a_lease_frees_only_its_own_slot_and_only_once),
        cmocka_unit_test(calls_that_cannot_hand_back_a_lease_reject_a_cap),
        cmocka_unit_test(a_waiter_looks_for_a_lease_every_20_ms_until_its_deadline),
        cmocka_unit_test(leases_have_a_share_of_the_table_and_get_it_back),
        cmocka_unit_test(a_flood_of_keys_and_logs_evicts_no_lease_and_refuses_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
