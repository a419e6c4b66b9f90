#include <stdlib.h>

#include "base/clock.h"
#include "fleet/oncall/oncall.h"
#include "support.h"

#define MINUTE (60 * SECOND)

enum {
    CLIENTS = 5000
};

/* Client N is drawn about N times less often than the first, amid one-offs. */
static uint64_t draw_client(uint64_t *seed)
{
    if (random_below(seed, 2))
        return CLIENTS + random_below(seed, UINT32_MAX);
    return random_below(
        seed, 1 + random_below(seed, 1 + random_below(seed, 1 << random_below(seed, 13))));
}

TEST(merged_summaries_bound_every_count_and_list_one_percent)
{
    for (uint64_t first_seed = 1; first_seed <= 10; first_seed++) {
        uint64_t seed = first_seed, counts[CLIENTS] = {0};
        struct heavy_hitters all = {0};
        for (int second = 0; second < 40; second++) {
            struct hitter_counter one_node = {0};
            for (uint64_t left = random_below(&seed, 4000); left; left--) {
                uint64_t client = draw_client(&seed);
                if (client < CLIENTS)
                    counts[client]++;
                hitter_counter_add(&one_node, client);
            }
            heavy_hitters_merge(&all, &one_node.hitters);
            array_free(&one_node.hitters.listed);
            hash_map_free(&one_node.positions);
        }
        heavy_hitters_trim(&all, HITTERS_MAX);
        assert_true(all.floor > 0 && all.floor < all.total / 100 && counts[0] > all.total / 100);
        for (const struct hitter *at = all.listed.items; at < all.listed.items + all.listed.count;
             at++) {
            if (at->client.fingerprint >= CLIENTS)
                continue;
            assert_in_range(counts[at->client.fingerprint], at->seen, hitter_at_most(&all, at));
            counts[at->client.fingerprint] = 0;
        }
        for (size_t unlisted = 0; unlisted < CLIENTS; unlisted++)
            assert_true(counts[unlisted] <= all.floor);
        array_free(&all.listed);
    }
}

static void write_one_refusal(struct buffer *out, uint64_t minute)
{
    struct activity activity = {.now_ns = minute * MINUTE};
    struct rule_activity *rule = activity_rule(&activity, TEXT("r"), false);
    rule->last_minute = minute;
    rule->totals[TOTAL_REFUSED] = activity_counts(&activity, rule, minute)->refused = 1;
    activity_hitters(&activity, rule, minute)->total = 1;
    activity_write(&activity, out);
    activity_free(&activity);
}

TEST(old_minutes_drop_out_but_totals_stay_and_damage_costs_one_message)
{
    struct buffer topic = {0};
    for (uint64_t minute = 1000; minute <= 1101; minute++)
        write_one_refusal(&topic, minute);
    topic.bytes[3] ^= 1;
    struct activity sum = {.now_ns = 1100 * MINUTE};
    assert_false(activity_read(&sum, buffer_text(&topic)));
    const struct rule_activity *rule = activity_find_rule(&sum, TEXT("r"), false);
    uint64_t counted = 0, among_hitters = 0;
    for (size_t i = 0; i < COUNTED_MINUTES; i++)
        counted += rule->counts[i].refused;
    for (size_t i = 0; i < HITTER_MINUTES; i++)
        among_hitters += rule->hitters[i].hitters.total;
    assert_int_equal(rule->totals[TOTAL_REFUSED], 101);
    assert_int_equal(counted, 61); /* with the minute that is yet to come */
    assert_int_equal(among_hitters, 7);
    activity_free(&sum);
    buffer_free(&topic);
}

static void write_cap(struct buffer *out, uint64_t id, uint64_t second, uint64_t cap)
{
    struct activity activity = {.now_ns = 1000 * MINUTE + second * PENSTOCK_SECOND};
    struct rule_activity *rule = activity_rule(&activity, TEXT("r"), false);
    rule->last_minute = 1000;
    activity_add_cap(&activity, rule,
                     (struct cap_report){id, activity.now_ns, cap > 0, cap, 2, 3, second});
    activity_write(&activity, out);
    activity_free(&activity);
}

