/* A Redis store across fork(). TEST_IN_REDIS is a URL that ends in a query, of any topology. */
#include <penstock-redis.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

enum {
    CAPACITY = 1000000000,
    CHILDREN = 4,
    CHILD_TAKES = 5,
    BUSY_FORKS = 40,
};

#define LIMIT "1000000000/366d fixed-window"

/* Two limiters share their counts if they have the same prefix. */
static penstock_limiter *open_with(const char *prefix, const char *options, const char *limit)
{
    char url[2048];
    snprintf(url, sizeof url, "%s&prefix=%s&%s", getenv("TEST_IN_REDIS"), prefix, options);
    penstock_store *store = penstock_redis_open(url, NULL, NULL);
    penstock_limiter *limiter =
        store ? penstock_open(limit, &(penstock_options){.store = store}, NULL) : NULL;
    penstock_store_close(store);
    return limiter;
}

static uint64_t used_in_redis(const char *prefix, const char *key)
{
    penstock_limiter *limiter = open_with(prefix, "on_error=fail", LIMIT);
    uint64_t used = CAPACITY - peek(limiter, key, 0).remaining;
    penstock_close(limiter);
    return used;
}

/* cmocka's assertions work only on the main thread of the parent, so the rest return a bool. */
static bool takes_undegraded(penstock_limiter *limiter, const char *key, int count)
{
    for (int i = 0; i < count; i++) {
        penstock_decision decision;
        if (penstock_take(limiter, key, strlen(key), 1, &decision) != PENSTOCK_OK ||
            decision.verdict != PENSTOCK_ALLOW || decision.flags)
            return false;
    }
    return true;
}

/* The child runs the function and closes the limiter. An alarm ends it if it deadlocks. */
static pid_t start_child(bool (*run)(penstock_limiter *), penstock_limiter *limiter)
{
    pid_t child = fork();
    if (child)
        return child;
    alarm(30);
    bool ok = run(limiter);
    penstock_close(limiter);
    _exit(ok ? 0 : 1);
}

static bool succeeds(pid_t child)
{
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool do_nothing(penstock_limiter *limiter)
{
    return limiter;
}

static bool take_some(penstock_limiter *limiter)
{
    return takes_undegraded(limiter, "k", CHILD_TAKES);
}

static bool fork_before_and_after_taking(penstock_limiter *limiter)
{
    return succeeds(start_child(take_some, limiter)) && take_some(limiter) &&
           succeeds(start_child(take_some, limiter));
}

static void count_across_idle_forks(const char *prefix, const char *options)
{
    penstock_limiter *limiter = open_with(prefix, options, LIMIT);
    assert_true(takes_undegraded(limiter, "k", 100));
    pid_t children[CHILDREN];
    for (size_t i = 0; i < CHILDREN; i++)
        children[i] = start_child(take_some, limiter);
    assert_true(takes_undegraded(limiter, "k", 100));
    for (size_t i = 0; i < CHILDREN; i++)
        assert_true(succeeds(children[i]));
    assert_true(succeeds(start_child(do_nothing, limiter)));
    assert_true(succeeds(start_child(fork_before_and_after_taking, limiter)));
    assert_true(takes_undegraded(limiter, "k", 100));
    penstock_close(limiter);
    assert_int_equal(used_in_redis(prefix, "k"), 300 + (CHILDREN + 3) * CHILD_TAKES);
}

TEST(parent_children_and_grandchildren_share_one_count)
{
    count_across_idle_forks("idle", "");
}

TEST(usage_that_was_unsent_at_the_fork_reaches_redis_once)
{
    count_across_idle_forks("idle-local", "sync=1h");
}

static bool has_two_left(penstock_limiter *limiter)
{
    return takes_undegraded(limiter, "k", 2) && !penstock_allow(limiter, "k", 1);
}

TEST(a_local_first_child_starts_from_its_parents_counts)
{
    penstock_limiter *limiter = open_with("counts", "sync=1h", "10/366d");
    assert_true(takes_undegraded(limiter, "k", 8));
    assert_true(succeeds(start_child(has_two_left, limiter)));
    penstock_close(limiter);
}

static bool syncs_without_closing(penstock_limiter *limiter)
{
    penstock_limiter *exact = open_with("syncs", "", LIMIT);
    penstock_decision decision = {.remaining = CAPACITY};
    bool ok = take_some(limiter);
    while (ok && decision.remaining != CAPACITY - CHILD_TAKES)
        ok = penstock_peek(exact, "k", 1, 0, &decision) == PENSTOCK_OK && usleep(1000) == 0;
    penstock_close(exact);
    return ok;
}

TEST(a_local_first_child_syncs_by_itself)
{
    penstock_limiter *limiter = open_with("syncs", "sync=5ms", LIMIT);
    assert_true(succeeds(start_child(syncs_without_closing, limiter)));
    penstock_close(limiter);
}

/* The sum of the open sockets' inode numbers, which changes if any is opened, closed or replaced.
 */
static uint64_t socket_checksum(void)
{
    uint64_t sum = 0;
    struct stat status;
    for (int fd = 0; fd < 256; fd++)
        if (fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode))
            sum += status.st_ino;
    return sum;
}

