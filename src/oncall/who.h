/* From the address, key or fingerprint that an operator gives, to the rules that count it. */
#ifndef PENSTOCK_ONCALL_WHO_H
#define PENSTOCK_ONCALL_WHO_H

#include "oncall/call.h"
#include "oncall/sharing.h"

/* One rule's key. */
struct subject {
    const struct rule *rule;
    const struct limit_set *limit_set; /* that it has without a grant */
    struct client client;
    uint16_t billing_day;
    bool has_unknown_plan; /* it depends on the request; `limit_set` is then only a stand-in */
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
