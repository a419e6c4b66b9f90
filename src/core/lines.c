#include "core/lines.h"

#include <stdlib.h>

#include "core/store.h"

enum {
    CHAINS = 4096
};

static void wake(const struct place *place)
{
    if (place->wake)
        place->wake(place->context);
}

/* The link that points to the key's line, or the NULL one at which it would be added. */
static struct line **link_to(struct lines *lines, uint64_t id)
{
    struct line **link = &lines->chains[id % CHAINS];
    while (*link && (*link)->id != id)
        link = &(*link)->next_in_chain;
    return link;
}

static struct line *find(struct lines *lines, uint64_t id)
{
    return lines->chains ? *link_to(lines, id) : NULL;
}

uint64_t pk_line_id(const penstock_limiter *limiter, uint64_t key_hash)
{
    /* A period is whole milliseconds, so the sum tells every algorithm and period apart. */
    return key_hash + (uint64_t)limiter->limit.period_ns + limiter->limit.algorithm;
}

struct line *pk_lines_ahead(struct lines *lines, uint64_t id, const struct place *place)
{
    struct line *line = find(lines, id);
    return line && line->first->ticket < place->ticket ? line : NULL;
}

uint64_t pk_line_cost_ahead(const struct line *line, const struct place *place)
{
    uint128 cost = line->cost;
    for (const struct place *p = line->last; p && p->ticket >= place->ticket; p = p->before)
        cost -= p->cost;
    return (uint64_t)min_u128(cost, UINT64_MAX);
}

static void insert_by_ticket(struct line *line, struct place *place)
{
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

bool pk_lines_join(struct lines *lines, uint64_t id, struct place *place, uint64_t cost)
{
    if (place->line && place->line->id == id)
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
    *(place->before ? &place->before->after : &line->first) = place->after;
    *(place->after ? &place->after->before : &line->last) = place->before;
    if (!line->first) {
        *link_to(lines, line->id) = line->next_in_chain;
        free(line);
    } else if (!place->before) {
        wake(line->first);
    }
}

static void wake_keys(penstock_store *store, const penstock_check *checks, size_t count)
{
    if (!store->lines.waiters)
        return;
    pthread_mutex_lock(&store->mutex);
    store->lines.changes++;
    for (const penstock_check *check = checks; check < checks + count; check++) {
        uint64_t key_hash = limiter_hash(check->limiter, check->key, check->key_size);
        struct line *line = find(&store->lines, pk_line_id(check->limiter, key_hash));
        if (line)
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
    if (operation == PENSTOCK_REFUND || operation == PENSTOCK_REFUND_TAKE)
        wake_keys(store, checks, count);
    else if (operation ==
             PENSTOCK_RESET) /* The ban that it lifts held up the name's other limits too. */
        pk_lines_wake_all(store);
}

void pk_lines_free(struct lines *lines)
{
    free(lines->chains);
}
