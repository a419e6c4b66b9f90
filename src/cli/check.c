#include "cli/cli.h"
#include "rules/rules.h"

static const char help[] = "Usage: penstock check RULES.yaml\n"
                           "Validate a rules file, warn of likely mistakes, and print each rule in "
                           "plain words.\n";

static void print_warning(const char *line)
{
    fprintf(stderr, "penstock: %s\n", line);
}

int check_main(int argc, char **argv)
{
    static const struct option flags[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int flag = cli_next_option(argc, argv, flags);
    if (flag != -1)
        return flag == 'h' ? cli_help(help) : EXIT_ERROR;
    if (argc - optind != 1)
        return cli_fail("check needs one rules file");
    penstock_error error;
    struct rules *rules = rules_load(argv[optind], &error);
    if (!rules)
        return cli_fail("%s", error.message);
    rules_describe(rules, stdout);
    fflush(stdout);
    rules_warn(rules, print_warning);
    rules_free(rules);
    return EXIT_DONE;
}
