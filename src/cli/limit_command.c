#include "cli/limit_command.h"

#include "base/error.h"
#include "base/numbers.h"

static const char what_help[] =
    "\n"
    "WHAT is (LIMIT [--name NAME] | --rules RULES.yaml --rule NAME)\n"
    "        [--key KEY... | --ip ADDRESS] [--var NAME=TEXT]... [--plan NAME] [--store STORE]\n"
    "\n"
    "  --name NAME    what the count is kept under (default: the limit's canonical text)\n"
    "  --rules FILE   with --rule: use that rule's limits, keys and store, as its server does\n"
    "  --app NAME     in place of --rules: an app that has only limits beside its routes\n"
    "  --key KEY      whose count it is; repeat it for a key of several parts\n"
    "  --ip ADDRESS   in place of --key: a client that a server counts by its address\n"
    "  --var NAME=TEXT  with --rule: what the host supplies as var:NAME; repeat it for more\n"
    "  --plan NAME    with --rule: use this plan, whichever the key has\n"
    "  --store STORE  (default: the rules' own, or for a LIMIT a file in ~/.local/state/penstock)\n"
    "  --cost N       (default: 1, or the rule's)\n";

static bool are_valid(const struct arguments *arguments, unsigned more_options)
{
    const char *const *given = arguments->given, *command = arguments->command;
    if (!arguments_have_only(arguments, WHAT | more_options))
        return false;
    if (arguments->operand_count > 1)
        return cli_reject("%s takes one limit; put quotes round it%s", command,
                          more_options & 1 << OPTION_TIMEOUT ? ", and -- before a command" : "");
    if (given[OPTION_RULES] && given[OPTION_APP])
        return cli_reject("give --rules or --app, not both");
    bool has_rules = given[OPTION_RULES] || given[OPTION_APP];
    if (arguments->operand ? has_rules || given[OPTION_RULE]
                           : !has_rules || !given[OPTION_RULE] || given[OPTION_NAME])
        return cli_reject("%s needs either a limit, or --rules and --rule; see penstock %s --help",
                          command, command);
    if (arguments->operand && (given[OPTION_PLAN] || given[OPTION_VAR]))
        return cli_reject("--plan and --var go with --rules and --rule");
    if (given[OPTION_IP] && given[OPTION_KEY])
        return cli_reject("give --key or --ip, not both");
    if (more_options & 1 << OPTION_FOR && !given[OPTION_FOR])
        return cli_reject("%s needs --for, as in --for 15min", command);
    if (given[OPTION_FOR] && given[OPTION_STORE] && store_is_private(given[OPTION_STORE]))
        return cli_reject(
            "a ban in memory: would end with this command; use a store such as file:PATH");
    return true;
}

static bool read_numbers(struct limit_command *command, penstock_rule_check *check)
{
    const struct arguments *arguments = command->arguments;
    const char *cost = arguments->given[OPTION_COST], *timeout = arguments->given[OPTION_TIMEOUT];
    bool tries_once = timeout && (!strcmp(timeout, "0") || !strcmp(timeout, "0s"));
    command->timeout_ns = tries_once ? 0 : PENSTOCK_FOREVER;
    check->has_cost = cost;
    if (cost && !text_to_u64_rounded_up(text_of(cost), &check->cost))
        return cli_reject("--cost is %s; use a number, 0 or more", pk_quote(cost).text);
    return arguments_duration(arguments, OPTION_FOR, &check->ban_ns) &&
           (tries_once || arguments_duration(arguments, OPTION_TIMEOUT, &command->timeout_ns));
}

static enum store_purpose purpose_of(penstock_operation operation)
{
    return operation == PENSTOCK_PEEK                                 ? STORE_TO_READ
           : operation == PENSTOCK_BAN || operation == PENSTOCK_RESET ? STORE_TO_CHANGE
                                                                      : STORE_TO_COUNT;
}

/* Whether a decision may change a quota's count or start a ban. */
static bool plan_may_last(const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        const penstock_limit *limit = &plan->limits[i].limit;
        if (limit->ban_ns ||
            (limit->algorithm == PENSTOCK_FIXED_WINDOW && limit->period_ns >= DAY_NS))
            return true;
    }
    return false;
}

/* `rule` is NULL for a route's, which is not known until the store is open. */
static bool uses_local_table(const struct limit_command *command, const struct rule *rule)
{
    bool may_last = !rule || rule_has_meter(rule);
    for (size_t i = 0; !may_last && i < rule->plan_count; i++)
        may_last = plan_may_last(&rule->plans[i]);
    return may_last && purpose_of(command->evaluation.operation) == STORE_TO_COUNT;
}

