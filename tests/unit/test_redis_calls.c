/* What is particular to the Redis store's C interface. TEST_IN_REDIS names a Redis of its own. */
#include <hiredis/hiredis.h>
#include <penstock-redis.h>
#include <semaphore.h>
#include <unistd.h>

#include "redis/dispatch.h"
#include "redis/store.h"

#include "support.h"

static void tell_redis(const char *command)
{
    const char *url = getenv("TEST_IN_REDIS");
    redisContext *redis =
        redisConnect("127.0.0.1", url ? (int)strtol(strrchr(url, ':') + 1, NULL, 10) : 0);
    redisReply *reply = redisCommand(redis, command);
    assert_true(reply && reply->type != REDIS_REPLY_ERROR);
    freeReplyObject(reply);
    redisFree(redis);
}

/* It goes on reading calls, and runs none until it is resumed. */
static void pause_redis(void)
{
    tell_redis("CLIENT PAUSE 20000 WRITE");
}

static void resume_redis(void)
{
    tell_redis("CLIENT UNPAUSE");
}

static void await_sending(penstock_limiter *limiter)
{
    struct redis_store *redis = (struct redis_store *)penstock_get_store(limiter);
    pthread_mutex_lock(&redis->monitor.mutex);
    while (redis->pool.nodes[0]->queued)
        pk_monitor_sleep(&redis->monitor, MS);
    pthread_mutex_unlock(&redis->monitor.mutex);
}

static penstock_limiter *open_node(const char *url, const char *query, const char *limit)
{
    char whole[128];
    snprintf(whole, sizeof whole, "%s?timeout=10s&%s", url ? url : getenv("TEST_IN_REDIS"), query);
    penstock_store *store = penstock_redis_open(whole, NULL, NULL);
    assert_non_null(store);
    penstock_limiter *limiter = open_on_real_clock(store, NULL, limit);
    penstock_store_close(store);
    return limiter;
}

/* Has a local-first node tell Redis what it admitted, and waits for the answer. */
static void sync_now(penstock_limiter *limiter)
{
    struct redis_store *redis = (struct redis_store *)penstock_get_store(limiter);
    pthread_mutex_lock(&redis->monitor.mutex);
    pk_report_all(&redis->dispatcher, UINT64_MAX);
    while (redis->pool.nodes[0]->queued || redis->pool.nodes[0]->is_busy)
        pk_monitor_sleep(&redis->monitor, MS);
    pthread_mutex_unlock(&redis->monitor.mutex);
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
    pause_redis();
    assert_ok(penstock_submit(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, post, &woken, &waiter));
    assert_int_equal(penstock_waiter_step(waiter, &decision, NULL), PENSTOCK_PENDING);
    assert_int_equal(decision.status, PENSTOCK_PENDING);
    resume_redis();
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
        pause_redis();
        assert_ok(penstock_waiter_start(&check, 1, PENSTOCK_FOREVER, NULL, NULL, &waiter));
        assert_int_equal(penstock_waiter_step(waiter, NULL, NULL), PENSTOCK_PENDING);
        await_sending(limiter);
        assert_int_equal(penstock_waiter_step(waiter, NULL, NULL), PENSTOCK_PENDING);
        penstock_waiter_free(waiter);
        resume_redis();
        peek(limiter, "k", 1); /* The undoing is queued before this one's answer. */
        assert_int_equal(peek(limiter, "k", 1).remaining, 3);
        penstock_close(limiter);
    }
}

static struct redis_request *new_take(void)
{
    struct redis_request *request = pk_request_new(1);
    request->checks[0] =
        (struct redis_check){.rate = {.count = 1, .capacity = 1, .period_ns = SECOND}, .cost = 1};
    return request;
}

/* The node's thread takes nothing off the queue while this one holds the mutex. */
TEST(a_nodes_queue_takes_exactly_its_size)
{
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/h");
    struct redis_store *redis = (struct redis_store *)penstock_get_store(limiter);
    size_t accepted = 0;
    pthread_mutex_lock(&redis->monitor.mutex);
    for (size_t i = 0; i < QUEUE_MAX + 10; i++) {
        struct redis_request *request = new_take();
        pk_dispatch_send(&redis->dispatcher, request);
        accepted += request->status == PENSTOCK_OK;
        pk_dispatch_abandon(&redis->dispatcher, request, false);
    }
    pthread_mutex_unlock(&redis->monitor.mutex);
    assert_int_equal(accepted, QUEUE_MAX);
    penstock_close(limiter);
}

