/*
 * A file is opened under its setup lock. Whoever finds no other user checks it, and gives it this
 * boot's clock.
 *
 * A file of format 1, or one that is not sound, is never changed. Its keys are imported into
 * PATH.new, which is then renamed. So a kill at any moment leaves a whole file at PATH.
 */
#include "table/store/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "table/store/import.h"

enum {
    SETUP_LOCK_TRIES = 5000, /* a millisecond apart */
    OPEN_TRIES = 8,          /* each follows a file that has taken the last one's place */
};

#define INCOMPLETE_NS (300 * (uint64_t)PENSTOCK_SECOND)

static const char magic[8] = "PENSTOCK";
static const char unfinished_magic[8] = "PENSTNEW";

/* One try at opening. A step that succeeds sets `table`, or else asks for another try. */
struct attempt {
    struct file_opening *opening;
    penstock_error *error;
    struct shared_file file;
    char boot_id[BOOT_ID_BYTES];
    struct superblock superblock;
    uint64_t size;
    bool is_in_use;
    struct table *table;
};

static bool fail_to(const struct attempt *attempt, const char *what)
{
    return pk_file_fail(what, attempt->opening->path, errno, attempt->error);
}

static bool refuse(const struct attempt *attempt, const char *cause)
{
    return pk_fail(attempt->error, PENSTOCK_DAMAGED, "%s %s", pk_quote(attempt->opening->path).text,
                   cause);
}

/* ---- The superblock ------------------------------------------------------------------------- */

static uint64_t checksum_of(const struct superblock *superblock)
{
    return siphash((struct hash_key){0}, superblock, offsetof(struct superblock, checksum));
}

static bool read_boot_id(struct attempt *attempt)
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool ok = fd >= 0 && read(fd, attempt->boot_id, sizeof attempt->boot_id) > 0;
    if (fd >= 0)
        close(fd);
    return ok || pk_fail(attempt->error, PENSTOCK_UNAVAILABLE,
                         "a file store needs /proc, to tell one boot from the next");
}

/* A container can have a boot id of its own. A file that is in use is of this boot regardless. */
static bool is_of_this_boot(const struct attempt *attempt)
{
    return attempt->is_in_use ||
           memcmp(attempt->superblock.boot_id, attempt->boot_id, BOOT_ID_BYTES) == 0;
}

/* One small write, so neither a kill nor a power cut leaves half of it. */
static bool write_superblock(const struct attempt *attempt, const struct table *table)
{
    struct superblock superblock = table->header->superblock;
    memcpy(superblock.magic, magic, sizeof magic);
    memcpy(superblock.boot_id, attempt->boot_id, BOOT_ID_BYTES);
    superblock.inode = table->file.inode;
    superblock.clock_offset = table->clock_offset;
    superblock.checksum = checksum_of(&superblock);
    return pwrite(table->file.fd, &superblock, sizeof superblock, 0) == sizeof superblock;
}

static bool check_superblock(const struct attempt *attempt)
{
    const struct superblock *superblock = &attempt->superblock;
    if (memcmp(superblock->magic, magic, min_u64(attempt->size, sizeof magic)) != 0)
        return refuse(attempt, "is not a Penstock state file; choose another path");
    if (superblock->version > FORMAT_VERSION)
        return pk_fail(attempt->error, PENSTOCK_DAMAGED,
                       "%s has format %" PRIu32 ", and this Penstock reads up to %d; upgrade it",
                       pk_quote(attempt->opening->path).text, superblock->version, FORMAT_VERSION);
    uint32_t stripes = superblock->stripe_count;
    bool is_format_1 = superblock->version == 1;
    bool is_intact = superblock->version && superblock->checksum == checksum_of(superblock) &&
                     (is_format_1 ? is_table_size(format_1_size(superblock))
                                  : stripes >= STRIPES_MIN && stripes <= STRIPES_MAX &&
                                        !(stripes & (stripes - 1)));
    if (attempt->size < sizeof *superblock ||
        (is_intact &&
         attempt->size < (is_format_1 ? format_1_size(superblock) : pk_table_least_bytes(stripes))))
        return refuse(attempt, "is cut short; remove it to start afresh");
    return (is_intact && attempt->size <= TABLE_SIZE_MAX) ||
           refuse(attempt, "has a damaged header; remove it to start afresh");
}

