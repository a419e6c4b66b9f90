/*
 * A key's leases under a cap. They lie in one state, which is marked as a ban so that no release
 * of Penstock evicts it.
 *
 * A single lease lies in the state itself: the value is its id, and `until_ns` its expiry. More lie
 * in chunks, in order of expiry. There an entry's `cost` is a lease's id, and the first chunk's
 * `used` is the number of leases. Unlike a log's entries, two never merge.
 *
 * The calls that write need the segment's lock, and commit.
 */
#ifndef PENSTOCK_STORE_LEASES_H
#define PENSTOCK_STORE_LEASES_H

#include "store/chunks.h"

/* A real ban has no value. */
static inline bool state_has_leases(const struct state *state)
{
    return state->ban && state->value;
}

/* How many of a state's leases last beyond `now_ns`. */
uint64_t pk_leases_held(const struct table *table, const struct state *state, uint64_t now_ns);

/* A state, and what is needed to change its leases. */
struct lease_list {
    const struct change *change;
    uint32_t segment;
    struct state *state;
};

struct lease {
    uint64_t id, expiry_ns;
};

void pk_leases_drop_expired(struct lease_list list, uint64_t now_ns);

/* Returns false, having changed nothing, if leases have their whole share of the table. */
bool pk_leases_add(struct lease_list list, struct lease lease);

/* Returns whether the lease was there. */
bool pk_leases_remove(struct lease_list list, uint64_t id);

/* Moves a lease's expiry, but never to an earlier time. Returns PENSTOCK_EXPIRED if the lease is
 * not there, and PENSTOCK_FULL if the table has no space to move it. */
penstock_status pk_leases_extend(struct lease_list list, struct lease lease);

#endif
