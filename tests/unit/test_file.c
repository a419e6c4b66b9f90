/* The file store among processes that race, die and stop, and files that are wrong. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "table/change.h"
#include "table/file.h"
#include "table/slots.h"

#include "support.h"

enum {
    SMALL = 256 << 10
};

static char path[64];

static void remove_file(void)
{
    unlink(path);
}

static void new_path(void)
{
    if (!*path)
        atexit(remove_file);
    snprintf(path, sizeof path, "/tmp/penstock-test-%d", getpid());
    unlink(path);
}

static penstock_store *try_file(const char *query, penstock_error *error)
{
    char url[128];
    snprintf(url, sizeof url, "file:%s%s", path, query);
    return penstock_store_open(url, error);
}

static penstock_limiter *open_in_file(const char *query, const char *name, const char *limit)
{
    penstock_error error;
    penstock_store *store = try_file(query, &error);
    if (!store)
        fail_msg("%s", error.message);
    penstock_limiter *limiter = open_on_real_clock(store, name, limit);
    penstock_store_close(store);
    return limiter;
}

/* A child that outlives its test ends by itself. */
static pid_t start_child(void)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child)
        alarm(60);
    return child;
}

static int exit_status(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void kill_child(pid_t child)
{
    kill(child, SIGKILL);
    assert_int_equal(exit_status(child), -SIGKILL);
}

/* A child calls this once it is at work. A kill that was timed from the fork could come before any
 * work is done, on a busy machine or under an emulator. */
static void die_within(uint64_t us, uint64_t seed)
{
    timer_t timer;
    struct sigevent kill_me = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec soon = {.it_value.tv_nsec = 1 + (long)random_below(&seed, us * 1000)};
    if (timer_create(CLOCK_MONOTONIC, &kill_me, &timer) || timer_settime(timer, 0, &soon, NULL))
        _exit(1);
}

static void read_file(char *bytes)
{
    int fd = open(path, O_RDONLY);
    memset(bytes, 0, SMALL);
    assert_true(read(fd, bytes, SMALL) >= 0);
    close(fd);
}

static void write_file(const char *bytes, size_t size)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_int_equal(write(fd, bytes, size), size);
    close(fd);
}

static void reseal(struct superblock *superblock)
{
    superblock->checksum =
        siphash((struct hash_key){0}, superblock, offsetof(struct superblock, checksum));
}

static void as_after_a_reboot(char *bytes)
{
    ((struct superblock *)bytes)->boot_id[0] ^= 0x40;
    reseal((struct superblock *)bytes);
}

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
    assert_int_equal(mincore(table_of(limiter)->header, 1 << 30, resident), 0);
    for (size_t i = 0; i < COUNT_OF(resident); i++)
        resident_pages += resident[i] & 1;
    assert_in_range(resident_pages, 1, COUNT_OF(resident) / 8);
    penstock_close(limiter);
    penstock_store_close(store);

    assert_null(penstock_store_open_shared(1000, &error));
    assert_contains(error.message, "256KiB");
}

enum {
    GROUP = 8, /* too many for a segment's own journal */
    CAPACITY = 150000,
};

/* Which limiters each key is taken from. The last pair has no log, and so takes the fast path. */
static const struct {
    size_t first, count;
} groups[] = {{0, 2}, {0, GROUP}, {2, 2}};

/* Takes of those groups, amid keys that make the table grow. */
static _Noreturn void write_until_killed(penstock_limiter **limiters, penstock_limiter *noise,
                                         _Atomic uint64_t *admitted, uint64_t seed)
{
    for (uint64_t round = 0;; round++) {
        if (round == 20)
            die_within(3000, seed);
        uint64_t key = random_below(&seed, COUNT_OF(groups)), other = random_below(&seed, 100000);
        penstock_check checks[GROUP];
        penstock_decision decision;
        for (size_t i = 0; i < GROUP; i++)
            checks[i] =
                (penstock_check){.limiter = limiters[i], .key = &key, .key_size = 8, .cost = 1};
        if (penstock_decide(PENSTOCK_TAKE, checks + groups[key].first, groups[key].count,
                            PENSTOCK_NOW, &decision, NULL))
            _exit(1);
        admitted[key] += decision.verdict == PENSTOCK_ALLOW;
        if (other % 8 == 0 && penstock_take(noise, &other, 8, 1, &decision))
            _exit(1);
        other %= 50;
        if (penstock_take(noise, &other, 8, 1, &decision) ||
            penstock_refund(noise, &other, 8, other % 3, PENSTOCK_LATEST, NULL))
            _exit(1);
        for (volatile int pause = 0; pause < 200; pause++)
            continue;
    }
}

