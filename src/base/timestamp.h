/* The times in logs, read exactly as nanoseconds since the Unix epoch. */
#ifndef PENSTOCK_BASE_TIMESTAMP_H
#define PENSTOCK_BASE_TIMESTAMP_H

#include "base/text.h"

/* "1798000000.25", with up to nine decimals. */
bool timestamp_from_seconds(struct text text, int64_t *time_ns);

/* "01/Aug/1995:02:00:00 -0400" */
bool timestamp_from_common(struct text text, int64_t *time_ns);

/* "2026-12-25T10:00:00.5Z", or with a zone such as "+01:00" */
bool timestamp_from_iso(struct text text, int64_t *time_ns);

#endif
