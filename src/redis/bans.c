#include "redis/bans.h"

#include <stdlib.h>

enum {
    WAYS = 8,
    SETS = KNOWN_BANS_MAX / WAYS,
};

struct known_ban {
    uint64_t name_hash;
    uint64_t until_ns, seen_ns; /* on clock_ns */
};

/* The ids are together, so that a search for a key without a ban reads little else. */
struct ban_set {
    uint64_t ids[WAYS];
    struct known_ban bans[WAYS];
};

struct known_bans {
    uint64_t latest_until_ns; /* of any ban; 0 once they are all known to have ended */
    struct ban_set sets[SETS];
};

struct known_bans *pk_bans_new(void)
{
    return calloc(1, sizeof(struct known_bans));
}

/* A ban holds for all of a name's limits. */
static uint64_t ban_id(const struct question *question)
{
    return question->key_hash ^ question->name_hash * UINT64_C(0x9e3779b97f4a7c15);
}

static struct known_ban *find(struct known_bans *bans, uint64_t id)
{
    struct ban_set *set = &bans->sets[id % SETS];
    for (size_t i = 0; i < WAYS; i++)
        if (set->ids[i] == id)
            return &set->bans[i];
    return NULL;
}

/* A ban that has ended gives way first, and then that of the client who was seen longest ago. */
static struct known_ban *add(struct known_bans *bans, uint64_t id, uint64_t now_ns)
{
    struct ban_set *set = &bans->sets[id % SETS];
    size_t way = 0;
    for (size_t i = 1; i < WAYS && set->bans[way].until_ns > now_ns; i++)
        if (set->bans[i].until_ns <= now_ns || set->bans[i].seen_ns < set->bans[way].seen_ns)
            way = i;
    set->ids[way] = id;
    return &set->bans[way];
}

static void learn(struct known_bans *bans, const struct question *question)
{
    uint64_t id = ban_id(question), now_ns = clock_ns();
    struct known_ban *ban = find(bans, id);
    if (!ban && question->banned_ns)
        ban = add(bans, id, now_ns);
    if (ban)
        *ban = (struct known_ban){question->name_hash, now_ns + question->banned_ns, now_ns};
    uint64_t latest_ns = max_u64(bans->latest_until_ns, now_ns + question->banned_ns);
    bans->latest_until_ns = latest_ns > now_ns ? latest_ns : 0;
}

void pk_bans_learn(struct known_bans *bans, const struct part *part)
{
    const struct job *job = part->job;
    for (size_t i = 0; i < job->count && job->time_ns == PENSTOCK_NOW; i++)
        if (is_asked_in(part, i) && (bans->latest_until_ns || job->questions[i].banned_ns))
            learn(bans, &job->questions[i]);
}

void pk_bans_recall(struct known_bans *bans, const struct job *job, uint64_t *banned_ns)
{
    uint64_t now_ns = clock_ns();
    for (size_t i = 0; i < job->count; i++) {
        struct known_ban *ban =
            job->time_ns == PENSTOCK_NOW ? find(bans, ban_id(&job->questions[i])) : NULL;
        banned_ns[i] = ban ? sub_floored(ban->until_ns, now_ns) : 0;
        if (ban && job->operation == PENSTOCK_RESET)
            ban->until_ns = 0;
    }
}

void pk_bans_clear(struct known_bans *bans, uint64_t name_hash)
{
    for (struct ban_set *set = bans->sets; bans->latest_until_ns && set < bans->sets + SETS; set++)
        for (size_t i = 0; i < WAYS; i++)
            if (set->bans[i].name_hash == name_hash)
                set->bans[i].until_ns = 0;
}
