#include "cli/cli.h"

#include <stdio.h>

#include "rules/config/config.h"
#include "rules/engine/engine.h"
#include "rules/ruleset.h"
#include "server/settings.h"

static const char help[] =
    "Usage: penstock check [--strict] [RULES.yaml] [--envoy-config PATH]\n"
    "Validate a rules file, warn of likely mistakes, print each rule in plain words,\n"
    "and run the file's tests. It exits 1 if a test fails, and touches no store.\n"
    "\n"
    "  --strict             exit 1 if there is a warning, too\n"
    "  --envoy-config PATH  validate a file of envoyproxy/ratelimit, or a folder of them\n";

static void print_warning(void *count, const char *line)
{
    ++*(size_t *)count;
    cli_fail("%s", line);
}

static bool limits_fit_in_store(struct ruleset *ruleset, penstock_error *error)
{
    penstock_store *store = store_open_scratch(ruleset->store, error);
    bool fit = store && ruleset_open(ruleset, (penstock_options){.store = store}, error);
    ruleset_close(ruleset);
    penstock_store_close(store);
    return fit;
}

int check_main(int argc, char **argv)
{
    static const struct option options[] = {{"strict", no_argument, NULL, 's'},
                                            {"envoy-config", required_argument, NULL, 'e'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool is_strict = false;
    struct server_overrides overrides = {0};
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        if (option != 's' && option != 'e')
            return option == 'h' ? cli_help(help) : EXIT_ERROR;
        is_strict |= option == 's';
        overrides.envoy_path = option == 'e' ? optarg : overrides.envoy_path;
    }
    if (argc - optind > 1 || (argc == optind && !overrides.envoy_path))
        return cli_fail("check needs one rules file, or --envoy-config");

    penstock_error error;
    struct ruleset_extension extension = server_extension(&overrides);
    struct ruleset *ruleset =
        ruleset_load(&(struct load_options){argv[optind], .extension = &extension}, &error);
    if (!ruleset || !limits_fit_in_store(ruleset, &error)) {
        ruleset_free(ruleset);
        return cli_fail("%s", error.message);
    }
    ruleset_describe(ruleset, stdout);
    fflush(stdout);
    size_t warnings = 0;
    ruleset_warn(ruleset, print_warning, &warnings);
    int status = run_tests(ruleset);
    ruleset_free(ruleset);
    return status == EXIT_DONE && is_strict && warnings ? EXIT_REFUSED : status;
}
