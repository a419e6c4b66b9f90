/* A replay's findings, as the JSON that --json prints. The summary and the page are made from it,
 * so the three always agree. All its strings are printable. */
#ifndef PENSTOCK_REPLAY_REPORT_H
#define PENSTOCK_REPLAY_REPORT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "replay/simulation.h"
#include "replay/traffic.h"

/* `ruleset` and `outcome` are both NULL if no limit was replayed. Returns NULL without memory. */
json_t *report_new(const struct traffic *traffic, const struct ruleset *ruleset,
                   const struct outcome *outcome);

/* Adds "denied", "clients_denied" and "most_denied_clients", which lists up to `most` clients.
 * False without memory. */
bool report_add_refusals(json_t *object, const struct traffic *traffic,
                         const struct outcome *outcome, size_t most);

/* These read a member, and give 0 or "" if it is absent. */

static inline uint64_t report_number(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static inline const char *report_string(const json_t *object, const char *name)
{
    return text_of(json_string_value(json_object_get(object, name))).bytes;
}

/* ---- Analysis -------------------------------------------------------------------------------- */

/* How fast each client sent, and which limit would have let that through. */

/* For each client, the greatest total cost in any span of `period_ns`. With an `outcome`, only
 * allowed requests count. The caller frees the array, which is NULL without memory. */
uint64_t *client_peaks(const struct traffic *traffic, int64_t period_ns,
                       const struct outcome *outcome);

/* Finds a token bucket that refuses nothing to `per_thousand` in 1000 of the clients. Its burst is
 * the smallest that does so at its rate. False without memory. */
bool suggest_limit(const struct traffic *traffic, unsigned per_thousand, penstock_limit *limit);

/* Rounds up to one of 1, 2, 3, 5, 10, 20, 30, 50 and so on. */
uint64_t round_up_to_nice(uint64_t number);

/* ---- Keys ------------------------------------------------------------------------------------ */

/* The keys that one rule counted under: how they are shown, and which were refused most. */

/* A key as a printable string. One that may hold a secret is only a fingerprint. */
json_t *rule_key_name(const struct ruleset *ruleset, const struct rule *rule, struct text key);

/* An array that has each rule's most refused keys. NULL without memory. */
json_t *most_refused_keys(const struct traffic *traffic, const struct outcome *outcome);

/* Fills in `own`, which is all zeros, with what the rule's own limits count: its keys are the
 * clients. False without memory. */
bool traffic_of_rule(struct traffic *own, const struct traffic *traffic, const struct rule *rule);

/* ---- Networks -------------------------------------------------------------------------------- */

/* A few networks that send much of the traffic from many addresses, which no limit by address sees.
 */

enum {
    BUSY_NETWORKS_MAX = 5
};

struct busy_networks {
    struct prefix_lengths lengths;
    size_t count; /* 0 if the traffic has none */
    struct busy_network {
        struct address_text name;
        uint64_t clients, requests;
    } items[BUSY_NETWORKS_MAX + 1]; /* the busiest first, and one more to insert into */
};

/* False without memory. */
bool find_busy_networks(const struct traffic *traffic, struct busy_networks *busy);

/* Fills in two that are all zeros, and whose clients are networks: one with all the requests, and
 * one without those of the busy networks. False without memory. */
bool traffic_by_network(struct traffic *all, struct traffic *others, const struct traffic *traffic,
                        const struct busy_networks *busy);

/* ---- Alternatives ---------------------------------------------------------------------------- */

/* Other limits for the same traffic, each tried in a replay of its own. */

/* Adds "comparison": the limit's count and period under every algorithm. */
bool report_add_comparison(json_t *report, const struct traffic *traffic,
                           const penstock_limit *limit, penstock_error *error);

/* Adds "suggestions": limits that refuse nothing to 99%, 99.9% and 100% of the clients. Under rules
 * it adds "rule_suggestions", which do so for the keys of each rule. If there are busy
 * networks, it adds "busy_networks" and "network_suggestions". */
bool report_add_suggestions(json_t *report, const struct traffic *traffic, penstock_error *error);

/* ---- Warnings -------------------------------------------------------------------------------- */

/* Reasons not to take a replay's result at face value. */

/* An array of sentences. The arguments are those of report_new. */
json_t *replay_warnings(const struct traffic *traffic, const struct ruleset *ruleset,
                        const struct outcome *outcome);

/* ---- Numbers --------------------------------------------------------------------------------- */

/* Numbers as people read them. A result's `text` lasts to the end of the statement. */

struct number_text {
    char text[32];
};

/* "30,969" */
struct number_text format_count(uint64_t number);

/* "3.3%". Only none is shown as 0%, and only all as 100%. */
struct number_text format_percent(uint64_t part, uint64_t whole);

/* "1995-08-01 06:00:00", from seconds since 1970. */
struct number_text format_utc(uint64_t seconds);

/* ---- Tables ---------------------------------------------------------------------------------- */

/* The tables that both the summary and the page show. */

/* A table shows the array `member` of the report, and each column a member of its records. */
struct report_table {
    const char *member, *title;
    struct report_column {
        const char *member, *title;
    } columns[8]; /* up to the first whose member is NULL */
};

extern const struct report_table report_tables[9];

/* Sets `out` to how the requests of one item of the report's "formats" were read. */
void report_origin(struct buffer *out, const json_t *formats, size_t index);

/* Sets `out` to a cell's text, and returns whether the cell is a number. */
bool report_cell(struct buffer *out, const json_t *record, const char *member);

/* ---- Output ---------------------------------------------------------------------------------- */

/* A report as text, for a terminal. */

void summary_print(FILE *out, const json_t *report, bool in_colour);

void page_write(FILE *out, const json_t *report);

#endif
