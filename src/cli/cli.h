/* The subcommands, and what they share. Each takes its own name as argv[0]. */
#ifndef PENSTOCK_CLI_CLI_H
#define PENSTOCK_CLI_CLI_H

#include <getopt.h>
#include <penstock.h>
#include <stdio.h>

#include "rules/address.h"
#include "rules/limit_list.h"

enum {
    EXIT_DONE = 0,
    EXIT_REFUSED = 1,
    EXIT_ERROR = 2,
};

int serve_main(int argc, char **argv);
int check_main(int argc, char **argv);
int replay_main(int argc, char **argv);
int take_main(int argc, char **argv);
int peek_main(int argc, char **argv);
int ban_main(int argc, char **argv);
int reset_main(int argc, char **argv);
int wait_main(int argc, char **argv);
int pace_main(int argc, char **argv);

/* Prints the text, and returns EXIT_DONE. */
int cli_help(const char *help);

/* Prints "penstock: " and a line to standard error, and returns EXIT_ERROR. */
__attribute__((format(printf, 1, 2))) int cli_fail(const char *format, ...);

/* The `val` of the next option, -1 after the last, or '?' once a wrong one has been reported.
 * 'h' is --help, which every subcommand lists. */
int cli_next_option(int argc, char **argv, const struct option *options);

/* False once a wrong limit has been reported. */
bool cli_add_limit(struct limit_list *limits, const char *text);

/* The values of a repeated --trust. */
struct cli_networks {
    struct network networks[256];
    size_t count;
};

bool cli_add_network(struct cli_networks *networks, const char *text);

/* Reads a rules file, or without a path makes rules from limits, and checks them as the server
 * would. NULL on failure. */
struct ruleset *cli_load_rules(const char *path, const struct limit_list *limits,
                               penstock_error *error);

#endif
