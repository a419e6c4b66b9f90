/* The day on which a customer's month starts, as people type it and as billing systems export it.
 */
#ifndef PENSTOCK_RULES_BILLING_DAY_H
#define PENSTOCK_RULES_BILLING_DAY_H

#include "base/text.h"
#include "base/zone.h"

enum billing_day_form {
    BILLING_DAY_NUMBER,
    BILLING_DAY_DATE,
    BILLING_DAY_AMBIGUOUS, /* a date whose day and month could be either way round */
    BILLING_DAY_UNREADABLE,
};

struct billing_day {
    enum billing_day_form form;
    uint16_t day; /* 0 for the last two forms */
};

/* A date gives the day that is written in it. A Unix time gives its day in `zone`. */
struct billing_day billing_day_read(struct text text, const struct zone *zone);

#endif