static void check_counts(penstock_limiter **limiters, const _Atomic uint64_t *admitted,
                         uint64_t kills)
{
    for (uint64_t key = 0; key < COUNT_OF(groups); key++) {
        penstock_check checks[GROUP];
        penstock_decision each[GROUP];
        size_t count = groups[key].count;
        for (size_t i = 0; i < count; i++)
            checks[i] = (penstock_check){
                .limiter = limiters[groups[key].first + i], .key = &key, .key_size = 8};
        assert_ok(penstock_decide(PENSTOCK_PEEK, checks, count, PENSTOCK_NOW, NULL, each));
        for (size_t i = 1; i < count; i++)
            assert_int_equal(each[i].remaining, each[0].remaining);
        /* A writer may die between spending and saying so. */
        assert_in_range(CAPACITY - each[0].remaining, admitted[key], admitted[key] + kills);
    }
}

static bool any_lock_is_held(const struct table *table)
{
    bool held = table->header->common_lock;
    for (uint32_t i = 0; i < table->segment_count; i++)
        held = held || table->segments[i].lock;
    return held;
}

/* Kills 100 writers on a new file, and returns how often one died holding a lock. */
static unsigned kill_writers(uint64_t seed)
{
    _Atomic uint64_t *admitted =
        mmap(NULL, 8 * COUNT_OF(groups), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    penstock_limiter *limiters[GROUP];
    unsigned died_in_lock = 0;
    new_path();
    for (size_t i = 0; i < GROUP; i++)
        limiters[i] = open_in_file("?size=32MiB", (char[]){(char)('a' + i), 0},
                                   i % 4 == 1 ? "150000/366d sliding-log"
                                   : i % 2    ? "150000/366d fixed-window"
                                              : "5/d burst 150000");
    penstock_limiter *noise = open_in_file("", "noise", "30/20ms sliding-log ban 1h");
    struct table *table = table_of(noise);
    for (uint64_t kills = 2; kills <= 100; kills += 2) {
        pid_t writers[2];
        for (size_t i = 0; i < 2; i++)
            if (!(writers[i] = start_child()))
                write_until_killed(limiters, noise, admitted, seed + kills + i);
        for (size_t i = 0; i < 2; i++)
            assert_int_equal(exit_status(writers[i]), -SIGKILL);
        died_in_lock += any_lock_is_held(table);
        check_counts(limiters, admitted, kills);
    }
    assert_ok(pk_lock_all(table));
    pk_release_all(table);
    uint64_t keys = stats_of(noise).keys;
    assert_int_equal(pk_repair(table), 0);
    assert_int_equal(stats_of(noise).keys, keys);
    for (size_t i = 0; i < GROUP; i++)
        penstock_close(limiters[i]);
    penstock_close(noise);
    penstock_close(open_in_file("", NULL, "1/s"));
    munmap((void *)admitted, 8 * COUNT_OF(groups));
    return died_in_lock;
}

TEST(a_thousand_kills_leave_no_lock_no_half_group_and_no_damage)
{
    unsigned died_in_lock = 0;
    for (uint64_t file = 0; file < 10; file++)
        died_in_lock += kill_writers(file * 1000);
    assert_true(died_in_lock >= 20);
}

/* Goes on from the last key that is known to be placed. */
static _Noreturn void place_until_killed(penstock_limiter *limiter, _Atomic uint64_t *placed,
                                         uint64_t seed)
{
    for (uint64_t round = 0;; round++) {
        if (round == 200)
            die_within(300, seed);
        uint64_t key = *placed;
        penstock_allow(limiter, &key, sizeof key);
        *placed = min_u64(key + 1, 1000000);
    }
}

TEST(a_process_killed_while_the_table_grows_loses_no_key)
{
    _Atomic uint64_t *placed =
        mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    unsigned died_in_growth = 0;
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, "1/d");
    for (uint64_t kills = 0; died_in_growth < 10; kills++) {
        assert_true(kills < 3000);
        pid_t writer = start_child();
        if (!writer)
            place_until_killed(limiter, placed, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        died_in_growth += table_of(limiter)->common_journal->size != 0;
    }
    for (uint64_t key = 0; key < *placed; key++) {
        penstock_decision decision;
        assert_ok(penstock_peek(limiter, &key, sizeof key, 1, &decision));
        assert_int_equal(decision.verdict, PENSTOCK_DENY);
    }
    penstock_close(limiter);
}

/* Adds keys to a small table, and is killed at some moment while that grows. */
static _Noreturn void grow_until_killed(penstock_limiter *limiter, uint64_t seed)
{
    for (uint64_t round = 0; round < 1800; round++) {
        if (round == 400)
            die_within(400, seed);
        penstock_allow(limiter, &(uint64_t){1000 + round}, 8);
    }
    _exit(0);
}

TEST(a_batch_finds_no_copies_from_a_growth_that_was_undone)
{
    uint64_t numbers[64];
    penstock_key keys[COUNT_OF(numbers)];
    bool allowed[COUNT_OF(numbers)];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        numbers[i] = i;
        keys[i] = (penstock_key){&numbers[i], sizeof numbers[i]};
    }
    for (uint64_t trial = 0; trial < 300; trial++) {
        new_path();
        penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "2/h");
        size_t passed = penstock_allow_batch(limiter, keys, COUNT_OF(keys), allowed);
        pid_t writer = start_child();
        if (!writer)
            grow_until_killed(limiter, trial);
        assert_int_equal(waitpid(writer, NULL, 0), writer);
        for (int round = 0; round < 2; round++)
            passed += penstock_allow_batch(limiter, keys, COUNT_OF(keys), allowed);
        assert_in_range(passed, 2 * COUNT_OF(keys),
                        2 * (COUNT_OF(keys) + stats_of(limiter).evictions));
        penstock_close(limiter);
    }
}