/* The limit becomes a rule that is keyed by `ip`, or by `caller` parts. */
static bool open_limit(struct limit_command *command, penstock_rule_check *check)
{
    const struct arguments *arguments = command->arguments;
    const char *name = arguments->given[OPTION_NAME], *url = arguments->given[OPTION_STORE];
    struct limit_list limits = {.count = 0};
    struct buffer default_url = {0};
    penstock_error error;
    if (!cli_add_limit(&limits, arguments->operand))
        return false;
    command->ruleset = cli_load_rules(NULL, &limits, &error);
    if (!command->ruleset)
        return cli_reject("%s", error.message);
    struct rule *rule = command->ruleset->rules;
    check->rule = text_to_public(text_of(rule->name));
    rule->name = name ? name : rule->name;
    rule->key_parts = check->address.bytes ? 1 : check->key_parts;
    for (size_t i = 0; i < check->key_parts; i++)
        rule->key[i].kind = SOURCE_CALLER;
    bool has_url = url || cli_add_scripts_store(&default_url);
    penstock_options options = {.name = name};
    if (has_url)
        options.store = cli_store_open(url ? url : buffer_string(&default_url),
                                       (struct store_options){.use = STORE_FOR_COMMAND},
                                       uses_local_table(command, rule), &error);
    if (options.store)
        rule->limiter = rule->plans->limits->limiter =
            penstock_open(arguments->operand, &options, &error);
    penstock_store_close(options.store);
    buffer_free(&default_url);
    return rule->limiter || (has_url && cli_reject("%s", error.message));
}

static bool names_customer_by_secret(const struct ruleset *ruleset, const struct rule *rule,
                                     const struct arguments *arguments)
{
    return arguments->key_count == 1 && rule->key[0].kind == SOURCE_CUSTOMER &&
           string_table_find(&ruleset->customers->texts, arguments->keys[0]) == NO_STRING &&
           customers_find(ruleset->customers, arguments->keys[0]) != NO_CUSTOMER;
}

static bool is_out_of_reach(const struct ruleset *ruleset, const char *url)
{
    return !url && !ruleset->default_store && store_is_private(ruleset->store);
}

/* Adds the rule that an app has written beside a route, and has listed in its store. */
static bool load_listed_route(struct limit_command *command, penstock_store *store,
                              penstock_error *error)
{
    penstock_topic *topic = penstock_topic_open(store, ROUTES_TOPIC, error);
    penstock_topic_result result;
    route_array routes = {0};
    if (topic && topic_read(topic, &result, error) && result.size)
        routes_read(&routes, topic_text(&result));
    size_t index = route_list_find(&routes, text_of(command->arguments->given[OPTION_RULE]));
    struct ruleset *ruleset = NULL;
    if (index < routes.count)
        ruleset = ruleset_load(&(struct load_options){.base = command->ruleset,
                                                      .routes = &routes.items[index],
                                                      .route_count = 1},
                               error);
    if (ruleset) {
        ruleset_free(command->ruleset);
        command->ruleset = ruleset;
    }
    route_list_free(&routes);
    penstock_topic_close(topic);
    return ruleset;
}

/* For a rule that the file lacks. That may be a typing mistake, so no store is created. */
static penstock_store *open_store_of_route(struct limit_command *command,
                                           struct store_request request)
{
    const struct ruleset *ruleset = command->ruleset;
    const char *name = command->arguments->given[OPTION_RULE];
    penstock_error error = {0};
    request.purpose = request.purpose == STORE_TO_COUNT ? STORE_TO_CHANGE : request.purpose;
    request.may_precede_use = false;
    request.may_be_missing = true;
    penstock_store *store =
        is_out_of_reach(ruleset, request.url) ? NULL : cli_open_rules_store(ruleset, &request);
    if (store && load_listed_route(command, store, &error))
        return store;
    penstock_store_close(store);
    if (error.status)
        cli_fail("%s has no rule %s, and an app's cannot be read from its store: %s", ruleset->path,
                 pk_quote(name).text, error.message);
    else
        cli_fail("%s has no rule %s%s", ruleset->path, pk_quote(name).text,
                 ruleset->is_of_app || strchr(name, '/')
                     ? "; a route's is known once the app has served that route"
                     : "");
    return NULL;
}

