#include "server/reloader.h"

static void *run(void *argument)
{
    struct reloader *reloader = argument;
    while (!reloader->must_stop) {
        if (sem_wait(&reloader->requests) != 0)
            continue;
        while (sem_trywait(&reloader->requests) == 0)
            continue; /* One reload serves all the requests so far. */
        if (!reloader->must_stop)
            penstock_rules_reload(reloader->rules, NULL);
    }
    return NULL;
}

bool reloader_start(struct reloader *reloader, penstock_rules *rules)
{
    reloader->rules = rules;
    sem_init(&reloader->requests, 0, 0);
    reloader->is_running = pthread_create(&reloader->thread, NULL, run, reloader) == 0;
    return reloader->is_running;
}

void reloader_request(struct reloader *reloader)
{
    sem_post(&reloader->requests);
}

void reloader_stop(struct reloader *reloader)
{
    if (!reloader->is_running)
        return;
    reloader->must_stop = true;
    sem_post(&reloader->requests);
    pthread_join(reloader->thread, NULL);
    sem_destroy(&reloader->requests);
}