/* The seed for a table that takes over from this file. After a reboot the clock is set by the wall
 * clock, but never back. */
static struct table_seed seed_of(const struct attempt *attempt, struct stored_times times,
                                 uint64_t size_bytes)
{
    struct table_seed seed = {attempt->superblock.hash_key, attempt->superblock.clock_offset,
                              size_bytes};
    if (!is_of_this_boot(attempt)) {
        seed.clock_offset = pk_clock_epoch_offset() - (uint64_t)times.shift_ns;
        seed.clock_offset += sub_floored(times.latest_ns, clock_ns() + seed.clock_offset);
    }
    return seed;
}

/* A stripe's clock cannot be far ahead of the clock of the boot that wrote it. */
static bool check_times(const struct attempt *attempt, struct stored_times times)
{
    uint64_t since_boot_ns = is_of_this_boot(attempt) ? clock_ns() + DAY_NS : CENTURY_NS / 4;
    return times.latest_ns <=
               min_u64(attempt->superblock.clock_offset + since_boot_ns, INT64_MAX) ||
           refuse(attempt, "is damaged; remove it to start afresh");
}

/* ---- Making a file -------------------------------------------------------------------------- */

/* What goes into a new table. */
struct contents {
    struct table_seed seed;
    bool (*import)(struct table *table, const void *source); /* may be NULL */
    const void *source;
    bool is_incomplete;
};

/* A table that cannot grow makes room at the cost of its keys, which is a failure here. */
static bool fill(struct table *table, const struct contents *contents)
{
    pk_follow_wall_clock(table);
    table->header->size_bytes = TABLE_SIZE_MAX;
    bool ok = !contents->import || contents->import(table, contents->source);
    table->header->size_bytes = contents->seed.size_bytes;
    if (contents->is_incomplete)
        table->header->incomplete_until_ns = table_now(table) + INCOMPLETE_NS;
    penstock_stats stats = {0};
    pk_table_stats(table, &stats);
    errno = table->header->growth_errno ? table->header->growth_errno : ENOMEM;
    return ok && !stats.evictions && !stats.merges;
}

/* Makes a file, which stays open, into a whole state file. Fails with errno set. */
static bool write_file(const struct attempt *attempt, struct shared_file *file,
                       const struct contents *contents)
{
    int cause = ftruncate(file->fd, 0) == 0 ? pk_file_check_size(sizeof unfinished_magic) : errno;
    errno = cause;
    if (cause || pwrite(file->fd, unfinished_magic, sizeof unfinished_magic, 0) < 0)
        return false;
    struct table *table = pk_table_create(file, &contents->seed);
    bool ok = table && fill(table, contents) && fdatasync(file->fd) == 0 &&
              write_superblock(attempt, table) && (!contents->import || fdatasync(file->fd) == 0);
    cause = errno;
    if (table) {
        pk_owner_unregister(table);
        pk_table_free(table, file);
    }
    if (!ok && ftruncate(file->fd, 0) != 0)
        cause = errno;
    errno = cause;
    return ok;
}

static bool keep_as(const char *path, const char *suffix, penstock_error *error)
{
    struct path kept = pk_path_beside(path, suffix);
    unlink(kept.text);
    return link(path, kept.text) == 0 || pk_file_fail("create", kept.text, errno, error);
}

/* Puts a new file in this one's place, or makes a copy in memory if no file may be written. The old
 * one stays as PATH.SUFFIX, unless the suffix is NULL. */
static bool replace(struct attempt *attempt, const struct contents *contents, const char *suffix)
{
    if (attempt->opening->must_exist) {
        attempt->opening->flags |= PENSTOCK_STORE_IS_COPY;
        attempt->table = pk_table_new(&contents->seed, true, attempt->error);
        return attempt->table && (fill(attempt->table, contents) || fail_to(attempt, "read"));
    }
    struct path path = pk_path_resolved(attempt->opening->path),
                draft = pk_path_beside(path.text, "new");
    struct shared_file file;
    unlink(draft.text);
    if (!pk_file_open(&file, draft.text, O_CREAT | O_EXCL, attempt->error))
        return false;
    pk_file_copy_access(&attempt->file, file.fd);
    attempt->opening->has_imported |= contents->import != NULL;
    bool ok = (write_file(attempt, &file, contents) ||
               pk_file_fail("write", draft.text, errno, attempt->error)) &&
              (!suffix || keep_as(path.text, suffix, attempt->error)) &&
              (rename(draft.text, path.text) == 0 || fail_to(attempt, "replace"));
    pk_file_close(&file);
    if (ok)
        pk_path_sync_folder(path.text);
    else
        unlink(draft.text);
    return ok;
}

