/* Changing many limits at once, and freeing records for a new set of them. */
#include "support.h"

enum {
    RECORDS = 64 /* of a store of 256 KiB */
};

struct limit_set {
    size_t count;
    char names[RECORDS][16];
    penstock_named_limit limits[RECORDS];
    penstock_limiter *limiters[RECORDS];
};

static void set_add(struct limit_set *set, const char *prefix, size_t count, const char *limit)
{
    for (; count--; set->count++) {
        snprintf(set->names[set->count], sizeof *set->names, "%s%zu", prefix, set->count);
        set->limits[set->count] = (penstock_named_limit){set->names[set->count], limit};
    }
}

/* Opens the limits, and has key "k" take 2 of each. */
static void set_use(struct limit_set *set, penstock_store *store)
{
    for (size_t i = 0; i < set->count; i++) {
        set->limiters[i] = open_on_real_clock(store, set->names[i], set->limits[i].limit);
        take(set->limiters[i], "k", 2);
    }
}

static void set_close(struct limit_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        penstock_close(set->limiters[i]);
}

static void make_room(penstock_store *store, const struct limit_set *set,
                      const struct limit_set *outgoing)
{
    assert_ok(penstock_store_make_room(store, set->limits, set->count,
                                       outgoing ? outgoing->limiters : NULL,
                                       outgoing ? outgoing->count : 0, NULL));
}

TEST(limits_that_change_together_each_refill_at_their_new_rate)
{
    penstock_store *store = open_store("1MiB");
    penstock_limiter *limiters[] = {open_limiter(store, "a", "10/10s"),
                                    open_limiter(store, "b", "10/10s"),
                                    open_limiter(store, "c", "10/10s fixed-window")};
    for (size_t i = 0; i < COUNT_OF(limiters); i++)
        take(limiters[i], "k", 10);
    now_ns = 2 * SECOND;
    const char *limits[] = {"30/10s burst 10", "5/10s burst 10", "11/10s fixed-window"};
    assert_ok(penstock_set_limits(limiters, limits, COUNT_OF(limiters), NULL));
    now_ns = 4 * SECOND;
    static const uint64_t remaining[] = {2 + 6, 2 + 1, 1};
    for (size_t i = 0; i < COUNT_OF(limiters); i++) {
        assert_int_equal(peek(limiters[i], "k", 1).remaining, remaining[i]);
        penstock_close(limiters[i]);
    }
    penstock_store_close(store);
}

TEST(a_wrong_limit_or_another_store_changes_none)
{
    penstock_limiter *first = open_limiter(NULL, "a", "1/h");
    penstock_limiter *same_store[] = {first, open_limiter(penstock_get_store(first), "b", "1/h")};
    penstock_limiter *two_stores[] = {first, open_limiter(NULL, "b", "1/h")};
    penstock_error error;
    assert_int_equal(penstock_set_limits(same_store, (const char *[]){"5/h", "5/x"}, 2, &error),
                     PENSTOCK_INVALID);
    assert_int_equal(penstock_set_limits(two_stores, (const char *[]){"5/h", "5/h"}, 2, &error),
                     PENSTOCK_MIXED_GROUP);
    assert_int_equal(passes(first, "k", 5), 1);
    penstock_close(first);
    penstock_close(same_store[1]);
    penstock_close(two_stores[1]);
}

TEST(a_changed_limit_takes_over_the_record_and_the_usage_of_its_predecessor)
{
    for (size_t a = 0; a < COUNT_OF(algorithms); a++) {
        penstock_store *store = open_store("256KiB");
        struct limit_set old = {0}, new = {0};
        char old_limit[64], new_limit[64];
        snprintf(old_limit, sizeof old_limit, "5/366d %s", algorithms[a]);
        snprintf(new_limit, sizeof new_limit, "9/366d %s", algorithms[a]);
        set_add(&old, "r", RECORDS, old_limit);
        set_add(&new, "r", RECORDS, new_limit);
        set_use(&old, store);
        make_room(store, &new, &old);
        set_use(&new, store);
        for (size_t i = 0; i < RECORDS; i++) {
            assert_int_equal(peek(new.limiters[i], "k", 1).remaining, 9 - 2 - 2);
            assert_int_equal(peek(old.limiters[i], "k", 1).remaining, 9 - 2 - 2);
        }
        assert_int_equal(stats_of(new.limiters[0]).evictions, 0);
        set_close(&old);
        set_close(&new);
        penstock_store_close(store);
    }
}

TEST(the_limits_whose_keys_expire_soonest_give_way_and_no_ban_does)
{
    penstock_store *store = open_store("256KiB");
    struct limit_set old = {0}, new = {0};
    set_add(&old, "old", RECORDS / 2, "5/366d");
    set_add(&old, "old", RECORDS / 2, "5/h");
    set_use(&old, store);
    for (size_t i = 0; i < RECORDS; i++)
        assert_ok(penstock_ban(old.limiters[i], "banned", 6, DAY_NS, NULL));
    set_close(&old);

    set_add(&new, "new", RECORDS / 2 - 1, "5/d");
    penstock_error error;
    assert_null(penstock_open("5/d", &(penstock_options){.store = store, .name = "new0"}, &error));
    assert_int_equal(error.status, PENSTOCK_FULL);
    make_room(store, &new, NULL);
    set_use(&new, store);
    assert_int_equal(stats_of(new.limiters[0]).evictions, RECORDS / 2);
    set_close(&new);

    make_room(store, &old, NULL);
    set_use(&old, store);
    for (size_t i = 0; i < RECORDS; i++) {
        assert_int_equal(peek(old.limiters[i], "k", 1).remaining, i < RECORDS / 2 ? 1 : 3);
        assert_true(peek(old.limiters[i], "banned", 1).flags & PENSTOCK_FLAG_BANNED);
    }
    set_close(&old);
    penstock_store_close(store);
}

TEST(an_open_limiter_keeps_its_record_unless_it_is_outgoing)
{
    penstock_store *store = open_store("256KiB");
    struct limit_set old = {0}, new = {0};
    set_add(&old, "old", RECORDS, "3/366d");
    set_add(&new, "new", RECORDS, "3/366d");
    set_use(&old, store);
    assert_ok(penstock_ban(old.limiters[0], "banned", 6, DAY_NS, NULL));
    make_room(store, &new, NULL);
    assert_int_equal(passes(old.limiters[0], "k", 3), 1);

    make_room(store, &new, &old);
    set_use(&new, store);
    assert_int_equal(passes(new.limiters[0], "k", 3), 1);
    assert_int_equal(passes(old.limiters[0], "k", 9), 9);
    assert_int_equal(passes(old.limiters[0], "banned", 1), 0);
    set_close(&old);
    set_close(&new);
    penstock_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_that_change_together_each_refill_at_their_new_rate),
        cmocka_unit_test(a_wrong_limit_or_another_store_changes_none),
        cmocka_unit_test(a_changed_limit_takes_over_the_record_and_the_usage_of_its_predecessor),
        cmocka_unit_test(the_limits_whose_keys_expire_soonest_give_way_and_no_ban_does),
        cmocka_unit_test(an_open_limiter_keeps_its_record_unless_it_is_outgoing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
