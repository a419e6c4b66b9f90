#include "redis/local/table.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"

enum {
    VICTIMS_SAMPLED = 8,
    VICTIMS_SAMPLED_MAX = 256,
    VICTIM_STRIDE = 1000003, /* a prime, so that a sample has entries of every age */
    GROWTH_SLOTS = 1024,
    SPINS = 100,
    LOCK_WAIT_SECONDS = 1,
};

#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

/* The file is not trusted, so every number is checked, and every walk is bounded. */
static uint32_t slots_used(const struct local_table *table)
{
    return (uint32_t)min_u64(table->header->slots_used, table->reach);
}

static struct local_slot *slot_at(const struct local_table *table, uint32_t number)
{
    return number - 1 < slots_used(table) ? &table->slots[number - 1] : NULL;
}

static uint32_t number_of(const struct local_table *table, const struct local_entry *entry)
{
    return (uint32_t)((const struct local_slot *)entry - table->slots) + 1;
}

static uint32_t *bucket_for(const struct local_table *table, uint64_t key_hash, uint64_t name_hash)
{
    return &table->buckets[((key_hash ^ name_hash) * GOLDEN >> 32) & (table->bucket_count - 1)];
}

static uint32_t checksum_of(const struct local_entry *entry)
{
    uint64_t words[sizeof *entry / sizeof(uint64_t)], sum = 0, weighted = 1;
    memcpy(words, entry, sizeof words);
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        sum += words[i];
        weighted += sum;
    }
    return (uint32_t)(((sum ^ sum >> 32) * GOLDEN + (weighted ^ weighted >> 32)) * GOLDEN >> 32);
}

static bool is_evictable(const struct local_entry *entry)
{
    return entry->type != ENTRY_FREE && entry->type != ENTRY_CALL && !entry->is_lasting;
}

/* ---- Links ---------------------------------------------------------------------------------- */

/* A chain's numbers fall, so that a walk ends whatever the file holds. */
static uint32_t *link_to(const struct local_table *table, const struct local_entry *entry)
{
    uint32_t *link = bucket_for(table, entry->key_hash, entry->name_hash), above = UINT32_MAX;
    for (; *link > number_of(table, entry) && *link < above && slot_at(table, *link);
         link = &slot_at(table, *link)->next)
        above = *link;
    return link;
}

static void add_to_chain(struct local_table *table, struct local_slot *slot)
{
    uint32_t *link = link_to(table, &slot->entry);
    slot->next = *link;
    *link = number_of(table, &slot->entry);
}

static void remove_from_chain(struct local_table *table, struct local_slot *slot)
{
    uint32_t *link = link_to(table, &slot->entry);
    if (*link == number_of(table, &slot->entry))
        *link = slot->next;
}

static void enqueue(struct local_table *table, struct local_slot *slot)
{
    struct local_header *header = table->header;
    struct local_slot *last = header->queued++ ? slot_at(table, header->last_queued) : NULL;
    slot->next_queued = header->last_queued = number_of(table, &slot->entry);
    *(last ? &last->next_queued : &header->first_queued) = header->last_queued;
}

static void add_to_free_slots(struct local_table *table, struct local_slot *slot)
{
    slot->entry = (struct local_entry){0};
    slot->next = table->header->first_free;
    table->header->first_free = number_of(table, &slot->entry);
}

static void note_expiry(struct local_table *table, uint32_t number, uint64_t expiry_ns)
{
    struct local_header *header = table->header;
    uint64_t *hint = &header->expiry_hints[(number - 1) / BLOCK_SLOTS % EXPIRY_HINTS];
    if (expiry_ns < *hint)
        *hint = expiry_ns;
    if (expiry_ns < header->earliest_expiry_ns)
        header->earliest_expiry_ns = expiry_ns;
}

