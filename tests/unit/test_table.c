/* The table: growing, reclaiming, evicting, and its short cuts. */
#include "files.h"

static void flood(penstock_limiter *limiter, uint64_t first, uint64_t count, unsigned tries)
{
    for (uint64_t key = first; key < first + count; key++) {
        assert_true(penstock_allow(limiter, &key, sizeof key));
        for (unsigned i = 1; i < tries; i++)
            penstock_allow(limiter, &key, sizeof key);
    }
}

/* How many of the keys have not been forgotten. */
static uint64_t count_known(penstock_limiter *limiter, uint64_t first, uint64_t count)
{
    uint64_t known = 0;
    for (uint64_t key = first; key < first + count; key++) {
        penstock_decision decision;
        assert_ok(penstock_peek(limiter, &key, sizeof key, 0, &decision));
        known += decision.reset_ns > 0;
    }
    return known;
}

static uint64_t resident_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strtoull(strchr(line, ' '), NULL, 10) * (uint64_t)getpagesize();
}

static penstock_limiter *open_sized(const char *size, const char *limit)
{
    penstock_store *store = open_store(size);
    penstock_limiter *limiter = open_limiter(store, NULL, limit);
    penstock_store_close(store);
    return limiter;
}

TEST(the_default_size_holds_one_and_a_half_million_keys)
{
    penstock_limiter *limiter = open_sized("64MiB", "1/h");
    flood(limiter, 0, 10, 1);
    assert_in_range(stats_of(limiter).used_bytes, 1, (10 + 2) * PAGE_BYTES); /* 2 for the records */
    flood(limiter, 10, 1500000 - 10, 1);
    assert_int_equal(stats_of(limiter).keys, 1500000);
    assert_int_equal(stats_of(limiter).evictions, 0);
    assert_in_range(stats_of(limiter).used_bytes, 1, 1500000 * 34);
    assert_int_equal(count_known(limiter, 0, 100000), 100000);
    penstock_close(limiter);
}

TEST(expired_keys_are_reclaimed_before_the_table_grows)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "3/s %s", algorithms[i]);
        penstock_limiter *limiter = open_sized("4MiB", limit);
        for (uint64_t key = 0; key < 100000; key++) {
            flood(limiter, key, 1, 1);
            now_ns += MS;
            flood(limiter, key, 1, 1);
        }
        penstock_stats stats = stats_of(limiter);
        assert_in_range(stats.used_bytes, 1, 400 << 10);
        assert_int_equal(stats.evictions + stats.merges, 0);
        penstock_close(limiter);
    }
}

TEST(a_flood_frees_no_offender_and_locks_out_no_newcomer)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "1/h %s", algorithms[i]);
        penstock_limiter *limiter = open_sized("256KiB", limit);
        assert_int_equal(passes(limiter, "offender", 2), 1);
        assert_ok(penstock_ban(limiter, "banned", 6, DAY_NS, NULL));
        now_ns = SECOND;
        flood(limiter, 0, UINT64_C(100) * 6400, 1);
        assert_in_range(stats_of(limiter).keys, 1, 6400);
        assert_int_equal(stats_of(limiter).keys + stats_of(limiter).evictions, 100 * 6400 + 2);
        assert_int_equal(passes(limiter, "offender", 1) + passes(limiter, "banned", 1), 0);
        assert_int_equal(passes(limiter, "newcomer", 100), 1);
        penstock_close(limiter);
    }
}

TEST(the_key_that_has_used_least_is_evicted)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "10/h %s", algorithms[i]);
        penstock_limiter *limiter = open_sized("256KiB", limit);
        flood(limiter, 0, 300, 5);
        flood(limiter, 1000, 100000, 1);
        assert_int_equal(count_known(limiter, 0, 300), 300);
        penstock_close(limiter);
    }
}

TEST(a_flood_does_not_crowd_out_another_limiter)
{
    for (unsigned tries = 1; tries <= 2; tries++) {
        penstock_store *store = open_store("1MiB");
        penstock_limiter *quiet = open_limiter(store, "quiet", "1000/h");
        penstock_limiter *flooded = open_limiter(store, "flooded", "1/h");
        flood(quiet, 0, 500, 1);
        flood(flooded, 0, 300000, tries);
        assert_int_equal(count_known(quiet, 0, 500), 500);
        flood(quiet, 500, 500, 1);
        assert_int_equal(count_known(quiet, 0, 1000), 1000);
        penstock_close(quiet);
        penstock_close(flooded);
        penstock_store_close(store);
    }
}

