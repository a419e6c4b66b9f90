/* A ruleset in plain words, as `penstock check` prints it. */
#ifndef PENSTOCK_RULES_DESCRIBE_H
#define PENSTOCK_RULES_DESCRIBE_H

#include <stdio.h>

#include "rules/ruleset.h"

void ruleset_describe(const struct ruleset *ruleset, FILE *out);

#endif
