/*
 * Listing a name's counts, bans and accounts while decisions go on.
 *
 * A stripe is locked only to note the tags of one segment, or to copy one key. The caller's
 * function runs with no lock held.
 */
#include "table/account.h"
#include "table/store/store.h"

struct listing {
    const struct table_limiter *limiter;
    struct table *table;
    entry_visitor *visit; /* this and the next are for a limiter */
    void *context;
    const penstock_meter_query *query; /* for a meter */
};

static bool is_listed(const struct listing *listing, const struct state *slot)
{
    const struct table *table = listing->table;
    const struct limit_record *limit = limit_of(table, slot);
    const struct rate *rate = &listing->limiter->rate;
    if (name_at(table, limit->name)->hash != tag_for(listing->limiter->base.keyless_hash, 0))
        return false;
    return slot_kind(slot) == SLOT_ACCOUNT || slot_kind(slot) == SLOT_BAN ||
           (slot_kind(slot) == SLOT_USAGE && limit->algorithm_id == FIXED_WINDOW &&
            rate_stored_id(rate) == FIXED_WINDOW && limit->period_ns == rate->period_ns);
}

static void give_account(const penstock_meter_query *query, struct account *account)
{
    size_t count = 0;
    for (size_t i = 0; i < account->count; i++)
        if (account->periods[i].next_end_ns > query->since_ns)
            account->periods[count++] = account->periods[i];
    query->visit(query->context, &(penstock_account){{account->key, account->key_size},
                                                     account->periods,
                                                     .period_count = count});
}

static bool list_key(const struct listing *listing, uint64_t tag)
{
    struct table *table = listing->table;
    struct stripe *stripe = &table->stripes[stripe_for(table, tag)];
    if (!lock_take(table, &stripe->lock))
        return false;
    stripe->clock_ns = max_u64(stripe->clock_ns, table_now(table));
    const struct state *slot = table_find(table, tag);
    struct account account;
    penstock_entry entry = {0};
    bool is_there = slot && !is_expired(table, slot) &&
                    (slot_kind(slot) == SLOT_ACCOUNT) == !!listing->query &&
                    (!listing->query || pk_account_read(&account, chunks_of(table), tag, slot));
    if (is_there) {
        bool is_ban = slot_kind(slot) == SLOT_BAN;
        entry = (penstock_entry){(is_ban ? tag : tag_of(listing->limiter, tag)) +
                                     listing->limiter->base.keyless_hash,
                                 is_ban ? 0 : slot->value,
                                 capped_i64(slot->until_ns - state_time_ns(table, stripe, slot)),
                                 .is_protected = slot->is_protected};
    }
    lock_release(table, &stripe->lock);
    if (is_there && listing->query)
        give_account(listing->query, &account);
    else if (is_there)
        listing->visit(listing->context, &entry);
    return true;
}

static bool list_segment(const struct listing *listing, uint32_t stripe, uint32_t index,
                         uint64_t *tags)
{
    struct table *table = listing->table;
    if (!lock_take(table, &table->stripes[stripe].lock))
        return false;
    struct slot_walk walk = {table, segment_at(table, stripe, index), .bucket = NULL};
    size_t count = 0;
    for (const struct state *slot; (slot = next_slot(&walk));)
        if (is_listed(listing, slot))
            tags[count++] = slot_tag(slot);
    lock_release(table, &table->stripes[stripe].lock);
    while (count && list_key(listing, tags[count - 1]))
        count--;
    return !count;
}

/* A split moves keys only to a later segment, so none is missed. */
static bool list(struct listing listing, penstock_error *error)
{
    struct local_store *store = (struct local_store *)listing.limiter->base.store;
    struct table *table = listing.table = pk_store_checked_table(store);
    const penstock_key *key = listing.query ? listing.query->key : NULL;
    uint64_t *tags = malloc(sizeof *tags * SEGMENT_PAGES_MAX * PAGE_SLOTS);
    if (!tags)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    bool ok =
        !table->is_standby &&
        (!key || list_key(&listing, tag_of(listing.limiter, limiter_hash(&listing.limiter->base,
                                                                         key->bytes, key->size))));
    for (uint32_t stripe = 0; ok && !key && stripe < table->stripe_count; stripe++)
        for (uint32_t index = 0; ok && index < segment_count(table, stripe); index++)
            ok = list_segment(&listing, stripe, index, tags);
    free(tags);
    if (ok && table == store->base.table)
        return true;
    if (penstock_store_health(&store->base.base, error) == PENSTOCK_OK)
        pk_fail_plainly(error, PENSTOCK_UNAVAILABLE);
    return false;
}

bool pk_store_list(penstock_limiter *limiter, entry_visitor *visit, void *context,
                   penstock_error *error)
{
    return list(
        (struct listing){(struct table_limiter *)limiter, .visit = visit, .context = context},
        error);
}

static bool list_accounts(penstock_limiter *meter, const penstock_meter_query *query,
                          penstock_error *error)
{
    return list((struct listing){(struct table_limiter *)meter, .query = query}, error);
}

const struct meter_ops pk_table_meters = {.add = pk_table_meter_add, .list = list_accounts};
