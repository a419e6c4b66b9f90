/* Running a program while a cap's lease is held for it. */
#ifndef PENSTOCK_CLI_LEASED_PROGRAM_H
#define PENSTOCK_CLI_LEASED_PROGRAM_H

#include <penstock.h>

/* Calls `run` in a child process, which exits with what that returns. Meanwhile this renews the
 * check's lease and passes signals on, and afterwards it releases the lease. Returns the child's
 * status as waitpid gives it, or -1 with errno set. */
int run_with_lease(const penstock_check *check, int (*run)(void));

#endif
