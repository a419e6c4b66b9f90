#include "table/encoding.h"

/* A damaged file may have any `end`. */
static unsigned entry_count(const struct chunk *chunk)
{
    return (unsigned)min_u64(chunk->end, CHUNK_ENTRIES);
}

static struct chunk *chunk_of(struct lease_list list, uint64_t number)
{
    return chunk_at(chunks_of(list.change->table), number);
}

static struct chunk *first_chunk(struct lease_list list)
{
    return chunk_of(list, list.state->value);
}

uint64_t pk_leases_count(const struct table *table, const struct state *state, uint64_t now_ns)
{
    if (!state || state->until_ns <= now_ns || !state->chunked)
        return state && state->until_ns > now_ns;
    const struct chunk *chunk = chunk_at(chunks_of(table), state->value);
    uint64_t count = chunk->used;
    for (uint32_t left = chunks_of(table).count; left; left--) {
        for (unsigned i = 0; i < entry_count(chunk); i++, count--)
            if (chunk->entries[i].expiry_ns > now_ns || !count)
                return count;
        chunk = chunk_at(chunks_of(table), chunk->next);
    }
    return count;
}

/* ---- Writing. Nothing in this part commits. ------------------------------------------------- */

static void set_state(struct lease_list list, uint64_t value, uint64_t until_ns, bool chunked)
{
    change_state(list.change, list.state,
                 (struct state){until_ns, value, list.state->limit,
                                .is_protected = list.state->is_protected, .chunked = chunked});
}

/* Brings the state and the first chunk up to date, once the other chunks are. */
static void set_ends(struct lease_list list, uint32_t first, uint32_t last, uint64_t count)
{
    struct chunk *head = chunk_to_relink(list.change, first);
    const struct chunk *tail = chunk_of(list, last);
    head->previous = last;
    head->used = count;
    set_state(list, first, tail->entries[sub_floored(entry_count(tail), 1)].expiry_ns, true);
}

static void give_back(struct lease_list list, uint32_t number)
{
    pk_chunks_give_back(list.change, list.stripe, list.state, number, number);
}

static void remove_at(struct lease_list list, struct log_position at)
{
    uint32_t first = (uint32_t)list.state->value, last = first_chunk(list)->previous;
    uint64_t count = sub_floored(first_chunk(list)->used, 1);
    struct chunk *chunk = chunk_to_rewrite(list.change, at.chunk);
    chunk_remove_entry(chunk, at.index);
    if (!chunk->end) {
        if (at.chunk == first) {
            first = chunk->next;
        } else if (at.chunk == last) {
            last = chunk->previous;
        } else {
            chunk_to_relink(list.change, chunk->previous)->next = chunk->next;
            chunk_to_relink(list.change, chunk->next)->previous = chunk->previous;
        }
        give_back(list, at.chunk);
    }
    if (count > 1) {
        set_ends(list, first, last, count);
        return;
    }
    struct log_entry only = chunk_of(list, first)->entries[0];
    give_back(list, first);
    set_state(list, only.cost, only.expiry_ns, false);
}

/* Where a lease with this expiry belongs. That is at the end, unless the limit's lease was longer
 * when others were taken. */
static struct log_position position_for(struct lease_list list, uint64_t expiry_ns)
{
    uint32_t number = first_chunk(list)->previous;
    for (uint32_t left = chunks_of(list.change->table).count;
         left && number != list.state->value &&
         chunk_of(list, number)->entries[0].expiry_ns > expiry_ns;
         left--)
        number = chunk_of(list, number)->previous;
    const struct chunk *chunk = chunk_of(list, number);
    unsigned index = entry_count(chunk);
    while (index && chunk->entries[index - 1].expiry_ns > expiry_ns)
        index--;
    return (struct log_position){number, index};
}

static bool is_full_at(struct lease_list list, struct log_position at)
{
    return entry_count(chunk_of(list, at.chunk)) == CHUNK_ENTRIES;
}

/* If the chunk there is full, `spare` follows it and gets its last entry. */
static void insert_at(struct lease_list list, struct log_position at, struct lease lease,
                      uint32_t spare)
{
    uint32_t last = first_chunk(list)->previous;
    struct chunk *chunk = chunk_to_rewrite(list.change, at.chunk);
    struct log_entry moving = {lease.expiry_ns, lease.id};
    for (unsigned i = at.index; i < entry_count(chunk); i++) {
        struct log_entry displaced = chunk->entries[i];
        chunk->entries[i] = moving;
        moving = displaced;
    }
    if (spare) {
        *chunk_to_rewrite(list.change, spare) = (struct chunk){.next = chunk->next, at.chunk};
        if (at.chunk == last)
            last = spare;
        else
            chunk_to_relink(list.change, chunk->next)->previous = spare;
        chunk->next = spare;
        chunk = chunk_of(list, spare);
    }
    chunk->entries[chunk->end++] = moving;
    set_ends(list, (uint32_t)list.state->value, last, (uint64_t)first_chunk(list)->used + 1);
}

