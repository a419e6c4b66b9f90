#include "table/evict.h"
#include "table/encoding.h"

enum {
    REFUSED_RANK = 128,
    RANKS = 2 * REFUSED_RANK,
};

struct shares pk_compare_names(const struct table *table)
{
    int64_t total = 0, largest = 0, active = 0;
    for (uint32_t name = 0; name < name_count(table); name++) {
        int64_t units = max_i64(space_of(table, name)->units, 0);
        total += units;
        largest = max_i64(largest, units);
        active += units > 0;
    }
    int64_t equal = total / max_i64(active, 1),
            flooding = max_i64(max_i64(largest - largest / 8, equal), 1);
    table->header->flooding_units = (int32_t)flooding;
    return (struct shares){total, equal, flooding};
}

static bool is_evictable(const struct change *change, const struct state *slot)
{
    return (slot_kind(slot) == SLOT_USAGE || slot_kind(slot) == SLOT_PAST_BANS) &&
           !slot->is_protected && !change_keeps(change, slot);
}

static unsigned rank_of_usage(double used, const struct limit_record *limit)
{
    double share = used / (double)(int64_t)limit->capacity;
    return share < 1 && share >= 0 ? (unsigned)(share * (REFUSED_RANK - 1)) : REFUSED_RANK - 1;
}

/* Keys of a lower rank are evicted first. */
static unsigned rank_of(const struct table *table, const struct state *slot, uint64_t now_ns)
{
    if (slot_kind(slot) == SLOT_PAST_BANS)
        return 0;
    return rank_of_usage(state_estimate_usage(table, slot, now_ns), limit_of(table, slot)) +
           (slot->refused ? REFUSED_RANK : 0);
}

/* The name with the most units, and at least `least`, that has a key to lose in the segment. */
static bool find_victim(const struct change *change, struct segment segment, int64_t least,
                        uint32_t *victim)
{
    struct slot_walk walk = {change->table, segment, .bucket = NULL};
    bool is_found = false;
    for (const struct state *slot; (slot = next_slot(&walk));) {
        uint32_t name = name_of(change->table, slot);
        int64_t units = space_of(change->table, name)->units;
        if (units >= least && is_evictable(change, slot)) {
            is_found = true;
            least = units + 1;
            *victim = name;
        }
    }
    return is_found;
}

bool pk_evict(const struct change *change, struct segment segment, int64_t least_units,
              uint32_t most)
{
    const struct table *table = change->table;
    struct stripe *stripe = &table->stripes[segment.stripe];
    uint32_t name = 0, by_rank[RANKS] = {0}, count = 0;
    if (!find_victim(change, segment, least_units, &name))
        return false;
    uint64_t now_ns = name_time_ns(name_at(table, name), stripe);
    struct slot_walk walk = {table, segment, .bucket = NULL};
    for (const struct state *slot; (slot = next_slot(&walk));) {
        if (name_of(table, slot) == name && is_evictable(change, slot)) {
            by_rank[rank_of(table, slot, now_ns)]++;
            count++;
        }
    }
    unsigned last_rank = 0;
    uint32_t of_last_rank = (uint32_t)min_u64(most, (count + 1) / 2);
    while (of_last_rank > by_rank[last_rank])
        of_last_rank -= by_rank[last_rank++];
    space_of(table, name)->evicted_rank = last_rank;

    /* Those of the last rank go evenly, or one end of the segment would stay full. */
    uint32_t credit = 0;
    walk = (struct slot_walk){table, segment, .bucket = NULL};
    for (struct state *slot; (slot = next_slot(&walk));) {
        unsigned rank = name_of(table, slot) == name && is_evictable(change, slot)
                            ? rank_of(table, slot, now_ns)
                            : RANKS;
        if (rank > last_rank || (rank == last_rank && (credit += of_last_rank) < by_rank[rank]))
            continue;
        credit -= rank == last_rank ? by_rank[rank] : 0;
        if (slot->until_ns > now_ns)
            count_event(&stripe->evictions);
        pk_slot_remove(change, slot);
        change_commit(change);
    }
    return true;
}

/* One word of each state orders the candidates. */
struct state *pk_choose_own_victim(const struct change *change, struct segment segment,
                                   struct candidates candidates, const struct state *new)
{
    const struct table *table = change->table;
    const struct limit_record *limit = limit_of(table, new);
    bool is_by_time = limit->algorithm_id == TOKEN_BUCKET;
    uint64_t least = UINT64_MAX, own = words_of(new).value >> VALUE_BITS;
#pragma GCC unroll 10
    for (unsigned i = 0; i < 2 * BUCKET_SLOTS; i++) {
        const struct bucket *bucket = candidates.buckets[i / BUCKET_SLOTS];
        struct state_words state = words_of(&bucket->states[i % BUCKET_SLOTS]);
        uint64_t usage = is_by_time ? state.until_ns >> 6 : state.value & USAGE_MAX;
        uint64_t flags = state.value >> VALUE_BITS ^ own;
        bool is_usage = (bucket->kinds >> KIND_BITS * (i % BUCKET_SLOTS) &
                         ((1U << KIND_BITS) - 1)) == SLOT_USAGE;
        /* Those that are refused, or have chunks, come last. */
        uint64_t order = (uint64_t)(flags != 0) << 62 | usage << 4 | i;
        least = min_u64(
            least, is_usage && !(flags & (PROTECTED_FLAG | (LIMITS_MAX - 1))) ? order : UINT64_MAX);
    }
    if (least == UINT64_MAX)
        return NULL;
    struct state *slot =
        &candidates.buckets[(least & 15) / BUCKET_SLOTS]->states[(least & 15) % BUCKET_SLOTS];
    unsigned rank =
        rank_of(table, slot, state_time_ns(table, &table->stripes[segment.stripe], new));
    bool is_low =
        rank <= space_of(table, limit->name)->evicted_rank || rank <= rank_of_usage(1, limit);
    return is_low && !change_keeps(change, slot) ? slot : NULL;
}

struct state *pk_evict_candidate(const struct change *change, struct segment segment,
                                 const struct new_slot *new, int64_t least_units)
{
    const struct table *table = change->table;
    struct candidates candidates = candidates_for(table, segment, new->tag);
    struct stripe *stripe = &table->stripes[segment.stripe];
    struct state *lowest = NULL;
    unsigned lowest_rank = RANKS;
    for (unsigned i = 0; i < 2 * BUCKET_SLOTS; i++) {
        struct state *slot = &candidates.buckets[i / BUCKET_SLOTS]->states[i % BUCKET_SLOTS];
        uint32_t name = name_of(table, slot);
        if (!is_evictable(change, slot) ||
            (name != name_of(table, &new->state) && space_of(table, name)->units < least_units))
            continue;
        unsigned rank = rank_of(table, slot, state_time_ns(table, stripe, slot));
        lowest = rank < lowest_rank ? slot : lowest;
        lowest_rank = (unsigned)min_u64(rank, lowest_rank);
    }
    if (lowest)
        count_event(&stripe->evictions);
    return lowest;
}
