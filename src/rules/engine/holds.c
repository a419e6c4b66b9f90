#include "rules/engine/evaluation.h"

#include <sys/random.h>

/* How many requests are held on one key of one rule. */
struct key_holds {
    uint64_t hash;
    uint64_t count;
    struct key_holds *next;
};

void hold_counts_init(struct hold_counts *counts)
{
    *counts = (struct hold_counts){0};
    pthread_mutex_init(&counts->mutex, NULL);
    if (getentropy(&counts->hash_key, sizeof counts->hash_key) != 0)
        counts->hash_key = (struct hash_key){0}; /* The caps still bound the chains. */
}

void hold_counts_destroy(struct hold_counts *counts)
{
    pthread_mutex_destroy(&counts->mutex);
}

/* The link that points to the key's count, or the NULL one that ends its chain. */
static struct key_holds **link_to(struct hold_counts *counts, uint64_t hash)
{
    struct key_holds **link = &counts->chains[hash % HOLD_CHAINS];
    while (*link && (*link)->hash != hash)
        link = &(*link)->next;
    return link;
}

/* Counts a request that has just been held. NULL if there is no room for it. */
static struct key_holds *enter(struct hold_counts *counts, const struct ruleset *ruleset,
                               const struct evaluation *evaluation)
{
    struct text name = text_of(evaluation->held_by->rule->name);
    struct text key = matched_key(evaluation, evaluation->held_by);
    struct hash_key rule_key = {siphash(counts->hash_key, name.bytes, name.size),
                                counts->hash_key.k1};
    uint64_t hash = siphash(rule_key, key.bytes, key.size);

    pthread_mutex_lock(&counts->mutex);
    struct key_holds **link = link_to(counts, hash), *place = NULL;
    if (counts->total < ruleset->max_held &&
        (*link ? (*link)->count : 0) < ruleset->max_held_per_key)
        place = *link = *link ? *link : calloc(1, sizeof **link);
    if (place) {
        place->hash = hash;
        place->count++;
        counts->total++;
    }
    pthread_mutex_unlock(&counts->mutex);
    return place;
}

void hold_counts_leave(struct hold_counts *counts, struct key_holds **place)
{
    if (!*place)
        return;
    pthread_mutex_lock(&counts->mutex);
    counts->total--;
    if (!--(*place)->count) {
        *link_to(counts, (*place)->hash) = (*place)->next;
        free(*place);
    }
    pthread_mutex_unlock(&counts->mutex);
    *place = NULL;
}

bool hold_counts_step(struct hold_counts *counts, const struct ruleset *ruleset,
                      struct evaluation *evaluation, struct key_holds **place)
{
    bool done = evaluation_step(evaluation);
    if (evaluation->held_by && !*place) {
        *place = enter(counts, ruleset, evaluation);
        if (!*place) {
            evaluation_decline_hold(evaluation);
            done = evaluation_step(evaluation);
        }
    }
    if (!evaluation->held_by)
        hold_counts_leave(counts, place);
    return done;
}
