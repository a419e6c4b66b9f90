/* What take, peek, ban, reset, wait and pace share: turning a limit or a rule, a key and a store
 * into checks. */
#ifndef PENSTOCK_CLI_LIMIT_COMMAND_H
#define PENSTOCK_CLI_LIMIT_COMMAND_H

#include <penstock.h>

#include "base/text.h"
#include "cli/cli.h"

/* ---- Arguments ------------------------------------------------------------------------------- */

/* The command line that take, peek, ban, reset, wait and pace share. */

/* Options that only some of those commands have. */
enum {
    OPTION_FOR = 1,
    OPTION_TIMEOUT = 2,
};

struct limit_arguments {
    const char *limit, *name, *rules_path, *rule, *store, *ip, *plan;
    struct named_options variables;
    struct text keys[KEY_PARTS_MAX];
    size_t key_count;
    bool has_cost, has_agreed;
    uint64_t cost;
    int64_t ban_ns, timeout_ns;
};

/* Returns whether the command should go on. If not, it has printed the help or an error, and has
 * set `*exit_status`. */
bool limit_arguments_read(struct limit_arguments *arguments, int argc, char **argv,
                          const char *usage, unsigned extra_options, int *exit_status);

/* ---- Checks ---------------------------------------------------------------------------------- */

struct limit_command {
    penstock_operation operation;
    penstock_check checks[PENSTOCK_GROUP_MAX]; /* none for a key that is unlimited */
    size_t count;
    const penstock_check *cap; /* the one among them that is a cap, or NULL */
    int64_t timeout_ns;

    struct ruleset *ruleset;
    penstock_limiter *limiter;
    struct buffer key;
    bool lacks_customer;  /* the customers file lacks the key; set only for a ban or a reset */
    struct action action; /* whom it is about; its rule is empty unless a server may share it */
};

/* Reads the arguments, opens the store, and calls `action`. Returns the exit status. */
int limit_command_run(int argc, char **argv, const char *usage, penstock_operation operation,
                      unsigned extra_options, int (*action)(const struct limit_command *command));

/* Tells the others on the store of a ban or a reset, for their logs and the list of bans. */
void limit_command_announce(const struct limit_command *command, enum action_kind kind,
                            const penstock_decision *decision);

/* Reports a failure of the store, and returns EXIT_ERROR. */
int limit_command_fail(const struct limit_command *command, penstock_status status);

/* Says that there is no such customer, and returns EXIT_ERROR. */
int limit_command_reject_customer(void);

/* For a command that could not release a lease: says so, and returns EXIT_ERROR. */
int limit_command_reject_cap(void);

/* Waits for the checks to pass. Returns the exit status. With a cap, `*lease` receives its lease. A
 * cap is rejected if `lease` is NULL. */
int limit_command_wait(const struct limit_command *command, uint64_t *lease);

/* Adds the file's URL, and creates its folders. On failure, reports why and returns false. */
bool default_store_url(struct buffer *url);

/* Calls `run` in a child process, which exits with what that returns. Meanwhile this renews the
 * check's lease and passes signals on, and afterwards it releases the lease. Returns the child's
 * status as waitpid gives it, or -1 with errno set. */
int run_with_lease(const penstock_check *check, int (*run)(void));

#endif
