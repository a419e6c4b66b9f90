/* The file itself: creating it, checking it, and giving it this boot's clock. */
#include "table/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "table/change.h"
#include "table/slots.h"
#include "table/table.h"

enum {
    FORMAT_VERSION = 1,
    SETUP_LOCK_TRIES = 5000, /* a millisecond apart */
};

static const char magic[8] = "PENSTOCK";
static const char unfinished_magic[8] = "PENSTNEW";

struct opening {
    struct file_table *file;
    int fd;
    const char *path;
    bool sets_clock;
    penstock_error *error;
    char boot_id[BOOT_ID_BYTES];
    struct superblock superblock;
    struct stat status;
};

static penstock_status fail_by_errno(const struct opening *opening, const char *what, int cause)
{
    return pk_report(opening->error, PENSTOCK_UNAVAILABLE, "cannot %s %s: %s", what,
                     pk_quote(opening->path).text, pk_errno_text(cause));
}

static penstock_status refuse(const struct opening *opening, const char *cause)
{
    return pk_report(opening->error, PENSTOCK_DAMAGED, "%s %s", pk_quote(opening->path).text,
                     cause);
}

static uint64_t checksum_of(const struct superblock *superblock)
{
    return siphash((struct hash_key){0}, superblock, offsetof(struct superblock, checksum));
}

static penstock_status read_boot_id(struct opening *opening)
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool ok = fd >= 0 && read(fd, opening->boot_id, sizeof opening->boot_id) > 0;
    if (fd >= 0)
        close(fd);
    return ok ? PENSTOCK_OK
              : pk_report(opening->error, PENSTOCK_UNAVAILABLE,
                          "a file store needs /proc, to tell one boot from the next");
}

static penstock_status read_superblock(struct opening *opening)
{
    opening->superblock = (struct superblock){0};
    if (pread(opening->fd, &opening->superblock, sizeof opening->superblock, 0) < 0 ||
        fstat(opening->fd, &opening->status) != 0)
        return fail_by_errno(opening, "read", errno);
    return PENSTOCK_OK;
}

/* One small write, so neither a kill nor a power cut leaves half of it. */
static bool write_superblock(struct opening *opening)
{
    opening->superblock.checksum = checksum_of(&opening->superblock);
    return pwrite(opening->fd, &opening->superblock, sizeof opening->superblock, 0) ==
           sizeof opening->superblock;
}

/* A container can have a boot id of its own. A file that is in use is of this boot regardless. */
static bool is_of_this_boot(const struct opening *opening)
{
    return memcmp(opening->superblock.boot_id, opening->boot_id, sizeof opening->boot_id) == 0 ||
           !pk_file_is_unused(opening->file);
}

static bool is_blank(const struct opening *opening)
{
    return opening->status.st_size == 0 ||
           (memcmp(opening->superblock.magic, unfinished_magic, sizeof magic) == 0 &&
            opening->superblock.checksum == checksum_of(&opening->superblock));
}

static penstock_status take_setup_lock(const struct opening *opening)
{
    for (int tries = 0; !pk_file_try_setup_lock(opening->file); tries++) {
        if (errno != EAGAIN && errno != EACCES)
            return fail_by_errno(opening, "lock", errno);
        if (tries == SETUP_LOCK_TRIES)
            return pk_report(opening->error, PENSTOCK_UNAVAILABLE,
                             "another process has been opening %s for 5 s; it may be stopped",
                             pk_quote(opening->path).text);
        nanosleep(&(struct timespec){.tv_nsec = PENSTOCK_MILLISECOND}, NULL);
    }
    return PENSTOCK_OK;
}

/* All the disk space is allocated now: a page that found the disk full would raise SIGBUS. Memory
 * can be left until it is used. Returns 0 or an errno. */
static int allocate(const struct opening *opening, uint64_t size)
{
    if (opening->file->is_anonymous)
        return ftruncate(opening->fd, (off_t)size) == 0 ? 0 : errno;
    return posix_fallocate(opening->fd, 0, (off_t)size);
}

