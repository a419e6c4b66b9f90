#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static penstock_topic_result call(penstock_topic *topic, penstock_topic_operation operation,
                                  const char *text)
{
    penstock_topic_result result;
    assert_ok(penstock_topic_start(topic, operation, text, strlen(text)));
    assert_ok(penstock_topic_finish(topic, true, &result, NULL));
    return result;
}

static void assert_reads(penstock_topic *topic, const char *text, bool is_from_start)
{
    penstock_topic_result result = call(topic, PENSTOCK_TOPIC_READ, "");
    assert_int_equal(result.size, strlen(text));
    assert_memory_equal(result.bytes, text, result.size);
    assert_int_equal(result.is_from_start, is_from_start);
}

TEST(compacting_keeps_what_came_meanwhile_and_only_the_first_counts)
{
    penstock_store *store = open_store("1MiB");
    penstock_topic *one = penstock_topic_open(store, "news", NULL);
    penstock_topic *two = penstock_topic_open(store, "news", NULL);
    assert_null(penstock_topic_open(store, "../news", NULL));
    call(one, PENSTOCK_TOPIC_APPEND, "ab");
    assert_reads(two, "ab", true);
    call(one, PENSTOCK_TOPIC_APPEND, "c");
    assert_reads(two, "c", false);
    assert_reads(one, "abc", true);
    call(two, PENSTOCK_TOPIC_APPEND, "d");
    penstock_topic_result result = call(one, PENSTOCK_TOPIC_COMPACT, "SUM");
    assert_true(result.summary_bytes == 3 && result.appended_bytes == 1);
    call(two, PENSTOCK_TOPIC_COMPACT, "late");
    assert_reads(two, "SUMd", true);
    call(two, PENSTOCK_TOPIC_COMPACT, "S");
    assert_reads(one, "S", true);
    assert_reads(one, "", false);
    penstock_topic_rewind(one);
    assert_reads(one, "S", true);

    char *all = calloc(1, PENSTOCK_TOPIC_MAX_BYTES);
    assert_ok(penstock_topic_start(one, PENSTOCK_TOPIC_APPEND, all, PENSTOCK_TOPIC_MAX_BYTES));
    assert_int_equal(penstock_topic_start(one, PENSTOCK_TOPIC_READ, NULL, 0), PENSTOCK_INVALID);
    assert_int_equal(penstock_topic_finish(one, true, NULL, NULL), PENSTOCK_FULL);
    assert_ok(penstock_topic_start(one, PENSTOCK_TOPIC_READ, NULL, 0));
    free(all);
    penstock_topic_close(one);
    penstock_topic_close(two);
    penstock_store_close(store);
}

static void run(penstock_topic *topic, penstock_topic_operation operation, const void *bytes,
                size_t size, penstock_topic_result *result)
{
    if (penstock_topic_start(topic, operation, bytes, size) != PENSTOCK_OK ||
        penstock_topic_finish(topic, true, result, NULL) != PENSTOCK_OK)
        _exit(1);
}

/* The topic is always some copies of one line. */
static const char line[] = "the quick brown fox jumps over the lazy dog\n";

static _Noreturn void write_until_killed(penstock_topic *topic)
{
    alarm(20);
    for (penstock_topic_result result;;) {
        run(topic, PENSTOCK_TOPIC_APPEND, line, strlen(line), &result);
        run(topic, PENSTOCK_TOPIC_READ, NULL, 0, &result);
        if (result.appended_bytes > 5 * strlen(line))
            run(topic, PENSTOCK_TOPIC_COMPACT, line, strlen(line), &result);
    }
}

TEST(writers_that_are_killed_leave_it_whole)
{
    penstock_store *store = penstock_store_open_shared(1 << 20, NULL);
    penstock_topic *topic = penstock_topic_open(store, "news", NULL);
    uint64_t seed = 1;
    call(topic, PENSTOCK_TOPIC_APPEND, line);
    for (int round = 0; round < 100; round++) {
        pid_t writers[2];
        for (size_t i = 0; i < COUNT_OF(writers); i++)
            if (!(writers[i] = fork()))
                write_until_killed(topic);
        usleep((useconds_t)random_below(&seed, 3000));
        for (size_t i = 0; i < COUNT_OF(writers); i++) {
            kill(writers[i], SIGKILL);
            waitpid(writers[i], NULL, 0);
        }
        penstock_topic_rewind(topic);
        penstock_topic_result result = call(topic, PENSTOCK_TOPIC_READ, "");
        assert_true(result.size && result.size % strlen(line) == 0);
        for (size_t at = 0; at < result.size; at += strlen(line))
            assert_memory_equal((const char *)result.bytes + at, line, strlen(line));
    }
    penstock_topic_close(topic);
    penstock_store_close(store);
}

TEST(a_fingerprint_finds_its_key_under_its_own_name_only)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *own = open_limiter(store, "own", "5/h");
    penstock_limiter *other = open_limiter(store, "other", "5/h");
    take(own, "k", 2);
    take(other, "k", 1);
    uint64_t fingerprint = penstock_fingerprint(own, "k", 1);
    penstock_check check = {own, &fingerprint, sizeof fingerprint,
                            .flags = PENSTOCK_CHECK_FINGERPRINT};
    penstock_decision decision;
    assert_ok(penstock_decide(PENSTOCK_PEEK, &check, 1, PENSTOCK_NOW, &decision, NULL));
    assert_int_equal(decision.remaining, 3);
    check.limiter = other;
    assert_ok(penstock_decide(PENSTOCK_PEEK, &check, 1, PENSTOCK_NOW, &decision, NULL));
    assert_int_equal(decision.remaining, 5);
    check.key_size = 1;
    assert_int_equal(penstock_decide(PENSTOCK_PEEK, &check, 1, PENSTOCK_NOW, NULL, NULL),
                     PENSTOCK_INVALID);
    penstock_close(own);
    penstock_close(other);
    penstock_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compacting_keeps_what_came_meanwhile_and_only_the_first_counts),
        cmocka_unit_test(writers_that_are_killed_leave_it_whole),
        cmocka_unit_test(a_fingerprint_finds_its_key_under_its_own_name_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
