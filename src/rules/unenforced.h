/*
 * What a proxy's check cannot enforce of a rule.
 *
 * A server may serve only backends, or only show the page, and then none of this matters. So
 * nothing is reported until a proxy has asked. From then on it is reported for as long as the
 * server runs.
 */
#ifndef PENSTOCK_RULES_UNENFORCED_H
#define PENSTOCK_RULES_UNENFORCED_H

#include <penstock-rules.h>
#include <stdatomic.h>

#include "rules/ruleset.h"

/* Each is a bit, so that they make a set. */
enum proxy_kind {
    PROXY_OVER_HTTP = 1, /* it asks before a request, and tells nothing more */
    PROXY_OVER_SPOE = 2, /* HAProxy, which also gives variables and reports the response */
};

enum unenforced_part {
    UNENFORCED_COUNT_ON,
    UNENFORCED_CAP,
    UNENFORCED_REFUND_ON,
    UNENFORCED_FINAL_COST,
    UNENFORCED_VARIABLE,
    UNENFORCED_PARTS
};

/* All zeros is a server that no proxy has asked. */
struct proxies_seen {
    _Atomic unsigned kinds;
};

/* Call it for each check. The first from a kind of proxy logs the warnings about that kind. */
void proxies_note_check(penstock_rules *rules, enum proxy_kind kind);

/* The parts of a rule that some of these kinds of proxy cannot enforce, with a bit for each. */
unsigned unenforced_parts(const struct ruleset *ruleset, const struct rule *rule, unsigned kinds);

/* Adds the reason for those parts to `out`, in words that can follow the rule's name and a colon.
 */
void unenforced_explain(unsigned parts, struct buffer *out);

#endif
