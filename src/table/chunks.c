/*
 * Allocating chunks. A page of chunks belongs to one stripe, so that stripe's lock is all it needs.
 *
 * A whole list of chunks is freed in one step, by putting it on the stripe's list of released ones.
 * Packing later marks those free in their pages, and finds the pages that are empty.
 */
#include "table/slots.h"

enum {
    PACKED_CHUNKS_MAX = 4096, /* bounds the work of one packing */
    SPARSE_FREE_CHUNKS = 8,   /* a page with so many free is worth emptying */
};

static struct chunk *chunk_of(const struct change *change, uint32_t number)
{
    return chunk_at(chunks_of(change->table), number);
}

/* A damaged list may have no end. */
static uint32_t count_from(const struct table *table, uint32_t first, uint32_t last)
{
    struct chunk_area area = chunks_of(table);
    uint32_t count = 1;
    for (; first != last && first && first < area.count && count < area.count; count++)
        first = chunk_at(area, first)->next;
    return count;
}

uint32_t pk_chunks_count(const struct table *table, const struct state *state)
{
    uint32_t first = (uint32_t)state->value;
    return state->chunked ? count_from(table, first, chunk_at(chunks_of(table), first)->previous)
                          : 0;
}

static void count_chunks(const struct table *table, const struct state *owner, int32_t count)
{
    const struct limit_record *limit = limit_of(table, owner);
    enum slot_kind kind = limit->algorithm_id == PENSTOCK_CONCURRENT ? SLOT_LEASES
                          : record_is_of_meter(limit)                ? SLOT_ACCOUNT
                                                                     : SLOT_USAGE;
    count_units(table, owner, kind, count * CHUNK_UNITS);
}

static struct chunk_page *page_to_change(const struct change *change, uint32_t number)
{
    struct chunk_page *page = page_at(change->table, number);
    change_save(change, page, sizeof *page);
    return page;
}

/* Saves all that a stripe knows of its chunks. */
static struct stripe *stripe_to_change(const struct change *change, uint32_t number)
{
    struct stripe *stripe = &change->table->stripes[number];
    change_save(change, &stripe->released_chunks,
                offsetof(struct stripe, false_matches) - offsetof(struct stripe, released_chunks));
    return stripe;
}

void pk_chunks_list_page(const struct change *change, struct stripe *stripe, uint32_t number)
{
    struct chunk_page *page = page_at(change->table, number);
    page->next = stripe->open_chunk_pages;
    if (page->next)
        page_to_change(change, page->next)->previous = number;
    stripe->open_chunk_pages = number;
}

static uint32_t take_from_page(const struct change *change, struct stripe *stripe)
{
    uint32_t number = stripe->open_chunk_pages;
    struct chunk_page *page = page_to_change(change, number);
    uint32_t free = page->free_chunks & ALL_CHUNKS_FREE;
    if (!number || !free)
        return stripe->open_chunk_pages = stripe->free_chunks = 0;
    page->free_chunks = free & (free - 1);
    stripe->free_chunks--;
    if (!page->free_chunks)
        stripe->open_chunk_pages = page->next;
    return number * PAGE_CHUNKS + (uint32_t)__builtin_ctz(free);
}

uint32_t pk_chunk_take(const struct change *change, uint32_t stripe_number,
                       const struct state *owner)
{
    struct stripe *stripe = stripe_to_change(change, stripe_number);
    uint32_t number = stripe->released_chunks;
    if (number)
        stripe->released_chunks = chunk_of(change, number)->next;
    else
        number = take_from_page(change, stripe);
    if (!number)
        return 0;
    struct chunk *chunk = chunk_to_relink(change, number);
    chunk->next = 0;
    chunk->previous = number;
    chunk->used = chunk->begin = chunk->end = 0;
    count_chunks(change->table, owner, 1);
    return number;
}

void pk_chunks_give_back(const struct change *change, uint32_t stripe, const struct state *owner,
                         uint32_t first, uint32_t last)
{
    uint32_t *released = &change->table->stripes[stripe].released_chunks;
    count_chunks(change->table, owner, -(int32_t)count_from(change->table, first, last));
    chunk_to_relink(change, last)->next = *released;
    change_u32(change, released, first);
}

void pk_chunks_release(const struct change *change, uint32_t stripe, const struct state *state)
{
    uint32_t first = (uint32_t)state->value;
    if (state->chunked)
        pk_chunks_give_back(change, stripe, state, first, chunk_of(change, first)->previous);
}

