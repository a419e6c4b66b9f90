/* Lines in an nginx log_format. A format is fixed text and variables, and each variable's value
 * runs up to the next fixed text. */
#ifndef PENSTOCK_REPLAY_ENTRY_FORMAT_H
#define PENSTOCK_REPLAY_ENTRY_FORMAT_H

#include "replay/entry.h"

struct log_format;

/* NULL on failure. */
struct log_format *log_format_new(const char *text, penstock_error *error);
void log_format_free(struct log_format *format);

const char *entry_from_format(const struct log_format *format, struct text line,
                              struct entry *entry);

#endif