static uint64_t sockets_without_a_store;

static bool has_no_socket_until_it_decides(penstock_limiter *limiter)
{
    return socket_checksum() == sockets_without_a_store && take_some(limiter) &&
           socket_checksum() != sockets_without_a_store;
}

TEST(a_child_has_none_of_the_parents_sockets_and_the_parent_keeps_them)
{
    sockets_without_a_store = socket_checksum();
    penstock_limiter *limiter = open_with("sockets", "", LIMIT);
    assert_true(take_some(limiter));
    uint64_t before;
    do { /* Sentinel's second connection may still be on its way. */
        before = socket_checksum();
        usleep(200000);
    } while (socket_checksum() != before);
    assert_true(succeeds(start_child(has_no_socket_until_it_decides, limiter)));
    assert_true(take_some(limiter));
    assert_int_equal(socket_checksum(), before);
    penstock_close(limiter);
}

struct load {
    penstock_limiter *limiter;
    atomic_bool stop;
    _Atomic uint64_t passed;
};

static void *keep_taking(void *argument)
{
    struct load *load = argument;
    while (!load->stop) {
        load->passed += penstock_allow(load->limiter, "k", 1);
        penstock_store_health(penstock_get_store(load->limiter), NULL);
    }
    return NULL;
}

/* This keeps connections, and with TLS handshakes, under way. */
static void *keep_opening(void *argument)
{
    struct load *load = argument;
    while (!load->stop) {
        penstock_close(open_with("other", "", LIMIT));
        usleep(2000);
    }
    return NULL;
}

/* Returns how many takes passed in the parent. */
static uint64_t fork_under_load(penstock_limiter *limiter, bool (*run)(penstock_limiter *))
{
    struct load load = {.limiter = limiter};
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, i ? keep_taking : keep_opening, &load),
                         0);
    int succeeded = 0;
    while (succeeded < BUSY_FORKS && succeeds(start_child(run, limiter)))
        succeeded++;
    load.stop = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(succeeded, BUSY_FORKS);
    return load.passed;
}

static void count_across_busy_forks(const char *prefix, const char *options)
{
    penstock_limiter *limiter = open_with(prefix, options, LIMIT);
    uint64_t passed = fork_under_load(limiter, take_some);
    assert_int_equal(stats_of(limiter).degraded, 0);
    penstock_close(limiter);
    assert_int_equal(used_in_redis(prefix, "k"), passed + (uint64_t)BUSY_FORKS * CHILD_TAKES);
}

TEST(forks_while_decisions_are_in_flight_count_each_take_once)
{
    count_across_busy_forks("busy", "");
}

