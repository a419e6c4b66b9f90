/* The bans that Redis has told this node of, so that they hold here while Redis is away. Only bans
 * on the store's own clock are kept. Everything here but pk_bans_new needs the store's mutex. */
#ifndef PENSTOCK_REDIS_BANS_H
#define PENSTOCK_REDIS_BANS_H

#include "redis/redis.h"

enum {
    KNOWN_BANS_MAX = 65536
};

/* Freed with `free`. */
struct known_bans *pk_bans_new(void);

/* Notes the bans in Redis's answer to a part, and forgets those that it shows to be lifted. */
void pk_bans_learn(struct known_bans *bans, const struct part *part);

/* For a job that is decided without Redis: the time left of each question's ban, or 0. If the job
 * is a reset, those bans are forgotten. */
void pk_bans_recall(struct known_bans *bans, const struct job *job, uint64_t *banned_ns);

void pk_bans_clear(struct known_bans *bans, uint64_t name_hash);

#endif