/* Brings all that follows from an entry up to date, but for its chain. */
static void settle(struct local_table *table, struct local_slot *slot)
{
    slot->checksum = checksum_of(&slot->entry);
    table->header->evictable += is_evictable(&slot->entry);
    if (slot->entry.type == ENTRY_FREE)
        return;
    note_expiry(table, number_of(table, &slot->entry), pk_entry_expiry_ns(&slot->entry));
    if (!slot->next_queued && entry_has_work(&slot->entry))
        enqueue(table, slot);
}

void pk_local_rebuild(struct local_table *table)
{
    struct local_header *header = table->header;
    header->slots_used = (uint32_t)min_u64(header->slots_used, header->slot_count);
    for (uint32_t i = 0; i < min_u64(header->undo_count, UNDO_MAX); i++)
        if (slot_at(table, header->undo_numbers[i]))
            *slot_at(table, header->undo_numbers[i]) = header->undo[i];
    header->undo_count = 0;
    header->first_free = header->evictable = header->queued = 0;
    header->earliest_expiry_ns = UINT64_MAX;
    memset(header->expiry_hints, 0xff, sizeof header->expiry_hints);
    if (slots_used(table))
        memset(table->buckets, 0, table->bucket_count * sizeof *table->buckets);
    for (struct local_slot *slot = table->slots; slot < table->slots + slots_used(table); slot++) {
        slot->next_queued = 0;
        if (slot->entry.type == ENTRY_FREE || slot->entry.type >= ENTRY_TYPES ||
            slot->checksum != checksum_of(&slot->entry))
            add_to_free_slots(table, slot);
        else
            add_to_chain(table, slot);
        settle(table, slot);
    }
}

/* ---- The lock ------------------------------------------------------------------------------- */

bool pk_local_lock(struct local_table *table, uint64_t now_ns)
{
    pthread_mutex_t *mutex = &table->header->mutex;
    int result = EBUSY;
    for (int i = 0; i < SPINS && result == EBUSY; i++)
        result = pthread_mutex_trylock(mutex);
    if (result == EBUSY && !table->is_stuck) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += LOCK_WAIT_SECONDS;
        result = pthread_mutex_timedlock(mutex, &until);
    }
    if (result == EOWNERDEAD) {
        pk_local_rebuild(table);
        result = pthread_mutex_consistent(mutex);
    }
    /* After one wait in vain, no call waits until the lock has been had again. */
    table->is_stuck = result;
    table->now_ns = now_ns;
    return !result;
}

void pk_local_commit(struct local_table *table)
{
    struct local_header *header = table->header;
    for (uint32_t i = 0; i < min_u64(header->undo_count, UNDO_MAX); i++)
        if (slot_at(table, header->undo_numbers[i]))
            settle(table, slot_at(table, header->undo_numbers[i]));
    atomic_store_explicit(&header->undo_count, 0, memory_order_release);
}

void pk_local_unlock(struct local_table *table)
{
    pk_local_commit(table);
    pthread_mutex_unlock(&table->header->mutex);
}

/* ---- Finding and changing ------------------------------------------------------------------- */

const struct local_entry *pk_local_next(const struct local_table *table, uint64_t key_hash,
                                        uint64_t name_hash, const struct local_entry *previous)
{
    uint32_t above = previous ? number_of(table, previous) : UINT32_MAX;
    uint32_t number = previous ? ((const struct local_slot *)previous)->next
                               : *bucket_for(table, key_hash, name_hash);
    for (const struct local_slot *slot; number < above && (slot = slot_at(table, number));) {
        if (slot->entry.key_hash == key_hash && slot->entry.name_hash == name_hash)
            return &slot->entry;
        above = number;
        number = slot->next;
    }
    return NULL;
}

const struct local_entry *pk_local_find(const struct local_table *table, struct entry_id id)
{
    const struct local_entry *entry = NULL;
    while ((entry = pk_local_next(table, id.key_hash, id.name_hash, entry)) &&
           (entry->type != id.type || entry->detail != id.detail ||
            entry->on_callers_clock != id.on_callers_clock))
        continue;
    return entry;
}

const struct local_entry *pk_local_at(const struct local_table *table, uint32_t number)
{
    return (const struct local_entry *)slot_at(table, number);
}

