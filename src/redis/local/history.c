#include "redis/local/entry.h"

static bool is_live(const struct count_segment *segment, uint64_t reset_ns)
{
    return min_u64(segment->start_ns, segment->last_ns) > reset_ns;
}

static size_t count_of(const struct history *history)
{
    return min_u64(history->count, SEGMENTS_MAX);
}

uint64_t pk_history_total(const struct history *history, uint64_t reset_ns)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count_of(history); i++)
        if (is_live(&history->segments[i], reset_ns))
            total += (uint64_t)history->segments[i].amount;
    return (int64_t)total > 0 ? min_u64(total, USAGE_MAX) : 0;
}

void pk_history_reset(struct history *history, uint64_t reset_ns)
{
    uint8_t kept = 0;
    history->has_base = history->has_base && is_live(history->segments, reset_ns);
    for (size_t i = 0; i < count_of(history); i++)
        if (is_live(&history->segments[i], reset_ns))
            history->segments[kept++] = history->segments[i];
    history->count = kept;
}

static uint64_t base_start_ns(const struct history *history)
{
    return history->has_base && history->count ? history->segments[0].start_ns : 0;
}

/* The index of the first segment that a base with this start does not stand for. */
static size_t first_after(const struct history *history, uint64_t base_ns)
{
    size_t i = 0;
    while (i < count_of(history) && history->segments[i].start_ns <= base_ns)
        i++;
    return i;
}

/* A base may have been made from old versions of its segments. Returns whether the history had
 * later ones, which the base then stands for. */
static bool update_base(struct count_segment *base, const struct history *history)
{
    struct count_segment joined = {.start_ns = base->start_ns};
    for (size_t i = 0; i < first_after(history, base->start_ns); i++) {
        joined.amount += history->segments[i].amount;
        joined.last_ns = max_u64(joined.last_ns, history->segments[i].last_ns);
    }
    bool is_later = joined.last_ns > base->last_ns && joined.amount > base->amount;
    *base = is_later ? joined : *base;
    return is_later;
}

bool pk_history_merge(struct history *history, const struct history *other)
{
    struct count_segment merged[2 * SEGMENTS_MAX + 1];
    bool is_newer = base_start_ns(other) > base_start_ns(history);
    uint64_t base_ns = base_start_ns(is_newer ? other : history);
    size_t count = 0, own = first_after(history, base_ns), others = first_after(other, base_ns);
    if (base_ns) {
        merged[count++] = (is_newer ? other : history)->segments[0];
        is_newer |= update_base(merged, is_newer ? history : other);
    }
    while (own < count_of(history) || others < count_of(other)) {
        int order = own == count_of(history)    ? 1
                    : others == count_of(other) ? -1
                                                : compare_u64(history->segments[own].start_ns,
                                                              other->segments[others].start_ns);
        bool takes_other = order > 0 || (order == 0 && other->segments[others].last_ns >
                                                           history->segments[own].last_ns);
        merged[count++] = takes_other ? other->segments[others] : history->segments[own];
        is_newer = is_newer || takes_other;
        own += order <= 0;
        others += order >= 0;
    }
    size_t first = 0;
    for (; count - first > SEGMENTS_MAX; first++) {
        merged[first + 1].amount += merged[first].amount;
        merged[first + 1].last_ns = max_u64(merged[first + 1].last_ns, merged[first].last_ns);
    }
    history->has_base = base_ns || first;
    for (history->count = 0; first < count; first++)
        history->segments[history->count++] = merged[first];
    return is_newer;
}
