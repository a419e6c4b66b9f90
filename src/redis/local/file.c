/* The local table's file. Each process holds a shared flock on it, so the first one knows that it
 * is alone, and that nothing in the file can be in use. */
#include "redis/local/table.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/siphash.h"

enum {
    BUCKETS_MIN = 1024,
    BUCKETS_MAX = 1 << 27,
    LASTING_MAX = 1 << 21, /* slots besides the capacity, for the entries that are never evicted */
    LASTING_MIN = 1 << 14, /* the same, in a process that is short of address space */
    UNUSED_SECONDS = 40 * 86400,
    FLOCK_TRIES = 2000,
    FLOCK_RETRY_US = 1000,
};

static const char magic[8] = "PENSTLO1";

static void unmap(struct local_table *table)
{
    if (table->header)
        munmap(table->header, local_file_size(table->bucket_count, table->reach));
    table->header = NULL;
}

void pk_local_close(struct local_table *table)
{
    unmap(table);
    if (table->fd >= 0)
        close(table->fd);
    if (table->grants_fd >= 0)
        close(table->grants_fd);
    table->fd = table->grants_fd = -1;
}

/* The mapping reaches beyond the file's end, so the table grows without moving. */
static bool map(struct local_table *table)
{
    const uint32_t extras[] = {LASTING_MAX, LASTING_MIN};
    void *start = MAP_FAILED;
    for (size_t i = 0; i < COUNT_OF(extras) && start == MAP_FAILED; i++) {
        table->reach = table->capacity + extras[i];
        start = mmap(NULL, local_file_size(table->bucket_count, table->reach),
                     PROT_READ | PROT_WRITE, MAP_SHARED, table->fd, 0);
    }
    if (start == MAP_FAILED)
        return false;
    table->header = start;
    table->buckets = (void *)(table->header + 1);
    table->slots = (void *)(table->buckets + table->bucket_count);
    return true;
}

static void start_alone(struct local_table *table)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&table->header->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pk_local_rebuild(table);
}

/* Returns NULL, or why it has failed. The magic comes last, so a kill leaves a file that is new. */
static const char *create(struct local_table *table)
{
    for (table->bucket_count = BUCKETS_MIN; table->bucket_count < table->capacity;)
        table->bucket_count *= 2;
    size_t size = local_file_size(table->bucket_count, 0);
    int cause = ftruncate(table->fd, 0) != 0 ? errno : pk_local_allocate(table, 0, size);
    if (cause || !map(table))
        return pk_errno_text(cause ? cause : errno);
    table->header->bucket_count = table->bucket_count;
    start_alone(table);
    memcpy(table->header->magic, magic, sizeof magic);
    return NULL;
}

static bool is_cut_short(const struct local_table *table, uint32_t bucket_count)
{
    uint32_t slot_count = 0;
    struct stat status;
    ssize_t size =
        pread(table->fd, &slot_count, sizeof slot_count, offsetof(struct local_header, slot_count));
    return fstat(table->fd, &status) == 0 && status.st_ino == table->inode &&
           (size != sizeof slot_count ||
            (size_t)status.st_size < local_file_size(bucket_count, slot_count));
}

static const char *load(struct local_table *table, bool is_alone)
{
    struct {
        char magic[sizeof magic];
        uint32_t bucket_count;
    } start = {0};
    if (pread(table->fd, &start, sizeof start, 0) < 0)
        return pk_errno_text(errno);
    if (is_alone && !*start.magic)
        return create(table);
    if (memcmp(start.magic, magic, sizeof magic) != 0 || start.bucket_count < BUCKETS_MIN ||
        start.bucket_count > BUCKETS_MAX || start.bucket_count & (start.bucket_count - 1) ||
        is_cut_short(table, start.bucket_count))
        return "it is damaged, or from a later release; delete it";
    table->bucket_count = start.bucket_count;
    if (!map(table))
        return pk_errno_text(errno);
    if (is_alone)
        start_alone(table);
    return NULL;
}

/* A folder that a group shares gets a file that the group shares. */
static void share_with_group(const struct local_table *table, int fd)
{
    char folder[PATH_MAX];
    struct stat status;
    memcpy(folder, table->path, sizeof folder);
    if (stat(dirname(folder), &status) == 0 && status.st_mode & S_ISGID && status.st_mode & S_IWGRP)
        fchmod(fd, 0660);
}

