/* Limits, store URLs and addresses as text. */
#include <arpa/inet.h>

#include "support.h"

TEST(every_spelling_has_one_canonical_text)
{
    static const char *const cases[][2] = {
        {"5/s burst 3", "5/s burst 3"},
        {"1000/day fixed-window", "1000/d fixed-window"},
        {"1/120ms burst 1", "1/120ms"},
        {"50/min sliding-counter ban 10min", "50/min sliding-counter ban 10min"},
        {" 50 / 60 Seconds  BAN 600s\tSliding-Counter\r\n", "50/min sliding-counter ban 10min"},
        {"100 per minute", "100/min"},
        {"100 requests per 2 hours", "100/2h"},
        {"10r/s", "10/s"},
        {"30r/m", "30/min"},
        {"3/1.5s", "3/1500ms"},
        {"3/.5s", "3/500ms"},
        {"3.0/0.001000000000000000s", "3/ms"},
        {"3/s sliding-window", "3/s sliding-log"},
        {"5/min ban 900s TO 1 week sliding-log", "5/min sliding-log ban 15min to 7d"},
        {"5/min ban 1h to 60min token-bucket", "5/min ban 1h"},
        {"3/s ban 1 day burst 9 token-bucket", "3/s burst 9 ban 1d"},
        {"0/min", "0/min"},
        {"1000000000000/366d", "1000000000000/366d"},
        {"1/d burst 36525", "1/d burst 36525"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        penstock_limit limit;
        char text[PENSTOCK_LIMIT_TEXT_SIZE];
        assert_ok(penstock_limit_parse(cases[i][0], &limit, NULL));
        assert_string_equal(penstock_limit_format(&limit, text), cases[i][1]);
    }
}

TEST(a_limit_in_plain_words)
{
    static const char *const cases[][2] = {
        {"100/min", "100 every 1min, up to 100 at once"},
        {"5/min ban 15min to 7d",
         "5 every 1min, up to 5 at once, then a ban of 15min that doubles up to 7d"},
        {"100/min burst 20 ban 1h", "100 every 1min, up to 20 at once, then a ban of 1h"},
        {"5/15min fixed-window", "5 in each fixed window of 15min"},
        {"5/s sliding-log", "5 in any 1s"},
        {"50/d sliding-counter", "50 or so in any 1d"},
        /* The longest that there is. */
        {"1000000000000/31622399999ms ban 31622399999ms",
         "1000000000000 every 31622399999ms, up to 1000000000000 at once, then a ban of "
         "31622399999ms"},
    };
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        penstock_limit limit;
        assert_ok(penstock_limit_parse(cases[i][0], &limit, NULL));
        assert_string_equal(penstock_limit_describe(&limit, text), cases[i][1]);
    }
    assert_null(penstock_limit_describe(NULL, text));
    assert_null(
        penstock_limit_describe(&(penstock_limit){.algorithm = (penstock_algorithm)99}, text));
}

TEST(only_a_small_sliding_counter_has_a_warning)
{
    static const char *const unsurprising[] = {"10/s sliding-counter", "0/s sliding-counter", "9/s",
                                               "9/s fixed-window", "9/s sliding-log"};
    penstock_limit limit;
    for (size_t i = 0; i < COUNT_OF(unsurprising); i++) {
        assert_ok(penstock_limit_parse(unsurprising[i], &limit, NULL));
        assert_null(penstock_limit_warning(&limit));
    }
    assert_ok(penstock_limit_parse("9/s sliding-counter", &limit, NULL));
    assert_string_equal(penstock_limit_warning(&limit),
                        "a steady client gets one less than the count; use sliding-log");
    assert_null(penstock_limit_warning(NULL));
}

