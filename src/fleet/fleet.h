/* What all the processes on one store tell each other: who is refused, and what operators do. */
#ifndef PENSTOCK_FLEET_FLEET_H
#define PENSTOCK_FLEET_FLEET_H

#include <penstock.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/hash_map.h"
#include "base/numbers.h"
#include "base/text.h"
#include "rules/ruleset.h"

/* ---- Clients --------------------------------------------------------------------------------- */

/* How one key of one rule is shown to an operator, without giving a secret away. */

/* Any bytes. What does not fit is cut off. */
struct short_text {
    uint8_t size;
    char bytes[79];
};

struct client {
    uint64_t fingerprint;
    struct short_text name; /* empty for a key that may be a secret */
    struct short_text plan; /* the override that it has without a grant; empty for none */
};

static inline struct text short_text(const struct short_text *text)
{
    return (struct text){text->bytes, text->size};
}

static inline void short_text_add(struct short_text *to, struct text text)
{
    text.size = min_u64(text.size, sizeof to->bytes - to->size);
    to->size = (uint8_t)(write_text(to->bytes + to->size, text) - to->bytes);
}

static inline struct short_text short_text_of(struct text text)
{
    struct short_text copy = {0};
    short_text_add(&copy, text);
    return copy;
}

/* For a rule that is open. It is 0 if the rule has no limit at all. */
static inline uint64_t key_fingerprint(const struct rule *rule, struct text key)
{
    return penstock_fingerprint(rule->limiter ? rule->limiter : rule->hashing_limiter, key.bytes,
                                key.size);
}

/* Empty unless the rule says show_key, or every part of the key is an address or a customer's cell
 * other than their key. A global rule's key is named "everyone". */
struct short_text key_public_name(const struct ruleset *ruleset, const struct rule *rule,
                                  struct text key);

/* An override's name, or "#N" for an unnamed one. Empty for the rule's own limits. */
struct text plan_name(const struct rule *rule, const struct plan *plan);

/* The limits that plan_name gives this name, or else the rule's own. */
const struct plan *plan_with_name(const struct rule *rule, struct text name);

void client_pack(struct buffer *out, const struct client *client);
struct client client_unpack(struct text *entry);

/* For qsort and bsearch, on structs that start with a struct client. */
int client_compare(const void *a, const void *b);

/* ---- Topics ---------------------------------------------------------------------------------- */

/* What the engine does alike with each of its topics: appending, and compacting when that is due.
 */

/* How often a process appends its activity and looks for new grants. */
#define TOPIC_INTERVAL_NS PENSTOCK_SECOND

/* How soon it looks again at a call that is pending. */
#define TOPIC_RETRY_NS (20 * PENSTOCK_MILLISECOND)

/* Adds the summary of a whole topic to `out`. Returns false if some of the topic is damaged. */
typedef bool topic_summarizer(struct text topic, struct buffer *out);

enum writer_phase {
    WRITER_IDLE,
    WRITER_APPENDING,
    WRITER_READING,
    WRITER_COMPACTING
};

struct topic_writer {
    penstock_topic *topic;
    topic_summarizer *summarize;
    enum writer_phase phase;
    size_t message_size;
    penstock_error outcome; /* of the latest append, once the phase is past it */
    bool found_damage;      /* and removed it, by compacting */
};

/* Starts to append a message. The writer must be idle. */
void topic_writer_start(struct topic_writer *writer, const struct buffer *message);

/* Goes on as far as it can, and returns whether the writer is idle again. */
bool topic_writer_step(struct topic_writer *writer, bool waits);

/* Appends a message through a handle of its own, and waits for that. */
bool topic_append(penstock_store *store, const char *name, topic_summarizer *summarize,
                  const struct buffer *message, penstock_error *error);

/* Reads what is new, and waits for that. */
bool topic_read(penstock_topic *topic, penstock_topic_result *result, penstock_error *error);

static inline struct text topic_text(const penstock_topic_result *result)
{
    return (struct text){result->bytes, result->size};
}

