/* One check of a group, as the table decides it. Every call needs the lock of its segment. */
#ifndef PENSTOCK_TABLE_CHECK_H
#define PENSTOCK_TABLE_CHECK_H

#include "table/change.h"

struct table_check {
    struct table_limiter *limiter;
    const penstock_check *given;
    const struct table_check *same_as; /* an earlier check that took over this one's cost */
    uint64_t key_hash;
    uint32_t segment;
    bool is_on_clock; /* the time is the store's, and not a caller's */
    struct slot slot; /* where its state was last seen, if anywhere */
    uint64_t cost;
    uint64_t taken_ns;
    uint64_t ban_ns;

    /* What pk_check_evaluate finds. */
    penstock_verdict verdict;
    bool is_over_limit;
    bool is_new;
    bool overflows; /* it can get no slot, so it shares the limit's overflow state */
    bool needs_chunk;
    uint32_t flags;

    uint64_t lease;   /* the one that it has taken */
    bool is_declined; /* its cap has room, but the table has none for the lease */
};

/* Inserting a key can move others, so every step checks that the slot is still the key's. */
static inline struct slot check_find_slot(const struct table *table,
                                          const struct table_check *check)
{
    uint64_t tag = tag_of(check->limiter, check->key_hash);
    if (check->overflows)
        return (struct slot){NULL, &table->limits[check->limiter->limit_index].overflow};
    if (check->slot.tag && *check->slot.tag == tag)
        return check->slot;
    return table_find(table, check->segment, tag);
}

/* A limit with a count of 0 stores nothing: it admits a cost of 0 and no other. */
static inline bool check_has_state(const struct table_check *check)
{
    return check->limiter->rate.count > 0;
}

/* Whether a take that passes, or a charge, has something to record. */
static inline bool check_spends(const struct table_check *check)
{
    return check->cost && check_has_state(check) && !check->same_as &&
           !(check->given->flags & PENSTOCK_CHECK_NO_SPEND);
}

/* How long the key's ban has left to run, or 0. */
static inline uint64_t check_ban_left_ns(const struct table *table, const struct table_check *check,
                                         uint64_t now_ns)
{
    if (table->segments[check->segment].banned_until_ns <= now_ns)
        return 0;
    const struct state *ban = table_find(table, check->segment, tag_for(check->key_hash, 0)).state;
    return ban ? sub_floored(ban->until_ns, now_ns) : 0;
}

/* Finds the verdict of a take. It may reclaim, move and commit, but it changes no key's usage. */
penstock_status pk_check_evaluate(struct change *change, struct table_check *check,
                                  uint64_t now_ns);

/* These reserve the space for a spend or a ban, in a group of `count` checks. They commit. */
penstock_status pk_check_prepare_spend(struct change *change, const struct table_check *check,
                                       size_t count);
penstock_status pk_check_prepare_ban(struct change *change, const struct table_check *check,
                                     size_t count);

/* Sets `ban_ns` to the limit's ban, if the limit has one and bans are within their share. */
void pk_check_propose_ban(struct table *table, struct table_check *check);

/* These do not commit, so that a group's are done together or not at all. */
void pk_check_spend(const struct change *change, struct table_check *check, uint64_t now_ns,
                    uint64_t due_ns);
void pk_check_refuse(const struct change *change, const struct table_check *check, uint64_t now_ns);
void pk_check_reset(const struct change *change, struct table_check *check, uint64_t now_ns);
void pk_check_unban(const struct change *change, struct table_check *check, uint64_t now_ns);
void pk_check_refund(const struct change *change, const struct table_check *check, uint64_t now_ns);

/* An id that no other lease of the check's segment is likely to have, and that nobody can guess. */
uint64_t pk_check_new_lease_id(const struct table *table, const struct table_check *check,
                               uint64_t now_ns);

/* These are for a cap, and commit. Taking returns false if the table has no space for the lease. */
bool pk_check_take_lease(const struct change *change, struct table_check *check, uint64_t id,
                         uint64_t now_ns);
void pk_check_release(const struct change *change, struct table_check *check, uint64_t id,
                      uint64_t now_ns);
penstock_status pk_check_renew(const struct change *change, struct table_check *check, uint64_t id,
                               uint64_t now_ns);

/* Banning takes two steps, so that a group can first see whether all its bans fit. The first step
 * returns false if this ban gets no slot. The second, given an `until_ns` of 0, frees the slot. */
bool pk_check_reserve_ban(const struct change *change, const struct table_check *check);
void pk_check_ban(const struct change *change, struct table_check *check, uint64_t until_ns);

/* The key's present figures, with the verdict for this cost. */
penstock_decision pk_check_report(const struct table *table, const struct table_check *check,
                                  uint64_t now_ns, uint64_t cost);

#endif
