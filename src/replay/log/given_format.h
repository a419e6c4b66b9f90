/* Formats as others write them: for --format, and in the #Fields line of a W3C log. */
#ifndef PENSTOCK_REPLAY_LOG_GIVEN_FORMAT_H
#define PENSTOCK_REPLAY_LOG_GIVEN_FORMAT_H

#include "replay/log/format.h"

/* Reads nginx's log_format or Apache's LogFormat. If the latter says how its time is written, that
 * is added to `time_pattern`. NULL on failure. */
struct log_format *log_format_from_option(const char *text, struct buffer *time_pattern,
                                          penstock_error *error);

/* For the names after "#Fields:". NULL if they lack a client or a time. */
struct log_format *log_format_from_w3c(struct text names, char separator);

#endif
