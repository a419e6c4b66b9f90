/* Lines of a trace: SECONDS KEY [COST]. */
#ifndef PENSTOCK_REPLAY_LOG_TRACE_H
#define PENSTOCK_REPLAY_LOG_TRACE_H

#include "replay/log/entry.h"

extern const char trace_format[]; /* its name */

bool looks_like_trace(struct text line);
const char *entry_from_trace(struct text line, struct entry *entry);

#endif
