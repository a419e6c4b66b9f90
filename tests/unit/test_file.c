/* State files that are wrong, copied, emptied, deleted or short of disk space. */
#include <sys/resource.h>

#include "table/store/state_file.h"

#include "files.h"

static struct file_image image, other;

static void assert_refused_untouched(size_t size, const char *cause)
{
    penstock_error error;
    size_t whole = image.size;
    image.size = size;
    write_file(&image);
    image.size = whole;
    assert_null(try_file("", &error));
    assert_contains(error.message, path);
    assert_contains(error.message, cause);
    read_file(&other);
    assert_int_equal(other.size, size);
    assert_memory_equal(other.bytes, image.bytes, size);
}

static void assert_problem(penstock_limiter *limiter, penstock_status status, const char *words)
{
    penstock_error error;
    assert_int_equal(penstock_store_health(penstock_get_store(limiter), &error), status);
    assert_contains(error.message, words);
}

static void use_keys(penstock_limiter *limiter, uint64_t first, uint64_t count)
{
    for (uint64_t key = first; key < first + count; key++)
        assert_true(penstock_allow(limiter, &key, sizeof key));
}

static uint64_t count_known(penstock_limiter *limiter, uint64_t count)
{
    uint64_t known = 0;
    for (uint64_t key = 0; key < count; key++) {
        penstock_decision decision;
        assert_ok(penstock_peek(limiter, &key, sizeof key, 0, &decision));
        known += decision.reset_ns > 0;
    }
    return known;
}

TEST(a_new_file_is_small_and_grows_for_all_its_processes)
{
    struct stat status;
    new_path();
    penstock_limiter *limiter = open_in_file("?size=16GiB", NULL, "1/h");
    assert_int_equal(penstock_store_flags(penstock_get_store(limiter)), PENSTOCK_STORE_IS_NEW);
    assert_int_equal(stat(path, &status), 0);
    assert_in_range(status.st_blocks * 512, status.st_size, (1 << 20) - 1);
    pid_t child = start_child();
    if (!child) {
        use_keys(limiter, 0, 200000);
        _exit(0);
    }
    assert_int_equal(exit_status(child), 0);
    assert_int_equal(count_known(limiter, 200000), 200000);
    penstock_close(limiter);

    limiter = open_in_file("", NULL, "1/h");
    assert_int_equal(penstock_store_flags(penstock_get_store(limiter)), 0);
    assert_int_equal(stats_of(limiter).size_bytes, UINT64_C(16) << 30);
    assert_int_equal(count_known(limiter, 200000), 200000);
    penstock_close(limiter);
}

TEST(a_wrong_file_is_refused_and_left_untouched)
{
    struct table_header *header = header_in(&image);
    new_path();
    assert_refused_untouched(256 << 10, "not a Penstock state file");
    strcpy(image.bytes, "my notes\n");
    assert_refused_untouched(9, "not a Penstock state file");
    unlink(path);
    penstock_limiter *limiter = open_in_file("?size=1MiB", NULL, "1/h");
    use_keys(limiter, 0, 10000);
    penstock_close(limiter);
    read_file(&image);
    assert_refused_untouched(image.size - 1, "cut short");
    assert_refused_untouched(PAGE_BYTES, "cut short");
    assert_refused_untouched(5, "cut short");
    ((struct stripe *)(header + 1))->clock_ns = INT64_MAX;
    assert_refused_untouched(image.size, "is damaged");
    as_after_a_reboot(&image);
    assert_refused_untouched(image.size, "is damaged");
    header->superblock.hash_key.k0 ^= 1;
    assert_refused_untouched(image.size, "damaged header");
    header->superblock.version = 3;
    assert_refused_untouched(image.size, "has format 3");

    /* A creator that was killed leaves this, and the next one starts again. */
    memcpy(header->superblock.magic, "PENSTNEW", sizeof header->superblock.magic);
    image.size = 1000;
    write_file(&image);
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

TEST(a_file_that_claims_more_segments_than_it_has_pages_is_salvaged)
{
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, "1/h");
    use_keys(limiter, 0, 1000);
    penstock_close(limiter);
    read_file(&image);
    header_in(&image)->splits[0] = UINT16_MAX;
    write_file(&image);
    limiter = open_in_file("", NULL, "1/h");
    assert_problem(limiter, PENSTOCK_DAMAGED, "some counts may be missing");
    assert_int_equal(count_known(limiter, 1000), 1000);
    penstock_close(limiter);
}

