#include "core/wait_queue.h"

#include <stdlib.h>

#include "core/store.h"
#include "limit/rate.h"

enum {
    CHAINS = 4096
};

static void wake(const struct queue_entry *entry)
{
    if (entry->wake)
        entry->wake(entry->context);
}

static bool is_same(struct wait_queue_id a, struct wait_queue_id b)
{
    return a.key_hash == b.key_hash && a.period_ns == b.period_ns && a.algorithm == b.algorithm;
}

/* The link that points to the queue, or the NULL link at which the queue would be added. */
static struct wait_queue **link_to(struct wait_queues *queues, struct wait_queue_id id)
{
    struct wait_queue **link = &queues->chains[id.key_hash % CHAINS];
    while (*link && !is_same((*link)->id, id))
        link = &(*link)->next_in_chain;
    return link;
}

static struct wait_queue *find(struct wait_queues *queues, struct wait_queue_id id)
{
    return queues->chains ? *link_to(queues, id) : NULL;
}

struct wait_queue_id pk_wait_queue_id(const penstock_limiter *limiter, uint64_t key_hash)
{
    return (struct wait_queue_id){key_hash, stored_period_ns(&limiter->limit),
                                  limiter->limit.algorithm};
}

struct wait_queue *pk_wait_queue_ahead(struct wait_queues *queues, struct wait_queue_id id,
                                       const struct queue_entry *entry)
{
    struct wait_queue *queue = find(queues, id);
    return queue && queue->first->sequence < entry->sequence ? queue : NULL;
}

static uint64_t count_cost_ahead(const struct wait_queue *queue, const struct queue_entry *entry)
{
    uint128 cost = queue->cost;
    for (const struct queue_entry *p = queue->last; p && p->sequence >= entry->sequence;
         p = p->before)
        cost -= p->cost;
    return (uint64_t)min_u128(cost, UINT64_MAX);
}

/* This uses the sums that were saved when the entry joined. Walking the queue for each waiter that
 * is woken would take quadratic time. */
uint64_t pk_wait_queue_cost_ahead(const struct wait_queue *queue, const struct queue_entry *entry)
{
    if (entry->queue != queue || !entry->after || queue->cost_departed == UINT64_MAX)
        return count_cost_ahead(queue, entry);
    return sub_floored(entry->cost_ahead, queue->cost_departed - entry->cost_departed);
}

static void insert_in_order(struct wait_queue *queue, struct queue_entry *entry)
{
    entry->cost_ahead = count_cost_ahead(queue, entry);
    entry->cost_departed = queue->cost_departed;
    entry->after = NULL;
    entry->before = queue->last;
    while (entry->before && entry->before->sequence > entry->sequence) {
        entry->after = entry->before;
        entry->before = entry->before->before;
    }
    *(entry->before ? &entry->before->after : &queue->first) = entry;
    *(entry->after ? &entry->after->before : &queue->last) = entry;
    entry->queue = queue;
    queue->cost += entry->cost;
}

bool pk_wait_queue_join(struct wait_queues *queues, struct wait_queue_id id,
                        struct queue_entry *entry, uint64_t cost)
{
    if (entry->queue && is_same(entry->queue->id, id))
        return true;
    pk_wait_queue_leave(queues, entry);
    if (!queues->chains)
        queues->chains = calloc(CHAINS, sizeof(struct wait_queue *));
    if (!queues->chains)
        return false;
    struct wait_queue **link = link_to(queues, id);
    if (!*link)
        *link = calloc(1, sizeof **link);
    if (!*link)
        return false;
    (*link)->id = id;
    entry->cost = cost;
    insert_in_order(*link, entry);
    return true;
}

void pk_wait_queue_leave(struct wait_queues *queues, struct queue_entry *entry)
{
    struct wait_queue *queue = entry->queue;
    if (!queue)
        return;
    entry->queue = NULL;
    queue->cost -= entry->cost;
    queue->cost_departed = add_capped(queue->cost_departed, entry->after ? entry->cost : 0);
    *(entry->before ? &entry->before->after : &queue->first) = entry->after;
    *(entry->after ? &entry->after->before : &queue->last) = entry->before;
    if (!queue->first) {
        *link_to(queues, queue->id) = queue->next_in_chain;
        free(queue);
    } else if (!entry->before) {
        wake(queue->first);
    }
}

/* Wakes the first waiter on each key under every limit of its name, since they share its ban. */
void pk_wait_queues_wake_keys(penstock_store *store, const penstock_check *checks, size_t count)
{
    if (!store->queues.waiters)
        return;
    pthread_mutex_lock(&store->mutex);
    store->queues.wake_count++;
    for (const penstock_check *check = checks; check < checks + count; check++) {
        uint64_t key_hash = limiter_hash(check->limiter, check->key, check->key_size);
        for (struct wait_queue *queue =
                 store->queues.chains ? store->queues.chains[key_hash % CHAINS] : NULL;
             queue; queue = queue->next_in_chain)
            if (queue->id.key_hash == key_hash)
                wake(queue->first);
    }
    pthread_mutex_unlock(&store->mutex);
}

void pk_wait_queues_wake_all(penstock_store *store)
{
    if (!store->queues.waiters)
        return;
    pthread_mutex_lock(&store->mutex);
    store->queues.wake_count++;
    for (size_t i = 0; store->queues.chains && i < CHAINS; i++)
        for (struct wait_queue *queue = store->queues.chains[i]; queue;
             queue = queue->next_in_chain)
            for (struct queue_entry *entry = queue->first; entry; entry = entry->after)
                wake(entry);
    pthread_mutex_unlock(&store->mutex);
}

void pk_wait_queues_free(struct wait_queues *queues)
{
    free(queues->chains);
}
