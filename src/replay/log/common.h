/* Lines in the common and combined log formats, with the fields that some programs add before or
 * after them: [HOST] CLIENT IDENT USER [TIME] "REQUEST" ... */
#ifndef PENSTOCK_REPLAY_LOG_COMMON_H
#define PENSTOCK_REPLAY_LOG_COMMON_H

#include "replay/log/entry.h"

/* The reason for a line that is nothing like it. */
extern const char has_no_time_and_request[];

const char *entry_from_common(struct text line, struct entry *entry);

#endif