TEST(no_damage_crashes_or_hangs_a_reader)
{
    unsigned opened = 0;
    new_path();
    use_every_way(0, 3000);
    read_file(&other);
    for (uint64_t round = 0; round < 150; round++) {
        uint64_t seed = round;
        memcpy(image.bytes, other.bytes, image.size = other.size);
        size_t reach = round % 3 ? image.size : 24 << 10;
        for (uint64_t count = UINT64_C(1) << round % 15; count--;)
            image.bytes[sizeof(struct superblock) +
                        random_below(&seed, reach - sizeof(struct superblock))] =
                (char)random_below(&seed, 256);
        if (round % 2)
            as_after_a_reboot(&image);
        write_file(&image);
        opened += use_every_way(round, 500) > 0;
    }
    assert_true(opened >= 50);
}

TEST(pages_from_different_moments_make_a_whole_table)
{
    static struct file_image moments[3];
    new_path();
    for (size_t i = 0; i < COUNT_OF(moments); i++) {
        use_every_way(i, 200 << 2 * i);
        read_file(&moments[i]);
    }
    for (uint64_t round = 0; round < 100; round++) {
        uint64_t seed = round;
        image.size = moments[2].size;
        for (size_t at = 0; at < image.size; at += PAGE_BYTES)
            memcpy(image.bytes + at, moments[random_below(&seed, COUNT_OF(moments))].bytes + at,
                   PAGE_BYTES);
        as_after_a_reboot(&image);
        write_file(&image);
        assert_int_equal(use_every_way(round, 500), 500);
        penstock_limiter *limiter = open_in_file("", "new", "20/h sliding-log");
        assert_sound(table_under(limiter));
        assert_int_equal(passes(limiter, "k", 30), 20);
        penstock_close(limiter);
    }
}

/* Reads the file from start to end, with so many new keys added after each page. */
static void copy_while_growing(penstock_limiter *flooded, uint64_t keys_a_page)
{
    int fd = open(path, O_RDONLY);
    ssize_t size;
    for (image.size = 0; (size = read(fd, image.bytes + image.size, PAGE_BYTES)) > 0;
         image.size += (size_t)size)
        use_keys(flooded, image.size / PAGE_BYTES * keys_a_page, keys_a_page);
    close(fd);
}

TEST(a_copy_keeps_every_count_or_is_known_to_be_incomplete)
{
    unsigned incomplete = 0;
    for (uint64_t keys_a_page = 0; keys_a_page < 60; keys_a_page += 1 + keys_a_page / 2) {
        new_path();
        penstock_limiter *quiet = open_in_file("?size=4MiB", "quiet", "1/h"),
                         *flooded = open_in_file("", "flooded", "1/h");
        use_keys(quiet, 0, 20000);
        copy_while_growing(flooded, keys_a_page);
        penstock_close(quiet);
        penstock_close(flooded);
        write_file(&image);

        quiet = open_in_file("", "quiet", "1/h");
        uint64_t known = count_known(quiet, 20000);
        if (known < 20000) {
            assert_problem(quiet, PENSTOCK_DAMAGED, "some counts may be missing");
            assert_int_equal(access(pk_path_beside(path, "damaged").text, F_OK), 0);
            assert_true(known > 10000);
            incomplete++;
        }
        if (!keys_a_page)
            assert_ok(penstock_store_health(penstock_get_store(quiet), NULL));
        assert_sound(table_under(quiet));
        penstock_close(quiet);
    }
    assert_true(incomplete > 0);
}

TEST(a_file_in_use_is_not_repaired_for_another_boot_id)
{
    new_path();
    pid_t child = start_child();
    if (!child && pk_lock_all(table_under(open_in_file("?size=256KiB", NULL, "2/h"))))
        raise(SIGSTOP);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    read_file(&image);
    as_after_a_reboot(&image);
    int fd = open(path, O_WRONLY);
    assert_int_equal(write(fd, image.bytes, sizeof(struct superblock)), sizeof(struct superblock));
    close(fd);
    penstock_store *store = try_file("", NULL);
    assert_non_null(store);
    assert_int_not_equal(table_in(store)->stripes->lock, 0);
    penstock_store_close(store);
    read_file(&other);
    assert_memory_equal(other.bytes, image.bytes, sizeof(struct superblock));
    kill_child(child);
}

TEST(a_file_that_is_deleted_or_replaced_is_a_problem)
{
    new_path();
    penstock_limiter *old = open_in_file("", NULL, "2/h");
    assert_ok(penstock_store_health(penstock_get_store(old), NULL));
    unlink(path);
    assert_problem(old, PENSTOCK_DAMAGED, "was deleted or replaced");
    penstock_limiter *new = open_in_file("", NULL, "2/h");
    assert_ok(penstock_store_health(penstock_get_store(new), NULL));
    assert_int_equal(passes(old, "k", 3) + passes(new, "k", 3), 4);
    penstock_close(old);
    penstock_close(new);
}