static _Noreturn void allow_until_killed(penstock_limiter *limiter, uint64_t seed)
{
    for (uint64_t round = 0;; round++) {
        if (round == 200)
            die_within(4000, seed);
        penstock_allow(limiter, &(uint64_t){random_below(&seed, 2000)}, 8);
    }
}

TEST(a_process_killed_in_the_fast_path_leaves_every_log_whole)
{
    unsigned died_in_lock = 0;
    new_path();
    /* The period is so short that logs keep growing into chunks and shrinking out of them. */
    penstock_limiter *limiter = open_in_file("?size=1MiB", NULL, "100/1ms sliding-log");
    struct table *table = table_of(limiter);
    for (uint64_t kills = 0; kills < 200; kills++) {
        pid_t writer = start_child();
        if (!writer)
            allow_until_killed(limiter, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        died_in_lock += any_lock_is_held(table);
        assert_ok(pk_lock_all(table));
        pk_release_all(table);
        assert_int_equal(pk_repair(table), 0);
    }
    assert_true(died_in_lock >= 10);
    penstock_close(limiter);
}

/* Keeps up to 40 leases, each for one of two lengths of time, and releases and renews at random. */
static _Noreturn void lease_until_killed(penstock_limiter **caps, uint64_t seed)
{
    uint64_t leases[40] = {0};
    for (uint64_t round = 0;; round++) {
        if (round == 100)
            die_within(1000, seed);
        penstock_limiter *cap = caps[random_below(&seed, 2)];
        uint64_t *lease = &leases[random_below(&seed, COUNT_OF(leases))];
        if (round % 3 == 0) {
            penstock_renew(cap, "k", 1, *lease, NULL);
        } else {
            penstock_release(cap, "k", 1, *lease, NULL);
            *lease = take(cap, "k", 1).lease;
        }
    }
}

TEST(a_process_killed_among_its_leases_leaves_them_whole)
{
    unsigned died_in_lock = 0;
    new_path();
    penstock_limiter *caps[] = {open_in_file("?size=1MiB", "cap", "500 concurrent lease 2ms"),
                                open_in_file("", "cap", "500 concurrent lease 20ms")};
    struct table *table = table_of(caps[0]);
    for (uint64_t kills = 0; kills < 200; kills++) {
        pid_t writer = start_child();
        if (!writer)
            lease_until_killed(caps, kills);
        assert_int_equal(exit_status(writer), -SIGKILL);
        died_in_lock += any_lock_is_held(table);
        assert_ok(pk_lock_all(table));
        pk_release_all(table);
        assert_int_equal(pk_repair(table), 0);
    }
    assert_true(died_in_lock >= 10);
    usleep(21000);
    assert_int_equal(peek(caps[0], "k", 1).remaining, 500);
    penstock_close(caps[0]);
    penstock_close(caps[1]);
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
    if (!child && pk_lock_all((struct table *)store) == PENSTOCK_OK)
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
    if (!child && pk_lock_all(table_of(limiter)) == PENSTOCK_OK)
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
        uint32_t parents_id = table_of(limiter)->header->last_owner_id - 1;
        _exit(pk_owner_process((struct file_table *)store, parents_id) == getppid() ? 0 : 1);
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

static void assert_refused_untouched(const char *bytes, size_t size, const char *query,
                                     const char *cause)
{
    static char after[SMALL];
    penstock_error error;
    write_file(bytes, size);
    assert_null(try_file(query, &error));
    assert_contains(error.message, path);
    assert_contains(error.message, cause);
    read_file(after);
    assert_memory_equal(after, bytes, size);
}

TEST(a_wrong_file_is_refused_and_left_untouched)
{
    static _Alignas(64) char bytes[SMALL];
    struct table_header *header = (struct table_header *)bytes;
    new_path();
    assert_refused_untouched(bytes, SMALL, "", "not a Penstock state file");
    assert_refused_untouched("my notes\n", 9, "", "not a Penstock state file");
    unlink(path);
    penstock_close(open_in_file("?size=256KiB", NULL, "1/s"));
    read_file(bytes);
    assert_refused_untouched(bytes, SMALL, "?size=1MiB", "a size of 256KiB, not 1024KiB");
    assert_refused_untouched(bytes, SMALL - 1, "", "cut short");
    assert_refused_untouched(bytes, 5, "", "cut short");
    struct segment *segment = (struct segment *)(bytes + sizeof *header + 64);
    segment->clock_ns = INT64_MAX;
    assert_refused_untouched(bytes, SMALL, "", "is damaged");
    as_after_a_reboot(bytes);
    assert_refused_untouched(bytes, SMALL, "", "is damaged");
    segment->clock_ns = 0;
    header->pool_extent = UINT64_MAX;
    assert_refused_untouched(bytes, SMALL, "", "is damaged");
    header->superblock.hash_key.k0 ^= 1;
    assert_refused_untouched(bytes, SMALL, "", "damaged header");
    header->superblock.version = 2;
    assert_refused_untouched(bytes, SMALL, "", "has format 2");

    /* A creator that was killed leaves this, and the next one starts again. */
    memcpy(header->superblock.magic, "PENSTNEW", sizeof header->superblock.magic);
    reseal(&header->superblock);
    write_file(bytes, 1000);
    penstock_close(open_in_file("", NULL, "1/s"));
}

static const char *const mixed_limits[] = {"9/h ban 1h", "9/h fixed-window", "40/h sliding-log",
                                           "90000000/h sliding-counter"};

/* Returns how many calls worked. */
static unsigned use_every_way(uint64_t seed, unsigned calls)
{
    penstock_store *store = try_file("?size=256KiB", NULL);
    penstock_limiter *limiters[COUNT_OF(mixed_limits)];
    unsigned worked = 0;
    for (size_t i = 0; i < COUNT_OF(limiters); i++)
        limiters[i] =
            store ? penstock_open(mixed_limits[i], &(penstock_options){.store = store}, NULL)
                  : NULL;
    while (calls--) {
        uint64_t key = random_below(&seed, random_below(&seed, 2) ? 20 : 1000);
        size_t i = random_below(&seed, COUNT_OF(limiters));
        penstock_check check = {limiters[i], &key, sizeof key, i == 3 ? 5000000 : 1,
                                .ban_ns = SECOND};
        uint64_t operation = random_below(&seed, 4) ? PENSTOCK_TAKE : random_below(&seed, 7);
        worked +=
            !penstock_decide((penstock_operation)operation, &check, 1, PENSTOCK_NOW, NULL, NULL);
        penstock_allow(limiters[i], &key, sizeof key);
    }
    penstock_set_limit(limiters[0], "5/h", NULL);
    for (size_t i = 0; i < COUNT_OF(limiters); i++)
        penstock_close(limiters[i]);
    penstock_store_close(store);
    return worked;
}

TEST(no_damage_crashes_or_hangs_a_reader)
{
    static _Alignas(64) char sound[SMALL], bytes[SMALL];
    unsigned opened = 0;
    new_path();
    use_every_way(0, 3000);
    read_file(sound);
    for (uint64_t round = 0; round < 150; round++) {
        uint64_t seed = round;
        memcpy(bytes, sound, SMALL);
        size_t reach = round % 3 ? SMALL : 16 << 10;
        for (uint64_t count = UINT64_C(1) << round % 15; count--;)
            bytes[sizeof(struct superblock) +
                  random_below(&seed, reach - sizeof(struct superblock))] =
                (char)random_below(&seed, 256);
        if (round % 2)
            as_after_a_reboot(bytes);
        write_file(bytes, SMALL);
        opened += use_every_way(round, 500) > 0;
    }
    assert_true(opened >= 50);
}

TEST(a_reboot_keeps_the_counts_and_never_sets_the_clock_back)
{
    static _Alignas(64) char bytes[SMALL];
    for (int64_t shift_ns = -DAY_NS; shift_ns <= DAY_NS; shift_ns += 2 * DAY_NS) {
        new_path();
        penstock_close(open_in_file("?size=256KiB", NULL, "1/s"));
        read_file(bytes);
        ((struct superblock *)bytes)->clock_offset += (uint64_t)shift_ns;
        reseal((struct superblock *)bytes);
        write_file(bytes, SMALL);
        penstock_limiter *limiter = open_in_file("", NULL, "4/4d");
        penstock_decision before = take(limiter, "k", 4);
        penstock_close(limiter);

        read_file(bytes);
        as_after_a_reboot(bytes);
        write_file(bytes, SMALL);
        limiter = open_in_file("", NULL, "4/4d");
        penstock_decision after = peek(limiter, "k", 1);
        int64_t passed_ns = max_i64(-shift_ns, 0);
        assert_in_range(after.time_ns - before.time_ns, max_i64(passed_ns - MS, 0),
                        passed_ns + 60 * SECOND);
        assert_int_equal(after.remaining, (after.time_ns - before.time_ns) / DAY_NS);
        penstock_close(limiter);
    }
}

TEST(pages_from_different_moments_make_a_whole_table)
{
    static _Alignas(64) char moments[3][SMALL], bytes[SMALL];
    new_path();
    for (size_t i = 0; i < COUNT_OF(moments); i++) {
        use_every_way(i, 200 << 2 * i);
        read_file(moments[i]);
    }
    for (uint64_t round = 0; round < 100; round++) {
        uint64_t seed = round;
        for (size_t at = 0; at < SMALL; at += PAGE_BYTES)
            memcpy(bytes + at, moments[random_below(&seed, COUNT_OF(moments))] + at, PAGE_BYTES);
        as_after_a_reboot(bytes);
        write_file(bytes, SMALL);
        assert_int_equal(use_every_way(round, 500), 500);
        penstock_limiter *limiter = open_in_file("", "new", "20/h sliding-log");
        assert_int_equal(pk_repair(table_of(limiter)), 0);
        assert_int_equal(passes(limiter, "k", 30), 20);
        penstock_close(limiter);
    }
}

TEST(a_process_that_was_stopped_once_gets_the_full_timeout_again)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "9/h");
    pid_t child = start_child();
    while (!child) {
        if (pk_lock_all(table_of(limiter)) != PENSTOCK_OK)
            _exit(1);
        raise(SIGSTOP);
        usleep(50000);
        pk_release_all(table_of(limiter));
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

TEST(a_file_in_use_is_not_repaired_for_another_boot_id)
{
    static _Alignas(64) char bytes[SMALL], after[SMALL];
    new_path();
    pid_t child = start_child();
    if (!child && pk_lock_all(table_of(open_in_file("?size=256KiB", NULL, "2/h"))) == PENSTOCK_OK)
        raise(SIGSTOP);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    read_file(bytes);
    as_after_a_reboot(bytes);
    int fd = open(path, O_WRONLY);
    assert_int_equal(write(fd, bytes, sizeof(struct superblock)), sizeof(struct superblock));
    close(fd);
    penstock_store *store = try_file("", NULL);
    assert_non_null(store);
    penstock_store_close(store);
    read_file(after);
    assert_memory_equal(after, bytes, sizeof(struct superblock));
    assert_int_not_equal(((struct table_header *)after)->common_lock, 0);
    kill_child(child);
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
        dup2(memfd_create("log", 0), ((struct file_table *)table_of(limiter))->descriptors->fd);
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
    for (bool first = true; pk_lock_all(table) == PENSTOCK_OK; first = false) {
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
        hold_again_and_again(table_of(limiter));
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    kill(child, SIGCONT);
    assert_ok(pk_lock_all(table_of(limiter)));
    pk_release_all(table_of(limiter));
    kill_child(child);
    penstock_close(limiter);
}

/* As processes of release 1.0 can, these two hand a lock back and forth and wake nobody. */
TEST(a_lock_that_changes_owner_is_waited_for_beyond_the_timeout)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "9/h");
    struct table *table = table_of(limiter);
    uint32_t owner_ids[] = {table->owner_id, 0};
    table_lock *lock = &table->header->common_lock;
    *lock = owner_ids[0];
    pid_t child = start_child();
    if (!child) {
        if (pk_owner_register((struct file_table *)table) != PENSTOCK_OK)
            _exit(1);
        owner_ids[1] = table->owner_id;
        for (int turn = 0; turn < 15; turn++, usleep(100000))
            *lock = owner_ids[turn % 2];
        *lock = 0;
        _exit(0);
    }
    assert_ok(lock_take(table, lock));
    lock_release(table, lock);
    assert_int_equal(exit_status(child), 0);
    assert_int_equal(table->header->contended_locks, 0);
    penstock_close(limiter);
}

TEST(a_ban_that_release_1_0_wrote_stops_the_fast_path)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=256KiB", NULL, "1000000/s");
    struct table *table = table_of(limiter);
    assert_ok(penstock_ban(limiter, "k", 1, DAY_NS, NULL));
    /* It takes an owner id, and sets no bit in a filter. */
    table->header->last_owner_id++;
    for (uint32_t i = 0; i < table->segment_count; i++)
        *extension_of(table, i) = (struct segment_extension){0};
    assert_false(penstock_allow(limiter, "k", 1));
    penstock_close(limiter);

    limiter = open_in_file("", NULL, "1000000/s");
    assert_true(ban_filters_are_complete(table_of(limiter)->header));
    for (uint64_t call = 0; call < 5000; call++) {
        assert_true(penstock_allow(limiter, &(uint64_t){call % 100}, 8));
        assert_false(penstock_allow(limiter, "k", 1));
    }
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

static void create_with_clock_error(int64_t error_ns)
{
    static _Alignas(64) char bytes[SMALL];
    new_path();
    penstock_store_close(try_file("?size=256KiB", NULL));
    read_file(bytes);
    ((struct superblock *)bytes)->clock_offset += (uint64_t)error_ns;
    reseal((struct superblock *)bytes);
    write_file(bytes, SMALL);
}

TEST(a_month_follows_the_wall_clock_though_the_files_clock_is_wrong)
{
    for (int64_t error_ns = -400 * DAY_NS; error_ns <= 400 * DAY_NS; error_ns += 400 * DAY_NS) {
        create_with_clock_error(error_ns);
        penstock_limiter *limiter = open_in_file("", NULL, "1/month");
        penstock_limit limit;
        int64_t wall_ns = time(NULL) * SECOND, start_ns, end_ns;
        assert_ok(penstock_get_limit(limiter, &limit));
        assert_ok(penstock_limit_window(&limit, 0, wall_ns, &start_ns, &end_ns));
        assert_int_equal(passes(limiter, "k", 3), 1);
        for (int is_set = 0; is_set < 2; is_set++) {
            assert_in_range(peek(limiter, "k", 1).retry_after_ns, end_ns - wall_ns - 30 * SECOND,
                            end_ns - wall_ns + SECOND);
            penstock_close(limiter);
            limiter = open_in_file("?clock=system", NULL, "1/month");
        }
        penstock_close(limiter);
    }
}

static void set_clock_under(const char *limit, int64_t error_ns, bool has_windows)
{
    penstock_error error;
    create_with_clock_error(error_ns);
    penstock_limiter *limiter = open_in_file("", NULL, limit);
    assert_int_equal(passes(limiter, "used", 20), 20);
    assert_ok(penstock_ban(limiter, "banned", 6, 900 * SECOND, NULL));
    int64_t reset_ns = peek(limiter, "used", 1).reset_ns;
    assert_int_equal(penstock_store_health(penstock_get_store(limiter), &error),
                     PENSTOCK_WRONG_CLOCK);
    assert_contains(error.message, error_ns < 0 ? "s behind" : "s ahead");
    assert_contains(error.message, "clock=system");
    penstock_close(limiter);

    penstock_store_close(try_file("?clock=system", NULL));
    limiter = open_in_file("", NULL, limit);
    assert_ok(penstock_store_health(penstock_get_store(limiter), NULL));
    assert_false(penstock_allow(limiter, "banned", 6));
    assert_in_range(peek(limiter, "banned", 1).retry_after_ns, 840 * SECOND, 900 * SECOND);
    penstock_decision used = peek(limiter, "used", 1);
    assert_int_equal(used.remaining, 10);
    if (has_windows)
        assert_int_equal((used.time_ns + used.reset_ns) % (366 * DAY_NS), 0);
    else
        assert_in_range(used.reset_ns, reset_ns - 60 * SECOND, reset_ns + MS);
    assert_int_equal(pk_repair(table_of(limiter)), 0);
    penstock_close(limiter);
}

TEST(setting_a_wrong_clock_keeps_bans_and_counts)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        char limit[64];
        snprintf(limit, sizeof limit, "30/366d %s", algorithms[i]);
        set_clock_under(limit, -7 * (3600 * SECOND), i % 2);
        set_clock_under(limit, 400 * DAY_NS, i % 2);
    }
    penstock_error error;
    assert_null(try_file("?clock=sytem", &error));
    assert_contains(error.message, "write clock=system");
}

