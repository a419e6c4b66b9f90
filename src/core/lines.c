#include "core/lines.h"

#include <stdlib.h>

#include "core/operation.h"
#include "core/store.h"

enum {
    CHAINS = 4096
};

static void wake(const struct place *place)
{
    if (place->wake)
        place->wake(place->context);
}

static bool is_same(struct line_id a, struct line_id b)
{
    return a.key_hash == b.key_hash && a.period_ns == b.period_ns && a.algorithm == b.algorithm;
}

/* The link that points to the key's line, or the NULL one at which it would be added. */
static struct line **link_to(struct lines *lines, struct line_id id)
{
    struct line **link = &lines->chains[id.key_hash % CHAINS];
    while (*link && !is_same((*link)->id, id))
        link = &(*link)->next_in_chain;
    return link;
}

static struct line *find(struct lines *lines, struct line_id id)
{
    return lines->chains ? *link_to(lines, id) : NULL;
}

struct line_id pk_line_id(const penstock_limiter *limiter, uint64_t key_hash)
{
    return (struct line_id){key_hash, limiter->limit.period_ns, limiter->limit.algorithm};
}

struct line *pk_lines_ahead(struct lines *lines, struct line_id id, const struct place *place)
{
    struct line *line = find(lines, id);
    return line && line->first->ticket < place->ticket ? line : NULL;
}

static uint64_t count_cost_ahead(const struct line *line, const struct place *place)
{
    uint128 cost = line->cost;
    for (const struct place *p = line->last; p && p->ticket >= place->ticket; p = p->before)
        cost -= p->cost;
    return (uint64_t)min_u128(cost, UINT64_MAX);
}

/* Counting again for each waiter that is woken would take time in the square of their number. */
uint64_t pk_line_cost_ahead(const struct line *line, const struct place *place)
{
    if (place->line != line || !place->after || line->cost_left == UINT64_MAX)
        return count_cost_ahead(line, place);
    return sub_floored(place->cost_ahead, line->cost_left - place->cost_left);
}

static void insert_by_ticket(struct line *line, struct place *place)
{
    place->cost_ahead = count_cost_ahead(line, place);
    place->cost_left = line->cost_left;
    place->after = NULL;
    place->before = line->last;
    while (place->before && place->before->ticket > place->ticket) {
        place->after = place->before;
        place->before = place->before->before;
    }
    *(place->before ? &place->before->after : &line->first) = place;
    *(place->after ? &place->after->before : &line->last) = place;
    place->line = line;
    line->cost += place->cost;
}

bool pk_lines_join(struct lines *lines, struct line_id id, struct place *place, uint64_t cost)
{
    if (place->line && is_same(place->line->id, id))
        return true;
    pk_lines_leave(lines, place);
    if (!lines->chains)
        lines->chains = calloc(CHAINS, sizeof(struct line *));
    if (!lines->chains)
        return false;
    struct line **link = link_to(lines, id);
    if (!*link)
        *link = calloc(1, sizeof **link);
    if (!*link)
        return false;
    (*link)->id = id;
    place->cost = cost;
    insert_by_ticket(*link, place);
    return true;
}

void pk_lines_leave(struct lines *lines, struct place *place)
{
    struct line *line = place->line;
    if (!line)
        return;
    place->line = NULL;
    line->cost -= place->cost;
    line->cost_left = add_capped(line->cost_left, place->after ? place->cost : 0);
    *(place->before ? &place->before->after : &line->first) = place->after;
    *(place->after ? &place->after->before : &line->last) = place->before;
    if (!line->first) {
        *link_to(lines, line->id) = line->next_in_chain;
        free(line);
    } else if (!place->before) {
        wake(line->first);
    }
}

/* Wakes the first waiter on each key, under every limit of its name: a ban holds for them all. */
static void wake_keys(penstock_store *store, const penstock_check *checks, size_t count)
{
    if (!store->lines.waiters)
        return;
    pthread_mutex_lock(&store->mutex);
    store->lines.changes++;
    for (const penstock_check *check = checks; check < checks + count; check++) {
        uint64_t key_hash = limiter_hash(check->limiter, check->key, check->key_size);
        for (struct line *line = store->lines.chains ? store->lines.chains[key_hash % CHAINS]
                                                     : NULL;
             line; line = line->next_in_chain)
            if (line->id.key_hash == key_hash)
                wake(line->first);
    }
    pthread_mutex_unlock(&store->mutex);
}

void pk_lines_wake_all(penstock_store *store)
{
    if (!store->lines.waiters)
        return;
    pthread_mutex_lock(&store->mutex);
    store->lines.changes++;
    for (size_t i = 0; store->lines.chains && i < CHAINS; i++)
        for (struct line *line = store->lines.chains[i]; line; line = line->next_in_chain)
            for (struct place *place = line->first; place; place = place->after)
                wake(place);
    pthread_mutex_unlock(&store->mutex);
}

void pk_lines_wake_after(penstock_store *store, penstock_operation operation,
                         const penstock_check *checks, size_t count)
{
    if (operation_gives_back(operation))
        wake_keys(store, checks, count);
}

void pk_lines_free(struct lines *lines)
{
    free(lines->chains);
}
