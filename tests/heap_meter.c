/* Preloaded into a program, this keeps the number of bytes that it has allocated and not freed in
 * the file that HEAP_METER names, as 64 bits. Unlike its resident size, that omits free space. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

static void *measure(void *path)
{
    for (int fd = open(path, O_WRONLY | O_CLOEXEC);; usleep(100000)) {
        struct mallinfo2 heap = mallinfo2();
        uint64_t bytes = heap.uordblks + heap.hblkhd;
        if (pwrite(fd, &bytes, sizeof bytes, 0) < 0)
            abort();
    }
    return NULL;
}

__attribute__((constructor)) static void start(void)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, measure, getenv("HEAP_METER")) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
