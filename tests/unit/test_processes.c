/* Processes that share a store, and that race, fork and stop. */
#include "files.h"

TEST(eight_processes_that_race_to_create_the_file_admit_exactly_the_limit)
{
    for (size_t round = 0; round < 20; round++) {
        pid_t children[8];
        char limit[64];
        int passed = 0;
        new_path();
        snprintf(limit, sizeof limit, "100/%s %s", round % 2 ? "366d" : "d", algorithms[round % 4]);
        for (size_t i = 0; i < COUNT_OF(children); i++)
            if (!(children[i] = start_child()))
                _exit((int)passes(open_in_file("?size=1MiB", NULL, limit), "k", 1000));
        for (size_t i = 0; i < COUNT_OF(children); i++)
            passed += exit_status(children[i]);
        assert_int_equal(passed, 100);
    }
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

TEST(a_shared_store_is_one_for_all_children_and_takes_memory_as_it_is_used)
{
    penstock_error error;
    penstock_store *store = penstock_store_open_shared(1 << 30, &error);
    penstock_limiter *limiter = open_on_real_clock(store, NULL, "100/d");
    pid_t children[4];
    int passed = 0;
    for (size_t i = 0; i < COUNT_OF(children); i++)
        if (!(children[i] = start_child()))
            _exit((int)passes(limiter, "k", 1000));
    for (size_t i = 0; i < COUNT_OF(children); i++)
        passed += exit_status(children[i]);
    assert_int_equal(passed + passes(limiter, "k", 1), 100);

    static unsigned char resident[(1 << 30) / 4096];
    size_t resident_pages = 0;
    assert_int_equal(mincore(table_under(limiter)->header, 1 << 30, resident), 0);
    for (size_t i = 0; i < COUNT_OF(resident); i++)
        resident_pages += resident[i] & 1;
    assert_in_range(resident_pages, 1, COUNT_OF(resident) / 8);
    penstock_close(limiter);
    penstock_store_close(store);

    assert_null(penstock_store_open_shared(1000, &error));
    assert_contains(error.message, "256KiB");
}

TEST(on_error_decides_while_a_stopped_process_holds_the_locks)
{
    new_path();
    penstock_store *store = try_file("?size=256KiB", NULL);
    penstock_limiter *by_policy[PENSTOCK_ON_ERROR_FAIL];
    for (size_t i = 0; i < COUNT_OF(by_policy); i++)
        by_policy[i] = penstock_open("2/h",
                                     &(penstock_options){store, (char[]){(char)('a' + i), 0},
                                                         .on_error = (penstock_on_error)i},
                                     NULL);
    pid_t child = start_child();
    if (!child && pk_lock_all(table_in(store)))
        raise(SIGSTOP);
    if (!child)
        _exit(1);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);

    penstock_decision decision;
    penstock_check all[] = {check_of(by_policy[PENSTOCK_ON_ERROR_DENY], "k", 1),
                            check_of(by_policy[PENSTOCK_ON_ERROR_LOCAL], "k", 1),
                            check_of(by_policy[PENSTOCK_ON_ERROR_DEFAULT], "k", 1)};
    assert_ok(penstock_decide(PENSTOCK_TAKE, all, 3, PENSTOCK_NOW, &decision, NULL));
    assert_int_equal(decision.verdict, PENSTOCK_DENY);
    assert_int_equal(decision.flags, PENSTOCK_FLAG_DEGRADED | PENSTOCK_FLAG_FAILED_CLOSED);
    assert_int_equal(penstock_decide(PENSTOCK_TAKE, all + 1, 2, PENSTOCK_NOW, NULL, NULL),
                     PENSTOCK_UNAVAILABLE);
    assert_int_equal(passes(by_policy[PENSTOCK_ON_ERROR_LOCAL], "k", 5), 2);
    assert_int_equal(passes(by_policy[PENSTOCK_ON_ERROR_ALLOW], "k", 5), 5);
    assert_int_equal(stats_of(by_policy[0]).degraded, 11);
    kill_child(child);
    for (size_t i = 0; i < COUNT_OF(by_policy); i++) {
        assert_int_equal(passes(by_policy[i], "k", 5), 2);
        penstock_close(by_policy[i]);
    }
    penstock_store_close(store);
}

TEST(a_stopped_process_costs_a_bounded_wait_and_an_error)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "2/h");
    penstock_store *store = penstock_get_store(limiter);
    penstock_error error;
    char process[32];
    pid_t child = start_child();
    if (!child && pk_lock_all(table_under(limiter)))
        raise(SIGSTOP);
    if (!child)
        _exit(1);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    /* Closing a second handle must not give up this process's owner id. */
    penstock_store_close(try_file("", NULL));
    for (int i = 0; i < 100; i++)
        assert_int_equal(penstock_take(limiter, "k", 1, 1, NULL), PENSTOCK_UNAVAILABLE);
    assert_int_equal(penstock_store_health(store, &error), PENSTOCK_UNAVAILABLE);
    snprintf(process, sizeof process, "process %d ", child);
    assert_contains(error.message, process);
    kill_child(child);
    assert_int_equal(passes(limiter, "k", 3), 2);
    assert_ok(penstock_store_health(store, NULL));

    if (!(child = start_child())) {
        uint32_t parents_id = table_under(limiter)->header->last_owner_id - 1;
        _exit(pk_owner_process(table_in(store), parents_id) == getppid() ? 0 : 1);
    }
    assert_int_equal(exit_status(child), 0);
    penstock_close(limiter);
}