TEST(a_wrong_limit_is_quoted_with_cause_and_cure)
{
    static const char *const cases[][2] = {
        {"", "write COUNT/PERIOD"},
        {"100", "the period is missing"},
        {"100/", "the period is missing"},
        {"100/60", "has no unit"},
        {"0.5/s", "write 1/2s"},
        {"2.5/min", "write 5/2min"},
        {"0.0000001/d", "round it"},
        {"-1/s", "negative"},
        {"1/-1s", "negative"},
        {"1,000/s", "plain digits"},
        {"1e3/s", "plain digits"},
        {"10/2months", "write 30d"},
        {"10/fortnight", "\"fortnight\" is not a unit"},
        {"10/0s", "1ms or more"},
        {"10/0.5ms", "1ms or more"},
        {"10/1.5ms", "whole number of milliseconds"},
        {"10/1.00000000000000001s", "whole number of milliseconds"},
        {"10/367d", "366d or less"},
        {"10/1h30min", "one unit"},
        {"1000000000001/s", "count is too large"},
        {"99999999999999999999999999999999999999999999/s", "count is too large"},
        {"1/s burst 1000000000001", "burst is too large"},
        {"5/s burst 0", "write burst 1"},
        {"5/s burst=3", "as in burst 20"},
        {"5/s burst 2 burst 3", "twice"},
        {"5/s ban 1s ban 2s", "twice"},
        {"5/s ban 7d to 15min", "put the shorter time first"},
        {"5/s ban 1h to", "the longest ban is missing"},
        {"5/s ban 1h to 367d", "the longest ban is too long"},
        {"5/s to 7d", "not understood"},
        {"1000000000000/day fixed-window tz America/Argentina/Buenos_Aires ban 31622399998ms to "
         "31622399999ms",
         "round its durations"},
        {"5/s ban", "the ban is missing"},
        {"0/s burst 3", "count of 0"},
        {"5/s sliding-log burst 3", "only a token bucket"},
        {"5/s sliding-log fixed-window", "two algorithms"},
        {"5/s leaky-bucket", "\"leaky-bucket\" is not understood"},
        {"1/d burst 36526", "100 years"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        penstock_error error;
        assert_null(penstock_open(cases[i][0], NULL, &error));
        assert_int_equal(error.status, PENSTOCK_INVALID);
        assert_contains(error.message, cases[i][0]);
        assert_contains(error.message, cases[i][1]);
    }
}

TEST(a_message_stays_one_line_and_keeps_its_cause)
{
    char text[4096] = "5/s \x1b[2J\n";
    penstock_error error;
    memset(text + strlen(text), '\xff', 4000);
    assert_null(penstock_open(text, NULL, &error));
    assert_contains(error.message, "\"5/s \\x1b[2J\\x0a\\xff");
    assert_contains(error.message, "is not understood");
}

TEST(durations)
{
    int64_t ns;
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    assert_ok(penstock_duration_parse("1.5 hours", &ns, NULL));
    assert_int_equal(ns, 5400 * SECOND);
    assert_string_equal(penstock_duration_format(ns, text), "90min");
    assert_int_equal(penstock_duration_parse("5", &ns, NULL), PENSTOCK_INVALID);
    assert_int_equal(penstock_duration_parse("1h 30min", &ns, NULL), PENSTOCK_INVALID);
}

TEST(store_urls)
{
    static const char *const wrong[][2] = {
        {"", "is unknown"},
        {"memcached://user:secret@host", "store \"memcached\" is unknown"},
        {"memory:size=1MiB", "question mark"},
        {"memory:?size", "NAME=VALUE"},
        {"memory:?sise=1MiB", "\"sise\" is unknown"},
        {"memory:?size=64", "256KiB to 16GiB"},
        {"memory:?size=17GiB", "256KiB to 16GiB"},
        {"memory:?size=99999999999999999999999GiB", "256KiB to 16GiB"},
        {"memory:?size=1%00", "NUL"},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        penstock_error error;
        assert_null(penstock_store_open(wrong[i][0], &error));
        assert_contains(error.message, wrong[i][1]);
    }
    penstock_stats stats;
    penstock_store *store = penstock_store_open("Memory:?size=2%20mib", NULL);
    assert_ok(penstock_store_stats(store, &stats));
    assert_int_equal(stats.size_bytes, 2 << 20);
    penstock_store_close(store);
}

TEST(address_keys)
{
    static const struct {
        const char *address;
        unsigned prefix;
        const char *key;
    } cases[] = {
        {"2001:db8:0:1::2", 0, "2001:db8:0:1::/64"},
        {"2001:db8:0:1ff::2", 60, "2001:db8:0:1f0::/60"},
        {"2001:db8::2", 128, "2001:db8::2"},
        {"::ffff:192.0.2.1", 0, "192.0.2.1"},
        {"64:ff9b::192.0.2.1", 0, "192.0.2.1"},
    };
    char key[PENSTOCK_ADDRESS_KEY_SIZE];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = 80};
        assert_int_equal(inet_pton(AF_INET6, cases[i].address, &address.sin6_addr), 1);
        assert_int_equal(penstock_address_key((void *)&address, cases[i].prefix, key),
                         strlen(cases[i].key));
        assert_string_equal(key, cases[i].key);
    }
    for (uint32_t byte = 0; byte < 256; byte++) {
        struct sockaddr_in four = {.sin_family = AF_INET,
                                   .sin_addr = {byte * 0x01010101 ^ 0x00ff0a00}};
        char wanted[INET_ADDRSTRLEN];
        assert_non_null(inet_ntop(AF_INET, &four.sin_addr, wanted, sizeof wanted));
        assert_int_equal(penstock_address_key((void *)&four, 0, key), strlen(wanted));
        assert_string_equal(key, wanted);
    }
    assert_int_equal(penstock_address_key(&(struct sockaddr){.sa_family = AF_UNIX}, 0, key), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_has_one_canonical_text),
        cmocka_unit_test(a_limit_in_plain_words),
        cmocka_unit_test(only_a_small_sliding_counter_has_a_warning),
        cmocka_unit_test(a_wrong_limit_is_quoted_with_cause_and_cure),
        cmocka_unit_test(a_message_stays_one_line_and_keeps_its_cause),
        cmocka_unit_test(durations),
        cmocka_unit_test(store_urls),
        cmocka_unit_test(address_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
