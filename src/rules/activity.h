/*
 * The record of activity: the requests and each rule's counts for the last hour, each rule's most
 * refused clients for the last few minutes, and the bans.
 *
 * Records add up. Each process appends a record of its last second to the store's topic, and a
 * reader adds all of them together. Compacting the topic replaces them by their sum.
 */
#ifndef PENSTOCK_RULES_ACTIVITY_H
#define PENSTOCK_RULES_ACTIVITY_H

#include "rules/heavy_hitters.h"

#define ACTIVITY_TOPIC "activity"

enum {
    COUNTED_MINUTES = 60,
    HITTER_MINUTES = 6, /* this one, and five whole ones */
    LISTED_BANS_MAX = 10000,
    RECORDED_RULES_MAX = 4096,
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

struct rule_activity {
    struct short_text name;
    bool is_shadow;
    uint64_t last_minute; /* in which it decided anything */
    uint64_t totals[RULE_TOTALS];
    struct minute_counts counts[COUNTED_MINUTES]; /* both of these are rings */
    struct minute_hitters hitters[HITTER_MINUTES];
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

void activity_add_ban(struct activity *activity, const struct listed_ban *ban);

/* Leaves each running ban once, the one that ends last first, and no more than the list holds. */
void activity_trim_bans(struct activity *activity);

/* Adds what a topic holds. Returns false if some of that is damaged. */
bool activity_read(struct activity *activity, struct text topic);

/* Trims the record, and adds it to `out` as one message of a few MiB at most. */
void activity_write(struct activity *activity, struct buffer *out);

/* It is empty afterwards. */
void activity_free(struct activity *activity);

#endif