TEST(forks_while_syncs_are_in_flight_count_each_take_once)
{
    count_across_busy_forks("busy-local", "sync=1ms");
}

static bool takes_degraded(penstock_limiter *limiter)
{
    penstock_decision decision;
    return penstock_take(limiter, "k", 1, 1, &decision) == PENSTOCK_OK &&
           decision.flags == PENSTOCK_FLAG_DEGRADED;
}

TEST(forks_during_an_outage_leave_the_fallback_store_usable)
{
    penstock_store *store = penstock_redis_open("redis+unix:///dev/null/no-redis", NULL, NULL);
    penstock_limiter *limiter = open_on_real_clock(store, NULL, LIMIT);
    penstock_store_close(store);
    fork_under_load(limiter, takes_degraded);
    penstock_close(limiter);
}

static bool recovers_from_having_no_descriptors(penstock_limiter *limiter)
{
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max});
    bool degraded = takes_degraded(limiter);
    setrlimit(RLIMIT_NOFILE, &usual);
    while (takes_degraded(limiter))
        usleep(1000);
    return degraded && take_some(limiter);
}

TEST(a_child_that_cannot_connect_degrades_and_tries_again)
{
    penstock_limiter *limiter = open_with("descriptors", "", LIMIT);
    assert_true(succeeds(start_child(recovers_from_having_no_descriptors, limiter)));
    penstock_close(limiter);
}

static bool clears(penstock_limiter *limiter)
{
    return penstock_clear(limiter) == PENSTOCK_OK;
}

TEST(a_childs_first_call_may_be_a_clear)
{
    penstock_limiter *limiter = open_with("clear", "", LIMIT);
    assert_true(take_some(limiter));
    assert_true(succeeds(start_child(clears, limiter)));
    assert_int_equal(used_in_redis("clear", "k"), 0);
    penstock_close(limiter);
}

static penstock_waiter *parents_waiter;

static bool frees_the_parents_waiter(penstock_limiter *limiter)
{
    bool ok = take_some(limiter);
    penstock_waiter_free(parents_waiter);
    return ok;
}

static void set_flag(void *flag)
{
    *(atomic_bool *)flag = true;
}

TEST(a_child_does_not_refund_a_take_that_its_parent_submitted)
{
    penstock_limiter *limiter = open_with("submitted", "", LIMIT);
    penstock_check check = check_of(limiter, "submitted", 7);
    atomic_bool answered = false;
    assert_ok(penstock_submit(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, set_flag, &answered,
                              &parents_waiter));
    penstock_status status = penstock_waiter_step(parents_waiter, NULL, NULL);
    while (status == PENSTOCK_PENDING && !answered)
        usleep(1000);
    assert_true(succeeds(start_child(frees_the_parents_waiter, limiter)));
    assert_ok(penstock_waiter_step(parents_waiter, NULL, NULL));
    penstock_waiter_free(parents_waiter);
    assert_int_equal(used_in_redis("submitted", "submitted"), 7);
    penstock_close(limiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parent_children_and_grandchildren_share_one_count),
        cmocka_unit_test(usage_that_was_unsent_at_the_fork_reaches_redis_once),
        cmocka_unit_test(a_local_first_child_starts_from_its_parents_counts),
        cmocka_unit_test(a_local_first_child_syncs_by_itself),
        cmocka_unit_test(a_child_has_none_of_the_parents_sockets_and_the_parent_keeps_them),
        cmocka_unit_test(forks_while_decisions_are_in_flight_count_each_take_once),
        cmocka_unit_test(forks_while_syncs_are_in_flight_count_each_take_once),
        cmocka_unit_test(forks_during_an_outage_leave_the_fallback_store_usable),
        cmocka_unit_test(a_child_that_cannot_connect_degrades_and_tries_again),
        cmocka_unit_test(a_childs_first_call_may_be_a_clear),
        cmocka_unit_test(a_child_does_not_refund_a_take_that_its_parent_submitted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