static const char *open_file(struct local_table *table, bool may_create)
{
    struct stat status;
    table->fd =
        open(table->path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | (may_create ? O_CREAT : 0), 0600);
    if (table->fd < 0 || fstat(table->fd, &status) != 0)
        return pk_errno_text(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a regular file";
    table->inode = status.st_ino;
    if (!status.st_size)
        share_with_group(table, table->fd);
    if (flock(table->fd, LOCK_EX | LOCK_NB) == 0) {
        const char *cause = load(table, true);
        if (cause)
            return cause;
    }
    for (int tries = 0; flock(table->fd, LOCK_SH | LOCK_NB) != 0; usleep(FLOCK_RETRY_US))
        if (errno != EWOULDBLOCK || ++tries == FLOCK_TRIES)
            return errno == EWOULDBLOCK ? "another process keeps it locked" : pk_errno_text(errno);
    return table->header ? NULL : load(table, false);
}

static void open_grants(struct local_table *table)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s.grants", table->path);
    table->grants_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (table->grants_fd >= 0)
        share_with_group(table, table->grants_fd);
}

static bool open_memory(struct local_table *table)
{
    struct stat status;
    *table->path = '\0';
    table->fd = memfd_create("penstock-redis", MFD_CLOEXEC);
    if (table->fd < 0 || fstat(table->fd, &status) != 0)
        return false;
    table->inode = status.st_ino;
    return !create(table);
}

static void note_problem(struct local_table *table, const char *cause)
{
    pk_fail(&table->problem, PENSTOCK_INVALID,
            "the local table %s cannot be used: %s. A restart while Redis is away will lose counts",
            pk_quote(table->path).text, cause);
}

/* The tables of a Redis that is no longer used would otherwise stay for good. */
static void remove_unused_tables(const struct local_table *table)
{
    char path[PATH_MAX], grants[NAME_MAX + 16];
    memcpy(path, table->path, sizeof path);
    DIR *folder = opendir(dirname(path));
    for (const struct dirent *item; folder && (item = readdir(folder));) {
        struct stat status;
        char start[sizeof magic];
        if (fnmatch("redis-????????????????", item->d_name, 0) != 0)
            continue;
        int fd =
            openat(dirfd(folder), item->d_name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (fd < 0)
            continue;
        snprintf(grants, sizeof grants, "%s.grants", item->d_name);
        if (fstat(fd, &status) == 0 && time(NULL) - status.st_mtime > UNUSED_SECONDS &&
            read(fd, start, sizeof start) == sizeof start &&
            memcmp(start, magic, sizeof magic) == 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
            unlinkat(dirfd(folder), item->d_name, 0) == 0)
            unlinkat(dirfd(folder), grants, 0);
        close(fd);
    }
    if (folder)
        closedir(folder);
}

bool pk_local_open(struct local_table *table, const char *path, bool may_create, uint32_t capacity)
{
    *table = (struct local_table){.capacity = capacity, .fd = -1, .grants_fd = -1};
    if (path) {
        snprintf(table->path, sizeof table->path, "%s", path);
        const char *cause = open_file(table, may_create);
        if (!cause && may_create) {
            open_grants(table);
            remove_unused_tables(table);
        }
        if (!cause)
            return true;
        if (may_create)
            note_problem(table, cause);
        pk_local_close(table);
    }
    return open_memory(table);
}

void pk_local_check_file(struct local_table *table)
{
    if (!*table->path || !is_cut_short(table, table->bucket_count))
        return;
    struct local_table moved = *table;
    moved.header = NULL;
    note_problem(&moved, "it was cut short while in use");
    bool has_moved = open_memory(&moved);
    struct local_table *unused = has_moved ? table : &moved;
    unused->grants_fd = -1;
    pk_local_close(unused);
    if (has_moved)
        *table = moved;
}

/* ---- The grants ----------------------------------------------------------------------------- */

/* PATH.grants is this, and then the topic's bytes. It is written in place, since a worker that has
 * given up its privileges may not be allowed to create a file. */
struct grants_file {
    struct topic_header header;
    uint64_t read_ns;
    uint64_t checksum;
};

static uint64_t checksum_of(const struct grants_copy *copy, size_t size)
{
    return siphash((struct hash_key){copy->header.generation, copy->read_ns}, copy->bytes, size);
}

void pk_grants_copy_load(struct grants_copy *copy, int fd)
{
    struct grants_file start;
    if (fd < 0 || pread(fd, &start, sizeof start, 0) != sizeof start)
        return;
    uint64_t size = add_capped(start.header.summary_bytes, start.header.appended_bytes);
    struct grants_copy read = {start.header, start.read_ns,
                               size <= PENSTOCK_TOPIC_MAX_BYTES ? malloc(size + 1) : NULL};
    if (read.bytes && pread(fd, read.bytes, size, sizeof start) == (ssize_t)size &&
        checksum_of(&read, size) == start.checksum)
        *copy = read;
    else
        free(read.bytes);
}

void pk_grants_copy_save(const struct grants_copy *copy, int fd)
{
    size_t size = copy->header.summary_bytes + copy->header.appended_bytes;
    struct grants_file start = {copy->header, copy->read_ns, checksum_of(copy, size)};
    struct iovec parts[] = {{&start, sizeof start}, {copy->bytes, size}};
    if (fd >= 0 && pwritev(fd, parts, COUNT_OF(parts), 0) > 0)
        fdatasync(fd);
}
