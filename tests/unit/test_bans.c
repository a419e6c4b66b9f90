/* Floods of bans, and what a full table says of itself. */
#include <unistd.h>

#include "support.h"

/* Gives the stores seeded hash keys. Under one random key in thirty, two keys of a flood find only
 * bans in their slots, and so share a count. */
int getentropy(void *buffer, size_t length)
{
    static uint64_t seed = 1;
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)buffer)[i] = (unsigned char)random_below(&seed, 256);
    return 0;
}

/* Has each key use up a limit of `count`, and be refused once. Returns how many were banned. */
static uint64_t offend(penstock_limiter *limiter, uint64_t first, uint64_t keys, unsigned count)
{
    uint64_t banned = 0;
    for (uint64_t key = first; key < first + keys; key++, now_ns += 1000) {
        penstock_decision decision;
        for (unsigned i = 0; i < count; i++, now_ns++)
            assert_true(penstock_allow(limiter, &key, sizeof key));
        assert_ok(penstock_take(limiter, &key, sizeof key, 1, &decision));
        assert_int_equal(decision.verdict, PENSTOCK_DENY);
        banned += !!(decision.flags & PENSTOCK_FLAG_BAN_STARTED);
    }
    return banned;
}

static uint64_t count_passing(penstock_limiter *limiter, uint64_t first, uint64_t keys)
{
    uint64_t passed = 0;
    for (uint64_t key = first; key < first + keys; key++)
        passed += penstock_allow(limiter, &key, sizeof key);
    return passed;
}

static void assert_full(penstock_store *store, const char *effect)
{
    penstock_error error;
    assert_int_equal(penstock_store_health(store, &error), PENSTOCK_FULL);
    assert_contains(error.message, effect);
}

enum {
    SLOTS = 16 * 12 * 160, /* the most that 1 MiB has */
    FLOOD = 60000,
    NEWCOMER = 1 << 30,
};

TEST(a_flood_of_bans_locks_out_no_newcomer_and_frees_no_banned_key)
{
    static const char *const limits[] = {"5/min sliding-log ban 15min", "5/min ban 15min"};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        penstock_store *store = open_store("1MiB");
        penstock_limiter *site = open_limiter(store, "site", "100/min burst 20");
        penstock_limiter *login = open_limiter(store, "login", limits[i]);
        assert_int_equal(offend(login, 0, 1000, 5), 1000);
        assert_ok(penstock_store_health(store, NULL));

        uint64_t banned = offend(login, 1000, FLOOD, 5);
        assert_in_range(banned, SLOTS / 20, SLOTS * 3 / 10);
        assert_in_range(stats_of(login).declined_bans, FLOOD - banned - 2, FLOOD - banned);
        assert_full(store, "new ones do not start");
        assert_int_equal(count_passing(site, NEWCOMER, 5000), 5000);
        assert_int_equal(count_passing(login, NEWCOMER, 5000), 5000);
        for (unsigned key = 0; key < 50; key++)
            assert_ok(penstock_ban(login, &key, sizeof key, DAY_NS, NULL));

        now_ns += 600 * SECOND;
        assert_int_equal(count_passing(login, 0, 1000), 0);
        now_ns += 600 * SECOND;
        assert_int_equal(offend(login, 0, 500, 5), 500);
        penstock_close(site);
        penstock_close(login);
        penstock_store_close(store);
    }
}

TEST(floods_on_many_names_leave_each_some_bans_and_half_the_slots_free)
{
    penstock_store *store = open_store("1MiB");
    uint64_t total = 0;
    for (int name = 'a'; name <= 'd'; name++) {
        penstock_limiter *limiter = open_limiter(store, (char[]){(char)name, 0}, "9/h ban 1d");
        uint64_t banned = 0;
        for (uint64_t key = 0; key < 30000; key++) {
            penstock_decision decision;
            assert_ok(penstock_charge(limiter, &key, sizeof key, 9, NULL));
            assert_ok(penstock_take(limiter, &key, sizeof key, 1, &decision));
            banned += !!(decision.flags & PENSTOCK_FLAG_BAN_STARTED);
        }
        assert_true(banned > 300);
        total += banned;
        penstock_close(limiter);
    }
    assert_in_range(total, SLOTS / 3, SLOTS * 52 / 100);
    penstock_store_close(store);
}

TEST(logs_cannot_take_the_space_that_bans_must_leave_free)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *login = open_limiter(store, "login", "1/s ban 1d");
    penstock_limiter *log = open_limiter(store, "log", "100000/d sliding-log");
    penstock_limiter *site = open_limiter(store, "site", "1/h");
    for (uint64_t key = 0; key < 4000; key++, now_ns += SECOND)
        assert_int_equal(offend(login, key, 1, 1), 1);
    for (int i = 0; i < 60000; i++, now_ns++)
        assert_true(penstock_allow(log, NULL, 0));
    assert_full(store, "rounded toward refusing");
    assert_in_range(count_passing(site, 0, 20000), 19990, 20000);
    penstock_close(login);
    penstock_close(log);
    penstock_close(site);
    penstock_store_close(store);
}

TEST(evictions_and_overflows_are_problems)
{
    penstock_store *store = open_store("256KiB");
    penstock_limiter *limiter = open_limiter(store, NULL, "1/h");
    count_passing(limiter, 0, 10000);
    assert_full(store,
                "the store is full: live keys are evicted; give it a larger size than 256KiB");
    for (uint64_t key = 0; key < 20000; key++)
        penstock_ban(limiter, &key, sizeof key, DAY_NS, NULL);
    assert_full(store, "get no slot");
    penstock_close(limiter);
    penstock_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_of_bans_locks_out_no_newcomer_and_frees_no_banned_key),
        cmocka_unit_test(floods_on_many_names_leave_each_some_bans_and_half_the_slots_free),
        cmocka_unit_test(logs_cannot_take_the_space_that_bans_must_leave_free),
        cmocka_unit_test(evictions_and_overflows_are_problems),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
