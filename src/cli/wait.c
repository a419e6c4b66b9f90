/* Waiting reserves nothing in the store, so Ctrl-C needs no handler. */
#include "cli/cli.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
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
    "125 for an error, and 126 or 127 if it could not run.\n"
    "Under a cap such as '3 concurrent', a lease is held for as long as the command runs.\n";

static char **program; /* NULL if there is no command */
static bool admitted;
static int leased_status = -1; /* as waitpid gives it, once a command has run under a lease */

/* Returns only if the command cannot run. */
static int exec_program(void)
{
    execvp(program[0], program);
    int cause = errno;
    cli_fail("cannot run %s: %s", pk_quote(program[0]).text, strerror(cause));
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static int wait_for_admission(const struct limit_command *command)
{
    uint64_t lease = 0;
    int status = limit_command_wait(command, program ? &lease : NULL);
    admitted = status == EXIT_DONE;
    if (!lease)
        return status;
    penstock_check check = *command->cap;
    check.lease = lease;
    leased_status = run_with_lease(&check, exec_program);
    return leased_status < 0 ? cli_fail("cannot start a process: %s", strerror(errno)) : status;
}

/* A shell stops its loop after Ctrl-C only if the command has died of that signal. */
static int end_as_program_did(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(status));
    prctl(PR_SET_DUMPABLE, 0); /* Our core would overwrite the command's. */
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
}

int wait_main(int argc, char **argv)
{
    int own_argc = 0;
    while (own_argc < argc && strcmp(argv[own_argc], "--") != 0)
        own_argc++;
    program = own_argc < argc ? argv + own_argc + 1 : NULL;
    if (program && !*program) {
        cli_fail("there is no command after --");
        return EXIT_OUR_ERROR;
    }
    int status = limit_command_main(own_argc, argv, usage, PENSTOCK_TAKE, 1 << OPTION_TIMEOUT,
                                    wait_for_admission);
    if (!program || (status == EXIT_DONE && !admitted))
        return status;
    if (status != EXIT_DONE)
        return status == EXIT_REFUSED ? EXIT_NOT_ADMITTED : EXIT_OUR_ERROR;
    return leased_status < 0 ? exec_program() : end_as_program_did(leased_status);
}
