#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *penstock_version(void)
{
    return PENSTOCK_VERSION;
}

const char *penstock_status_text(penstock_status status)
{
    switch (status) {
    case PENSTOCK_OK:
        return "done";
    case PENSTOCK_PENDING:
        return "not decided yet";
    case PENSTOCK_INVALID:
        return "invalid argument";
    case PENSTOCK_NO_MEMORY:
        return "out of memory";
    case PENSTOCK_STOPPED:
        return "the limiter is stopped";
    case PENSTOCK_TIMED_OUT:
        return "the wait cannot be admitted in time";
    case PENSTOCK_CANCELLED:
        return "the wait was cancelled";
    case PENSTOCK_TOO_COSTLY:
        return "the cost exceeds the limit's capacity";
    case PENSTOCK_FULL:
        return "the store has no room for another limit or ban; give it a larger size";
    case PENSTOCK_UNAVAILABLE:
        return "the store did not answer";
    case PENSTOCK_DAMAGED:
        return "the store holds data that Penstock did not write";
    }
    return "unknown status";
}

penstock_status pk_fail(penstock_error *error, penstock_status status, const char *format, ...)
{
    if (!error)
        return status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = status;
    return status;
}

penstock_status pk_fail_plainly(penstock_error *error, penstock_status status)
{
    return pk_fail(error, status, "%s", penstock_status_text(status));
}

struct quoted pk_quote_part(const char *text, size_t size)
{
    struct quoted quoted = {"\""};
    size_t length = 1;
    size_t i = 0;
    for (; i < size && length + sizeof "\\xff...\"" <= sizeof quoted.text; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c < ' ' || c > '~') {
            length += (size_t)snprintf(quoted.text + length, sizeof "\\xff", "\\x%02x", c);
            continue;
        }
        if (c == '"' || c == '\\')
            quoted.text[length++] = '\\';
        quoted.text[length++] = (char)c;
    }
    snprintf(quoted.text + length, sizeof quoted.text - length, "%s\"", i < size ? "..." : "");
    return quoted;
}

struct quoted pk_quote(const char *text)
{
    return pk_quote_part(text, strnlen(text, sizeof(struct quoted)));
}
