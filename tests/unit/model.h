/* One key under one limit, as plainly as it can be said: a balance, or a list of every take or
 * lease. It knows only what remains at a time, and finds every wait by bisection. */
#ifndef PENSTOCK_TESTS_MODEL_H
#define PENSTOCK_TESTS_MODEL_H

#include "support.h"

__extension__ typedef __int128 int128;

enum {
    MODEL_USES = 2048
};

struct model {
    penstock_limit limit;
    int128 lack; /* of a bucket at `since`, in tokens times the period */
    int64_t since;
    size_t count;
    struct {
        int64_t time;
        uint64_t cost;
        int64_t until;  /* the end of its calendar window, or of its lease */
        uint64_t lease; /* its id */
    } uses[MODEL_USES];
};

bool model_fits(const struct model *model, int64_t now, uint64_t cost);
void model_spend(struct model *model, int64_t now, uint64_t cost);
void model_refund(struct model *model, int64_t now, uint64_t cost, int64_t taken);
/* For a cap. The last two return whether the lease was held. */
void model_lease(struct model *model, int64_t now, uint64_t lease);
bool model_release(struct model *model, int64_t now, uint64_t lease);
bool model_renew(struct model *model, int64_t now, uint64_t lease);

void model_change(struct model *model, int64_t now, const penstock_limit *limit);

/* The decision for a take that spends nothing. */
penstock_decision model_peek(const struct model *model, int64_t now, int64_t banned_until,
                             uint64_t cost);

#endif
