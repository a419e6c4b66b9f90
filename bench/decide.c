/* Times the shared library's public calls, on the real clock. peer.go does the same work in Go.
 *
 *     bench-decide WORK STORE LIMIT KEYS CALLS [BANS]
 *
 * WORK is one, batch, threads (two, each making half the calls), flood (every key is new), growth
 * (the slowest call while the keys are first placed), floor (rdtsc and a compare-and-swap),
 * floor-threads (the same on two threads), crowd (256 threads), processes (128 of them), or
 * crowd-mutex or processes-mutex (the same, with a pthread mutex around each call). BANS other keys
 * are banned first.
 *
 * Keys are IPv4 addresses as text, drawn at random. They are laid out beforehand in the order of
 * the calls, so that fetching a key costs what it would from a request that has just been read. */
#include <penstock.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct key {
    char text[15];
    uint8_t size;
};

static struct key key_for(uint32_t number)
{
    uint32_t address = number * 2654435761U;
    char text[16];
    struct key key;
    key.size = (uint8_t)snprintf(text, sizeof text, "%u.%u.%u.%u", address >> 24,
                                 address >> 16 & 255, address >> 8 & 255, address & 255);
    memcpy(key.text, text, sizeof key.text);
    return key;
}

static struct key *draw_keys(size_t keys, size_t calls, bool all_new)
{
    struct key *drawn = calloc(calls, sizeof *drawn);
    uint64_t random = 1;
    for (size_t i = 0; drawn && keys && i < calls; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        drawn[i] = key_for((uint32_t)(all_new ? keys + i : (random >> 33) % keys));
    }
    return drawn;
}

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double resident_bytes(void)
{
    char line[128] = " 0";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file))
        abort();
    fclose(file);
    return strtod(strchr(line, ' '), NULL) * getpagesize();
}

struct work {
    penstock_limiter *limiter;
    const struct key *keys; /* NULL for no key */
    size_t calls, allowed;
};

static void *one_by_one(void *argument)
{
    struct work *work = argument;
    size_t allowed = 0;
    for (size_t i = 0; i < work->calls; i++)
        allowed += work->keys
                       ? penstock_allow(work->limiter, work->keys[i].text, work->keys[i].size)
                       : penstock_allow(work->limiter, NULL, 0);
    work->allowed = allowed;
    return NULL;
}

static void in_batches(struct work *work)
{
    enum {
        BATCH = 64
    };
    for (size_t start = 0; work->keys && start + BATCH <= work->calls; start += BATCH) {
        penstock_key keys[BATCH];
        bool allowed[BATCH];
        for (size_t i = 0; i < BATCH; i++)
            keys[i] = (penstock_key){work->keys[start + i].text, work->keys[start + i].size};
        work->allowed += penstock_allow_batch(work->limiter, keys, BATCH, allowed);
    }
}

static void on_two_threads(void *(*run)(void *), struct work *work)
{
    pthread_t thread;
    work->calls /= 2;
    struct work other = {work->limiter, work->keys ? work->keys + work->calls : NULL, work->calls,
                         0};
    if (pthread_create(&thread, NULL, run, &other) != 0)
        abort();
    run(work);
    pthread_join(thread, NULL);
    work->allowed += other.allowed;
}

enum {
    CROWD_THREADS = 256,
    CROWD_PROCESSES = 128,
};

/* In memory that processes share. */
struct crowd {
    struct work each;
    bool uses_mutex;
    pthread_mutex_t mutex;
    pthread_barrier_t start;
    atomic_size_t allowed;
    _Atomic uint64_t slowest_ns;
};

static void *call_in_crowd(void *argument)
{
    struct crowd *crowd = argument;
    struct work work = crowd->each;
    uint64_t slowest_ns = 0;
    pthread_barrier_wait(&crowd->start);
    double last_ns = now_ns();
    for (size_t i = 0; i < work.calls; i++) {
        if (crowd->uses_mutex)
            pthread_mutex_lock(&crowd->mutex);
        work.allowed += penstock_allow(work.limiter, "key", 3);
        if (crowd->uses_mutex)
            pthread_mutex_unlock(&crowd->mutex);
        double done_ns = now_ns();
        if (done_ns - last_ns > (double)slowest_ns)
            slowest_ns = (uint64_t)(done_ns - last_ns);
        last_ns = done_ns;
    }
    crowd->allowed += work.allowed;
    uint64_t seen = crowd->slowest_ns;
    while (seen < slowest_ns &&
           !atomic_compare_exchange_weak(&crowd->slowest_ns, &seen, slowest_ns))
        continue;
    return NULL;
}

