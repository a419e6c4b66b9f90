/* The log of events. TEST_IN_FILE and TEST_IN_REDIS choose the store. */
#include "base/clock.h"
#include "server/events/events.h"
#include "server/events/webhook.h"

#include "support.h"

struct seen {
    ARRAY_OF(uint64_t) ids;
    size_t alerts, singles, joined, bans, receipts;
};

static void see(void *context, const struct logged_event *event)
{
    struct seen *seen = context;
    seen->receipts += event->type == NOTE_RECEIPT;
    if (event_is_note(event))
        return;
    array_add(&seen->ids, event->id);
    seen->alerts += event->type == EVENT_USAGE_THRESHOLD;
    if (event->type == EVENT_BAN_STARTED) {
        seen->singles += !event->count;
        seen->joined += event->count > 0;
        seen->bans += max_u64(event->count, 1);
    }
}

static void read_to_end(struct event_reader *reader)
{
    penstock_error error;
    do {
        if (!event_reader_read(reader, &error))
            fail_msg("%s", error.message);
    } while (event_reader_holds_bans(reader) &&
             nanosleep(&(struct timespec){.tv_nsec = 50 * MS}, NULL) == 0);
    assert_false(reader->found_damage);
}

static struct seen read_all(penstock_store *store)
{
    struct seen seen = {0};
    struct event_reader reader = {store, see, .context = &seen};
    read_to_end(&reader);
    event_reader_free(&reader);
    return seen;
}

static void assert_same_order(struct seen *a, struct seen b)
{
    assert_int_equal(a->ids.count, b.ids.count);
    assert_memory_equal(a->ids.items, b.ids.items, b.ids.count * sizeof *b.ids.items);
    array_free(&b.ids);
}

static struct usage_alert alert_of(size_t customer, int64_t days_left)
{
    static char name[32];
    int64_t to_ns = ((int64_t)wall_clock_ns() / DAY_NS + 1 + days_left) * DAY_NS;
    snprintf(name, sizeof name, "customer-%zu", customer);
    return (struct usage_alert){TEXT("budget"), text_of(name),       8000, 40500000, 50000000,
                                "USD",          to_ns - 30 * DAY_NS, to_ns};
}

static void add_alerts(struct event_batch *batch, size_t from, size_t to, int64_t days_left)
{
    for (size_t i = from; i < to; i++) {
        struct usage_alert alert = alert_of(i, days_left);
        struct logged_event event = event_of_alert(&alert, true);
        event_batch_add(batch, &event);
    }
}

static void add_bans(struct event_batch *batch, size_t count, uint64_t time_ns)
{
    while (count--)
        event_batch_add(batch, &(struct logged_event){EVENT_BAN_STARTED, event_new_id(), time_ns,
                                                      .rule = TEXT("login")});
}

static void append(penstock_store *store, struct event_batch *batch)
{
    penstock_error error;
    if (!event_batch_append(batch, store, &error))
        fail_msg("%s", error.message);
}

static uint64_t lane_bytes(penstock_store *store, enum event_lane lane)
{
    penstock_topic *topic = event_lane_open(store, lane, NULL);
    penstock_topic_result result;
    assert_true(topic_read(topic, &result, NULL));
    penstock_topic_close(topic);
    return result.appended_bytes;
}

TEST(a_reader_that_follows_and_one_that_comes_later_see_the_same)
{
    penstock_store *store = open_store("1MiB");
    struct seen live = {0};
    struct event_reader reader = {store, see, .context = &live};
    uint64_t seed = 28, bans = 0, customers = 0;
    for (int round = 0; round < 60; round++) {
        struct event_batch batch = {0};
        uint64_t count = random_below(&seed, 25), from = random_below(&seed, customers + 1);
        uint64_t to = from + random_below(&seed, round % 10 ? 4 : 5000);
        add_bans(&batch, count, wall_clock_ns());
        add_alerts(&batch, from, to, 1);
        append(store, &batch);
        bans += count;
        customers = max_u64(customers, to);
        if (random_below(&seed, 2))
            assert_true(event_reader_read(&reader, NULL));
    }
    read_to_end(&reader);
    assert_int_equal(live.alerts, customers);
    assert_int_equal(live.bans, bans);
    assert_in_range(live.joined, 1, 59);
    assert_same_order(&live, read_all(store));
    event_reader_free(&reader);
    array_free(&live.ids);
    penstock_store_close(store);
}

