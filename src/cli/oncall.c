/* Each command turns its options into its route's request, and has that answered by a server or,
 * with the same code, by itself. */
#include "cli/cli.h"

#include <penstock-redis.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/limit_command.h"
#include "cli/oncall.h"
#include "rules/config/config.h"
#include "server/settings.h"
#include "json/fields.h"

static const char where_help[] =
    "\n"
    "WHERE is one of:\n"
    "  --rules FILE       the rules of servers, nginx or apps that share a state file or Redis\n"
    "                     (with --store STORE, if they override the file's)\n"
    "  --app NAME         an app that has no rules file, and only limits beside its routes\n"
    "  --api ADDR         a running server's API; its token is read from PENSTOCK_API_TOKEN\n"
    "\n"
    "  --json             print one JSON object\n";

static const char who_help[] =
    "\n"
    "WHO is one of these, and covers every rule that it can be a key of:\n"
    "  --ip ADDRESS       an address, or a network that a rule counts by\n"
    "  --key KEY          a rule's key, or a customer's id; repeat it for a key of several parts\n"
    "  --fingerprint HEX  as top, bans and the log show it\n"
    "\n"
    "  --rule NAME        cover only this rule\n"
    "  --var NAME=TEXT    what the client's requests have as var:NAME; repeat it for more\n";

