/*
 * A hash table with chains, so that any key can have any item, and no key is evicted until all
 * the items are in use.
 *
 * A heap finds the item that expires first. An item's time in the heap may be earlier than its
 * expiry: a decision only stores the new expiry, and the heap catches up at the next sync, or when
 * the item comes to the top.
 */
#include "redis/local_first.h"

#include <stdlib.h>
#include <sys/queue.h>

enum {
    EVICTION_CANDIDATES = 8
};

struct item {
    struct local_entry entry;
    struct item *next_in_chain;
    STAILQ_ENTRY(item) queue_link;
    uint64_t expires_ns;
    uint32_t heap_index;
    bool is_queued;
};

struct heap_node {
    uint64_t not_before_ns;
    struct item *item;
};

struct local_table {
    uint32_t capacity, used;
    uint32_t next_candidate;
    struct item **chains;   /* `capacity` of them */
    struct heap_node *heap; /* `used` of them */
    STAILQ_HEAD(, item) queue;
    size_t queued;
    struct item items[]; /* followed by the heap and the chains */
};

struct local_table *pk_local_table_new(uint32_t capacity)
{
    size_t key_bytes = sizeof(struct item) + sizeof(struct heap_node) + sizeof(struct item *);
    struct local_table *table = calloc(1, sizeof *table + capacity * key_bytes);
    if (!table)
        return NULL;
    table->capacity = capacity;
    table->heap = (void *)(table->items + capacity);
    table->chains = (void *)(table->heap + capacity);
    STAILQ_INIT(&table->queue);
    return table;
}

static struct item *item_of(struct local_entry *entry)
{
    return (struct item *)entry;
}

static void heap_put(struct local_table *table, uint32_t index, struct heap_node node)
{
    table->heap[index] = node;
    node.item->heap_index = index;
}

/* Moves an item to the place in the heap that its expiry calls for. */
static void heap_update(struct local_table *table, struct item *item)
{
    const struct heap_node *heap = table->heap;
    uint32_t at = item->heap_index;
    for (; at && heap[(at - 1) / 2].not_before_ns > item->expires_ns; at = (at - 1) / 2)
        heap_put(table, at, heap[(at - 1) / 2]);
    for (uint32_t child; (child = 2 * at + 1) < table->used; at = child) {
        if (child + 1 < table->used && heap[child + 1].not_before_ns < heap[child].not_before_ns)
            child++;
        if (heap[child].not_before_ns >= item->expires_ns)
            break;
        heap_put(table, at, heap[child]);
    }
    heap_put(table, at, (struct heap_node){item->expires_ns, item});
}

void pk_local_table_set_expiry(struct local_table *table, struct local_entry *entry,
                               uint64_t expires_ns)
{
    struct item *item = item_of(entry);
    bool is_sooner = expires_ns < item->expires_ns;
    item->expires_ns = expires_ns;
    if (is_sooner)
        heap_update(table, item);
}

/* The link that points to the item with this id, or the NULL one that ends its chain. */
static struct item **link_to(struct local_table *table, uint64_t id)
{
    uint64_t mixed = id * UINT64_C(0x9e3779b97f4a7c15);
    struct item **link = &table->chains[(mixed >> 32) * table->capacity >> 32];
    while (*link && (*link)->entry.id != id)
        link = &(*link)->next_in_chain;
    return link;
}

struct local_entry *pk_local_table_find(struct local_table *table, uint64_t id)
{
    struct item *item = *link_to(table, id);
    return item ? &item->entry : NULL;
}

static void unchain(struct local_table *table, struct item *item)
{
    struct item **link = link_to(table, item->entry.id);
    if (*link == item)
        *link = item->next_in_chain;
}

void pk_local_table_remove(struct local_table *table, struct local_entry *entry)
{
    unchain(table, item_of(entry));
    *entry = (struct local_entry){0};
    pk_local_table_set_expiry(table, entry, 0);
}

void pk_local_table_remove_name(struct local_table *table, uint64_t name_hash)
{
    for (struct item *item = table->items; item < table->items + table->used; item++)
        if (item->entry.id && item->entry.name_hash == name_hash)
            pk_local_table_remove(table, &item->entry);
}

static struct item *find_expired(struct local_table *table, uint64_t now_ns)
{
    while (table->heap->not_before_ns < now_ns) {
        if (table->heap->item->expires_ns < now_ns)
            return table->heap->item;
        heap_update(table, table->heap->item);
    }
    return NULL;
}

/* The entry with the least value is evicted. From the least to the most valuable: one that the
 * next sync would restore, one with usage that Redis has not been sent, one that is refusing a
 * client, and one of the group being decided. Among equals, the older is worth less. */
static uint128 value_of(const struct local_entry *entry, uint64_t now_ns)
{
    bool is_unsent = local_usage_has_unsent(&entry->usage);
    bool refuses = entry->was_refused && entry->touched_ns + entry->rate.period_ns > now_ns;
    unsigned rank = (entry->touched_ns == now_ns) * 4U + refuses * 2U + is_unsent;
    return (uint128)rank << 64 | entry->touched_ns;
}

static struct item *choose_victim(struct local_table *table, uint64_t now_ns)
{
    struct item *victim = NULL;
    for (unsigned seen = 0; seen < EVICTION_CANDIDATES ||
                            (victim->entry.touched_ns == now_ns && seen <= PENSTOCK_GROUP_MAX);
         seen++) {
        struct item *candidate = &table->items[table->next_candidate];
        table->next_candidate = (table->next_candidate + 1) % table->capacity;
        if (!victim || value_of(&candidate->entry, now_ns) < value_of(&victim->entry, now_ns))
            victim = candidate;
    }
    return victim;
}

struct local_entry *pk_local_table_add(struct local_table *table, uint64_t id, uint64_t now_ns,
                                       bool *evicted)
{
    struct item *item;
    *evicted = false;
    if (table->used < table->capacity) {
        item = &table->items[table->used];
        item->heap_index = table->used++;
    } else {
        item = find_expired(table, now_ns);
        *evicted = !item;
        item = item ? item : choose_victim(table, now_ns);
        unchain(table, item);
    }
    item->entry = (struct local_entry){.id = id, .touched_ns = now_ns};
    item->next_in_chain = NULL;
    *link_to(table, id) = item;
    item->expires_ns = now_ns;
    heap_update(table, item);
    return &item->entry;
}

void pk_local_table_enqueue(struct local_table *table, struct local_entry *entry)
{
    struct item *item = item_of(entry);
    if (item->is_queued)
        return;
    item->is_queued = true;
    STAILQ_INSERT_TAIL(&table->queue, item, queue_link);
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
    struct item *item = STAILQ_FIRST(&table->queue);
    STAILQ_REMOVE_HEAD(&table->queue, queue_link);
    table->queued--;
    item->is_queued = false;
    heap_update(table, item);
}

/* It writes only to the items that change, so that a child of fork() goes on sharing the rest. */
void pk_local_table_forget_unsent(struct local_table *table)
{
    while (table->queued)
        pk_local_table_dequeue(table);
    for (struct item *item = table->items; item < table->items + table->used; item++) {
        struct local_entry *entry = &item->entry;
        if (entry->syncs_in_flight || local_usage_has_unsent(&entry->usage)) {
            entry->syncs_in_flight = 0;
            entry->usage_in_flight = entry->usage.unsent = entry->usage.unsent_previous = 0;
        }
    }
}
