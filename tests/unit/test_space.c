/* Who gets a store's space: kinds of state, names, and protected keys. */
#include <inttypes.h>

#include "files.h"

static const char *size = "4MiB"; /* or the program's argument */

/* Adds keys until one is evicted, and returns how many there were by then. */
static uint64_t fill_with_keys(penstock_limiter *limiter)
{
    uint64_t evictions = stats_of(limiter).evictions, key = 0;
    while (key % 100 || stats_of(limiter).evictions == evictions) {
        assert_true(penstock_allow(limiter, &key, sizeof key));
        key++;
    }
    return key;
}

/* Adds logs of 100 uses until an entry is merged, and returns how many there were by then. */
static uint64_t fill_with_logs(penstock_limiter *limiter)
{
    uint64_t merges = stats_of(limiter).merges, key = 0;
    for (; stats_of(limiter).merges == merges; key++)
        for (int i = 0; i < 100; i++, now_ns++)
            assert_true(penstock_allow(limiter, &key, sizeof key));
    return key;
}

static uint64_t fresh_capacity(const char *limit, uint64_t (*fill)(penstock_limiter *))
{
    penstock_store *store = open_store(size);
    penstock_limiter *limiter = open_limiter(store, NULL, limit);
    uint64_t capacity = fill(limiter);
    penstock_close(limiter);
    penstock_store_close(store);
    return capacity;
}

static void assert_near_fresh(const char *what, uint64_t capacity, uint64_t fresh)
{
    printf("%" PRIu64 " %s fit, and %" PRIu64 " in a fresh table.\n", capacity, what, fresh);
    assert_true(capacity >= fresh * 8 / 10);
}

TEST(keys_and_logs_take_turns_at_the_whole_table_and_live_state_stays)
{
    uint64_t keys = fresh_capacity("1/h", fill_with_keys);
    uint64_t logs = fresh_capacity("100/min sliding-log", fill_with_logs);
    penstock_store *store = open_store(size);
    /* Under one name, so that time passes for all three. */
    penstock_limiter *plain = open_limiter(store, "name", "1/h");
    penstock_limiter *log = open_limiter(store, "name", "100/min sliding-log");
    penstock_limiter *lasting = open_limiter(store, "name", "30/366d sliding-log");
    int64_t first_ns[3];
    assert_ok(penstock_ban(lasting, "banned", 6, 100 * DAY_NS, NULL));
    for (int day = 0; day < 3; day++) {
        assert_near_fresh("logs", fill_with_logs(log), logs);
        now_ns += DAY_NS;
        /* Its chunks are among the last that were handed out, so they have to move. */
        first_ns[day] = now_ns;
        for (int i = 0; i < 30; i++, now_ns++)
            assert_int_equal(passes(lasting, (char[]){(char)('a' + day), 0}, 1), 1);
        assert_int_equal(passes(lasting, (char[]){(char)('a' + day), 0}, 1), 0);
        assert_near_fresh("keys", fill_with_keys(plain), keys);
        now_ns += DAY_NS;
    }
    assert_int_equal(passes(lasting, "banned", 1), 0);
    for (int day = 0; day < 3; day++) {
        char key[] = {(char)('a' + day), 0};
        assert_int_equal(peek(lasting, key, 1).remaining, 0);
        assert_int_equal(now_ns + peek(lasting, key, 30).retry_after_ns,
                         first_ns[day] + 29 + 366 * DAY_NS);
    }
    penstock_close(plain);
    penstock_close(log);
    penstock_close(lasting);
    penstock_store_close(store);
}

/* Takes from each key, and returns how many passed. */
static uint64_t take_all(penstock_limiter *limiter, uint64_t first, uint64_t count, uint64_t cost,
                         uint32_t flags)
{
    uint64_t passed = 0;
    for (uint64_t key = first; key < first + count; key++) {
        penstock_check check = {limiter, &key, sizeof key, cost, .flags = flags};
        penstock_decision decision;
        assert_ok(penstock_decide(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, &decision, NULL));
        passed += decision.verdict == PENSTOCK_ALLOW;
    }
    return passed;
}