TEST(a_slow_redis_is_owed_no_more_than_the_queue_and_what_is_in_flight)
{
    static penstock_waiter *waiters[QUEUE_MAX + IN_FLIGHT_MAX + 1];
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/h");
    penstock_check check = check_of(limiter, "k", 1);
    penstock_status status = PENSTOCK_PENDING;
    size_t count = 0;
    pause_redis();
    for (; count < COUNT_OF(waiters) && status == PENSTOCK_PENDING; count++) {
        assert_ok(
            penstock_submit(PENSTOCK_PEEK, &check, 1, PENSTOCK_NOW, NULL, NULL, &waiters[count]));
        status = penstock_waiter_step(waiters[count], NULL, NULL);
    }
    resume_redis();
    assert_int_equal(status, PENSTOCK_UNAVAILABLE);
    assert_true(count > QUEUE_MAX);

    /* Only that one is refused. All those before it get their answers. */
    for (size_t i = 0; i < count - 1; i++) {
        while ((status = penstock_waiter_step(waiters[i], NULL, NULL)) == PENSTOCK_PENDING)
            usleep(1000);
        assert_ok(status);
    }
    for (size_t i = 0; i < count; i++)
        penstock_waiter_free(waiters[i]);
    penstock_close(limiter);
}

static struct redis_request *send_take(struct redis_store *redis)
{
    struct redis_request *request = new_take();
    pthread_mutex_lock(&redis->monitor.mutex);
    pk_dispatch_send(&redis->dispatcher, request);
    while (request->pending_parts)
        pk_monitor_sleep(&redis->monitor, MS);
    pthread_mutex_unlock(&redis->monitor.mutex);
    return request;
}

TEST(a_failed_request_says_whether_redis_may_have_run_it)
{
    penstock_limiter *limiter = open_node(NULL, "prefix=ran&timeout=500ms", "1/s");
    struct redis_store *redis = (struct redis_store *)penstock_get_store(limiter);
    tell_redis("CONFIG SET maxmemory 1");
    struct redis_request *refused = send_take(redis);
    tell_redis("CONFIG SET maxmemory 0");
    while (peek(limiter, "k", 1).flags & PENSTOCK_FLAG_DEGRADED)
        usleep(1000);
    pause_redis();
    struct redis_request *unanswered = send_take(redis), *unsent = send_take(redis);
    resume_redis();
    struct redis_request *requests[] = {refused, unanswered, unsent};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        assert_int_equal(requests[i]->status, PENSTOCK_UNAVAILABLE);
        assert_int_equal(requests[i]->parts->may_have_run, requests[i] == unanswered);
        free(requests[i]);
    }
    penstock_close(limiter);
}

