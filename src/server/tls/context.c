#include "server/tls/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <time.h>

#include "base/error.h"

enum {
    CLOCK_SKEW_S = 300 /* a new certificate may come from a machine whose clock is ahead */
};

const char *tls_failure_cause(void)
{
    unsigned long code = ERR_peek_error();
    const char *cause = ERR_SYSTEM_ERROR(code) ? pk_errno_text(ERR_GET_REASON(code))
                                               : ERR_reason_error_string(code);
    ERR_clear_error();
    return cause ? cause : "unknown cause";
}

static bool reject_file(const char *what, const char *path, const char *needed,
                        penstock_error *error)
{
    return pk_fail(error, PENSTOCK_INVALID, "cannot use the TLS %s %s (%s); it must be %s", what,
                   pk_quote(path).text, tls_failure_cause(), needed);
}

bool tls_context_is_current(const SSL_CTX *context, const char *cert_path, penstock_error *error)
{
    const X509 *cert = SSL_CTX_get0_certificate(context);
    struct tm start = {0}, end = {0};
    ASN1_TIME_to_tm(X509_get0_notBefore(cert), &start);
    ASN1_TIME_to_tm(X509_get0_notAfter(cert), &end);
    bool has_expired = timegm(&end) < time(NULL);
    if (!has_expired && timegm(&start) <= time(NULL) + CLOCK_SKEW_S)
        return true;
    char when[32];
    strftime(when, sizeof when, "%FT%TZ", has_expired ? &end : &start);
    return pk_fail(error, PENSTOCK_INVALID, "the TLS certificate %s %s %s; %s",
                   pk_quote(cert_path).text, has_expired ? "expired at" : "is not valid until",
                   when, has_expired ? "renew it" : "check the clock");
}

static bool use_certificate(SSL_CTX *context, const struct tls_files *files, penstock_error *error)
{
    /* With this, OpenSSL asks the terminal for no passphrase. */
    SSL_CTX_set_default_passwd_cb_userdata(context, (char *)"");
    if (SSL_CTX_use_certificate_chain_file(context, files->cert) != 1)
        return reject_file("certificate", files->cert, "a chain in PEM, the server's own first",
                           error);
    if (!tls_context_is_current(context, files->cert, error))
        return false;
    return (SSL_CTX_use_PrivateKey_file(context, files->key, SSL_FILETYPE_PEM) == 1 &&
            SSL_CTX_check_private_key(context) == 1) ||
           reject_file("key", files->key, "the certificate's own key in PEM, with no passphrase",
                       error);
}

static bool demand_client_certificates(SSL_CTX *context, const char *path, penstock_error *error)
{
    STACK_OF(X509_NAME) *names =
        SSL_CTX_load_verify_file(context, path) == 1 ? SSL_load_client_CA_file(path) : NULL;
    if (!names)
        return reject_file("client CA", path, "one or more certificates in PEM", error);
    SSL_CTX_set_client_CA_list(context, names);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    /* An intermediate CA can then be trusted without all else that its root has signed. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    return true;
}

/* A session's app data is the name of its protocol, or NULL. */
static int select_alpn(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                       const unsigned char *offered, unsigned size,
                       __attribute__((unused)) void *unused)
{
    struct text ours = text_of(SSL_get_app_data(ssl));
    for (unsigned at = 0; at < size && at + offered[at] < size; at += offered[at] + 1U) {
        if (text_equal(ours, (struct text){(const char *)offered + at + 1, offered[at]})) {
            *chosen = offered + at + 1;
            *chosen_size = offered[at];
            return SSL_TLSEXT_ERR_OK;
        }
    }
    /* One who offers only HTTP/1.0 is understood too. */
    bool is_http_1 =
        memmem(offered, size, "http/1.", strlen("http/1.")) && text_equal(ours, TEXT("http/1.1"));
    return !ours.size || is_http_1 ? SSL_TLSEXT_ERR_NOACK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Sessions resume only by tickets, which cost no memory, and which no later context accepts. */
static bool set_defaults(SSL_CTX *context, penstock_error *error)
{
    static const unsigned char id[] = "penstock";
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(context, select_alpn, NULL);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    return ((SSL_CTX_get_min_proto_version(context) >= TLS1_2_VERSION ||
             SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) &&
            SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") &&
            SSL_CTX_set_session_id_context(context, id, sizeof id)) ||
           pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot set up TLS: %s", tls_failure_cause());
}

SSL_CTX *tls_context_new(const struct tls_files *files, penstock_error *error)
{
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot set up TLS: %s", tls_failure_cause());
    else if (set_defaults(context, error) && use_certificate(context, files, error) &&
             (!files->client_ca || demand_client_certificates(context, files->client_ca, error)))
        return context;
    SSL_CTX_free(context);
    return NULL;
}
