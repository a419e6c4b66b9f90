#include "replay/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

struct number_text format_count(uint64_t number)
{
    struct number_text result = {""};
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, number);
    for (int i = 0, at = 0; i < count; i++) {
        if (i && (count - i) % 3 == 0)
            result.text[at++] = ',';
        result.text[at++] = digits[i];
    }
    return result;
}

struct number_text format_percent(uint64_t part, uint64_t whole)
{
    struct number_text result;
    double percent = part ? 100.0 * (double)part / (double)whole : 0;
    if (part && part < whole && (percent < 0.01 || percent > 99.9))
        snprintf(result.text, sizeof result.text, "%s", percent < 1 ? "under 0.01%" : "over 99.9%");
    else
        snprintf(result.text, sizeof result.text, "%.*f%%",
                 !part || part == whole ? 0
                 : percent < 1          ? 2
                                        : 1,
                 percent);
    return result;
}

struct number_text format_utc(uint64_t seconds)
{
    struct number_text result;
    struct tm civil;
    strftime(result.text, sizeof result.text, "%F %T",
             gmtime_r(&(time_t){(time_t)seconds}, &civil));
    return result;
}
