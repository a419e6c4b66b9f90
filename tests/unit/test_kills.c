/* Processes that are killed at any instruction. */
#include "files.h"

enum {
    GROUP = 8, /* too many for a stripe's own journal */
    CAPACITY = 150000,
};

/* Which limiters each key is taken from. The last pair has no log, and so takes the fast path. */
static const struct {
    size_t first, count;
} groups[] = {{0, 2}, {0, GROUP}, {2, 2}};

/* Takes of those groups, amid keys that make the table grow. */
static _Noreturn void write_until_killed(penstock_limiter **limiters, penstock_limiter *noise,
                                         _Atomic uint64_t *admitted, uint64_t seed)
{
    for (uint64_t round = 0;; round++) {
        if (round == 20)
            die_within(3000, seed);
        uint64_t key = random_below(&seed, COUNT_OF(groups)), other = random_below(&seed, 100000);
        penstock_check checks[GROUP];
        penstock_decision decision;
        for (size_t i = 0; i < GROUP; i++)
            checks[i] =
                (penstock_check){.limiter = limiters[i], .key = &key, .key_size = 8, .cost = 1};
        if (penstock_decide(PENSTOCK_TAKE, checks + groups[key].first, groups[key].count,
                            PENSTOCK_NOW, &decision, NULL))
            _exit(1);
        admitted[key] += decision.verdict == PENSTOCK_ALLOW;
        if (other % 8 == 0 && penstock_take(noise, &other, 8, 1, &decision))
            _exit(1);
        other %= 50;
        if (penstock_take(noise, &other, 8, 1, &decision) ||
            penstock_refund(noise, &other, 8, other % 3, PENSTOCK_LATEST, NULL))
            _exit(1);
        for (volatile int pause = 0; pause < 200; pause++)
            continue;
    }
}

static void check_counts(penstock_limiter **limiters, const _Atomic uint64_t *admitted,
                         uint64_t kills)
{
    for (uint64_t key = 0; key < COUNT_OF(groups); key++) {
        penstock_check checks[GROUP];
        penstock_decision each[GROUP];
        size_t count = groups[key].count;
        for (size_t i = 0; i < count; i++)
            checks[i] = (penstock_check){
                .limiter = limiters[groups[key].first + i], .key = &key, .key_size = 8};
        assert_ok(penstock_decide(PENSTOCK_PEEK, checks, count, PENSTOCK_NOW, NULL, each));
        for (size_t i = 1; i < count; i++)
            assert_int_equal(each[i].remaining, each[0].remaining);
        /* A writer may die between spending and saying so. */
        assert_in_range(CAPACITY - each[0].remaining, admitted[key], admitted[key] + kills);
    }
}

static bool any_lock_is_held(const struct table *table)
{
    bool held = table->header->common_lock;
    for (uint32_t i = 0; i < table->stripe_count; i++)
        held = held || table->stripes[i].lock;
    return held;
}

