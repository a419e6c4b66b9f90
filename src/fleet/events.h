/*
 * The log of events, which is kept with the store.
 *
 * It has two lanes, each a stream, so that no flood of bans can push an alert out. Anyone appends,
 * and nobody has to read first: readers pass over an id that they have seen, join the bans that
 * several processes have counted, and put the two lanes in the order of the store's stamps. An
 * event that has been posted is followed in its lane by a receipt.
 */
#ifndef PENSTOCK_FLEET_EVENTS_H
#define PENSTOCK_FLEET_EVENTS_H

#include "fleet/fleet.h"

#define ALERTS_TOPIC "alertlog"
#define EVENTS_TOPIC "eventlog"

/* An alert is kept for this long after its period, so all its copies expire together. */
#define ALERT_KEPT_NS (36 * DAY_NS)
#define EVENT_KEPT_NS (7 * DAY_NS)

/* For how long a webhook is tried again. */
#define WEBHOOK_RETRIES_NS DAY_NS

enum {
    BANS_A_SECOND = 10, /* for a rule; the rest become one event */
    EVENT_RULE_MAX_BYTES = 128,
    EVENT_CLIENT_MAX_BYTES = 256,
    EVENT_ID_SIZE = sizeof "evt_0123456789abcdef"
};

enum event_lane {
    LANE_ALERTS,
    LANE_OTHERS,
    EVENT_LANES
};

/* ---- Events ---------------------------------------------------------------------------------- */

/* A client's usage has reached a share of a calendar limit. */
struct usage_alert {
    struct text rule, client;
    uint32_t share;       /* hundredths of a percent: 8000 is 80% */
    uint64_t used, limit; /* millionths if there is a currency */
    char currency[4];
    int64_t from_ns, to_ns; /* the period, in whole seconds */
};

/* These numbers are stored. The last two are notes about an earlier event, and have only its id and
 * a time. */
enum event_type {
    EVENT_USAGE_THRESHOLD = 1,
    EVENT_BAN_STARTED,
    EVENT_OVERLOAD_STARTED,
    EVENT_OVERLOAD_ENDED,
    NOTE_FIRST_FAILURE,
    NOTE_RECEIPT, /* it has been posted, or given up */
};

/* Its texts belong to whoever gives it. */
struct logged_event {
    enum event_type type;
    uint64_t id, time_ns; /* on the wall clock */
    struct text rule, client;
    bool has_webhook;         /* the rules that raised it had one */
    bool is_restored;         /* from a backup, so it is joined with no other */
    bool is_about_alert;      /* for a note */
    uint64_t count;           /* of the bans that it stands for; 0 for a single one */
    uint64_t until_ns;        /* of a single ban */
    struct usage_alert alert; /* without its texts */
};

/* Whether bans and overloads are logged. Alerts always are. */
static inline bool ruleset_has_events(const struct ruleset *ruleset)
{
    return ruleset->record_activity || ruleset->webhook;
}

static inline bool event_is_note(const struct logged_event *event)
{
    return event->type >= NOTE_FIRST_FAILURE;
}

static inline enum event_lane event_lane(const struct logged_event *event)
{
    return event->type == EVENT_USAGE_THRESHOLD || event->is_about_alert ? LANE_ALERTS
                                                                         : LANE_OTHERS;
}

/* Its id depends only on the rule, the client, the period's end and the share. */
struct logged_event event_of_alert(const struct usage_alert *alert, bool has_webhook);

struct logged_event event_note(enum event_type type, uint64_t id, enum event_lane lane);

/* For a ban or an overload. */
uint64_t event_new_id(void);

/* 0 for a note. */
uint64_t event_expiry_ns(const struct logged_event *event);

const char *event_id_format(uint64_t id, char text[EVENT_ID_SIZE]);
bool event_id_parse(struct text text, uint64_t *id);

/* Adds one entry, of those that base/packing.h describes. */
void event_pack(struct buffer *out, const struct logged_event *event);

/* False for a kind that this release does not know. */
bool event_unpack(unsigned kind, struct text entry, struct logged_event *event);

/* Takes the first entry off a run of them that this process has packed. */
struct logged_event event_cut(struct text *entries);

/* Takes the next piece off what a read of a stream gave. False if there is none. */
bool piece_cut(struct text *page, uint64_t *stamp_us, struct text *bytes);

penstock_topic *event_lane_open(penstock_store *store, enum event_lane lane, penstock_error *error);

/* ---- Writing --------------------------------------------------------------------------------- */

struct ban_group {
    struct short_text rule;
    uint64_t singles;
    struct logged_event rest; /* its count is 0 while there are none */
};

/* Counts the bans of each rule and second. All zeros is empty. */
struct ban_tally {
    struct hash_map positions; /* in `groups`, plus 1 */
    ARRAY_OF(struct ban_group) groups;
};

/* Returns whether the ban stays an event of its own. */
bool ban_tally_add(struct ban_tally *tally, const struct logged_event *ban);

typedef void event_visitor(void *context, const struct logged_event *event);

/* Gives one event for the rest of each group, and leaves the tally empty. */
void ban_tally_finish(struct ban_tally *tally, event_visitor *visit, void *context);

/* Events that have been raised. All zeros is empty. */
struct event_batch {
    struct buffer entries[EVENT_LANES];
    struct ban_tally bans;
    uint64_t first_ban_ns; /* 0 while it has none */
    uint64_t dropped;
};

/* Drops the event if the batch is full. */
void event_batch_add(struct event_batch *batch, const struct logged_event *event);