TEST(ten_million_keys_stay_within_the_size)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *limiter = open_on_real_clock(store, NULL, "1/h");
    uint64_t before = resident_bytes();
    flood(limiter, 0, SANITIZED ? 500000 : 10000000, 1);
    assert_in_range(stats_of(limiter).used_bytes, 1, 1 << 20);
    if (!SANITIZED)
        assert_in_range(resident_bytes() - before, 0, (1 << 20) + (256 << 10));
    penstock_close(limiter);
    penstock_store_close(store);
}

TEST(bans_that_fill_their_share_leave_room_for_usage)
{
    penstock_limiter *limiter = open_sized("256KiB", "5/h sliding-log");
    uint64_t banned = 0;
    for (uint64_t key = 0; key < 200000; key++) {
        penstock_status status = penstock_ban(limiter, &key, sizeof key, DAY_NS, NULL);
        assert_true(status == PENSTOCK_OK || status == PENSTOCK_FULL);
        banned += status == PENSTOCK_OK;
    }
    assert_int_equal(stats_of(limiter).evictions, 0);
    assert_int_equal(stats_of(limiter).keys, banned);
    assert_int_equal(passes(limiter, "a", 9) + passes(limiter, "b", 9), 10);
    flood(limiter, 1 << 20, 20000, 1);
    assert_int_equal(count_known(limiter, 0, 200000), banned);
    penstock_close(limiter);
}

TEST(a_log_that_cannot_grow_errs_toward_refusing)
{
    penstock_limiter *limiter = open_sized("256KiB", "50000/min sliding-log");
    for (int i = 0; i < 50000; i++, now_ns += MS)
        assert_int_equal(passes(limiter, "k", 1), 1);
    assert_true(stats_of(limiter).merges > 0);
    assert_int_equal(passes(limiter, "k", 1), 0);
    for (int64_t expired = 1; expired <= 50000; expired += 999) {
        now_ns = 60 * SECOND + (expired - 1) * MS;
        assert_in_range(peek(limiter, "k", 1).remaining, min_i64(expired, 1000), expired);
    }
    now_ns = 110 * SECOND;
    assert_int_equal(peek(limiter, "k", 1).remaining, 50000);
    penstock_close(limiter);
}

TEST(one_log_can_have_the_chunks_that_others_are_done_with)
{
    penstock_limiter *limiter = open_sized("1MiB", "30000/min sliding-log");
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < 30000; i++, now_ns += MS)
            assert_true(penstock_allow(limiter, &round, sizeof round));
        assert_ok(penstock_reset(limiter, &round, sizeof round, NULL));
    }
    assert_int_equal(stats_of(limiter).merges, 0);
    penstock_close(limiter);
}

TEST(records_of_limits_without_keys_are_used_again)
{
    penstock_store *store = open_store("256KiB");
    penstock_limiter *busy = open_limiter(store, "busy", "2/h");
    penstock_limiter *idle = open_limiter(store, "idle", "2/h");
    assert_int_equal(passes(busy, "k", 1), 1);
    char name[16];
    for (int i = 0; i < 500; i++) {
        snprintf(name, sizeof name, "%d", i);
        penstock_close(open_limiter(store, name, "1/s"));
    }
    assert_int_equal(passes(busy, "k", 5), 1);
    assert_int_equal(passes(idle, "k", 5), 2);

    penstock_error error;
    penstock_limiter *limiter;
    int opened = 0;
    while ((limiter =
                penstock_open("1/h", &(penstock_options){.store = store, .name = name}, &error))) {
        assert_int_equal(passes(limiter, "k", 2), 1);
        penstock_close(limiter);
        snprintf(name, sizeof name, "live %d", ++opened);
    }
    assert_int_equal(opened, 62);
    assert_contains(error.message, "64 limits");
    assert_int_equal(passes(busy, "k", 5), 0);
    penstock_close(busy);
    penstock_close(idle);
    penstock_store_close(store);
}

TEST(one_names_time_does_not_expire_anothers_keys)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *live = open_on_real_clock(store, "live", "1/h");
    penstock_limiter *past = open_limiter(store, "past", "1/h");
    flood(past, 0, 1000, 1);
    flood(live, 0, 5000, 1);
    assert_int_equal(count_known(past, 0, 1000), 1000);
    now_ns = INT64_MAX;
    flood(past, 1000, 5000, 1);
    assert_int_equal(count_known(live, 0, 5000), 5000);
    assert_int_equal(passes(past, "k", 2), 1);
    penstock_close(live);
    penstock_close(past);
    penstock_store_close(store);
}

