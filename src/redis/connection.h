/* One connection to a Redis or a Sentinel, with or without TLS. Its calls block, so only the
 * store's own threads make them. Deadlines are on clock_ns.
 *
 * Unless it says otherwise, a call that returns false or NULL has closed the connection and set its
 * `error`. On a closed connection a call fails at once, so a caller can check once, at the end. */
#ifndef PENSTOCK_REDIS_CONNECTION_H
#define PENSTOCK_REDIS_CONNECTION_H

#include <hiredis/hiredis.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <penstock.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "redis/config.h"

/* ---- Threads --------------------------------------------------------------------------------- */

/* Starting a store's threads, and the lock that they share with its callers. */

/* A store has one. The mutex is never held during I/O. It is held for penstock_wake calls. */
struct monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed; /* broadcast when a node's state or `stopping` changes */
    bool stopping;          /* the store is closing */
};

/* Sleeps for this long, with the mutex released. Returns false as soon as the store is closing. */
bool pk_monitor_sleep(struct monitor *monitor, uint64_t wait_ns);

/* The thread blocks all signals: the program's are not for it, and TLS can raise SIGPIPE. */
bool pk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* ---- fork ------------------------------------------------------------------------------------ */

/*
 * What it takes for a store to survive fork(), at any moment.
 *
 * Only the thread that calls fork() exists in the child, so a lock that another thread held would
 * stay locked there for good. fork() therefore waits until it holds every store's mutexes, and
 * until no thread is in code whose locks we cannot reach: OpenSSL.
 *
 * The child then closes its copies of our descriptors straight away. If it waited until its first
 * decision, it would keep the parent's connections open, and the numbers might have been reused.
 */

struct fork_watcher {
    void (*lock)(void *context);        /* before the fork */
    void (*unlock)(void *context);      /* after it, in both processes */
    void (*enter_child)(void *context); /* in the child, before `unlock` */
    void *context;
    LIST_ENTRY(fork_watcher) link;
};

/* Call this before any of the others. Returns false without memory. */
bool pk_fork_init(void);

/* The caller must not hold what the watcher locks. */
void pk_fork_watch(struct fork_watcher *watcher);
void pk_fork_unwatch(struct fork_watcher *watcher);

/* A fork() on another thread waits from the first of these calls until the second. Pairs may nest.
 * Between them, do not wait for the network, and do not lock what a watcher locks. */
void pk_fork_block(void);
void pk_fork_unblock(void);

/* These make a descriptor that is closed on exec and in the child of a fork. The socket is a
 * non-blocking stream. They return -1 and set errno on failure. */
int pk_descriptor_socket(int family);
int pk_descriptor_event(void);

/* Closes such a descriptor. Does nothing for -1. */
void pk_descriptor_close(int fd);

/* ---- Names ----------------------------------------------------------------------------------- */

/* Resolving a host's name. getaddrinfo cannot be interrupted, so it runs on a detached thread.
 * That lets a store close while the resolver is slow. */

struct dns_lookup {
    struct host host;
    struct dns_lookup *next;
    atomic_int references;
    int done_fd;              /* becomes readable once `done_ns` is set */
    _Atomic uint64_t done_ns; /* on clock_ns; 0 until the next two may be read */
    const char *failure;      /* why the name was not resolved, or NULL */
    struct addrinfo *addresses;
};

/* Returns NULL if the process lacks the memory, a descriptor or a thread. */
struct dns_lookup *pk_dns_lookup_start(const struct host *host);
void pk_dns_lookup_release(struct dns_lookup *lookup);

/* ---- Connecting ------------------------------------------------------------------------------ */

/* What all of a store's connections share: the settings, the TLS context, unfinished name lookups,
 * and the signal to stop. Any of the store's threads may use it. */

struct connector {
    const struct redis_config *config;
    int stop_fd;           /* becomes readable when the store closes, which ends every wait */
    pthread_mutex_t mutex; /* guards the rest; it is held only while fork() is blocked */
    SSL_CTX *tls;
    struct dns_lookup *lookups; /* too slow for one attempt to connect, and kept for the next */
};

