/* Finding out whether a Redis can decide, and whether others use it with another key secret. Each
 * call names a key that the node owns: a cluster that is down refuses only such calls, and some
 * services refuse all others. */
#ifndef PENSTOCK_REDIS_PROBE_H
#define PENSTOCK_REDIS_PROBE_H

#include "redis/redis.h"
#include "redis/secret.h"

enum {
    NO_SLOT = -1
};

struct probe {
    char sha[41];        /* of the script */
    uint64_t key_hash;   /* of the key that was last named */
    uint64_t latency_ns; /* of the last pk_probe's last round trip */
    struct fingerprint own_secret;
    struct fingerprint other_secret; /* empty unless the last heartbeat met one that conflicts */
};

/* A slot that the node owns, or NO_SLOT. This alone needs the mutex. */
int pk_probe_slot(const struct node *node);

/* Loads the script on a new connection, and tries it. False if that has closed the wire. */
bool pk_probe(struct probe *probe, struct wire *wire, int slot);

void pk_probe_add_heartbeat(struct probe *probe, struct wire *wire, int slot);

/* Reads a heartbeat's reply. False if Redis refused it. */
bool pk_probe_read_heartbeat(struct probe *probe, const struct wire *wire, const redisReply *reply);

/* Whether the last heartbeat met another key secret. If so, `conflict` explains. */
bool pk_probe_met_other_secret(const struct probe *probe, const struct wire *wire,
                               penstock_error *conflict);

/* Whether it takes writes. Redis's own ROLE would need another permission. */
bool pk_probe_is_primary(struct wire *wire);

#endif
