#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "table/file.h"
#include "table/table.h"

struct topic_path {
    char text[PATH_MAX + TOPIC_NAME_BYTES + 1];
};

static struct topic_path path_of(const struct table *table, const struct topic_file *file)
{
    struct topic_path path;
    snprintf(path.text, sizeof path.text, "%s.%s", table->path ? table->path : "memory",
             file->name);
    return path;
}

penstock_status pk_topic_file_fail(const struct table *table, const struct topic_file *file,
                                   penstock_status status, const char *cause, penstock_error *error)
{
    return pk_report(error, status, "%s: %s", pk_quote(path_of(table, file).text).text, cause);
}

struct topic_file *pk_topic_file_for(struct table *table, const char *name)
{
    pthread_mutex_lock(&table->store.mutex);
    struct topic_file *file = table->topic_files;
    while (file && strcmp(file->name, name) != 0)
        file = file->next;
    if (!file && (file = malloc(sizeof *file))) {
        *file = (struct topic_file){.fd = -1, .next = table->topic_files};
        snprintf(file->name, sizeof file->name, "%s", name);
        table->topic_files = file;
    }
    pthread_mutex_unlock(&table->store.mutex);
    return file;
}

/* Whoever may use the state file may use this one, as far as we can arrange that. Root may be
 * working in a folder that others can write to, so no link is followed. */
static int open_beside_state_file(const struct table *table, const struct topic_file *file)
{
    struct topic_path path = path_of(table, file);
    int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int fd = open(path.text, flags | O_CREAT | O_EXCL, 0600);
    if (fd < 0)
        return errno == EEXIST ? open(path.text, flags) : -1;
    struct stat state;
    if (fstat(((const struct file_table *)table)->descriptors->fd, &state) == 0) {
        bool has_group =
            fchown(fd, state.st_uid, state.st_gid) == 0 || fchown(fd, (uid_t)-1, state.st_gid) == 0;
        fchmod(fd, state.st_mode & (has_group ? 0666 : 0606));
    }
    return fd;
}

static bool is_current(const struct table *table, const struct topic_file *file)
{
    struct stat ours, named;
    if (!table->path)
        return is_in_file(table) || file->opener == getpid();
    if (stat(path_of(table, file).text, &named) != 0)
        return errno != ENOENT; /* A worker may have no right to look. */
    return fstat(file->fd, &ours) == 0 && ours.st_dev == named.st_dev &&
           ours.st_ino == named.st_ino;
}

penstock_status pk_topic_file_open(const struct table *table, struct topic_file *file,
                                   penstock_error *error)
{
    if (file->fd >= 0 && is_current(table, file))
        return PENSTOCK_OK;
    if (file->fd >= 0)
        close(file->fd);
    file->opener = getpid();
    file->fd =
        table->path ? open_beside_state_file(table, file) : memfd_create(file->name, MFD_CLOEXEC);
    return file->fd >= 0
               ? PENSTOCK_OK
               : pk_topic_file_fail(table, file, PENSTOCK_UNAVAILABLE, pk_errno_text(errno), error);
}

void pk_topic_files_close(struct table *table)
{
    for (struct topic_file *file; (file = table->topic_files); free(file)) {
        table->topic_files = file->next;
        if (file->fd >= 0)
            close(file->fd);
    }
}