/* ---- Routes ---------------------------------------------------------------------------------- */

#define ROUTES_TOPIC "routes"

typedef ARRAY_OF(struct route_rule) route_array;

/* The index of the route with this name, or the count. */
size_t route_list_find(const route_array *routes, struct text name);

/* Replaces the route at `index`, or adds one if that is the count. False without memory. */
bool route_list_set(route_array *routes, size_t index, struct text name, struct text fields,
                    bool has_key);

void route_list_free(route_array *routes);

/* Adds one entry. */
void route_pack(struct buffer *out, const struct route_rule *route);

/* Keeps the latest of each name. Returns whether all of the topic was sound. */
bool routes_read(route_array *routes, struct text topic);
bool routes_summarize(struct text topic, struct buffer *out);

/* ---- The most refused clients ---------------------------------------------------------------- */

/*
 * The most refused clients among any number, in bounded memory. The algorithm is that of Misra and
 * Gries, "Finding repeated elements" (1982). Agarwal and others showed in "Mergeable summaries"
 * (2012) that its guarantee survives merging.
 *
 * When there are more than HITTERS_MAX clients, every weight is lowered by the same amount, the
 * clients left without weight are dropped, and the amount is added to `floor`. So a client's true
 * count is at most its weight plus the floor. Each unit of the floor took a unit from more than
 * HITTERS_MAX clients, which keeps the floor below 1% of the total. So a client with 1% is listed.
 */

enum {
    HITTERS_MAX = 128
};

struct hitter {
    struct client client;
    uint64_t weight;
    uint64_t seen;   /* its refusals while it was listed, which its true count is at least */
    uint64_t last_s; /* the Unix time of the latest */
};

/* All zeros is empty. */
struct heavy_hitters {
    uint64_t total, floor;
    ARRAY_OF(struct hitter) listed; /* until it is trimmed, a client may be in it several times */
};

static inline uint64_t hitter_at_most(const struct heavy_hitters *hitters, const struct hitter *one)
{
    return add_capped(one->weight, hitters->floor);
}

/* Adds one client of another summary. Its total and floor have to be added too. */
void heavy_hitters_add(struct heavy_hitters *hitters, const struct hitter *hitter);
void heavy_hitters_merge(struct heavy_hitters *hitters, const struct heavy_hitters *other);

/* Leaves each client once, and at most `most` of them, the heaviest first. */
void heavy_hitters_trim(struct heavy_hitters *hitters, size_t most);

/* A summary that takes one refusal at a time, in constant time on average. All zeros is empty. */
struct hitter_counter {
    struct heavy_hitters hitters;
    struct hash_map positions; /* in `listed`, plus 1, by fingerprint */
};

/* Returns the client if it has just been listed, for the caller to fill in its name and plan. */
struct client *hitter_counter_add(struct hitter_counter *counter, uint64_t fingerprint);

/* For one from calloc. NULL is ignored. */
void hitter_counter_free(struct hitter_counter *counter);

/* ---- Activity -------------------------------------------------------------------------------- */

/*
 * The record of activity: the requests and each rule's counts for the last hour, each rule's most
 * refused clients for the last few minutes, the bans, and how each machine's automatic caps stand.
 *
 * Records add up. Each process appends a record of its last second to the store's topic, and a
 * reader adds all of them together. Compacting the topic replaces them by their sum.
 */

#define ACTIVITY_TOPIC "activity"

enum {
    COUNTED_MINUTES = 60,
    HITTER_MINUTES = 6, /* this one, and five whole ones */
    LISTED_BANS_MAX = 10000,
    RECORDED_RULES_MAX = 4096,
    CAP_REPORTS_MAX = 1024, /* for each rule */
};

/* The numbers of both kinds are stored, so new ones go at the end. */
enum rule_total {
    TOTAL_ALLOWED,
    TOTAL_REFUSED,
    TOTAL_BANS,
    RULE_TOTALS
};
enum fault {
    FAULT_DEGRADED,
    FAULT_UNDECIDED,
    FAULT_RELOAD,
    FAULT_UNTRUSTED_PROXY,
    FAULTS
};

