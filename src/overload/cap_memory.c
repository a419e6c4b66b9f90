#include "overload/cap_memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    OPEN_TRIES = 1000 /* a millisecond apart */
};

static struct cap_memory *map(int fd)
{
    void *memory = mmap(NULL, sizeof(struct cap_memory), PROT_READ | PROT_WRITE,
                        MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static struct cap_memory *initialize(struct cap_memory *memory)
{
    pthread_mutexattr_t attributes;
    if (!memory)
        return NULL;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&memory->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return memory;
}

struct cap_memory *cap_memory_map_unnamed(void)
{
    return initialize(map(-1));
}

/* For its only user. Whatever the file holds is from processes that have gone. */
static bool start_afresh(int fd, const struct stat *access)
{
    struct rlimit most; /* Exceeding it would raise SIGXFSZ. */
    errno = EFBIG;
    if ((getrlimit(RLIMIT_FSIZE, &most) == 0 && most.rlim_cur < sizeof(struct cap_memory)) ||
        ftruncate(fd, 0) != 0 || (errno = posix_fallocate(fd, 0, sizeof(struct cap_memory))))
        return false;
    if (access && (fchown(fd, access->st_uid, access->st_gid) == 0 ||
                   fchown(fd, (uid_t)-1, access->st_gid) == 0))
        fchmod(fd, access->st_mode & 0666);
    struct cap_memory *memory = initialize(map(fd));
    return memory && munmap(memory, sizeof *memory) == 0;
}

/* Fails with EAGAIN if another process is just setting the file up, or removing it. */
static struct cap_memory *try_file(int fd, const struct stat *access)
{
    struct stat status;
    if ((flock(fd, LOCK_EX | LOCK_NB) == 0 && !start_afresh(fd, access)) ||
        flock(fd, LOCK_SH | LOCK_NB) != 0 || fstat(fd, &status) != 0)
        return NULL;
    errno = EAGAIN;
    return status.st_nlink && status.st_size == sizeof(struct cap_memory) ? map(fd) : NULL;
}

struct cap_memory *cap_memory_map_file(const char *path, const struct stat *access)
{
    for (int tries = 0;; tries++) {
        int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
        if (fd < 0)
            return NULL;
        struct cap_memory *memory = try_file(fd, access);
        int cause = errno;
        close(fd);
        errno = cause;
        if (memory || cause != EAGAIN || tries == OPEN_TRIES)
            return memory;
        nanosleep(&(struct timespec){.tv_nsec = PENSTOCK_MILLISECOND}, NULL);
    }
}

static void remove_if_unused(int folder, const char *name)
{
    struct stat status;
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &status) == 0 && status.st_nlink)
        unlinkat(folder, name, 0);
    close(fd);
}

void cap_memory_unmap(struct cap_memory *memory, const char *path)
{
    munmap(memory, sizeof *memory);
    if (path)
        remove_if_unused(AT_FDCWD, path);
}

static bool is_cap_file_of(const char *name, const char *base)
{
    size_t base_size = strlen(base), mark_size = strlen(CAP_FILE_MARK);
    if (strncmp(name, base, base_size) != 0 ||
        strncmp(name + base_size, CAP_FILE_MARK, mark_size) != 0)
        return false;
    const char *digits = name + base_size + mark_size;
    return strspn(digits, "0123456789abcdef") == 16 && !digits[16];
}

void shared_caps_sweep(const char *path)
{
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    char *folder_path = slash ? strndup(path, (size_t)(base - path)) : strdup(".");
    DIR *folder = folder_path ? opendir(folder_path) : NULL;
    free(folder_path);
    if (!folder)
        return;
    for (const struct dirent *each = readdir(folder); each; each = readdir(folder))
        if (is_cap_file_of(each->d_name, base))
            remove_if_unused(dirfd(folder), each->d_name);
    closedir(folder);
}
