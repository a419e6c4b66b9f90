#include "redis/request.h"

#include <stdlib.h>

#include "base/clock.h"
#include "core/group.h"

enum {
    WAYS = 8,
    SETS = BAN_CACHE_SIZE / WAYS,
};

struct cached_ban {
    uint64_t name_hash;
    uint64_t until_ns, seen_ns; /* on clock_ns */
};

/* The ids lie side by side, so that a search for a key with no ban reads little memory. */
struct ban_set {
    uint64_t ids[WAYS];
    struct cached_ban bans[WAYS];
};

struct ban_cache {
    uint64_t latest_until_ns; /* of any ban; 0 once they are all known to have ended */
    struct ban_set sets[SETS];
};

struct ban_cache *pk_ban_cache_new(void)
{
    return calloc(1, sizeof(struct ban_cache));
}

/* A ban holds for all of a name's limits. */
static uint64_t ban_id(const struct redis_check *check)
{
    return check->key_hash ^ check->name_hash * UINT64_C(0x9e3779b97f4a7c15);
}

static struct cached_ban *find(struct ban_cache *bans, uint64_t id)
{
    struct ban_set *set = &bans->sets[id % SETS];
    for (size_t i = 0; i < WAYS; i++)
        if (set->ids[i] == id)
            return &set->bans[i];
    return NULL;
}

/* It replaces a ban that has ended, or else the ban of the client that was seen longest ago. */
static struct cached_ban *add(struct ban_cache *bans, uint64_t id, uint64_t now_ns)
{
    struct ban_set *set = &bans->sets[id % SETS];
    size_t way = 0;
    for (size_t i = 1; i < WAYS && set->bans[way].until_ns > now_ns; i++)
        if (set->bans[i].until_ns <= now_ns || set->bans[i].seen_ns < set->bans[way].seen_ns)
            way = i;
    set->ids[way] = id;
    return &set->bans[way];
}

static void update(struct ban_cache *bans, const struct redis_check *check)
{
    uint64_t id = ban_id(check), now_ns = clock_ns();
    struct cached_ban *ban = find(bans, id);
    if (!ban && check->banned_ns)
        ban = add(bans, id, now_ns);
    if (ban)
        *ban = (struct cached_ban){check->name_hash, now_ns + check->banned_ns, now_ns};
    uint64_t latest_ns = max_u64(bans->latest_until_ns, now_ns + check->banned_ns);
    bans->latest_until_ns = latest_ns > now_ns ? latest_ns : 0;
}

void pk_ban_cache_update(struct ban_cache *bans, const struct request_part *part)
{
    const struct redis_request *request = part->request;
    for (size_t i = 0; i < request->count && request->time_ns == PENSTOCK_NOW; i++)
        if (part_has_check(part, i) && (bans->latest_until_ns || request->checks[i].banned_ns))
            update(bans, &request->checks[i]);
}

void pk_ban_cache_lookup(struct ban_cache *bans, const struct redis_request *request,
                         uint64_t *banned_ns)
{
    uint64_t now_ns = clock_ns();
    for (size_t i = 0; i < request->count; i++) {
        struct cached_ban *ban =
            request->time_ns == PENSTOCK_NOW ? find(bans, ban_id(&request->checks[i])) : NULL;
        banned_ns[i] = ban ? sub_floored(ban->until_ns, now_ns) : 0;
        if (ban && operation_lifts_ban(request->operation))
            ban->until_ns = 0;
    }
}

void pk_ban_cache_clear(struct ban_cache *bans, uint64_t name_hash)
{
    for (struct ban_set *set = bans->sets; bans->latest_until_ns && set < bans->sets + SETS; set++)
        for (size_t i = 0; i < WAYS; i++)
            if (set->bans[i].name_hash == name_hash)
                set->bans[i].until_ns = 0;
}
