#include <stdlib.h>

#include "cli/cli.h"
#include "replay/summary.h"

static const char help[] =
    "Usage: penstock replay --limit LIMIT... [--decisions | --json] FILE...\n"
    "Show what limits would have done to the clients of access logs or traces.\n"
    "\n"
    "  --limit LIMIT  a limit for each client; several apply together\n"
    "  --decisions    print time, key, cost, verdict, remaining and retry-after for each request\n"
    "  --json         print the summary as JSON\n"
    "  --store STORE  decide in this store, such as memory:?size=1MiB\n"
    "\n"
    "A FILE is an access log in the common or combined format, or a trace with\n"
    "SECONDS KEY [COST] on each line. - is standard input.\n";

static int replay(struct traffic *traffic, char **paths, const struct run_options *options,
                  bool json)
{
    penstock_error error;
    struct outcome outcome;
    for (; *paths; paths++)
        if (!traffic_read(traffic, *paths, &error))
            return cli_fail("%s", error.message);
    if (!traffic->count)
        return cli_fail("no line of the input is a request; replay reads common and combined "
                        "access logs, and traces of SECONDS KEY [COST]");
    if (!traffic_sort(traffic, &error) || !run_traffic(traffic, options, &outcome, &error))
        return cli_fail("%s", error.message);

    int status = EXIT_DONE;
    if (outcome.inexact)
        cli_fail("the store ran out of room, so some decisions may differ from the limit's");
    if (json && !summary_print_json(stdout, traffic, options, &outcome))
        status = cli_fail("%s", penstock_status_text(PENSTOCK_NO_MEMORY));
    else if (!json && !options->decisions)
        summary_print(stdout, traffic, options, &outcome);
    free(outcome.clients);
    return status;
}

int replay_main(int argc, char **argv)
{
    static const struct option flags[] = {
        {"limit", required_argument, NULL, 'l'}, {"store", required_argument, NULL, 's'},
        {"decisions", no_argument, NULL, 'd'},   {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},        {0},
    };
    struct cli_limits limits = {0};
    struct run_options options = {.limits = limits.limits};
    bool json = false;
    for (int flag; (flag = cli_next_option(argc, argv, flags)) != -1;) {
        if (flag == '?' || (flag == 'l' && !cli_add_limit(&limits, optarg)))
            return EXIT_ERROR;
        if (flag == 'h')
            return cli_help(help);
        if (flag == 's')
            options.store = optarg;
        if (flag == 'd')
            options.decisions = stdout;
        json = json || flag == 'j';
    }
    options.limit_count = limits.count;
    if (!limits.count)
        return cli_fail("replay needs a limit, as in --limit 100/min");
    if (json && options.decisions)
        return cli_fail("--decisions and --json do not go together; keep one");
    if (optind == argc)
        return cli_fail("replay needs a file, or - for standard input");

    struct traffic traffic = {0};
    int status = replay(&traffic, argv + optind, &options, json);
    traffic_free(&traffic);
    return status;
}
