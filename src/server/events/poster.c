/*
 * The posting thread. Every server on a store reads the log and keeps the same backlog, but only
 * the one that holds the lease posts. It writes a receipt after the webhook has accepted an event,
 * so a server that dies in between has the event posted again.
 */
#include "server/events/events.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/event.h"
#include "server/events/webhook.h"

#define STEP_NS (200 * PENSTOCK_MILLISECOND)
#define RENEWAL_NS (3 * PENSTOCK_SECOND)
#define READ_INTERVAL_NS (10 * PENSTOCK_SECOND) /* without a notice */
#define BEHIND_NS (60 * PENSTOCK_SECOND)

enum {
    LONG_BACKLOG = 100,
    POSTS_KEPT_FOR_ALERTS = 2,
    FAILURES_BEFORE_SLOWING = 8
};

/* All zeros but for the first three members while the rules have no use for it. */
struct posting {
    penstock_rules *rules;
    line_logger *log;
    const atomic_bool *must_stop;
    bool is_open, has_webhook;
    penstock_error setup_failure, store_failure, post_failure;

    struct event_reader reader;
    struct backlog backlog;
    struct sender sender;
    struct event_batch notes;
    struct event_writer writers[EVENT_LANES];

    uint64_t id;
    penstock_topic *topic;
    struct topic_writer reports;
    struct webhook_state state;
    bool holds_lease, needs_read;
    uint64_t read_ns; /* on the wall clock */

    unsigned failures_in_a_row, outages_in_a_row;
    uint64_t poll_due_ns, read_due_ns, renewal_due_ns, completing_due_ns; /* on clock_ns */
    uint64_t last_post_ns, caught_up_ns;                                  /* likewise */
};

struct poster {
    pthread_t thread;
    struct event woken;
    atomic_bool must_stop;
    struct posting posting;
};

/* ---- Health ---------------------------------------------------------------------------------- */

static penstock_error own_problem(const struct posting *posting)
{
    penstock_error problem = {.status = PENSTOCK_OK};
    if (posting->backlog.failed_count && posting->post_failure.status)
        return posting->post_failure;
    if (clock_ns() - posting->caught_up_ns >= BEHIND_NS)
        pk_fail(&problem, PENSTOCK_UNAVAILABLE,
                "the webhook is too slow: events have been waiting for their turn for a minute");
    return problem;
}

static penstock_error problem_of(const struct posting *posting)
{
    if (!posting->has_webhook || posting->setup_failure.status)
        return posting->setup_failure;
    if (posting->store_failure.status) {
        penstock_error problem;
        pk_fail(&problem, PENSTOCK_UNAVAILABLE, "cannot use the log of events: %s",
                posting->store_failure.message);
        /* The store's own health tells of an outage. */
        if (penstock_store_health(posting->reader.store, NULL) != PENSTOCK_UNAVAILABLE)
            return problem;
    }
    return posting->holds_lease ? own_problem(posting)
                                : webhook_state_problem(&posting->state, wall_clock_ns());
}

/* ---- The lease ------------------------------------------------------------------------------- */

static bool read_state(struct posting *posting)
{
    penstock_topic_result result;
    if (!topic_read(posting->topic, &result, &posting->store_failure))
        return false;
    webhook_state_read(&posting->state, &result);
    posting->needs_read |= result.size > 0;
    return true;
}

static bool report(struct posting *posting, uint64_t lease_ns)
{
    struct buffer message = {0};
    uint64_t now_ns = wall_clock_ns();
    bool has_backlog = posting->backlog.count || event_reader_holds_bans(&posting->reader);
    webhook_pack_report(&message, &(struct poster_report){posting->id, now_ns, now_ns + lease_ns,
                                                          posting->read_ns, has_backlog,
                                                          own_problem(posting)});
    topic_writer_start(&posting->reports, &message);
    buffer_free(&message);
    /* A call that waits would wait for the disk too, which a lease does not need. */
    while (!topic_writer_step(&posting->reports, false))
        nanosleep(&(struct timespec){.tv_nsec = PENSTOCK_MILLISECOND}, NULL);
    posting->renewal_due_ns = clock_ns() + RENEWAL_NS;
    if (posting->reports.outcome.status)
        posting->store_failure = posting->reports.outcome;
    return !posting->reports.outcome.status;
}