/* A blank file that is in use has been emptied. Its users still map it, so it is replaced. */
static bool create(struct attempt *attempt)
{
    struct file_opening *opening = attempt->opening;
    struct contents contents = {opening->seed,
                                .is_incomplete = attempt->is_in_use || opening->is_retry};
    if (opening->must_exist)
        return refuse(attempt, "is empty");
    if (!opening->has_seed && !pk_table_seed(&contents.seed, opening->size_bytes, attempt->error))
        return false;
    if (opening->secret.k0 || opening->secret.k1)
        contents.seed.hash_key = opening->secret;
    opening->flags |= PENSTOCK_STORE_IS_NEW;
    if (attempt->is_in_use)
        return replace(attempt, &contents, NULL);
    if (opening->model)
        pk_file_copy_access(opening->model, attempt->file.fd);
    if (!write_file(attempt, &attempt->file, &contents))
        return fail_to(attempt, "make room for");
    pk_path_sync_folder(pk_path_resolved(opening->path).text);
    return true;
}

/* ---- Format 1 ------------------------------------------------------------------------------- */

static bool wait_for_older_release(struct attempt *attempt, struct table_seed seed)
{
    char process[32] = "another process";
    pid_t owner = pk_file_owner(&attempt->file, 0, 0);
    if (owner > 0)
        snprintf(process, sizeof process, "process %d", owner);
    pk_file_release_setup_lock(&attempt->file);
    attempt->opening->seed = seed;
    attempt->opening->in_older_use = attempt->file;
    attempt->file.fd = attempt->file.lock_fd = -1;
    return pk_fail(
        attempt->error, PENSTOCK_UNAVAILABLE,
        "%s has %s open with an older Penstock; upgrade or stop it, and the file is converted",
        process, pk_quote(attempt->opening->path).text);
}

static bool convert(struct attempt *attempt)
{
    struct format_1 old;
    /* A standby table must get the clock that the converted file will have. */
    bool is_in_use = attempt->is_in_use;
    attempt->is_in_use = false;
    uint64_t size = format_1_size(&attempt->superblock);
    if (!pk_format_1_map(&old, attempt->file.fd, size, is_of_this_boot(attempt)))
        return fail_to(attempt, "map");
    struct stored_times times = pk_format_1_times(&old);
    uint64_t size_bytes = attempt->opening->size_bytes ? attempt->opening->size_bytes
                          : size == TABLE_SIZE_DEFAULT ? 0
                                                       : size;
    struct contents contents = {seed_of(attempt, times, size_bytes), pk_format_1_import, &old,
                                false};
    bool ok = check_times(attempt, times) && (is_in_use && !attempt->opening->must_exist
                                                  ? wait_for_older_release(attempt, contents.seed)
                                                  : replace(attempt, &contents, "v1"));
    pk_format_1_unmap(&old);
    return ok;
}

/* ---- Format 2 ------------------------------------------------------------------------------- */

static struct stored_times times_of(const struct table *table)
{
    struct stored_times times = {.shift_ns = table->header->wall_clock.shift_ns};
    for (uint32_t i = 0; i < table->stripe_count; i++)
        times.latest_ns = max_u64(times.latest_ns, table->stripes[i].clock_ns);
    return times;
}

/* What the first user does. The superblock is written last, so that after a kill the next one
 * starts over. `is_sound` becomes false if the file has been replaced instead. */
