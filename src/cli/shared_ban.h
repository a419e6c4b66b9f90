/* What the commands say before they ban a key that many clients share. */
#ifndef PENSTOCK_CLI_SHARED_BAN_H
#define PENSTOCK_CLI_SHARED_BAN_H

#include <stdbool.h>
#include <stddef.h>

/* Whether somebody at a terminal can answer a question. */
bool can_ask(void);

/* Says whom a ban under the rule shuts out: that many customers, or for 0 all clients. If it can,
 * it asks whether to go on, and returns the answer. A script only gets a warning. */
bool confirm_shared_ban(const char *rule, size_t customers);

#endif