/* Stops the store's clock at `time_ns`, which lies ahead of the real one. */
static void freeze(penstock_limiter *limiter, int64_t time_ns)
{
    struct table *table = table_under(limiter);
    for (uint32_t i = 0; i < table->stripe_count; i++)
        table->stripes[i].clock_ns = (uint64_t)time_ns;
}

static void compare_fast_paths(const char *limit, uint64_t seed)
{
    penstock_limiter *fast = open_on_real_clock(NULL, NULL, limit);
    penstock_limiter *plain = open_limiter(NULL, NULL, limit);
    now_ns = 4102444800 * SECOND;
    for (int step = 0; step < 2000; step++) {
        static const char *const names[] = {"", "a", "b"};
        penstock_key keys[40];
        bool allowed[40];
        size_t count = step % 50 ? 1 : COUNT_OF(keys);
        for (size_t i = 0; i < count; i++) {
            keys[i].bytes = names[random_below(&seed, 3)];
            keys[i].size = strlen(keys[i].bytes);
        }
        freeze(fast, now_ns);
        if (count == 1)
            allowed[0] = penstock_allow(fast, keys[0].bytes, keys[0].size);
        else
            penstock_allow_batch(fast, keys, count, allowed);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(allowed[i], take(plain, keys[i].bytes, 1).verdict == PENSTOCK_ALLOW);
        penstock_decision got = peek(fast, keys[0].bytes, 1),
                          wanted = peek(plain, keys[0].bytes, 1);
        assert_memory_equal(&got.remaining, &wanted.remaining, 5 * sizeof(int64_t));
        if (step % 4 == 0)
            now_ns += max_i64(got.next_ns - (int64_t)random_below(&seed, 2), 0);
        else
            now_ns += (int64_t)random_below(&seed, step % 97 ? 100 * MS : 9 * SECOND);
    }
    penstock_close(fast);
    penstock_close(plain);
}

