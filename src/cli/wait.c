/* A waiter holds nothing, so Ctrl-C needs no handler: dying spends nothing. */
#include <errno.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/what.h"

/* As timeout(1) has them. */
enum {
    EXIT_NOT_ADMITTED = 124,
    EXIT_OUR_ERROR = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
};

static const char usage[] =
    "Usage: penstock wait WHAT [--cost N] [--timeout DURATION] [-- COMMAND...]\n"
    "Wait until a limit allows it, and then run the command, if any, without a shell.\n"
    "With a command the exit status is the command's, or 124 if it was not admitted,\n"
    "125 for an error, and 126 or 127 if it could not run.\n";

static bool admitted;

static int wait_and_note(const struct what *what)
{
    int status = what_wait(what);
    admitted = status == EXIT_DONE;
    return status;
}

int wait_main(int argc, char **argv)
{
    int own = 0;
    while (own < argc && strcmp(argv[own], "--") != 0)
        own++;
    char **command = own < argc ? argv + own + 1 : NULL;
    if (command && !*command) {
        cli_fail("there is no command after --");
        return EXIT_OUR_ERROR;
    }
    int status = what_run(own, argv, usage, TAKES_TIMEOUT, wait_and_note);
    if (!command || (status == EXIT_DONE && !admitted))
        return status;
    if (status != EXIT_DONE)
        return status == EXIT_REFUSED ? EXIT_NOT_ADMITTED : EXIT_OUR_ERROR;
    execvp(command[0], command);
    int cause = errno;
    cli_fail("cannot run %s: %s", pk_quote(command[0]).text, strerror(cause));
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
