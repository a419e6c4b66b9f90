/* All the requests of some logs, in time order and in 16 bytes each.
 *
 * Logs are out of order, so every request must be read before the first is decided. A transaction
 * of penstock-rules.h matches and decides in one call, so using it would mean keeping every
 * request's path and headers until then. Instead, the engine's matching step runs here as each line
 * is read, and only its result is kept. simulation.c runs the deciding step. */
#ifndef PENSTOCK_REPLAY_TRAFFIC_H
#define PENSTOCK_REPLAY_TRAFFIC_H

#include <stdint.h>

#include "base/array.h"
#include "base/text.h"
#include "replay/input/entry.h"
#include "replay/input/parser.h"
#include "rules/engine/engine.h"
#include "rules/request/request.h"

/* ---- Missing fields -------------------------------------------------------------------------- */

/* Which rules cannot be evaluated because the log does not record a field that they need, and for
 * how many requests.
 *
 * That depends only on which fields a line records, which seldom changes from one line to the next.
 * So the rules are examined again only when it does. */

/* A field that one part of the rules needs, and that some lines do not record. */
struct missing_field {
    uint64_t requests;       /* on such lines */
    const char *description; /* "the path", or "the header " to go before `name` */
    struct text name;
    bool is_missing_now; /* from the latest line */
};

struct rule_missing_fields {
    struct missing_field match_or_key; /* the rule is skipped */
    struct missing_field unless;       /* the exemption applies to nobody */
    struct missing_field terms;        /* the plan, billing day or cost is the default */
};

struct missing_fields {
    const struct ruleset *ruleset;
    struct rule_missing_fields *rules; /* one for each rule */
    struct missing_field file_unless, client_header;
    struct rule_mask skipped_rules; /* for the latest line */

    struct buffer recorded_fields, scratch; /* the fields of the latest line, encoded to compare */
    uint64_t uncounted_requests;            /* since those fields last changed */
};

/* False without memory. */
bool missing_fields_init(struct missing_fields *missing, const struct ruleset *ruleset);

/* Counts a line, and updates skipped_rules for it. */
void missing_fields_add(struct missing_fields *missing, const struct entry *entry);

/* Completes the counts, after the last line. */
void missing_fields_finish(struct missing_fields *missing);

void missing_fields_free(struct missing_fields *missing);

/* ---- Origins --------------------------------------------------------------------------------- */

/* Where the clients were read from, and whether another field looks like a better place. */

/* A format, and a field of it that gave the client. */
struct origin {
    const char *format, *field;
    uint64_t requests;
};

/* All zeros is empty. */
struct origins {
    ARRAY_OF(struct origin) list;
    size_t latest;

    /* Of a sample of the requests. A client that is no address counts as private. */
    uint64_t sampled, private_clients, public_elsewhere;
    struct buffer public_field, scratch; /* the name or number of the first such field */
};

/* The field that holds public addresses while nearly all clients are private, or NULL. */
const struct buffer *origins_better_field(const struct origins *origins);

/* ---- Traffic --------------------------------------------------------------------------------- */

#define NO_PATH UINT32_MAX
#define KEY_IS_CLIENT UINT32_MAX

/* Paths are kept only for the report, and are capped because every line could have a new one. */
enum {
    PATHS_MAX = 50000,
    PATH_MAX_BYTES = 200,
};

struct logged_request {
    int64_t time_ns;
    uint32_t client;  /* its number in traffic->clients */
    uint32_t details; /* their number in traffic->details */
};

/* The rest of a request. Many requests have equal details, so each distinct value is stored once:
 * as the bytes of this struct, followed by those of a logged_match for each rule that matched. */
struct request_details {
    uint64_t cost;
    uint32_t path;           /* its number in traffic->paths, or NO_PATH */
    uint16_t forbidden_by;   /* a rule's index plus 1, or 0 */
    uint16_t lacks_customer; /* the same, for the evaluation's member of that name */
    uint32_t duration_ms;    /* these two are 0 unless the traffic keeps ends */
    uint32_t status;
};

struct logged_match {
    uint16_t rule, plan; /* as indexes */
    uint32_t key;        /* its number in traffic->keys, or KEY_IS_CLIENT */
    uint64_t cost, billing_day;
    struct own_limit own_limit;
};