/* Kills 100 writers on a new file, and returns how often one died holding a lock. */
static unsigned kill_writers(uint64_t seed)
{
    _Atomic uint64_t *admitted =
        mmap(NULL, 8 * COUNT_OF(groups), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    penstock_limiter *limiters[GROUP];
    unsigned died_in_lock = 0;
    new_path();
    for (size_t i = 0; i < GROUP; i++)
        limiters[i] = open_in_file("?size=32MiB", (char[]){(char)('a' + i), 0},
                                   i % 4 == 1 ? "150000/366d sliding-log"
                                   : i % 2    ? "150000/366d fixed-window"
                                              : "5/d burst 150000");
    penstock_limiter *noise = open_in_file("", "noise", "30/20ms sliding-log ban 1h");
    struct table *table = table_under(noise);
    for (uint64_t kills = 2; kills <= 100; kills += 2) {
        pid_t writers[2];
        for (size_t i = 0; i < 2; i++)
            if (!(writers[i] = start_child()))
                write_until_killed(limiters, noise, admitted, seed + kills + i);
        for (size_t i = 0; i < 2; i++)
            assert_int_equal(exit_status(writers[i]), -SIGKILL);
        died_in_lock += any_lock_is_held(table);
        check_counts(limiters, admitted, kills);
    }
    assert_sound(table);
    for (size_t i = 0; i < GROUP; i++)
        penstock_close(limiters[i]);
    penstock_close(noise);
    penstock_close(open_in_file("", NULL, "1/s"));
    munmap((void *)admitted, 8 * COUNT_OF(groups));
    return died_in_lock;
}

TEST(a_thousand_kills_leave_no_lock_no_half_group_and_no_damage)
{
    unsigned died_in_lock = 0;
    for (uint64_t file = 0; file < 10; file++)
        died_in_lock += kill_writers(file * 1000);
    assert_true(died_in_lock >= 20);
}

/* Goes on from the last key that is known to be placed. */
static _Noreturn void place_until_killed(penstock_limiter *limiter, _Atomic uint64_t *placed,
                                         uint64_t seed)
{
    for (uint64_t round = 0;; round++) {
        if (round == 200)
            die_within(300, seed);
        uint64_t key = *placed;
        penstock_allow(limiter, &key, sizeof key);
        *placed = min_u64(key + 1, 1000000);
    }
}

TEST(a_process_killed_while_the_table_grows_loses_no_key)
{
    _Atomic uint64_t *placed =
        mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    unsigned died_in_growth = 0;
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, "1/d");
    for (uint64_t kills = 0; died_in_growth < 10; kills++) {
        assert_true(kills < 3000);
        pid_t writer = start_child();
        if (!writer)
            place_until_killed(limiter, placed, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        died_in_growth += table_under(limiter)->common_journal->size != 0;
    }
    for (uint64_t key = 0; key < *placed; key++) {
        penstock_decision decision;
        assert_ok(penstock_peek(limiter, &key, sizeof key, 1, &decision));
        assert_int_equal(decision.verdict, PENSTOCK_DENY);
    }
    penstock_close(limiter);
}

/* Adds keys to a small table, and is killed at some moment while that grows. */
static _Noreturn void grow_until_killed(penstock_limiter *limiter, uint64_t seed)
{
    for (uint64_t round = 0; round < 1800; round++) {
        if (round == 400)
            die_within(400, seed);
        penstock_allow(limiter, &(uint64_t){1000 + round}, 8);
    }
    _exit(0);
}

TEST(a_batch_finds_no_copies_from_a_growth_that_was_undone)
{
    uint64_t numbers[64];
    penstock_key keys[COUNT_OF(numbers)];
    bool allowed[COUNT_OF(numbers)];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        numbers[i] = i;
        keys[i] = (penstock_key){&numbers[i], sizeof numbers[i]};
    }
    for (uint64_t trial = 0; trial < 300; trial++) {
        new_path();
        penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "2/h");
        size_t passed = penstock_allow_batch(limiter, keys, COUNT_OF(keys), allowed);
        pid_t writer = start_child();
        if (!writer)
            grow_until_killed(limiter, trial);
        assert_int_equal(waitpid(writer, NULL, 0), writer);
        for (int round = 0; round < 2; round++)
            passed += penstock_allow_batch(limiter, keys, COUNT_OF(keys), allowed);
        assert_int_equal(passed, 2 * COUNT_OF(keys));
        assert_sound(table_under(limiter));
        penstock_close(limiter);
    }
}

static _Noreturn void allow_until_killed(penstock_limiter *limiter, uint64_t seed)
{
    for (uint64_t round = 0;; round++) {
        if (round == 200)
            die_within(4000, seed);
        penstock_allow(limiter, &(uint64_t){random_below(&seed, 2000)}, 8);
    }
}