static bool start_alone(struct attempt *attempt, struct table *table, bool *is_sound)
{
    struct table_header *header = table->header;
    /* A copy, or a disk after a power cut, has its journals from another moment than its pages. */
    bool is_coherent = is_of_this_boot(attempt) && attempt->superblock.inode == attempt->file.inode;
    if (header->page_count > table->page_count && !header->is_open && is_of_this_boot(attempt))
        return refuse(attempt, "is cut short; remove it to start afresh");
    if (is_coherent && !header->is_open && pk_table_segments_fit(table))
        return true;
    struct table_seed seed = seed_of(attempt, times_of(table), header->size_bytes);
    pk_file_read_ahead(&attempt->file);
    pk_recover_all(table, is_coherent);
    if (!pk_table_verify(table, is_sound))
        return pk_fail_plainly(attempt->error, PENSTOCK_NO_MEMORY);
    if (!*is_sound)
        return replace(attempt, &(struct contents){seed, pk_import_salvage, table, true},
                       "damaged");
    table->clock_offset = seed.clock_offset;
    return write_superblock(attempt, table) || fail_to(attempt, "write");
}

static bool map(struct attempt *attempt)
{
    errno = attempt->is_in_use ? 0 : pk_file_fill_holes(&attempt->file);
    if (errno)
        return fail_to(attempt, "make room for");
    struct table *table = pk_table_map(&attempt->file, &attempt->superblock);
    if (!table)
        return fail_to(attempt, "map");
    bool is_sound = true;
    bool ok = check_times(attempt, times_of(table)) &&
              (attempt->is_in_use ? table_catch_up(table) ||
                                        refuse(attempt, "is cut short; remove it to start afresh")
                                  : start_alone(attempt, table, &is_sound)) &&
              (!is_sound || pk_owner_register(table) || fail_to(attempt, "lock"));
    if (!ok || !is_sound) {
        pk_table_free(table, &attempt->file);
        return ok;
    }
    pk_file_mark_in_use(&table->file);
    table->header->is_open = true;
    if (attempt->opening->size_bytes && !attempt->opening->must_exist)
        table->header->size_bytes = attempt->opening->size_bytes;
    attempt->table = table;
    return true;
}

/* ---- Opening and closing -------------------------------------------------------------------- */

static bool take_setup_lock(const struct attempt *attempt)
{
    for (int tries = 0; !pk_file_try_setup_lock(&attempt->file); tries++) {
        if (errno != EAGAIN && errno != EACCES)
            return fail_to(attempt, "lock");
        if (tries == SETUP_LOCK_TRIES || attempt->opening->is_retry)
            return pk_fail(attempt->error, PENSTOCK_UNAVAILABLE,
                           "another process is still opening %s; it may be stopped",
                           pk_quote(attempt->opening->path).text);
        nanosleep(&(struct timespec){.tv_nsec = PENSTOCK_MILLISECOND}, NULL);
    }
    return true;
}

static bool read_file(struct attempt *attempt)
{
    attempt->size = pk_file_size(&attempt->file);
    attempt->is_in_use = pk_file_is_in_use(&attempt->file);
    return pread(attempt->file.fd, &attempt->superblock, sizeof attempt->superblock, 0) >= 0 ||
           fail_to(attempt, "read");
}

static bool open_locked(struct attempt *attempt)
{
    if (pk_file_has_left(&attempt->file, attempt->opening->path))
        return true;
    if (!read_file(attempt))
        return false;
    if (!attempt->size || memcmp(attempt->superblock.magic, unfinished_magic, sizeof magic) == 0)
        return create(attempt);
    return check_superblock(attempt) &&
           (attempt->superblock.version == 1 ? convert(attempt) : map(attempt));
}

struct table *pk_state_file_open(struct file_opening *opening, penstock_error *error)
{
    opening->in_older_use.fd = opening->in_older_use.lock_fd = -1;
    for (int tries = 0; tries < OPEN_TRIES; tries++) {
        struct attempt attempt = {opening, error, .table = NULL};
        if (!read_boot_id(&attempt) ||
            !pk_file_open(&attempt.file, opening->path, opening->must_exist ? 0 : O_CREAT, error))
            return NULL;
        bool ok = take_setup_lock(&attempt) && open_locked(&attempt);
        pk_file_release_setup_lock(&attempt.file);
        if (!attempt.table || !table_is_shared(attempt.table))
            pk_file_close(&attempt.file);
        if (!ok && attempt.table)
            pk_table_free(attempt.table, NULL);
        if (!ok || attempt.table)
            return ok ? attempt.table : NULL;
    }
    pk_fail(error, PENSTOCK_UNAVAILABLE, "%s keeps being replaced", pk_quote(opening->path).text);
    return NULL;
}

