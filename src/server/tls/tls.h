/* TLS for the listeners. It does no I/O: the connection passes its bytes through. */
#ifndef PENSTOCK_SERVER_TLS_TLS_H
#define PENSTOCK_SERVER_TLS_TLS_H

#include <openssl/types.h>
#include <penstock.h>

#include "base/text.h"

/* ---- Certificates ---------------------------------------------------------------------------- */

/* Paths of PEM files. */
struct tls_files {
    const char *cert, *key;
    const char *client_ca; /* NULL if clients need no certificate */
};

/* Returns NULL if a file is wrong, or the certificate is not valid now. */
SSL_CTX *tls_context_new(const struct tls_files *files, penstock_error *error);

/* Fails if the certificate has expired, or is not valid yet. */
bool tls_context_is_current(const SSL_CTX *context, const char *cert_path, penstock_error *error);

/* The cause of this thread's latest failure in OpenSSL, which is then forgotten. */
const char *tls_failure_cause(void);

/* ---- Connections ----------------------------------------------------------------------------- */

struct tls;

/* `alpn` is the one protocol that a client may ask for, or NULL for any. NULL without memory. */
struct tls *tls_new(SSL_CTX *context, const char *alpn);

void tls_free(struct tls *tls);

enum tls_state {
    TLS_HANDSHAKING,
    TLS_OPEN,
    TLS_PEER_HAS_ENDED,
    TLS_GOT_PLAIN_TEXT, /* in place of a handshake */
    TLS_FAILED,
};

/* Takes all of `received`, and adds what it decrypts to `plain`. On TLS_FAILED it sets `*cause`. */
enum tls_state tls_decrypt(struct tls *tls, struct text received, struct buffer *plain,
                           const char **cause);

/* Replaces the output by the bytes to send, which start with any that TLS itself has to say. */
void tls_encrypt(struct tls *tls, struct buffer *output);

/* The bytes that end the session, which last as long as `tls`. Empty if there are none to send. */
struct text tls_close_notify(struct tls *tls);

#endif