TEST(a_flood_gives_no_customer_a_fresh_month)
{
    penstock_store *store = open_store("4MiB");
    penstock_limiter *quota = open_limiter(store, "quota", "1000/month"),
                     *site = open_limiter(store, "site", "10/h");
    assert_int_equal(take_all(quota, 0, 80000, 990, PENSTOCK_CHECK_PROTECTED), 80000);
    assert_int_equal(take_all(site, 0, 600000, 1, 0), 600000);
    assert_int_equal(take_all(quota, 80000, 5000, 990, PENSTOCK_CHECK_PROTECTED), 5000);
    assert_int_equal(take_all(quota, 0, 85000, 11, 0), 0);
    assert_in_range(stats_of(site).used_bytes, 3 << 20, 4 << 20);
    assert_sound(table_in(store));
    penstock_close(quota);
    penstock_close(site);
    penstock_store_close(store);
}

TEST(a_name_within_its_share_loses_nothing_and_counts_its_newcomers)
{
    static const char *const floods[] = {"1/h", "9/h sliding-log", "1/h ban 1h",
                                         "9 concurrent lease 1h"};
    for (size_t i = 0; i < COUNT_OF(floods); i++) {
        penstock_store *store = open_store("1MiB");
        penstock_limiter *quiet = open_limiter(store, "quiet", "1/h"),
                         *flooded = open_limiter(store, "flooded", floods[i]);
        for (uint64_t round = 0; round < 20; round++) {
            for (int again = 0; again < 2; again++, now_ns++)
                take_all(flooded, round * 10000, 10000, 1, 0);
            assert_int_equal(take_all(quiet, round * 400, 400, 1, 0), 400);
        }
        assert_int_equal(take_all(quiet, 0, 8000, 1, 0), 0);
        assert_sound(table_in(store));
        penstock_close(quiet);
        penstock_close(flooded);
        penstock_store_close(store);
    }
}

TEST(protected_keys_meet_a_set_ceiling_until_it_is_raised)
{
    penstock_error error;
    penstock_store *store = open_store("1MiB");
    penstock_limiter *quota = open_limiter(store, "quota", "1/month"),
                     *site = open_limiter(store, "site", "1/h");
    uint64_t admitted = take_all(quota, 0, 50000, 1, PENSTOCK_CHECK_PROTECTED);
    assert_in_range(admitted, 20000, 40000);
    assert_int_equal(penstock_store_health(store, &error), PENSTOCK_FULL);
    assert_contains(error.message, "new keys are refused; give it a larger size than 1024KiB");
    assert_int_equal(take_all(site, 0, 50000, 1, 0), 50000);

    assert_ok(penstock_store_set_size(store, 4 << 20, NULL));
    assert_int_equal(take_all(quota, 0, 50000, 1, PENSTOCK_CHECK_PROTECTED), 50000 - admitted);

    /* A ceiling below what is in use drops nothing. */
    uint64_t used_bytes = stats_of(site).used_bytes;
    assert_ok(penstock_store_set_size(store, 256 << 10, NULL));
    take_all(site, 50000, 100000, 1, 0);
    assert_int_equal(take_all(quota, 0, 50000, 1, PENSTOCK_CHECK_PROTECTED), 0);
    assert_in_range(stats_of(site).used_bytes, 1, used_bytes);
    penstock_close(quota);
    penstock_close(site);
    penstock_store_close(store);
}

