/*
 * Each process that claims slots is a worker, with a record in the shared memory. The others drop
 * it, with its slots, once its process has gone.
 *
 * A slot that one worker frees may go to a request of another. That one then needs a thread, which
 * sleeps on a futex and wakes the request. The thread runs only while requests queue.
 */
#include <errno.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/event.h"
#include "base/numbers.h"
#include "base/siphash.h"
#include "overload/cap_memory.h"

#define MS_NS ((uint64_t)PENSTOCK_MILLISECOND)
#define LOCK_TIMEOUT_NS (200 * MS_NS)
#define CHECK_INTERVAL_NS (200 * MS_NS)
#define POLL_INTERVAL_NS (50 * MS_NS) /* Slots also come free by time alone. */
#define SILENCE_NS (10000 * MS_NS)    /* after which a worker counts as gone */

struct shared_cap {
    LIST_ENTRY(shared_cap) link; /* these three are under caps_mutex */
    size_t references;
    const void *scope;
    uint64_t name_hash;
    char *path; /* of its file, even if that could not be used; or NULL */
    bool is_in_file, is_shadow;
    struct cap_memory *memory;

    pthread_mutex_t mutex; /* guards the rest; take it before the memory's */
    uint64_t token;        /* of this process's record; 0 while it has none */
    uint64_t pid_namespace;
    unsigned forks; /* between the process that opened it and this one */
    uint16_t worker;
    bool has_missed_call; /* for lack of the lock, so its record is wrong */
    uint64_t stuck_until_ns;
    LIST_HEAD(, slot_request) queued;
    pthread_t thread;
    bool has_thread, is_thread_running, is_closing;
};

static pthread_mutex_t caps_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, shared_cap) caps;

/* ---- Workers -------------------------------------------------------------------------------- */

static uint64_t own_pid_namespace(void)
{
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    return namespace.st_ino;
}

static void drop_worker(struct cap_memory *memory, uint16_t worker, uint64_t now_ns)
{
    memory->workers[worker].token = 0;
    admission_drop_worker(&memory->admission, worker, now_ns);
}

/* A process id means nothing in another container, and may have been used again. */
static void drop_dead_workers(const struct shared_cap *cap, uint64_t now_ns)
{
    struct cap_memory *memory = cap->memory;
    memory->checked_ns = now_ns;
    memory->admission.controller.wall_offset_ns = pk_clock_epoch_offset();
    for (uint16_t i = 0; i < memory->admission.worker_count; i++) {
        const struct worker_record *record = &memory->workers[i];
        const struct worker_slots *slots = &memory->admission.workers[i];
        bool is_near = record->pid_namespace == cap->pid_namespace;
        if (record->token && record->token != cap->token &&
            (record->seen_ns + SILENCE_NS < now_ns ||
             ((slots->in_flight || slots->decided) && is_near && kill(record->pid, 0) != 0 &&
              errno == ESRCH)))
            drop_worker(memory, i, now_ns);
    }
}

static bool register_worker(struct shared_cap *cap, uint64_t now_ns)
{
    struct cap_memory *memory = cap->memory;
    uint16_t free = 0;
    while (free < memory->admission.worker_count && memory->workers[free].token)
        free++;
    if (free == WORKERS_MAX)
        return false;
    memory->admission.worker_count += free == memory->admission.worker_count;
    memory->workers[free].pid_namespace = cap->pid_namespace;
    memory->workers[free].pid = getpid();
    memory->workers[free].seen_ns = now_ns;
    memory->workers[free].token = cap->token = ++memory->last_token;
    cap->worker = free;
    return true;
}

/* ---- Locking -------------------------------------------------------------------------------- */

static bool lock_memory(struct shared_cap *cap)
{
    pthread_mutex_t *mutex = &cap->memory->mutex;
    int result = pthread_mutex_trylock(mutex);
    if (result == EBUSY && clock_ns() >= cap->stuck_until_ns) {
        uint64_t until_ns = wall_clock_ns() + LOCK_TIMEOUT_NS;
        result =
            pthread_mutex_timedlock(mutex, &(struct timespec){(time_t)(until_ns / PENSTOCK_SECOND),
                                                              (long)(until_ns % PENSTOCK_SECOND)});
        if (result == ETIMEDOUT)
            cap->stuck_until_ns = clock_ns() + 25 * LOCK_TIMEOUT_NS;
    }
    if (result == EOWNERDEAD) {
        admission_recount(&cap->memory->admission);
        pthread_mutex_consistent(mutex);
    }
    if (result != 0 && result != EOWNERDEAD)
        return false;
    cap->stuck_until_ns = 0;
    return true;
}

