/* Waiting reserves nothing in the store, so Ctrl-C needs no handler. */
#include "cli/wait.h"

#include <errno.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/limit_command.h"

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

static int wait_for_admission(const struct limit_command *command)
{
    int status = limit_command_wait(command);
    admitted = status == EXIT_DONE;
    return status;
}

int wait_main(int argc, char **argv)
{
    int own_argc = 0;
    while (own_argc < argc && strcmp(argv[own_argc], "--") != 0)
        own_argc++;
    char **program = own_argc < argc ? argv + own_argc + 1 : NULL;
    if (program && !*program) {
        cli_fail("there is no command after --");
        return EXIT_OUR_ERROR;
    }
    int status = limit_command_run(own_argc, argv, usage, OPTION_TIMEOUT, wait_for_admission);
    if (!program || (status == EXIT_DONE && !admitted))
        return status;
    if (status != EXIT_DONE)
        return status == EXIT_REFUSED ? EXIT_NOT_ADMITTED : EXIT_OUR_ERROR;
    execvp(program[0], program);
    int cause = errno;
    cli_fail("cannot run %s: %s", pk_quote(program[0]).text, strerror(cause));
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