/* Minutes count from the Unix epoch. */
struct minute_counts {
    uint64_t minute, allowed, refused;
};

struct minute_hitters {
    uint64_t minute;
    struct heavy_hitters hitters;
};

/* One machine's automatic cap. A later report replaces it, and it counts for a few seconds. */
struct cap_report {
    uint64_t id, time_ns; /* on the wall clock */
    uint64_t is_limiting, cap, in_flight, queued, latency_ns;
};

/* The latency is the highest. The rest are sums, with no cap counted as 0. */
struct cap_totals {
    uint64_t machines, limiting, cap, in_flight, queued, latency_ns;
};

struct rule_activity {
    struct short_text name;
    bool is_shadow;
    uint64_t last_minute; /* in which it decided anything */
    uint64_t totals[RULE_TOTALS];
    struct minute_counts counts[COUNTED_MINUTES]; /* both of these are rings */
    struct minute_hitters hitters[HITTER_MINUTES];
    ARRAY_OF(struct cap_report) caps;
};

struct listed_ban {
    struct client client;
    struct short_text rule;
    uint64_t until_ns; /* on the wall clock */
};

/* All zeros is empty. Set `now_ns` before anything is added, trimmed or written. */
struct activity {
    uint64_t now_ns; /* on the wall clock */
    struct minute_counts
        requests[COUNTED_MINUTES]; /* a ring; each request once, whatever its rules */
    struct string_table rule_keys;
    ARRAY_OF(struct rule_activity *) rules; /* numbered as their keys are */
    ARRAY_OF(struct listed_ban) bans;
    uint64_t unlisted_until_ns; /* when the last ban that did not fit in the list ends */
    uint64_t faults[FAULTS];
    bool lacks_rules; /* there were too many, or there was no memory for one */
};

static inline uint64_t activity_minute(const struct activity *activity)
{
    return activity->now_ns / (60 * PENSTOCK_SECOND);
}

/* NULL if it has none of that name. */
struct rule_activity *activity_find_rule(const struct activity *activity, struct text name,
                                         bool is_shadow);

/* Finds or adds a rule. NULL if there is no room for it. */
struct rule_activity *activity_rule(struct activity *activity, struct text name, bool is_shadow);

/* Where to add what happened in a minute, or NULL if that is too long ago. A minute that is yet to
 * come, by a wrong clock, counts as this one. */
struct minute_counts *activity_counts(const struct activity *activity, struct rule_activity *rule,
                                      uint64_t minute);
struct minute_counts *activity_requests(struct activity *activity, uint64_t minute);
struct heavy_hitters *activity_hitters(const struct activity *activity, struct rule_activity *rule,
                                       uint64_t minute);

static inline bool cap_report_is_fresh(const struct cap_report *report, uint64_t now_ns)
{
    return sub_floored(now_ns, report->time_ns) < 5 * TOPIC_INTERVAL_NS;
}

void activity_add_cap(struct activity *activity, struct rule_activity *rule,
                      struct cap_report report);
struct cap_totals activity_caps(const struct activity *activity, const struct rule_activity *rule);

void activity_add_ban(struct activity *activity, const struct listed_ban *ban);

/* Leaves each running ban once, the one that ends last first, and no more than the list holds. */
void activity_trim_bans(struct activity *activity);

/* Adds what a topic holds. Returns false if some of that is damaged. */
bool activity_read(struct activity *activity, struct text topic);

/* Trims the record, and adds it to `out` as one message of a few MiB at most. */
void activity_write(struct activity *activity, struct buffer *out);

/* The topic_summarizer for the record. */
bool activity_summarize(struct text topic, struct buffer *out);

/* Lists bans that no transaction has started, and waits for that. */
bool bans_publish(penstock_store *store, const struct listed_ban *bans, size_t count,
                  penstock_error *error);

