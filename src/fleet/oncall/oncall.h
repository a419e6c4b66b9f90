/*
 * An operator's commands: seeing who is refused, and acting on it. Each takes and gives the JSON of
 * its route, so the server, the page and the command line all show the same.
 *
 * Any thread may make these calls. They wait for the store.
 */
#ifndef PENSTOCK_FLEET_ONCALL_ONCALL_H
#define PENSTOCK_FLEET_ONCALL_ONCALL_H

#include <jansson.h>

#include "rules/engine/engine.h"
#include "rules/request/request.h"
#include "rules/ruleset.h"
#include "json/fields.h"

enum oncall_command {
    ONCALL_TOP,
    ONCALL_BANS,
    ONCALL_GRANTS,
    ONCALL_STATUS,
    ONCALL_UNBAN,
    ONCALL_BAN,
    ONCALL_RESET,
    ONCALL_GRANT,
};

/* Whether it is about no client in particular, and so is a GET. */
static inline bool oncall_only_lists(enum oncall_command command)
{
    return command == ONCALL_TOP || command == ONCALL_BANS || command == ONCALL_GRANTS;
}

/* All zeros is one that is not open. */
struct oncall {
    penstock_rules *rules;

    pthread_mutex_t mutex; /* guards the rest */
    penstock_topic *topic;
    struct activity activity; /* all that has been read of it */
    bool is_damaged;
    penstock_error failure; /* of the last read, which stands for others until retry_ns */
    uint64_t retry_ns;
};

/* For rules that are open, and that outlast it. */
bool oncall_open(struct oncall *oncall, penstock_rules *rules, penstock_error *error);
void oncall_close(struct oncall *oncall);

/* NULL on failure. The status is PENSTOCK_INVALID only for a mistake in the request. */
json_t *oncall_run(struct oncall *oncall, enum oncall_command command, json_t *request,
                   penstock_error *error);

/* Adds the metrics of all that share the store. */
void oncall_write_metrics(struct oncall *oncall, struct buffer *out);

/* A list of {rule, reason}, or NULL without memory. */
json_t *unenforced_list(const penstock_rules *rules, const struct ruleset *ruleset);

/* ---- Variables ------------------------------------------------------------------------------- */

/* The "vars" of a caller's JSON. */

enum {
    VARIABLES_MAX = 64
};

/* A string, or a number as text. */
struct scalar {
    struct text text;
    char digits[32];
};

bool read_scalar(const json_t *value, struct scalar *scalar);

/* It points into the JSON. */
struct variables {
    struct named_values list;
    penstock_header items[VARIABLES_MAX];
    struct scalar values[VARIABLES_MAX];
};

/* `object` may be NULL. */
bool read_variables(json_t *object, struct variables *variables, penstock_error *error);

/* ---- Shared keys ----------------------------------------------------------------------------- */

/* Which customers have a rule's key, and so how many clients an action on that key reaches. These
 * calls may read every row of the customers file. */

struct sharing {
    bool is_shared;
    size_t customers; /* that have the key; 0 if any client may have it */
};

/* The key's bytes are NULL if only its fingerprint is known. */
struct sharing key_sharing(const struct ruleset *ruleset, const struct rule *rule, struct text key);

/* Whether the rule takes parts of its key from the customers file, and no row has these. There is a
 * part for each of the rule's. */
bool key_lacks_customer(const struct ruleset *ruleset, const struct rule *rule,
                        const struct text *parts);

/* ---- Banning and resetting ------------------------------------------------------------------- */

/* One rule's key. */
struct subject {
    const struct rule *rule;
    const struct plan *plan; /* that it has without a grant */
    struct client client;
    uint16_t billing_day;
    struct own_limit own_limit; /* under that plan */
    bool is_protected;
    bool has_unknown_plan; /* it depends on the request; `plan` is then only a stand-in */
    bool is_implied; /* a client was named, and this is the key of their organisation or network */
    struct sharing sharing;
    bool is_spared; /* a change passes it over */
    bool has_changed;
    char billed_key[PENSTOCK_METER_KEY_MAX]; /* under a billed rule, if the key's text is known */
    size_t billed_key_size;
    bool has_billed_key;
};

/* For a key in the form in which it is stored. The caller adds its terms. */
struct subject subject_of(const struct ruleset *ruleset, const struct rule *rule, struct text key);

struct change {
    enum action_kind kind;
    int64_t duration_ns; /* of a ban or a grant */
    const struct grants *grants;
    bool names_clients;      /* as rules_name_clients says */
    bool is_private;         /* no server shares the count, so nobody is told */
    penstock_error *warning; /* is set if it is done, but others could not be told */
};

/* Bans, unbans or resets the subjects, and tells all that share the store. If it fails, the changes
 * before the failure stand. */
bool oncall_change(const struct change *change, struct subject *subjects, size_t count,
                   penstock_error *error);

#endif
