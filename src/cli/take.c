#include "cli/cli.h"

#include <stdio.h>

#include "base/clock.h"
#include "cli/limit_command.h"
#include <errno.h>

static void log_ban(const struct limit_command *command, penstock_store *store, int64_t banned_ns)
{
    const struct matched_rule *matched = command->evaluation.matched_rules.items;
    const struct ruleset *ruleset = command->ruleset;
    if (!ruleset->path || !ruleset_has_events(ruleset) || matched->rule->shadow)
        return;
    struct short_text name = {0};
    if (ruleset->name_clients)
        name = key_public_name(ruleset, matched->rule, matched_key(&command->evaluation, matched));
    struct event_batch batch = {0};
    penstock_error error;
    event_batch_add(&batch, &(struct logged_event){
                                EVENT_BAN_STARTED, event_new_id(), wall_clock_ns(),
                                text_of(matched->rule->name), short_text(&name), ruleset->webhook,
                                .until_ns = wall_clock_ns() + (uint64_t)banned_ns});
    if (!event_batch_append(&batch, store, &error))
        cli_fail("warning: the ban is not in the log of events: %s", error.message);
}

static int decide_and_print(const struct limit_command *command)
{
    penstock_decision decision, each[PENSTOCK_GROUP_MAX];
    if (!command->count)
        return EXIT_DONE;
    penstock_status status = penstock_decide(command->evaluation.operation, command->checks,
                                             command->count, PENSTOCK_NOW, &decision, each);
    penstock_store *store = penstock_get_store(command->checks->limiter);
    penstock_error problem;
    if (decision.flags & PENSTOCK_FLAG_DEGRADED && penstock_store_is_remote(store))
        cli_fail("Redis did not answer, so this was decided by on_error");
    else if (decision.flags & PENSTOCK_FLAG_DEGRADED && penstock_store_health(store, &problem))
        cli_fail("%s", problem.message);
    if (status != PENSTOCK_OK)
        return limit_command_fail(command, status);
    if (decision.verdict == PENSTOCK_ALLOW)
        return command->evaluation.operation == PENSTOCK_TAKE ? limit_command_record(command, each)
                                                              : EXIT_DONE;
    if (decision.flags & PENSTOCK_FLAG_BAN_STARTED)
        log_ban(command, store, decision.banned_ns);
    if (decision.verdict == PENSTOCK_NEVER)
        limit_command_fail(command, PENSTOCK_TOO_COSTLY);
    struct buffer retry = {0};
    buffer_add_seconds(&retry, decision.retry_after_ns);
    puts(decision.verdict == PENSTOCK_NEVER ? "-" : buffer_string(&retry));
    buffer_free(&retry);
    return EXIT_REFUSED;
}

static int take(const struct limit_command *command)
{
    return command->cap ? limit_command_reject_cap() : decide_and_print(command);
}

int take_main(int argc, char **argv)
{
    return limit_command_main(
        argc, argv,
        "Usage: penstock take WHAT [--cost N]\n"
        "Spend of a limit and exit 0, or print the seconds to wait (- for never) and exit 1.\n",
        PENSTOCK_TAKE, 0, take);
}

int peek_main(int argc, char **argv)
{
    return limit_command_main(
        argc, argv,
        "Usage: penstock peek WHAT [--cost N]\nAnswer as take would, but spend nothing.\n",
        PENSTOCK_PEEK, 0, decide_and_print);
}

/* Each line waits for the limit at its first byte and is then streamed, so it can be any length. */
static int pace(const struct limit_command *command)
{
    if (command->cap)
        return limit_command_reject_cap();
    for (int byte = getchar_unlocked(); byte != EOF; byte = getchar_unlocked()) {
        int status = limit_command_wait(command, NULL);
        if (status != EXIT_DONE)
            return status;
        while (byte != EOF && putchar_unlocked(byte) != EOF && byte != '\n')
            byte = getchar_unlocked();
        if (fflush(stdout) != 0 || ferror(stdout))
            return EXIT_ERROR; /* main prints the reason */
    }
    return ferror(stdin) ? cli_fail("cannot read the input: %s", strerror(errno)) : EXIT_DONE;
}

int pace_main(int argc, char **argv)
{
    return limit_command_main(
        argc, argv,
        "Usage: penstock pace WHAT [--cost N]\n"
        "Copy standard input to standard output a line at a time, at the limit's rate.\n",
        PENSTOCK_TAKE, 0, pace);
}
