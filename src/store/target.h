/* One check of a group, and the operations on it. They need the lock of the check's segment. */
#ifndef PENSTOCK_STORE_TARGET_H
#define PENSTOCK_STORE_TARGET_H

#include "store/change.h"

struct target {
    struct table_limiter *limiter;
    const struct target *same_as; /* an earlier target that has taken over this one's cost */
    uint64_t key_hash;
    uint32_t segment;
    struct slot slot; /* where its state was last seen, if anywhere */
    uint64_t cost;
    uint64_t taken_ns;
    uint64_t ban_ns;

    /* What pk_target_judge finds. */
    penstock_verdict verdict;
    bool lacks_room;
    bool is_new;
    bool overflows; /* it has no slot and can get none, so it shares the limit's overflow state */
    bool needs_chunk;
    uint32_t flags;
};

/* Finds the verdict of a take. It may reclaim, move and commit, but changes no answer. */
penstock_status pk_target_judge(struct change *change, struct target *target, uint64_t now);

/* Readies the room for a spend or a ban, in a group of `count`. These commit. */
penstock_status pk_target_prepare_spend(struct change *change, const struct target *target,
                                        size_t count);
penstock_status pk_target_prepare_ban(struct change *change, const struct target *target,
                                      size_t count);

/* Gives the target its limit's ban as `ban_ns`, if there is one and bans have room for it. */
void pk_target_propose_ban(struct table *table, struct target *target);

/* These do not commit, so that a group's are done together or not at all. */
void pk_target_spend(const struct change *change, struct target *target, uint64_t now,
                     uint64_t due);
void pk_target_refuse(const struct change *change, const struct target *target, uint64_t now);
void pk_target_reset(const struct change *change, struct target *target, uint64_t now);
void pk_target_refund(const struct change *change, const struct target *target, uint64_t now);

/* Banning takes two steps, so that a group can see that all its bans fit. The first is false if
 * this one does not, and the second gives the slot back with an `until_ns` of 0. */
bool pk_target_claim_ban(const struct change *change, const struct target *target);
void pk_target_ban(const struct change *change, struct target *target, uint64_t until_ns);

/* The key as it stands, with the verdict for this cost. */
penstock_decision pk_target_report(const struct table *table, const struct target *target,
                                   uint64_t now, uint64_t cost);

#endif
