/* What a line of a log says, and the readers for each kind of line. A reader returns NULL, or why
 * the line cannot be read. */
#ifndef PENSTOCK_REPLAY_ENTRY_H
#define PENSTOCK_REPLAY_ENTRY_H

#include "text/text.h"

struct entry {
    int64_t time_ns;
    struct text client;
    uint64_t cost;
};

/* The common and combined formats: CLIENT IDENT USER [TIME] "REQUEST", and whatever follows. */
const char *entry_from_common(struct text line, struct entry *entry);

/* SECONDS KEY [COST] */
const char *entry_from_trace(struct text line, struct entry *entry);

/* Whether a line starts as a trace's does. */
bool looks_like_trace(struct text line);

#endif
