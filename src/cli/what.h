/* What the commands for scripts act on: a limit or a rule, a key and a store. */
#ifndef PENSTOCK_CLI_WHAT_H
#define PENSTOCK_CLI_WHAT_H

#include "cli/cli.h"
#include "rules/ruleset.h"

/* The options that a command takes besides those of every such command. */
enum {
    TAKES_FOR = 1,
    TAKES_TIMEOUT = 2,
};

struct what {
    penstock_check checks[PENSTOCK_GROUP_MAX]; /* none for a key that is unlimited */
    size_t count;
    int64_t timeout_ns;

    struct ruleset *ruleset;
    penstock_limiter *limiter;
    struct buffer key;
};

/* Reads the arguments, opens the store, calls `act` and returns its exit status. */
int what_run(int argc, char **argv, const char *usage, unsigned takes,
             int (*act)(const struct what *what));

/* Reports a failure of the store, and returns EXIT_ERROR. */
int what_fail(const struct what *what, penstock_status status);

/* Waits for the checks to pass. Returns the exit status. */
int what_wait(const struct what *what);

#endif