TEST(a_flood_of_bans_displaces_none_of_a_client_that_keeps_coming)
{
    penstock_limiter *limiter = open_node(NULL, "prefix=bans&sync_keys=1000&timeout=1s", "1/h");
    assert_ok(penstock_ban(limiter, "regular", 7, DAY_NS, NULL));
    for (unsigned key = 0; key < 4000; key++) {
        assert_ok(penstock_ban(limiter, &key, sizeof key, 2 * DAY_NS, NULL));
        if (key % 100 == 0)
            assert_int_equal(peek(limiter, "regular", 1).flags, PENSTOCK_FLAG_BANNED);
    }
    tell_redis("CONFIG SET maxmemory 1");
    penstock_decision decision = peek(limiter, "regular", 1);
    tell_redis("CONFIG SET maxmemory 0");
    assert_int_equal(decision.flags, PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_DEGRADED);
    penstock_close(limiter);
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
    ((struct redis_store *)stores[1])->epoch_offset += 3600 * SECOND;
    assert_true(penstock_now(nodes[1]) - penstock_now(nodes[0]) > 3500 * SECOND);
    unsigned passed = 0;
    for (int i = 0; i < 100; i++)
        passed += passes(nodes[i % 2], "k", 1);
    assert_int_equal(passed, 5);
    assert_int_equal(take(nodes[0], "k", 2).flags, PENSTOCK_FLAG_REMEMBERED);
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

TEST(a_remembered_refusal_starts_other_limits_bans_and_follows_the_cost)
{
    penstock_limiter *site = open_on_real_clock(NULL, NULL, "10/10h");
    penstock_limiter *own = open_on_real_clock(penstock_get_store(site), NULL, "1/h ban 2d");
    penstock_check both[] = {check_of(site, "", 1), check_of(own, "k", 1)};
    penstock_decision group;
    take(own, "k", 1);
    assert_int_equal(passes(site, "", 11), 10);
    assert_in_range(take(site, "", 10).retry_after_ns, 35900 * SECOND, 36000 * SECOND);
    assert_ok(penstock_decide(PENSTOCK_TAKE, both, 2, PENSTOCK_NOW, &group, NULL));
    assert_int_equal(group.flags, PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_BAN_STARTED);
    assert_ok(penstock_ban(site, NULL, 0, DAY_NS, NULL));
    assert_int_equal(take(site, "", 1).flags, PENSTOCK_FLAG_BANNED);
    penstock_close(site);
    penstock_close(own);
}

TEST(a_sync_takes_back_no_refill)
{
    penstock_limiter *node = open_node(NULL, "prefix=refill&sync=1h", "1/200ms");
    assert_int_equal(passes(node, "k", 1), 1);
    usleep(300000);
    sync_now(node);
    assert_int_equal(passes(node, "k", 1), 1);
    penstock_close(node);
}

TEST(use_that_two_nodes_made_in_the_same_time_adds_up)
{
    penstock_limiter *nodes[] = {open_node(NULL, "prefix=sum&sync=1h", "1/s"),
                                 open_node(NULL, "prefix=sum&sync=1h", "1/s")};
    int64_t start_ns = take(nodes[0], "k", 1).time_ns;
    take(nodes[1], "k", 1);
    usleep(1100000);
    sync_now(nodes[0]);
    sync_now(nodes[1]);
    penstock_decision after = peek(nodes[1], "k", 1);
    assert_int_equal(after.verdict, PENSTOCK_DENY);
    assert_true(after.time_ns + after.retry_after_ns >= start_ns + 1990 * MS);
    penstock_close(nodes[0]);
    penstock_close(nodes[1]);
}

TEST(a_counters_use_is_sent_after_its_window_has_ended)
{
    penstock_limiter *node = open_node(NULL, "prefix=late&sync=1h", "1000/s sliding-counter");
    penstock_limiter *exact = open_node(NULL, "prefix=late", "1000/s sliding-counter");
    penstock_decision taken = take(node, "k", 1000);
    int64_t gone_ns = taken.time_ns + taken.reset_ns;
    usleep((useconds_t)((taken.reset_ns - 950 * MS) / 1000));
    sync_now(node);
    penstock_decision after[] = {peek(node, "k", 1), peek(exact, "k", 1)};
    for (size_t i = 0; i < COUNT_OF(after); i++) {
        assert_in_range(after[i].time_ns, gone_ns - SECOND, gone_ns - 1);
        assert_int_equal(after[i].reset_ns, gone_ns - after[i].time_ns);
    }
    penstock_close(node);
    penstock_close(exact);
}

TEST(a_ban_and_a_reset_hold_on_a_local_first_node_without_redis)
{
    penstock_limiter *node = open_node("redis://127.0.0.1:1", "sync=1h", "2/h");
    assert_ok(penstock_ban(node, "k", 1, DAY_NS, NULL));
    assert_int_equal(take(node, "k", 1).flags, PENSTOCK_FLAG_BANNED | PENSTOCK_FLAG_DEGRADED);
    assert_ok(penstock_reset(node, "k", 1, NULL));
    assert_int_equal(passes(node, "k", 3), 2);
    penstock_close(node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_does_not_block_and_the_answer_wakes_it),
        cmocka_unit_test(a_wait_that_is_cancelled_on_its_way_spends_nothing),
        cmocka_unit_test(a_nodes_queue_takes_exactly_its_size),
        cmocka_unit_test(a_slow_redis_is_owed_no_more_than_the_queue_and_what_is_in_flight),
        cmocka_unit_test(a_failed_request_says_whether_redis_may_have_run_it),
        cmocka_unit_test(a_flood_of_bans_displaces_none_of_a_client_that_keeps_coming),
        cmocka_unit_test(waits_are_paced),
        cmocka_unit_test(the_nodes_clocks_do_not_matter_and_a_refusal_is_remembered),
        cmocka_unit_test(a_new_count_applies_from_the_last_use_even_past_what_doubles_hold),
        cmocka_unit_test(a_remembered_refusal_starts_other_limits_bans_and_follows_the_cost),
        cmocka_unit_test(a_sync_takes_back_no_refill),
        cmocka_unit_test(use_that_two_nodes_made_in_the_same_time_adds_up),
        cmocka_unit_test(a_counters_use_is_sent_after_its_window_has_ended),
        cmocka_unit_test(a_ban_and_a_reset_hold_on_a_local_first_node_without_redis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