/* Returns a child that has the file open until it is killed. */
static pid_t start_other_user(void)
{
    pid_t child = start_child();
    if (!child) {
        penstock_store_health(try_file("", NULL), NULL);
        raise(SIGSTOP);
        _exit(1);
    }
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    return child;
}

TEST(the_clock_of_a_file_in_use_is_not_set)
{
    create_with_clock_error(-DAY_NS);
    pid_t child = start_other_user();
    penstock_store *store = try_file("?clock=system", NULL);
    assert_int_equal(penstock_store_health(store, NULL), PENSTOCK_WRONG_CLOCK);
    penstock_store_close(store);
    kill_child(child);
}

/* Fills the pool with logs of 50 uses, and resets all but every tenth. */
static void leave_idle_chunks(void)
{
    new_path();
    penstock_store *store = try_file("?size=1MiB", NULL);
    penstock_limiter *limiter = open_limiter(store, "log", "50/h sliding-log");
    for (int round = 0; round < 50; round++, now_ns++)
        for (uint64_t key = 0; key < 700; key++)
            assert_true(penstock_allow(limiter, &key, sizeof key));
    for (uint64_t key = 0; key < 700; key++)
        if (key % 10)
            assert_ok(penstock_reset(limiter, &key, sizeof key, NULL));
    penstock_close(limiter);
    penstock_store_close(store);
}