TEST(children_and_their_parent_go_on_together_after_the_file_is_emptied)
{
    new_path();
    penstock_limiter *limiter = open_in_file("?size=2MiB", NULL, "5/h");
    assert_int_equal(passes(limiter, "k", 5), 5);
    assert_int_equal(truncate(path, 0), 0);
    for (int i = 0; i < 2; i++) {
        pid_t child = start_child();
        if (!child)
            _exit((int)passes(limiter, "k", 2));
        assert_int_equal(exit_status(child), 2);
    }
    assert_problem(limiter, PENSTOCK_DAMAGED, "was emptied");
    assert_int_equal(passes(limiter, "k", 5), 1);
    assert_int_equal(stats_of(limiter).size_bytes, 2 << 20);
    penstock_close(limiter);
}

TEST(a_file_that_is_overwritten_with_other_data_is_left_alone)
{
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, "5/h");
    read_file(&image);
    memset(image.bytes, 'x', image.size);
    write_file(&image);
    assert_problem(limiter, PENSTOCK_DAMAGED, "is not a Penstock state file");
    assert_int_equal(take(limiter, "k", 3).flags, PENSTOCK_FLAG_DEGRADED);
    read_file(&other);
    assert_memory_equal(other.bytes, image.bytes, image.size);

    /* What was counted meanwhile goes into the file that follows. */
    unlink(path);
    penstock_store_health(penstock_get_store(limiter), NULL);
    assert_int_equal(take(limiter, "k", 1).flags, 0);
    penstock_close(limiter);
    limiter = open_in_file("", NULL, "5/h");
    assert_int_equal(passes(limiter, "k", 5), 1);
    penstock_close(limiter);
}

/* Returns the limit that there was. */
static rlim_t limit_file_size(rlim_t bytes)
{
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, before.rlim_max}), 0);
    return before.rlim_cur;
}

TEST(a_file_that_cannot_grow_keeps_its_customers_and_says_why)
{
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, "1/h");
    rlim_t before = limit_file_size(2 << 20);
    uint64_t admitted = 0;
    for (uint64_t key = 0; key < 100000; key++) {
        penstock_check check = {limiter, &key, sizeof key, 1, .flags = PENSTOCK_CHECK_PROTECTED};
        penstock_decision decision;
        assert_ok(penstock_decide(PENSTOCK_TAKE, &check, 1, PENSTOCK_NOW, &decision, NULL));
        admitted += decision.verdict == PENSTOCK_ALLOW;
    }
    limit_file_size(before);
    assert_in_range(admitted, 20000, 70000);
    assert_int_equal(count_known(limiter, 100000), admitted);
    assert_problem(limiter, PENSTOCK_FULL, "cannot grow (File too large): new keys are refused");
    penstock_close(limiter);
}

/* As after a kill while it grew, or a full disk that gave it part of what it asked for. */
TEST(a_file_that_is_longer_than_its_table_goes_on_growing)
{
    new_path();
    penstock_close(open_in_file("", NULL, "1/h"));
    read_file(&image);
    image.size += 128 * (size_t)PAGE_BYTES;
    memset(image.bytes + image.size - 128 * (size_t)PAGE_BYTES, 0, 128 * (size_t)PAGE_BYTES);
    write_file(&image);
    penstock_limiter *limiter = open_in_file("", NULL, "1/h");
    use_keys(limiter, 0, 60000);
    assert_int_equal(count_known(limiter, 60000), 60000);
    penstock_close(limiter);
}

/* The file's keys then have to be imported into a new one, as those of format 1 are. */
static void make_unsound(void)
{
    read_file(&image);
    header_in(&image)->segment_pages[0] = 0;
    header_in(&image)->superblock.clock_offset++;
    as_after_a_reboot(&image);
    write_file(&image);
}

TEST(a_file_is_not_replaced_by_one_that_has_no_room_for_its_keys)
{
    penstock_error error;
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, "1/h");
    use_keys(limiter, 0, 60000);
    penstock_close(limiter);
    make_unsound();
    rlim_t before = limit_file_size(3 << 19);
    penstock_store *store = try_file("", &error);
    limit_file_size(before);
    assert_null(store);
    assert_contains(error.message, "File too large");
    limiter = open_in_file("", NULL, "1/h");
    assert_int_equal(count_known(limiter, 60000), 60000);
    penstock_close(limiter);
}

TEST(an_import_that_has_failed_is_not_repeated_at_every_turn)
{
    new_path();
    penstock_limiter *limiter = open_in_file("", NULL, "1/h");
    use_keys(limiter, 0, 60000);
    make_unsound();
    rlim_t before = limit_file_size(3 << 19);
    penstock_store_health(penstock_get_store(limiter), NULL);
    limit_file_size(before);
    penstock_store_health(penstock_get_store(limiter), NULL);
    assert_true(table_under(limiter)->is_standby);
    penstock_store_close(try_file("", NULL)); /* as a reload does */
    assert_int_equal(count_known(limiter, 60000), 60000);
    penstock_close(limiter);
}