TEST(the_fast_paths_decide_as_the_general_path_does)
{
    static const char *const limits[] = {
        "7/3s burst 4",     "3/s burst 1",       "5000000007/s burst 3",
        "7/3s ban 2s",      "7/3s fixed-window", "7/3s sliding-counter",
        "7/3s sliding-log", "30/3s sliding-log", "1/s sliding-log",
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        compare_fast_paths(limits[i], i);
}

TEST(the_state_without_a_key_is_found_again_after_it_moves_or_goes)
{
    penstock_store *store = open_store("4MiB");
    penstock_limiter *whole = open_on_real_clock(store, "whole", "1/d burst 300");
    penstock_limiter *others = open_on_real_clock(store, "others", "1/d");
    for (uint64_t first = 0; first < 80000; first += 40000) {
        unsigned passed = 0;
        for (uint64_t step = 0; step < 400; step++) {
            passed += penstock_allow(whole, NULL, 0);
            flood(others, first + step * 100, 100, 1);
        }
        assert_int_equal(passed, 300);
        assert_ok(penstock_reset(whole, NULL, 0, NULL));
    }
    assert_int_equal(count_known(others, 0, 80000), 80000);
    penstock_close(whole);
    penstock_close(others);
    penstock_store_close(store);
}

TEST(a_flood_of_bans_leaves_another_limiters_keys)
{
    penstock_store *store = open_store("256KiB");
    penstock_limiter *quiet = open_limiter(store, "quiet", "2/h");
    penstock_limiter *flooded = open_limiter(store, "flooded", "1/h ban 1h");
    flood(quiet, 0, 100, 1);
    for (uint64_t call = 0; call < 100000; call++)
        penstock_allow(flooded, &(uint64_t){call / 2}, sizeof call);
    assert_int_equal(count_known(quiet, 0, 100), 100);
    penstock_close(quiet);
    penstock_close(flooded);
    penstock_store_close(store);
}

TEST(a_group_of_bans_is_all_or_nothing)
{
    penstock_limiter *limiter = open_sized("256KiB", "1/h");
    for (uint64_t first = 0; first < 8000; first += 16) {
        uint64_t keys[16];
        penstock_check checks[16];
        for (size_t i = 0; i < 16; i++) {
            keys[i] = first + i;
            checks[i] = (penstock_check){
                .limiter = limiter, .key = &keys[i], .key_size = 8, .ban_ns = DAY_NS};
        }
        penstock_status status =
            penstock_decide(PENSTOCK_BAN, checks, 16, PENSTOCK_NOW, NULL, NULL);
        assert_int_equal(count_known(limiter, first, 16), status == PENSTOCK_OK ? 16 : 0);
    }
    assert_in_range(stats_of(limiter).keys, 16, 8000 - 16);
    penstock_close(limiter);
}

TEST(a_take_that_is_rounded_up_for_lack_of_space_still_passes)
{
    penstock_limiter *limiter = open_sized("256KiB", "1000000000/min sliding-counter");
    for (; now_ns < 100 * SECOND; now_ns += 70 * SECOND) {
        for (unsigned key = 0; key < 4000; key++) {
            penstock_decision asked, taken;
            assert_ok(penstock_peek(limiter, &key, sizeof key, 10000000, &asked));
            assert_ok(penstock_take(limiter, &key, sizeof key, 10000000, &taken));
            assert_int_equal(taken.verdict, asked.verdict);
        }
    }
    assert_true(stats_of(limiter).merges > 0);
    penstock_close(limiter);
}

TEST(open_limiters_keep_their_records)
{
    penstock_store *store = open_store("256KiB");
    penstock_limiter *limiters[65];
    for (size_t i = 0; i < COUNT_OF(limiters); i++)
        limiters[i] = penstock_open(
            "1/h", &(penstock_options){.store = store, .name = (char[]){(char)(i + 1), 0}}, NULL);
    assert_null(limiters[64]);
    for (size_t i = 0; i < 64; i++) {
        assert_int_equal(passes(limiters[i], "k", 2), 1);
        penstock_close(limiters[i]);
    }
    penstock_store_close(store);
}

static unsigned count_filter_matches(const struct table *table)
{
    uint64_t seed = 1;
    unsigned matches = 0;
    for (int i = 0; i < 10000; i++) {
        uint64_t hash = random_below(&seed, UINT64_MAX);
        matches += ban_filter_matches(table, hash);
    }
    return matches;
}

TEST(the_fast_path_refuses_just_the_banned_and_its_filter_forgets_old_bans)
{
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1000/s");
    int64_t start_ns = 4102444800 * SECOND;
    freeze(limiter, start_ns);
    for (uint64_t key = 0; key < 5000; key++)
        assert_ok(penstock_ban(limiter, &key, sizeof key, key < 300 ? DAY_NS : SECOND, NULL));
    for (uint64_t key = 0; key < 10000; key++)
        assert_int_equal(penstock_allow(limiter, &key, sizeof key), key >= 5000);
    assert_in_range(count_filter_matches(table_under(limiter)), 2000, 3500);
    freeze(limiter, start_ns + SECOND);
    for (uint64_t call = 0; call < 100000; call++)
        assert_int_equal(penstock_allow(limiter, &(uint64_t){call % 10000}, 8),
                         call % 10000 >= 300);
    assert_in_range(count_filter_matches(table_under(limiter)), 1, 300);
    penstock_close(limiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_size_holds_one_and_a_half_million_keys),
        cmocka_unit_test(expired_keys_are_reclaimed_before_the_table_grows),
        cmocka_unit_test(a_flood_frees_no_offender_and_locks_out_no_newcomer),
        cmocka_unit_test(the_key_that_has_used_least_is_evicted),
        cmocka_unit_test(a_flood_does_not_crowd_out_another_limiter),
        cmocka_unit_test(ten_million_keys_stay_within_the_size),
        cmocka_unit_test(bans_that_fill_their_share_leave_room_for_usage),
        cmocka_unit_test(a_log_that_cannot_grow_errs_toward_refusing),
        cmocka_unit_test(one_log_can_have_the_chunks_that_others_are_done_with),
        cmocka_unit_test(records_of_limits_without_keys_are_used_again),
        cmocka_unit_test(one_names_time_does_not_expire_anothers_keys),
        cmocka_unit_test(the_fast_paths_decide_as_the_general_path_does),
        cmocka_unit_test(the_state_without_a_key_is_found_again_after_it_moves_or_goes),
        cmocka_unit_test(a_flood_of_bans_leaves_another_limiters_keys),
        cmocka_unit_test(a_group_of_bans_is_all_or_nothing),
        cmocka_unit_test(a_take_that_is_rounded_up_for_lack_of_space_still_passes),
        cmocka_unit_test(open_limiters_keep_their_records),
        cmocka_unit_test(the_fast_path_refuses_just_the_banned_and_its_filter_forgets_old_bans),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