TEST(under_a_lowered_ceiling_a_name_gives_up_only_what_another_needs)
{
    penstock_store *store = open_store("4MiB");
    penstock_limiter *large = open_limiter(store, "large", "1/h"),
                     *log = open_limiter(store, "log", "50/h sliding-log");
    assert_int_equal(take_all(large, 0, 80000, 1, 0), 80000);
    uint64_t used_bytes = stats_of(large).used_bytes;
    assert_ok(penstock_store_set_size(store, 256 << 10, NULL));
    for (int round = 0; round < 50; round++, now_ns++)
        assert_int_equal(take_all(log, 0, 20, 1, 0), 20);
    assert_in_range(stats_of(large).evictions, 0, 4000); /* a page of keys for each log */
    assert_int_equal(stats_of(large).merges, 0);
    assert_in_range(stats_of(large).used_bytes, 1, used_bytes);
    penstock_close(large);
    penstock_close(log);
    penstock_store_close(store);
}

TEST(protected_keys_pass_the_default_ceiling)
{
    if (SANITIZED)
        skip();
    penstock_store *store = open_store("64MiB");
    assert_ok(penstock_store_set_size(store, 0, NULL));
    penstock_limiter *quota = open_limiter(store, "quota", "1/month");
    assert_int_equal(take_all(quota, 0, 2700000, 1, PENSTOCK_CHECK_PROTECTED), 2700000);
    assert_true(stats_of(quota).used_bytes > 64 << 20);
    assert_int_equal(stats_of(quota).keys, 2700000);
    assert_sound(table_in(store));
    penstock_close(quota);
    penstock_store_close(store);
}

TEST(a_store_that_another_process_shares_gets_the_space_of_its_logs_back)
{
    new_path();
    penstock_store *store = try_file("?size=4MiB", NULL);
    pid_t child = start_child();
    if (!child && penstock_store_health(store, NULL) == PENSTOCK_OK)
        raise(SIGSTOP);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    penstock_limiter *log = open_limiter(store, "log", "100/min sliding-log"),
                     *quota = open_limiter(store, "quota", "1/month");
    fill_with_logs(log);
    now_ns += 120 * SECOND;
    take(log, "", 1);
    assert_int_equal(take_all(quota, 0, 60000, 1, 0), 60000);
    assert_int_equal(take_all(quota, 0, 60000, 1, 0), 0);
    kill_child(child);
    penstock_close(log);
    penstock_close(quota);
    penstock_store_close(store);
}

TEST(a_stripe_that_was_busy_during_a_search_still_gives_its_idle_pages)
{
    penstock_store *store = open_store("2MiB");
    struct table *table = table_in(store);
    penstock_limiter *old = open_limiter(store, "old", "100000/d sliding-log"),
                     *plain = open_limiter(store, "plain", "1/d");
    for (int i = 0; i < 100000; i++, now_ns++)
        assert_true(penstock_allow(old, NULL, 0));
    assert_ok(penstock_clear(old));

    uint32_t busy = stripe_for(table, limiter_hash(old, NULL, 0));
    assert_true(lock_try(table, &table->stripes[busy].lock));
    for (uint64_t key = 0; key < 10000; key++)
        if (stripe_for(table, limiter_hash(plain, &key, sizeof key)) != busy)
            assert_true(penstock_allow(plain, &key, sizeof key));
    lock_release(table, &table->stripes[busy].lock);

    take_all(plain, 0, 40000, 1, 0);
    assert_int_equal(take_all(plain, 0, 40000, 1, 0), 0);
    penstock_close(old);
    penstock_close(plain);
    penstock_store_close(store);
}

int main(int argc, char **argv)
{
    size = argc > 1 ? argv[1] : size;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_and_logs_take_turns_at_the_whole_table_and_live_state_stays),
        cmocka_unit_test(a_flood_gives_no_customer_a_fresh_month),
        cmocka_unit_test(a_name_within_its_share_loses_nothing_and_counts_its_newcomers),
        cmocka_unit_test(protected_keys_meet_a_set_ceiling_until_it_is_raised),
        cmocka_unit_test(under_a_lowered_ceiling_a_name_gives_up_only_what_another_needs),
        cmocka_unit_test(protected_keys_pass_the_default_ceiling),
        cmocka_unit_test(a_store_that_another_process_shares_gets_the_space_of_its_logs_back),
        cmocka_unit_test(a_stripe_that_was_busy_during_a_search_still_gives_its_idle_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