static uint64_t chunks_handed_out(penstock_store *store)
{
    return ((struct table *)store)->header->pool_extent >> 32;
}

TEST(a_file_is_compacted_only_when_no_other_process_has_it)
{
    static _Alignas(64) char header[sizeof(struct table_header)];
    leave_idle_chunks();
    int fd = open(path, O_RDWR);
    assert_int_equal(read(fd, header, sizeof header), sizeof header);
    uint64_t before = ((struct table_header *)header)->pool_extent >> 32;
    /* To the library, this lock is another process's owner id. */
    struct flock owner_id = {.l_type = F_WRLCK, .l_start = OWNER_BYTES + 1000, .l_len = 1};
    assert_int_equal(fcntl(fd, F_OFD_SETLK, &owner_id), 0);
    penstock_limiter *plain = open_in_file("", "plain", "1/h");
    for (uint64_t key = 0; key < 30000; key++)
        penstock_allow(plain, &key, sizeof key);
    assert_true(chunks_handed_out(penstock_get_store(plain)) >= before);
    penstock_close(plain);
    close(fd);

    penstock_store *store = try_file("", NULL);
    assert_in_range(chunks_handed_out(store), 1, before / 10);
    penstock_store_close(store);
}

TEST(a_process_killed_while_it_compacts_loses_no_usage)
{
    unsigned died_in_lock = 0;
    for (uint64_t kills = 0; died_in_lock < 15; kills++) {
        assert_true(kills < 1000);
        leave_idle_chunks();
        pid_t child = start_child();
        if (!child) {
            die_within(250 << kills % 6, kills);
            _exit(!try_file("", NULL));
        }
        assert_int_equal(waitpid(child, NULL, 0), child);
        struct table_header header;
        int fd = open(path, O_RDONLY);
        assert_int_equal(read(fd, &header, sizeof header), sizeof header);
        close(fd);
        died_in_lock += header.common_lock != 0;

        penstock_store *store = try_file("", NULL);
        penstock_limiter *limiter = open_limiter(store, "log", "50/h sliding-log");
        for (uint64_t key = 0; key < 700; key++) {
            penstock_decision decision;
            assert_ok(penstock_peek(limiter, &key, sizeof key, 1, &decision));
            assert_int_equal(decision.remaining, key % 10 ? 50 : 0);
        }
        assert_ok(pk_lock_all(table_of(limiter)));
        pk_release_all(table_of(limiter));
        assert_int_equal(pk_repair(table_of(limiter)), 0);
        penstock_close(limiter);
        penstock_store_close(store);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_processes_that_race_to_create_the_file_admit_exactly_the_limit),
        cmocka_unit_test(a_shared_store_is_one_for_all_children_and_takes_memory_as_it_is_used),
        cmocka_unit_test(a_thousand_kills_leave_no_lock_no_half_group_and_no_damage),
        cmocka_unit_test(a_process_killed_while_the_table_grows_loses_no_key),
        cmocka_unit_test(a_batch_finds_no_copies_from_a_growth_that_was_undone),
        cmocka_unit_test(a_process_killed_in_the_fast_path_leaves_every_log_whole),
        cmocka_unit_test(a_process_killed_among_its_leases_leaves_them_whole),
        cmocka_unit_test(on_error_decides_while_a_stopped_process_holds_the_locks),
        cmocka_unit_test(a_month_follows_the_wall_clock_though_the_files_clock_is_wrong),
        cmocka_unit_test(a_stopped_process_costs_a_bounded_wait_and_an_error),
        cmocka_unit_test(a_child_does_not_queue_behind_its_parents_waiters),
        cmocka_unit_test(a_wrong_file_is_refused_and_left_untouched),
        cmocka_unit_test(no_damage_crashes_or_hangs_a_reader),
        cmocka_unit_test(a_reboot_keeps_the_counts_and_never_sets_the_clock_back),
        cmocka_unit_test(pages_from_different_moments_make_a_whole_table),
        cmocka_unit_test(a_process_that_was_stopped_once_gets_the_full_timeout_again),
        cmocka_unit_test(a_file_in_use_is_not_repaired_for_another_boot_id),
        cmocka_unit_test(descriptors_that_a_program_closes_do_no_harm),
        cmocka_unit_test(a_holder_that_keeps_coming_back_neither_fails_nor_starves_a_waiter),
        cmocka_unit_test(a_lock_that_changes_owner_is_waited_for_beyond_the_timeout),
        cmocka_unit_test(a_ban_that_release_1_0_wrote_stops_the_fast_path),
        cmocka_unit_test(
            what_another_process_evicts_is_a_problem_but_not_what_was_evicted_before_opening),
        cmocka_unit_test(setting_a_wrong_clock_keeps_bans_and_counts),
        cmocka_unit_test(the_clock_of_a_file_in_use_is_not_set),
        cmocka_unit_test(a_file_is_compacted_only_when_no_other_process_has_it),
        cmocka_unit_test(a_process_killed_while_it_compacts_loses_no_usage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