static penstock_status create(struct opening *opening, uint64_t size)
{
    struct superblock *superblock = &opening->superblock;
    int fd = opening->fd;
    struct rlimit most; /* Exceeding it would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &most) == 0 && size > most.rlim_cur)
        return fail_by_errno(opening, "make room for", EFBIG);
    *superblock = (struct superblock){
        .version = FORMAT_VERSION, .size = size, .clock_offset = pk_clock_epoch_offset()};
    memcpy(superblock->boot_id, opening->boot_id, sizeof superblock->boot_id);
    memcpy(superblock->magic, unfinished_magic, sizeof magic);
    int cause = getentropy(&superblock->hash_key, sizeof superblock->hash_key) == 0 &&
                        ftruncate(fd, 0) == 0 && write_superblock(opening)
                    ? allocate(opening, size)
                    : errno;
    memcpy(superblock->magic, magic, sizeof magic);
    if (!cause && (fdatasync(fd) != 0 || !write_superblock(opening)))
        cause = errno;
    if (cause && ftruncate(fd, 0) != 0)
        cause = errno;
    return cause ? fail_by_errno(opening, "make room for", cause) : read_superblock(opening);
}

static penstock_status check_superblock(const struct opening *opening)
{
    const struct superblock *superblock = &opening->superblock;
    uint64_t size = (uint64_t)opening->status.st_size;
    if (memcmp(superblock->magic, magic, min_u64(size, sizeof magic)) != 0)
        return refuse(opening, "is not a Penstock state file; choose another path");
    if (superblock->version > FORMAT_VERSION)
        return pk_report(opening->error, PENSTOCK_DAMAGED,
                         "%s has format %" PRIu32 ", and this Penstock reads up to %d; upgrade it",
                         pk_quote(opening->path).text, superblock->version, FORMAT_VERSION);
    bool intact = superblock->checksum == checksum_of(superblock) &&
                  superblock->size >= TABLE_SIZE_MIN && superblock->size <= TABLE_SIZE_MAX &&
                  superblock->size % PAGE_BYTES == 0;
    if (size < sizeof *superblock || (intact && size < superblock->size))
        return refuse(opening, "is cut short; remove it to start afresh");
    if (!intact || size != superblock->size)
        return refuse(opening, "has a damaged header; remove it to start afresh");
    return PENSTOCK_OK;
}

penstock_status pk_file_check_size(const char *path, uint64_t has, uint64_t wanted,
                                   penstock_error *error)
{
    if (!wanted || wanted == has)
        return PENSTOCK_OK;
    return pk_report(error, PENSTOCK_INVALID,
                     "%s has a size of %" PRIu64 "KiB, not %" PRIu64
                     "KiB; leave size out, or remove the file",
                     pk_quote(path).text, has >> 10, wanted >> 10);
}

/* Checks the invariants that are quick to check and hold even while others write. Other damage can
 * give wrong answers for the keys that it hits, but every reader stays within bounds. */
static bool looks_sound(const struct table *table, bool same_boot)
{
    const struct table_header *header = table->header;
    uint64_t most_rows = 0, last_chunk = 0;
    /* A segment's clock cannot be far ahead of the clock of the boot that wrote it. */
    uint64_t latest_ns =
        same_boot ? table_now(table) + DAY_NS : table->clock_offset + CENTURY_NS / 4;
    for (uint32_t i = 0; i < table->segment_count; i++) {
        if (table->segments[i].slots_used > table->row_max * PAGE_SLOTS ||
            table->segments[i].clock_ns > latest_ns)
            return false;
        most_rows = max_u64(most_rows, table->rows[i]);
        last_chunk = max_u64(last_chunk, table->segments[i].free_chunks);
    }
    /* After a power cut, the pool's extent may be older than the rest. */
    uint64_t extent = header->pool_extent;
    return extent_rows(extent) <= table->row_max && extent_chunks(extent) <= table->chunks.count &&
           most_rows < (same_boot ? max_u64(extent_rows(extent), 1) : table->row_max) &&
           (!same_boot || last_chunk <= extent_chunks(extent)) &&
           header->name_count <= table->limit_max && header->limit_count <= table->limit_max;
}

/* Recovers the file at its first use in a boot, and sets its clock by the wall clock, but never
 * back. The superblock is written last, so that if this process is killed the next starts over. */
static penstock_status start_boot(struct opening *opening)
{
    struct table *table = &opening->file->table;
    uint64_t latest_ns = 0;
    pk_recover_all(table);
    if (pk_repair(table) < 0)
        return pk_report_plainly(opening->error, PENSTOCK_NO_MEMORY);
    pk_ban_filters_reset(table);
    for (uint32_t i = 0; i < table->segment_count; i++)
        latest_ns = max_u64(latest_ns, min_u64(table->segments[i].clock_ns, INT64_MAX));
    table->clock_offset = pk_clock_epoch_offset();
    table->clock_offset += sub_floored(latest_ns, table_now(table));
    opening->superblock.clock_offset = table->clock_offset;
    memcpy(opening->superblock.boot_id, opening->boot_id, sizeof opening->boot_id);
    return write_superblock(opening) ? PENSTOCK_OK : fail_by_errno(opening, "write", errno);
}

static bool save_clock(void *opening, uint64_t clock_offset)
{
    ((struct opening *)opening)->superblock.clock_offset = clock_offset;
    return write_superblock(opening);
}

/* What can be done only while no other process has the file open. */
static penstock_status start_alone(struct opening *opening, uint32_t last_owner_id)
{
    struct table *table = &opening->file->table;
    pk_lock_forget_waiters(table);
    if (table->header->filtering_owners != last_owner_id) {
        pk_ban_filters_reset(table);
        table->header->filtering_owners = last_owner_id;
    }
    if (opening->sets_clock && clock_is_wrong(pk_table_clock_error_ns(table)) &&
        !pk_table_set_clock(table, save_clock, opening))
        return fail_by_errno(opening, "set the clock of", errno);
    pk_compact_if_worthwhile(table);
    return PENSTOCK_OK;
}

static penstock_status use_mapping(struct opening *opening)
{
    struct table *table = &opening->file->table;
    bool same_boot = is_of_this_boot(opening);
    table->store.shared = true;
    table->clock_offset = opening->superblock.clock_offset;
    if (!looks_sound(table, same_boot))
        return refuse(opening, "is damaged; remove it to start afresh");
    if (pk_owner_register(opening->file) != PENSTOCK_OK)
        return fail_by_errno(opening, "lock", errno);
    penstock_status status = same_boot ? PENSTOCK_OK : start_boot(opening);
    uint32_t last_owner_id = table->header->last_owner_id;
    if (status == PENSTOCK_OK && !pk_file_has_other_users(opening->file))
        status = start_alone(opening, last_owner_id);
    pk_table_ignore_past_shortages(table);
    return status;
}

static penstock_status map(struct opening *opening, const struct store_ops *ops)
{
    struct table *table = &opening->file->table;
    uint64_t size = opening->superblock.size;
    /* A copy of the file may have holes. */
    if (!opening->file->is_anonymous && (uint64_t)opening->status.st_blocks * 512 < size &&
        fallocate(opening->fd, 0, 0, (off_t)size) != 0 && errno != EOPNOTSUPP)
        return fail_by_errno(opening, "make room for", errno);
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, opening->fd, 0);
    if (base == MAP_FAILED)
        return fail_by_errno(opening, "map", errno);
    madvise(base, size, MADV_RANDOM);
    penstock_status status = pk_table_init(table, base, size, ops)
                                 ? use_mapping(opening)
                                 : pk_report_plainly(opening->error, PENSTOCK_NO_MEMORY);
    if (status != PENSTOCK_OK)
        pk_table_unmap(table);
    return status;
}

penstock_status pk_file_map(struct file_table *file, const struct table_url *url,
                            const struct store_ops *ops, penstock_error *error)
{
    struct opening opening = {.file = file,
                              .fd = file->descriptors->fd,
                              .path = url->path,
                              .sets_clock = url->sets_clock,
                              .error = error};
    penstock_status status = read_boot_id(&opening);
    if (status == PENSTOCK_OK)
        status = take_setup_lock(&opening);
    if (status == PENSTOCK_OK)
        status = read_superblock(&opening);
    if (status == PENSTOCK_OK && is_blank(&opening))
        status = create(&opening, url->size ? url->size : TABLE_SIZE_DEFAULT);
    if (status == PENSTOCK_OK)
        status = check_superblock(&opening);
    if (status == PENSTOCK_OK)
        status = pk_file_check_size(url->path, opening.superblock.size, url->size, error);
    if (status == PENSTOCK_OK)
        status = map(&opening, ops);
    pk_file_release_setup_lock(file);
    return status;
}