TEST(a_take_in_a_standby_is_refunded_there_and_in_the_file_that_follows)
{
    new_path();
    penstock_store *store = try_file("", NULL);
    penstock_limiter *limiter = penstock_open(
        "5/h", &(penstock_options){.store = store, .on_error = PENSTOCK_ON_ERROR_LOCAL}, NULL);
    assert_int_equal(truncate(path, 9), 0);
    assert_problem(limiter, PENSTOCK_DAMAGED, "");
    assert_int_equal(take(limiter, "k", 5).flags, PENSTOCK_FLAG_DEGRADED);
    penstock_check refund = {limiter, "k", 1, 1, .flags = PENSTOCK_CHECK_DEGRADED};
    assert_ok(penstock_post(PENSTOCK_REFUND, &refund, 1));
    assert_int_equal(peek(limiter, "k", 0).remaining, 1);
    unlink(path);
    penstock_store_health(store, NULL);
    assert_ok(penstock_post(PENSTOCK_REFUND, &refund, 1));
    assert_int_equal(peek(limiter, "k", 0).flags, 0);
    assert_int_equal(peek(limiter, "k", 0).remaining, 2);
    penstock_close(limiter);
    penstock_store_close(store);
}

TEST(only_a_file_that_is_unused_and_expired_is_removed)
{
    char url[96];
    new_path();
    snprintf(url, sizeof url, "file:%s", path);
    assert_null(penstock_store_open_with(url, &(penstock_store_options){.must_exist = true}, NULL));
    assert_int_equal(access(path, F_OK), -1);
    penstock_limiter *limiter = open_in_file("", NULL, "1/h");
    assert_false(penstock_store_remove_if_expired(url));
    take(limiter, "k", 1);
    penstock_close(limiter);
    assert_false(penstock_store_remove_if_expired(url));
    read_file(&image);
    header_in(&image)->superblock.clock_offset += 3601 * SECOND;
    reseal(&image);
    write_file(&image);
    assert_true(penstock_store_remove_if_expired(url));
    assert_int_equal(access(path, F_OK), -1);
}

TEST(only_quotas_and_bans_ask_for_a_sync)
{
    new_path();
    static const char *const quotas[] = {"9/month", "9/day fixed-window", "9/30d fixed-window"};
    penstock_limiter *rate = open_in_file("", NULL, "99/d"),
                     *window = open_in_file("", NULL, "99/23h fixed-window");
    penstock_store *store = penstock_get_store(rate);
    for (size_t i = 0; i < COUNT_OF(quotas); i++) {
        penstock_limiter *quota = open_in_file("", NULL, quotas[i]);
        for (int way = 0; way < 4; way++) {
            table_in(store)->header->synced_ns = 0;
            passes(rate, "k", 1);
            passes(window, "k", 1);
            assert_false(penstock_store_needs_sync(store));
            if (way < 2)
                passes(quota, "k", 1);
            else if (way == 2)
                take(quota, "k", 1);
            else
                assert_ok(penstock_ban(rate, quotas[i], strlen(quotas[i]), SECOND, NULL));
            assert_true(penstock_store_needs_sync(store));
            assert_ok(penstock_store_sync(store, NULL));
        }
        penstock_close(quota);
    }
    penstock_close(rate);
    penstock_close(window);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_file_is_small_and_grows_for_all_its_processes),
        cmocka_unit_test(a_wrong_file_is_refused_and_left_untouched),
        cmocka_unit_test(a_file_that_claims_more_segments_than_it_has_pages_is_salvaged),
        cmocka_unit_test(no_damage_crashes_or_hangs_a_reader),
        cmocka_unit_test(pages_from_different_moments_make_a_whole_table),
        cmocka_unit_test(a_copy_keeps_every_count_or_is_known_to_be_incomplete),
        cmocka_unit_test(a_file_in_use_is_not_repaired_for_another_boot_id),
        cmocka_unit_test(a_file_that_is_deleted_or_replaced_is_a_problem),
        cmocka_unit_test(children_and_their_parent_go_on_together_after_the_file_is_emptied),
        cmocka_unit_test(a_file_that_is_overwritten_with_other_data_is_left_alone),
        cmocka_unit_test(a_file_that_cannot_grow_keeps_its_customers_and_says_why),
        cmocka_unit_test(a_file_that_is_longer_than_its_table_goes_on_growing),
        cmocka_unit_test(a_file_is_not_replaced_by_one_that_has_no_room_for_its_keys),
        cmocka_unit_test(an_import_that_has_failed_is_not_repeated_at_every_turn),
        cmocka_unit_test(a_take_in_a_standby_is_refunded_there_and_in_the_file_that_follows),
        cmocka_unit_test(only_a_file_that_is_unused_and_expired_is_removed),
        cmocka_unit_test(only_quotas_and_bans_ask_for_a_sync),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
