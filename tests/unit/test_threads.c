/* Threads racing on the real clock, under limits that do not refill in the time of a test. */
#include <pthread.h>
#include <stdatomic.h>

#include "files.h"

enum {
    THREADS = 4
};

struct race {
    penstock_limiter *limiters[2];
    atomic_uint passed, next_thread;
};

static unsigned run(struct race *race, void *(*racer)(void *))
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, racer, race), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return race->passed;
}

static void *race_on_one_key(void *argument)
{
    struct race *race = argument;
    race->passed += passes(race->limiters[0], "k", 10000);
    race->passed += passes(race->limiters[0], "", 10000);
    return NULL;
}

TEST(threads_on_one_key_admit_exactly_the_limit)
{
    static const char *const limits[] = {"1/d burst 20000", "20000/366d fixed-window",
                                         "20000/d sliding-log", "20000/366d sliding-counter"};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        penstock_store *store = open_store("4MiB");
        struct race race = {.limiters = {open_on_real_clock(store, NULL, limits[i])}};
        assert_int_equal(run(&race, race_on_one_key), 2 * 20000);
        penstock_close(race.limiters[0]);
        penstock_store_close(store);
    }
}

static void *race_on_new_keys(void *argument)
{
    struct race *race = argument;
    bool changes_limit = race->next_thread++ == 0;
    for (unsigned key = 0; key < 40000; key++) {
        race->passed += penstock_allow(race->limiters[0], &key, sizeof key);
        if (changes_limit && key % 4000 == 0)
            penstock_set_limit(race->limiters[0], key % 8000 ? "1/d burst 2" : "3/d burst 2", NULL);
    }
    return NULL;
}

TEST(no_count_is_lost_while_the_table_grows_and_the_limit_changes)
{
    penstock_store *store = open_store("4MiB");
    struct race race = {.limiters = {open_on_real_clock(store, NULL, "2/d")}};
    assert_int_equal(run(&race, race_on_new_keys), 2 * 40000);
    penstock_close(race.limiters[0]);
    penstock_store_close(store);
}

/* Counts the peeks that saw the two limits at different counts. */
static void *race_on_groups(void *argument)
{
    struct race *race = argument;
    unsigned first = race->next_thread++ % 2;
    for (unsigned i = 0; i < 10000; i++) {
        unsigned key = i % 16;
        penstock_check checks[] = {
            {.limiter = race->limiters[first], .key = &key, .key_size = sizeof key, .cost = 1},
            {.limiter = race->limiters[!first], .key = &key, .key_size = sizeof key, .cost = 1},
        };
        penstock_decision each[2];
        penstock_decide(i % 3 ? PENSTOCK_TAKE : PENSTOCK_PEEK, checks, 2, PENSTOCK_NOW, NULL, each);
        race->passed += each[0].status != PENSTOCK_OK || each[0].remaining != each[1].remaining;
    }
    return NULL;
}

TEST(no_thread_sees_half_a_group)
{
    penstock_store *store = open_store("4MiB");
    struct race race = {.limiters = {open_on_real_clock(store, "a", "1/d burst 1000"),
                                     open_on_real_clock(store, "b", "1000/d sliding-log")}};
    assert_int_equal(run(&race, race_on_groups), 0);
    unsigned key = 0;
    assert_false(penstock_allow(race.limiters[0], &key, sizeof key));
    penstock_close(race.limiters[0]);
    penstock_close(race.limiters[1]);
    penstock_store_close(store);
}

/* Adds keys, which need the space of idle chunks, and now and then uses one long log. */
static void *race_on_a_log(void *argument)
{
    struct race *race = argument;
    unsigned thread = race->next_thread++;
    for (unsigned i = 0; i < 10000; i++) {
        unsigned key = thread << 16 | i;
        penstock_allow(race->limiters[1], &key, sizeof key);
        if (i % 50 == 0)
            race->passed += passes(race->limiters[0], "k", 2);
    }
    return NULL;
}

TEST(no_count_is_lost_while_keys_take_the_space_of_logs)
{
    penstock_store *store = open_store("2MiB");
    penstock_limiter *old = open_limiter(store, "old", "100000/d sliding-log");
    for (int i = 0; i < 100000; i++, now_ns++)
        assert_true(penstock_allow(old, NULL, 0));
    struct race race = {.limiters = {open_on_real_clock(store, "log", "1000/d sliding-log"),
                                     open_on_real_clock(store, "plain", "1/d")}};
    assert_ok(penstock_clear(old));
    assert_true(stats_of(old).used_bytes > 1 << 20);
    assert_int_equal(run(&race, race_on_a_log), 1000);
    assert_sound(table_in(store));

    unsigned forgotten = 0;
    for (unsigned i = 0; i < THREADS * 10000; i++) {
        unsigned key = i / 10000 << 16 | i % 10000;
        penstock_decision decision;
        assert_ok(penstock_peek(race.limiters[1], &key, sizeof key, 1, &decision));
        forgotten += decision.verdict == PENSTOCK_ALLOW;
    }
    assert_int_equal(forgotten, 0);
    penstock_close(old);
    penstock_close(race.limiters[0]);
    penstock_close(race.limiters[1]);
    penstock_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_on_one_key_admit_exactly_the_limit),
        cmocka_unit_test(no_count_is_lost_while_the_table_grows_and_the_limit_changes),
        cmocka_unit_test(no_thread_sees_half_a_group),
        cmocka_unit_test(no_count_is_lost_while_keys_take_the_space_of_logs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
