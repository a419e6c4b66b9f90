/* What is particular to the Redis store's C interface. TEST_IN_REDIS names a Redis of its own. */
#include <hiredis/hiredis.h>
#include <penstock-redis.h>
#include <semaphore.h>
#include <unistd.h>

#include "redis/redis.h"
#include "store/table.h"
#include "support.h"

static void pause_redis(int ms)
{
    const char *url = getenv("TEST_IN_REDIS");
    redisContext *redis =
        redisConnect("127.0.0.1", url ? (int)strtol(strrchr(url, ':') + 1, NULL, 10) : 0);
    freeReplyObject(redisCommand(redis, "CLIENT PAUSE %d", ms));
    redisFree(redis);
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

TEST(a_step_does_not_block_and_the_answer_wakes_it)
{
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "3/h");
    penstock_check check = check_of(limiter, "k", 1);
    penstock_decision decision;
    penstock_waiter *waiter;
    sem_t woken;
    sem_init(&woken, 0, 0);
    pause_redis(500);
    assert_ok(penstock_submit(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, post, &woken, &waiter));
    assert_int_equal(penstock_waiter_step(waiter, &decision, NULL), PENSTOCK_PENDING);
    assert_int_equal(decision.status, PENSTOCK_PENDING);
    sem_wait(&woken);
    assert_ok(penstock_waiter_step(waiter, &decision, NULL));
    assert_int_equal(decision.remaining, 2);
    penstock_waiter_free(waiter);
    penstock_close(limiter);
}

TEST(a_wait_that_is_cancelled_on_its_way_spends_nothing)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "3/366d %s", algorithms[i]);
        penstock_limiter *limiter = open_on_real_clock(NULL, NULL, limit);
        penstock_check check = check_of(limiter, "k", 2);
        penstock_waiter *waiter;
        pause_redis(200);
        assert_ok(penstock_waiter_start(&check, 1, PENSTOCK_FOREVER, NULL, NULL, &waiter));
        assert_int_equal(penstock_waiter_step(waiter, NULL, NULL), PENSTOCK_PENDING);
        usleep(50000);
        penstock_waiter_free(waiter);
        peek(limiter, "k", 1); /* The undoing is queued before this one's answer. */
        assert_int_equal(peek(limiter, "k", 1).remaining, 3);
        penstock_close(limiter);
    }
}

TEST(what_is_queued_for_a_slow_redis_is_bounded)
{
    static penstock_waiter *waiters[QUEUE_MAX + 1000];
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/h");
    penstock_check check = check_of(limiter, "k", 1);
    size_t refused = 0;
    pause_redis(SANITIZED ? 3000 : 1000);
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        assert_ok(penstock_submit(PENSTOCK_PEEK, &check, 1, PENSTOCK_NOW, NULL, NULL, &waiters[i]));
        refused += penstock_waiter_step(waiters[i], NULL, NULL) == PENSTOCK_UNAVAILABLE;
    }
    assert_in_range(refused, 1000 - 256, 1000);
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        penstock_waiter_free(waiters[i]);
    penstock_close(limiter);
    pause_redis(0);
}

TEST(waits_are_paced)
{
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/30ms");
    penstock_decision first = take(limiter, "k", 1), last;
    for (int i = 0; i < 5; i++)
        assert_ok(penstock_wait(limiter, "k", 1, 1, 20 * SECOND, NULL, &last));
    assert_in_range(last.time_ns - first.time_ns, 150 * MS, 20 * SECOND);
    penstock_close(limiter);
}

/* Two stores on one prefix are two nodes. One has its own clock an hour ahead. */
TEST(the_nodes_clocks_do_not_matter_and_a_refusal_is_remembered)
{
    char url[128];
    snprintf(url, sizeof url, "%s?timeout=10s&prefix=skew", getenv("TEST_IN_REDIS"));
    penstock_store *stores[] = {penstock_redis_open(url, NULL, NULL),
                                penstock_redis_open(url, NULL, NULL)};
    penstock_limiter *nodes[] = {open_on_real_clock(stores[0], NULL, "5/h"),
                                 open_on_real_clock(stores[1], NULL, "5/h")};
    ((struct table *)((struct redis *)stores[1])->fallback)->clock_offset += 3600 * SECOND;
    assert_true(penstock_now(nodes[1]) - penstock_now(nodes[0]) > 3500 * SECOND);
    unsigned passed = 0;
    for (int i = 0; i < 100; i++)
        passed += passes(nodes[i % 2], "k", 1);
    assert_int_equal(passed, 5);
    assert_int_equal(take(nodes[0], "k", 2).flags, PENSTOCK_REMEMBERED);
    assert_int_equal(take(nodes[0], "k", 0).verdict, PENSTOCK_ALLOW);
    assert_ok(penstock_refund(nodes[0], "k", 1, 1, PENSTOCK_LATEST, NULL));
    assert_int_equal(passes(nodes[0], "k", 3), 1);
    assert_ok(penstock_set_limit(nodes[0], "7/h", NULL));
    assert_int_equal(passes(nodes[0], "k", 3), 2);
    assert_int_equal(stats_of(nodes[0]).degraded + stats_of(nodes[0]).keys, 0);
    for (size_t i = 0; i < 2; i++) {
        penstock_close(nodes[i]);
        penstock_store_close(stores[i]);
    }
}

TEST(a_new_count_applies_from_the_last_use_even_past_what_doubles_hold)
{
    penstock_limiter *limiter = open_limiter(NULL, NULL, "999999999989/366d");
    assert_int_equal(take(limiter, "k", 999999999989).remaining, 0);
    assert_ok(penstock_set_limit(limiter, "500000000001/366d burst 999999999989", NULL));
    now_ns = 183 * DAY_NS;
    assert_int_equal(peek(limiter, "k", 1).remaining, 250000000000);
    now_ns = 6000000000 * SECOND;
    assert_int_equal(penstock_take(limiter, "k", 1, 1, NULL), PENSTOCK_INVALID);
    penstock_close(limiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_does_not_block_and_the_answer_wakes_it),
        cmocka_unit_test(a_wait_that_is_cancelled_on_its_way_spends_nothing),
        cmocka_unit_test(what_is_queued_for_a_slow_redis_is_bounded),
        cmocka_unit_test(waits_are_paced),
        cmocka_unit_test(the_nodes_clocks_do_not_matter_and_a_refusal_is_remembered),
        cmocka_unit_test(a_new_count_applies_from_the_last_use_even_past_what_doubles_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
