#include "cli/limit_command.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "cli/shared_ban.h"
#include "fleet/oncall/oncall.h"
#include "rules/config/config.h"
#include "rules/engine/engine.h"
#include "rules/request/request.h"

static void add_check(struct limit_command *command, const struct limit_arguments *arguments,
                      penstock_limiter *limiter, const struct terms *terms)
{
    penstock_check *check = &command->checks[command->count++];
    *check = (penstock_check){.limiter = limiter,
                              .key = command->key.bytes,
                              .key_size = command->key.size,
                              .cost = arguments->has_cost ? arguments->cost : terms->cost,
                              .ban_ns = arguments->ban_ns,
                              .billing_day = terms->billing_day};
    penstock_limit limit;
    penstock_get_limit(limiter, &limit);
    if (limit.algorithm == PENSTOCK_CONCURRENT) {
        check->cost = 1;
        command->cap = check;
    }
}

static bool read_key(struct limit_command *command, struct limit_arguments *arguments,
                     const struct ruleset *ruleset, const struct rule *rule, struct terms *terms)
{
    const struct named_key key = {{arguments->keys, arguments->key_count},
                                  arguments->ip ? text_of(arguments->ip) : (struct text){0},
                                  arguments->plan ? text_of(arguments->plan) : (struct text){0},
                                  .variables = &arguments->variables.list};
    struct named_terms found;
    struct buffer values = {0}, warning = {0};
    penstock_error error;
    bool is_read = named_key_read(ruleset, rule, &key, &command->key, &values, &found, &error) &&
                   named_terms_suit(rule, &found, command->operation, "--plan", &error);
    buffer_free(&values);
    if (!is_read)
        return cli_reject("%s", error.message);
    *terms = found.terms;
    if (terms->unreadable) {
        describe_unreadable(rule, terms->unreadable, &warning);
        cli_fail("warning: rule %s: %s", rule->name, buffer_string(&warning));
    }
    if (terms->unknown_plan_size)
        cli_fail("warning: rule %s lacks the key's plan, so its own limit applies", rule->name);
    buffer_free(&warning);
    return true;
}

/* Builds the key as a rule keyed by `ip`, or by `caller` parts, would build it. */
static bool build_key_without_rules(struct limit_command *command,
                                    struct limit_arguments *arguments)
{
    struct rule rule = {.name = "",
                        .key_parts = arguments->ip ? 1 : arguments->key_count,
                        .plans = &(struct plan){0}};
    for (size_t i = 0; i < rule.key_parts; i++)
        rule.key[i].kind = arguments->ip ? SOURCE_IP : SOURCE_CALLER;
    return read_key(command, arguments, &(struct ruleset){.ipv6_prefix = IPV6_PREFIX_DEFAULT},
                    &rule, &(struct terms){0});
}

static bool open_limit(struct limit_command *command, struct limit_arguments *arguments)
{
    penstock_error error;
    penstock_limit limit;
    struct buffer url = {0};
    if (penstock_limit_parse(arguments->limit, &limit, &error) != PENSTOCK_OK)
        return cli_reject("%s", error.message);
    if (!build_key_without_rules(command, arguments))
        return false;
    bool has_url = arguments->store || default_store_url(&url);
    penstock_options options = {.name = arguments->name};
    if (has_url)
        options.store = store_open(arguments->store ? arguments->store : buffer_string(&url),
                                   STORE_FOR_COMMAND, &error);
    if (options.store)
        command->limiter = penstock_open(arguments->limit, &options, &error);
    penstock_store_close(options.store);
    buffer_free(&url);
    if (!command->limiter)
        return has_url && cli_reject("%s", error.message);
    add_check(command, arguments, command->limiter, &(struct terms){.cost = 1});
    if (arguments->store)
        command->action.rule = short_text_of(text_of(arguments->name));
    return true;
}

static bool apply_grant(const struct limit_command *command, const struct rule *rule,
                        const struct plan **plan)
{
    struct grants grants = {0};
    if (rule->plan_count == 1 || !rule->limiter)
        return true;
    bool is_read = grants_fetch(&grants, penstock_get_store(rule->limiter), NULL);
    *plan = grants_apply(&grants, rule, key_fingerprint(rule, buffer_text(&command->key)), *plan);
    grants_free(&grants);
    return is_read;
}

static bool names_customer_by_secret(const struct ruleset *ruleset, const struct rule *rule,
                                     const struct limit_arguments *arguments)
{
    return arguments->key_count == 1 && rule->key[0].kind == SOURCE_CUSTOMER &&
           string_table_find(&ruleset->customers->texts, arguments->keys[0]) == NO_STRING &&
           customers_find(ruleset->customers, arguments->keys[0]) != NO_CUSTOMER;
}

static bool may_ban(const struct limit_command *command, const struct limit_arguments *arguments,
                    const struct rule *rule)
{
    if (command->lacks_customer)
        return !limit_command_reject_customer();
    struct sharing sharing = key_sharing(command->ruleset, rule, buffer_text(&command->key));
    return !sharing.is_shared || arguments->has_agreed ||
           confirm_shared_ban(rule->name, sharing.customers);
}

