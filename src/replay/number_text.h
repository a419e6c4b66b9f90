/* Numbers as people read them. A result's `text` lasts to the end of the statement. */
#ifndef PENSTOCK_REPLAY_NUMBER_TEXT_H
#define PENSTOCK_REPLAY_NUMBER_TEXT_H

#include <stdint.h>

struct number_text {
    char text[32];
};

/* "30,969" */
struct number_text format_count(uint64_t number);

/* "3.3%". Only none is shown as 0%, and only all as 100%. */
struct number_text format_percent(uint64_t part, uint64_t whole);

/* "1995-08-01 06:00:00", from seconds since 1970. */
struct number_text format_utc(uint64_t seconds);

#endif
