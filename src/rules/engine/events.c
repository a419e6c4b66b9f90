/* The engine's side of events: raising them, appending them, and telling when nobody posts them. */
#include "rules/engine/state.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"

#define WEBHOOK_READ_INTERVAL_NS (10 * PENSTOCK_SECOND)

/* ---- Raising --------------------------------------------------------------------------------- */

static void add(struct event_outbox *outbox, const struct logged_event *event)
{
    pthread_mutex_lock(&outbox->mutex);
    event_batch_add(&outbox->raised, event);
    pthread_mutex_unlock(&outbox->mutex);
}

static bool has_webhook(penstock_rules *rules)
{
    struct version_reference reference = rules_acquire(rules, NULL);
    bool has_one = reference.version->ruleset->webhook;
    rules_release(rules, reference, NULL);
    return has_one;
}

void events_raise_alert(penstock_rules *rules, const struct usage_alert *alert)
{
    struct logged_event event = event_of_alert(alert, has_webhook(rules));
    add(&rules->events, &event);
}

void events_raise(penstock_rules *rules, const struct ruleset *ruleset, struct logged_event event)
{
    if (!ruleset_has_events(ruleset) || (rules->has_private_store && !ruleset->webhook))
        return;
    event.id = event_new_id();
    event.time_ns = wall_clock_ns();
    event.has_webhook = ruleset->webhook;
    add(&rules->events, &event);
}

/* ---- Appending ------------------------------------------------------------------------------- */

static bool open_topic(penstock_topic **topic, penstock_store *store)
{
    if (!*topic)
        *topic = penstock_topic_open(store, WEBHOOK_TOPIC, NULL);
    return *topic;
}

void events_open(penstock_rules *rules, penstock_store *store)
{
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++)
        rules->events.writers[lane].topic = event_lane_open(store, lane, NULL);
    open_topic(&rules->events.webhook_topic, store);
}

/* Bans wait for the end of their second. All processes then append theirs together, which lets a
 * reader join them. Returns how long that is, or 0. */
static uint64_t collect(penstock_rules *rules, bool is_last)
{
    struct event_outbox *outbox = &rules->events;
    uint64_t now_ns = wall_clock_ns();
    pthread_mutex_lock(&outbox->mutex);
    bool waits =
        !is_last && outbox->raised.first_ban_ns / PENSTOCK_SECOND == now_ns / PENSTOCK_SECOND;
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        outbox->writers[lane].lane = lane;
        if (lane == LANE_ALERTS || !waits)
            event_writer_take(&outbox->writers[lane], &outbox->raised);
    }
    uint64_t dropped = outbox->raised.dropped;
    outbox->raised.dropped = 0;
    pthread_mutex_unlock(&outbox->mutex);
    if (dropped && rules_log_may_warn(&rules->log, TEXT("events")))
        rules_log(&rules->log, PENSTOCK_LOG_WARNING,
                  "warning: %" PRIu64 " events were dropped, since too many wait for the store",
                  dropped);
    return waits ? PENSTOCK_SECOND - now_ns % PENSTOCK_SECOND + PENSTOCK_MILLISECOND : 0;
}

/* Says in the webhook's topic that there is something to post. Returns whether it is under way. */
static bool send_notice(struct event_outbox *outbox, penstock_store *store, bool waits)
{
    struct topic_writer *notices = &outbox->notices;
    if (!topic_writer_step(notices, waits))
        return true;
    bool is_retry = notices->outcome.status && (waits || clock_ns() >= outbox->notice_retry_ns);
    if (!(outbox->owes_notice || is_retry) || !open_topic(&notices->topic, store))
        return false;
    struct buffer message = {0};
    webhook_pack_notice(&message, wall_clock_ns());
    notices->summarize = webhook_summarize;
    topic_writer_start(notices, &message);
    buffer_free(&message);
    outbox->owes_notice = false;
    outbox->notice_retry_ns = clock_ns() + WEBHOOK_READ_INTERVAL_NS;
    return !topic_writer_step(notices, waits);
}

