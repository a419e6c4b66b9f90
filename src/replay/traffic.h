/* All the requests of some logs, in time order and in 16 bytes each. Rules are matched as the lines
 * are read, so only what they make of a request is kept. */
#ifndef PENSTOCK_REPLAY_TRAFFIC_H
#define PENSTOCK_REPLAY_TRAFFIC_H

#include "replay/entry.h"
#include "rules/evaluation.h"

#define NO_PATH UINT32_MAX
#define CLIENTS_KEY UINT32_MAX

/* Paths are only for the report, and a log can have a new one on every line. */
enum {
    PATHS_MAX = 50000,
    PATH_MAX_BYTES = 200,
};

struct hit {
    int64_t time_ns;
    uint32_t client;
    uint32_t kind;
};

/* What requests have in common, whoever makes them. */
struct kind {
    uint64_t cost;
    uint32_t path;
    uint32_t forbidden_by; /* 0, or a rule's number plus 1 */
    struct kind_claim {
        uint64_t rule : 16, limit_set : 16, key : 32; /* CLIENTS_KEY, or a number among the keys */
    } matched_rules[];
};

struct gap {
    uint64_t requests; /* whose lines lack what the rule needs */
    const char *field;
    struct text name;
    bool is_open; /* for lines of the latest shape */
};

/* A rule with a gap is left out. An exemption with one exempts nobody. */
struct gaps {
    struct gap rule, unless;
};

struct traffic {
    /* Set before reading. */
    const struct ruleset *ruleset; /* NULL if limits apply to every request, by its client */
    struct networks trusted;
    const struct format *format;
    bool keeps_paths;

    struct hit *hits;
    size_t count, capacity;
    struct string_table clients; /* as the server would count them */
    struct string_table kinds, keys, paths;
    bool has_log_lines; /* and not only a trace's */
    bool has_fractions; /* of a second, in any time */
    uint64_t skipped;
    struct buffer first_skipped;
    struct gaps *gaps; /* for each rule, and then for the file */
    struct gap client_header_gap;

    /* While reading. */
    struct evaluation evaluation;
    struct buffer scratch, shape;
    struct rule_mask lacking;
    uint64_t requests_in_shape;
    uint32_t last_kind;
};

/* Adds a file's requests, and tells standard error of the first few lines that it skips. */
bool traffic_read(struct traffic *traffic, const char *path, penstock_error *error);

/* False without memory. */
bool traffic_add(struct traffic *traffic, struct entry *entry);

/* Ends the reading, and puts the hits in time order; those of one time stay in the input's. */
bool traffic_finish(struct traffic *traffic, penstock_error *error);

void traffic_free(struct traffic *traffic);

/* Notes which rules such a line cannot be judged by; with NULL, settles the counts of `gaps`. */
void traffic_note_fields(struct traffic *traffic, const struct entry *entry);

static inline const struct kind *kind_of(const struct traffic *traffic, const struct hit *hit)
{
    return (const void *)string_table_text(&traffic->kinds, hit->kind).bytes;
}

static inline size_t claims_in(const struct traffic *traffic, const struct hit *hit)
{
    return (string_table_text(&traffic->kinds, hit->kind).size - sizeof(struct kind)) /
           sizeof(struct kind_claim);
}

#endif
