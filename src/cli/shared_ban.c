#include "cli/shared_ban.h"

#include <unistd.h>

#include "base/error.h"
#include "cli/cli.h"

bool can_ask(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

bool confirm_shared_ban(const char *rule, size_t customers)
{
    char whom[48] = "clients", line[64];
    if (customers)
        snprintf(whom, sizeof whom, "%zu customers", customers);
    cli_fail("warning: under rule %s, this shuts out all %s that share the key",
             pk_quote(rule).text, whom);
    if (!can_ask())
        return true;
    fputs("Ban them all? [y/N] ", stderr);
    struct text answer = text_of(fgets(line, sizeof line, stdin) ? line : "");
    answer = text_trim(text_cut(&answer, '\n'));
    return text_equal_nocase(answer, TEXT("y")) || text_equal_nocase(answer, TEXT("yes")) ||
           cli_reject("nobody was banned");
}