/* Returns whether it has more to do soon. */
static bool append(penstock_rules *rules, bool waits)
{
    struct event_outbox *outbox = &rules->events;
    penstock_store *store = penstock_rules_store(rules);
    bool is_busy = false;
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        struct event_writer *writer = &outbox->writers[lane];
        is_busy |= event_writer_step(writer, store, waits);
        if (!writer->is_busy)
            rules_log_topic(&rules->log, store, "events cannot be logged", &writer->outcome,
                            &outbox->has_warned[lane]);
        outbox->owes_notice |= writer->has_appended && has_webhook(rules);
        writer->has_appended = false;
    }
    return send_notice(outbox, store, waits) || is_busy;
}

/* ---- Health ---------------------------------------------------------------------------------- */

penstock_error events_webhook_problem(penstock_rules *rules)
{
    pthread_mutex_lock(&rules->events.mutex);
    penstock_error problem = rules->events.problem;
    pthread_mutex_unlock(&rules->events.mutex);
    return problem;
}

/* Each message is logged once a minute at most, so a webhook that comes and goes floods no log. */
void events_set_webhook_problem(penstock_rules *rules, penstock_error problem)
{
    struct event_outbox *outbox = &rules->events;
    pthread_mutex_lock(&outbox->mutex);
    outbox->problem = problem;
    pthread_mutex_unlock(&outbox->mutex);
    bool is_logged = outbox->logged_problem.status;
    if (!problem.status && is_logged) {
        rules_log(&rules->log, PENSTOCK_LOG_NOTICE, "webhook recovered");
        outbox->logged_problem = problem;
    } else if (problem.status &&
               (!is_logged || strcmp(problem.message, outbox->logged_problem.message) != 0) &&
               rules_log_may_warn(&rules->log, text_of(problem.message))) {
        rules_log(&rules->log, PENSTOCK_LOG_ERROR, "webhook degraded: %s (cause=webhook)",
                  problem.message);
        outbox->logged_problem = problem;
    }
}

/* A server's posting thread reads the topic for it. Returns whether a read is under way. */
static bool watch_webhook(penstock_rules *rules)
{
    struct event_outbox *outbox = &rules->events;
    if (!outbox->is_reading && clock_ns() >= outbox->read_due_ns && !rules->load_options.has_page) {
        outbox->read_due_ns = clock_ns() + WEBHOOK_READ_INTERVAL_NS;
        outbox->is_watching = has_webhook(rules);
        if (!outbox->is_watching)
            events_set_webhook_problem(rules, (penstock_error){.status = PENSTOCK_OK});
        else if (open_topic(&outbox->webhook_topic, penstock_rules_store(rules)))
            outbox->is_reading = penstock_topic_start(outbox->webhook_topic, PENSTOCK_TOPIC_READ,
                                                      NULL, 0) == PENSTOCK_OK;
    }
    if (!outbox->is_reading)
        return false;
    penstock_topic_result result;
    penstock_status status = penstock_topic_finish(outbox->webhook_topic, false, &result, NULL);
    outbox->is_reading = status == PENSTOCK_PENDING;
    if (status == PENSTOCK_OK) {
        webhook_state_read(&outbox->webhook, &result);
        events_set_webhook_problem(rules, webhook_state_problem(&outbox->webhook, wall_clock_ns()));
    }
    return outbox->is_reading;
}

/* ---- The tick -------------------------------------------------------------------------------- */

uint64_t events_step(penstock_rules *rules)
{
    uint64_t wait_ns = collect(rules, false);
    bool is_busy = append(rules, false);
    is_busy |= watch_webhook(rules);
    return is_busy ? TOPIC_RETRY_NS : wait_ns ? wait_ns : TOPIC_INTERVAL_NS;
}

/* The second round takes what a full writer had left in the batch. */
void events_flush(penstock_rules *rules)
{
    const struct buffer *left = rules->events.raised.entries;
    for (int round = 0; round == 0 || (round == 1 && (left[0].size || left[1].size)); round++) {
        collect(rules, true);
        append(rules, true);
    }
}

void events_free(struct event_outbox *outbox)
{
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        event_writer_free(&outbox->writers[lane]);
        buffer_free(&outbox->raised.entries[lane]);
    }
    ban_tally_finish(&outbox->raised.bans, NULL, NULL);
    penstock_topic_close(outbox->notices.topic);
    penstock_topic_close(outbox->webhook_topic);
    pthread_mutex_destroy(&outbox->mutex);
}
