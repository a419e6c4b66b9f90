/* Steps of the wall clock, and reboots. */
#include <sys/syscall.h>

#include "files.h"

#define HOUR (3600 * SECOND)
#define MONTH_END_NS (INT64_C(1814400000) * SECOND) /* 2027-07-01 */

static int64_t wall_shift_ns, passed_ns;

/* Takes the place of libc's, so that the tests can set the wall clock and let time pass. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    int64_t ns = time->tv_sec * SECOND + time->tv_nsec + passed_ns +
                 (clock == CLOCK_REALTIME ? wall_shift_ns : 0);
    *time = (struct timespec){ns / SECOND, ns % SECOND};
    return result;
}

static void pass(int64_t ns)
{
    passed_ns += ns;
    pk_clock_anchor.reach = 0;
}

/* A store looks at the clock four times a second. */
static void step(int64_t ns)
{
    wall_shift_ns += ns;
    pass(300 * MS);
}

static void set_wall_clock(int64_t ns)
{
    step(ns - (int64_t)wall_clock_ns() - 300 * MS);
}

static void assert_near(int64_t ns, int64_t right_ns)
{
    assert_in_range(ns, right_ns - 5 * SECOND, right_ns + 5 * MS);
}

TEST(a_step_back_at_the_end_of_a_month_gives_no_second_allowance)
{
    set_wall_clock(MONTH_END_NS - 10 * SECOND);
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "5/month");
    unsigned passed = passes(limiter, "early", 9) + passes(limiter, "both", 9);
    pass(11 * SECOND);
    passed += passes(limiter, "both", 9);
    step(-8 * SECOND);
    for (int i = 0; i < 5; i++, pass(3 * SECOND))
        passed += passes(limiter, "early", 9) + passes(limiter, "both", 9);
    assert_int_equal(passed, 2 * 2 * 5);
    penstock_close(limiter);
}

TEST(a_month_ends_at_the_right_time_after_a_step)
{
    static const int64_t steps_ns[] = {7 * HOUR, -7 * HOUR, 400 * DAY_NS, -400 * DAY_NS};
    for (size_t i = 0; i < COUNT_OF(steps_ns); i++) {
        set_wall_clock(MONTH_END_NS - 10 * DAY_NS - steps_ns[i]);
        penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "5/month");
        assert_int_equal(passes(limiter, "k", 3), 3);
        set_wall_clock(MONTH_END_NS - 10 * DAY_NS);
        assert_int_equal(passes(limiter, "k", 5), 2);
        assert_near(peek(limiter, "k", 1).retry_after_ns, 10 * DAY_NS);
        assert_near(take(limiter, "new", 1).reset_ns, 10 * DAY_NS);
        pass(10 * DAY_NS + 5 * MS);
        assert_int_equal(passes(limiter, "k", 9), 5);
        penstock_close(limiter);
    }
}

static void step_under(const char *limit, int64_t step_ns, bool has_windows)
{
    set_wall_clock(MONTH_END_NS + 12 * HOUR - step_ns);
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, limit);
    assert_int_equal(passes(limiter, "used", 20), 20);
    assert_ok(penstock_ban(limiter, "banned", 6, 900 * SECOND, NULL));
    int64_t reset_ns = peek(limiter, "used", 1).reset_ns;
    step(step_ns);
    assert_false(penstock_allow(limiter, "banned", 6));
    assert_near(peek(limiter, "banned", 1).retry_after_ns, 900 * SECOND);
    penstock_decision used = peek(limiter, "used", 1);
    assert_int_equal(used.remaining, 10);
    assert_near(has_windows ? used.reset_ns % DAY_NS : used.reset_ns,
                has_windows ? 12 * HOUR : reset_ns);
    assert_ok(penstock_store_health(penstock_get_store(limiter), NULL));
    assert_sound(table_under(limiter));
    penstock_close(limiter);
}

TEST(a_step_keeps_bans_and_counts_and_moves_windows)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "30/24h %s", algorithms[i]);
        step_under(limit, 7 * HOUR, i % 2);
        step_under(limit, -7 * HOUR, i % 2);
        step_under(limit, 400 * DAY_NS + HOUR, i % 2);
        step_under(limit, -400 * DAY_NS - HOUR, i % 2);
    }
}

TEST(a_reboot_keeps_the_counts_and_never_sets_the_clock_back)
{
    static struct file_image image;
    for (int64_t down_ns = -DAY_NS; down_ns <= DAY_NS; down_ns += 2 * DAY_NS) {
        new_path();
        penstock_limiter *limiter = open_in_file("", NULL, "4/4d");
        penstock_decision before = take(limiter, "k", 4);
        penstock_close(limiter);
        read_file(&image);
        as_after_a_reboot(&image);
        write_file(&image);
        wall_shift_ns += down_ns;

        limiter = open_in_file("?clock=system", NULL, "4/4d");
        penstock_decision after = peek(limiter, "k", 1);
        assert_in_range(after.time_ns - before.time_ns, max_i64(down_ns - MS, 0),
                        max_i64(down_ns, 0) + 60 * SECOND);
        assert_int_equal(after.remaining, (after.time_ns - before.time_ns) / DAY_NS);
        penstock_close(limiter);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_back_at_the_end_of_a_month_gives_no_second_allowance),
        cmocka_unit_test(a_month_ends_at_the_right_time_after_a_step),
        cmocka_unit_test(a_step_keeps_bans_and_counts_and_moves_windows),
        cmocka_unit_test(a_reboot_keeps_the_counts_and_never_sets_the_clock_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
