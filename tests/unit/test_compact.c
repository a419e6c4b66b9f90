/* Slots and sliding logs get the space that the other has stopped using. */
#include <inttypes.h>

#include "support.h"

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

int main(int argc, char **argv)
{
    size = argc > 1 ? argv[1] : size;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_and_logs_take_turns_at_the_whole_table_and_live_state_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
