#include "redis/dialer.h"

#include <errno.h>
#include <openssl/err.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

/* How long the result of a lookup is kept, if no attempt to connect comes for it. */
#define LOOKUP_KEPT_NS (30 * PENSTOCK_SECOND)

const char *pk_tls_cause(void)
{
    unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason ? reason : "the connection was closed";
}

/* Returns the name of a file that cannot be used, or NULL. */
static const char *read_certificates(SSL_CTX *tls, const struct redis_config *config)
{
    const char *key = *config->tls_key ? config->tls_key : config->tls_cert;
    if (*config->tls_ca ? !SSL_CTX_load_verify_locations(tls, config->tls_ca, NULL)
                        : !SSL_CTX_set_default_verify_paths(tls))
        return config->tls_ca;
    if (*config->tls_cert && !SSL_CTX_use_certificate_chain_file(tls, config->tls_cert))
        return config->tls_cert;
    return *key && !SSL_CTX_use_PrivateKey_file(tls, key, SSL_FILETYPE_PEM) ? key : NULL;
}

static penstock_status load_tls(struct dialer *dialer, penstock_error *error)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_client_method());
    if (!tls)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    char no_password[] = ""; /* or OpenSSL would ask the terminal */
    SSL_CTX_set_default_passwd_cb_userdata(tls, no_password);
    const char *failed = read_certificates(tls, dialer->config);
    SSL_CTX_set_default_passwd_cb_userdata(tls, NULL);
    if (failed) {
        SSL_CTX_free(tls);
        return pk_fail(error, PENSTOCK_INVALID, "cannot use %s for TLS: %s", pk_quote(failed).text,
                       pk_tls_cause());
    }
    pthread_mutex_lock(&dialer->mutex);
    SSL_CTX_free(dialer->tls); /* Each connection has its own reference. */
    dialer->tls = tls;
    pthread_mutex_unlock(&dialer->mutex);
    return PENSTOCK_OK;
}

void pk_dialer_reload_tls(struct dialer *dialer)
{
    load_tls(dialer, NULL);
}

SSL *pk_dialer_new_tls(struct dialer *dialer)
{
    pthread_mutex_lock(&dialer->mutex);
    SSL *tls = SSL_new(dialer->tls);
    pthread_mutex_unlock(&dialer->mutex);
    return tls;
}

struct lookup *pk_dialer_take_lookup(struct dialer *dialer, const struct host *host)
{
    struct lookup *found = NULL;
    pthread_mutex_lock(&dialer->mutex);
    for (struct lookup **link = &dialer->lookups, *lookup; !found && (lookup = *link);) {
        if (lookup->done_ns && lookup->done_ns + LOOKUP_KEPT_NS < clock_ns()) {
            *link = lookup->next;
            pk_lookup_release(lookup);
        } else if (pk_host_equals(&lookup->host, host)) {
            *link = lookup->next;
            found = lookup;
        } else {
            link = &lookup->next;
        }
    }
    pthread_mutex_unlock(&dialer->mutex);
    return found ? found : pk_lookup_start(host);
}

void pk_dialer_keep_lookup(struct dialer *dialer, struct lookup *lookup)
{
    pthread_mutex_lock(&dialer->mutex);
    lookup->next = dialer->lookups;
    dialer->lookups = lookup;
    pthread_mutex_unlock(&dialer->mutex);
}

penstock_status pk_dialer_init(struct dialer *dialer, const struct redis_config *config,
                               penstock_error *error)
{
    *dialer = (struct dialer){.config = config, .stop_fd = eventfd(0, EFD_CLOEXEC)};
    pthread_mutex_init(&dialer->mutex, NULL);
    if (dialer->stop_fd < 0)
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot open a Redis store: %s",
                       strerror(errno));
    return config->tls ? load_tls(dialer, error) : PENSTOCK_OK;
}

void pk_dialer_free(struct dialer *dialer)
{
    for (struct lookup *lookup; (lookup = dialer->lookups);) {
        dialer->lookups = lookup->next;
        pk_lookup_release(lookup);
    }
    SSL_CTX_free(dialer->tls);
    pthread_mutex_destroy(&dialer->mutex);
    if (dialer->stop_fd >= 0)
        close(dialer->stop_fd);
}