/* Takes both locks, and returns the time. If that is 0, it has taken neither. */
static uint64_t begin(struct shared_cap *cap, bool must_not_be_missed)
{
    struct cap_memory *memory = cap->memory;
    pthread_mutex_lock(&cap->mutex);
    if (!lock_memory(cap)) {
        cap->has_missed_call |= must_not_be_missed;
        pthread_mutex_unlock(&cap->mutex);
        return 0;
    }
    uint64_t now_ns = clock_ns();
    if (cap->token && memory->workers[cap->worker].token == cap->token && cap->has_missed_call)
        drop_worker(memory, cap->worker, now_ns);
    cap->has_missed_call = false;
    if (cap->token && memory->workers[cap->worker].token == cap->token)
        memory->workers[cap->worker].seen_ns = now_ns;
    else
        cap->token = 0;
    if (now_ns - memory->checked_ns >= CHECK_INTERVAL_NS)
        drop_dead_workers(cap, now_ns);
    return now_ns;
}

static void futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

static bool is_current(const struct slot_request *request)
{
    return request->worker_token == request->cap->token;
}

/* Releases the locks, and passes on what has been decided. */
static void end(struct shared_cap *cap)
{
    struct cap_memory *memory = cap->memory;
    struct admission *admission = &memory->admission;
    uint16_t others[WORKERS_MAX], other_count = 0;
    for (uint16_t i = 0; admission->has_news && i < admission->worker_count; i++)
        if (admission->workers[i].decided && memory->workers[i].token != cap->token &&
            !memory->workers[i].has_news) {
            memory->workers[i].has_news = true;
            others[other_count++] = i;
        }
    admission->has_news = false;

    struct slot_request *decided[WAITERS_MAX], *request = LIST_FIRST(&cap->queued);
    size_t count = 0;
    for (; request && cap->token && admission->workers[cap->worker].decided;
         request = LIST_NEXT(request, link))
        if (!request->is_woken && is_current(request) &&
            admission->waiters[request->claim.waiter].state != CLAIM_QUEUED)
            decided[count++] = request;
    pthread_mutex_unlock(&memory->mutex);
    for (size_t i = 0; i < other_count; i++)
        futex_wake(&memory->workers[others[i]].has_news);
    for (size_t i = 0; i < count; i++) {
        decided[i]->is_woken = true;
        if (decided[i]->wake)
            decided[i]->wake(decided[i]->context);
    }
    pthread_mutex_unlock(&cap->mutex);
}

/* ---- The thread ----------------------------------------------------------------------------- */

static void *pass_on_news(void *argument)
{
    struct shared_cap *cap = argument;
    for (unsigned idle_s = 0;;) {
        pthread_mutex_lock(&cap->mutex);
        _Atomic uint32_t *has_news = &cap->memory->workers[cap->worker].has_news;
        *has_news = false;
        bool goes_on = cap->is_thread_running =
            !cap->is_closing && (idle_s < 5 || !LIST_EMPTY(&cap->queued));
        pthread_mutex_unlock(&cap->mutex);
        if (!goes_on)
            return NULL;
        if (begin(cap, false))
            end(cap);
        syscall(SYS_futex, has_news, FUTEX_WAIT, false, &(struct timespec){.tv_sec = 1}, NULL, 0);
        idle_s = *has_news ? 0 : idle_s + 1;
    }
}

/* If it cannot start, requests learn of their slots when they poll. It takes none of the host's
 * signals. */
