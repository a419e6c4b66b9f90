/* One check of a group, and the operations on it. They need the lock of the check's segment. */
#ifndef PENSTOCK_STORE_CHECK_H
#define PENSTOCK_STORE_CHECK_H

#include "store/change.h"

struct table_check {
    struct table_limiter *limiter;
    const struct table_check *same_as; /* an earlier target that has taken over this one's cost */
    uint64_t key_hash;
    uint32_t segment;
    struct slot slot; /* where its state was last seen, if anywhere */
    uint64_t cost;
    uint64_t taken_ns;
    uint64_t ban_ns;

    /* What pk_check_evaluate finds. */
    penstock_verdict verdict;
    bool is_over_limit;
    bool is_new;
    bool overflows; /* it has no slot and can get none, so it shares the limit's overflow state */
    bool needs_chunk;
    uint32_t flags;
};

/* Finds the verdict of a take. It may reclaim, move and commit, but changes no answer. */
penstock_status pk_check_evaluate(struct change *change, struct table_check *check,
                                  uint64_t now_ns);

/* Readies the room for a spend or a ban, in a group of `count`. These commit. */
penstock_status pk_check_prepare_spend(struct change *change, const struct table_check *check,
                                       size_t count);
penstock_status pk_check_prepare_ban(struct change *change, const struct table_check *check,
                                     size_t count);

/* Gives the target its limit's ban as `ban_ns`, if there is one and bans have room for it. */
void pk_check_propose_ban(struct table *table, struct table_check *check);

/* These do not commit, so that a group's are done together or not at all. */
void pk_check_spend(const struct change *change, struct table_check *check, uint64_t now_ns,
                    uint64_t due_ns);
void pk_check_refuse(const struct change *change, const struct table_check *check, uint64_t now_ns);
void pk_check_reset(const struct change *change, struct table_check *check, uint64_t now_ns);
void pk_check_refund(const struct change *change, const struct table_check *check, uint64_t now_ns);

/* Banning takes two steps, so that a group can see that all its bans fit. The first is false if
 * this one does not, and the second gives the slot back with an `until_ns` of 0. */
bool pk_check_reserve_ban(const struct change *change, const struct table_check *check);
void pk_check_ban(const struct change *change, struct table_check *check, uint64_t until_ns);

/* The key as it stands, with the verdict for this cost. */
penstock_decision pk_check_report(const struct table *table, const struct table_check *check,
                                  uint64_t now_ns, uint64_t cost);

#endif
