/* A thread with an event loop, and its connections. */
#ifndef PENSTOCK_SERVER_WORKER_H
#define PENSTOCK_SERVER_WORKER_H

#include <netinet/in.h>
#include <sys/queue.h>
#include <uv.h>

#include "billing/billing.h"
#include "fleet/oncall/oncall.h"
#include "server/protocol.h"
#include "server/settings.h"

/* ---- What workers share ---------------------------------------------------------------------- */

/* What the server's threads share. */

enum {
    LATENCY_BUCKETS = 14
};

/* Each worker counts for itself, in its own cache lines, and /metrics adds them up. */
struct worker_counters {
    _Alignas(64) atomic_counter latencies[LATENCY_BUCKETS + 1];
    atomic_counter latency_ns;
    atomic_counter bad_requests, shed_connections;
    atomic_counter throttle_calls[2]; /* allowed, and limited */
    atomic_counter connections;       /* that are open now */
};

struct server {
    penstock_rules *rules;
    struct oncall *oncall;
    struct bill_cache *bills;
    struct throttle *throttle; /* NULL unless the Redis protocol is served */
    const char *token;         /* that /v1 and the Redis protocol demand; may be NULL */
    __attribute__((format(printf, 1, 2))) void (*log)(const char *format, ...);
    size_t worker_count;
    struct worker_counters *counters; /* one for each worker */
};

/* The settings in force. A reload frees their texts. */
static inline struct server_settings server_settings_now(const struct server *server)
{
    struct version_reference reference = rules_acquire(server->rules, NULL);
    struct server_settings settings = *server_settings_of(reference.version->ruleset);
    rules_release(server->rules, reference, NULL);
    return settings;
}

static inline bool server_tls_is_healthy(const struct server *server, penstock_error *problem)
{
    struct version_reference reference = rules_acquire(server->rules, NULL);
    bool is_healthy =
        settings_tls_is_healthy(server_settings_of(reference.version->ruleset), problem);
    rules_release(server->rules, reference, NULL);
    return is_healthy;
}

/* For a server that has one. It takes the same time wherever a guess goes wrong. */
static inline bool server_has_token(const struct server *server, struct text given)
{
    struct text token = text_of(server->token);
    size_t difference = given.size ^ token.size;
    for (size_t i = 0; token.size && i < given.size; i++)
        difference |= (unsigned char)(given.bytes[i] ^ token.bytes[i % token.size]);
    return difference == 0;
}

/* ---- Workers --------------------------------------------------------------------------------- */

enum {
    READ_BYTES = 64 << 10
};

/* Of a Unix socket it has only the family. */
union peer_address {
    struct sockaddr any;
    struct sockaddr_in6 ipv6;
};

struct accepted_socket {
    int fd;
    union peer_address peer;
    const struct protocol *protocol;
    enum endpoint endpoint;
    bool has_tls;
};

typedef ARRAY_OF(struct accepted_socket) accepted_socket_array;

TAILQ_HEAD(connections, connection);
TAILQ_HEAD(tasks, task);

struct worker {
    struct server *server;
    size_t number;
    struct worker_counters *counters;
    pthread_t thread;
    uv_loop_t loop;
    uv_timer_t tick;
    struct connections connections; /* the one that has been quiet longest comes first */
    struct tasks idle_tasks;
    uint64_t stop_ms; /* when it was told to stop, on the loop's clock; else 0 */

    /* One connection is served at a time, so they all share these. */
    struct buffer output; /* for that connection; empty in between */
    struct buffer scratch, decrypted;
    ARRAY_OF(penstock_header) headers;

    /* What other threads leave for it, before they send `wakeup`. */
    uv_async_t wakeup;
    pthread_mutex_t mutex;
    accepted_socket_array accepted;
    struct tasks woken_tasks;
    bool must_stop;

    char read_buffer[READ_BYTES];
};

/* These are for the main thread. */
bool worker_start(struct worker *worker, struct server *server, size_t number);
void worker_give(struct worker *worker, struct accepted_socket socket);
void worker_stop(struct worker *worker);
void worker_join(struct worker *worker);

/* ---- Metrics --------------------------------------------------------------------------------- */

/* The server's own metrics, which follow the engine's. */

void metrics_add_latency(struct worker_counters *counters, uint64_t ns);

/* Adds the text of /metrics. It may wait for the store. */
void metrics_write(struct buffer *out, const struct server *server);

#endif
