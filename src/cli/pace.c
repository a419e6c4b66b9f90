#include "cli/pace.h"

#include <errno.h>
#include <stdio.h>

#include "cli/limit_command.h"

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
