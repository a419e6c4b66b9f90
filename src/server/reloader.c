#include "server/main_thread.h"

#define WATCH_INTERVAL_NS (200 * PENSTOCK_MILLISECOND)

static void *run(void *argument)
{
    struct reloader *reloader = argument;
    for (; !reloader->must_stop; event_wait(&reloader->woken, WATCH_INTERVAL_NS)) {
        if (atomic_exchange(&reloader->is_requested, false))
            penstock_rules_reload(reloader->rules, NULL);
        else
            penstock_rules_reload_if_changed(reloader->rules, NULL);
    }
    return NULL;
}

bool reloader_start(struct reloader *reloader, penstock_rules *rules)
{
    reloader->rules = rules;
    event_init(&reloader->woken);
    reloader->is_running = pthread_create(&reloader->thread, NULL, run, reloader) == 0;
    return reloader->is_running;
}

void reloader_request(struct reloader *reloader)
{
    reloader->is_requested = true;
    event_set(&reloader->woken);
}

void reloader_stop(struct reloader *reloader)
{
    if (!reloader->is_running)
        return;
    reloader->must_stop = true;
    event_set(&reloader->woken);
    pthread_join(reloader->thread, NULL);
    event_destroy(&reloader->woken);
}
