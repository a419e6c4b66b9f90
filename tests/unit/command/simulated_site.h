/* Clients, machines with an automatic cap, and one backend, in virtual time. Times are in seconds.
 */
#ifndef PENSTOCK_TESTS_SIMULATED_SITE_H
#define PENSTOCK_TESTS_SIMULATED_SITE_H

#include "overload/admission.h"

enum spread {
    SPREAD_LOGNORMAL, /* with a sigma of 0.3 */
    SPREAD_NONE,
    SPREAD_EXPONENTIAL,
};

/* Requests that arrive at random, whatever their answers. */
struct traffic {
    double rate, from, until; /* `until` may be 0 */
    unsigned clients;         /* 0 for a new one each time */
    enum priority priority;
    double work;    /* 0 for 50 ms */
    double upload;  /* how long its body takes */
    bool is_poll;   /* it waits for `work`, and needs no worker */
    bool fails;     /* at once, with 503 */
    double on, off; /* it comes in bursts, if these are set */
};

/* The backend from some time on. */
struct backend_change {
    double at;
    unsigned workers;
    double slowness; /* 0 for 1 */
    bool refuses, hangs;
};

struct site {
    struct traffic traffic[4];
    struct backend_change backend[4]; /* the first is at 0, and has 16 workers by default */
    enum spread spread;
    double queue_penalty; /* how much longer work takes for each request that is queued */
    unsigned backlog;     /* past so many queued, it answers 503; 0 for no bound */
    bool shares_time;     /* its workers are processors that take all requests in turns */
    unsigned machines;    /* 0 for 1 */
    uint32_t min, max;    /* 0 for no bound */
    bool is_shadow;
    double kill_at;     /* one of 16 workers of the first machine dies then */
    double from, until; /* the requests that count */
};

struct site_result {
    double served[4], shed[4]; /* the share of each traffic; served is within 20 usual latencies */
    double busy;               /* the seconds of work that were served, for each second */
    double p99, mean_latency;  /* of all that were answered */
    double delayed;            /* the share that waited for a slot */
    unsigned most_in_flight;
};

struct site_result simulate(struct site site, uint64_t seed);

#endif