TEST(what_has_expired_is_hidden_and_trimmed_and_a_reader_keeps_its_place)
{
    penstock_store *store = open_store("1MiB");
    struct event_batch batch = {0};
    struct seen live = {0};
    struct event_reader reader = {store, see, .context = &live};
    struct event_writer writer = {.trim_due_ns = UINT64_MAX};
    add_alerts(&batch, 0, 5000, -38);
    event_writer_take(&writer, &batch);
    event_writer_step(&writer, store, true);
    event_writer_free(&writer);
    assert_true(lane_bytes(store, LANE_ALERTS) > 250000);
    read_to_end(&reader);
    assert_int_equal(live.alerts, 0);

    add_alerts(&batch, 0, 2, -35);
    add_bans(&batch, 3, wall_clock_ns() - 8 * DAY_NS);
    append(store, &batch);
    assert_in_range(lane_bytes(store, LANE_ALERTS), 100, 200);
    assert_int_equal(lane_bytes(store, LANE_OTHERS), 0);
    add_bans(&batch, 1, wall_clock_ns());
    append(store, &batch);
    read_to_end(&reader);
    assert_true(live.alerts == 2 && live.bans == 1);
    assert_same_order(&live, read_all(store));
    event_reader_free(&reader);
    array_free(&live.ids);
    penstock_store_close(store);
}

TEST(a_flood_stays_within_its_lane_and_costs_no_alert)
{
    static char long_name[EVENT_CLIENT_MAX_BYTES];
    penstock_store *store = open_store("1MiB");
    struct event_batch batch = {0};
    struct event_writer writer = {.lane = LANE_OTHERS};
    add_alerts(&batch, 0, 3, 1);
    append(store, &batch);
    for (int round = 0; round < 140; round++) {
        for (int i = 0; i < 1000; i++)
            event_batch_add(&batch, &(struct logged_event){
                                        EVENT_OVERLOAD_STARTED, event_new_id(), wall_clock_ns(),
                                        .client = {long_name, sizeof long_name}});
        event_writer_take(&writer, &batch);
        while (event_writer_step(&writer, store, false))
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        assert_ok(writer.outcome.status);
    }
    event_writer_free(&writer);
    assert_in_range(lane_bytes(store, LANE_OTHERS), 31 << 20, 32 << 20);
    struct seen seen = read_all(store);
    assert_int_equal(seen.alerts, 3);
    assert_in_range(seen.ids.count, 110000, 130000);
    array_free(&seen.ids);
    penstock_store_close(store);
}

static bool list_ten(__attribute__((unused)) const struct ruleset *ruleset,
                     void (*visit)(const struct usage_alert *, void *), void *context,
                     __attribute__((unused)) penstock_error *error)
{
    for (size_t i = 0; i < 10; i++) {
        struct usage_alert alert = alert_of(i, 1);
        visit(&alert, context);
    }
    return true;
}

TEST(only_the_alerts_that_are_missing_are_added)
{
    penstock_store *store = open_store("1MiB");
    struct event_batch batch = {0};
    struct seen seen = {0};
    struct event_reader reader = {store, see, .context = &seen};
    add_alerts(&batch, 0, 4, 1);
    append(store, &batch);
    read_to_end(&reader);
    assert_true(event_reader_complete(&reader, &(struct ruleset){0}, list_ten, NULL));
    assert_int_equal(seen.alerts, 10);
    uint64_t size = lane_bytes(store, LANE_ALERTS);
    assert_true(event_reader_complete(&reader, &(struct ruleset){0}, list_ten, NULL));
    assert_int_equal(lane_bytes(store, LANE_ALERTS), size);
    event_reader_free(&reader);
    array_free(&seen.ids);
    penstock_store_close(store);
}

static struct backlog backlog_in(penstock_store *store)
{
    struct backlog backlog = {0};
    struct event_reader reader = {store, backlog_visit, .context = &backlog};
    read_to_end(&reader);
    event_reader_free(&reader);
    return backlog;
}