static const struct command {
    const char *name;
    unsigned options; /* besides WHERE */
    const char *usage;
} commands[] = {
    [ONCALL_TOP] = {"top", 1 << OPTION_RULE | 1 << OPTION_SHADOW,
                    "Usage: penstock top WHERE [--rule NAME] [--shadow]\n"
                    "Show who was refused most in the last five minutes. With --shadow, show whom "
                    "shadow\nrules would have refused. On a terminal it refreshes until Ctrl-C.\n"},
    [ONCALL_BANS] = {"bans", 0,
                     "Usage: penstock bans WHERE\n"
                     "List who is banned, by which rule, and for how much longer.\n"},
    [ONCALL_GRANTS] = {"grants", 0,
                       "Usage: penstock grants WHERE\n"
                       "List the grants that are running, and what was last done by hand.\n"},
    [ONCALL_STATUS] =
        {"status", WHO | 1 << OPTION_PLAN,
         "Usage: penstock status WHERE WHO [--plan NAME]\n"
         "Show what a client has left under each rule. It spends nothing. If each request\n"
         "names its plan, every plan is shown, unless --var or --plan says which.\n"},
    [ONCALL_UNBAN] =
        {"unban", WHO,
         "Usage: penstock unban WHERE WHO\n"
         "Lift a client's bans and forget their past ones, but keep what they have used.\n"},
    [ONCALL_BAN] =
        {"ban", WHO | 1 << OPTION_FOR | 1 << OPTION_YES,
         "Usage: penstock ban WHAT --for DURATION [--yes]\n"
         "       penstock ban WHERE WHO --for DURATION [--yes]    (see penstock unban --help)\n"
         "Refuse a key for a time. With --yes, do not ask about a key that many clients share.\n"},
    [ONCALL_RESET] =
        {"reset", WHO,
         "Usage: penstock reset WHAT\n"
         "       penstock reset WHERE WHO    (see penstock unban --help)\n"
         "       penstock reset --all (--rules FILE | --store URL) [--yes]\n"
         "Forget what a key has used, and its ban. With --all, forget every count, ban and\n"
         "grant. On a terminal that asks first, unless it has --yes.\n"},
    [ONCALL_GRANT] = {"grant", WHO | 1 << OPTION_PLAN | 1 << OPTION_FOR | 1 << OPTION_REVOKE,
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
    const char *app_name;
};

static bool open_store(struct session *session)
{
    penstock_error error;
    enum oncall_command command = session->command;
    session->extension = server_extension(&session->overrides);
    session->rules = rules_new(&(struct load_options){.path = session->rules_path,
                                                      .app_name = session->app_name,
                                                      .extension = &session->extension},
                               &(penstock_rules_options){.store = session->store}, &error);
    if (!session->rules)
        return cli_reject("%s", error.message);
    session->rules_path = session->rules_path ? session->rules_path : session->app_name;
    if (store_is_private(penstock_rules_store_url(session->rules)))
        return cli_reject("the store of %s is memory:, which no command can reach; use --api, "
                          "or give it a store such as file:PATH",
                          pk_quote(session->rules_path).text);
    struct store_request request = {
        session->rules_path, session->store, STORE_FOR_OPERATOR,
        oncall_only_lists(command) || command == ONCALL_STATUS ? STORE_TO_READ : STORE_TO_CHANGE,
        .may_precede_use = command == ONCALL_GRANT || command == ONCALL_BAN};
    struct version_reference reference = rules_acquire(session->rules, NULL);
    penstock_store *store = cli_open_rules_store(reference.version->ruleset, &request);
    rules_release(session->rules, reference, NULL);
    if (!store)
        return false;
    bool is_open = penstock_rules_open(session->rules, store, &error) == PENSTOCK_OK &&
                   oncall_open(&session->oncall, session->rules, &error);
    penstock_store_close(store);
    return is_open || cli_reject("%s", error.message);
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

static bool can_ask(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

static bool user_agrees(const char *question)
{
    char line[64];
    fprintf(stderr, "%s [y/N] ", question);
    struct text answer = text_of(fgets(line, sizeof line, stdin) ? line : "");
    answer = text_trim(text_cut(&answer, '\n'));
    return text_equal_nocase(answer, TEXT("y")) || text_equal_nocase(answer, TEXT("yes"));
}

/* Says whom a ban under the rule shuts out: that many customers, or for 0 all clients. At a
 * terminal it asks whether to go on, and returns the answer. A script only gets a warning. */
static bool confirm_shared_ban(const char *rule, size_t customers)
{
    char whom[48] = "clients";
    if (customers)
        snprintf(whom, sizeof whom, "%zu customers", customers);
    cli_fail("warning: under rule %s, this shuts out all %s that share the key",
             pk_quote(rule).text, whom);
    return !can_ask() || user_agrees("Ban them all?") || cli_reject("nobody was banned");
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
    if (!session->api && !open_store(session))
        return EXIT_ERROR;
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

/* Bans or resets the one key that WHAT names. It is for scripts, and so prints no table. */
static int change_one_key(const struct limit_command *command)
{
    const struct arguments *arguments = command->arguments;
    const struct matched_rule *matched = command->evaluation.matched_rules.items;
    const char *const *given = arguments->given;
    bool bans = command->evaluation.operation == PENSTOCK_BAN;
    bool lacks_customer = arguments->key_count &&
                          key_lacks_customer(command->ruleset, matched->rule, arguments->keys);
    struct subject subject =
        subject_of(command->ruleset, matched->rule, matched_key(&command->evaluation, matched));
    subject.plan = matched->usual_plan;
    subject.is_protected = matched->is_protected;
    subject.billing_day = matched->billing_day;
    subject.own_limit = matched->own_limit;
    subject.has_unknown_plan = matched->plan_is_guessed;
    subject.is_spared = bans && lacks_customer; /* One who has left the file can still be reset. */
    if (bans && !lacks_customer && !arguments->operand && subject.sharing.is_shared &&
        !given[OPTION_YES] && !confirm_shared_ban(matched->rule->name, subject.sharing.customers))
        return EXIT_ERROR;
    penstock_error error, warning = {0};
    struct change change = {bans ? ACTION_BAN : ACTION_RESET,
                            matched->ban_ns,
                            &command->grants,
                            .names_clients = !arguments->operand && command->ruleset->name_clients,
                            .is_private =
                                arguments->operand && !(given[OPTION_NAME] && given[OPTION_STORE]),
                            .warning = &warning};
    if (!oncall_change(&change, &subject, 1, &error))
        return cli_fail("%s", error.message);
    if (lacks_customer && !subject.has_changed)
        return cli_fail("no such customer: that is not in the customers file");
    if (warning.status)
        cli_fail("warning: %s", warning.message);
    if (!bans)
        puts(subject.has_changed ? "reset" : "nothing to reset");
    return EXIT_DONE;
}

static int run(enum oncall_command command, const struct arguments *arguments)
{
    const char *const *given = arguments->given;
    if (!arguments_have_only(arguments, WHERE | commands[command].options))
        return EXIT_ERROR;
    if (arguments->operand_count ||
        !!given[OPTION_API] + !!given[OPTION_RULES] + !!given[OPTION_APP] != 1 ||
        (given[OPTION_API] && given[OPTION_STORE]))
        return cli_fail(
            "%s needs one of --rules, --app and --api, and no other words; see penstock %s --help",
            arguments->command, arguments->command);
    struct session session = {command,
                              given[OPTION_RULES],
                              given[OPTION_API],
                              given[OPTION_STORE],
                              given[OPTION_JSON],
                              given[OPTION_YES],
                              .request = json_object(),
                              .app_name = given[OPTION_APP]};
    int status = arguments_fill_request(arguments, session.request) ? answer_and_print(&session)
                                                                    : EXIT_ERROR;
    oncall_close(&session.oncall);
    penstock_rules_close(session.rules);
    json_decref(session.request);
    return status;
}

/* A state file may serve other rules too, so only the counts of these rules go. */
static bool clear_rules(penstock_rules *rules, penstock_error *error)
{
    routes_catch_up(rules);
    return penstock_rules_clear(rules, error) == PENSTOCK_OK &&
           grants_revoke_all(penstock_rules_store(rules), error) &&
           penstock_store_sync(penstock_rules_store(rules), error) == PENSTOCK_OK;
}

static bool clear_redis(penstock_store *store, penstock_error *error)
{
    penstock_status status = penstock_redis_clear(store);
    if (status != PENSTOCK_OK)
        store_describe_failure(store, status, error);
    return status == PENSTOCK_OK;
}

static int reset_all(const struct arguments *arguments)
{
    const char *const *given = arguments->given;
    if (!arguments_have_only(arguments, 1 << OPTION_ALL | 1 << OPTION_RULES | 1 << OPTION_APP |
                                            1 << OPTION_STORE | 1 << OPTION_YES))
        return EXIT_ERROR;
    if (arguments->operand_count ||
        (!given[OPTION_RULES] && !given[OPTION_APP] &&
         !(given[OPTION_STORE] && penstock_redis_has_scheme(given[OPTION_STORE]))))
        return cli_fail(
            "reset --all needs --rules FILE, or --store with a Redis URL, and no other words");
    if (!given[OPTION_YES] && can_ask() && !user_agrees("Forget every count, ban and grant?"))
        return cli_fail("nothing was reset");
    struct session session = {ONCALL_RESET, given[OPTION_RULES], .store = given[OPTION_STORE],
                              .app_name = given[OPTION_APP]};
    penstock_store *store = NULL;
    penstock_error error = {0};
    if (!session.rules_path && !session.app_name)
        store =
            store_open(session.store, (struct store_options){.use = STORE_FOR_OPERATOR}, &error);
    else if (open_store(&session))
        store = penstock_store_retain(penstock_rules_store(session.rules));
    bool ok = store && (penstock_store_is_remote(store) ? clear_redis(store, &error)
                                                        : clear_rules(session.rules, &error));
    penstock_store_close(store);
    oncall_close(&session.oncall);
    penstock_rules_close(session.rules);
    if (!ok)
        return error.status ? cli_fail("%s", error.message) : EXIT_ERROR;
    puts("reset");
    return EXIT_DONE;
}

/* A limit beside a route may have a name of its own, and is then a rule that the file lacks. A pipe
 * can be read only once. */
static bool may_name_route(const char *const *given)
{
    const char *name = given[OPTION_RULE], *path = given[OPTION_RULES];
    struct stat file;
    if (!name || strchr(name, '/'))
        return name;
    if (!path || stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return false;
    struct ruleset *ruleset = cli_load_rules(path, NULL, NULL);
    bool is_lacking = ruleset && !ruleset_find(ruleset, text_of(name));
    ruleset_free(ruleset);
    return is_lacking;
}

/* Whether the arguments are WHAT, and not WHERE and WHO. Those that are both count as WHAT,
 * unless they name a route's rule, which only the store knows. */
static bool name_one_key(const char *const *given)
{
    return !given[OPTION_API] && !given[OPTION_APP] && !given[OPTION_FINGERPRINT] &&
           !given[OPTION_JSON] && (given[OPTION_RULE] || !given[OPTION_RULES]) &&
           !may_name_route(given);
}

int oncall_main(int argc, char **argv)
{
    struct arguments arguments;
    enum oncall_command command = ONCALL_TOP;
    while (strcmp(commands[command].name, argv[0]) != 0)
        command++;
    if (!arguments_read(&arguments, argc, argv))
        return EXIT_ERROR;
    if (command == ONCALL_RESET && arguments.given[OPTION_ALL] && !arguments.wants_help)
        return reset_all(&arguments);
    if ((command == ONCALL_BAN || command == ONCALL_RESET) &&
        (arguments.wants_help || name_one_key(arguments.given)))
        return limit_command_run(&arguments, commands[command].usage,
                                 command == ONCALL_BAN ? PENSTOCK_BAN : PENSTOCK_RESET,
                                 commands[command].options, change_one_key);
    if (!arguments.wants_help)
        return run(command, &arguments);
    cli_help(commands[command].usage);
    cli_help(where_help);
    return cli_help(oncall_only_lists(command) ? "" : who_help);
}
