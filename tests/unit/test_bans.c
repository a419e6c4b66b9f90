/* Floods of bans, and what a full table says of itself. */
#include "core/store.h"
#include "support.h"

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
        assert_int_equal(stats_of(login).declined_bans, FLOOD - banned);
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

/* Returns the length of the ban that a limit of 1 gives the key, and waits for its end. */
static int64_t serve_ban(penstock_limiter *limiter, const char *key, uint16_t flags)
{
    penstock_check check = check_of(limiter, key, 1);
    penstock_decision decision;
    check.flags = flags;
    for (int i = 0; i < 2; i++)
        assert_ok(penstock_decide(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, &decision, NULL));
    now_ns += decision.banned_ns;
    return decision.banned_ns;
}

/* Each round's bans have ended by the next, and the rounds leave ten times as many past bans as the
 * store has slots. */
TEST(past_bans_displace_no_ban_and_no_count)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *limiter = open_limiter(store, "site", "1/s ban 1min to 7d");
    penstock_limiter *daily = open_limiter(store, "site", "1/366d"),
                     *other = open_limiter(store, "other", "1/366d");
    assert_int_equal(count_passing(daily, NEWCOMER, 1000), 1000);
    assert_int_equal(count_passing(other, NEWCOMER, 1000), 1000);
    assert_int_equal(serve_ban(limiter, "customer", PENSTOCK_CHECK_PROTECTED), 60 * SECOND);
    for (uint64_t first = 0; first < UINT64_C(10) * SLOTS; first += SLOTS / 8) {
        assert_int_equal(offend(limiter, first, SLOTS / 8, 1), SLOTS / 8);
        now_ns += 30 * SECOND;
        assert_int_equal(count_passing(limiter, first, SLOTS / 8), 0);
        now_ns += 30 * SECOND;
    }
    assert_int_equal(count_passing(daily, NEWCOMER, 1000), 0);
    assert_int_equal(count_passing(other, NEWCOMER, 1000), 0);
    assert_int_equal(serve_ban(limiter, "customer", PENSTOCK_CHECK_PROTECTED), 120 * SECOND);
    assert_int_equal(serve_ban(limiter, "newcomer", 0), 60 * SECOND);
    assert_int_equal(serve_ban(limiter, "newcomer", 0), 120 * SECOND);
    penstock_stats stats;
    assert_ok(penstock_store_stats(store, &stats));
    assert_in_range(stats.used_bytes, 1, 1 << 20);
    penstock_close(limiter);
    penstock_close(daily);
    penstock_close(other);
    penstock_store_close(store);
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
    assert_int_equal(count_passing(site, 0, 20000), 20000);
    penstock_close(login);
    penstock_close(log);
    penstock_close(site);
    penstock_store_close(store);
}

TEST(leases_take_nothing_from_the_share_of_bans)
{
    uint64_t banned[2];
    for (size_t with_leases = 0; with_leases < 2; with_leases++) {
        penstock_store *store = open_store("1MiB");
        penstock_limiter *cap = open_limiter(store, "api", "1 concurrent lease 1h");
        penstock_limiter *rate = open_limiter(store, "api", "1/h ban 1h");
        penstock_decision decision = {.lease = with_leases};
        for (uint64_t key = NEWCOMER; decision.lease; key++)
            assert_ok(penstock_take(cap, &key, sizeof key, 1, &decision));
        banned[with_leases] = offend(rate, 0, SLOTS / 2, 1);
        penstock_close(cap);
        penstock_close(rate);
        penstock_store_close(store);
    }
    assert_in_range(banned[1], banned[0] * 95 / 100, banned[0] * 105 / 100);
}

/* A check on the key that has this hash. `fingerprint` is storage for it. */
static penstock_check check_with_hash(penstock_limiter *limiter, uint64_t hash,
                                      uint64_t *fingerprint)
{
    *fingerprint = hash + limiter->keyless_hash;
    return (penstock_check){limiter,   fingerprint,      sizeof *fingerprint,
                            .cost = 1, .ban_ns = DAY_NS, .flags = PENSTOCK_CHECK_FINGERPRINT};
}

/* The bans' hashes give them three buckets in a segment of two rows, but the same two buckets, with
 * ten slots, in a segment of three. */
TEST(a_segment_that_grows_keeps_every_ban)
{
    enum {
        BANS = 12,
        ALL_BUCKETS = 1 << 20 /* the range of each of a hash's two choices */
    };
    penstock_store *store = open_store("256KiB");
    penstock_limiter *limiter = open_limiter(store, "site", "1/d");
    penstock_check checks[BANS];
    uint64_t fingerprints[BANS];
    penstock_decision decision;
    count_passing(limiter, 0, 1500);
    for (uint64_t i = 0; i < BANS; i++) {
        uint64_t first = ALL_BUCKETS * (i % 2 ? UINT64_C(12) : 18) / 960 + i,
                 second = ALL_BUCKETS / 2;
        checks[i] = check_with_hash(limiter, second << 20 | first, &fingerprints[i]);
        assert_ok(penstock_decide(PENSTOCK_BAN, &checks[i], 1, PENSTOCK_NOW, &decision, NULL));
    }
    count_passing(limiter, NEWCOMER, 2250);
    for (size_t i = 0; i < BANS; i++) {
        assert_ok(penstock_decide(PENSTOCK_PEEK, &checks[i], 1, PENSTOCK_NOW, &decision, NULL));
        assert_true(decision.flags & PENSTOCK_FLAG_BANNED);
    }
    assert_in_range(stats_of(limiter).keys, 3700, 3750 + BANS);
    penstock_close(limiter);
    penstock_store_close(store);
}

TEST(evictions_are_problems)
{
    penstock_store *store = open_store("256KiB");
    penstock_limiter *limiter = open_limiter(store, NULL, "1/h");
    count_passing(limiter, 0, 10000);
    assert_full(store,
                "the store is full: live keys are evicted; give it a larger size than 256KiB");
    penstock_close(limiter);
    penstock_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_of_bans_locks_out_no_newcomer_and_frees_no_banned_key),
        cmocka_unit_test(past_bans_displace_no_ban_and_no_count),
        cmocka_unit_test(floods_on_many_names_leave_each_some_bans_and_half_the_slots_free),
        cmocka_unit_test(logs_cannot_take_the_space_that_bans_must_leave_free),
        cmocka_unit_test(leases_take_nothing_from_the_share_of_bans),
        cmocka_unit_test(a_segment_that_grows_keeps_every_ban),
        cmocka_unit_test(evictions_are_problems),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
