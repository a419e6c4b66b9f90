/* The loop of a replay. On a simulated clock, it decides each request at its logged time, and each
 * held request when it is due.
 *
 * It steps the same evaluations as the server, under the same caps on held requests, but not
 * through the transactions of penstock-rules.h. The requests are already matched (see traffic.h),
 * the report needs each rule's own decision, and the clock must jump to the nanosecond at which a
 * hold ends. A transaction offers none of these. */
#ifndef PENSTOCK_REPLAY_SIMULATION_H
#define PENSTOCK_REPLAY_SIMULATION_H

#include <signal.h>

#include "replay/decision_printer.h"
#include "replay/hold_queue.h"
#include "replay/outcome.h"
#include "rules/holds.h"

/* Set the first four members, and zero the rest. */
struct simulation {
    const struct traffic *traffic;
    const struct ruleset *ruleset;
    struct outcome *outcome;
    struct decision_printer decisions; /* unused if its `out` is NULL */

    int64_t now_ns;
    bool has_waits; /* some rule can hold requests */
    struct hold_queue queue;
    struct hold_counts holds;
    struct pending_request *reusable; /* saves an allocation for each request that is not held */
    penstock_status status;
};

/* The clock to open the ruleset's limiters with. */
int64_t simulation_clock(void *simulation);

/* Fills in the outcome. It stops early once `*interrupted` is not 0. */
penstock_status simulation_run(struct simulation *simulation,
                               const volatile sig_atomic_t *interrupted);

#endif
