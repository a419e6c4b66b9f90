/* The checks of a group, as the table decides them. Every call needs the lock of its stripe. */
#ifndef PENSTOCK_TABLE_CHECK_H
#define PENSTOCK_TABLE_CHECK_H

#include "table/limiter.h"

struct table_check {
    struct table_limiter *limiter;
    const penstock_check *given;
    const struct rate *rate; /* the limiter's, or that with the check's count; see group.c */
    const struct table_check *same_as; /* an earlier check that took over this one's cost */
    uint64_t key_hash;
    uint32_t stripe;
    struct state *slot; /* NULL for a new key. Find it again after a call that may move */
    uint64_t cost;
    uint64_t taken_ns;
    uint64_t ban_ns;

    /* What pk_check_evaluate finds. */
    penstock_verdict verdict;
    bool is_over_limit;
    bool needs_chunk;
    uint32_t flags;

    uint8_t ban_count; /* the key's past bans plus 1, if a refusal starts a ban that grows */
    uint64_t lease;    /* the one that it has taken */
    bool is_declined;  /* its limit has room, but the table has none for it */
};

static inline void check_find_slot(const struct table *table, struct table_check *check)
{
    check->slot = table_find(table, tag_of(check->limiter, check->key_hash));
}

static inline bool check_is_cap(const struct table_check *check)
{
    return check->limiter->base.is_cap;
}

static inline bool check_is_protected(const struct table_check *check)
{
    return check->given->flags & PENSTOCK_CHECK_PROTECTED;
}

/* A limit with a count of 0 stores nothing: it admits a cost of 0 and no other. */
static inline bool check_has_state(const struct table_check *check)
{
    return check->rate->count > 0;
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
    if (table->stripes[check->stripe].banned_until_ns <= now_ns)
        return 0;
    const struct state *ban = table_find(table, tag_for(check->key_hash, 0));
    return ban ? sub_floored(ban->until_ns, now_ns) : 0;
}

/* Finds the verdict of a take. It may commit, but it changes no key's usage. */
void pk_check_evaluate(const struct change *change, struct table_check *check, uint64_t now_ns);

/* Sets the ban that the check's refusal starts. */
void pk_check_choose_ban(const struct table *table, struct table_check *check, uint64_t now_ns);

/* These find the space for what the check is to write. They may move, and return false if there is
 * none. A slot that they add is the same as none, until it is written. */
bool pk_check_reserve_slot(struct change *change, struct table_check *check, uint64_t now_ns);
bool pk_check_reserve_ban(struct change *change, const struct table_check *check,
                          bool is_asked_for);

/* The same for a check that needs a chunk, in a group that needs `count`. A log can do without. */
void pk_check_reserve_chunk(struct change *change, const struct table_check *check, uint32_t count);

/* These do not commit, so that a group's are done together or not at all. */
void pk_check_spend(const struct change *change, struct table_check *check, uint64_t now_ns,
                    uint64_t due_ns);
void pk_check_refuse(const struct change *change, const struct table_check *check, uint64_t now_ns);
void pk_check_refund(const struct change *change, const struct table_check *check, uint64_t now_ns);
void pk_check_ban(const struct change *change, struct table_check *check, uint64_t now_ns);
void pk_check_unban(const struct change *change, struct table_check *check, uint64_t now_ns);
void pk_check_reset(const struct change *change, struct table_check *check, uint64_t now_ns);

/* An id that no other lease of the check's stripe is likely to have, and that nobody can guess. */
uint64_t pk_check_new_lease_id(const struct table *table, const struct table_check *check,
                               uint64_t now_ns);

/* These are for a cap, and commit. Taking returns false if the table has no space for the lease,
 * and so does renewing, which may move. */
bool pk_check_take_lease(const struct change *change, struct table_check *check, uint64_t id,
                         uint64_t now_ns);
void pk_check_release(const struct change *change, struct table_check *check, uint64_t id,
                      uint64_t now_ns);
bool pk_check_renew(struct change *change, struct table_check *check, uint64_t id, uint64_t now_ns);

/* The key's present figures, with the verdict for this cost. */
penstock_decision pk_check_report(const struct table *table, const struct table_check *check,
                                  uint64_t now_ns, uint64_t cost);

/* ---- A group -------------------------------------------------------------------------------- */

struct group {
    const struct store_request *request;
    struct table *table;
    struct table_check *checks, *end;
    uint32_t *stripes; /* those of the checks, each once, in rising order */
    size_t stripe_count;
    uint64_t now_ns;
    struct change change;
    penstock_verdict verdict;
};

static inline void find_slots(const struct group *group)
{
    for (struct table_check *check = group->checks; check < group->end; check++)
        check_find_slot(group->table, check);
}

/* For a group of one check: locks its stripe, begins the change, and chooses the time. */
penstock_status pk_table_lock_key(struct group *group);

/* Does the request, once the stripes are locked, the time is chosen and the slots are found. */
penstock_status pk_table_decide_group(struct group *group);

#endif
