/* Two copies of the library in one process, on one state file. The first is linked into this
 * program, and the second is the shared library. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "files.h"

static char url[96];
static penstock_store *first_store;

static struct {
    penstock_store *(*open)(const char *url, penstock_error *error);
    void (*close)(penstock_store *store);
} second_copy;

static int load_second_copy(__attribute__((unused)) void **state)
{
    void *library = dlopen(SHARED_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
    *(void **)&second_copy.open = dlsym(library, "penstock_store_open");
    *(void **)&second_copy.close = dlsym(library, "penstock_store_close");
    assert_true(second_copy.open && second_copy.open != penstock_store_open);
    snprintf(path, sizeof path, "/tmp/penstock-test-%d", getpid());
    snprintf(url, sizeof url, "file:%s?size=256KiB", path);
    return 0;
}

static int remove_file(__attribute__((unused)) void **state)
{
    return unlink(path);
}

static struct table *open_first_copy(void)
{
    first_store = penstock_store_open(url, NULL);
    assert_non_null(first_store);
    return table_in(first_store);
}

static void open_and_close_second_copy(void)
{
    penstock_store *store = second_copy.open(url, NULL);
    assert_non_null(store);
    second_copy.close(store);
}

/* Asks from another process. */
static bool looks_alive(uint32_t owner_id)
{
    int status;
    pid_t child = fork();
    if (!child) {
        struct flock lock = {
            .l_type = F_WRLCK, .l_start = (INT64_C(1) << 40) + owner_id, .l_len = 1};
        _exit(fcntl(open(path, O_RDWR), F_OFD_GETLK, &lock) != 0 ? 2 : lock.l_type != F_UNLCK);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status);
}

static unsigned count_descriptors(void)
{
    unsigned count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (folder && readdir(folder))
        count++;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

TEST(closing_the_second_copy_does_not_let_another_process_break_the_first_ones_lock)
{
    struct table *table = open_first_copy();
    open_and_close_second_copy();
    assert_true(lock_take(table, &table->header->common_lock));
    int status;
    pid_t child = fork();
    if (!child)
        _exit(lock_take(table, &table->header->common_lock) ? PENSTOCK_OK : PENSTOCK_UNAVAILABLE);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), PENSTOCK_UNAVAILABLE);
    assert_int_equal(table->header->common_lock & OWNER_ID_MASK, table->owner_id);
    lock_release(table, &table->header->common_lock);
    penstock_store_close(first_store);
}

TEST(each_copy_looks_alive_for_just_as_long_as_it_has_the_file_open)
{
    struct table *first = open_first_copy();
    penstock_store *second = second_copy.open(url, NULL);
    uint32_t first_id = first->owner_id, second_id = first->header->last_owner_id;
    assert_int_not_equal(first_id, second_id);
    assert_true(pk_table_has_other_owners(first));
    assert_int_equal(pk_owner_process(first, second_id), getpid());
    penstock_store_close(first_store);
    assert_false(looks_alive(first_id));
    assert_true(looks_alive(second_id));
    second_copy.close(second);
    assert_false(looks_alive(second_id));
}

TEST(the_program_may_open_and_close_the_file_itself)
{
    struct table *table = open_first_copy();
    assert_int_equal(close(open(path, O_RDONLY)), 0);
    assert_true(looks_alive(table->owner_id));
    penstock_store_close(first_store);
}

TEST(descriptors_do_not_pile_up_while_the_other_copy_has_the_file_open)
{
    open_first_copy();
    open_and_close_second_copy();
    unsigned before = count_descriptors();
    for (int i = 0; i < 20; i++)
        open_and_close_second_copy();
    assert_int_equal(count_descriptors(), before);
    penstock_store_close(first_store);
}

static void *open_second_copy(__attribute__((unused)) void *unused)
{
    return second_copy.open(url, NULL);
}

TEST(one_copy_waits_to_open_the_file_while_the_other_sets_it_up)
{
    struct table *table = open_first_copy();
    pthread_t thread;
    void *second;
    assert_true(pk_file_try_setup_lock(&table->file));
    assert_int_equal(pthread_create(&thread, NULL, open_second_copy, NULL), 0);
    usleep(100000);
    assert_int_equal(table->header->last_owner_id, table->owner_id);
    pk_file_release_setup_lock(&table->file);
    assert_int_equal(pthread_join(thread, &second), 0);
    assert_non_null(second);
    second_copy.close(second);
    penstock_store_close(first_store);
}

/* Dies with every lock held, and leaves a child that lives until `pipe_fd` is closed. */
static _Noreturn void die_and_leave_a_child(int pipe_fd)
{
    penstock_store *store = penstock_store_open(url, NULL);
    if (!store || !pk_lock_all(table_in(store)))
        _exit(1);
    if (fork() == 0)
        _exit((int)read(pipe_fd, &(char){0}, 1));
    _exit(0);
}

TEST(a_child_does_not_make_its_dead_parent_look_alive)
{
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    pid_t parent = fork();
    if (!parent) {
        close(ends[1]);
        die_and_leave_a_child(ends[0]);
    }
    assert_int_equal(waitpid(parent, &status, 0), parent);
    assert_int_equal(status, 0);
    struct table *table = open_first_copy();
    assert_true(pk_lock_all(table));
    pk_release_all(table);
    penstock_store_close(first_store);
    close(ends[0]);
    close(ends[1]);
}

TEST(a_child_is_protected_as_its_parent_is)
{
    struct table *table = open_first_copy();
    int status;
    pid_t child = fork();
    if (!child) {
        alarm(60);
        if (pk_owner_register(table) && close(open(path, O_RDONLY)) == 0)
            raise(SIGSTOP);
        _exit(1);
    }
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
    uint32_t childs_id = table->header->last_owner_id;
    bool looked_alive = looks_alive(childs_id);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_true(looked_alive);
    assert_false(looks_alive(childs_id));
    assert_true(looks_alive(table->owner_id));
    penstock_store_close(first_store);
}

#define ON_A_NEW_FILE(test) cmocka_unit_test_teardown(test, remove_file)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_FILE(
            closing_the_second_copy_does_not_let_another_process_break_the_first_ones_lock),
        ON_A_NEW_FILE(each_copy_looks_alive_for_just_as_long_as_it_has_the_file_open),
        ON_A_NEW_FILE(the_program_may_open_and_close_the_file_itself),
        ON_A_NEW_FILE(descriptors_do_not_pile_up_while_the_other_copy_has_the_file_open),
        ON_A_NEW_FILE(one_copy_waits_to_open_the_file_while_the_other_sets_it_up),
        ON_A_NEW_FILE(a_child_does_not_make_its_dead_parent_look_alive),
        ON_A_NEW_FILE(a_child_is_protected_as_its_parent_is),
    };
    return cmocka_run_group_tests(tests, load_second_copy, NULL);
}
