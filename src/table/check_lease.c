/* The part of check.h that is for caps. */
#include "table/check.h"

#include "table/encoding.h"
#include "table/slots.h"

/* The key's leases that last beyond `now_ns`. Its state is NULL if the key has no slot. */
static struct lease_list leases_of(const struct change *change, struct table_check *check,
                                   uint64_t now_ns)
{
    check->slot = check_find_slot(change->table, check);
    struct lease_list list = {change, check->segment, check->slot.state};
    if (list.state)
        pk_leases_drop_expired(list, now_ns);
    return list;
}

static struct lease lease_from_now(const struct table_check *check, uint64_t id, uint64_t now_ns)
{
    return (struct lease){id, now_ns + check->limiter->rate.lease_ns};
}

uint64_t pk_check_new_lease_id(const struct table *table, const struct table_check *check,
                               uint64_t now_ns)
{
    uint64_t unique[] = {now_ns ^ check->key_hash,
                         ++extension_of(table, check->segment)->lease_sequence};
    return lease_id_from(siphash(table->store.hash_key, unique, sizeof unique));
}

bool pk_check_take_lease(const struct change *change, struct table_check *check, uint64_t id,
                         uint64_t now_ns)
{
    struct table *table = change->table;
    struct segment *segment = &table->segments[check->segment];
    struct lease_list list = leases_of(change, check, now_ns);
    if (!list.state && !lease_share_is_full(table)) {
        /* Any time here tells every release that some slots cannot be evicted. */
        segment->banned_until_ns = max_u64(segment->banned_until_ns, 1);
        check->slot =
            pk_slot_insert(change, check->segment, tag_of(check->limiter, check->key_hash),
                           (struct state){.limit = check->limiter->limit_index, .ban = true});
        list.state = check->slot.state;
    }
    if (list.state && !state_has_leases(list.state)) {
        change_save(change, list.state, sizeof *list.state);
        list.state->limit = check->limiter->limit_index; /* Its old record may have been freed. */
    }
    bool is_taken = list.state && pk_leases_add(list, lease_from_now(check, id, now_ns));
    change_commit(change);
    check->lease = is_taken ? id : 0;
    return is_taken;
}

void pk_check_release(const struct change *change, struct table_check *check, uint64_t id,
                      uint64_t now_ns)
{
    struct lease_list list = leases_of(change, check, now_ns);
    if (list.state && pk_leases_remove(list, id))
        check->flags |= PENSTOCK_FLAG_FOUND;
}

penstock_status pk_check_renew(const struct change *change, struct table_check *check, uint64_t id,
                               uint64_t now_ns)
{
    struct lease_list list = leases_of(change, check, now_ns);
    penstock_status status =
        list.state ? pk_leases_extend(list, lease_from_now(check, id, now_ns)) : PENSTOCK_EXPIRED;
    if (status == PENSTOCK_OK)
        check->flags |= PENSTOCK_FLAG_FOUND;
    return status == PENSTOCK_EXPIRED ? PENSTOCK_OK : status;
}
