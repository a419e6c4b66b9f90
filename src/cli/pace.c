#include <errno.h>
#include <stdio.h>

#include "cli/what.h"

/* A line is admitted at its first byte and then streamed, so none is too long. */
static int pace(const struct what *what)
{
    for (int byte = getchar_unlocked(); byte != EOF; byte = getchar_unlocked()) {
        int status = what_wait(what);
        if (status != EXIT_DONE)
            return status;
        while (byte != EOF && putchar_unlocked(byte) != EOF && byte != '\n')
            byte = getchar_unlocked();
        if (fflush(stdout) != 0 || ferror(stdout))
            return EXIT_ERROR; /* main says why */
    }
    return ferror(stdin) ? cli_fail("cannot read the input: %s", strerror(errno)) : EXIT_DONE;
}

int pace_main(int argc, char **argv)
{
    return what_run(
        argc, argv,
        "Usage: penstock pace WHAT [--cost N]\n"
        "Copy standard input to standard output a line at a time, at the limit's rate.\n",
        0, pace);
}
