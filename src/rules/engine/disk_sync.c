/* Getting a state file to the disk, on a thread that no request waits for. */
#include "rules/engine/state.h"

#include <signal.h>
#include <unistd.h>

static void *run_sync(void *context)
{
    struct disk_sync *sync = context;
    sync->has_failed = penstock_store_sync(sync->store, &sync->failure) != PENSTOCK_OK;
    sync->is_done = true;
    return NULL;
}

/* A thread that a parent had started does not exist in its child. */
void disk_sync_finish(struct disk_sync *sync)
{
    if (sync->process == getpid())
        pthread_join(sync->thread, NULL);
    sync->process = 0;
}

/* The thread blocks every signal, since those are the host's. */
static void start_sync(struct disk_sync *sync, penstock_store *store)
{
    sigset_t all, usual;
    *sync = (struct disk_sync){.store = store};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    bool has_thread = pthread_create(&sync->thread, NULL, run_sync, sync) == 0;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (has_thread)
        sync->process = getpid();
    else
        run_sync(sync);
}

void disk_sync_step(struct disk_sync *sync, penstock_store *store, const struct rules_log *log)
{
    if (sync->process == getpid() && !sync->is_done)
        return;
    disk_sync_finish(sync);
    if (sync->has_failed && rules_log_may_warn(log, TEXT("sync")))
        rules_log(log, PENSTOCK_LOG_ERROR, "a power cut would lose recent counts: %s",
                  sync->failure.message);
    sync->has_failed = false;
    if (penstock_store_needs_sync(store))
        start_sync(sync, store);
}
