#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "cli/cli.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *purpose;
} commands[] = {
    {"serve", serve_main, "answer reverse proxies' checks and a JSON API"},
    {"check", check_main, "validate a rules file, print it in plain words, and run its tests"},
    {"explain", explain_main, "show which rules a request would match"},
    {"replay", replay_main, "show what a limit would have done to an access log"},
    {"top", oncall_main, "show who is being refused now"},
    {"bans", oncall_main, "list who is banned, by which rule, and until when"},
    {"status", oncall_main, "show what a client has left under each rule"},
    {"unban", oncall_main, "lift a client's bans, and keep their use"},
    {"grant", oncall_main, "give a client another plan for a time"},
    {"grants", oncall_main, "list the grants, and what was last done by hand"},
    {"events", events_main, "print alerts, bans and overloads as JSON lines"},
    {"usage", usage_main, "print what each customer has used in a period, to bill from"},
    {"take", take_main, "spend of a limit that scripts share, or say how long to wait"},
    {"peek", peek_main, "say what take would, and spend nothing"},
    {"wait", wait_main, "wait until a limit allows it, and then run a command"},
    {"pace", pace_main, "copy lines at a limit's rate"},
    {"ban", oncall_main, "refuse a key for a time"},
    {"reset", oncall_main, "forget a key's use and its ban"},
    {"backup", backup_main, "write a store's quotas, bills, bans, grants and events to a file"},
    {"restore", restore_main, "load such a file into an empty store"},
};

static void print_help(FILE *out)
{
    fputs("Usage: penstock COMMAND [OPTION]...\n"
          "Decide who may go ahead and who must wait.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].purpose);
    fputs("\nA limit is COUNT/PERIOD [ALGORITHM] [burst N] [ban DURATION], as in\n"
          "'100/min burst 20' or '5/min sliding-log ban 15min'. The algorithms are\n"
          "token-bucket (the default), fixed-window, sliding-log and sliding-counter.\n"
          "A quota is like '1000/month from 15', and a cap like '3 concurrent'.\n\n"
          "Exit status: 0 done or allowed, 1 refused or timed out, 2 an error.\n"
          "See also: penstock COMMAND --help, penstock --version\n",
          out);
}

static int run(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_ERROR;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
        return EXIT_DONE;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("penstock %s\n", penstock_version());
        return EXIT_DONE;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(argv[1], commands[i].name))
            return commands[i].run(argc - 1, argv + 1);
    return cli_fail("%s is not a command; see penstock --help", pk_quote(argv[1]).text);
}

/* Stops a file or socket from being given the descriptor of a closed standard stream. /dev/null is
 * opened in the wrong direction, so that using the stream still fails. */
static void reserve_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_CLOEXEC | (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY));
}

int main(int argc, char **argv)
{
    reserve_standard_streams();
    setlocale(LC_CTYPE, "C.UTF-8");
    int status = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_fail("cannot write the output: %s", strerror(errno));
    return status;
}
