/* Finding out whether a Redis can decide, with calls that change nothing. Each names a key that
 * the node owns: a cluster that is down refuses only such calls, and some services refuse all
 * others. */
#ifndef PENSTOCK_REDIS_PROBE_H
#define PENSTOCK_REDIS_PROBE_H

#include "redis/redis.h"

enum {
    NO_SLOT = -1
};

struct probe {
    char sha[41];      /* of the script */
    uint64_t key_hash; /* of the key that was last named */
};

/* A slot that the node owns, or NO_SLOT. This alone needs the mutex. */
int pk_probe_slot(const struct node *node);

/* Loads the script on a new connection, and tries it. False if that has closed the wire. */
bool pk_probe(struct probe *probe, struct wire *wire, int slot);

void pk_probe_add_heartbeat(struct probe *probe, struct wire *wire, int slot, bool carries_script);

/* A cluster that sends a probe elsewhere is working. Only our map of it is out of date. */
bool pk_probe_was_redirected(const struct wire *wire, const redisReply *reply);

/* Whether it takes writes. Redis's own ROLE would need another permission. */
bool pk_probe_is_primary(struct wire *wire);

#endif
