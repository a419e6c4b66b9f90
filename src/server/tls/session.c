/* OpenSSL reads and writes through a BIO of our own. Its memory BIOs would copy all that is
 * received, and keep their largest buffers for as long as the connection lasts. */
#include "server/tls/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/numbers.h"

struct tls {
    SSL *ssl;
    struct text received;   /* during tls_decrypt */
    struct buffer outgoing; /* encrypted */
    bool has_received, has_failed;
};

static int read_received(BIO *bio, char *bytes, size_t room, size_t *size)
{
    struct tls *tls = BIO_get_data(bio);
    *size = min_u64(room, tls->received.size);
    write_text(bytes, (struct text){tls->received.bytes, *size});
    tls->received = text_from(tls->received, *size);
    BIO_clear_retry_flags(bio);
    if (!*size)
        BIO_set_retry_read(bio);
    return *size > 0;
}

static int write_outgoing(BIO *bio, const char *bytes, size_t size, size_t *written)
{
    struct tls *tls = BIO_get_data(bio);
    buffer_add(&tls->outgoing, (struct text){bytes, size});
    BIO_clear_retry_flags(bio);
    *written = size;
    return !tls->outgoing.failed;
}

static long control(__attribute__((unused)) BIO *bio, int command,
                    __attribute__((unused)) long number, __attribute__((unused)) void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO *new_bio(void)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static BIO_METHOD *method;
    pthread_mutex_lock(&mutex);
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "penstock"))) {
        BIO_meth_set_read_ex(method, read_received);
        BIO_meth_set_write_ex(method, write_outgoing);
        BIO_meth_set_ctrl(method, control);
    }
    BIO *bio = method ? BIO_new(method) : NULL;
    pthread_mutex_unlock(&mutex);
    return bio;
}

struct tls *tls_new(SSL_CTX *context, const char *alpn)
{
    struct tls *tls = calloc(1, sizeof *tls);
    SSL *ssl = tls ? SSL_new(context) : NULL;
    BIO *bio = ssl && SSL_set_app_data(ssl, alpn) ? new_bio() : NULL;
    if (!bio) {
        SSL_free(ssl);
        free(tls);
        return NULL;
    }
    tls->ssl = ssl;
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    SSL_set_accept_state(ssl);
    return tls;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    buffer_free(&tls->outgoing);
    free(tls);
}

enum tls_state tls_decrypt(struct tls *tls, struct text received, struct buffer *plain,
                           const char **cause)
{
    if (!tls->has_received && received.bytes[0] != SSL3_RT_HANDSHAKE)
        return TLS_GOT_PLAIN_TEXT;
    tls->has_received = true;
    tls->received = received;
    ERR_clear_error();
    char *end;
    for (size_t size; (end = buffer_reserve(plain, SSL3_RT_MAX_PLAIN_LENGTH)) &&
                      SSL_read_ex(tls->ssl, end, SSL3_RT_MAX_PLAIN_LENGTH, &size);)
        plain->size += size;
    int outcome = end ? SSL_get_error(tls->ssl, 0) : SSL_ERROR_SSL;
    if (outcome == SSL_ERROR_WANT_READ)
        return SSL_is_init_finished(tls->ssl) || plain->size ? TLS_OPEN : TLS_HANDSHAKING;
    if (outcome == SSL_ERROR_ZERO_RETURN)
        return TLS_PEER_HAS_ENDED;
    tls->has_failed = true;
    long verified = SSL_get_verify_result(tls->ssl);
    *cause = end ? tls_failure_cause() : "out of memory";
    if (verified != X509_V_OK)
        *cause = X509_verify_cert_error_string(verified);
    return TLS_FAILED;
}

void tls_encrypt(struct tls *tls, struct buffer *output)
{
    size_t written;
    if (output->failed ||
        (output->size &&
         (tls->has_failed || !SSL_write_ex(tls->ssl, output->bytes, output->size, &written))))
        tls->has_failed = output->failed = true;
    output->size = 0;
    buffer_add(output, buffer_text(&tls->outgoing));
    buffer_free(&tls->outgoing);
}

struct text tls_close_notify(struct tls *tls)
{
    if (tls->has_failed || !SSL_is_init_finished(tls->ssl) ||
        SSL_get_shutdown(tls->ssl) & SSL_SENT_SHUTDOWN)
        return TEXT("");
    SSL_shutdown(tls->ssl);
    return buffer_text(&tls->outgoing);
}
