/* Failing allocations. The linker routes the library's calls through the wrappers here. */
#include <sys/mman.h>

#include "support.h"

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset);
void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset);

static long allocations, failing = -1;

static bool fails(void)
{
    return allocations++ == failing;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_malloc(size_t size)
{
    return fails() ? NULL : __real_malloc(size);
}

void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    return fails() ? MAP_FAILED : __real_mmap(at, size, protection, flags, fd, offset);
}

/* Fails the nth allocation from now, and no other. */
static void fail_allocation(long nth)
{
    failing = allocations + nth;
}

TEST(opening_reports_each_failed_allocation)
{
    penstock_limiter *limiter = NULL;
    long nth = 0;
    for (; !limiter; nth++) {
        penstock_error error = {0};
        fail_allocation(nth);
        limiter = penstock_open("1/h", NULL, &error);
        assert_int_equal(error.status, limiter ? PENSTOCK_OK : PENSTOCK_NO_MEMORY);
    }
    assert_true(nth > 1);
    fail_allocation(0);
    assert_null(penstock_cancel_new());
    assert_int_equal(passes(limiter, "k", 2), 1);
    penstock_close(limiter);
}

TEST(a_wait_without_memory_fails_and_spends_nothing)
{
    for (long nth = 0; nth < 3; nth++) {
        penstock_limiter *limiter = open_limiter(NULL, NULL, "1/h");
        take(limiter, "k", 1);
        fail_allocation(nth);
        assert_int_equal(penstock_wait(limiter, "k", 1, 1, PENSTOCK_FOREVER, NULL, NULL),
                         PENSTOCK_NO_MEMORY);
        assert_int_equal(stats_of(limiter).waiters, 0);
        now_ns = 3600 * SECOND;
        assert_ok(penstock_wait(limiter, "k", 1, 1, 0, NULL, NULL));
        penstock_close(limiter);
    }
}

TEST(deciding_allocates_nothing)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "20/h %s ban 1h", algorithms[i]);
        penstock_limiter *limiter = open_on_real_clock(NULL, NULL, limit);
        long before = allocations;
        for (unsigned n = 0; n < 100000; n++) {
            unsigned key = n % 2 ? n : n % 1000;
            penstock_check check = {
                .limiter = limiter, .key = &key, .key_size = sizeof key, .cost = 1};
            penstock_allow(limiter, &key, sizeof key);
            penstock_decide((penstock_operation)(n % 5), &check, 1, PENSTOCK_NOW, NULL, NULL);
        }
        assert_int_equal(allocations, before);
        penstock_close(limiter);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(opening_reports_each_failed_allocation),
        cmocka_unit_test(a_wait_without_memory_fails_and_spends_nothing),
        cmocka_unit_test(deciding_allocates_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