static bool is_edited(const struct local_table *table, uint32_t number)
{
    for (uint32_t i = 0; i < min_u64(table->header->undo_count, UNDO_MAX); i++)
        if (table->header->undo_numbers[i] == number)
            return true;
    return false;
}

/* An entry that is being edited is not counted among the evictable ones. */
struct local_entry *pk_local_edit(struct local_table *table, const struct local_entry *entry)
{
    struct local_header *header = table->header;
    if (!entry)
        return NULL;
    uint32_t number = number_of(table, entry);
    struct local_slot *slot = &table->slots[number - 1];
    if (is_edited(table, number))
        return &slot->entry;
    if (header->undo_count >= UNDO_MAX)
        pk_local_commit(table);
    uint32_t count = atomic_load_explicit(&header->undo_count, memory_order_relaxed) % UNDO_MAX;
    header->undo[count] = *slot;
    header->undo_numbers[count] = number;
    atomic_store_explicit(&header->undo_count, count + 1, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    header->evictable -= is_evictable(entry);
    return &slot->entry;
}

static void release(struct local_table *table, struct local_slot *slot)
{
    remove_from_chain(table, slot);
    add_to_free_slots(table, slot);
}

void pk_local_remove(struct local_table *table, const struct local_entry *entry)
{
    if (entry && entry->type != ENTRY_FREE)
        release(table, (struct local_slot *)pk_local_edit(table, entry));
}

struct local_entry *pk_local_dequeue(struct local_table *table)
{
    struct local_header *header = table->header;
    struct local_slot *slot = header->queued ? slot_at(table, header->first_queued) : NULL;
    header->queued = slot ? header->queued - 1 : 0;
    if (!slot)
        return NULL;
    header->first_queued = slot->next_queued;
    slot->next_queued = 0;
    return slot->entry.type == ENTRY_FREE ? NULL : pk_local_edit(table, &slot->entry);
}

/* ---- Room ----------------------------------------------------------------------------------- */

int pk_local_allocate(const struct local_table *table, size_t from, size_t size)
{
    struct stat status;
    struct rlimit limit;
    if (fstat(table->fd, &status) != 0 || status.st_ino != table->inode)
        return EBADF;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return EFBIG;
    return posix_fallocate(table->fd, (off_t)from, (off_t)(size - from));
}

static void grow(struct local_table *table)
{
    uint32_t count = table->header->slot_count;
    if (count >= table->reach || clock_ns() < table->grow_after_ns)
        return;
    int cause = pk_local_allocate(table, local_file_size(table->bucket_count, count),
                                  local_file_size(table->bucket_count, count + GROWTH_SLOTS));
    if (!cause) {
        table->header->slot_count = count + GROWTH_SLOTS;
        return;
    }
    table->grow_after_ns = clock_ns() + PENSTOCK_SECOND;
    pk_fail(
        &table->growth_problem, PENSTOCK_FULL,
        "the local table %s cannot grow: %s. It forgets keys that an outage of Redis would need",
        *table->path ? pk_quote(table->path).text : "in memory", pk_errno_text(cause));
}

/* Frees the expired entries that one hint stands for. A kill halfway leaves a wrong checksum. */
static void reclaim_blocks(struct local_table *table, uint32_t hint)
{
    table->header->expiry_hints[hint] = UINT64_MAX;
    for (uint64_t first = (uint64_t)hint * BLOCK_SLOTS; first < slots_used(table);
         first += (uint64_t)EXPIRY_HINTS * BLOCK_SLOTS) {
        for (uint32_t i = (uint32_t)first; i < min_u64(first + BLOCK_SLOTS, slots_used(table));
             i++) {
            struct local_slot *slot = &table->slots[i];
            if (slot->entry.type == ENTRY_FREE)
                continue;
            uint64_t expiry_ns = pk_entry_expiry_ns(&slot->entry);
            if (expiry_ns >= table->now_ns) {
                note_expiry(table, i + 1, expiry_ns);
            } else if (!is_edited(table, i + 1)) {
                table->header->evictable -= is_evictable(&slot->entry);
                release(table, slot);
            }
        }
    }
}

/* Returns true once it has freed a slot, and false if nothing has expired. */
static bool reclaim(struct local_table *table)
{
    struct local_header *header = table->header;
    uint32_t hints = (uint32_t)min_u64(slots_used(table) / BLOCK_SLOTS + 1, EXPIRY_HINTS);
    uint32_t first_free = header->first_free;
    uint64_t earliest_ns = UINT64_MAX;
    if (header->earliest_expiry_ns >= table->now_ns)
        return false;
    for (uint32_t i = 0; i < hints; i++) {
        uint32_t hint = header->next_hint = (header->next_hint + 1) % hints;
        if (header->expiry_hints[hint] < table->now_ns)
            reclaim_blocks(table, hint);
        if (header->first_free != first_free)
            return true;
        earliest_ns = min_u64(earliest_ns, header->expiry_hints[hint]);
    }
    header->earliest_expiry_ns = earliest_ns;
    return false;
}

/* The entry with the lowest rank is evicted. What Redis can tell again ranks below what it has not
 * been told, and what outlasts an outage ranks above both. */
static uint32_t rank_of(const struct local_entry *entry)
{
    bool lasts = entry->type != ENTRY_USAGE || pk_entry_is_of_quota(entry);
    return entry_is_ahead(entry) + 2U * entry->was_refused + 2U * lasts +
           2U * (entry->type == ENTRY_BAN && entry->ban.until_ns);
}

/* It looks further if a sample has nothing that ranks as low as the last victim. */
static void evict(struct local_table *table)
{
    struct local_header *header = table->header;
    const struct local_entry *victim = NULL;
    for (unsigned i = 0; slots_used(table) && i < VICTIMS_SAMPLED_MAX &&
                         (i < VICTIMS_SAMPLED || !victim || rank_of(victim) > header->victim_rank);
         i++) {
        header->next_victim = (header->next_victim + VICTIM_STRIDE) % slots_used(table);
        const struct local_entry *entry = &table->slots[header->next_victim].entry;
        if (is_evictable(entry) && !is_edited(table, header->next_victim + 1) &&
            (!victim || rank_of(entry) < rank_of(victim) ||
             (rank_of(entry) == rank_of(victim) && entry->seen_ns < victim->seen_ns)))
            victim = entry;
    }
    if (!victim)
        return;
    header->victim_rank = rank_of(victim);
    table->evictions++;
    table->losses += entry_is_ahead(victim);
    pk_local_remove(table, victim);
}

static struct local_slot *take_slot(struct local_table *table, bool counts)
{
    struct local_header *header = table->header;
    bool is_full = counts && header->evictable >= table->capacity;
    if ((is_full || !header->first_free) && !reclaim(table) && is_full)
        evict(table);
    if (!header->first_free && header->slots_used >= header->slot_count)
        grow(table);
    if (!header->first_free && header->slots_used < min_u64(header->slot_count, table->reach))
        add_to_free_slots(table, &table->slots[header->slots_used++]);
    if (!header->first_free)
        evict(table);
    struct local_slot *slot = slot_at(table, header->first_free);
    slot = slot && slot->entry.type == ENTRY_FREE ? slot : NULL;
    header->first_free = slot ? slot->next : 0;
    return slot;
}

struct local_entry *pk_local_obtain(struct local_table *table, struct entry_id id, bool is_lasting)
{
    struct local_entry *entry = pk_local_edit(table, pk_local_find(table, id));
    if (!entry) {
        struct local_slot *slot = take_slot(table, !is_lasting && id.type != ENTRY_CALL);
        table->losses += !slot;
        if (!slot)
            return NULL;
        entry = pk_local_edit(table, &slot->entry);
        entry->key_hash = id.key_hash;
        entry->name_hash = id.name_hash;
        entry->detail = id.detail;
        entry->type = id.type;
        entry->on_callers_clock = id.on_callers_clock;
        add_to_chain(table, slot);
    }
    entry->is_lasting |= is_lasting;
    return entry;
}
