/* The local table on one machine, where it has to be exact. TEST_IN_REDIS names a Redis of its own.
 */
#include <hiredis/hiredis.h>
#include <penstock-redis.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "redis/store.h"

#include "model.h"

static penstock_store *open_node(const char *query)
{
    static unsigned opened;
    char url[192];
    snprintf(url, sizeof url, "%s?timeout=10s&prefix=local-%u&%s", getenv("TEST_IN_REDIS"),
             opened++, query);
    penstock_store *store = penstock_redis_open(url, NULL, NULL);
    assert_non_null(store);
    return store;
}

static unsigned passes_in_turn(penstock_limiter *limiter, unsigned first_key, unsigned keys)
{
    unsigned passed = 0;
    for (unsigned key = first_key; key < first_key + keys; key++)
        passed += penstock_allow(limiter, &key, sizeof key);
    return passed;
}

struct modelled_key {
    struct model model;
    int64_t banned_until;
};

static void check_operation(penstock_limiter *limiter, struct modelled_key *key, unsigned name,
                            uint64_t *seed)
{
    static const penstock_operation operations[] = {PENSTOCK_CHARGE, PENSTOCK_REFUND,
                                                    PENSTOCK_BAN,    PENSTOCK_RESET,
                                                    PENSTOCK_PEEK,   PENSTOCK_PEEK};
    uint64_t choice = random_below(seed, 40);
    penstock_operation operation =
        choice < COUNT_OF(operations) ? operations[choice] : PENSTOCK_TAKE;
    penstock_check check = {.limiter = limiter,
                            .key = &name,
                            .key_size = sizeof name,
                            .cost = 1 + random_below(seed, 3),
                            .ban_ns = 5 * MS};
    penstock_decision got;
    assert_ok(penstock_decide(operation, &check, 1, PENSTOCK_NOW, &got, NULL));
    int64_t now = got.time_ns;

    penstock_decision expected = model_peek(&key->model, now, key->banned_until, check.cost);
    if (operation == PENSTOCK_TAKE || operation == PENSTOCK_PEEK)
        assert_int_equal(got.verdict, expected.verdict);
    if (operation == PENSTOCK_CHARGE || (operation == PENSTOCK_TAKE && !expected.retry_after_ns))
        model_spend(&key->model, now, check.cost);
    else if (operation == PENSTOCK_REFUND)
        model_refund(&key->model, now, check.cost, PENSTOCK_LATEST);
    else if (operation == PENSTOCK_BAN)
        key->banned_until = max_i64(key->banned_until, now + check.ban_ns);
    else if (operation == PENSTOCK_RESET)
        key->model.count = 0, key->model.lack = 0, key->banned_until = 0;
    assert_int_equal(got.remaining, model_peek(&key->model, now, key->banned_until, 0).remaining);
}

/* Syncs run all the while. A bucket may gain what refills in one interval, so its period is long.
 */
TEST(random_operations_decide_as_the_model_does)
{
    static const char *const limits[] = {"20/366d", "20/366d fixed-window", "20/50ms fixed-window",
                                         "20/366d sliding-counter", "20/50ms sliding-counter"};
    static struct modelled_key keys[4];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        penstock_store *store = open_node("sync=1ms");
        penstock_limiter *limiter = open_on_real_clock(store, NULL, limits[i]);
        memset(keys, 0, sizeof keys);
        for (size_t k = 0; k < COUNT_OF(keys); k++)
            assert_ok(penstock_get_limit(limiter, &keys[k].model.limit));
        assert_ok(penstock_reset(limiter, "sets the node's clock", 1, NULL));
        for (int step = 0; step < 2000; step++) {
            unsigned name = (unsigned)random_below(&seed, COUNT_OF(keys));
            check_operation(limiter, &keys[name], name, &seed);
            if (!random_below(&seed, 8))
                usleep((useconds_t)random_below(&seed, 1500));
        }
        penstock_close(limiter);
        penstock_store_close(store);
    }
}

/* A Redis that is out of memory rejects every call. */
static void set_outage(bool is_away)
{
    const char *url = getenv("TEST_IN_REDIS");
    redisContext *redis =
        redisConnect("127.0.0.1", url ? (int)strtol(strrchr(url, ':') + 1, NULL, 10) : 0);
    redisReply *reply = redisCommand(redis, "CONFIG SET maxmemory %d", is_away);
    assert_true(reply && reply->type != REDIS_REPLY_ERROR);
    freeReplyObject(reply);
    redisFree(redis);
}

static void await_redis(penstock_limiter *limiter)
{
    while (peek(limiter, "any", 1).flags & PENSTOCK_FLAG_DEGRADED)
        usleep(1000);
}

TEST(random_operations_decide_as_the_model_does_through_outages)
{
    static const char *const limits[] = {"40/366d", "40/366d fixed-window", "40/366d sliding-log",
                                         "40/366d sliding-counter"};
    static struct modelled_key keys[4];
    uint64_t seed = 2;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        penstock_store *store = open_node("on_error=local");
        penstock_limiter *limiter = open_on_real_clock(store, NULL, limits[i]);
        memset(keys, 0, sizeof keys);
        for (size_t k = 0; k < COUNT_OF(keys); k++)
            assert_ok(penstock_get_limit(limiter, &keys[k].model.limit));
        for (int turn = 1; turn <= 20; turn++) {
            set_outage(turn % 2);
            if (turn % 2 == 0)
                await_redis(limiter);
            for (int step = 0; step < 100; step++) {
                unsigned name = (unsigned)random_below(&seed, COUNT_OF(keys));
                check_operation(limiter, &keys[name], name, &seed);
            }
        }
        assert_true(stats_of(limiter).degraded >= 1000);
        penstock_close(limiter);
        penstock_store_close(store);
    }
}

