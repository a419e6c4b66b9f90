#include "redis/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct hash_key hash_key_of(const char *secret)
{
    return (struct hash_key){siphash((struct hash_key){0, 0}, secret, strlen(secret)),
                             siphash((struct hash_key){0, 1}, secret, strlen(secret))};
}

struct hash_key pk_secret_hash_key(void)
{
    const char *secret = secure_getenv("PENSTOCK_KEY_SECRET");
    return hash_key_of(secret ? secret : "");
}

struct fingerprint pk_secret_fingerprint(struct hash_key key)
{
    static const char label[] = "the fingerprint of a key secret";
    struct fingerprint fingerprint;
    snprintf(fingerprint.text, sizeof fingerprint.text, "%016" PRIx64,
             siphash(key, label, strlen(label)));
    return fingerprint;
}

const char *pk_secret_difference(const char *own_fingerprint, const char *other_fingerprint)
{
    struct fingerprint none = pk_secret_fingerprint(hash_key_of(""));
    if (strcmp(own_fingerprint, none.text) == 0)
        return "PENSTOCK_KEY_SECRET is not set here, but a server on this Redis has one";
    if (strcmp(other_fingerprint, none.text) == 0)
        return "PENSTOCK_KEY_SECRET is set here, but a server on this Redis has none";
    return "PENSTOCK_KEY_SECRET differs from that of a server on this Redis";
}
