/* The containers in base, checked against plain models, and its reading of URLs. */
#include "base/hash_map.h"
#include "base/heap.h"
#include "base/url.h"
#include "support.h"

/* The hashes crowd into a few slots at both ends of the map, and one of them is 0. */
static uint64_t crowded_hash(uint64_t key)
{
    return (key << 32) - key % 7;
}

TEST(a_hash_map_agrees_with_an_array)
{
    uint32_t model[100] = {0};
    struct hash_map map = {0};
    for (uint64_t step = 0, seed = 1; step < 5000; step++) {
        uint64_t key = random_below(&seed, COUNT_OF(model)), count = 0;
        model[key] = (uint32_t)random_below(&seed, 3);
        assert_true(hash_map_set(&map, crowded_hash(key), model[key]));
        for (key = 0; key < COUNT_OF(model); count += model[key++] != 0)
            assert_int_equal(hash_map_get(&map, crowded_hash(key)), model[key]);
        assert_int_equal(map.count, count);
    }
    hash_map_free(&map);
}

TEST(a_heap_goes_by_time_and_then_by_order)
{
    struct heap_node nodes[200] = {0};
    heap_array heap = {0};
    assert_true(array_reserve(&heap, COUNT_OF(nodes)));
    for (uint64_t i = 0, seed = 1; i < COUNT_OF(nodes); i++) {
        nodes[i].order = i;
        heap_schedule(&heap, &nodes[i], (int64_t)random_below(&seed, 50));
        heap_schedule(&heap, &nodes[i / 2], nodes[i / 2].due_ns / 2);
    }
    for (int64_t now = 0; now < 50; now++) {
        for (size_t i = 0; i < COUNT_OF(nodes); i++)
            if (nodes[i].due_ns == now)
                assert_ptr_equal(heap_take_due(&heap, now), &nodes[i]);
        assert_null(heap_take_due(&heap, now));
    }
    array_free(&heap);
}

TEST(a_url_gives_the_decoded_path_of_its_file)
{
    char path[9];
    assert_true(penstock_store_url_path("FILE:a%2f+%zz%4?size=1MiB", path, sizeof path));
    assert_string_equal(path, "a/+%zz%4");
    const char *others[] = {"file:123456789", "file:a%00b", "file:?a",
                            "memory:",        "redis://a",  NULL};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(penstock_store_url_path(others[i], path, sizeof path));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hash_map_agrees_with_an_array),
        cmocka_unit_test(a_heap_goes_by_time_and_then_by_order),
        cmocka_unit_test(a_url_gives_the_decoded_path_of_its_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