/* Appends to one lane, a piece at a time, and now and then trims a page off its front. It keeps
 * what the store has not confirmed. All zeros is an idle one that has yet to get its topic. */
struct event_writer {
    penstock_topic *topic;
    enum event_lane lane;
    struct buffer unsent; /* entries */
    size_t sent_size, sending_size;
    bool is_busy;
    penstock_topic_operation operation;
    penstock_error outcome; /* of the latest append */
    bool has_appended;      /* for the caller to clear */
    uint64_t lane_bytes;
    uint64_t retry_due_ns, trim_due_ns; /* on clock_ns */
    bool wants_trim;
};

static inline bool event_writer_has_unsent(const struct event_writer *writer)
{
    return writer->unsent.size > writer->sent_size;
}

/* Moves a batch's entries for its lane into the writer, if that has room. */
void event_writer_take(struct event_writer *writer, struct event_batch *batch);

/* Returns whether it has more to do soon. If it `waits`, it appends all that it has, or fails. */
bool event_writer_step(struct event_writer *writer, penstock_store *store, bool waits);

void event_writer_free(struct event_writer *writer);

/* Appends a batch, and waits for that. It leaves the batch empty. */
bool event_batch_append(struct event_batch *batch, penstock_store *store, penstock_error *error);

/* ---- Reading --------------------------------------------------------------------------------- */

struct lane_reader {
    penstock_topic *topic;
    struct text page;     /* what is left of the latest read */
    uint64_t read_number; /* of that read, among both lanes' */
    bool is_at_end;
    uint64_t end_us; /* the store's time when it reached the end */
};

/* Gives each event once, in an order that is the same for all readers. It takes about 30 bytes of
 * memory for each event in the log. Set the first members, and zero the rest. */
struct event_reader {
    penstock_store *store;
    event_visitor *visit; /* which also gets the notes about those events */
    void *context;
    const atomic_bool *must_stop; /* may be NULL */

    bool found_damage; /* and passed over it; for the caller to clear */
    struct lane_reader lanes[EVENT_LANES];
    uint64_t reads, now_ns, pruned_day;
    struct hash_map seen; /* by id: the day of its expiry, and flags */
    bool lacks_memory;
    struct ban_tally bans;
    uint64_t bans_second; /* of the stamps that the tally covers */
};

/* Visits what is new, and waits for the store. After a failure it can be called again. */
bool event_reader_read(struct event_reader *reader, penstock_error *error);

/* Whether it holds back a count of bans, which a read gives once its second is over. */
bool event_reader_holds_bans(const struct event_reader *reader);

/* As alerts_list: it visits every threshold that is passed in the store's recent periods. */
typedef bool alert_lister(const struct ruleset *ruleset,
                          void (*visit)(const struct usage_alert *, void *), void *context,
                          penstock_error *error);

/* Appends the listed alerts that the log lacks, and reads on. The reader must have just read. */
bool event_reader_complete(struct event_reader *reader, const struct ruleset *ruleset,
                           alert_lister *list, penstock_error *error);

/* How long to wait before doing that again, so that it takes a twentieth of the time at most. */
static inline uint64_t completing_interval_ns(uint64_t took_ns)
{
    return max_u64(60 * PENSTOCK_SECOND, 20 * took_ns);
}

void event_reader_free(struct event_reader *reader);

/* ---- Backups --------------------------------------------------------------------------------- */

/* Adds the whole log to `out`, with what has been posted. Both calls wait for the store. */
bool events_backup(penstock_store *store, struct buffer *out, penstock_error *error);

/* Appends that to the log of a store of any kind. If the bytes are damaged, it appends nothing. */
bool events_restore(penstock_store *store, struct text backup, penstock_error *error);

/* ---- The webhook's state --------------------------------------------------------------------- */

/* A small topic in which front ends say that they have appended events, and in which one server at
 * a time holds a lease on posting them. Everyone who reads it finds the same holder. */

#define WEBHOOK_TOPIC "webhook"
#define POSTER_LEASE_NS (10 * PENSTOCK_SECOND)

/* A bid for the lease, or its renewal. Times are on the wall clock. */
struct poster_report {
    uint64_t poster, time_ns, until_ns;
    uint64_t read_ns;       /* it has read all that was appended before this */
    bool has_backlog;       /* some of that has yet to be posted */
    penstock_error problem; /* PENSTOCK_OK if it has none */
};

/* All zeros is empty. */
struct webhook_state {
    struct poster_report holder;
    uint64_t first_notice_ns, last_notice_ns; /* of those that the holder has not read; or 0 */
};

/* These add one message each. */
void webhook_pack_notice(struct buffer *out, uint64_t time_ns);
void webhook_pack_report(struct buffer *out, const struct poster_report *report);

/* Waits for the store. If it fails, the server still finds the events within ten seconds. */
void webhook_append_notice(penstock_store *store);

/* Takes in what a read of the topic gave. */
void webhook_state_read(struct webhook_state *state, const penstock_topic_result *result);

/* The topic_summarizer for it. */
bool webhook_summarize(struct text topic, struct buffer *out);

/* Whether another server's bid would be refused. A lease from the future was taken before a clock
 * was put right. */
static inline bool webhook_is_held(const struct webhook_state *state, uint64_t now_ns)
{
    return now_ns < state->holder.until_ns &&
           sub_floored(state->holder.time_ns, now_ns) < 6 * POSTER_LEASE_NS;
}

/* The holder's problem, or that events have waited a minute with no holder. */
penstock_error webhook_state_problem(const struct webhook_state *state, uint64_t now_ns);

#endif