static struct crowd *new_crowd(struct work work, unsigned size, bool uses_mutex, int sharing)
{
    struct crowd *crowd =
        mmap(NULL, sizeof *crowd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (crowd == MAP_FAILED)
        abort();
    crowd->each = work;
    crowd->each.calls /= size;
    crowd->uses_mutex = uses_mutex;
    pthread_mutexattr_t mutex;
    pthread_mutexattr_init(&mutex);
    pthread_mutexattr_setpshared(&mutex, sharing);
    pthread_mutex_init(&crowd->mutex, &mutex);
    pthread_barrierattr_t barrier;
    pthread_barrierattr_init(&barrier);
    pthread_barrierattr_setpshared(&barrier, sharing);
    pthread_barrier_init(&crowd->start, &barrier, size);
    return crowd;
}

/* These two share the calls out, all on one key, and return the time of the slowest. */
static double in_many_threads(struct work *work, bool uses_mutex)
{
    struct crowd *crowd = new_crowd(*work, CROWD_THREADS, uses_mutex, PTHREAD_PROCESS_PRIVATE);
    pthread_t threads[CROWD_THREADS];
    for (size_t i = 0; i < CROWD_THREADS; i++)
        if (pthread_create(&threads[i], NULL, call_in_crowd, crowd) != 0)
            abort();
    for (size_t i = 0; i < CROWD_THREADS; i++)
        pthread_join(threads[i], NULL);
    work->allowed = crowd->allowed;
    return (double)crowd->slowest_ns;
}

static double in_many_processes(struct work *work, bool uses_mutex)
{
    struct crowd *crowd = new_crowd(*work, CROWD_PROCESSES, uses_mutex, PTHREAD_PROCESS_SHARED);
    for (size_t i = 0; i < CROWD_PROCESSES; i++) {
        pid_t child = fork();
        if (child < 0)
            abort();
        if (!child) {
            alarm(300); /* in case the others never come */
            call_in_crowd(crowd);
            _exit(0);
        }
    }
    while (wait(NULL) > 0)
        continue;
    work->allowed = crowd->allowed;
    return (double)crowd->slowest_ns;
}

static uint64_t cheapest_time(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return (uint64_t)now_ns();
#endif
}

/* The least that any limiter must do: read the time, and swap one shared word. */
static void *at_the_floor(void *argument)
{
    static _Atomic uint64_t word;
    struct work *work = argument;
    size_t swapped = 0;
    for (; swapped < work->calls; swapped++) {
        uint64_t seen = atomic_load_explicit(&word, memory_order_relaxed), time = cheapest_time();
        while (!atomic_compare_exchange_strong(&word, &seen, time))
            continue;
    }
    work->allowed = swapped;
    return NULL;
}

/* Places every key, and returns the time of the slowest call. */
static double fill(penstock_limiter *limiter, size_t keys, bool timed)
{
    double slowest_ns = 0;
    for (uint32_t i = 0; i < keys; i++) {
        struct key key = key_for(i);
        double start_ns = timed ? now_ns() : 0;
        penstock_allow(limiter, key.text, key.size);
        double took_ns = timed ? now_ns() - start_ns : 0;
        slowest_ns = took_ns > slowest_ns ? took_ns : slowest_ns;
    }
    return slowest_ns;
}

static void ban_others(penstock_limiter *limiter, size_t bans)
{
    for (uint32_t i = 0; i < bans; i++) {
        struct key key = key_for(UINT32_MAX - i);
        if (penstock_ban(limiter, key.text, key.size, 3600 * PENSTOCK_SECOND, NULL) != PENSTOCK_OK)
            abort();
    }
}

/* What a table that doubles would do in one call: move each 24-byte slot, by its stored hash, into
 * a new array with linear probing. */
static double time_rehashing(size_t keys)
{
    struct slot {
        uint64_t hash, state[2];
    } *old = calloc(keys, sizeof *old), *new = calloc(2 * keys, sizeof *new);
    if (!old || !new)
        abort();
    for (size_t i = 0; i < keys; i++)
        old[i].hash = (i + 1) * 0x9e3779b97f4a7c15U;
    double start_ns = now_ns();
    for (size_t i = 0; i < keys; i++) {
        size_t at = (old[i].hash >> 32) * 2 * keys >> 32;
        while (new[at].hash)
            at = at + 1 < 2 * keys ? at + 1 : 0;
        new[at] = old[i];
    }
    double took_ns = now_ns() - start_ns;
    free(old);
    free(new);
    return took_ns;
}

int main(int argc, char **argv)
{
    if (argc != 6 && argc != 7)
        return 2;
    const char *kind = argv[1];
    size_t keys = strtoull(argv[4], NULL, 10), calls = strtoull(argv[5], NULL, 10);
    struct key *drawn = draw_keys(keys, keys ? calls : 1, strcmp(kind, "flood") == 0);
    bool times_growth = strcmp(kind, "growth") == 0 && keys;
    double bytes = resident_bytes();
    penstock_error error;
    penstock_store *store = penstock_store_open(argv[2], &error);
    penstock_limiter *limiter =
        store ? penstock_open(argv[3], &(penstock_options){.store = store}, &error) : NULL;
    if (!drawn || !limiter) {
        fprintf(stderr, "%s\n", drawn ? error.message : "out of memory");
        free(drawn);
        return 2;
    }
    ban_others(limiter, argc == 7 ? strtoull(argv[6], NULL, 10) : 0);
    double slowest_ns = fill(limiter, keys, times_growth);
    bytes = resident_bytes() - bytes;

    struct work work = {limiter, keys ? drawn : NULL, calls, 0};
    double start_ns = now_ns();
    if (strcmp(kind, "batch") == 0)
        in_batches(&work);
    else if (strcmp(kind, "threads") == 0)
        on_two_threads(one_by_one, &work);
    else if (strcmp(kind, "floor-threads") == 0)
        on_two_threads(at_the_floor, &work);
    else if (strstr(kind, "crowd"))
        slowest_ns = in_many_threads(&work, strstr(kind, "mutex"));
    else if (strstr(kind, "processes"))
        slowest_ns = in_many_processes(&work, strstr(kind, "mutex"));
    else if (strcmp(kind, "floor") == 0)
        at_the_floor(&work);
    else
        one_by_one(&work);
    double elapsed_ns = now_ns() - start_ns;

    penstock_stats stats;
    penstock_store_stats(store, &stats);
    printf("{\"ns\": %f, \"bytes\": %f, \"allowed\": %zu, \"keys\": %zu, \"evictions\": %zu, "
           "\"merges\": %zu, "
           "\"slowest\": %f, \"rehashing\": %f}\n",
           elapsed_ns / (double)calls, bytes, work.allowed, (size_t)stats.keys,
           (size_t)stats.evictions, (size_t)stats.merges, slowest_ns,
           times_growth ? time_rehashing(keys) : 0);
    free(drawn);
    return 0;
}