bool pk_chunks_add(struct change *change, uint32_t stripe_number, uint32_t count)
{
    struct change common;
    if (change->table->stripes[stripe_number].free_chunks >= count)
        return true;
    if (!change_begin_common(change, &common))
        return false;
    struct stripe *stripe = stripe_to_change(&common, stripe_number);
    while (stripe->free_chunks < count && pk_pool_prepare(&common, 1)) {
        uint32_t number = pk_page_take(&common);
        struct chunk_page *page = page_at(change->table, number);
        page->free_chunks = ALL_CHUNKS_FREE;
        pk_chunks_list_page(&common, stripe, number);
        stripe->free_chunks += PAGE_CHUNKS - 1;
        stripe->chunk_pages++;
    }
    change_end_common(&common);
    return stripe->free_chunks >= count;
}

static void mark_free(const struct change *common, struct stripe *stripe, uint32_t chunk)
{
    uint32_t number = chunk / PAGE_CHUNKS, bit = UINT32_C(1) << chunk % PAGE_CHUNKS;
    struct chunk_page *page = page_to_change(common, number);
    if (!number || page->free_chunks & bit)
        return;
    if (!page->free_chunks)
        pk_chunks_list_page(common, stripe, number);
    page->free_chunks |= bit;
    stripe->free_chunks++;
    if (page->free_chunks != ALL_CHUNKS_FREE)
        return;
    if (stripe->open_chunk_pages == number) {
        stripe->open_chunk_pages = page->next;
    } else {
        page_to_change(common, page->previous)->next = page->next;
        if (page->next)
            page_to_change(common, page->next)->previous = page->previous;
    }
    stripe->free_chunks -= PAGE_CHUNKS - 1;
    stripe->chunk_pages--;
    pk_page_give_back(common, number);
}

/* Moves a chunk of a sparse page to the page that is being filled. Returns its number. */
static uint32_t pack_chunk(const struct change *common, uint32_t stripe_number, struct state *slot,
                           uint32_t from)
{
    const struct chunk_page *page = page_at(common->table, from / PAGE_CHUNKS);
    if (__builtin_popcount(page->free_chunks) < SPARSE_FREE_CHUNKS ||
        common->table->stripes[stripe_number].open_chunk_pages == from / PAGE_CHUNKS)
        return from;
    struct stripe *stripe = stripe_to_change(common, stripe_number);
    uint32_t to = take_from_page(common, stripe);
    if (to) {
        bool is_last = chunk_of(common, (uint32_t)slot->value)->previous == from;
        struct chunk *moved = chunk_of(common, to);
        *moved = *chunk_of(common, from);
        change_save(common, slot, sizeof *slot);
        if (slot_kind(slot) == SLOT_ACCOUNT)
            account_set_recent_chunk(slot, 0);
        if (slot->value == from)
            slot->value = to;
        else
            chunk_to_relink(common, moved->previous)->next = to;
        chunk_to_relink(common, is_last ? slot->value : moved->next)->previous = to;
        mark_free(common, stripe, from);
    }
    change_commit(common);
    return to ? to : from;
}

void pk_chunks_pack(struct change *change, struct segment segment)
{
    struct stripe *stripe = &change->table->stripes[segment.stripe];
    struct change common;
    uint32_t left = PACKED_CHUNKS_MAX;
    if ((!stripe->released_chunks && stripe->free_chunks < PAGE_CHUNKS) ||
        !change_begin_common(change, &common))
        return;
    for (; stripe->released_chunks && left; left--) {
        uint32_t number = stripe_to_change(&common, segment.stripe)->released_chunks;
        stripe->released_chunks = chunk_of(change, number)->next;
        mark_free(&common, stripe, number);
        change_commit(&common);
    }
    struct slot_walk walk = {change->table, segment, .bucket = NULL};
    for (struct state *slot;
         left && stripe->free_chunks >= PAGE_CHUNKS && (slot = next_slot(&walk));) {
        for (uint32_t number = (uint32_t)slot->value; slot->chunked && left; left--) {
            number = pack_chunk(&common, segment.stripe, slot, number);
            if (number == chunk_of(change, (uint32_t)slot->value)->previous)
                break;
            number = chunk_of(change, number)->next;
        }
    }
    change_end_common(&common);
}
