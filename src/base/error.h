/* Messages for people. */
#ifndef PENSTOCK_BASE_ERROR_H
#define PENSTOCK_BASE_ERROR_H

#include <penstock.h>

/*
 * A function that takes a penstock_error returns whether it has worked, as a bool or a pointer, and
 * fails with `return pk_fail(...)`. Only the public calls return a status beside their error, and
 * they use pk_report. In all of these, `error` may be NULL.
 */
#define pk_fail(...) as_failure(pk_report(__VA_ARGS__))
#define pk_fail_plainly(error, status) as_failure(pk_report_plainly(error, status))

/* Fills in `error`, and returns `status`. */
__attribute__((format(printf, 3, 4))) penstock_status
pk_report(penstock_error *error, penstock_status status, const char *format, ...);

/* The same, with the status's own description as the message. */
penstock_status pk_report_plainly(penstock_error *error, penstock_status status);

/* Hands the outcome of an inner function on to a public call's caller. */
static inline penstock_status pk_report_outcome(bool ok, const penstock_error *cause,
                                                penstock_error *error)
{
    return ok ? PENSTOCK_OK : pk_report(error, cause->status, "%s", cause->message);
}

/* Unlike a variadic function, this lets a static analyzer see the result. */
static inline bool as_failure(__attribute__((unused)) penstock_status status)
{
    return false;
}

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
