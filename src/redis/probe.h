/* Finding out whether a Redis can decide, and whether others use it with another key secret.
 * Nothing here needs the store's mutex.
 *
 * Each call names a key in `slot`, which is one of the node's own or NO_SLOT. A cluster that is
 * down rejects only calls that name a key, and some hosted services reject calls that name none. */
#ifndef PENSTOCK_REDIS_PROBE_H
#define PENSTOCK_REDIS_PROBE_H

#include "redis/nodes.h"
#include "redis/secret.h"

struct probe {
    char sha[41];        /* of the script */
    uint64_t key_hash;   /* of the key that was last named */
    uint64_t latency_ns; /* of pk_probe's trial call */
    struct fingerprint own_secret;
    struct fingerprint other_secret; /* empty unless the last heartbeat found a conflict */
};

/* Loads the script on a new connection, and tries it. Returns false if the connection failed. */
bool pk_probe(struct probe *probe, struct connection *connection, int slot);

/* Adds a call of lua/heartbeat.lua, which Redis rejects whenever it would reject a decision. */
void pk_probe_add_heartbeat(struct probe *probe, struct connection *connection, int slot);

/* Reads a heartbeat's reply. Returns false if Redis rejected the call. */
bool pk_probe_read_heartbeat(struct probe *probe, const struct connection *connection,
                             const redisReply *reply);

/* Whether the last heartbeat found another key secret. If so, `conflict` gets the message. */
bool pk_probe_found_other_secret(const struct probe *probe, const struct connection *connection,
                                 penstock_error *conflict);

/* Whether this Redis accepts writes. Asking with ROLE would need another ACL permission. */
bool pk_probe_is_primary(struct connection *connection);

#endif
