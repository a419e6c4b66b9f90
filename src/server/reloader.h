/* A thread that reloads the rules. That can take seconds, and no new connection waits for it. */
#ifndef PENSTOCK_SERVER_RELOADER_H
#define PENSTOCK_SERVER_RELOADER_H

#include <penstock-rules.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

/* All zeros is one that has not started. */
struct reloader {
    penstock_rules *rules;
    pthread_t thread;
    bool is_running;
    sem_t requests;
    atomic_bool must_stop;
};

bool reloader_start(struct reloader *reloader, penstock_rules *rules);

/* Asks for a reload. One that is under way ends first, and then the files are read once more. */
void reloader_request(struct reloader *reloader);

/* Waits for a reload that is under way. */
void reloader_stop(struct reloader *reloader);

#endif
