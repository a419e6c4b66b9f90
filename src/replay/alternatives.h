/* Other limits for the same traffic, each tried in a replay of its own. */
#ifndef PENSTOCK_REPLAY_ALTERNATIVES_H
#define PENSTOCK_REPLAY_ALTERNATIVES_H

#include "replay/report.h"

/* Adds "comparison": the limit's count and period under every algorithm. */
bool report_add_comparison(json_t *report, const struct traffic *traffic,
                           const penstock_limit *limit, penstock_error *error);

/* Adds "suggestions": limits that refuse nothing to 99%, 99.9% and 100% of the clients. Under rules
 * it adds "rule_suggestions", which do so for the keys of each rule. */
bool report_add_suggestions(json_t *report, const struct traffic *traffic, penstock_error *error);

#endif
