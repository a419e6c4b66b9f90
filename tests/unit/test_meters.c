/* Meters, in the table. */
#include "base/clock.h"
#include "files.h"

#define DAY (86400 * SECOND)

enum {
    KEYS = 300,
    DAYS = 14,
};

static penstock_meter *open_meter(penstock_store *store, const char *name)
{
    penstock_meter *meter =
        penstock_meter_open(&(penstock_options){.store = store, .name = name}, NULL);
    assert_non_null(meter);
    return meter;
}

static int64_t today_ns;

/* For the day that many days ago. A key's length depends on its number. */
static penstock_status add(penstock_meter *meter, uint64_t number, uint64_t age, int64_t amount,
                           uint16_t flags, penstock_reading *reading)
{
    uint64_t key[PENSTOCK_METER_KEY_MAX / 8] = {number};
    int64_t start_ns = today_ns - (int64_t)age * DAY;
    penstock_usage usage = {key,
                            8 + number % (sizeof key - 7),
                            amount,
                            start_ns,
                            {start_ns, start_ns + DAY, start_ns + 2 * DAY, .limit = 200},
                            .flags = flags};
    return penstock_meter_add(meter, &usage, reading);
}

struct totals {
    uint64_t used[KEYS][DAYS];
    uint64_t others;
};

static void note_account(void *context, const penstock_account *account)
{
    struct totals *totals = context;
    uint64_t number;
    memcpy(&number, account->key.bytes, sizeof number);
    assert_int_equal(account->key.size, 8 + number % (PENSTOCK_METER_KEY_MAX - 7));
    totals->others += number >= KEYS;
    for (size_t i = 0; number < KEYS && i < account->period_count; i++)
        totals->used[number][(today_ns - account->periods[i].start_ns) / DAY] =
            account->periods[i].used;
}

static struct totals totals_of(penstock_meter *meter)
{
    struct totals totals = {0};
    assert_ok(penstock_meter_list(
        meter, &(penstock_meter_query){.visit = note_account, .context = &totals}, NULL));
    return totals;
}

TEST(a_meter_agrees_with_a_model_through_floods_and_clearing)
{
    penstock_store *store = open_store("1MiB");
    penstock_meter *meter = open_meter(store, "bill"), *open = open_meter(store, "open");
    penstock_limiter *flooded = open_on_real_clock(store, "flood", "5/h sliding-log ban 1h");
    struct totals model = {0};
    uint64_t seed = 1, invented = 0, refused = 0;
    for (unsigned step = 1; step <= 60000; step++) {
        uint64_t key = random_below(&seed, KEYS), age = random_below(&seed, DAYS);
        int64_t amount = (int64_t)random_below(&seed, 40) - 10;
        uint64_t *used = &model.used[key][age], other = KEYS + step;
        penstock_reading reading;
        assert_ok(add(meter, key, age, amount, PENSTOCK_CHECK_PROTECTED, &reading));
        *used = (uint64_t)max_i64((int64_t)*used + amount, 0);
        assert_int_equal(reading.period.used, *used);
        assert_int_equal(reading.peak, max_u64(reading.earlier_peak, *used * 50));
        penstock_allow(flooded, &other, sizeof other);
        if (step % 10 == 0)
            ++*(add(open, other, 0, 1, 0, NULL) == PENSTOCK_OK ? &invented : &refused);
        if (step % 25000 == 0)
            assert_ok(penstock_clear(flooded));
    }
    struct totals found = totals_of(meter);
    assert_memory_equal(&found, &model, sizeof model);
    assert_true(invented > 100 && refused > 100);
    assert_int_equal(totals_of(open).others, invented);
    assert_sound(table_in(store));
    penstock_close(flooded);
    penstock_meter_close(meter);
    penstock_meter_close(open);
    penstock_store_close(store);
}

static _Noreturn void add_until_killed(penstock_meter *meter, struct totals *added, uint64_t seed)
{
    for (uint64_t round = 0;; round++) {
        if (round == 3)
            die_within(100, seed);
        uint64_t key = random_below(&seed, KEYS), age = random_below(&seed, DAYS);
        added->others = key * DAYS + age;
        if (add(meter, key, age, 1, PENSTOCK_CHECK_PROTECTED, NULL) != PENSTOCK_OK)
            _exit(1);
        added->used[key][age]++;
    }
}

TEST(kills_and_reboots_lose_no_amount)
{
    static struct file_image image;
    struct totals *added =
        mmap(NULL, sizeof *added, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (uint64_t kills = 0; kills < 300; kills++) {
        if (kills % 20 == 0) {
            new_path();
            *added = (struct totals){0};
        } else if (kills % 20 == 10) {
            read_file(&image);
            as_after_a_reboot(&image);
            write_file(&image);
        }
        penstock_store *store = try_file("?size=2MiB", NULL);
        penstock_meter *meter = open_meter(store, "bill");
        pid_t writer = start_child();
        if (!writer)
            add_until_killed(meter, added, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        struct totals found = totals_of(meter);
        /* A writer may die between adding and saying so. */
        uint64_t key = added->others / DAYS, age = added->others % DAYS;
        added->used[key][age] += found.used[key][age] == added->used[key][age] + 1;
        assert_memory_equal(found.used, added->used, sizeof found.used);
        assert_sound(table_in(store));
        penstock_meter_close(meter);
        penstock_store_close(store);
    }
    munmap(added, sizeof *added);
}

TEST(a_check_can_bring_its_own_count)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char text[64];
        snprintf(text, sizeof text, "3/h %s", algorithms[i]);
        penstock_limiter *limiter = open_limiter(NULL, NULL, text);
        penstock_check check = check_of(limiter, "own", 1);
        penstock_decision decision;
        penstock_check_set_count(&check, 8);
        for (unsigned n = 1; n <= 9; n++) {
            assert_ok(penstock_decide(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, &decision, NULL));
            assert_int_equal(decision.verdict, n <= 8 ? PENSTOCK_ALLOW : PENSTOCK_DENY);
            assert_int_equal(decision.remaining, sub_floored(8, n));
        }
        assert_int_equal(passes(limiter, "plain", 9), 3);
        penstock_close(limiter);
    }
}

static void a_receipt_lets_each_sources_total_count_once(void **state)
{
    (void)state;
    static const struct {
        uint64_t source, total, used;
    } steps[] = {{1, 7, 7}, {1, 7, 7}, {1, 10, 10}, {1, 9, 9}, {2, 9, 18}, {2, 9, 18}};
    penstock_store *store = penstock_store_open("memory:", NULL);
    penstock_meter *meter = open_meter(store, "merged");
    penstock_period period = {today_ns, today_ns + DAY, today_ns + 2 * DAY, .limit = 200},
                    receipt = period;
    penstock_usage usage = {"ann", 3, .period = period, .receipt = &receipt};
    penstock_reading reading;
    assert_int_equal(penstock_meter_add(meter, &usage, NULL), PENSTOCK_INVALID);
    receipt.kind = 1;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        receipt.limit = steps[i].source;
        usage.amount = (int64_t)steps[i].total;
        assert_ok(penstock_meter_add(meter, &usage, &reading));
        assert_int_equal(reading.period.used, steps[i].used);
    }
    penstock_meter_close(meter);
    penstock_store_close(store);
}

int main(void)
{
    today_ns = (int64_t)wall_clock_ns() / DAY * DAY;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_meter_agrees_with_a_model_through_floods_and_clearing),
        cmocka_unit_test(kills_and_reboots_lose_no_amount),
        cmocka_unit_test(a_receipt_lets_each_sources_total_count_once),
        cmocka_unit_test(a_check_can_bring_its_own_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
