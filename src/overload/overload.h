/*
 * `limit: auto`: one cap and one queue for all the workers of a machine.
 *
 * controller.h finds the cap, and admission.h hands out its slots. Both are pure. This header puts
 * them in shared memory, and wakes a request when another process gives it a slot.
 */
#ifndef PENSTOCK_OVERLOAD_OVERLOAD_H
#define PENSTOCK_OVERLOAD_OVERLOAD_H

#include <penstock.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "overload/admission.h"

struct auto_bounds {
    uint32_t min, max; /* both 0 where there is no automatic cap */
};

/* Any number of threads may use one. It can be opened before a fork and used after it. */
struct shared_cap;

struct shared_cap_options {
    const char *name;
    bool is_shadow;

    /* Processes that give the same path and name share the cap, through a file whose name starts
     * with the path. If the path is NULL, or no such file can be made, only this process and its
     * children do. Either way it lasts as long as any of them has it open. */
    const char *path;
    const struct stat *access; /* the owner and mode for that file; may be NULL */
    const void *scope;         /* without a path, caps of one scope and name are the same cap */
};

/* NULL without memory. If the file could not be used, `warning` says why. */
struct shared_cap *shared_cap_open(const struct shared_cap_options *options,
                                   penstock_error *warning);
void shared_cap_close(struct shared_cap *cap);

/* Removes the files of this path's caps that no process has open, as after a kill or an exit. */
void shared_caps_sweep(const char *path);

/* A request's claim, as its own process knows it. The caller sets these three members and the first
 * members of the claim, and zeroes the rest. It must not move until it has left. */
struct slot_request {
    struct shared_cap *cap;
    penstock_wake *wake; /* may be NULL */
    void *context;

    struct claim claim;
    uint64_t worker_token;
    unsigned forks;
    bool is_woken;
    LIST_ENTRY(slot_request) link;
};

/* As the calls of admission.h. A cap that a stopped process has locked admits everything, and
 * leaves the claim's state at CLAIM_NONE. */
bool shared_cap_enter(struct slot_request *request, struct auto_bounds bounds);
void shared_cap_poll(struct slot_request *request);
void shared_cap_set_uploading(struct slot_request *request, bool is_uploading);
void shared_cap_leave(struct slot_request *request, enum ending_kind ending);

/* When a queued request is to be polled, unless it is woken first. */
uint64_t slot_request_wait_ns(const struct slot_request *request);

struct cap_figures {
    bool is_limiting;
    uint32_t cap; /* 0 while there is none */
    uint32_t in_flight, queued;
    uint64_t latency_ns;
    uint64_t shed[PRIORITIES];
};

struct cap_figures shared_cap_read(struct shared_cap *cap);

/* Call it about once a second. It returns true in one of the processes that claim slots, once,
 * after the cap has started or stopped limiting. */
bool shared_cap_tick(struct shared_cap *cap, struct cap_figures *figures);

/* For recording the figures once for all the cap's processes. About once a second, one caller gets
 * a number that tells this cap from other machines'. The others get 0, as all do while it is idle.
 */
uint64_t shared_cap_take_turn(struct shared_cap *cap);

#endif
