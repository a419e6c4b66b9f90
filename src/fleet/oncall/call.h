/* One command while it runs, and what the commands share. */
#ifndef PENSTOCK_FLEET_ONCALL_CALL_H
#define PENSTOCK_FLEET_ONCALL_CALL_H

#include "fleet/oncall/oncall.h"
#include "json/fields.h"

struct call {
    struct oncall *oncall;
    const struct ruleset *ruleset;
    json_t *request;
    penstock_error *error; /* left alone by a failure for lack of memory */
};

/* The commands. They return NULL on failure. */
json_t *call_top(const struct call *call);
json_t *call_bans(const struct call *call);
json_t *call_grants(const struct call *call);
json_t *call_on_client(const struct call *call, enum oncall_command command);

/* Brings the record of activity up to date, and returns it with the mutex held. NULL on failure. */
struct activity *activity_lock(struct oncall *oncall, penstock_error *error);
void activity_unlock(struct oncall *oncall);

/* Reads all grants, as they are now. */
bool call_fetch_grants(const struct call *call, struct grants *grants);

/* These read a member of the request, which a query gives as a string. */
bool call_flag(const struct call *call, const char *name, bool *flag);
bool call_limit(const struct call *call, uint64_t *limit);

/* The members "rule", "client" and "fingerprint", and then those of `more`, which it releases. */
json_t *client_row(struct text rule, const struct client *client, json_t *more);

static inline json_int_t json_count(uint64_t count)
{
    return capped_i64(count);
}

/* ---- Subjects -------------------------------------------------------------------------------- */

static inline const struct plan *plan_in_force(const struct grants *grants,
                                               const struct subject *subject)
{
    return grants_apply(grants, subject->rule, subject->client.fingerprint, subject->plan);
}

static inline bool is_plan_unknown(const struct grants *grants, const struct subject *subject)
{
    return subject->has_unknown_plan && !grants_find(grants, subject->client.fingerprint);
}

static inline penstock_check check_for(penstock_limiter *limiter, const struct client *client)
{
    return (penstock_check){limiter, &client->fingerprint, sizeof client->fingerprint,
                            .flags = PENSTOCK_CHECK_FINGERPRINT};
}

/* The subject under one of its rule's plans, by its fingerprint. */
struct matched_rule subject_matched(const struct subject *subject, const struct plan *plan);

/* These fail unless the store itself has decided. The status is PENSTOCK_PENDING for a change that
 * this machine has kept for the store. The second decides each of a plan's limits. */
bool decide_in_store(penstock_operation operation, const penstock_check *checks, size_t count,
                     penstock_decision *each, penstock_error *error);
bool subject_decide(const struct subject *subject, const struct plan *plan,
                    penstock_operation operation, penstock_decision *each, penstock_error *error);

/* Marks the subject as changed, and adds that to `done`. */
void change_note(const struct change *change, struct subject *subject, const struct plan *plan,
                 action_array *done);

/* Tells all that share the store what was done by hand, and lists the bans among it. */
bool actions_announce(penstock_store *store, const action_array *done, penstock_error *error);

/* ---- Who is meant ---------------------------------------------------------------------------- */

/* From the address, key or fingerprint that an operator gives, to the rules that count it. */

typedef ARRAY_OF(struct subject) subject_array;

/* Reads the request's "ip", "key" or "fingerprint", and its "rule" and "vars". `plan`, if not NULL,
 * is the one that the client has. It finds at least one subject, or fails. No message quotes a key.
 */
bool find_subjects(const struct call *call, const struct grants *grants, const json_t *plan,
                   subject_array *subjects);

#endif
