#include "rules/engine/evaluation.h"

#include <unistd.h>

void hold_counts_init(struct hold_counts *counts)
{
    *counts = (struct hold_counts){0};
    pthread_mutex_init(&counts->mutex, NULL);
    if (getentropy(&counts->hash_key, sizeof counts->hash_key) != 0)
        counts->hash_key = (struct hash_key){0}; /* The caps still bound the probing. */
}

void hold_counts_destroy(struct hold_counts *counts)
{
    pthread_mutex_destroy(&counts->mutex);
    hash_map_free(&counts->by_key);
}

/* Counts a request that has just been held, and returns its key's hash, or 0 if there is no room.
 */
static uint64_t enter(struct hold_counts *counts, const struct ruleset *ruleset,
                      const struct evaluation *evaluation)
{
    struct text name = text_of(evaluation->held_by->rule->name);
    struct text key = matched_key(evaluation, evaluation->held_by);
    struct hash_key rule_key = {siphash(counts->hash_key, name.bytes, name.size),
                                counts->hash_key.k1};
    uint64_t hash = siphash(rule_key, key.bytes, key.size) | UINT64_C(1) << 63;

    pthread_mutex_lock(&counts->mutex);
    uint32_t held = hash_map_get(&counts->by_key, hash);
    bool has_room = counts->total < ruleset->max_held && held < ruleset->max_held_per_key &&
                    hash_map_set(&counts->by_key, hash, held + 1);
    counts->total += has_room;
    pthread_mutex_unlock(&counts->mutex);
    return has_room ? hash : 0;
}

void hold_counts_leave(struct hold_counts *counts, uint64_t *place)
{
    if (!*place)
        return;
    pthread_mutex_lock(&counts->mutex);
    counts->total--;
    hash_map_set(&counts->by_key, *place, hash_map_get(&counts->by_key, *place) - 1);
    pthread_mutex_unlock(&counts->mutex);
    *place = 0;
}

bool hold_counts_step(struct hold_counts *counts, const struct ruleset *ruleset,
                      struct evaluation *evaluation, uint64_t *place)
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
