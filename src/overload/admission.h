/*
 * The slots and the queue of an automatic cap. Like the controller, it is a pure function of time
 * and calls, and holds no pointers, so a machine's workers can share it and a simulation can drive
 * it.
 *
 * A free slot goes to the highest priority, and within that to the key that has had the least
 * lately. Once a queue stands, waiting counts against a request too: better to serve a new one
 * quickly than an old one whose client is about to give up.
 */
#ifndef PENSTOCK_OVERLOAD_ADMISSION_H
#define PENSTOCK_OVERLOAD_ADMISSION_H

#include "overload/controller.h"

enum {
    WAITERS_MAX = 1024,
    WORKERS_MAX = 1024,
    USE_CELLS = 1024, /* in each of two rows */
    NO_WAITER = UINT16_MAX,
};

enum priority {
    PRIORITY_LOW,
    PRIORITY_NORMAL,
    PRIORITY_HIGH,
    PRIORITIES
};

enum claim_state {
    CLAIM_NONE,
    CLAIM_QUEUED,
    CLAIM_ADMITTED,
    CLAIM_UPLOADING, /* admitted, but its body is still arriving */
    CLAIM_SHED,
};

/* One request's part in the cap. The caller sets the members down to `waited_ns`, and zeroes the
 * rest. */
struct claim {
    uint32_t key_hash;
    uint16_t worker;
    uint8_t route;
    uint8_t priority;
    bool cannot_queue;  /* its worker can do nothing else meanwhile */
    uint64_t wait_ns;   /* 0 for the default */
    uint64_t waited_ns; /* before it came here, as far as that is known */

    uint8_t state;
    bool is_low_phase;
    uint16_t waiter; /* while it is queued */
    uint32_t in_flight, generation;
    uint64_t since_ns, deadline_ns;
    uint64_t upload_start_ns,
        upload_ns; /* of this wait for its body, and the length of the earlier */
};

/* A slot counts for one or two generations, and then no longer. */
struct aging_count {
    uint32_t generation, counts[2];
    uint64_t ends_ns;
};

struct worker_slots {
    uint32_t in_flight, recent[2];
    uint16_t decided; /* its waiters that have been admitted or shed, and do not know yet */
};

struct admission {
    struct controller controller;

    /* A long poll or a request that hangs would keep the backend's other work out. So only recent
     * requests count against the controller's cap. All count against `max`. */
    uint32_t in_flight;
    struct aging_count recent, uploading;

    uint64_t shed_ns;           /* when it last shed a request */
    uint64_t late_since_ns;     /* since when every request has come late; 0 if the last did not */
    uint64_t too_late_since_ns; /* the same for being shed because of that */
    uint64_t proxy_lag_ns;      /* how far the proxy's clock seems to be behind ours */
    uint64_t shed[PRIORITIES];
    double shadow_slots; /* how many more a shadow cap would admit now */

    uint16_t waiting_count, free_count, waiter_count, worker_count;
    bool has_news; /* some worker's `decided` has risen; for the caller to clear */

    /* A count-min sketch of admissions. Newer ones weigh more, which is the same as a decay. */
    uint64_t use_epoch_ns, use_weighed_ns;
    float use_weight;
    float use[2][USE_CELLS];

    struct worker_slots workers[WORKERS_MAX];
    uint16_t waiting[WAITERS_MAX], free[WAITERS_MAX];
    struct claim waiters[WAITERS_MAX];
};

/* Each of these may admit or shed other claims. */

/* Admits, queues or sheds a new claim. A shadow cap admits it in any case, and returns false if it
 * would have shed it. */
bool admission_enter(struct admission *admission, struct claim *claim, uint64_t now_ns);

/* Brings a queued claim up to date. Call it at its deadline, and when its waiter has been decided.
 */
void admission_poll(struct admission *admission, struct claim *claim, uint64_t now_ns);

/* A slow upload gives its slot up after a moment, and takes one again at its end, free or not. If
 * it comes in parts, that moment is for all of them, and the time between them is the backend's. */
void admission_set_uploading(struct admission *admission, struct claim *claim, bool is_uploading,
                             uint64_t now_ns);

/* Ends a claim in any state. */
void admission_leave(struct admission *admission, struct claim *claim, enum ending_kind ending,
                     uint64_t now_ns);

/* Mends what a worker's death in one of these calls has left half done. */
void admission_recount(struct admission *admission);

/* Drops all that a worker has. */
void admission_drop_worker(struct admission *admission, uint16_t worker, uint64_t now_ns);

/* Lets time pass. */
void admission_advance(struct admission *admission, uint64_t now_ns);

/* How long a request may wait by default. */
uint64_t admission_default_wait_ns(const struct admission *admission);

#endif
