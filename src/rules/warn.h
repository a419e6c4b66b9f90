/* Likely mistakes in a ruleset that is valid. */
#ifndef PENSTOCK_RULES_WARN_H
#define PENSTOCK_RULES_WARN_H

#include "rules/ruleset.h"

/* Calls `warn` with one line of text for each. */
void ruleset_warn(const struct ruleset *ruleset, void (*warn)(void *context, const char *line),
                  void *context);

/* The same for what goes wrong only behind these kinds of proxy. See unenforced.h. */
void ruleset_warn_of_proxies(const struct ruleset *ruleset, unsigned kinds,
                             void (*warn)(void *context, const char *line), void *context);

#endif
