/* Lines that a format describes. A format is fixed text and variables, as nginx's log_format is,
 * and each variable's value runs up to the next fixed text. */
#ifndef PENSTOCK_REPLAY_LOG_FORMAT_H
#define PENSTOCK_REPLAY_LOG_FORMAT_H

#include "replay/log/json.h"

enum format_kind {
    FORMAT_NGINX,  /* a variable is one of nginx's, or else means nothing */
    FORMAT_FIELDS, /* a variable is any name in field.c, in braces unless it is one word */
    FORMAT_W3C,    /* the same, with that format's escaping */

    /* As FORMAT_FIELDS, for a format that a line is only suspected of having. The line must have a
     * real address, time and status, and fit these variables too: $word has no blank, $number is
     * one, $level is a word such as "info", and $json is an object with more fields. */
    FORMAT_STRICT,
    FORMAT_OTHER, /* the same, for a line that is not a request */
};

struct log_format;

/* The name must last. On failure it returns NULL, and sets `cause`. */
struct log_format *log_format_new(const char *name, const char *text, enum format_kind kind,
                                  const char **cause);
void log_format_free(struct log_format *format);

/* The reason for a line that does not have the format. */
extern const char does_not_fit[];

const char *entry_from_format(const struct log_format *format, struct json_reader *json,
                              struct text line, struct entry *entry);

#endif
