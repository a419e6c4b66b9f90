/* Each command turns its options into its route's request, and has that answered by a server or,
 * with the same code, by itself. */
#include "cli/cli.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/oncall.h"
#include "cli/shared_ban.h"
#include "rules/config/config.h"
#include "server/settings.h"
#include "json/fields.h"

static const char where_help[] =
    "\n"
    "WHERE is one of:\n"
    "  --rules FILE       the rules of servers, nginx or apps that share a state file or Redis\n"
    "                     (with --store STORE, if they override the file's)\n"
    "  --api ADDR         a running server's API; its token is read from PENSTOCK_API_TOKEN\n"
    "\n"
    "  --json             print one JSON object\n";

static const char who_help[] =
    "\n"
    "WHO is one of these, and covers every rule that it can be a key of:\n"
    "  --ip ADDRESS\n"
    "  --key KEY          a rule's key, or a customer's id; repeat it for a key of several parts\n"
    "  --fingerprint HEX  as top, bans and the log show it\n"
    "\n"
    "  --rule NAME        cover only this rule\n"
    "  --var NAME=TEXT    what the client's requests have as var:NAME; repeat it for more\n";

static const struct option options[] = {
    {"rules", required_argument, NULL, 'R'},
    {"api", required_argument, NULL, 'a'},
    {"store", required_argument, NULL, 's'},
    {"json", no_argument, NULL, 'j'},
    {"rule", required_argument, NULL, 'r'},
    {"shadow", no_argument, NULL, 'S'},
    {"ip", required_argument, NULL, 'i'},
    {"key", required_argument, NULL, 'k'},
    {"fingerprint", required_argument, NULL, 'F'},
    {"plan", required_argument, NULL, 'p'},
    {"var", required_argument, NULL, 'V'},
    {"for", required_argument, NULL, 'f'},
    {"revoke", no_argument, NULL, 'v'},
    {"yes", no_argument, NULL, 'y'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static const struct command {
    const char *name;
    const char *members; /* the options that become members of its request */
    const char *usage;
} commands[] = {
    [ONCALL_TOP] = {"top", "rS",
                    "Usage: penstock top WHERE [--rule NAME] [--shadow]\n"
                    "Show who was refused most in the last five minutes. With --shadow, show whom "
                    "shadow\nrules would have refused. On a terminal it refreshes until Ctrl-C.\n"},
    [ONCALL_BANS] = {"bans", "",
                     "Usage: penstock bans WHERE\n"
                     "List who is banned, by which rule, and for how much longer.\n"},
    [ONCALL_GRANTS] = {"grants", "",
                       "Usage: penstock grants WHERE\n"
                       "List the grants that are running, and what was last done by hand.\n"},
    [ONCALL_STATUS] =
        {"status", "rikFVp",
         "Usage: penstock status WHERE WHO [--plan NAME]\n"
         "Show what a client has left under each rule. It spends nothing. If each request\n"
         "names its plan, every plan is shown, unless --var or --plan says which.\n"},
    [ONCALL_UNBAN] = {"unban", "rikFV",
                      "Usage: penstock unban WHERE WHO\n"
                      "Lift a client's bans, and keep what they have used.\n"},
    [ONCALL_BAN] =
        {"ban", "rikFVf",
         "Usage: penstock ban WHERE WHO --for DURATION [--yes]\n"
         "Refuse a client for a time. With --yes, do not ask about a key that many share.\n"},
    [ONCALL_RESET] = {"reset", "rikFV",
                      "Usage: penstock reset WHERE WHO\n"
                      "Forget what a client has used, and their bans.\n"},
    [ONCALL_GRANT] = {"grant", "rikFVpfv",
                      "Usage: penstock grant WHERE WHO (--plan NAME --for DURATION | --revoke)\n"
                      "Give a client the limits of one of a rule's overrides for a time, or end "
                      "that early.\n"},
};

struct session {
    enum oncall_command command;
    const char *rules_path, *api, *store;
    bool prints_json, has_agreed;
    json_t *request;
    struct ruleset_extension extension;
    struct server_overrides overrides;
    penstock_rules *rules;
    struct oncall oncall;
};

static bool add_variable(struct session *session)
{
    struct named_options read = {0};
    if (!cli_add_named_option(&read, '=', "plan=pro"))
        return false;
    const penstock_header *variable = read.items;
    json_t *one = json_pack("{s{s%s%}}", "vars", variable->name.bytes, variable->name.size,
                            variable->value.bytes, variable->value.size);
    bool is_added = json_object_update_recursive(session->request, one) == 0;
    json_decref(one);
    return is_added || cli_reject("--var is not UTF-8");
}

static bool add_member(struct session *session, const struct option *option)
{
    const char *name = option->name, *command = commands[session->command].name;
    if (!strchr(commands[session->command].members, option->val))
        return cli_reject("--%s is not an option of %s; see penstock %s --help", name, command,
                          command);
    if (option->val == 'V')
        return add_variable(session);
    json_t *value = json_string(option->has_arg ? optarg : "true");
    json_t *earlier = json_object_get(session->request, name);
    if (!value)
        return cli_reject("--%s is not UTF-8; name the client by --fingerprint", name);
    if (option->val == 'k' && earlier)
        return json_array_append_new(earlier, value) == 0;
    if (json_object_set_new(session->request, name,
                            option->val == 'k' ? json_pack("[o]", value) : value) != 0)
        return cli_reject("out of memory");
    return !earlier || cli_reject("--%s is given twice", name);
}

static bool read_option(struct session *session, int letter)
{
    const struct option *option = options;
    while (option->name && option->val != letter)
        option++;
    if (letter == 'R')
        session->rules_path = optarg;
    else if (letter == 'a')
        session->api = optarg;
    else if (letter == 's')
        session->store = optarg;
    else if (letter == 'j')
        session->prints_json = true;
    else if (letter == 'y' && session->command == ONCALL_BAN)
        session->has_agreed = true;
    else
        return option->name && add_member(session, option);
    return true;
}

static bool open_store(struct session *session, penstock_error *error)
{
    session->extension = server_extension(&session->overrides);
    session->rules = rules_new(
        &(struct load_options){.path = session->rules_path, .extension = &session->extension},
        &(penstock_rules_options){.store = session->store}, error);
    const char *url = penstock_rules_store_url(session->rules);
    if (!url)
        return false;
    if (store_is_private(url))
        return pk_fail(error, PENSTOCK_INVALID,
                       "the store of %s is memory:, which no command can reach; use --api, "
                       "or give it a store such as file:PATH",
                       pk_quote(session->rules_path).text);
    if (store_is_missing_file(url) && session->command != ONCALL_GRANT &&
        session->command != ONCALL_BAN)
        return pk_fail(error, PENSTOCK_INVALID,
                       "the store %s does not exist, so nothing has used these rules yet",
                       pk_quote(url).text);
    penstock_store *store = store_open(url, STORE_FOR_OPERATOR, error);
    bool is_open = store && penstock_rules_open(session->rules, store, error) == PENSTOCK_OK;
    penstock_store_close(store);
    return is_open && oncall_open(&session->oncall, session->rules, error);
}

static json_t *ask(struct session *session, penstock_error *error)
{
    if (!session->api)
        return oncall_run(&session->oncall, session->command, session->request, error);
    return api_call(session->api, commands[session->command].name,
                    oncall_only_lists(session->command), session->request, error);
}

/* The first answer has come, so later failures are shown in place of the figures. */
static _Noreturn void keep_refreshing(struct session *session, json_t *answer)
{
    for (penstock_error error;; answer = ask(session, &error)) {
        struct winsize size = {0};
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        fputs("\033[H\033[J", stdout);
        if (answer)
            print_top(answer, size.ws_row ? size.ws_row : 24);
        else
            printf("No figures: %s\nTrying again each second.\n", error.message);
        json_decref(answer);
        fflush(stdout);
        sleep(1);
    }
}

static bool confirm_shared_bans(const json_t *answer)
{
    const json_t *rules = member(answer, "rules");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *row = json_array_get(rules, i), *shared = member(row, "shared");
        const char *rule = json_string_value(member(row, "rule"));
        if (rule && shared && json_is_true(member(row, "changed")) &&
            !confirm_shared_ban(rule, (size_t)json_integer_value(member(shared, "customers"))))
            return false;
    }
    return true;
}

/* A dry run tells which keys the ban would cover. */
static bool confirm_ban(struct session *session)
{
    penstock_error error;
    if (json_object_set_new(session->request, "dry_run", json_true()) != 0)
        return cli_reject("out of memory");
    json_t *answer = ask(session, &error);
    json_object_del(session->request, "dry_run");
    bool is_confirmed = answer ? confirm_shared_bans(answer) : cli_reject("%s", error.message);
    json_decref(answer);
    return is_confirmed;
}

static int answer_and_print(struct session *session)
{
    penstock_error error;
    if (!session->api && !open_store(session, &error))
        return cli_fail("%s", error.message);
    bool warns = session->command == ONCALL_BAN && !session->has_agreed;
    if (warns && can_ask() && !confirm_ban(session))
        return EXIT_ERROR;
    json_t *answer = ask(session, &error);
    if (!answer)
        return cli_fail("%s", error.message);
    if (warns && !can_ask())
        confirm_shared_bans(answer);
    if (session->command == ONCALL_TOP && !session->prints_json && isatty(STDOUT_FILENO))
        keep_refreshing(session, answer);
    if (session->prints_json) {
        json_dumpf(answer, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        putchar('\n');
    } else {
        print_answer(session->command, session->request, answer);
    }
    json_decref(answer);
    return EXIT_DONE;
}

static int read_and_run(struct session *session, int argc, char **argv)
{
    for (int letter; (letter = cli_next_option(argc, argv, options)) != -1;) {
        if (letter == 'h') {
            cli_help(commands[session->command].usage);
            cli_help(where_help);
            return cli_help(oncall_only_lists(session->command) ? "" : who_help);
        }
        if (!read_option(session, letter))
            return EXIT_ERROR;
    }
    if (optind < argc || !session->api == !session->rules_path || (session->api && session->store))
        return cli_fail(
            "%s needs either --rules or --api, and no other words; see penstock %s --help", argv[0],
            argv[0]);
    return answer_and_print(session);
}

static int run(enum oncall_command command, int argc, char **argv)
{
    struct session session = {command, .request = json_object()};
    int status = read_and_run(&session, argc, argv);
    oncall_close(&session.oncall);
    penstock_rules_close(session.rules);
    json_decref(session.request);
    return status;
}

int top_main(int argc, char **argv)
{
    return run(ONCALL_TOP, argc, argv);
}

int bans_main(int argc, char **argv)
{
    return run(ONCALL_BANS, argc, argv);
}

int grants_main(int argc, char **argv)
{
    return run(ONCALL_GRANTS, argc, argv);
}

int status_main(int argc, char **argv)
{
    return run(ONCALL_STATUS, argc, argv);
}

int unban_main(int argc, char **argv)
{
    return run(ONCALL_UNBAN, argc, argv);
}

int grant_main(int argc, char **argv)
{
    return run(ONCALL_GRANT, argc, argv);
}

static bool has_option(int argc, char **argv, const char *name)
{
    for (int i = 1; i < argc; i++) {
        struct text word = text_of(argv[i]);
        if (text_equal(text_cut(&word, '='), text_of(name)) && strcmp(argv[i - 1], "--key") != 0)
            return true;
    }
    return false;
}

bool has_operator_form(int argc, char **argv)
{
    return has_option(argc, argv, "--api") || has_option(argc, argv, "--fingerprint") ||
           has_option(argc, argv, "--json") ||
           (has_option(argc, argv, "--rules") && !has_option(argc, argv, "--rule"));
}

int ban_client_main(int argc, char **argv)
{
    return run(ONCALL_BAN, argc, argv);
}

int reset_client_main(int argc, char **argv)
{
    return run(ONCALL_RESET, argc, argv);
}