TEST(a_process_killed_in_the_fast_path_leaves_every_log_whole)
{
    unsigned died_in_lock = 0;
    new_path();
    /* The period is so short that logs keep growing into chunks and shrinking out of them. */
    penstock_limiter *limiter = open_in_file("?size=1MiB", NULL, "100/1ms sliding-log");
    struct table *table = table_under(limiter);
    for (uint64_t kills = 0; kills < 200; kills++) {
        pid_t writer = start_child();
        if (!writer)
            allow_until_killed(limiter, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        died_in_lock += any_lock_is_held(table);
        assert_sound(table);
    }
    assert_true(died_in_lock >= 10);
    penstock_close(limiter);
}

/* Keeps up to 40 leases, each for one of two lengths of time, and releases and renews at random. */
static _Noreturn void lease_until_killed(penstock_limiter **caps, uint64_t seed)
{
    uint64_t leases[40] = {0};
    for (uint64_t round = 0;; round++) {
        if (round == 100)
            die_within(1000, seed);
        penstock_limiter *cap = caps[random_below(&seed, 2)];
        uint64_t *lease = &leases[random_below(&seed, COUNT_OF(leases))];
        if (round % 3 == 0) {
            penstock_renew(cap, "k", 1, *lease, NULL);
        } else {
            penstock_release(cap, "k", 1, *lease, NULL);
            *lease = take(cap, "k", 1).lease;
        }
    }
}

TEST(a_process_killed_among_its_leases_leaves_them_whole)
{
    unsigned died_in_lock = 0;
    new_path();
    penstock_limiter *caps[] = {open_in_file("?size=1MiB", "cap", "500 concurrent lease 2ms"),
                                open_in_file("", "cap", "500 concurrent lease 20ms")};
    struct table *table = table_under(caps[0]);
    for (uint64_t kills = 0; kills < 200; kills++) {
        pid_t writer = start_child();
        if (!writer)
            lease_until_killed(caps, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        died_in_lock += any_lock_is_held(table);
        assert_sound(table);
    }
    assert_true(died_in_lock >= 10);
    usleep(21000);
    assert_int_equal(peek(caps[0], "k", 1).remaining, 500);
    penstock_close(caps[0]);
    penstock_close(caps[1]);
}

/* Fills the table with logs and with plain keys by turns, so that each takes the other's pages. */
static _Noreturn void churn_until_killed(penstock_limiter *log, penstock_limiter *plain,
                                         uint64_t seed)
{
    die_within(20000, seed);
    for (uint64_t round = seed * 1000000;; round++) {
        uint64_t key = seed % 2 ? round : round / 20;
        penstock_allow(seed % 2 ? plain : log, &key, sizeof key);
    }
}

TEST(a_process_killed_while_space_changes_hands_loses_no_protected_usage)
{
    new_path();
    penstock_limiter *log = open_in_file("?size=512KiB", "log", "50/10ms sliding-log");
    penstock_limiter *plain = open_in_file("", "plain", "1/30ms");
    penstock_limiter *lasting = open_in_file("", "lasting", "20/d sliding-log");
    unsigned died_in_lock = 0;
    for (uint64_t kills = 0; kills < 200; kills++) {
        penstock_check check = {lasting, &kills, sizeof kills, 1,
                                .flags = PENSTOCK_CHECK_PROTECTED};
        for (int i = 0; i < 10; i++)
            assert_ok(penstock_decide(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, NULL, NULL));
        pid_t writer = start_child();
        if (!writer)
            churn_until_killed(log, plain, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        died_in_lock += any_lock_is_held(table_under(log));
        assert_sound(table_under(log));
    }
    assert_true(died_in_lock >= 10);
    for (uint64_t key = 0; key < 200; key++) {
        penstock_decision decision;
        assert_ok(penstock_peek(lasting, &key, sizeof key, 1, &decision));
        assert_int_equal(decision.remaining, 10);
    }
    penstock_close(log);
    penstock_close(plain);
    penstock_close(lasting);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thousand_kills_leave_no_lock_no_half_group_and_no_damage),
        cmocka_unit_test(a_process_killed_while_the_table_grows_loses_no_key),
        cmocka_unit_test(a_batch_finds_no_copies_from_a_growth_that_was_undone),
        cmocka_unit_test(a_process_killed_in_the_fast_path_leaves_every_log_whole),
        cmocka_unit_test(a_process_killed_among_its_leases_leaves_them_whole),
        cmocka_unit_test(a_process_killed_while_space_changes_hands_loses_no_protected_usage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
