/* What all of a store's connections share: the settings, the TLS context, unfinished name lookups,
 * and the signal to stop. Any of the store's threads may use it. */
#ifndef PENSTOCK_REDIS_CONNECTOR_H
#define PENSTOCK_REDIS_CONNECTOR_H

#include <openssl/ssl.h>
#include <pthread.h>

#include "redis/config.h"
#include "redis/dns_lookup.h"

struct connector {
    const struct redis_config *config;
    int stop_fd;           /* becomes readable when the store closes, which ends every wait */
    pthread_mutex_t mutex; /* guards the rest; it is held only while fork() is blocked */
    SSL_CTX *tls;
    struct dns_lookup *lookups; /* too slow for one attempt to connect, and kept for the next */
};

/* Call pk_connector_free even if this fails. */
penstock_status pk_connector_init(struct connector *connector, const struct redis_config *config,
                                  penstock_error *error);
void pk_connector_free(struct connector *connector);

/* Ends every wait on the store's connections, now and from now on. */
void pk_connector_stop(struct connector *connector);

/* In the child of a fork: forgets the descriptors, which are closed, and the parent's lookups. */
void pk_connector_enter_child(struct connector *connector);

/* Makes the connector usable again after that. Returns false if there is no descriptor for it. */
bool pk_connector_resume(struct connector *connector);

/* Reads the certificates' files again. If they cannot be used, the earlier certificates stay. */
void pk_connector_reload_tls(struct connector *connector);

SSL *pk_connector_new_tls(struct connector *connector);

/* A thread that has used connections calls this last. OpenSSL would otherwise release the thread's
 * state by itself, under a lock that fork() does not wait for. */
void pk_connector_end_thread(const struct connector *connector);

/* Why this thread's last call to OpenSSL failed. Like any such call, it needs fork() blocked. */
const char *pk_tls_cause(void);

/* Returns the lookup that was kept for this host, or else starts one; NULL if it cannot. The caller
 * either releases the lookup or passes it to pk_connector_keep_lookup. */
struct dns_lookup *pk_connector_take_lookup(struct connector *connector, const struct host *host);
void pk_connector_keep_lookup(struct connector *connector, struct dns_lookup *lookup);

#endif
