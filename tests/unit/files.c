#include "files.h"

#include "table/store/import.h"
#include "table/store/state_file.h"

char path[64];

void assert_sound(struct table *table)
{
    penstock_stats before = {0}, after = {0};
    bool is_sound = false;
    assert_true(pk_lock_all(table));
    pk_release_all(table);
    pk_table_stats(table, &before);
    assert_true(pk_table_verify(table, &is_sound));
    assert_true(is_sound);
    pk_table_stats(table, &after);
    assert_int_equal(after.keys, before.keys);
    /* Verifying frees the pages of chunks that are all released. */
    assert_in_range(after.used_bytes, 0, before.used_bytes);
}

static void remove_files(void)
{
    static const char *const suffixes[] = {"new", "damaged", "v1", "standby"};
    unlink(path);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        unlink(pk_path_beside(path, suffixes[i]).text);
}

void new_path(void)
{
    if (!*path)
        atexit(remove_files);
    snprintf(path, sizeof path, "/tmp/penstock-test-%d", getpid());
    remove_files();
}

void read_file(struct file_image *image)
{
    int fd = open(path, O_RDONLY);
    ssize_t size = read(fd, image->bytes, sizeof image->bytes);
    assert_in_range(size, 0, sizeof image->bytes - 1);
    image->size = (size_t)size;
    close(fd);
}

void write_file(const struct file_image *image)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_int_equal(write(fd, image->bytes, image->size), image->size);
    close(fd);
}

void reseal(struct file_image *image)
{
    struct superblock *superblock = &header_in(image)->superblock;
    superblock->checksum =
        siphash((struct hash_key){0}, superblock, offsetof(struct superblock, checksum));
}

void as_after_a_reboot(struct file_image *image)
{
    header_in(image)->superblock.boot_id[0] ^= 0x40;
    reseal(image);
}

penstock_store *try_file(const char *query, penstock_error *error)
{
    char url[128];
    snprintf(url, sizeof url, "file:%s%s", path, query);
    return penstock_store_open(url, error);
}

penstock_limiter *open_in_file(const char *query, const char *name, const char *limit)
{
    penstock_error error;
    penstock_store *store = try_file(query, &error);
    if (!store)
        fail_msg("%s", error.message);
    penstock_limiter *limiter = open_on_real_clock(store, name, limit);
    penstock_store_close(store);
    return limiter;
}

pid_t start_child(void)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child)
        alarm(60);
    return child;
}

int exit_status(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void kill_child(pid_t child)
{
    kill(child, SIGKILL);
    assert_int_equal(exit_status(child), -SIGKILL);
}

void die_within(uint64_t us, uint64_t seed)
{
    timer_t timer;
    struct sigevent kill_me = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec soon = {.it_value.tv_nsec = 1 + (long)random_below(&seed, us * 1000)};
    if (timer_create(CLOCK_MONOTONIC, &kill_me, &timer) || timer_settime(timer, 0, &soon, NULL))
        _exit(1);
}
