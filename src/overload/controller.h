/*
 * Finding how many requests a backend should have in flight, as a pure function of time and
 * samples.
 *
 * Past its capacity, a backend's latency rises in step with the requests in flight. Below it, the
 * latency does not depend on them. The controller has two states:
 *
 * Watching. There is no cap. It learns each route's usual latency, and waits for a run of samples
 * in which the latency and the requests in flight have risen together.
 *
 * Limiting. It remembers no unloaded latency, since that goes out of date. Instead it lowers the
 * cap by a third for a quarter of each round, and compares the two phases. If the latency was the
 * same, the backend has room, and the cap rises. If it fell with the cap, the cap falls. It settles
 * where the low phase is just below the capacity, and the high one just above.
 *
 * Rounds start at multiples of their length on the wall clock. So machines in front of one backend
 * probe together without a word between them. Each alone would see too little effect.
 */
#ifndef PENSTOCK_OVERLOAD_CONTROLLER_H
#define PENSTOCK_OVERLOAD_CONTROLLER_H

#include <stdbool.h>
#include <stdint.h>

enum {
    ROUTES = 256, /* a route is a hash below this */
    AUTO_CAP_MAX = 1000000
};

enum ending_kind {
    ENDED_UNSENT, /* it never reached the backend */
    ENDED_ANSWERED,
    ENDED_FAILED,    /* with a status from 502 to 504 */
    ENDED_ABANDONED, /* its client left first */
};

struct sample {
    uint64_t latency_ns;
    uint32_t in_flight; /* at its admission, itself included */
    uint8_t route;
    bool is_low_phase;
    enum ending_kind ending;
};

/* All logarithms are natural. A sample's `slowdown` is that of its latency over its route's usual.
 */
struct phase_samples {
    double count, failures, timeouts; /* a timeout is in the count, and a quick failure is not */
    double log_in_flight, slowdown, slowdown_squared; /* sums */
    double ratio,
        weight; /* a weighted sum of the slowdowns as plain ratios, and that of the weights */
};

struct route_latency {
    float log_latency;
    float round_slowdown; /* a sum */
    uint32_t count, round_count;
};

/* It holds no pointers. All zeros but for the bounds is a new one. */
struct controller {
    uint32_t min, max;
    uint64_t wall_offset_ns; /* what to add to a time to get the wall clock's */
    bool is_shadow;          /* its cap is not enforced, so probing would tell nothing */

    bool is_limiting, is_probing;
    bool is_unresponsive; /* all has timed out since the last round, so only a few are sent */
    double cap;           /* of the high phase, while limiting */
    double trend;         /* how surely the last rounds have pointed one way; positive is up */
    double throughput_before_per_ns; /* as that trend began */
    uint64_t full_ns;                /* when the cap was last reached */

    uint64_t now_ns, round_start_ns, round_end_ns, low_end_ns;
    uint32_t rounds;
    uint32_t high_admissions, high_waits;
    double in_flight_ns; /* the round's integral of the requests in flight */
    double endings, latency_sum, latency_squared_sum;
    struct phase_samples low, high;

    /* What is usual. */
    double latency_ns, log_latency, log_in_flight, spread, throughput_per_ns;
    double slot_latency_ns; /* of the request that a slot has at any moment, which is mostly a slow
                               one */

    /* For watching. */
    double evidence, log_capacity;
    struct phase_samples before,
        after;           /* of the rise that starts the limiting, and under its first cap */
    uint64_t started_ns; /* 0 once those have been compared */
    uint32_t in_flight_before;
    uint64_t unanswered_since_ns;
    uint32_t unanswered; /* requests on quick routes, since the last that ended */

    struct route_latency routes[ROUTES];
};

/* Call this first whenever the time has moved. `in_flight` is what it has been since the last call.
 */
void controller_advance(struct controller *controller, uint64_t now_ns, uint32_t in_flight);

/* `max` while it is watching. */
uint32_t controller_cap(const struct controller *controller);

static inline bool controller_is_in_low_phase(const struct controller *controller)
{
    return controller->is_probing && controller->now_ns < controller->low_end_ns;
}

/* `found_full` says that the cap was reached when the request came. */
void controller_note_arrival(struct controller *controller, uint8_t route, bool found_full);

/* `in_flight` is the number now. */
void controller_note_ending(struct controller *controller, const struct sample *sample,
                            uint32_t in_flight);

#endif
