/* The commands of an operator who is on call. */
#ifndef PENSTOCK_CLI_ONCALL_H
#define PENSTOCK_CLI_ONCALL_H

#include <stdbool.h>

int top_main(int argc, char **argv);
int bans_main(int argc, char **argv);
int grants_main(int argc, char **argv);
int status_main(int argc, char **argv);
int unban_main(int argc, char **argv);
int grant_main(int argc, char **argv);

/* `ban` and `reset` have this form too, in which they may go through a server, or cover several
 * rules. */
bool has_operator_form(int argc, char **argv);
int ban_client_main(int argc, char **argv);
int reset_client_main(int argc, char **argv);

#endif
