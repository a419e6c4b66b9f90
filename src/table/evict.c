/*
 * Which key is evicted when a new one finds no free slot.
 *
 * A ban is never evicted. A key that is being refused goes after all others, so that a flood of new
 * keys frees no offender. Among the rest, the name with the most keys loses one, so that a flood on
 * one limiter does not crowd out another. Of that name's keys, the one that has used the smallest
 * share of its limit goes.
 */
#include "table/encoding.h"
#include "table/slots.h"

struct victim {
    struct slot slot;
    int32_t name_size;
    double share;
};

static double share_used(const struct table *table, const struct segment *segment,
                         const struct state *state)
{
    uint64_t now_ns = name_time_ns(&table->names[name_of(table, state)], segment);
    return state_estimate_usage(table, state, now_ns) /
           (double)(int64_t)limit_of(table, state)->capacity;
}

static void consider(struct victim *best, struct victim next)
{
    if (!best->slot.state || next.name_size > best->name_size ||
        (next.name_size == best->name_size && next.share < best->share))
        *best = next;
}

/* In a flood, the candidates are usually ten keys of one limit, none of them refused. One word of
 * their states then ranks them, without a division or a branch. Otherwise this returns no slot. */
static struct slot choose_among_equals(const struct table *table, struct candidates candidates)
{
    const struct state *model = candidates.buckets[0]->states;
    enum usage_word word = usage_word_of(limit_of(table, model));
    if (word == USAGE_WORD_NEITHER)
        return (struct slot){0};
    uint64_t plain = (uint64_t)model->limit << VALUE_BITS;
    uint64_t least = UINT64_MAX, differences = 0;
#pragma GCC unroll 10
    for (unsigned i = 0; i < 2 * BUCKET_SLOTS; i++) {
        struct state_words state =
            words_of(&candidates.buckets[i / BUCKET_SLOTS]->states[i % BUCKET_SLOTS]);
        uint64_t usage = word == USAGE_WORD_UNTIL ? state.until_ns >> 4 : state.value;
        differences |= state.value ^ plain;
        least = min_u64(least, usage << 4 | i);
    }
    if (differences >> VALUE_BITS)
        return (struct slot){0};
    unsigned i = least & 15;
    return slot_at(candidates.buckets[i / BUCKET_SLOTS], i % BUCKET_SLOTS);
}

struct slot pk_choose_victim(const struct table *table, const struct segment *segment,
                             struct candidates candidates, uint32_t name)
{
    struct slot least_used = choose_among_equals(table, candidates);
    if (least_used.state)
        return least_used;

    struct victim passing = {0}, refused = {0};
    int32_t own_size = table->name_sizes[name];
    unsigned own_refused = 0, own_bans = 0;
    for (unsigned i = 0; i < 2 * BUCKET_SLOTS; i++) {
        struct slot slot = slot_at(candidates.buckets[i / BUCKET_SLOTS], i % BUCKET_SLOTS);
        uint32_t owner = name_of(table, slot.state);
        own_bans += owner == name && slot.state->ban;
        if (slot.state->ban)
            continue;
        int32_t size = owner == name ? own_size : table->name_sizes[owner];
        consider(slot.state->refused ? &refused : &passing,
                 (struct victim){slot, size, share_used(table, segment, slot.state)});
        own_refused += owner == name && slot.state->refused;
    }
    /* The flood may itself be of keys that get refused or banned. Protecting those would wipe out
     * the smaller names. So the flooded name then loses one of its refused keys for each new
     * one. */
    bool spares_passing = passing.name_size < own_size && own_refused &&
                          own_refused + own_bans >= BUCKET_SLOTS &&
                          (segment->new_refusals || own_bans);
    return passing.slot.state && !spares_passing ? passing.slot : refused.slot;
}