static bool open_rule(struct limit_command *command, struct limit_arguments *arguments)
{
    penstock_error error;
    command->ruleset = cli_load_rules(arguments->rules_path, NULL, &error);
    if (!command->ruleset)
        return cli_reject("%s", error.message);
    struct rule *rule = (struct rule *)ruleset_find(command->ruleset, text_of(arguments->rule));
    if (!rule)
        return cli_reject("%s has no rule %s", command->ruleset->path,
                          pk_quote(arguments->rule).text);
    if (!arguments->store && store_is_private(command->ruleset->store))
        return cli_reject("the store of %s is the server's own memory, which no command can reach; "
                          "give it a store such as file:PATH, or use the API",
                          command->ruleset->path);
    if (names_customer_by_secret(command->ruleset, rule, arguments))
        return cli_reject("rule %s counts customers by a column of their file, so give that in "
                          "place of their key",
                          rule->name);
    struct terms terms;
    if (!read_key(command, arguments, command->ruleset, rule, &terms))
        return false;
    bool bans = command->operation == PENSTOCK_BAN;
    command->lacks_customer = (bans || command->operation == PENSTOCK_RESET) &&
                              arguments->key_count &&
                              key_lacks_customer(command->ruleset, rule, arguments->keys);
    if (bans && !may_ban(command, arguments, rule))
        return false;
    const struct plan *plan = terms.plan;
    penstock_store *store = store_open(
        arguments->store ? arguments->store : command->ruleset->store, STORE_FOR_COMMAND, &error);
    bool opened =
        store && rule_open(command->ruleset, rule, (penstock_options){.store = store}, &error);
    penstock_store_close(store);
    if (!opened)
        return cli_reject("%s", error.message);
    if (!apply_grant(command, rule, &plan) &&
        penstock_store_health(penstock_get_store(rule->limiter), NULL) != PENSTOCK_UNAVAILABLE)
        cli_fail("warning: the grants cannot be read, so none applies");
    if (arguments->ban_ns && !plan->count)
        return cli_reject("this key is unlimited under rule %s, and cannot be banned", rule->name);
    for (size_t i = 0; i < plan->count; i++)
        add_check(command, arguments, plan->limits[i].limiter, &terms);
    command->action.rule = short_text_of(text_of(rule->name));
    command->action.client.plan = short_text_of(plan_name(rule, terms.plan));
    if (command->ruleset->name_clients)
        command->action.client.name =
            key_public_name(command->ruleset, rule, buffer_text(&command->key));
    return true;
}

int limit_command_run(int argc, char **argv, const char *usage, penstock_operation operation,
                      unsigned extra_options, int (*action)(const struct limit_command *command))
{
    struct limit_arguments arguments;
    int exit_status;
    if (!limit_arguments_read(&arguments, argc, argv, usage, extra_options, &exit_status))
        return exit_status;

    struct limit_command command = {.operation = operation, .timeout_ns = arguments.timeout_ns};
    bool opened =
        arguments.limit ? open_limit(&command, &arguments) : open_rule(&command, &arguments);
    int status = !opened              ? EXIT_ERROR
                 : command.key.failed ? cli_fail("out of memory")
                                      : action(&command);
    penstock_close(command.limiter);
    ruleset_free(command.ruleset);
    buffer_free(&command.key);
    return status;
}

void limit_command_announce(const struct limit_command *command, enum action_kind kind,
                            const penstock_decision *decision)
{
    const penstock_check *check = command->checks;
    struct action action = command->action;
    penstock_error error;
    action.kind = kind;
    action.client.fingerprint = penstock_fingerprint(check->limiter, check->key, check->key_size);
    action.time_ns = wall_clock_ns();
    action.duration_ns = (uint64_t)check->ban_ns;
    if (action.rule.size && !(decision->flags & PENSTOCK_FLAG_DEGRADED) &&
        !oncall_announce(penstock_get_store(check->limiter), &action, 1, &error))
        cli_fail("warning: it is done, but others are not told of it: %s", error.message);
}

int limit_command_fail(const struct limit_command *command, penstock_status status)
{
    penstock_error error;
    store_describe_failure(penstock_get_store(command->checks[0].limiter), status, &error);
    return cli_fail("%s", error.message);
}

int limit_command_reject_customer(void)
{
    return cli_fail("no such customer: that is not in the customers file");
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
    penstock_decision decision;
    penstock_status status =
        penstock_wait_until(command->checks, command->count, deadline_ns, NULL, &decision, NULL);
    if (lease)
        *lease = decision.lease;
    if (status == PENSTOCK_OK)
        return EXIT_DONE;
    limit_command_fail(command, status);
    return status == PENSTOCK_TIMED_OUT || status == PENSTOCK_TOO_COSTLY ? EXIT_REFUSED
                                                                         : EXIT_ERROR;
}
