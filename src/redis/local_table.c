/*
 * A hash table with chains, so that any key can have any record, and no key is evicted until all
 * the records are in use.
 *
 * A heap finds the record that expires first. A record's time in the heap may be earlier than its
 * expiry: a decision only stores the new expiry, and the heap catches up at the next sync, or when
 * the record comes to the top.
 */
#include "redis/local_table.h"

#include <stdlib.h>
#include <sys/queue.h>

enum {
    EVICTION_CANDIDATES = 8
};

struct record {
    struct local_entry entry;
    struct record *next_in_chain;
    STAILQ_ENTRY(record) among_queued;
    uint64_t expires_ns;
    uint32_t heap_index;
    bool is_queued;
};

struct heap_item {
    uint64_t not_before_ns;
    struct record *record;
};

struct local_table {
    uint32_t capacity, used;
    uint32_t next_candidate;
    struct record **chains; /* `capacity` of them */
    struct heap_item *heap; /* `used` of them */
    STAILQ_HEAD(, record) queue;
    size_t queued;
    struct record records[]; /* followed by the heap and the chains */
};

struct local_table *pk_local_table_new(uint32_t capacity)
{
    size_t key_bytes = sizeof(struct record) + sizeof(struct heap_item) + sizeof(struct record *);
    struct local_table *table = calloc(1, sizeof *table + capacity * key_bytes);
    if (!table)
        return NULL;
    table->capacity = capacity;
    table->heap = (void *)(table->records + capacity);
    table->chains = (void *)(table->heap + capacity);
    STAILQ_INIT(&table->queue);
    return table;
}

static struct record *record_of(struct local_entry *entry)
{
    return (struct record *)entry;
}

static void heap_put(struct local_table *table, uint32_t index, struct heap_item item)
{
    table->heap[index] = item;
    item.record->heap_index = index;
}

/* Moves a record to the place in the heap that its expiry calls for. */
static void heap_update(struct local_table *table, struct record *record)
{
    const struct heap_item *heap = table->heap;
    uint32_t at = record->heap_index;
    for (; at && heap[(at - 1) / 2].not_before_ns > record->expires_ns; at = (at - 1) / 2)
        heap_put(table, at, heap[(at - 1) / 2]);
    for (uint32_t child; (child = 2 * at + 1) < table->used; at = child) {
        if (child + 1 < table->used && heap[child + 1].not_before_ns < heap[child].not_before_ns)
            child++;
        if (heap[child].not_before_ns >= record->expires_ns)
            break;
        heap_put(table, at, heap[child]);
    }
    heap_put(table, at, (struct heap_item){record->expires_ns, record});
}

void pk_local_table_set_expiry(struct local_table *table, struct local_entry *entry,
                               uint64_t expires_ns)
{
    struct record *record = record_of(entry);
    bool is_sooner = expires_ns < record->expires_ns;
    record->expires_ns = expires_ns;
    if (is_sooner)
        heap_update(table, record);
}

/* The link that points to the record with this id, or the NULL one that ends its chain. */
static struct record **link_to(struct local_table *table, uint64_t id)
{
    uint64_t mixed = id * UINT64_C(0x9e3779b97f4a7c15);
    struct record **link = &table->chains[(mixed >> 32) * table->capacity >> 32];
    while (*link && (*link)->entry.id != id)
        link = &(*link)->next_in_chain;
    return link;
}

struct local_entry *pk_local_table_find(struct local_table *table, uint64_t id)
{
    struct record *record = *link_to(table, id);
    return record ? &record->entry : NULL;
}

static void unchain(struct local_table *table, struct record *record)
{
    struct record **link = link_to(table, record->entry.id);
    if (*link == record)
        *link = record->next_in_chain;
}

void pk_local_table_remove(struct local_table *table, struct local_entry *entry)
{
    unchain(table, record_of(entry));
    *entry = (struct local_entry){0};
    pk_local_table_set_expiry(table, entry, 0);
}

void pk_local_table_remove_name(struct local_table *table, uint64_t name_hash)
{
    for (struct record *record = table->records; record < table->records + table->used; record++)
        if (record->entry.id && record->entry.name_hash == name_hash)
            pk_local_table_remove(table, &record->entry);
}

static struct record *find_expired(struct local_table *table, uint64_t now_ns)
{
    while (table->heap->not_before_ns < now_ns) {
        if (table->heap->record->expires_ns < now_ns)
            return table->heap->record;
        heap_update(table, table->heap->record);
    }
    return NULL;
}

/* What is lost with an entry: least, knowledge that the next sync brings back; more, use that Redis
 * has not heard of; most, a refusal. Among equals, the one that was touched longest ago goes. */
static uint128 worth(const struct local_entry *entry, uint64_t now_ns)
{
    bool is_unsent = entry->unsent || entry->unsent_before;
    bool refuses = entry->was_refused && entry->touched_ns + entry->rate.period_ns > now_ns;
    unsigned rank = (entry->touched_ns == now_ns) * 4U + refuses * 2U + is_unsent;
    return (uint128)rank << 64 | entry->touched_ns;
}

static struct record *choose_victim(struct local_table *table, uint64_t now_ns)
{
    struct record *victim = NULL;
    for (unsigned seen = 0; seen < EVICTION_CANDIDATES ||
                            (victim->entry.touched_ns == now_ns && seen <= PENSTOCK_GROUP_MAX);
         seen++) {
        struct record *candidate = &table->records[table->next_candidate];
        table->next_candidate = (table->next_candidate + 1) % table->capacity;
        if (!victim || worth(&candidate->entry, now_ns) < worth(&victim->entry, now_ns))
            victim = candidate;
    }
    return victim;
}

struct local_entry *pk_local_table_add(struct local_table *table, uint64_t id, uint64_t now_ns,
                                       bool *evicted)
{
    struct record *record;
    *evicted = false;
    if (table->used < table->capacity) {
        record = &table->records[table->used];
        record->heap_index = table->used++;
    } else {
        record = find_expired(table, now_ns);
        *evicted = !record;
        record = record ? record : choose_victim(table, now_ns);
        unchain(table, record);
    }
    record->entry = (struct local_entry){.id = id, .touched_ns = now_ns};
    record->next_in_chain = NULL;
    *link_to(table, id) = record;
    record->expires_ns = now_ns;
    heap_update(table, record);
    return &record->entry;
}

void pk_local_table_enqueue(struct local_table *table, struct local_entry *entry)
{
    struct record *record = record_of(entry);
    if (record->is_queued)
        return;
    record->is_queued = true;
    STAILQ_INSERT_TAIL(&table->queue, record, among_queued);
    table->queued++;
}

size_t pk_local_table_queued(const struct local_table *table)
{
    return table->queued;
}

struct local_entry *pk_local_table_first_queued(struct local_table *table)
{
    return table->queued ? &STAILQ_FIRST(&table->queue)->entry : NULL;
}

void pk_local_table_dequeue(struct local_table *table)
{
    struct record *record = STAILQ_FIRST(&table->queue);
    STAILQ_REMOVE_HEAD(&table->queue, among_queued);
    table->queued--;
    record->is_queued = false;
    heap_update(table, record);
}