static penstock_store *open_store(struct limit_command *command)
{
    const char *const *given = command->arguments->given;
    const struct ruleset *ruleset = command->ruleset;
    struct store_request request = {
        given[OPTION_APP] ? given[OPTION_APP] : given[OPTION_RULES], given[OPTION_STORE],
        STORE_FOR_COMMAND, purpose_of(command->evaluation.operation), .may_precede_use = true};
    const struct rule *rule = ruleset_find(ruleset, text_of(given[OPTION_RULE]));
    request.uses_local_table = uses_local_table(command, rule);
    if (!rule)
        return open_store_of_route(command, request);
    if (!is_out_of_reach(ruleset, request.url))
        return cli_open_rules_store(ruleset, &request);
    cli_fail("the store of %s is the server's own memory, which no command can reach; "
             "give it a store such as file:PATH, or use the API",
             ruleset->path);
    return NULL;
}

/* Only the one rule is opened, so that a script's command stays quick. */
static bool open_rule(struct limit_command *command)
{
    const char *const *given = command->arguments->given;
    penstock_error error;
    command->ruleset =
        given[OPTION_APP]
            ? ruleset_load(&(struct load_options){.app_name = given[OPTION_APP]}, &error)
            : cli_load_rules(given[OPTION_RULES], NULL, &error);
    if (!command->ruleset)
        return cli_reject("%s", error.message);
    penstock_store *store = open_store(command);
    if (!store)
        return false;
    const struct ruleset *ruleset = command->ruleset;
    struct rule *rule = (struct rule *)ruleset_find(ruleset, text_of(given[OPTION_RULE]));
    if (names_customer_by_secret(ruleset, rule, command->arguments)) {
        penstock_store_close(store);
        return cli_reject("rule %s counts customers by a column of their file, so give that in "
                          "place of their key",
                          rule->name);
    }
    bool opened = rule_open(ruleset, rule, (penstock_options){.store = store}, &error);
    if (opened && rule->plan_count > 1 && rule->limiter &&
        !grants_fetch(&command->grants, store, NULL) &&
        penstock_store_health(store, NULL) != PENSTOCK_UNAVAILABLE)
        cli_fail("warning: the grants cannot be read, so none applies");
    penstock_store_close(store);
    return opened || cli_reject("%s", error.message);
}

static void warn_of_terms(const struct matched_rule *matched)
{
    struct buffer warning = {0};
    if (matched->unreadable) {
        describe_unreadable(matched->rule, matched->unreadable, &warning);
        cli_fail("warning: rule %s: %s", matched->rule->name, buffer_string(&warning));
    }
    if (matched->unknown_plan_size)
        cli_fail("warning: rule %s lacks the key's plan, so its own limit applies",
                 matched->rule->name);
    buffer_free(&warning);
}

static penstock_text text_or_none(const char *value)
{
    return (penstock_text){value, value ? strlen(value) : 0};
}

static bool open_checks(struct limit_command *command)
{
    const struct arguments *arguments = command->arguments;
    struct evaluation *evaluation = &command->evaluation;
    penstock_text parts[KEY_PARTS_MAX];
    for (size_t i = 0; i < arguments->key_count; i++)
        parts[i] = text_to_public(arguments->keys[i]);
    penstock_rule_check check = {text_or_none(arguments->given[OPTION_RULE]),
                                 parts,
                                 arguments->key_count,
                                 text_or_none(arguments->given[OPTION_IP]),
                                 text_or_none(arguments->given[OPTION_PLAN]),
                                 arguments->variables.items,
                                 .variable_count = arguments->variables.list.count};
    penstock_error error;
    if (!read_numbers(command, &check) ||
        !(arguments->operand ? open_limit(command, &check) : open_rule(command)))
        return false;
    if (check.has_cost) /* The rule may have a currency. */
        rule_cost_parse(ruleset_find(command->ruleset, text_from_public(check.rule)),
                        text_of(arguments->given[OPTION_COST]), &check.cost);
    if (!evaluation_add_check(evaluation, command->ruleset, &check, "--plan", &error))
        return cli_reject("%s", error.message);
    if (evaluation->forbidden)
        return cli_reject("%s", forbidden_text(evaluation->forbidden));
    const struct matched_rule *matched = evaluation->matched_rules.items;
    warn_of_terms(matched);
    matched_write_checks(evaluation, matched, evaluation->operation, command->checks);
    command->count = matched->limit_count;
    command->cap = matched->plan->has_cap ? &command->checks[command->count - 1] : NULL;
    return true;
}

