/* The rules that proxies' checks do not enforce in full, for /healthz and top. */
#ifndef PENSTOCK_ONCALL_UNENFORCED_H
#define PENSTOCK_ONCALL_UNENFORCED_H

#include <jansson.h>

#include "rules/engine.h"

/* A list of {rule, reason}, or NULL without memory. */
json_t *unenforced_list(const penstock_rules *rules, const struct ruleset *ruleset);

#endif
