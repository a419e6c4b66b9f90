/* The output of --decisions: one record for each request, in order of arrival. A held request is
 * decided late, so the decisions after it are kept until then. */
#ifndef PENSTOCK_REPLAY_DECISION_PRINTER_H
#define PENSTOCK_REPLAY_DECISION_PRINTER_H

#include <stdio.h>

#include "replay/traffic.h"

struct decision_record {
    const char *verdict; /* NULL until the request is decided */
    uint64_t remaining;
    int64_t retry_after_ns;
};

/* Set the first two members, and zero the rest. */
struct decision_printer {
    const struct traffic *traffic;
    FILE *out;

    ARRAY_OF(struct decision_record) records;
    size_t first_request; /* the index in the traffic of records.items[0] */
    size_t printed;       /* how many of the records */
    struct buffer text;
};

/* Gives the decision on the request with this index. False without memory. */
bool decision_printer_add(struct decision_printer *printer, size_t request,
                          const penstock_decision *decision);

void decision_printer_free(struct decision_printer *printer);

#endif
