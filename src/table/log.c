#include "table/encoding.h"

static void put_entry(const struct change *change, struct log_position at, struct log_entry entry)
{
    struct log_entry *stored =
        &chunk_at(chunks_of(change->table), at.chunk)->entries[at.index % CHUNK_ENTRIES];
    change_save(change, stored, sizeof *stored);
    *stored = entry;
}

static void keep_only(const struct change *change, uint32_t stripe, struct state *state,
                      struct log_entry entry)
{
    pk_chunks_release(change, stripe, state);
    state->chunked = false;
    state->until_ns = entry.expiry_ns;
    state->value = entry.cost;
}

void pk_log_trim(const struct change *change, uint32_t stripe, struct state *state,
                 const struct sliding_log *log)
{
    if (!log->used || !state->chunked || log_same_position(log->oldest, log->newest)) {
        uint64_t expiry_ns = log->used ? log_entry_at(log, log->newest).expiry_ns : 0;
        keep_only(change, stripe, state, (struct log_entry){expiry_ns, log->used});
        return;
    }
    uint32_t first = (uint32_t)state->value;
    uint32_t last = chunk_at(log->area, first)->previous;
    if (first != log->oldest.chunk)
        pk_chunks_give_back(change, stripe, state, first,
                            chunk_at(log->area, log->oldest.chunk)->previous);
    if (last != log->newest.chunk)
        pk_chunks_give_back(change, stripe, state, chunk_at(log->area, log->newest.chunk)->next,
                            last);

    struct chunk *head = chunk_to_relink(change, log->oldest.chunk);
    head->previous = log->newest.chunk;
    head->begin = log->oldest.index;
    head->used = log->used;
    chunk_to_relink(change, log->newest.chunk)->end = log->newest.index + 1;
    state->value = log->oldest.chunk;
    state->until_ns = log_entry_at(log, log->newest).expiry_ns;
}

/* Moves the only entry into a chunk. Returns false if no chunk is free. */
static bool start_chunks(const struct change *change, uint32_t stripe, struct state *state)
{
    uint32_t number = pk_chunk_take(change, stripe, state);
    if (!number)
        return false;
    put_entry(change, (struct log_position){number, 0},
              (struct log_entry){state->until_ns, state->value});
    struct chunk *chunk = chunk_at(chunks_of(change->table), number);
    chunk->end = 1;
    chunk->used = state->value;
    state->chunked = true;
    state->value = number;
    return true;
}

/* Frees an entry of a full chunk, by merging into its successor the entry that this delays least.
 * Always merging the newest would keep a steady client's usage from ever expiring. */
static void merge_closest(struct chunk *chunk)
{
    unsigned best = 0;
    uint128 least = ~(uint128)0;
    for (unsigned i = 0; i + 1 < CHUNK_ENTRIES; i++) {
        const struct log_entry *entry = &chunk->entries[i];
        uint128 delay = (uint128)entry->cost * (entry[1].expiry_ns - entry->expiry_ns);
        if (delay < least) {
            least = delay;
            best = i;
        }
    }
    chunk->entries[best + 1].cost += chunk->entries[best].cost;
    chunk_remove_entry(chunk, best);
}

/* Makes space for one more entry in the last chunk, or adds a chunk. */
static void extend(const struct change *change, uint32_t stripe, const struct state *state,
                   struct chunk *head)
{
    uint32_t last = head->previous;
    const struct chunk *tail = chunk_at(chunks_of(change->table), last);
    if (tail->end < CHUNK_ENTRIES)
        return;
    if (tail->begin > 0) {
        struct chunk *shifted = chunk_to_rewrite(change, last);
        for (; shifted->begin > 0; shifted->begin--)
            chunk_remove_entry(shifted, 0);
        return;
    }
    uint32_t added = pk_chunk_take(change, stripe, state);
    if (added) {
        chunk_at(chunks_of(change->table), added)->previous = last;
        chunk_to_relink(change, last)->next = added;
        head->previous = added;
    } else {
        merge_closest(chunk_to_rewrite(change, last));
        count_event(&change->table->stripes[stripe].merges);
    }
}

