/*
 * Calls on a table's topics. The file has a header, which says where in it the topic's bytes lie.
 *
 * A writer may be killed at any moment. So it never overwrites bytes that the header points to, and
 * writes the header last, in one small piece. A compacted topic goes in front of the old one if it
 * fits there, and otherwise behind it.
 *
 * The lock is a word in the table, which no decision takes. Unlike a lock on the file, it also
 * keeps out other threads, and children that have inherited the descriptor.
 */
#include <errno.h>
#include <unistd.h>

#include "core/stream.h"
#include "table/store/store.h"

enum {
    LOCK_TRIES = 1000, /* a millisecond apart */
    FILE_MAX_BYTES = 4 * PENSTOCK_TOPIC_MAX_BYTES,
};

static const char magic[8] = "PENSTOP1";

struct topic_header {
    char magic[8];
    uint64_t table_id; /* so that a new state file starts with empty topics */
    uint64_t generation;
    uint64_t start, summary_bytes, appended_bytes;
    uint64_t checksum;
};

struct table_topic {
    penstock_topic base;
    struct topic_file *file;
    uint64_t first_try_ns; /* to take the lock for this call, on clock_ns */
};

/* One call, under the lock. A function that returns false has set errno. */
struct access {
    const struct table *table;
    struct hash_key hash_key;
    int fd;
    bool is_durable;
    struct topic_header header;
};

static uint64_t size_of(const struct topic_header *header)
{
    return header->summary_bytes + header->appended_bytes;
}

static uint64_t checksum_of(const struct access *access)
{
    return siphash(access->hash_key, &access->header, offsetof(struct topic_header, checksum));
}

static bool read_at(const struct access *access, void *bytes, uint64_t size, uint64_t offset)
{
    errno = EIO;
    return !size || pread(access->fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool write_at(const struct access *access, const void *bytes, uint64_t size, uint64_t offset)
{
    int cause = pk_file_check_size(offset + size);
    errno = cause ? cause : ENOSPC;
    return !cause && pwrite(access->fd, bytes, size, (off_t)offset) == (ssize_t)size &&
           (!access->is_durable || fdatasync(access->fd) == 0);
}

static bool write_header(struct access *access)
{
    access->header.checksum = checksum_of(access);
    return write_at(access, &access->header, sizeof access->header, 0);
}

static bool is_sound(const struct access *access)
{
    const struct topic_header *header = &access->header;
    return header->checksum == checksum_of(access) && header->start >= sizeof *header &&
           header->start <= FILE_MAX_BYTES && header->summary_bytes <= PENSTOCK_TOPIC_MAX_BYTES &&
           header->appended_bytes <= PENSTOCK_TOPIC_MAX_BYTES - header->summary_bytes;
}

static uint64_t id_of(const struct access *access)
{
    return siphash(access->hash_key, magic, sizeof magic);
}

/* What a file that was cut short has lost becomes zeros, which its readers can tell from data. */
static bool restore_size(struct access *access)
{
    uint64_t end = access->header.start + size_of(&access->header);
    if ((off_t)end <= lseek(access->fd, 0, SEEK_END))
        return true;
    access->header.generation += 2;
    return write_at(access, "", 1, end - 1) && write_header(access);
}

static bool start_afresh(struct access *access)
{
    access->header = (struct topic_header){.table_id = id_of(access),
                                           .generation = table_now(access->table) | 1,
                                           .start = sizeof access->header};
    memcpy(access->header.magic, magic, sizeof magic);
    return write_header(access) && ftruncate(access->fd, sizeof access->header) == 0;
}

static bool append(struct access *access, const struct topic_call *call)
{
    struct topic_header *header = &access->header;
    if (!write_at(access, call->bytes, call->size, header->start + size_of(header)))
        return false;
    header->appended_bytes += call->size;
    return write_header(access);
}

static bool has_current_cursor(const struct access *access, const struct topic_call *call)
{
    return call->cursor.generation == access->header.generation &&
           call->cursor.position <= size_of(&access->header);
}

/* Adds the topic's bytes from `position` on to the first `kept` bytes of the call. */
static bool read_rest(const struct access *access, struct topic_call *call, size_t kept,
                      uint64_t position)
{
    uint64_t size = size_of(&access->header) - position;
    char *bytes = realloc(call->bytes, kept + size + 1);
    if (!bytes)
        return false;
    call->bytes = bytes;
    call->size = kept + size;
    return read_at(access, bytes + kept, size, access->header.start + position);
}

static bool read_new(const struct access *access, struct topic_call *call)
{
    call->is_from_start = !has_current_cursor(access, call);
    if (!read_rest(access, call, 0, call->is_from_start ? 0 : call->cursor.position))
        return false;
    call->cursor =
        (struct topic_cursor){access->header.generation, .position = size_of(&access->header)};
    return true;
}

static bool compact(struct access *access, struct topic_call *call)
{
    struct topic_header *header = &access->header;
    size_t summary_bytes = call->size;
    if (!has_current_cursor(access, call) ||
        summary_bytes + size_of(header) - call->cursor.position > PENSTOCK_TOPIC_MAX_BYTES)
        return true;
    if (!read_rest(access, call, summary_bytes, call->cursor.position))
        return false;
    bool fits_in_front = sizeof *header + call->size <= header->start;
    header->start = fits_in_front ? sizeof *header : header->start + size_of(header);
    header->summary_bytes = summary_bytes;
    header->appended_bytes = call->size - summary_bytes;
    header->generation += 2;
    return write_at(access, call->bytes, call->size, header->start) && write_header(access) &&
           ftruncate(access->fd, (off_t)(header->start + call->size)) == 0;
}

static bool carry_out(struct access *access, struct topic_call *call)
{
    switch (call->operation) {
    case PENSTOCK_TOPIC_APPEND:
        return append(access, call);
    case PENSTOCK_TOPIC_READ:
        return read_new(access, call);
    case PENSTOCK_TOPIC_COMPACT:
        return compact(access, call);
    }
    return false;
}

/* A reader that may not write takes a file that is missing, or is another table's, as empty. */
static bool prepare(struct access *access, bool is_ours, bool may_write)
{
    if (may_write)
        return is_ours ? restore_size(access) : start_afresh(access);
    if (!is_ours)
        access->header = (struct topic_header){.generation = 1};
    return true;
}

static bool finish_locked(const struct local_store *store, const struct table *table,
                          struct table_topic *topic, bool waits, penstock_error *error)
{
    struct topic_call *call = &topic->base.call;
    const struct topic_file *file = topic->file;
    bool may_write = store_may_write_topics(store, table);
    if (!may_write && call->operation != PENSTOCK_TOPIC_READ)
        return pk_topic_file_fail(store, file, PENSTOCK_UNAVAILABLE,
                                  "it cannot be changed until its state file can", error);
    if (!pk_topic_file_open(store, table, topic->file, error))
        return false;
    if (topic_is_stream(&topic->base))
        return pk_stream_call(store, table, file, call, waits, error);
    struct access access = {table, store->base.base.hash_key, file->fd,
                            .is_durable = waits && store->path};
    ssize_t header_size =
        file->fd < 0 ? 0 : pread(file->fd, &access.header, sizeof access.header, 0);
    bool is_ours = access.header.table_id == id_of(&access);
    if (header_size > 0 &&
        (memcmp(access.header.magic, magic, sizeof magic) != 0 || (is_ours && !is_sound(&access))))
        return pk_topic_file_fail(store, file, PENSTOCK_DAMAGED,
                                  "it is damaged, or not Penstock's; remove it", error);
    bool ok = header_size >= 0 && prepare(&access, is_ours, may_write);
    if (ok && call->operation == PENSTOCK_TOPIC_APPEND &&
        size_of(&access.header) + call->size > PENSTOCK_TOPIC_MAX_BYTES)
        return pk_topic_file_fail(store, file, PENSTOCK_FULL, "it is full", error);
    if (!ok || !carry_out(&access, call))
        return pk_topic_file_fail(store, file, PENSTOCK_UNAVAILABLE, pk_errno_text(errno), error);
    call->summary_bytes = access.header.summary_bytes;
    call->appended_bytes = access.header.appended_bytes;
    return true;
}

/* A dead holder has left nothing to undo, so its lock is simply taken over. */
static bool try_lock(struct table *table)
{
    uint32_t holder = table->header->topic_lock;
    return pk_owner_register(table) && (!holder || !pk_owner_process(table, holder)) &&
           atomic_compare_exchange_strong(&table->header->topic_lock, &holder, table->owner_id);
}

static bool lock(struct table *table, bool waits)
{
    for (int tries = 0; !try_lock(table); tries++) {
        if (!waits || tries == LOCK_TRIES)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = PENSTOCK_MILLISECOND}, NULL);
    }
    return true;
}

