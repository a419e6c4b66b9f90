/* The parts of the server that its main thread runs. */
#ifndef PENSTOCK_SERVER_MAIN_THREAD_H
#define PENSTOCK_SERVER_MAIN_THREAD_H

#include <penstock-rules.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "base/event.h"
#include "server/server.h"
#include "server/worker.h"

/* ---- Listeners ------------------------------------------------------------------------------- */

/* A listening socket. */

struct listener {
    int fd;
    const char *flag; /* that sets its endpoint, without the dashes */
    enum endpoint endpoint;
    bool has_tls;
    const struct protocol *protocol;
    struct sockaddr_storage address;
    socklen_t address_size;
    ino_t inode;    /* of a Unix socket's file */
    char name[128]; /* printable, with the port that it really got */
    uv_poll_t poll; /* the main thread's */
};

/* Reads the endpoint. The listener can be closed afterwards, whether or not that worked. */
bool listener_init(struct listener *listener, const struct listener_config *config,
                   const char *endpoint, penstock_error *error);

/* Whether only this machine can reach it. */
bool listener_is_local(const struct listener *listener);

bool listener_open(struct listener *listener, penstock_error *error);

/* False, with errno set, if there is no connection to be had now. */
bool listener_accept(const struct listener *listener, struct accepted_socket *socket);

void listener_close(struct listener *listener);

/* ---- Reloading ------------------------------------------------------------------------------- */

/* A thread that reloads the rules, when it is asked to or their files change. That can take
 * seconds, and no new connection waits for it. */

/* All zeros is one that has not started. */
struct reloader {
    penstock_rules *rules;
    pthread_t thread;
    bool is_running;
    struct event woken;
    atomic_bool is_requested, must_stop;
};

bool reloader_start(struct reloader *reloader, penstock_rules *rules);

/* Asks for a reload. One that is under way ends first, and then the files are read once more. */
void reloader_request(struct reloader *reloader);

/* Waits for a reload that is under way. */
void reloader_stop(struct reloader *reloader);

/* ---- The log --------------------------------------------------------------------------------- */

/* The server's log, on standard error. A thread of its own does the writing, so a reader that
 * stalls holds up no request: past a megabyte of backlog, lines are dropped and counted. */

bool log_start(void);

/* Writes the time and the line, which must be printable. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

/* Writes what is left, or gives up after a second. */
void log_stop(void);

#endif