/* Moves the only lease into a chunk. */
static void start_chunks(struct lease_list list, uint32_t number)
{
    struct chunk *chunk = chunk_to_rewrite(list.change, number);
    chunk->entries[chunk->end++] = (struct log_entry){list.state->until_ns, list.state->value};
    set_ends(list, number, number, 1);
}

/* Its chunk is 0 if the lease is not there. Work is mostly short, so a lease to release is sought
 * from the newest chunk, and one to renew from the oldest. */
static struct log_position find(struct lease_list list, uint64_t id, bool from_newest)
{
    uint32_t first = (uint32_t)list.state->value, last = first_chunk(list)->previous;
    uint32_t number = from_newest ? last : first;
    for (uint32_t left = chunks_of(list.change->table).count; left; left--) {
        const struct chunk *chunk = chunk_of(list, number);
        for (unsigned i = 0; i < entry_count(chunk); i++)
            if (chunk->entries[i].cost == id)
                return (struct log_position){number, i};
        if (number == (from_newest ? first : last))
            break;
        number = from_newest ? chunk->previous : chunk->next;
    }
    return (struct log_position){0};
}

/* ---- The calls ------------------------------------------------------------------------------ */

void pk_leases_drop_expired(struct lease_list list, uint64_t now_ns)
{
    for (uint64_t left = (uint64_t)chunks_of(list.change->table).count * CHUNK_ENTRIES;
         left && list.state->chunked && first_chunk(list)->entries[0].expiry_ns <= now_ns; left--) {
        remove_at(list, (struct log_position){(uint32_t)list.state->value, 0});
        change_commit(list.change);
    }
    if (list.state->value && !list.state->chunked && list.state->until_ns <= now_ns)
        set_state(list, 0, 0, false);
    change_commit(list.change);
}

bool pk_leases_need_chunk(struct lease_list list, uint64_t expiry_ns)
{
    return list.state->chunked ? is_full_at(list, position_for(list, expiry_ns))
                               : list.state->value;
}

bool pk_leases_add(struct lease_list list, struct lease lease)
{
    bool has_chunks = list.state->chunked, grows = pk_leases_need_chunk(list, lease.expiry_ns);
    uint32_t spare = grows ? pk_chunk_take(list.change, list.stripe, list.state) : 0;
    if (grows && !spare)
        return false;
    if (!has_chunks && grows)
        start_chunks(list, spare);
    if (has_chunks || grows)
        insert_at(list, position_for(list, lease.expiry_ns), lease, has_chunks ? spare : 0);
    else
        set_state(list, lease.id, lease.expiry_ns, false);
    change_commit(list.change);
    return true;
}

bool pk_leases_remove(struct lease_list list, uint64_t id)
{
    struct log_position at = list.state->chunked ? find(list, id, true) : (struct log_position){0};
    if (at.chunk)
        remove_at(list, at);
    else if (id && !list.state->chunked && list.state->value == id)
        set_state(list, 0, 0, false);
    else
        return false;
    change_commit(list.change);
    return true;
}

penstock_status pk_leases_extend(struct lease_list list, struct lease lease)
{
    if (!list.state->chunked) {
        if (!lease.id || list.state->value != lease.id)
            return PENSTOCK_EXPIRED;
        set_state(list, lease.id, max_u64(list.state->until_ns, lease.expiry_ns), false);
        change_commit(list.change);
        return PENSTOCK_OK;
    }
    struct log_position old = find(list, lease.id, false), at = position_for(list, lease.expiry_ns);
    if (!old.chunk)
        return PENSTOCK_EXPIRED;
    if (chunk_of(list, old.chunk)->entries[old.index].expiry_ns >= lease.expiry_ns)
        return PENSTOCK_OK;
    bool grows = is_full_at(list, at);
    uint32_t spare = grows ? pk_chunk_take(list.change, list.stripe, list.state) : 0;
    if (grows && !spare)
        return PENSTOCK_FULL;
    insert_at(list, at, lease, spare); /* That is after the old entry, which stays in its place. */
    remove_at(list, old);
    change_commit(list.change);
    return PENSTOCK_OK;
}