/* An idle server lets its lease run out. While the store is away, the holder goes on posting. */
static void update_lease(struct posting *posting)
{
    const struct webhook_state *state = &posting->state;
    bool is_held = webhook_is_held(state, wall_clock_ns()),
         is_ours = state->holder.poster == posting->id;
    bool has_work = posting->backlog.count || state->first_notice_ns || state->holder.has_backlog;
    if (has_work && (!is_held || (is_ours && clock_ns() >= posting->renewal_due_ns)) &&
        !(report(posting, POSTER_LEASE_NS) && read_state(posting)))
        return;
    posting->holds_lease =
        state->holder.poster == posting->id && webhook_is_held(state, wall_clock_ns());
}

/* ---- The log --------------------------------------------------------------------------------- */

static bool read_log(struct posting *posting)
{
    uint64_t start_ns = wall_clock_ns();
    if (!event_reader_read(&posting->reader, &posting->store_failure))
        return false;
    if (posting->reader.found_damage)
        posting->log("warning: a damaged part of the log of events has been passed over");
    posting->reader.found_damage = false;
    posting->needs_read = event_reader_holds_bans(&posting->reader);
    posting->read_ns = start_ns;
    posting->read_due_ns = clock_ns() + READ_INTERVAL_NS;
    return true;
}

static void read_log_if_due(struct posting *posting)
{
    if (!posting->store_failure.status &&
        (posting->needs_read || clock_ns() >= posting->read_due_ns))
        read_log(posting);
}

/* A new holder reads the log once more, for the receipts that the last one wrote. */
static void poll_store(struct posting *posting)
{
    posting->poll_due_ns =
        clock_ns() + (penstock_store_is_remote(posting->reader.store) ? PENSTOCK_SECOND : STEP_NS);
    posting->store_failure.status = PENSTOCK_OK;
    if (!read_state(posting))
        return;
    read_log_if_due(posting);
    bool held_lease = posting->holds_lease;
    if (!posting->store_failure.status)
        update_lease(posting);
    if (!held_lease)
        read_log_if_due(posting);
}

static void write_notes(struct posting *posting, bool waits)
{
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        struct event_writer *writer = &posting->writers[lane];
        event_writer_take(writer, &posting->notes);
        event_writer_step(writer, posting->reader.store, waits);
        if (writer->outcome.status)
            posting->store_failure = writer->outcome;
    }
}

static void complete_log(struct posting *posting, const struct ruleset *ruleset)
{
    uint64_t start_ns = clock_ns();
    penstock_error error;
    bool ok = event_reader_read(&posting->reader, &error) &&
              event_reader_complete(&posting->reader, ruleset, alerts_list, &error);
    if (!ok && !*posting->must_stop &&
        penstock_store_health(posting->reader.store, NULL) != PENSTOCK_UNAVAILABLE &&
        rules_may_warn(posting->rules, TEXT("alerts")))
        posting->log("warning: cannot look for missing alerts: %s", error.message);
    posting->completing_due_ns =
        clock_ns() + (ok ? completing_interval_ns(clock_ns() - start_ns) : READ_INTERVAL_NS);
}

/* ---- Posts ----------------------------------------------------------------------------------- */

/* Events go one at a time, and so in order, unless the webhook is slow or many are waiting. One
 * that keeps failing gets a post a second: only retries if it rejects events, and any if it is
 * down. */
