/* The topic that every process polls. It has the grants, which give a key a plan for a time, and
 * the latest things that operators have done by hand, so that those reach the logs. */
#ifndef PENSTOCK_RULES_GRANTS_H
#define PENSTOCK_RULES_GRANTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "rules/client.h"

#define GRANTS_TOPIC "grants"

enum {
    GRANTS_MAX = 10000,
    ACTIONS_KEPT = 100
};

/* These numbers are stored. */
enum action_kind {
    ACTION_BAN,
    ACTION_UNBAN,
    ACTION_RESET,
    ACTION_GRANT,
    ACTION_REVOKE,
};
enum {
    ACTION_KINDS = ACTION_REVOKE + 1
};

/* As the log has it: "banned", "unbanned" and so on. */
const char *action_word(enum action_kind kind);

struct action {
    struct client client; /* its plan is the one that is granted */
    struct short_text rule;
    enum action_kind kind;
    uint64_t time_ns;     /* on the wall clock */
    uint64_t duration_ns; /* of a ban or a grant */
    size_t order;         /* within the topic */
};

typedef ARRAY_OF(struct action) action_array;

/* All zeros is empty. */
struct grants {
    action_array granted; /* sorted by fingerprint */
    action_array latest;  /* of every kind, the oldest first */
};

static inline uint64_t action_until_ns(const struct action *action)
{
    return add_capped(action->time_ns, action->duration_ns);
}

/* Adds what a topic holds, and drops the grants that have ended. False if some of it is damaged. */
bool grants_read(struct grants *grants, struct text topic);

static inline bool grants_lack_memory(const struct grants *grants)
{
    return grants->granted.failed || grants->latest.failed;
}

/* Reads the store's whole topic, and waits for that. */
bool grants_fetch(struct grants *grants, penstock_store *store, penstock_error *error);

/* Appends actions to the store's topic, all or none, and waits for that. */
bool actions_publish(penstock_store *store, const struct action *actions, size_t count,
                     penstock_error *error);

/* The grant that is running for a fingerprint, or NULL. */
const struct action *grants_find(const struct grants *grants, uint64_t fingerprint);

/* The limits that a grant gives the key, or else `otherwise`. */
const struct limit_set *grants_apply(const struct grants *grants, const struct rule *rule,
                                     uint64_t fingerprint, const struct limit_set *otherwise);

void grants_free(struct grants *grants);

/* Where the requests of one shard find the grants in force. */
struct grants_in_force {
    pthread_mutex_t mutex;
    const struct grants *_Atomic grants; /* NULL while there are none; use it under the mutex */
};

#endif
