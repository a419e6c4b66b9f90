/* A state file. The input is a list of patches to a sound one: three bytes of offset, and four to
 * put there. If its size is odd, the file is from another boot. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "fuzz.h"
#include "table/change.h"

enum {
    SIZE = 256 << 10,
    PATCH_BYTES = 7,
};

static int64_t now_ns;

static int64_t read_now(__attribute__((unused)) void *unused)
{
    return now_ns;
}

/* A lock that names this process is waited for, for a second, as another thread might hold it. The
 * fuzzer would spend all its time there. */
static void free_own_locks(struct table *table)
{
    for (uint32_t i = 0; i <= table->stripe_count; i++) {
        table_lock *lock =
            i < table->stripe_count ? &table->stripes[i].lock : &table->header->common_lock;
        if ((*lock & OWNER_ID_MASK) == table->owner_id)
            *lock = 0;
    }
    if (table->header->recovery_lock == table->owner_id)
        table->header->recovery_lock = 0;
}

static void read_account(__attribute__((unused)) void *context, const penstock_account *account)
{
    require(account->key.size <= PENSTOCK_METER_KEY_MAX);
}

static void use_a_meter(penstock_store *store, unsigned calls)
{
    const int64_t day_ns = 86400 * PENSTOCK_SECOND;
    penstock_meter *meter = penstock_meter_open(
        &(penstock_options){.store = store, .name = "meter", .clock = read_now}, NULL);
    for (unsigned n = 0; n < calls / 4; n++) {
        unsigned key = n % 7;
        int64_t start_ns = n % 9 * day_ns;
        penstock_meter_add(meter,
                           &(penstock_usage){&key, sizeof key, 1, start_ns,
                                             .period = {start_ns, start_ns + day_ns,
                                                        start_ns + 2 * day_ns, .limit = 9}},
                           NULL);
    }
    penstock_meter_list(meter, &(penstock_meter_query){.visit = read_account}, NULL);
    penstock_meter_close(meter);
}

static void use(const char *url, unsigned calls)
{
    static const char *const limits[] = {"9/s ban 1s",
                                         "9/s fixed-window",
                                         "40/s sliding-log",
                                         "90000000/s sliding-counter",
                                         "30 concurrent lease 1s",
                                         "9/month"};
    uint64_t leases[1024] = {0};
    /* A file that has to be replaced opens as a copy. */
    penstock_store *store =
        penstock_store_open_with(url, &(penstock_store_options){.must_exist = true}, NULL);
    if (store)
        free_own_locks(((struct table_store *)store)->table);
    for (size_t i = 0; store && i < COUNT_OF(limits); i++) {
        penstock_limiter *limiter =
            penstock_open(limits[i], &(penstock_options){.store = store, .clock = read_now}, NULL);
        for (unsigned n = 0; n < calls; n++, now_ns += PENSTOCK_MILLISECOND) {
            unsigned key = n % 2 || i == 4 ? n % 5 : n;
            penstock_check check = {limiter, &key, sizeof key, i == 3 ? 5000000 : 1,
                                    .ban_ns = PENSTOCK_SECOND};
            penstock_decision decision;
            check.lease = leases[key % COUNT_OF(leases)];
            penstock_decide(n % 4 ? PENSTOCK_TAKE : (penstock_operation)(n % 9), &check, 1,
                            PENSTOCK_NOW, &decision, NULL);
            if (decision.lease)
                leases[key % COUNT_OF(leases)] = decision.lease;
        }
        now_ns -= calls * PENSTOCK_MILLISECOND;
        penstock_close(limiter);
    }
    if (store)
        use_a_meter(store, calls);
    penstock_store_close(store);
}

static void put(int fd, char *bytes)
{
    struct superblock *superblock = (void *)bytes;
    superblock->checksum =
        siphash((struct hash_key){0}, superblock, offsetof(struct superblock, checksum));
    require(pwrite(fd, bytes, SIZE, 0) == SIZE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static _Alignas(64) char sound[SIZE], bytes[SIZE];
    static char url[64];
    static int fd;
    if (!*url) { /* With a fixed hash key, an input means the same in every run. */
        fd = memfd_create("state", 0);
        snprintf(url, sizeof url, "file:/proc/self/fd/%d?size=256KiB", fd);
        penstock_store_close(penstock_store_open(url, NULL));
        require(ftruncate(fd, SIZE) == 0 && pread(fd, sound, SIZE, 0) == SIZE);
        ((struct superblock *)(void *)sound)->hash_key = (struct hash_key){1, 2};
        put(fd, sound);
        use(url, 400);
        require(ftruncate(fd, SIZE) == 0 && pread(fd, sound, SIZE, 0) == SIZE);
    }
    memcpy(bytes, sound, SIZE);
    for (size_t at = 0; at + PATCH_BYTES <= size; at += PATCH_BYTES)
        memcpy(bytes + load_bytes(data + at, 3) % (SIZE / 4) * 4, data + at + 3, 4);
    if (size % 2)
        ((struct superblock *)(void *)bytes)->boot_id[0] = '?';
    /* Format 1 has the file's size where the inode is. */
    if (((struct superblock *)(void *)bytes)->version == 1)
        ((struct superblock *)(void *)bytes)->inode = SIZE;
    put(fd, bytes);
    now_ns = 900 * PENSTOCK_MILLISECOND;
    use(url, 200);
    return 0;
}
