/* The command line that take, peek, ban, reset, wait and pace share. */
#ifndef PENSTOCK_CLI_LIMIT_ARGUMENTS_H
#define PENSTOCK_CLI_LIMIT_ARGUMENTS_H

#include "cli/cli.h"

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

#endif
