/* The state file that a command uses when it is given no --store. */
#ifndef PENSTOCK_CLI_DEFAULT_STORE_H
#define PENSTOCK_CLI_DEFAULT_STORE_H

#include "base/text.h"

/* Adds the file's URL, and creates its folders. On failure, reports why and returns false. */
bool default_store_url(struct buffer *url);

#endif