/* Call pk_connector_free even if this fails. */
bool pk_connector_init(struct connector *connector, const struct redis_config *config,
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

/* ---- Replies --------------------------------------------------------------------------------- */

/* What Redis's replies, and above all its errors, mean. */

/* Whether it is an error whose first word is `code`, such as "MOVED". */
bool pk_reply_is(const redisReply *reply, const char *code);

bool pk_reply_is_array(const redisReply *reply, size_t least_elements);

/* For a reply to AUTH: whether it says that the user or the password is wrong. */
bool pk_reply_is_wrong_login(const redisReply *reply);

/* Explains a reply that was not the expected one. The status is PENSTOCK_INVALID if our settings
 * are at fault, and otherwise PENSTOCK_UNAVAILABLE. */
void pk_reply_explain(const redisReply *reply, const struct host *from, penstock_error *error);

/* ---- Connections ----------------------------------------------------------------------------- */

/* The time allowed for each step of connecting, and for any reply that no decision waits for. */
#define SETUP_TIMEOUT_NS PENSTOCK_SECOND

/* Set `connector`, and leave the rest zero, to get a closed connection. */
struct connection {
    struct connector *connector;
    struct host host;
    int64_t step_timeout_ns; /* 0 for the longer of SETUP_TIMEOUT_NS and the URL's `timeout` */
    redisReader *reader;     /* NULL while closed */
    int fd;
    SSL *tls;
    bool is_tls_unconfirmed; /* no reply has come since the last handshake began */
    char *out;               /* commands that are not sent yet */
    size_t out_size;
    bool out_failed;                   /* there was no memory to add one */
    short send_events, receive_events; /* the poll events that each direction waits for */
    size_t reply_size;                 /* bytes read since the last whole reply */
    _Atomic uint64_t last_activity_ns; /* when a wait last succeeded; any thread may read it */
    /* Why it closed: PENSTOCK_INVALID if our settings are wrong, else PENSTOCK_UNAVAILABLE. */
    penstock_error error;
};

/* Connects and logs in. */
bool pk_connection_open(struct connection *connection, const struct host *host,
                        const struct login *login);

/* Connects to a Redis, logs in as the URL says, and selects the URL's database. */
bool pk_connection_open_database(struct connection *connection, const struct host *host);

void pk_connection_close(struct connection *connection);

/* Adds a command to those that are to be sent. `sizes` is NULL if the words are C strings. */
void pk_connection_add(struct connection *connection, int count, const char **words,
                       const size_t *sizes);

/* Sends as much as can be sent without waiting. */
bool pk_connection_send(struct connection *connection);

/* Waits for the next reply, and meanwhile sends what is left to send. At the deadline it returns
 * NULL, but leaves the connection open. */
redisReply *pk_connection_receive(struct connection *connection, uint64_t deadline_ns);

/* The same, but reaching the deadline is a failure. */
redisReply *pk_connection_read(struct connection *connection, uint64_t deadline_ns);

/* pk_connection_read with the step timeout. */
redisReply *pk_connection_await_reply(struct connection *connection);

/* Sends one command, whose words end with NULL, and awaits its reply. */
redisReply *pk_connection_call(struct connection *connection, const char **words);

/* The same, but a reply that is not of this type is a failure. */
redisReply *pk_connection_call_for(struct connection *connection, int type, const char **words);

/* Whether data, or the end of the connection, arrives within this time. It never closes. */
bool pk_connection_is_readable(struct connection *connection, uint64_t wait_ns);

/* These close the connection and set its `error`. The first returns false. */
__attribute__((format(printf, 3, 4))) bool
pk_connection_fail(struct connection *connection, penstock_status status, const char *format, ...);
void pk_connection_fail_by_reply(struct connection *connection, const redisReply *reply);

#endif
