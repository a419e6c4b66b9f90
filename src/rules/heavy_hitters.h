/*
 * The most refused clients among any number, in bounded memory. The algorithm is that of Misra and
 * Gries, "Finding repeated elements" (1982). Agarwal and others showed in "Mergeable summaries"
 * (2012) that its guarantee survives merging.
 *
 * When there are more than HITTERS_MAX clients, every weight is lowered by the same amount, the
 * clients left without weight are dropped, and the amount is added to `floor`. So a client's true
 * count is at most its weight plus the floor. Each unit of the floor took a unit from more than
 * HITTERS_MAX clients, which keeps the floor below 1% of the total. So a client with 1% is listed.
 */
#ifndef PENSTOCK_RULES_HEAVY_HITTERS_H
#define PENSTOCK_RULES_HEAVY_HITTERS_H

#include "rules/client.h"

enum {
    HITTERS_MAX = 128
};

struct hitter {
    struct client client;
    uint64_t weight;
    uint64_t seen;   /* its refusals while it was listed, which its true count is at least */
    uint64_t last_s; /* the Unix time of the latest */
};

/* All zeros is empty. */
struct heavy_hitters {
    uint64_t total, floor;
    ARRAY_OF(struct hitter) listed; /* until it is trimmed, a client may be in it several times */
};

static inline uint64_t hitter_at_most(const struct heavy_hitters *hitters, const struct hitter *one)
{
    return add_capped(one->weight, hitters->floor);
}

/* Adds one client of another summary. Its total and floor have to be added too. */
void heavy_hitters_add(struct heavy_hitters *hitters, const struct hitter *hitter);
void heavy_hitters_merge(struct heavy_hitters *hitters, const struct heavy_hitters *other);

/* Leaves each client once, and at most `most` of them, the heaviest first. */
void heavy_hitters_trim(struct heavy_hitters *hitters, size_t most);

/* A summary that takes one refusal at a time, in constant time on average. All zeros is empty. */
struct hitter_counter {
    struct heavy_hitters hitters;
    uint8_t index[4 * HITTERS_MAX]; /* a hash table of positions in `listed`, plus 1 */
};

/* Returns the client if it has just been listed, for the caller to fill in its name and plan. */
struct client *hitter_counter_add(struct hitter_counter *counter, uint64_t fingerprint);

/* For one from calloc. NULL is ignored. */
void hitter_counter_free(struct hitter_counter *counter);

#endif
