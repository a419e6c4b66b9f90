/* From a command line to checks: the arguments, and the limit or rule, key and store that they
 * name. */
#ifndef PENSTOCK_CLI_LIMIT_COMMAND_H
#define PENSTOCK_CLI_LIMIT_COMMAND_H

#include <jansson.h>

#include "cli/cli.h"

/* ---- Arguments ------------------------------------------------------------------------------- */

enum {
    OPTION_RULES,
    OPTION_API,
    OPTION_STORE,
    OPTION_NAME,
    OPTION_COST,
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_YES,
    OPTION_ALL,
    OPTION_PERIOD,
    OPTION_CSV,
    OPTION_APP,
    OPTION_RULE, /* This and the rest are members of an operator's request. */
    OPTION_KEY,
    OPTION_IP,
    OPTION_FINGERPRINT,
    OPTION_VAR,
    OPTION_PLAN,
    OPTION_FOR,
    OPTION_SHADOW,
    OPTION_REVOKE,
    OPTIONS
};

/* Sets of options, as the help names them. */
enum {
    WHERE = 1 << OPTION_RULES | 1 << OPTION_APP | 1 << OPTION_API | 1 << OPTION_STORE |
            1 << OPTION_JSON,
    WHO = 1 << OPTION_RULE | 1 << OPTION_KEY | 1 << OPTION_IP | 1 << OPTION_FINGERPRINT |
          1 << OPTION_VAR,
    WHAT = 1 << OPTION_RULES | 1 << OPTION_APP | 1 << OPTION_RULE | 1 << OPTION_STORE |
           1 << OPTION_NAME | 1 << OPTION_KEY | 1 << OPTION_IP | 1 << OPTION_VAR |
           1 << OPTION_PLAN | 1 << OPTION_COST
};

struct arguments {
    const char *command, *operand; /* the first word that is no option, such as a limit */
    const char *given[OPTIONS];    /* each one's last value, or NULL */
    unsigned repeated;             /* the set of those that had several, and take only one */
    int operand_count;
    bool wants_help; /* the rest has then not been read */
    struct text keys[KEY_PARTS_MAX];
    size_t key_count;
    struct named_options variables;
};

/* These report a mistake, and then return false. A duration that is not given is left alone. */
bool arguments_read(struct arguments *arguments, int argc, char **argv);
bool arguments_have_only(const struct arguments *arguments, unsigned allowed);
bool arguments_duration(const struct arguments *arguments, int option, int64_t *ns);
bool arguments_fill_request(const struct arguments *arguments, json_t *request);

/* ---- Checks ---------------------------------------------------------------------------------- */

struct limit_command {
    const struct arguments *arguments;
    struct ruleset *ruleset; /* for a limit, it has that as its one rule */
    struct grants grants;
    struct evaluation evaluation;              /* has the one matched rule, and is never stepped */
    penstock_check checks[PENSTOCK_GROUP_MAX]; /* none for a key that is unlimited */
    size_t count;
    const penstock_check *cap; /* the one among them that is a cap, or NULL */
    int64_t timeout_ns;
};

typedef int limit_action(const struct limit_command *command);

/* Opens what the arguments name, and calls `action`. Returns the exit status. `more_options` are
 * those that the command has besides WHAT. */
int limit_command_run(const struct arguments *arguments, const char *usage,
                      penstock_operation operation, unsigned more_options, limit_action *action);

/* The same, but it reads the arguments first. */
int limit_command_main(int argc, char **argv, const char *usage, penstock_operation operation,
                       unsigned more_options, limit_action *action);

/* For a take that has passed, with the checks' results: does what else the rule keeps of it.
 * Returns the exit status. */
int limit_command_record(const struct limit_command *command, const penstock_decision *each);

/* Reports a failure of the store, and returns EXIT_ERROR. */
int limit_command_fail(const struct limit_command *command, penstock_status status);

/* For a command that could not release a lease: says so, and returns EXIT_ERROR. */
int limit_command_reject_cap(void);

/* Waits for the checks to pass. Returns the exit status. With a cap, `*lease` receives its lease. A
 * cap is rejected if `lease` is NULL. */
int limit_command_wait(const struct limit_command *command, uint64_t *lease);

/* Calls `run` in a child process, which exits with what that returns. Meanwhile this renews the
 * check's lease and passes signals on, and afterwards it releases the lease. Returns the child's
 * status as waitpid gives it, or -1 with errno set. */
int run_with_lease(const penstock_check *check, int (*run)(void));

#endif
