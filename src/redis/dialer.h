/* What all of a store's connections have in common. Any of its threads may use it. */
#ifndef PENSTOCK_REDIS_DIALER_H
#define PENSTOCK_REDIS_DIALER_H

#include <openssl/ssl.h>
#include <pthread.h>

#include "redis/lookup.h"

struct dialer {
    const struct redis_config *config;
    int stop_fd;           /* becomes readable when the store closes, which ends every wait */
    pthread_mutex_t mutex; /* guards the rest */
    SSL_CTX *tls;
    struct lookup *lookups; /* that outlasted an attempt to connect, kept for the next one */
};

/* Free the dialer even if this fails. */
penstock_status pk_dialer_init(struct dialer *dialer, const struct redis_config *config,
                               penstock_error *error);
void pk_dialer_free(struct dialer *dialer);

/* Reads the certificates' files again. If they cannot be used, the earlier ones stay. */
void pk_dialer_reload_tls(struct dialer *dialer);

SSL *pk_dialer_new_tls(struct dialer *dialer);

/* Why this thread's last call to OpenSSL failed. */
const char *pk_tls_cause(void);

/* The lookup that was kept for this host, or a new one; NULL if none can be started. The caller
 * releases it, or gives it back to be kept. */
struct lookup *pk_dialer_take_lookup(struct dialer *dialer, const struct host *host);
void pk_dialer_keep_lookup(struct dialer *dialer, struct lookup *lookup);

#endif