#if !SANITIZED /* whose own locks do not survive a fork beside busy threads */
/* Each take changes three entries, and a process spends most of its time with the lock. */
TEST(a_process_that_is_killed_leaves_no_take_half_made)
{
    const uint64_t count = 1000000000;
    penstock_store *store = penstock_redis_open("redis://127.0.0.1:1", NULL, NULL);
    penstock_limiter *limiter = open_on_real_clock(store, NULL, "1000000000/366d fixed-window");
    penstock_check checks[] = {check_of(limiter, "a", 1), check_of(limiter, "b", 1),
                               check_of(limiter, "c", 1)};
    const struct local_header *header = ((struct redis_store *)store)->local.table.header;
    unsigned interrupted = 0;
    for (int attempt = 0; attempt < 2000 && interrupted < 20; attempt++) {
        uint64_t before = peek(limiter, "a", 0).remaining;
        pid_t child = fork();
        for (uint64_t left = count / 100; !child && left; left--)
            penstock_decide(PENSTOCK_TAKE, checks, COUNT_OF(checks), PENSTOCK_NOW, NULL, NULL);
        if (!child)
            _exit(0);
        while (peek(limiter, "a", 0).remaining == before)
            usleep(100);
        usleep(200);
        kill(child, SIGKILL);
        assert_int_equal(waitpid(child, NULL, 0), child);
        interrupted += header->undo_count > 0;
        uint64_t remaining = peek(limiter, "a", 0).remaining;
        assert_in_range(remaining, 1, before - 1);
        assert_int_equal(peek(limiter, "b", 0).remaining, remaining);
        assert_int_equal(peek(limiter, "c", 0).remaining, remaining);
    }
    assert_int_equal(interrupted, 20);
    penstock_close(limiter);
    penstock_store_close(store);
}
#endif

TEST(up_to_the_capacity_no_key_is_forgotten_and_past_it_evictions_are_counted)
{
    static const struct {
        const char *query;
        unsigned capacity;
    } nodes[] = {{"sync=1h", 131072}, {"sync=10ms&sync_keys=5000", 5000}};
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        penstock_store *store = open_node(nodes[i].query);
        penstock_limiter *limiter = open_on_real_clock(store, NULL, "1/366d fixed-window");
        for (int round = 0; round < 3; round++)
            assert_int_equal(passes_in_turn(limiter, 0, nodes[i].capacity),
                             round ? 0 : nodes[i].capacity);
        assert_ok(penstock_store_health(store, NULL));

        penstock_error problem;
        assert_int_equal(passes_in_turn(limiter, nodes[i].capacity, 10), 10);
        assert_int_equal(stats_of(limiter).evictions, 10);
        assert_int_equal(penstock_store_health(store, &problem), PENSTOCK_FULL);
        assert_contains(problem.message, "sync_keys");
        assert_ok(penstock_clear(limiter));
        assert_int_equal(passes_in_turn(limiter, 0, 100), 100);
        assert_int_equal(stats_of(limiter).evictions, 10);
        penstock_close(limiter);
        penstock_store_close(store);
    }
}

TEST(keys_that_have_expired_make_way_before_any_other)
{
    penstock_store *store = open_node("sync=1h&sync_keys=1000");
    penstock_limiter *lasting = open_on_real_clock(store, NULL, "1/366d");
    penstock_limiter *brief = open_on_real_clock(store, NULL, "1/ms");
    assert_int_equal(passes_in_turn(lasting, 0, 990), 990);
    for (unsigned round = 0; round < 100; round++) {
        assert_int_equal(passes_in_turn(brief, round * 10, 10), 10);
        usleep(1100);
    }
    assert_int_equal(passes_in_turn(lasting, 0, 990), 0);
    assert_int_equal(stats_of(brief).evictions, 0);
    penstock_close(lasting);
    penstock_close(brief);
    penstock_store_close(store);
}

TEST(a_wrong_capacity_is_refused)
{
    static const char *const wrong[] = {"", "999", "100000001", "-5000", "5000k", "4294968296"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        char url[64];
        penstock_error error;
        snprintf(url, sizeof url, "redis://127.0.0.1:1?sync=1s&sync_keys=%s", wrong[i]);
        assert_null(penstock_redis_open(url, NULL, &error));
        assert_contains(error.message, "sync_keys");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_operations_decide_as_the_model_does),
        cmocka_unit_test(random_operations_decide_as_the_model_does_through_outages),
#if !SANITIZED
        cmocka_unit_test(a_process_that_is_killed_leaves_no_take_half_made),
#endif
        cmocka_unit_test(up_to_the_capacity_no_key_is_forgotten_and_past_it_evictions_are_counted),
        cmocka_unit_test(keys_that_have_expired_make_way_before_any_other),
        cmocka_unit_test(a_wrong_capacity_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