struct traffic {
    /* Set before reading. */
    const struct ruleset *ruleset; /* NULL if limits apply to every request, by its client */
    struct networks trusted;
    const struct log_options *options;
    bool keeps_paths;
    bool keeps_ends; /* statuses and durations, which only some limits need */

    ARRAY_OF(struct logged_request) requests;
    struct string_table clients; /* spelled as the server would count them */
    struct string_table details, keys, paths;
    bool has_log_lines; /* false if all the input was traces */
    bool has_subsecond_times;
    uint64_t without_status, without_duration;      /* requests; counted only if it keeps ends */
    uint64_t skipped;                               /* lines that could not be read */
    uint64_t ignored;                               /* lines that are not requests */
    struct buffer first_skipped, suggested_options; /* such a line, and how it might be read */
    struct origins origins;
    struct missing_fields missing; /* all zeros without a ruleset */

    /* If these are set, the clients are the keys of this rule. */
    const struct ruleset *keys_ruleset;
    const struct rule *keyed_by;

    /* Used while reading. */
    struct evaluation evaluation;
    struct buffer scratch;
    struct hashed_text expected_client;
    uint32_t latest_details;
};

/* Call it before parsing each line, with a guess at the line's client. That hides the cache miss of
 * looking the client up. */
static inline void traffic_expect_client(struct traffic *traffic, struct text client)
{
    traffic->expected_client = string_table_prefetch(&traffic->clients, client);
}

/* False without memory. */
bool traffic_add(struct traffic *traffic, struct entry *entry, struct text line);

/* Adds a request that has only a key, as its client, and a cost. False without memory. */
bool traffic_add_counted(struct traffic *traffic, int64_t time_ns, struct text key, uint64_t cost);

/* Ends the reading, and sorts the requests by time. Those with equal times keep their order. */
bool traffic_finish(struct traffic *traffic, penstock_error *error);

void traffic_free(struct traffic *traffic);

/* False if no line had the fields that the rule with this index needs. */
static inline bool rule_was_evaluated(const struct traffic *traffic, size_t rule)
{
    return !traffic->ruleset ||
           traffic->missing.rules[rule].match_or_key.requests < traffic->requests.count;
}

static inline struct request_details details_of(const struct traffic *traffic,
                                                const struct logged_request *request)
{
    struct request_details details;
    memcpy(&details, string_table_text(&traffic->details, request->details).bytes, sizeof details);
    return details;
}

/* The request's matches, encoded. Read them with take_match. */
static inline struct text matches_of(const struct traffic *traffic,
                                     const struct logged_request *request)
{
    return text_from(string_table_text(&traffic->details, request->details),
                     sizeof(struct request_details));
}

/* Takes the next match off the front. False if there is none. */
static inline bool take_match(struct text *matches, struct logged_match *match)
{
    if (matches->size < sizeof *match)
        return false;
    memcpy(match, matches->bytes, sizeof *match);
    *matches = text_from(*matches, sizeof *match);
    return true;
}

/* One numbering for all keys: first the clients, and then the others. */
static inline uint32_t key_number(const struct traffic *traffic, struct logged_match match,
                                  uint32_t client)
{
    return match.key == KEY_IS_CLIENT ? client : traffic->clients.count + match.key;
}

static inline struct text key_text(const struct traffic *traffic, uint32_t number)
{
    return number < traffic->clients.count
               ? string_table_text(&traffic->clients, number)
               : string_table_text(&traffic->keys, number - traffic->clients.count);
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* Reading a log file into traffic. Each line's format is detected separately. */

/* Adds the file's requests, and reports the first few unreadable lines on standard error. */
bool traffic_read(struct traffic *traffic, const char *path, penstock_error *error);

/* ---- Progress -------------------------------------------------------------------------------- */

/* A progress bar on standard error, if that is a terminal and the work takes a while. */

/* Call progress_show once in this many lines or requests. */
#define PROGRESS_INTERVAL 16384

/* With a `total` of 0 it shows `done` as megabytes, without a bar. */
void progress_show(const char *label, uint64_t done, uint64_t total);
void progress_hide(void);

#endif