/* It is empty afterwards. */
void activity_free(struct activity *activity);

/* ---- Names kept out of the store ------------------------------------------------------------- */

/* The names of the clients that the record lists, in one process's memory, and within the same
 * bounds. Any thread may make these calls. */
struct client_names {
    pthread_mutex_t mutex;
    struct activity recorded;
    struct activity by_hand; /* only its list of bans is used, for any action */
};

typedef ARRAY_OF(struct client) client_array;

/* These two move the names out of what is about to be recorded. */
void client_names_take_refused(struct client_names *names, const struct rule_activity *of_rule,
                               struct heavy_hitters *refused);
void client_names_take_ban(struct client_names *names, struct listed_ban *ban);

/* Keeps the name of a client that an operator acts on. */
void client_names_note(struct client_names *names, const struct client *client);

/* Lists all the clients, for client_fill_name, which gives a client without a name its own. */
void client_names_list(struct client_names *names, client_array *clients);
void client_fill_name(struct client *client, const client_array *known);

void client_names_free(struct client_names *names);

/* ---- Grants and actions ---------------------------------------------------------------------- */

/* The topic that every process polls. It has the grants, which give a key a plan for a time, and
 * the latest things that operators have done by hand, so that those reach the logs. */

#define GRANTS_TOPIC "grants"

enum {
    GRANTS_MAX = 10000,
    ACTIONS_KEPT = 100
};

/* These numbers are stored. */
enum action_kind {
    ACTION_BAN,
    ACTION_UNBAN,
    ACTION_RESET,
    ACTION_GRANT,
    ACTION_REVOKE,
};
enum {
    ACTION_KINDS = ACTION_REVOKE + 1
};

/* As the log has it: "banned", "unbanned" and so on. */
const char *action_word(enum action_kind kind);

struct action {
    struct client client; /* its plan is the one that is granted */
    struct short_text rule;
    enum action_kind kind;
    uint64_t time_ns;     /* on the wall clock */
    uint64_t duration_ns; /* of a ban or a grant */
    size_t order;         /* within the topic */
};

typedef ARRAY_OF(struct action) action_array;

/* All zeros is empty. */
struct grants {
    action_array granted; /* sorted by fingerprint */
    action_array ended;   /* lately; each still overrides older grants that are put back */
    action_array latest;  /* of every kind, the oldest first */
};

static inline uint64_t action_until_ns(const struct action *action)
{
    return add_capped(action->time_ns, action->duration_ns);
}

/* Adds what a topic holds, and drops the grants that have ended. False if some of it is damaged. */
bool grants_read(struct grants *grants, struct text topic);

/* The time for a key's new grant or revocation. It follows the last, whatever the clocks say. */
uint64_t grants_next_time_ns(const struct grants *grants, uint64_t fingerprint);

static inline bool grants_lack_memory(const struct grants *grants)
{
    return grants->granted.failed || grants->ended.failed || grants->latest.failed;
}

/* Reads the store's whole topic, and waits for that. */
bool grants_fetch(struct grants *grants, penstock_store *store, penstock_error *error);

/* Revokes all the store's grants, and waits for that. */
bool grants_revoke_all(penstock_store *store, penstock_error *error);

/* Appends actions to the store's topic, all or none, and waits for that. */
bool actions_publish(penstock_store *store, const struct action *actions, size_t count,
                     penstock_error *error);

/* The grant that is running for a fingerprint, or NULL. */
const struct action *grants_find(const struct grants *grants, uint64_t fingerprint);

/* The limits that a grant gives the key, or else `otherwise`. */
const struct plan *grants_apply(const struct grants *grants, const struct rule *rule,
                                uint64_t fingerprint, const struct plan *otherwise);

void grants_free(struct grants *grants);

/* Where the requests of one shard find the grants in force. */
struct grants_in_force {
    pthread_mutex_t mutex;
    const struct grants *_Atomic grants; /* NULL while there are none; use it under the mutex */
};

#endif