bool pk_state_file_is_intact(const struct table *table)
{
    /* Read before the size, since the table may be growing. */
    uint64_t known =
        pk_table_pool_offset(table->stripe_count) + (uint64_t)table->page_count * PAGE_BYTES;
    if (pk_file_size(&table->file) < known)
        return !pk_file_is_open(&table->file);
    const struct superblock *superblock = &table->header->superblock;
    return superblock->clock_offset == table->clock_offset &&
           superblock->stripe_count == table->stripe_count;
}

void pk_state_file_close(struct table *table)
{
    struct shared_file file;
    bool is_on_disk =
        pk_file_is_open(&table->file) && !table->file.is_memory && pk_state_file_is_intact(table);
    pk_owner_unregister(table);
    pk_table_free(table, &file);
    if (is_on_disk && pk_file_drop_mark(&file) && pk_file_try_setup_lock(&file)) {
        /* If this fails, the file is just verified at its next use. */
        if (!pk_file_is_in_use(&file) && pwrite(file.fd, &(uint64_t){0}, sizeof(uint64_t),
                                                offsetof(struct table_header, is_open)) < 0)
            errno = 0;
        pk_file_release_setup_lock(&file);
    }
    pk_file_close(&file);
}

/* ---- Files that are not open ---------------------------------------------------------------- */

static uint64_t metered_in(const struct table *table, const struct state *slot)
{
    struct account account;
    uint64_t sum = 0;
    bool is_account = slot_kind(slot) == SLOT_ACCOUNT &&
                      pk_account_read(&account, chunks_of(table), slot_tag(slot), slot);
    for (size_t i = 0; is_account && i < account.count; i++)
        sum += account.periods[i].used;
    return sum;
}

static bool holds_only(const struct attempt *attempt, const struct table *table, uint64_t metered)
{
    struct stripe now = {.clock_ns =
                             clock_ns() + seed_of(attempt, times_of(table), 0).clock_offset};
    uint64_t sum = 0;
    for (uint32_t stripe = 0; stripe < table->stripe_count; stripe++) {
        for (uint32_t index = 0; index < segment_count(table, stripe); index++) {
            struct slot_walk walk = {table, segment_at(table, stripe, index), .bucket = NULL};
            for (const struct state *slot; (slot = next_slot(&walk));) {
                if (slot->until_ns <= name_time_ns(name_at(table, name_of(table, slot)), &now))
                    continue;
                if (!metered)
                    return false;
                sum += metered_in(table, slot);
            }
        }
    }
    return sum == metered;
}

/* Whoever is waiting for the setup lock then finds that the file has left, and makes a new one. */
bool pk_state_file_remove_if_idle(const char *path, uint64_t metered)
{
    struct file_opening opening = {path, .is_retry = true};
    struct attempt attempt = {&opening, .table = NULL};
    if (!read_boot_id(&attempt) || !pk_file_open(&attempt.file, path, O_NOFOLLOW, NULL))
        return false;
    bool is_idle = take_setup_lock(&attempt) && !pk_file_has_left(&attempt.file, path) &&
                   read_file(&attempt) && !attempt.is_in_use && check_superblock(&attempt) &&
                   attempt.superblock.version == FORMAT_VERSION;
    struct table *table = is_idle ? pk_table_map(&attempt.file, &attempt.superblock) : NULL;
    bool is_removed = table && table->header->page_count <= table->page_count &&
                      holds_only(&attempt, table, metered) && unlink(path) == 0;
    if (table)
        pk_table_free(table, NULL);
    pk_file_release_setup_lock(&attempt.file);
    pk_file_close(&attempt.file);
    return is_removed;
}

uint64_t pk_state_file_size_option(const char *path)
{
    struct superblock superblock = {0};
    uint64_t size_bytes = 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return 0;
    bool is_ours =
        pread(fd, &superblock, sizeof superblock, 0) > 0 &&
        memcmp(superblock.magic, magic, sizeof magic) == 0 &&
        pread(fd, &size_bytes, sizeof size_bytes, offsetof(struct table_header, size_bytes)) > 0;
    close(fd);
    return !is_ours ? 0 : superblock.version == 1 ? format_1_size(&superblock) : size_bytes;
}
