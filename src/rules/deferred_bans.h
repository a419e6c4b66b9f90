/*
 * A cost that may still be refunded must start no ban, or six right passwords at once would.
 *
 * So under such a rule, a limit with a ban keeps a second count: that of the settled costs, which a
 * request adds to when it ends. A take starts no ban. If it is refused, the evaluation looks at the
 * settled count, and bans the key only if that is used up too.
 *
 * Otherwise the requests in flight may yet turn out to be wrong guesses. The refusal is then listed
 * here, and the tick repeats it, spending nothing, until the key is banned or fits again. A refusal
 * that finds the list full is left out, and the key's next attempt starts its ban.
 */
#ifndef PENSTOCK_RULES_DEFERRED_BANS_H
#define PENSTOCK_RULES_DEFERRED_BANS_H

#include <penstock-rules.h>
#include <pthread.h>

enum {
    DEFERRED_BANS_MAX = 256
};

struct deferred_bans {
    pthread_mutex_t mutex; /* guards these; only the tick removes an item, or changes one */
    size_t count;
    uint64_t fingerprints[DEFERRED_BANS_MAX];
    struct deferred_ban *items[DEFERRED_BANS_MAX];
};

/* Lists the refusals of a decided transaction that await settlement. */
void deferred_bans_add(const penstock_transaction *transaction);

/* Needs the tick mutex. Returns the time until it wants to run again. */
uint64_t deferred_bans_step(penstock_rules *rules);

void deferred_bans_free(struct deferred_bans *bans);

#endif
