/* take, peek, ban and reset: one operation each. */
#include <stdio.h>

#include "cli/what.h"

static int decide(const struct what *what, penstock_operation operation,
                  penstock_decision *decision)
{
    *decision = (penstock_decision){.verdict = PENSTOCK_ALLOW};
    penstock_status status = what->count ? penstock_decide(operation, what->checks, what->count,
                                                           PENSTOCK_NOW, decision, NULL)
                                         : PENSTOCK_OK;
    if (decision->flags & PENSTOCK_FLAG_DEGRADED)
        cli_fail("Redis did not answer, so this was decided by on_error");
    return status == PENSTOCK_OK ? EXIT_DONE : what_fail(what, status);
}

static int ask(const struct what *what, penstock_operation operation)
{
    penstock_decision decision;
    int status = decide(what, operation, &decision);
    if (status != EXIT_DONE || decision.verdict == PENSTOCK_ALLOW)
        return status;
    struct buffer retry = {0};
    buffer_add_seconds(&retry, decision.retry_after_ns);
    puts(decision.verdict == PENSTOCK_NEVER ? "-" : buffer_string(&retry));
    buffer_free(&retry);
    return EXIT_REFUSED;
}

static int take(const struct what *what)
{
    return ask(what, PENSTOCK_TAKE);
}

static int peek(const struct what *what)
{
    return ask(what, PENSTOCK_PEEK);
}

static int ban(const struct what *what)
{
    penstock_decision decision;
    return decide(what, PENSTOCK_BAN, &decision);
}

static int reset(const struct what *what)
{
    penstock_decision decision;
    int status = decide(what, PENSTOCK_RESET, &decision);
    if (status == EXIT_DONE)
        puts(decision.flags & PENSTOCK_FLAG_FOUND ? "reset" : "nothing to reset");
    return status;
}

int take_main(int argc, char **argv)
{
    return what_run(
        argc, argv,
        "Usage: penstock take WHAT [--cost N]\n"
        "Spend of a limit and exit 0, or print the seconds to wait (- for never) and exit 1.\n",
        0, take);
}

int peek_main(int argc, char **argv)
{
    return what_run(
        argc, argv,
        "Usage: penstock peek WHAT [--cost N]\nAnswer as take would, but spend nothing.\n", 0,
        peek);
}

int ban_main(int argc, char **argv)
{
    return what_run(argc, argv,
                    "Usage: penstock ban WHAT --for DURATION\nRefuse a key for a time.\n",
                    TAKES_FOR, ban);
}

int reset_main(int argc, char **argv)
{
    return what_run(argc, argv,
                    "Usage: penstock reset WHAT\nForget what a key has used, and its ban.\n", 0,
                    reset);
}
