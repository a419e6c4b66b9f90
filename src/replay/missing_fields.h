/* Which rules cannot be evaluated because the log does not record a field that they need, and for
 * how many requests.
 *
 * That depends only on which fields a line records, which seldom changes from one line to the next.
 * So the rules are examined again only when it does. */
#ifndef PENSTOCK_REPLAY_MISSING_FIELDS_H
#define PENSTOCK_REPLAY_MISSING_FIELDS_H

#include "replay/log/entry.h"
#include "rules/match.h"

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

#endif
