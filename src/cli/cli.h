/* What the subcommands share. Each has a NAME_main, which gets its own name as argv[0] and returns
 * the exit status. */
#ifndef PENSTOCK_CLI_CLI_H
#define PENSTOCK_CLI_CLI_H

#include <getopt.h>
#include <penstock.h>
#include <stdbool.h>
#include <stdio.h>

#include "rules/config/config.h"
#include "rules/engine/engine.h"
#include "rules/ruleset.h"

enum {
    EXIT_DONE = 0,
    EXIT_REFUSED = 1,
    EXIT_ERROR = 2,
};

/* Prints the text, and returns EXIT_DONE. */
int cli_help(const char *help);

/* Prints "penstock: " and a line to standard error, and returns EXIT_ERROR. */
__attribute__((format(printf, 1, 2))) int cli_fail(const char *format, ...);

/* The same for a function that returns whether it has worked. */
#define cli_reject(...) (cli_fail(__VA_ARGS__), false)

/* Returns the next option's `val`, -1 after the last option, or '?' after reporting a wrong one.
 * Every subcommand lists --help as 'h'. */
int cli_next_option(int argc, char **argv, const struct option *options);

/* The same with short options, given as for getopt and starting with ":h". */
int cli_next_option_or_letter(int argc, char **argv, const char *letters,
                              const struct option *options);

/* Adds the value of a --limit. If it is wrong, reports that and returns false. */
bool cli_add_limit(struct limit_list *limits, const char *text);

/* The values of a repeated --trust. */
struct cli_networks {
    struct network networks[256];
    size_t count;
};

/* Adds the value of a --trust. If it is wrong, reports that and returns false. */
bool cli_add_network(struct cli_networks *networks, const char *text);

/* Reads a rules file, or without a path makes rules from limits, and checks them as the server
 * would. NULL on failure. */
struct ruleset *cli_load_rules(const char *path, const struct limit_list *limits,
                               penstock_error *error);

/* Adds the rules that match a request to an evaluation that has begun. `client` may be NULL. */
void cli_add_request(struct evaluation *evaluation, const struct ruleset *ruleset,
                     const penstock_request *request, struct text body, struct address *client);

/* Headers or variables that are given as options. */
struct named_options {
    struct named_values list;
    penstock_header items[256];
};

/* Adds `optarg`, which is a name, the separator and a value, as in `form`. Reports a mistake. */
bool cli_add_named_option(struct named_options *options, char separator, const char *form);

/* ---- The subcommands ------------------------------------------------------------------------- */

/* `penstock check`: validates a rules file, and prints it in plain words. */

int check_main(int argc, char **argv);

int events_main(int argc, char **argv);

int backup_main(int argc, char **argv);
int restore_main(int argc, char **argv);

int usage_main(int argc, char **argv);

int explain_main(int argc, char **argv);

/* top, bans, grants, status, unban, ban, reset and grant */
int oncall_main(int argc, char **argv);

int pace_main(int argc, char **argv);

int replay_main(int argc, char **argv);

int serve_main(int argc, char **argv);

int take_main(int argc, char **argv);
int peek_main(int argc, char **argv);

int wait_main(int argc, char **argv);

/* Runs each on a new memory store, and prints the failures and a summary. The ruleset's limiters
 * must be closed. Returns the exit status. */
int run_tests(struct ruleset *ruleset);

/* ---- Finding a store ------------------------------------------------------------------------- */

/* Adds the URL of the file in which a LIMIT counts, and creates its folder. It prints why it has
 * failed. */
bool cli_add_scripts_store(struct buffer *url);

enum store_purpose {
    STORE_TO_READ,
    STORE_TO_CHANGE, /* by hand */
    STORE_TO_COUNT,  /* as a server does; only this creates a default store, or converts a file */
};

struct store_request {
    const char *rules_path;
    const char *url; /* of --store, or NULL */
    enum store_use use;
    enum store_purpose purpose;
    bool may_precede_use;  /* a state file that the user has named is created if it is missing */
    uint64_t secret[2];    /* as in penstock_store_options */
    bool reads_bills;      /* it fails if a default store and its fallback each have a part */
    bool may_be_missing;   /* nothing is printed if the store does not exist */
    bool uses_local_table; /* see cli_store_open */
};

/* With `uses_local_table`, a Redis store shares the local table of this machine's servers if they
 * have one. They can then put back what the command has counted. */
penstock_store *cli_store_open(const char *url, struct store_options options, bool uses_local_table,
                               penstock_error *error);

/* Opens it, wherever a default store is. It prints why it has failed. */
penstock_store *cli_open_rules_store(const struct ruleset *ruleset,
                                     const struct store_request *request);

/* Opens all the limiters of rules on that store, and returns it. It prints why it has failed. */
penstock_store *cli_open_rules(struct ruleset *ruleset, const struct store_request *request);

#endif
