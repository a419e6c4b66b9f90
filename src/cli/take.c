#include "cli/cli.h"

#include <stdio.h>

#include "cli/limit_command.h"
#include <errno.h>

static int decide(const struct limit_command *command, penstock_decision *decision)
{
    *decision = (penstock_decision){.verdict = PENSTOCK_ALLOW};
    penstock_status status = command->count
                                 ? penstock_decide(command->operation, command->checks,
                                                   command->count, PENSTOCK_NOW, decision, NULL)
                                 : PENSTOCK_OK;
    if (decision->flags & PENSTOCK_FLAG_DEGRADED)
        cli_fail("Redis did not answer, so this was decided by on_error");
    return status == PENSTOCK_OK ? EXIT_DONE : limit_command_fail(command, status);
}

static int decide_and_print(const struct limit_command *command)
{
    penstock_decision decision;
    int status = decide(command, &decision);
    if (status != EXIT_DONE || decision.verdict == PENSTOCK_ALLOW)
        return status;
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

static int ban(const struct limit_command *command)
{
    penstock_decision decision;
    int status = decide(command, &decision);
    if (status == EXIT_DONE && decision.flags & PENSTOCK_FLAG_BAN_STARTED)
        limit_command_announce(command, ACTION_BAN, &decision);
    return status;
}

static int reset(const struct limit_command *command)
{
    penstock_decision decision;
    int status = decide(command, &decision);
    if (status == EXIT_DONE && command->lacks_customer && !(decision.flags & PENSTOCK_FLAG_FOUND))
        return limit_command_reject_customer();
    if (status == EXIT_DONE)
        puts(decision.flags & PENSTOCK_FLAG_FOUND ? "reset" : "nothing to reset");
    if (status == EXIT_DONE && decision.flags & PENSTOCK_FLAG_FOUND)
        limit_command_announce(command, ACTION_RESET, &decision);
    return status;
}

int take_main(int argc, char **argv)
{
    return limit_command_run(
        argc, argv,
        "Usage: penstock take WHAT [--cost N]\n"
        "Spend of a limit and exit 0, or print the seconds to wait (- for never) and exit 1.\n",
        PENSTOCK_TAKE, 0, take);
}

int peek_main(int argc, char **argv)
{
    return limit_command_run(
        argc, argv,
        "Usage: penstock peek WHAT [--cost N]\nAnswer as take would, but spend nothing.\n",
        PENSTOCK_PEEK, 0, decide_and_print);
}

int ban_main(int argc, char **argv)
{
    if (has_operator_form(argc, argv))
        return ban_client_main(argc, argv);
    return limit_command_run(
        argc, argv,
        "Usage: penstock ban WHAT --for DURATION [--yes]\n"
        "       penstock ban WHERE WHO --for DURATION [--yes]    (see penstock unban --help)\n"
        "Refuse a key for a time. With --yes, do not ask about a key that many clients share.\n",
        PENSTOCK_BAN, OPTION_FOR, ban);
}

int reset_main(int argc, char **argv)
{
    if (has_operator_form(argc, argv))
        return reset_client_main(argc, argv);
    return limit_command_run(argc, argv,
                             "Usage: penstock reset WHAT\n"
                             "       penstock reset WHERE WHO    (see penstock unban --help)\n"
                             "Forget what a key has used, and its ban.\n",
                             PENSTOCK_RESET, 0, reset);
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
    return limit_command_run(
        argc, argv,
        "Usage: penstock pace WHAT [--cost N]\n"
        "Copy standard input to standard output a line at a time, at the limit's rate.\n",
        PENSTOCK_TAKE, 0, pace);
}
