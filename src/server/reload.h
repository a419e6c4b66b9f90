/* Reloading the rules, on a thread of its own. Reading large rules, changing many limits and
 * freeing the old rules can each take seconds, and no request or new connection waits for any of
 * them. */
#ifndef PENSTOCK_SERVER_RELOAD_H
#define PENSTOCK_SERVER_RELOAD_H

#include "server/worker.h"

struct reloader {
    struct server *server;
    struct worker *workers;
    struct ledger ledger;
    struct edition *edition; /* the one in force */
    pthread_t thread;
    bool is_running;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool must_reload, must_stop;
    struct edition *unused; /* a list of those to free */
};

#define RELOADER_INITIALIZER                                                    \
    {                                                                           \
        .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER \
    }

/* Opens the first rules, and takes them over even if that fails. */
bool reloader_open(struct reloader *reloader, struct server *server, struct ruleset *ruleset,
                   penstock_error *error);

/* Starts the thread. From then on `edition` is its alone. */
bool reloader_start(struct reloader *reloader, struct worker *workers);

/* Asks for a reload. One that is under way ends first, and then the files are read once more. */
void reloader_request(struct reloader *reloader);

/* Lets a reload that is under way end. The workers must not have been joined yet. */
void reloader_stop(struct reloader *reloader);

/* Frees all the rules. The workers must have been joined. */
void reloader_close(struct reloader *reloader);

void log_rules_warnings(const struct ruleset *ruleset);

#endif