TEST(a_backup_keeps_the_order_and_what_has_been_posted)
{
    penstock_store *old = penstock_store_open("memory:", NULL), *new = open_store("1MiB");
    struct event_batch batch = {0};
    for (size_t i = 0; i < 3; i++) {
        add_alerts(&batch, i * 1000, (i + 1) * 1000, 1);
        add_bans(&batch, 15, wall_clock_ns() - i * SECOND);
        append(old, &batch);
    }
    struct seen seen = read_all(old);
    struct logged_event posted = event_note(NOTE_RECEIPT, seen.ids.items[0], LANE_ALERTS);
    struct logged_event failed = event_note(NOTE_FIRST_FAILURE, seen.ids.items[1], LANE_ALERTS);
    event_batch_add(&batch, &posted);
    event_batch_add(&batch, &failed);
    append(old, &batch);

    struct buffer backup = {0};
    penstock_error error;
    assert_true(events_backup(old, &backup, NULL));
    assert_false(events_restore(new, (struct text){backup.bytes, backup.size - 1}, &error));
    assert_int_equal(error.status, PENSTOCK_DAMAGED);
    assert_int_equal(lane_bytes(new, LANE_ALERTS), 0);
    assert_true(events_restore(new, buffer_text(&backup), NULL));
    assert_same_order(&seen, read_all(new));

    struct backlog backlog = backlog_in(new);
    assert_true(backlog.count == seen.ids.count - 1 && backlog.failed_count == 1);
    assert_int_equal(backlog_take(&backlog, LANE_ALERTS, false)->id, seen.ids.items[2]);
    struct delivery *retry = backlog_take(&backlog, LANE_ALERTS, true);
    assert_true(retry->id == failed.id && retry->first_failure_ns == failed.time_ns / MS * MS);
    backlog_free(&backlog);
    buffer_free(&backup);
    array_free(&seen.ids);
    penstock_store_close(old);
    penstock_store_close(new);
}

TEST(an_alert_is_written_exactly_whatever_its_client)
{
    struct usage_alert alert = {
        TEXT("budget"), TEXT("Bo \"\n\xc3\xa9"), 9950, 1000000000000001, 50000000, "USD", 0,
        DAY_NS};
    struct logged_event event = event_of_alert(&alert, false);
    struct buffer json = {0};
    event_write_json(&json, &event);
    assert_contains(
        buffer_string(&json),
        "\"type\":\"usage.threshold\",\"rule\":\"budget\",\"client\":\"Bo \\\"\\n\\u00E9\","
        "\"threshold\":\"99.5%\",\"used\":1000000000.000001,\"limit\":50,\"unit\":\"USD\","
        "\"from\":\"1970-01-01T00:00:00Z\",\"to\":\"1970-01-02T00:00:00Z\"}");
    event.client = TEXT("\xff");
    event_write_json(&json, &event);
    assert_contains(buffer_string(&json), "\"client\":\"\\\\xff\"");
    buffer_free(&json);
}

static struct webhook_state state_of(const struct buffer *topic)
{
    struct buffer summary = {0};
    struct webhook_state state;
    assert_true(webhook_summarize(buffer_text(topic), &summary));
    webhook_state_read(
        &state, &(penstock_topic_result){summary.bytes, summary.size, .is_from_start = true});
    buffer_free(&summary);
    return state;
}

static bool is_unattended(const struct buffer *topic, uint64_t seconds)
{
    struct webhook_state state = state_of(topic);
    return webhook_state_problem(&state, seconds * SECOND).status;
}

static void bid(struct buffer *topic, uint64_t poster, uint64_t seconds, bool has_backlog)
{
    uint64_t time_ns = seconds * SECOND;
    webhook_pack_report(topic, &(struct poster_report){poster, time_ns, time_ns + POSTER_LEASE_NS,
                                                       time_ns, .has_backlog = has_backlog});
}

TEST(one_server_holds_the_lease_and_a_minute_without_one_is_a_problem)
{
    struct buffer topic = {0};
    assert_false(is_unattended(&topic, 1000));
    webhook_pack_notice(&topic, 1000 * SECOND);
    webhook_pack_notice(&topic, 1030 * SECOND);
    assert_false(is_unattended(&topic, 1059));
    assert_true(is_unattended(&topic, 1060));
    bid(&topic, 1, 1070, true);
    bid(&topic, 2, 1071, true);
    assert_int_equal(state_of(&topic).holder.poster, 1);
    assert_false(is_unattended(&topic, 1129));
    assert_true(is_unattended(&topic, 1130));
    bid(&topic, 2, 1080, false);
    assert_int_equal(state_of(&topic).holder.poster, 2);
    assert_false(is_unattended(&topic, 5000));
    buffer_free(&topic);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_that_follows_and_one_that_comes_later_see_the_same),
        cmocka_unit_test(what_has_expired_is_hidden_and_trimmed_and_a_reader_keeps_its_place),
        cmocka_unit_test(a_flood_stays_within_its_lane_and_costs_no_alert),
        cmocka_unit_test(only_the_alerts_that_are_missing_are_added),
        cmocka_unit_test(a_backup_keeps_the_order_and_what_has_been_posted),
        cmocka_unit_test(an_alert_is_written_exactly_whatever_its_client),
        cmocka_unit_test(one_server_holds_the_lease_and_a_minute_without_one_is_a_problem),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