static struct delivery *next_delivery(struct posting *posting)
{
    uint64_t quiet_ns = clock_ns() - posting->last_post_ns;
    size_t count = posting->sender.count;
    bool has_paused = quiet_ns >= PENSTOCK_SECOND;
    if (count == POSTS_MAX || (posting->outages_in_a_row >= FAILURES_BEFORE_SLOWING && !has_paused))
        return NULL;
    struct delivery *delivery = NULL;
    for (enum event_lane lane = 0; !delivery && lane < EVENT_LANES; lane++) {
        size_t untried = posting->backlog.untried[lane].count;
        size_t waiting = untried + posting->backlog.failed[lane].count;
        if (lane == LANE_OTHERS && count >= POSTS_MAX - POSTS_KEPT_FOR_ALERTS)
            break;
        if (count && quiet_ns < STEP_NS && waiting < LONG_BACKLOG) {
            if (untried)
                break;
            continue;
        }
        delivery = backlog_take(&posting->backlog, lane, false);
        if (!delivery && (posting->failures_in_a_row < FAILURES_BEFORE_SLOWING || has_paused))
            delivery = backlog_take(&posting->backlog, lane, true);
    }
    return delivery;
}

static void start_posts(struct posting *posting, const char *url)
{
    for (struct delivery *delivery; (delivery = next_delivery(posting));) {
        posting->last_post_ns = clock_ns();
        if (!sender_start(&posting->sender, url, delivery)) {
            backlog_retry(&posting->backlog, delivery);
            return;
        }
    }
}

static void add_note(struct posting *posting, enum event_type type, const struct delivery *delivery)
{
    struct logged_event event = delivery_event(delivery);
    event = event_note(type, event.id, event_lane(&event));
    event_batch_add(&posting->notes, &event);
}

static void finish_post(struct posting *posting, const struct post_outcome *outcome)
{
    struct delivery *delivery = outcome->delivery;
    bool has_failed = outcome->failure.status;
    char id[EVENT_ID_SIZE];
    posting->failures_in_a_row = has_failed ? posting->failures_in_a_row + 1 : 0;
    posting->outages_in_a_row = outcome->is_outage ? posting->outages_in_a_row + 1 : 0;
    if (has_failed)
        posting->post_failure = outcome->failure;
    if (has_failed && !delivery->first_failure_ns)
        add_note(posting, NOTE_FIRST_FAILURE, delivery);
    if (has_failed && (!delivery->first_failure_ns ||
                       wall_clock_ns() < delivery->first_failure_ns + WEBHOOK_RETRIES_NS)) {
        backlog_retry(&posting->backlog, delivery);
        return;
    }
    bool is_alert = delivery_event(delivery).type == EVENT_USAGE_THRESHOLD;
    if (has_failed && (is_alert || rules_may_warn(posting->rules, TEXT("given up"))))
        posting->log("warning: gave up on event %s after a day: %s",
                     event_id_format(delivery->id, id), outcome->failure.message);
    add_note(posting, NOTE_RECEIPT, delivery);
    backlog_remove(&posting->backlog, delivery);
}

/* Posts for one step's time. `url` is NULL to start no more. */
static void post_for_a_step(struct posting *posting, const char *url)
{
    for (uint64_t until_ns = clock_ns() + STEP_NS, left_ns;
         (left_ns = sub_floored(until_ns, clock_ns()));) {
        struct post_outcome outcome;
        if (url)
            start_posts(posting, url);
        if (!posting->sender.count)
            return;
        if (sender_finish_one(&posting->sender, (int)div_up(left_ns, PENSTOCK_MILLISECOND),
                              &outcome))
            finish_post(posting, &outcome);
    }
}

/* ---- The thread ------------------------------------------------------------------------------ */

static void pass_over(__attribute__((unused)) void *context,
                      __attribute__((unused)) const struct logged_event *event)
{
}

static bool can_post(const struct posting *posting)
{
    return posting->has_webhook && !posting->setup_failure.status;
}

