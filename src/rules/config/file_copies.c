#include "rules/config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"

/* In a series of files, this comes before each one's path and content. */
struct file_header {
    size_t path_size, content_size;
};

/* The copies take turns in two files in memory, so that a process which dies while it writes one
 * leaves the other whole. Both are under a lock on the first, which ends with its process. */
struct shared_copy {
    _Atomic uint64_t generation; /* 0 before the first copy; its lowest bit tells which is whole */
    struct files_read read[2];
    size_t size[2];
};

/* ---- Loading -------------------------------------------------------------------------------- */

static bool find_copy(const struct buffer *series, const char *path, struct text *content)
{
    struct file_header header;
    for (struct text rest = buffer_text(series); rest.size >= sizeof header;) {
        memcpy(&header, rest.bytes, sizeof header);
        struct text its_path = {rest.bytes + sizeof header, header.path_size};
        *content = (struct text){its_path.bytes + its_path.size, header.content_size};
        if (text_equal(its_path, text_of(path)))
            return true;
        rest = text_from(rest, sizeof header + header.path_size + header.content_size);
    }
    return false;
}

FILE *file_copies_open(struct file_copies *copies, const char *path, struct watch *watch)
{
    struct text content;
    bool is_first = !copies->shared && !copies->rules_file.size;
    bool has_copy = find_copy(&copies->rules_file, path, &content);
    copies->growing = NULL;
    if (watch && !is_first && !has_copy)
        watch_add(watch, path);
    if (has_copy ||
        (copies->mode == COPIES_REPLAYING && find_copy(&copies->named_files, path, &content)))
        return fmemopen((char *)content.bytes, content.size, "r");
    if (is_first || copies->mode == COPIES_RECORDING) {
        struct file_header header = {.path_size = strlen(path)};
        copies->growing = is_first ? &copies->rules_file : &copies->named_files;
        copies->growing_at = copies->growing->size;
        buffer_add(copies->growing, (struct text){(char *)&header, sizeof header});
        buffer_add(copies->growing, text_of(path));
    }
    return fopen(path, "re");
}

bool file_copies_add(struct file_copies *copies, struct text bytes)
{
    struct file_header header;
    if (!copies->growing)
        return true;
    buffer_add(copies->growing, bytes);
    if (copies->growing->failed)
        return false;
    memcpy(&header, copies->growing->bytes + copies->growing_at, sizeof header);
    header.content_size += bytes.size;
    memcpy(copies->growing->bytes + copies->growing_at, &header, sizeof header);
    return true;
}

/* ---- Sharing -------------------------------------------------------------------------------- */

bool file_copies_share(struct file_copies *copies)
{
    void *shared = mmap(NULL, sizeof *copies->shared, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return false;
    copies->shared = shared;
    copies->master = getpid();
    for (size_t i = 0; i < 2; i++)
        copies->fds[i] = memfd_create("penstock-files", MFD_CLOEXEC);
    return copies->fds[0] >= 0 && copies->fds[1] >= 0;
}

static bool set_lock(const struct file_copies *copies, short type)
{
    while (fcntl(copies->fds[0], F_SETLKW, &(struct flock){.l_type = type}) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

static bool is_newer(struct files_read read, struct files_read than)
{
    return read.stamp != than.stamp && read.at_ns > than.at_ns;
}

static bool read_whole(int fd, size_t size, struct buffer *out)
{
    ssize_t got = buffer_reserve(out, size) ? 1 : 0;
    while (got > 0 && out->size < size) {
        got = pread(fd, out->bytes + out->size, size - out->size, (off_t)out->size);
        out->size += got > 0 ? (size_t)got : 0;
    }
    return out->size == size;
}

static bool write_whole(int fd, struct text bytes)
{
    ssize_t written = 0;
    for (size_t at = 0; written >= 0 && at < bytes.size; at += (size_t)written)
        written = pwrite(fd, bytes.bytes + at, bytes.size - at, (off_t)at);
    return written >= 0;
}

bool file_copies_fetch(struct file_copies *copies)
{
    const struct shared_copy *shared = copies->shared;
    if (!shared || shared->generation == copies->seen_generation || !set_lock(copies, F_RDLCK))
        return false;
    copies->seen_generation = shared->generation;
    uint64_t whole = copies->seen_generation & 1;
    copies->loading = shared->read[whole];
    if (is_newer(copies->loading, copies->in_force) &&
        read_whole(copies->fds[whole], shared->size[whole], &copies->named_files))
        copies->mode = COPIES_REPLAYING;
    else
        file_copies_end_load(copies);
    set_lock(copies, F_UNLCK);
    return copies->mode == COPIES_REPLAYING;
}

static bool publish(const struct file_copies *copies)
{
    struct shared_copy *shared = copies->shared;
    if (!set_lock(copies, F_WRLCK))
        return false;
    uint64_t whole = shared->generation & 1, spare = !whole;
    bool ok = true;
    if (is_newer(copies->loading, shared->read[whole])) {
        shared->read[spare] = copies->loading;
        shared->size[spare] = copies->named_files.size;
        ok = write_whole(copies->fds[spare], buffer_text(&copies->named_files));
        shared->generation += ok;
        ok = ftruncate(copies->fds[ok ? whole : spare], 0) == 0 && ok;
    }
    set_lock(copies, F_UNLCK);
    return ok;
}

void file_copies_begin_load(struct file_copies *copies)
{
    if (!copies->shared || copies->mode == COPIES_REPLAYING)
        return;
    /* A worker inherits what its master has read. */
    copies->mode = getpid() == copies->master ? COPIES_UNUSED : COPIES_RECORDING;
    copies->loading.at_ns = clock_ns();
}

bool file_copies_put_in_force(struct file_copies *copies, struct watch *watch)
{
    if (copies->mode == COPIES_REPLAYING) {
        watch->is_being_written = watch->read_stamp != copies->loading.stamp;
        watch->read_stamp = copies->loading.stamp;
    }
    copies->loading.stamp = watch->read_stamp;
    if (copies->mode == COPIES_RECORDING && !publish(copies))
        return false;
    copies->in_force = copies->loading;
    return true;
}

void file_copies_end_load(struct file_copies *copies)
{
    buffer_free(&copies->named_files);
    copies->named_files = (struct buffer){0};
    copies->mode = COPIES_UNUSED;
}

void file_copies_free(struct file_copies *copies)
{
    buffer_free(&copies->rules_file);
    if (!copies->shared)
        return;
    munmap(copies->shared, sizeof *copies->shared);
    for (size_t i = 0; i < 2; i++)
        if (copies->fds[i] >= 0)
            close(copies->fds[i]);
}