/* No tick follows a command, so it sees to the disk itself. One that goes on, as `pace` does, syncs
 * only as often as a server would. */
static void sync_lasting_counts(const struct limit_command *command, bool goes_on)
{
    if (command->arguments->operand || purpose_of(command->evaluation.operation) != STORE_TO_COUNT)
        return;
    bool may_last = command->count && plan_may_last(command->evaluation.matched_rules.items->plan);
    penstock_store *store = may_last ? penstock_get_store(command->checks->limiter) : NULL;
    penstock_error error;
    if (store && (!goes_on || penstock_store_needs_sync(store)) &&
        penstock_store_sync(store, &error) != PENSTOCK_OK)
        cli_fail("warning: a power cut may undo this: %s", error.message);
}

int limit_command_run(const struct arguments *arguments, const char *usage,
                      penstock_operation operation, unsigned more_options, limit_action *action)
{
    if (arguments->wants_help) {
        cli_help(usage);
        return cli_help(what_help);
    }
    struct limit_command command = {.arguments = arguments};
    command.evaluation.grants =
        &(struct grants_in_force){PTHREAD_MUTEX_INITIALIZER, &command.grants};
    evaluation_begin(&command.evaluation, operation, false);
    int status =
        are_valid(arguments, more_options) && open_checks(&command) ? action(&command) : EXIT_ERROR;
    if (status == EXIT_DONE || (status == EXIT_REFUSED && operation != PENSTOCK_TAKE))
        evaluation_repeat_on_settled(&command.evaluation);
    sync_lasting_counts(&command, false);
    evaluation_free(&command.evaluation);
    grants_free(&command.grants);
    ruleset_free(command.ruleset);
    return status;
}

int limit_command_main(int argc, char **argv, const char *usage, penstock_operation operation,
                       unsigned more_options, limit_action *action)
{
    struct arguments arguments;
    return arguments_read(&arguments, argc, argv)
               ? limit_command_run(&arguments, usage, operation, more_options, action)
               : EXIT_ERROR;
}

int limit_command_fail(const struct limit_command *command, penstock_status status)
{
    penstock_error error;
    store_describe_failure(penstock_get_store(command->checks[0].limiter), status, &error);
    return cli_fail("%s", error.message);
}

int limit_command_record(const struct limit_command *command, const penstock_decision *each)
{
    struct evaluation evaluation = command->evaluation;
    struct matched_rule matched = *evaluation.matched_rules.items;
    penstock_decision results[PENSTOCK_GROUP_MAX];
    penstock_error error;
    evaluation.matched_rules.items = &matched;
    evaluation.results.items = memcpy(results, each, command->count * sizeof *each);
    evaluation.decision = matched.decision = penstock_combine(each, command->count);
    if (matched.rule->meter) {
        matched_correct_results(&matched, PENSTOCK_TAKE, results);
        evaluation_meter(&evaluation);
    }
    if (evaluation.decision.verdict != PENSTOCK_ALLOW)
        return limit_command_fail(command, PENSTOCK_FULL);
    evaluation_repeat_on_settled(&evaluation);
    if (matched.rule->meter && penstock_meter_flush(matched.rule->meter, &error) != PENSTOCK_OK)
        cli_fail("warning: the bill may lack this: %s", error.message);
    return EXIT_DONE;
}

int limit_command_reject_cap(void)
{
    return cli_fail(
        "a cap's lease is held only while a command runs, so write: penstock wait WHAT -- COMMAND");
}

int limit_command_wait(const struct limit_command *command, uint64_t *lease)
{
    if (command->cap && !lease)
        return limit_command_reject_cap();
    if (!command->count)
        return EXIT_DONE;
    int64_t deadline_ns = later_by(penstock_now(command->checks[0].limiter), command->timeout_ns);
    penstock_decision decision, each[PENSTOCK_GROUP_MAX];
    penstock_status status =
        penstock_wait_until(command->checks, command->count, deadline_ns, NULL, &decision, each);
    int recorded = status == PENSTOCK_OK ? limit_command_record(command, each) : EXIT_DONE;
    if (lease)
        *lease = decision.lease;
    sync_lasting_counts(command, true);
    if (status == PENSTOCK_OK)
        return recorded;
    limit_command_fail(command, status);
    return status == PENSTOCK_TIMED_OUT || status == PENSTOCK_TOO_COSTLY ? EXIT_REFUSED
                                                                         : EXIT_ERROR;
}
