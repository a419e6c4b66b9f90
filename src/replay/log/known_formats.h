/* The formats that are recognized without --format, other than the common format and JSON. */
#ifndef PENSTOCK_REPLAY_LOG_KNOWN_FORMATS_H
#define PENSTOCK_REPLAY_LOG_KNOWN_FORMATS_H

#include <stddef.h>

/* A format need not start a line, nor describe its end. The first that fits is used. */
struct known_format {
    const char *name; /* NULL for a line that is not a request */
    const char *text; /* as FORMAT_STRICT has it */
};

extern const struct known_format known_formats[];
extern const size_t known_format_count;

#endif
