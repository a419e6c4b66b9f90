/* Lines in the common and combined log formats, with the fields that some programs add before or
 * after them: [HOST] CLIENT IDENT USER [TIME] "REQUEST" ... */
#ifndef PENSTOCK_REPLAY_ENTRY_COMMON_H
#define PENSTOCK_REPLAY_ENTRY_COMMON_H

#include "replay/entry.h"

const char *entry_from_common(struct text line, struct entry *entry);

#endif
