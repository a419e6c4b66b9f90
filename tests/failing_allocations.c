/*
 * Linked into a copy of the command, whose allocations the linker routes through the wrappers here.
 *
 * One allocation in four fails from SIGUSR1 to SIGUSR2. Or a test writes a 64-bit count into the
 * file that ALLOCATION_COUNTDOWN names. Each allocation lowers it, and the one that ends it fails.
 */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__wrap_realloc(void *block, size_t size);

static atomic_bool is_failing;
static _Atomic uint64_t allocations;
static _Atomic int64_t *countdown;

static bool fails(void)
{
    if (!is_failing)
        return countdown && atomic_fetch_sub(countdown, 1) == 1;
    uint64_t mixed = ++allocations * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 62 == 0;
}

static void *no_memory(void)
{
    errno = ENOMEM;
    return NULL;
}

void *__wrap_malloc(size_t size)
{
    return fails() ? no_memory() : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? no_memory() : __real_calloc(count, size);
}

void *__wrap_realloc(void *block, size_t size)
{
    return fails() ? no_memory() : __real_realloc(block, size);
}

/* A document takes dozens of allocations, so these fail less often, or none would ever be whole. */
static void *allocate_for_json(size_t size)
{
    for (int draw = 0; draw < 3; draw++)
        if (!fails())
            return __real_malloc(size);
    return no_memory();
}

static void on_signal(int number)
{
    is_failing = number == SIGUSR1;
}

__attribute__((constructor)) static void start(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    json_set_alloc_funcs(allocate_for_json, free);
    const char *path = getenv("ALLOCATION_COUNTDOWN");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    countdown = mmap(NULL, sizeof *countdown, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}