TEST(each_machines_latest_cap_counts_once_and_for_five_seconds)
{
    struct buffer topic = {0};
    write_cap(&topic, 1, 1, 1000);
    write_cap(&topic, 2, 7, 100);
    write_cap(&topic, 2, 9, 20);
    write_cap(&topic, 2, 8, 100);
    write_cap(&topic, 3, 6, 0);
    struct activity sum = {.now_ns = 1000 * MINUTE + 10 * PENSTOCK_SECOND};
    assert_true(activity_read(&sum, buffer_text(&topic)));
    const struct rule_activity *rule = activity_find_rule(&sum, TEXT("r"), false);
    struct cap_totals totals = activity_caps(&sum, rule), expected = {2, 1, 20, 4, 6, 9};
    assert_memory_equal(&totals, &expected, sizeof totals);
    sum.now_ns += 4 * PENSTOCK_SECOND;
    assert_int_equal(activity_caps(&sum, rule).machines, 0);
    activity_free(&sum);
    buffer_free(&topic);
}

TEST(too_many_bans_leave_the_longest_and_say_so_until_the_others_end)
{
    struct activity activity = {.now_ns = 10};
    for (uint64_t i = 0; i < UINT64_C(4) * LISTED_BANS_MAX; i++)
        activity_add_ban(&activity,
                         &(struct listed_ban){.client.fingerprint = i / 2, .until_ns = i});
    activity_trim_bans(&activity);
    assert_int_equal(activity.bans.count, LISTED_BANS_MAX);
    assert_int_equal(activity.bans.items[0].until_ns, 4 * LISTED_BANS_MAX - 1);
    assert_int_equal(activity.unlisted_until_ns, 2 * LISTED_BANS_MAX - 1);
    activity_free(&activity);
}

static penstock_status grant(struct oncall *oncall, const char *ip)
{
    penstock_error error;
    json_t *request = json_pack("{ss ss ss}", "ip", ip, "plan", "pro", "for", "1h");
    json_t *answer = oncall_run(oncall, ONCALL_GRANT, request, &error);
    penstock_status status = answer ? PENSTOCK_OK : error.status;
    json_decref(answer);
    json_decref(request);
    return status;
}

TEST(a_full_list_of_grants_refuses_only_new_clients)
{
    struct text content =
        TEXT("store: memory\nrules: [{name: r, limit: 1/h, overrides: {name: pro, limit: 9/h}}]");
    penstock_rules *rules =
        rules_new(&(struct load_options){"r.yaml", .content = &content}, NULL, NULL);
    struct oncall oncall = {0};
    assert_ok(penstock_rules_open(rules, NULL, NULL));
    assert_true(oncall_open(&oncall, rules, NULL));
    struct action *others = calloc(GRANTS_MAX, sizeof *others);
    for (size_t i = 0; i < GRANTS_MAX; i++)
        others[i] = (struct action){.client.fingerprint = i,
                                    .kind = ACTION_GRANT,
                                    .time_ns = wall_clock_ns(),
                                    .duration_ns = 60 * MINUTE};
    assert_true(actions_publish(penstock_rules_store(rules), others, GRANTS_MAX - 1, NULL));
    assert_ok(grant(&oncall, "192.0.2.1"));
    assert_int_equal(grant(&oncall, "192.0.2.2"), PENSTOCK_FULL);
    assert_ok(grant(&oncall, "192.0.2.1"));
    free(others);
    oncall_close(&oncall);
    penstock_rules_close(rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merged_summaries_bound_every_count_and_list_one_percent),
        cmocka_unit_test(old_minutes_drop_out_but_totals_stay_and_damage_costs_one_message),
        cmocka_unit_test(each_machines_latest_cap_counts_once_and_for_five_seconds),
        cmocka_unit_test(too_many_bans_leave_the_longest_and_say_so_until_the_others_end),
        cmocka_unit_test(a_full_list_of_grants_refuses_only_new_clients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