TEST(a_child_does_not_queue_behind_its_parents_waiters)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "2/h");
    penstock_check large = check_of(limiter, "k", 2);
    penstock_waiter *waiter;
    take(limiter, "k", 1);
    assert_ok(penstock_waiter_start(&large, 1, PENSTOCK_FOREVER, NULL, NULL, &waiter));
    assert_int_equal(penstock_waiter_step(waiter, NULL, NULL), PENSTOCK_PENDING);
    pid_t child = start_child();
    if (!child)
        _exit(penstock_wait(limiter, "k", 1, 1, 0, NULL, NULL));
    assert_ok(exit_status(child));
    assert_int_equal(passes(limiter, "k", 1), 0);
    penstock_waiter_free(waiter);
    penstock_close(limiter);
}

TEST(a_process_that_was_stopped_once_gets_the_full_timeout_again)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "9/h");
    pid_t child = start_child();
    while (!child) {
        if (!pk_lock_all(table_under(limiter)))
            _exit(1);
        raise(SIGSTOP);
        usleep(50000);
        pk_release_all(table_under(limiter));
        raise(SIGSTOP);
    }
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    assert_int_equal(penstock_take(limiter, "k", 1, 1, NULL), PENSTOCK_UNAVAILABLE);
    kill(child, SIGCONT);
    while (!penstock_allow(limiter, "k", 1))
        continue;
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    assert_ok(penstock_store_health(penstock_get_store(limiter), NULL));
    kill(child, SIGCONT);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    kill(child, SIGCONT);
    assert_ok(penstock_take(limiter, "k", 1, 1, NULL));
    kill_child(child);
    penstock_close(limiter);
}

TEST(descriptors_that_a_program_closes_do_no_harm)
{
    new_path();
    pid_t child = start_child();
    if (!child) {
        close(STDOUT_FILENO);
        open_in_file("?size=256KiB", NULL, "2/h");
        _exit(write(STDOUT_FILENO, "words", 5) < 0 ? 0 : 1);
    }
    assert_int_equal(exit_status(child), 0);

    penstock_limiter *limiter = open_in_file("", NULL, "2/h");
    if (!(child = start_child())) {
        dup2(memfd_create("log", 0), table_under(limiter)->file.fd);
        if (penstock_store_health(penstock_get_store(limiter), NULL) == PENSTOCK_OK)
            _exit(PENSTOCK_OK);
        _exit((int)penstock_take(limiter, "k", 1, 1, NULL));
    }
    assert_int_equal(exit_status(child), PENSTOCK_UNAVAILABLE);
    penstock_close(limiter);
}

/* Takes every lock for half a second at a time, with no pause between, until it is killed. */
static _Noreturn void hold_again_and_again(struct table *table)
{
    for (bool first = true; pk_lock_all(table); first = false) {
        if (first)
            raise(SIGSTOP);
        usleep(500000);
        pk_release_all(table);
    }
    _exit(1);
}

TEST(a_holder_that_keeps_coming_back_neither_fails_nor_starves_a_waiter)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "9/h");
    pid_t child = start_child();
    if (!child)
        hold_again_and_again(table_under(limiter));
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    kill(child, SIGCONT);
    assert_true(pk_lock_all(table_under(limiter)));
    pk_release_all(table_under(limiter));
    kill_child(child);
    penstock_close(limiter);
}

/* These two hand a lock back and forth and wake nobody. */
TEST(a_lock_that_changes_owner_is_waited_for_beyond_the_timeout)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "9/h");
    struct table *table = table_under(limiter);
    uint32_t owner_ids[] = {table->owner_id, 0};
    table_lock *lock = &table->header->common_lock;
    *lock = owner_ids[0];
    pid_t child = start_child();
    if (!child) {
        if (!pk_owner_register(table))
            _exit(1);
        owner_ids[1] = table->owner_id;
        for (int turn = 0; turn < 15; turn++, usleep(100000))
            *lock = owner_ids[turn % 2];
        *lock = 0;
        _exit(0);
    }
    assert_true(lock_take(table, lock));
    lock_release(table, lock);
    assert_int_equal(exit_status(child), 0);
    penstock_close(limiter);
}

TEST(what_another_process_evicts_is_a_problem_but_not_what_was_evicted_before_opening)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "1/h");
    pid_t child = start_child();
    if (!child) {
        for (uint64_t key = 0; key < 10000; key++)
            penstock_allow(limiter, &key, sizeof key);
        _exit(0);
    }
    assert_int_equal(exit_status(child), 0);
    assert_int_equal(penstock_store_health(penstock_get_store(limiter), NULL), PENSTOCK_FULL);
    penstock_close(limiter);
    limiter = open_in_file("", NULL, "1/h");
    assert_ok(penstock_store_health(penstock_get_store(limiter), NULL));
    penstock_close(limiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_processes_that_race_to_create_the_file_admit_exactly_the_limit),
        cmocka_unit_test(a_shared_store_is_one_for_all_children_and_takes_memory_as_it_is_used),
        cmocka_unit_test(on_error_decides_while_a_stopped_process_holds_the_locks),
        cmocka_unit_test(a_stopped_process_costs_a_bounded_wait_and_an_error),
        cmocka_unit_test(a_child_does_not_queue_behind_its_parents_waiters),
        cmocka_unit_test(a_process_that_was_stopped_once_gets_the_full_timeout_again),
        cmocka_unit_test(descriptors_that_a_program_closes_do_no_harm),
        cmocka_unit_test(a_holder_that_keeps_coming_back_neither_fails_nor_starves_a_waiter),
        cmocka_unit_test(a_lock_that_changes_owner_is_waited_for_beyond_the_timeout),
        cmocka_unit_test(
            what_another_process_evicts_is_a_problem_but_not_what_was_evicted_before_opening),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
