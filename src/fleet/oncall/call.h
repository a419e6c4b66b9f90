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

/* Fails unless the store itself has decided. */
bool call_decide(const struct call *call, penstock_operation operation,
                 const penstock_check *checks, size_t count, penstock_decision *each);

/* These read a member of the request, which a query gives as a string. */
bool call_flag(const struct call *call, const char *name, bool *flag);
bool call_limit(const struct call *call, uint64_t *limit);

static inline penstock_check check_for(penstock_limiter *limiter, const struct client *client)
{
    return (penstock_check){limiter, &client->fingerprint, sizeof client->fingerprint,
                            .flags = PENSTOCK_CHECK_FINGERPRINT};
}

/* The members "rule", "client" and "fingerprint", and then those of `more`, which it releases. */
json_t *client_row(struct text rule, const struct client *client, json_t *more);

static inline json_int_t json_count(uint64_t count)
{
    return capped_i64(count);
}

/* ---- Who is meant ---------------------------------------------------------------------------- */

/* From the address, key or fingerprint that an operator gives, to the rules that count it. */

/* One rule's key. */
struct subject {
    const struct rule *rule;
    const struct plan *plan; /* that it has without a grant */
    struct client client;
    uint16_t billing_day;
    bool has_unknown_plan; /* it depends on the request; `plan` is then only a stand-in */
    bool is_implied; /* a customer was named, and this is the key of their organisation or such */
    struct sharing sharing;
    bool has_changed;
};

typedef ARRAY_OF(struct subject) subject_array;

/* Reads the request's "ip", "key" or "fingerprint", and its "rule" and "vars". `plan`, if not NULL,
 * is the one that the client has. It finds at least one subject, or fails. No message quotes a key.
 */
bool find_subjects(const struct call *call, const struct grants *grants, const json_t *plan,
                   subject_array *subjects);

#endif