void pk_log_append(const struct change *change, uint32_t stripe, struct state *state,
                   const struct sliding_log *log, struct log_entry entry)
{
    if (!log->used) {
        keep_only(change, stripe, state, entry);
        return;
    }
    struct log_entry newest = log_entry_at(log, log->newest);
    bool joins_newest = entry.expiry_ns <= newest.expiry_ns;
    if (!state->chunked && (joins_newest || !start_chunks(change, stripe, state))) {
        if (!joins_newest)
            count_event(&change->table->stripes[stripe].merges);
        state->until_ns = max_u64(entry.expiry_ns, newest.expiry_ns);
        state->value = newest.cost + entry.cost;
        return;
    }
    struct chunk *head = chunk_to_relink(change, state->value);
    head->used = (uint64_t)head->used + entry.cost;
    if (joins_newest) {
        newest.cost += entry.cost;
        put_entry(change, log->newest, newest);
        return;
    }
    extend(change, stripe, state, head);
    struct chunk *tail = chunk_to_relink(change, head->previous);
    put_entry(change, (struct log_position){head->previous, tail->end++}, entry);
    state->until_ns = entry.expiry_ns;
}

/* Lowers an entry's cost, in the view and in its chunk, by less than all of it. */
static void lower_cost(const struct change *change, struct sliding_log *log, struct log_position at,
                       uint64_t cost)
{
    struct log_entry entry = log_entry_at(log, at);
    entry.cost -= cost;
    log->used = sub_floored(log->used, cost);
    if (at.chunk)
        put_entry(change, at, entry);
}

static void refund_newest(const struct change *change, struct sliding_log *log, uint64_t cost)
{
    while (log->used && cost >= log_entry_at(log, log->newest).cost) {
        uint64_t dropped = log_entry_at(log, log->newest).cost;
        cost -= dropped;
        log->used = log_step_older(log, &log->newest) ? sub_floored(log->used, dropped) : 0;
    }
    if (log->used)
        lower_cost(change, log, log->newest, cost);
}

/* Removes an entry that is neither the oldest nor the newest. */
static void remove_inner(const struct change *change, uint32_t stripe, const struct state *state,
                         struct sliding_log *log, struct log_position at)
{
    struct chunk *chunk = chunk_to_rewrite(change, at.chunk);
    chunk_remove_entry(chunk, at.index);
    if (at.chunk == log->newest.chunk) {
        log->newest.index--;
    } else if (chunk->end == chunk->begin) {
        chunk_to_relink(change, chunk->previous)->next = chunk->next;
        chunk_to_relink(change, chunk->next)->previous = chunk->previous;
        pk_chunks_give_back(change, stripe, state, at.chunk, at.chunk);
    }
}

static void refund_entry(const struct change *change, uint32_t stripe, const struct state *state,
                         struct sliding_log *log, uint64_t cost, uint64_t expiry_ns)
{
    struct log_position at = log->newest;
    while (log_entry_at(log, at).expiry_ns > expiry_ns && log_step_older(log, &at))
        continue;
    struct log_entry entry = log_entry_at(log, at);
    if (entry.expiry_ns != expiry_ns)
        return;
    if (cost < entry.cost) {
        lower_cost(change, log, at, cost);
        return;
    }
    log->used = sub_floored(log->used, entry.cost);
    if (log_same_position(at, log->newest))
        log_step_older(log, &log->newest);
    else if (log_same_position(at, log->oldest))
        log_step_newer(log, &log->oldest);
    else
        remove_inner(change, stripe, state, log, at);
}

void pk_log_refund(const struct change *change, uint32_t stripe, struct state *state,
                   struct sliding_log *log, uint64_t cost, uint64_t expiry_ns)
{
    if (expiry_ns == MOST_RECENT)
        refund_newest(change, log, cost);
    else if (log->used)
        refund_entry(change, stripe, state, log, cost, expiry_ns);
    pk_log_trim(change, stripe, state, log);
}
