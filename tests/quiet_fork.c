/*
 * Preloaded, it makes fork() wait until the other threads sleep. Unlike libc, the AddressSanitizer
 * of LLVM 14 does not guard its allocator against fork(), so a child would inherit the locks that a
 * running thread holds, and hang.
 */
#include <glob.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

static bool is_awake(const char *stat_path)
{
    char state = 'S';
    FILE *file = fopen(stat_path, "re");
    if (!file)
        return false;
    bool is_read = fscanf(file, "%*d (%*[^)]) %c", &state) == 1;
    fclose(file);
    return is_read && state != 'S';
}

static size_t count_awake_threads(void)
{
    glob_t found;
    size_t count = 0;
    if (glob("/proc/self/task/*/stat", 0, NULL, &found) != 0)
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++)
        count += is_awake(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

static void wait_for_other_threads(void)
{
    for (int tries = 0; tries < 2000 && count_awake_threads() > 1; tries++)
        usleep(1000);
}

/* The handler that is installed first runs last. */
__attribute__((constructor)) static void install(void)
{
    pthread_atfork(wait_for_other_threads, NULL, NULL);
}