static penstock_status start(penstock_topic *topic)
{
    ((struct table_topic *)topic)->first_try_ns = clock_ns();
    return topic_call_is_valid(topic) ? PENSTOCK_OK : PENSTOCK_INVALID;
}

static penstock_status finish(penstock_topic *base, bool waits, penstock_error *error)
{
    struct table_topic *topic = (struct table_topic *)base;
    struct local_store *store = (struct local_store *)base->store;
    struct table *table = pk_store_checked_table(store);
    if (!lock(table, waits)) {
        if (!waits && clock_ns() < topic->first_try_ns + 5 * PENSTOCK_SECOND)
            return PENSTOCK_PENDING;
        pk_topic_file_fail(store, topic->file, PENSTOCK_UNAVAILABLE,
                           "another process keeps it locked, and may be stopped", error);
        return PENSTOCK_UNAVAILABLE;
    }
    bool ok = finish_locked(store, table, topic, waits, error);
    table->header->topic_lock = 0;
    return ok ? PENSTOCK_OK : error->status;
}

/* The file is opened now, since a pre-fork server's workers may lack the right to. */
static penstock_status open_topic(penstock_topic *base)
{
    struct table_topic *topic = (struct table_topic *)base;
    struct local_store *store = (struct local_store *)base->store;
    struct table *table = pk_store_checked_table(store);
    topic->file = pk_topic_file_for(store, base->name);
    if (topic->file && lock(table, true)) {
        pk_topic_file_open(store, table, topic->file, NULL);
        table->header->topic_lock = 0;
    }
    return topic->file ? PENSTOCK_OK : PENSTOCK_NO_MEMORY;
}

const struct topic_ops pk_table_topics = {
    .topic_size = sizeof(struct table_topic),
    .open = open_topic,
    .start = start,
    .finish = finish,
};
