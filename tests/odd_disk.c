/* Preloaded by the end-to-end tests.
 *
 * The folder that DISK_NFS_FOLDER names says that it is on NFS. With DISK_LOG set, each fdatasync
 * adds its file's path to that log. While the file that DISK_STALLS_WHILE_EXISTS names is there, it
 * then waits, for 30 s at most. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

int statfs(const char *file, struct statfs *buf)
{
    __typeof__(&statfs) real;
    *(void **)&real = dlsym(RTLD_NEXT, "statfs");
    int result = real(file, buf);
    const char *folder = getenv("DISK_NFS_FOLDER");
    if (result == 0 && folder && strcmp(file, folder) == 0)
        buf->f_type = NFS_SUPER_MAGIC;
    return result;
}

static void log_path_of(int fd, const char *log_path)
{
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, path, sizeof path);
    int log = open(log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (size < 0 || log < 0)
        abort();
    dprintf(log, "%.*s\n", (int)size, path);
    close(log);
}

int fdatasync(int fildes)
{
    const char *log_path = getenv("DISK_LOG"), *stall = getenv("DISK_STALLS_WHILE_EXISTS");
    if (log_path)
        log_path_of(fildes, log_path);
    for (int i = 0; stall && i < 3000 && access(stall, F_OK) == 0; i++)
        usleep(10000);
    return (int)syscall(SYS_fdatasync, fildes);
}
