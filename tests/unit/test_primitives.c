/* The hash and the clock. */
#include <time.h>

#include "base/clock.h"
#include "base/siphash.h"
#include "support.h"

static uint64_t openssl_siphash(const unsigned char *bytes, size_t size)
{
    char command[512] = "printf '";
    for (size_t i = 0; i < size; i++)
        snprintf(command + strlen(command), 8, "\\%03o", bytes[i]);
    snprintf(command + strlen(command), 200,
             "' | openssl mac -macopt hexkey:000102030405060708090a0b0c0d0e0f -macopt size:8 "
             "-macopt c-rounds:1 -macopt d-rounds:3 -binary SIPHASH");
    uint64_t hash = 0;
    FILE *output = popen(command, "r");
    assert_int_equal(fread(&hash, sizeof hash, 1, output), 1);
    assert_int_equal(pclose(output), 0);
    return hash;
}

TEST(siphash_agrees_with_openssl)
{
    struct hash_key key = {0x0706050403020100, 0x0f0e0d0c0b0a0908};
    unsigned char bytes[34];
    for (size_t size = 0; size < sizeof bytes; size++) {
        bytes[size] = (unsigned char)(size * 37 + 200);
        assert_int_equal(siphash(key, bytes, size), openssl_siphash(bytes, size));
    }
}

TEST(keys_hash_together_as_they_do_alone)
{
    struct hash_key key = {0x0706050403020100, 0x0f0e0d0c0b0a0908};
    for (uint64_t trial = 0; trial < 2000; trial++) {
        penstock_key keys[14];
        uint64_t hashes[COUNT_OF(keys) + 1] = {0}, seed = trial;
        /* The narrower the spread of sizes, the more often neighbours can share a vector. */
        size_t count = trial % (COUNT_OF(keys) + 1), least = random_below(&seed, 40);
        size_t spread = 1 + random_below(&seed, 10);
        for (size_t i = 0; i < count; i++) {
            size_t size = least + random_below(&seed, spread);
            unsigned char *bytes = size && random_below(&seed, 20) ? malloc(size) : NULL;
            for (size_t at = 0; bytes && at < size; at++)
                bytes[at] = (unsigned char)random_below(&seed, 256);
            keys[i] = (penstock_key){bytes, size};
        }
        pk_siphash_many(key, keys, count, hashes);
        for (size_t i = 0; i < count; i++) {
            assert_int_equal(hashes[i],
                             siphash(key, keys[i].bytes, keys[i].bytes ? keys[i].size : 0));
            free((void *)keys[i].bytes);
        }
        assert_int_equal(hashes[count], 0);
    }
}

static int64_t kernel_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* It goes on until a hundred anchors have been counted from, however long this machine takes. */
TEST(the_clock_is_within_a_microsecond_of_the_kernel_and_never_goes_back)
{
    pk_clock_init();
    for (int i = 0; i < 1000; i++)
        pk_clock_ask_kernel();
    bool has_counter = pk_clock_anchor.version != 0;
    int64_t last = 0, give_up = kernel_ns(CLOCK_BOOTTIME) + 60 * SECOND;
    for (int anchors = 0; anchors < 100;) {
        uint64_t version = pk_clock_anchor.version;
        int64_t before = kernel_ns(CLOCK_BOOTTIME), reading = (int64_t)clock_ns();
        assert_in_range(reading, max_i64(before - 1000, last), kernel_ns(CLOCK_BOOTTIME) + 1000);
        assert_true(reading < give_up);
        last = reading;
        anchors += !has_counter || (pk_clock_anchor.reach && pk_clock_anchor.version != version);
    }
}

TEST(a_store_counts_from_the_unix_epoch)
{
    int64_t before = kernel_ns(CLOCK_REALTIME);
    penstock_limiter *limiter = open_on_real_clock(NULL, NULL, "1/d fixed-window");
    penstock_decision decision = take(limiter, "k", 1);
    assert_in_range(decision.time_ns, before - SECOND, kernel_ns(CLOCK_REALTIME) + SECOND);
    assert_int_equal((decision.time_ns + decision.reset_ns) % DAY_NS, 0);
    penstock_close(limiter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(siphash_agrees_with_openssl),
        cmocka_unit_test(keys_hash_together_as_they_do_alone),
        cmocka_unit_test(the_clock_is_within_a_microsecond_of_the_kernel_and_never_goes_back),
        cmocka_unit_test(a_store_counts_from_the_unix_epoch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
