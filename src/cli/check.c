#include "cli/check.h"

#include <stdio.h>

#include "cli/cli.h"
#include "rules/describe.h"
#include "rules/limiters.h"
#include "rules/ruleset.h"
#include "rules/stores.h"
#include "rules/warn.h"

static const char help[] = "Usage: penstock check RULES.yaml\n"
                           "Validate a rules file, warn of likely mistakes, and print each rule in "
                           "plain words.\n";

static void print_warning(void *stream, const char *line)
{
    fprintf(stream, "penstock: %s\n", line);
}

static bool limits_fit_in_store(struct ruleset *ruleset, penstock_error *error)
{
    penstock_store *store = store_open_scratch(ruleset->store, error);
    bool fit = store && ruleset_open(ruleset, (penstock_options){.store = store}, error);
    penstock_store_close(store);
    return fit;
}

int check_main(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = cli_next_option(argc, argv, options);
    if (option != -1)
        return option == 'h' ? cli_help(help) : EXIT_ERROR;
    if (argc - optind != 1)
        return cli_fail("check needs one rules file");
    penstock_error error;
    struct ruleset *ruleset = cli_load_rules(argv[optind], NULL, &error);
    if (!ruleset || !limits_fit_in_store(ruleset, &error)) {
        ruleset_free(ruleset);
        return cli_fail("%s", error.message);
    }
    ruleset_describe(ruleset, stdout);
    fflush(stdout);
    ruleset_warn(ruleset, print_warning, stderr);
    ruleset_free(ruleset);
    return EXIT_DONE;
}
