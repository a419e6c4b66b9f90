/* PENSTOCK_KEY_SECRET, which keys the hashes in the names of Redis's keys. */
#ifndef PENSTOCK_REDIS_SECRET_H
#define PENSTOCK_REDIS_SECRET_H

#include "base/siphash.h"

/* Tells one secret from another without revealing either. */
struct fingerprint {
    char text[17];
};

/* The hash key that follows from the secret. Every process that has the secret gets the same. */
struct hash_key pk_secret_hash_key(void);

struct fingerprint pk_secret_fingerprint(struct hash_key key);

/* Says how this process's secret differs from another's, as the start of a message. */
const char *pk_secret_difference(const char *own_fingerprint, const char *other_fingerprint);

#endif
