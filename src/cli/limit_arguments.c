#include "cli/limit_command.h"

#include "base/error.h"
#include "base/numbers.h"
#include "cli/cli.h"
#include "rules/config/config.h"

static const char common_help[] =
    "\n"
    "WHAT is (LIMIT [--name NAME] | --rules RULES.yaml --rule NAME)\n"
    "        [--key KEY... | --ip ADDRESS] [--var NAME=TEXT]... [--plan NAME] [--store STORE]\n"
    "\n"
    "  --name NAME    what the count is kept under (default: the limit's canonical text)\n"
    "  --rules FILE   with --rule: use that rule's limits, keys and store, as its server does\n"
    "  --key KEY      whose count it is; repeat it for a key of several parts\n"
    "  --ip ADDRESS   in place of --key: a client that a server counts by its address\n"
    "  --var NAME=TEXT  with --rule: what the host supplies as var:NAME; repeat it for more\n"
    "  --plan NAME    with --rule: use this plan, whichever the key has\n"
    "  --store STORE  (default: a file in $XDG_STATE_HOME/penstock, or ~/.local/state/penstock)\n"
    "  --cost N       (default: 1, or the rule's)\n";

static bool read_duration_option(const char *option, int64_t *ns)
{
    penstock_error error;
    return penstock_duration_parse(optarg, ns, &error) == PENSTOCK_OK ||
           cli_reject("%s: %s", option, error.message);
}

static bool read_option(struct limit_arguments *arguments, int option)
{
    switch (option) {
    case 'n':
        arguments->name = optarg;
        return true;
    case 'R':
        arguments->rules_path = optarg;
        return true;
    case 'r':
        arguments->rule = optarg;
        return true;
    case 's':
        arguments->store = optarg;
        return true;
    case 'i':
        arguments->ip = optarg;
        return true;
    case 'p':
        arguments->plan = optarg;
        return true;
    case 'v':
        return cli_add_named_option(&arguments->variables, '=', "plan=pro");
    case 'k':
        if (arguments->key_count == KEY_PARTS_MAX || !*optarg)
            return cli_reject("a key has up to %d parts, and none may be empty", KEY_PARTS_MAX);
        arguments->keys[arguments->key_count++] = text_of(optarg);
        return true;
    case 'c':
        arguments->has_cost = true;
        return text_to_u64_rounded_up(text_of(optarg), &arguments->cost) ||
               cli_reject("--cost is %s; use a number, 0 or more", pk_quote(optarg).text);
    case 'f':
        return read_duration_option("--for", &arguments->ban_ns);
    case 'y':
        arguments->has_agreed = true;
        return true;
    case 't':
        arguments->timeout_ns = 0;
        return !strcmp(optarg, "0") || !strcmp(optarg, "0s") ||
               read_duration_option("--timeout", &arguments->timeout_ns);
    default:
        return false;
    }
}

static bool are_valid(const struct limit_arguments *arguments, int operand_count,
                      const char *command, unsigned extra_options)
{
    if (operand_count > 1)
        return cli_reject("%s takes one limit; put quotes round it%s", command,
                          extra_options & OPTION_TIMEOUT ? ", and -- before a command" : "");
    if (arguments->limit ? arguments->rules_path || arguments->rule
                         : !arguments->rules_path || !arguments->rule || arguments->name)
        return cli_reject("%s needs either a limit, or --rules and --rule; see penstock %s --help",
                          command, command);
    if (arguments->limit && (arguments->plan || arguments->variables.list.count))
        return cli_reject("--plan and --var go with --rules and --rule");
    if (arguments->ip && arguments->key_count)
        return cli_reject("give --key or --ip, not both");
    if (extra_options & OPTION_FOR && !arguments->ban_ns)
        return cli_reject("%s needs --for, as in --for 15min", command);
    if (extra_options & OPTION_FOR && arguments->store && store_is_private(arguments->store))
        return cli_reject(
            "a ban in memory: would end with this command; use a store such as file:PATH");
    return true;
}

bool limit_arguments_read(struct limit_arguments *arguments, int argc, char **argv,
                          const char *usage, unsigned extra_options, int *exit_status)
{
    struct option options[13] = {
        {"name", required_argument, NULL, 'n'},  {"rules", required_argument, NULL, 'R'},
        {"rule", required_argument, NULL, 'r'},  {"key", required_argument, NULL, 'k'},
        {"store", required_argument, NULL, 's'}, {"cost", required_argument, NULL, 'c'},
        {"ip", required_argument, NULL, 'i'},    {"help", no_argument, NULL, 'h'},
        {"plan", required_argument, NULL, 'p'},  {"var", required_argument, NULL, 'v'},
    };
    struct option *extra = &options[COUNT_OF(options) - 3];
    if (extra_options & OPTION_FOR) {
        extra[0] = (struct option){"for", required_argument, NULL, 'f'};
        extra[1] = (struct option){"yes", no_argument, NULL, 'y'};
    } else if (extra_options & OPTION_TIMEOUT) {
        extra[0] = (struct option){"timeout", required_argument, NULL, 't'};
    }
    *arguments = (struct limit_arguments){.timeout_ns = PENSTOCK_FOREVER};
    *exit_status = EXIT_ERROR;
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        if (option == 'h') {
            cli_help(usage);
            *exit_status = cli_help(common_help);
            return false;
        }
        if (!read_option(arguments, option))
            return false;
    }
    arguments->limit = optind < argc ? argv[optind] : NULL;
    return are_valid(arguments, argc - optind, argv[0], extra_options);
}