static void open_posting(struct posting *posting, bool has_webhook)
{
    penstock_store *store = penstock_rules_store(posting->rules);
    penstock_error *failure = &posting->setup_failure;
    posting->is_open = true;
    posting->has_webhook = has_webhook;
    posting->id = event_new_id();
    posting->caught_up_ns = clock_ns();
    posting->writers[LANE_OTHERS].lane = LANE_OTHERS;
    posting->reports.summarize = webhook_summarize;
    if (has_webhook && sender_open(&posting->sender, failure) &&
        (posting->topic = penstock_topic_open(store, WEBHOOK_TOPIC, failure)))
        posting->reports.topic = penstock_topic_open(store, WEBHOOK_TOPIC, failure);
    posting->reader = (struct event_reader){store, can_post(posting) ? backlog_visit : pass_over,
                                            &posting->backlog, .must_stop = posting->must_stop};
}

static void close_posting(struct posting *posting)
{
    for (uint64_t until_ns = clock_ns() + PENSTOCK_SECOND;
         posting->sender.count && clock_ns() < until_ns;)
        post_for_a_step(posting, NULL);
    if (posting->is_open)
        write_notes(posting, true);
    if (posting->holds_lease)
        report(posting, 0);
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        event_writer_free(&posting->writers[lane]);
        buffer_free(&posting->notes.entries[lane]);
    }
    penstock_topic_close(posting->topic);
    penstock_topic_close(posting->reports.topic);
    sender_close(&posting->sender);
    backlog_free(&posting->backlog);
    event_reader_free(&posting->reader);
    *posting = (struct posting){posting->rules, posting->log, .must_stop = posting->must_stop};
}

static void step(struct posting *posting, const struct ruleset *ruleset)
{
    const struct backlog *backlog = &posting->backlog;
    if (posting->is_open && (posting->has_webhook != !!ruleset->webhook || backlog->lacks_memory))
        close_posting(posting);
    if (!posting->is_open)
        open_posting(posting, ruleset->webhook);
    if (ruleset_has_alerts(ruleset) && clock_ns() >= posting->completing_due_ns)
        complete_log(posting, ruleset);
    if (can_post(posting)) {
        if (clock_ns() >= posting->poll_due_ns)
            poll_store(posting);
        post_for_a_step(posting, posting->holds_lease ? ruleset->webhook : NULL);
        write_notes(posting, false);
    }
    if (!posting->holds_lease || !(backlog->untried[0].count + backlog->untried[1].count))
        posting->caught_up_ns = clock_ns();
    if (!*posting->must_stop)
        events_set_webhook_problem(posting->rules, problem_of(posting));
}

static void *run(void *argument)
{
    struct poster *poster = argument;
    struct posting *posting = &poster->posting;
    while (!poster->must_stop) {
        struct version_reference reference = rules_acquire(posting->rules, NULL);
        step(posting, reference.version->ruleset);
        rules_release(posting->rules, reference, NULL);
        if (!posting->sender.count)
            event_wait(&poster->woken, can_post(posting) ? STEP_NS : PENSTOCK_SECOND);
    }
    close_posting(posting);
    return NULL;
}

struct poster *poster_start(penstock_rules *rules, line_logger *log, penstock_error *error)
{
    struct poster *poster = calloc(1, sizeof *poster);
    if (poster) {
        poster->posting = (struct posting){rules, log, .must_stop = &poster->must_stop};
        event_init(&poster->woken);
        if (pthread_create(&poster->thread, NULL, run, poster) == 0)
            return poster;
        event_destroy(&poster->woken);
        free(poster);
    }
    pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return NULL;
}

void poster_stop(struct poster *poster)
{
    if (!poster)
        return;
    poster->must_stop = true;
    event_set(&poster->woken);
    pthread_join(poster->thread, NULL);
    event_destroy(&poster->woken);
    free(poster);
}
