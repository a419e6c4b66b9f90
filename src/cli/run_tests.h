/* Running the tests of a rules file. */
#ifndef PENSTOCK_CLI_RUN_TESTS_H
#define PENSTOCK_CLI_RUN_TESTS_H

#include "rules/ruleset.h"

/* Runs each on a new memory store, and prints the failures and a summary. The ruleset's limiters
 * must be closed. Returns the exit status. */
int run_tests(struct ruleset *ruleset);

#endif
