#include "base/error.h"

#include "base/text.h"
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

penstock_status pk_report(penstock_error *error, penstock_status status, const char *format, ...)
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

penstock_status pk_report_plainly(penstock_error *error, penstock_status status)
{
    return pk_report(error, status, "%s", penstock_status_text(status));
}

const char *pk_errno_text(int number)
{
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!c_locale)
        return "Unknown error";
    const char *text = strerror_l(number, c_locale); /* Freeing the locale leaves the text. */
    freelocale(c_locale);
    return text;
}

struct quoted pk_quote_part(const char *text, size_t size)
{
    struct quoted quoted = {"\""};
    size_t length = 1;
    size_t i = 0;
    for (; i < size && length + sizeof "\\xff...\"" <= sizeof quoted.text; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c < ' ' || c > '~') {
            length = (size_t)(write_hex_escape(quoted.text + length, c) - quoted.text);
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
