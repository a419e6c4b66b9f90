#include "redis/connection.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/error.h"

/* How long the result of a lookup is kept, if no attempt to connect comes for it. */
#define LOOKUP_KEPT_NS (30 * PENSTOCK_SECOND)

static void lock(struct connector *connector)
{
    pk_fork_block();
    pthread_mutex_lock(&connector->mutex);
}

static void unlock(struct connector *connector)
{
    pthread_mutex_unlock(&connector->mutex);
    pk_fork_unblock();
}

const char *pk_tls_cause(void)
{
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_SYSTEM_ERROR(code) ? pk_errno_text(ERR_GET_REASON(code))
                                                : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "the connection was closed";
}

/* An OpenSSL that comes with a package was not built for this system. By itself it looks only in
 * /etc/ssl/cert.pem, and for hashed names in /etc/ssl/certs. */
static bool trust_system_certificates(SSL_CTX *tls)
{
#ifdef BUNDLED_OPENSSL
    static const char *const bundles[] = {
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat, Fedora and Amazon */
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Alpine and NixOS */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };
    if (!secure_getenv(X509_get_default_cert_file_env()))
        for (size_t i = 0; i < COUNT_OF(bundles) && !SSL_CTX_load_verify_file(tls, bundles[i]); i++)
            ERR_clear_error();
#endif
    return SSL_CTX_set_default_verify_paths(tls);
}

/* Returns the name of a file that cannot be used, or NULL. */
static const char *read_certificates(SSL_CTX *tls, const struct redis_config *config)
{
    const char *key = *config->tls_key ? config->tls_key : config->tls_cert;
    if (*config->tls_ca ? !SSL_CTX_load_verify_locations(tls, config->tls_ca, NULL)
                        : !trust_system_certificates(tls))
        return config->tls_ca;
    if (*config->tls_cert && !SSL_CTX_use_certificate_chain_file(tls, config->tls_cert))
        return config->tls_cert;
    return *key && !SSL_CTX_use_PrivateKey_file(tls, key, SSL_FILETYPE_PEM) ? key : NULL;
}

static bool load_tls(struct connector *connector, penstock_error *error)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_client_method());
    if (!tls)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    char no_password[] = ""; /* or OpenSSL would ask the terminal */
    SSL_CTX_set_default_passwd_cb_userdata(tls, no_password);
    const char *failed = read_certificates(tls, connector->config);
    SSL_CTX_set_default_passwd_cb_userdata(tls, NULL);
    if (failed) {
        SSL_CTX_free(tls);
        return pk_fail(error, PENSTOCK_INVALID, "cannot use %s for TLS: %s", pk_quote(failed).text,
                       pk_tls_cause());
    }
    lock(connector);
    SSL_CTX_free(connector->tls); /* Each connection has its own reference. */
    connector->tls = tls;
    unlock(connector);
    return true;
}

void pk_connector_reload_tls(struct connector *connector)
{
    pk_fork_block();
    load_tls(connector, NULL);
    pk_fork_unblock();
}

SSL *pk_connector_new_tls(struct connector *connector)
{
    lock(connector);
    SSL *tls = SSL_new(connector->tls);
    unlock(connector);
    return tls;
}

struct dns_lookup *pk_connector_take_lookup(struct connector *connector, const struct host *host)
{
    struct dns_lookup *found = NULL;
    lock(connector);
    for (struct dns_lookup **link = &connector->lookups, *lookup; !found && (lookup = *link);) {
        if (lookup->done_ns && lookup->done_ns + LOOKUP_KEPT_NS < clock_ns()) {
            *link = lookup->next;
            pk_dns_lookup_release(lookup);
        } else if (pk_host_equals(&lookup->host, host)) {
            *link = lookup->next;
            found = lookup;
        } else {
            link = &lookup->next;
        }
    }
    unlock(connector);
    return found ? found : pk_dns_lookup_start(host);
}

void pk_connector_keep_lookup(struct connector *connector, struct dns_lookup *lookup)
{
    lock(connector);
    lookup->next = connector->lookups;
    connector->lookups = lookup;
    unlock(connector);
}

bool pk_connector_init(struct connector *connector, const struct redis_config *config,
                       penstock_error *error)
{
    *connector = (struct connector){.config = config, .stop_fd = pk_descriptor_event()};
    pthread_mutex_init(&connector->mutex, NULL);
    if (connector->stop_fd < 0)
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot open a Redis store: %s",
                       pk_errno_text(errno));
    pk_fork_block();
    bool ok = !config->tls || load_tls(connector, error);
    pk_fork_unblock();
    return ok;
}

void pk_connector_free(struct connector *connector)
{
    for (struct dns_lookup *lookup; (lookup = connector->lookups);) {
        connector->lookups = lookup->next;
        pk_dns_lookup_release(lookup);
    }
    pk_fork_block();
    SSL_CTX_free(connector->tls);
    pk_fork_unblock();
    pthread_mutex_destroy(&connector->mutex);
    pk_descriptor_close(connector->stop_fd);
}

void pk_connector_end_thread(const struct connector *connector)
{
    if (!connector->config->tls)
        return;
    pk_fork_block();
    OPENSSL_thread_stop();
    pk_fork_unblock();
}

void pk_connector_stop(struct connector *connector)
{
    if (connector->stop_fd >= 0)
        eventfd_write(connector->stop_fd, 1);
}

void pk_connector_enter_child(struct connector *connector)
{
    connector->stop_fd = -1;
    connector->lookups = NULL;
}

bool pk_connector_resume(struct connector *connector)
{
    if (connector->stop_fd < 0)
        connector->stop_fd = pk_descriptor_event();
    return connector->stop_fd >= 0;
}