static void start_thread(struct shared_cap *cap)
{
    sigset_t all, before;
    if (cap->has_thread)
        pthread_join(cap->thread, NULL);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    cap->has_thread = cap->is_thread_running =
        pthread_create(&cap->thread, NULL, pass_on_news, cap) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* ---- Requests ------------------------------------------------------------------------------- */

bool shared_cap_enter(struct slot_request *request, struct auto_bounds bounds)
{
    struct shared_cap *cap = request->cap;
    struct admission *admission = &cap->memory->admission;
    uint64_t now_ns = begin(cap, false);
    bool is_admitted = true;
    if (!now_ns)
        return true;
    if (cap->token || register_worker(cap, now_ns)) {
        admission->controller.min = bounds.min;
        admission->controller.max = bounds.max;
        admission->controller.is_shadow = cap->is_shadow;
        request->worker_token = cap->token;
        request->forks = cap->forks;
        request->claim.worker = cap->worker;
        is_admitted = admission_enter(admission, &request->claim, now_ns);
    }
    bool is_queued = request->claim.state == CLAIM_QUEUED;
    if (is_queued)
        LIST_INSERT_HEAD(&cap->queued, request, link);
    bool needs_thread = is_queued && admission->worker_count > 1;
    end(cap);
    if (needs_thread) {
        pthread_mutex_lock(&cap->mutex);
        if (!cap->is_thread_running)
            start_thread(cap);
        pthread_mutex_unlock(&cap->mutex);
    }
    return is_admitted;
}

/* Begins a call about a claim. If the cap no longer knows of it, the claim ends instead. */
static uint64_t begin_with(struct slot_request *request)
{
    struct shared_cap *cap = request->cap;
    uint64_t now_ns = begin(cap, true);
    if (now_ns && is_current(request))
        return now_ns;
    if (now_ns)
        end(cap);
    pthread_mutex_lock(&cap->mutex);
    if (request->claim.state == CLAIM_QUEUED && request->forks == cap->forks)
        LIST_REMOVE(request, link);
    request->claim.state = CLAIM_NONE;
    pthread_mutex_unlock(&cap->mutex);
    return 0;
}

void shared_cap_poll(struct slot_request *request)
{
    uint64_t now_ns = begin_with(request);
    if (!now_ns)
        return;
    admission_poll(&request->cap->memory->admission, &request->claim, now_ns);
    if (request->claim.state != CLAIM_QUEUED)
        LIST_REMOVE(request, link);
    end(request->cap);
}

void shared_cap_set_uploading(struct slot_request *request, bool is_uploading)
{
    uint64_t now_ns = request->claim.state == (is_uploading ? CLAIM_ADMITTED : CLAIM_UPLOADING)
                          ? begin_with(request)
                          : 0;
    if (!now_ns)
        return;
    admission_set_uploading(&request->cap->memory->admission, &request->claim, is_uploading,
                            now_ns);
    end(request->cap);
}

void shared_cap_leave(struct slot_request *request, enum ending_kind ending)
{
    uint64_t now_ns = request->claim.state == CLAIM_NONE || request->claim.state == CLAIM_SHED
                          ? 0
                          : begin_with(request);
    if (!now_ns)
        return;
    if (request->claim.state == CLAIM_QUEUED)
        LIST_REMOVE(request, link);
    admission_leave(&request->cap->memory->admission, &request->claim, ending, now_ns);
    request->cap->memory->was_used = true;
    end(request->cap);
}

uint64_t slot_request_wait_ns(const struct slot_request *request)
{
    return min_u64(sub_floored(request->claim.deadline_ns, clock_ns()), POLL_INTERVAL_NS);
}

/* ---- Figures -------------------------------------------------------------------------------- */

static bool read_figures(struct shared_cap *cap, struct cap_figures *figures, bool reports)
{
    struct admission *admission = &cap->memory->admission;
    const struct controller *controller = &admission->controller;
    uint64_t now_ns = begin(cap, false);
    *figures = (struct cap_figures){0};
    if (!now_ns)
        return false;
    if (controller->max)
        admission_advance(admission, now_ns);
    figures->is_limiting = controller->is_limiting;
    figures->cap = controller->is_limiting          ? (uint32_t)(controller->cap + 0.5)
                   : controller->max < AUTO_CAP_MAX ? controller->max
                                                    : 0;
    figures->in_flight = admission->in_flight;
    figures->queued = admission->waiting_count;
    figures->latency_ns = (uint64_t)controller->latency_ns;
    memcpy(figures->shed, admission->shed, sizeof figures->shed);
    bool has_changed =
        reports && cap->token && cap->memory->was_limiting != controller->is_limiting;
    cap->memory->was_limiting ^= has_changed;
    end(cap);
    return has_changed;
}

struct cap_figures shared_cap_read(struct shared_cap *cap)
{
    struct cap_figures figures;
    read_figures(cap, &figures, false);
    return figures;
}

bool shared_cap_tick(struct shared_cap *cap, struct cap_figures *figures)
{
    return read_figures(cap, figures, true);
}

uint64_t shared_cap_take_turn(struct shared_cap *cap)
{
    struct cap_memory *memory = cap->memory;
    uint64_t now_ns = begin(cap, false), id = 0;
    if (!now_ns)
        return 0;
    if (!memory->id)
        memory->id = wall_clock_ns() ^ (uint64_t)getpid() << 40;
    if ((memory->was_used || memory->admission.in_flight) &&
        now_ns >= memory->recorded_ns + 900 * MS_NS) {
        memory->was_used = false;
        memory->recorded_ns = now_ns;
        id = memory->id;
    }
    end(cap);
    return id;
}

/* ---- Opening and closing -------------------------------------------------------------------- */

static void lock_caps(void)
{
    pthread_mutex_lock(&caps_mutex);
}

static void unlock_caps(void)
{
    pthread_mutex_unlock(&caps_mutex);
}

/* A child is a worker of its own, and has none of its parent's requests or threads. */
static void start_child(void)
{
    for (struct shared_cap *cap = LIST_FIRST(&caps); cap; cap = LIST_NEXT(cap, link)) {
        pthread_mutex_init(&cap->mutex, NULL);
        LIST_INIT(&cap->queued);
        cap->token = 0;
        cap->forks++;
        cap->pid_namespace = own_pid_namespace();
        cap->has_thread = cap->is_thread_running = cap->has_missed_call = false;
    }
    unlock_caps();
}

static void watch_forks(void)
{
    pk_clock_init();
    pthread_atfork(lock_caps, unlock_caps, start_child);
}

static bool is_same(const struct shared_cap *a, const struct shared_cap *b)
{
    return a->name_hash == b->name_hash &&
           (a->path && b->path ? strcmp(a->path, b->path) == 0
                               : !a->path && !b->path && a->scope == b->scope);
}

static bool map(struct shared_cap *cap, const struct stat *access, penstock_error *warning)
{
    cap->memory = cap->path ? cap_memory_map_file(cap->path, access) : NULL;
    cap->is_in_file = cap->memory;
    if (cap->path && !cap->memory)
        pk_fail(warning, PENSTOCK_UNAVAILABLE, "cannot use %s: %s", pk_quote(cap->path).text,
                pk_errno_text(errno));
    cap->memory = cap->memory ? cap->memory : cap_memory_map_unnamed();
    return cap->memory;
}

struct shared_cap *shared_cap_open(const struct shared_cap_options *options,
                                   penstock_error *warning)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct shared_cap *new = calloc(1, sizeof *new);
    /* A release whose memory has another layout gets another file. */
    struct hash_key layout = {sizeof(struct cap_memory) + MUTEX_LAYOUT, options->is_shadow};
    uint64_t name_hash = siphash(layout, options->name, strlen(options->name));
    warning->status = PENSTOCK_OK;
    if (!new || (options->path && asprintf(&new->path, "%s" CAP_FILE_MARK "%016" PRIx64,
                                           options->path, name_hash) < 0)) {
        free(new);
        return NULL;
    }
    new->pid_namespace = own_pid_namespace();
    new->scope = options->scope;
    new->name_hash = name_hash;
    new->is_shadow = options->is_shadow;
    pthread_once(&once, watch_forks);
    lock_caps();
    struct shared_cap *cap = LIST_FIRST(&caps);
    while (cap && !is_same(cap, new))
        cap = LIST_NEXT(cap, link);
    if (!cap && map(new, options->access, warning)) {
        pthread_mutex_init(&new->mutex, NULL);
        LIST_INSERT_HEAD(&caps, new, link);
        cap = new;
    } else {
        free(new->path);
        free(new);
    }
    if (cap)
        cap->references++;
    unlock_caps();
    return cap;
}

void shared_cap_close(struct shared_cap *cap)
{
    if (!cap)
        return;
    lock_caps();
    bool is_last = !--cap->references;
    if (is_last)
        LIST_REMOVE(cap, link);
    unlock_caps();
    if (!is_last)
        return;
    pthread_mutex_lock(&cap->mutex);
    cap->is_closing = true;
    if (cap->is_thread_running) {
        cap->memory->workers[cap->worker].has_news = true;
        futex_wake(&cap->memory->workers[cap->worker].has_news);
    }
    pthread_mutex_unlock(&cap->mutex);
    if (cap->has_thread)
        pthread_join(cap->thread, NULL);
    cap->has_missed_call = true; /* which drops its record */
    if (cap->token && begin(cap, false))
        end(cap);
    cap_memory_unmap(cap->memory, cap->is_in_file ? cap->path : NULL);
    pthread_mutex_destroy(&cap->mutex);
    free(cap->path);
    free(cap);
}
