/* Messages for people. */
#ifndef PENSTOCK_BASE_ERROR_H
#define PENSTOCK_BASE_ERROR_H

#include <penstock.h>

/* Fills in `error`, which may be NULL, and returns `status`. */
__attribute__((format(printf, 3, 4))) penstock_status
pk_fail(penstock_error *error, penstock_status status, const char *format, ...);

/* The same, with the status's own description as the message. */
penstock_status pk_fail_plainly(penstock_error *error, penstock_status status);

/* What strerror gives, but in English whatever the program's locale. */
const char *pk_errno_text(int number);

struct quoted {
    char text[168];
};

/* Someone's text, fit for a one-line message: in double quotes, cut short if it is long, and with
 * all but printable ASCII escaped. `pk_quote(...).text` lasts to the end of the statement. */
struct quoted pk_quote(const char *text);
struct quoted pk_quote_part(const char *text, size_t size);

#endif
