/*
 * A file that was not closed may be a copy that was taken while it changed, or what a power cut has
 * left. Each of its pages is then as it was at some moment, but not all at the same moment.
 */
#include "table/store/import.h"

/* ---- One key -------------------------------------------------------------------------------- */

struct stored_key pk_stored_key(const struct table *table, const struct state *slot)
{
    struct chunk_area chunks = chunks_of(table);
    return (struct stored_key){slot_tag(slot),
                               slot_kind(slot),
                               *slot,
                               limit_of(table, slot),
                               name_at(table, name_of(table, slot)),
                               chunks.base,
                               1,
                               chunks.count};
}

bool pk_stored_key_is_valid(const struct stored_key *key)
{
    const struct limit_record *limit = key->limit;
    if (!key->name->hash || !limit->period_ns || limit->period_ns > CENTURY_NS ||
        limit->count > USAGE_MAX || limit->capacity > USAGE_MAX ||
        !pk_algorithm_traits(limit->algorithm_id))
        return false;
    bool is_cap = limit->algorithm_id == PENSTOCK_CONCURRENT;
    bool may_have_chunks =
        limit->algorithm_id == SLIDING_LOG || limit->algorithm_id == SLIDING_COUNTER;
    switch (key->kind) {
    case SLOT_USAGE:
        return !is_cap && limit->count && (may_have_chunks || !key->state.chunked);
    case SLOT_BAN:
    case SLOT_PAST_BANS:
        return !key->state.chunked;
    case SLOT_LEASES:
        return is_cap;
    case SLOT_ACCOUNT:
        return record_is_of_meter(limit);
    case SLOT_EMPTY:
    case SLOT_KINDS:
        break;
    }
    return false;
}

bool pk_stored_account(const struct stored_key *key, struct account *account)
{
    struct chunk_area chunks = {(struct chunk *)key->chunk_0, key->chunk_count};
    return key->chunk_step == 1 && pk_account_read(account, chunks, key->tag, &key->state);
}

bool pk_stored_key_has_its_chunks(const struct stored_key *key)
{
    bool is_log = key->limit->algorithm_id == SLIDING_LOG, are_leases = key->kind == SLOT_LEASES;
    const struct chunk *first = stored_chunk(key, key->state.value), *chunk = first;
    uint64_t used = 0, expiry_ns = 0, number = key->state.value;
    struct account account;
    if (key->kind == SLOT_ACCOUNT)
        return pk_stored_account(key, &account) && account.is_whole;
    if (first && !is_log && !are_leases)
        return first->previous == number && first->end == 0;
    /* Each chunk names the one before it, so the list cannot run in a circle but through its first.
     */
    while (chunk && chunk->begin < chunk->end && chunk->end <= CHUNK_ENTRIES &&
           !(are_leases && chunk->begin)) {
        for (unsigned i = chunk->begin; i < chunk->end; i++) {
            if (chunk->entries[i].expiry_ns < expiry_ns + is_log) /* Leases may expire together. */
                return false;
            expiry_ns = chunk->entries[i].expiry_ns;
            used += is_log ? chunk->entries[i].cost : 1;
        }
        if (number == first->previous)
            return used == first->used && expiry_ns == key->state.until_ns;
        const struct chunk *next = stored_chunk(key, chunk->next);
        bool follows = next && next != first && next->previous == number;
        number = chunk->next;
        chunk = follows ? next : NULL;
    }
    return false;
}

/* ---- The table ------------------------------------------------------------------------------ */

struct page_use {
    bool is_claimed;
    uint8_t stripe;  /* of a page of chunks */
    uint32_t chunks; /* a bit for each that is in use */
};

struct survey {
    struct table *table;
    struct page_use *pages;
};

static bool claim_page(const struct survey *survey, uint32_t number)
{
    if (number >= survey->table->page_count || survey->pages[number].is_claimed)
        return false;
    return survey->pages[number].is_claimed = true;
}

/* The first `needed` of the numbers must be there. Later ones may be 0. */
static bool claim_listed(const struct survey *survey, const _Atomic uint32_t *numbers, size_t count,
                         uint64_t needed)
{
    for (size_t i = 0; i < count; i++)
        if ((numbers[i] || i < needed) && !claim_page(survey, numbers[i]))
            return false;
    return needed <= count;
}

static bool claim_chunks(const struct survey *survey, uint32_t stripe, const struct stored_key *key)
{
    if (!pk_stored_key_has_its_chunks(key))
        return false;
    uint32_t number = (uint32_t)key->state.value, last = stored_chunk(key, number)->previous;
    for (;; number = stored_chunk(key, number)->next) {
        struct page_use *page = &survey->pages[number / PAGE_CHUNKS];
        uint32_t bit = UINT32_C(1) << number % PAGE_CHUNKS;
        if (bit == 1 || page->chunks & bit ||
            (page->chunks ? page->stripe != stripe : !claim_page(survey, number / PAGE_CHUNKS)))
            return false;
        page->stripe = (uint8_t)stripe;
        page->chunks |= bit;
        if (number == last)
            return true;
    }
}

static bool is_segment_sound(const struct survey *survey, struct segment segment)
{
    const struct table *table = survey->table;
    uint32_t count = segment_count(table, segment.stripe),
             balance = pk_segment_depth(segment.index, count);
    for (uint32_t i = 0; i < bucket_count(segment); i++) {
        const struct bucket *bucket = bucket_at(table, segment, i);
        if (!bucket_is_marked(bucket) ||
            (i % PAGE_BUCKETS == 0 && !claim_page(survey, *page_number_for(segment, i))))
            return false;
        balance += bucket->balance;
    }
    struct slot_walk walk = {table, segment, .bucket = NULL};
    for (const struct state *slot; (slot = next_slot(&walk));) {
        struct stored_key key = pk_stored_key(table, slot);
        if (table_find(table, key.tag) != slot || slot->limit >= limit_count(table) ||
            key.limit->name >= name_count(table) || !pk_stored_key_is_valid(&key) ||
            (slot->chunked && !claim_chunks(survey, segment.stripe, &key)))
            return false;
    }
    return balance == segment.page->balance[segment.column];
}

static bool is_table_sound(const struct survey *survey)
{
    const struct table *table = survey->table;
    const struct table_header *header = table->header;
    bool ok = claim_page(survey, 0) &&
              claim_listed(survey, header->name_pages, COUNT_OF(header->name_pages),
                           div_up(header->name_count, PAGE_RECORDS)) &&
              claim_listed(survey, header->limit_pages, COUNT_OF(header->limit_pages),
                           div_up(header->limit_count, PAGE_RECORDS)) &&
              claim_listed(survey, header->segment_pages, COUNT_OF(header->segment_pages),
                           div_up(table->stripe_count, PAGE_SEGMENTS));
    for (uint32_t stripe = 0; ok && stripe < table->stripe_count; stripe++) {
        ok = segment_count(table, stripe) <= SEGMENTS_MAX / table->stripe_count &&
             header->segment_pages[stripe / PAGE_SEGMENTS] == 1 + stripe / PAGE_SEGMENTS;
        for (uint32_t index = 0; ok && index < segment_count(table, stripe); index++)
            ok = is_segment_sound(survey, segment_at(table, stripe, index));
    }
    return ok;
}

static void recount_stripe(struct table *table, uint32_t number)
{
    struct stripe *stripe = &table->stripes[number];
    stripe->slots_used = stripe->released_chunks = stripe->open_chunk_pages = stripe->free_chunks =
        stripe->chunk_pages = 0;
    for (uint32_t index = 0; index < segment_count(table, number); index++) {
        struct slot_walk walk = {table, segment_at(table, number, index), .bucket = NULL};
        uint32_t count = 0;
        for (struct state *slot; (slot = next_slot(&walk)); count++) {
            count_units(table, slot, slot_kind(slot),
                        1 + CHUNK_UNITS * (int32_t)pk_chunks_count(table, slot));
            if (slot_kind(slot) == SLOT_BAN)
                note_ban(table, slot_tag(slot), slot->until_ns);
            if (slot_kind(slot) == SLOT_ACCOUNT && (uint32_t)slot->until_ns)
                account_set_recent_chunk(slot, 0);
        }
        stripe->slots_used += *slots_used(walk.segment) = count;
    }
}

static void list_chunk_page(struct table *table, uint32_t number, struct page_use use)
{
    struct stripe *stripe = &table->stripes[use.stripe];
    struct chunk_page *page = page_at(table, number);
    page->free_chunks = ALL_CHUNKS_FREE & ~use.chunks;
    stripe->chunk_pages++;
    stripe->free_chunks += (uint32_t)__builtin_popcount(page->free_chunks);
    if (page->free_chunks)
        pk_chunks_list_page(&(struct change){.table = table}, stripe, number);
}

static void recount(const struct survey *survey)
{
    struct table *table = survey->table;
    struct table_header *header = table->header;
    header->page_count = table->page_count;
    header->protected_units = header->ban_units = header->lease_units = header->account_units = 0;
    for (uint32_t name = 0; name < name_count(table); name++)
        *space_of(table, name) = (struct name_space){0};
    for (uint32_t stripe = 0; stripe < table->stripe_count; stripe++)
        recount_stripe(table, stripe);
    header->pool = (struct pool){table->page_count, 0, table->page_count};
    for (uint32_t number = table->page_count; number-- > 0;) {
        if (survey->pages[number].chunks) {
            list_chunk_page(table, number, survey->pages[number]);
        } else if (!survey->pages[number].is_claimed) {
            page_unmark(page_at(table, number));
            pk_page_give_back(&(struct change){.table = table}, number);
        }
    }
}

bool pk_table_segments_fit(const struct table *table)
{
    uint32_t count = 0;
    for (uint32_t stripe = 0; stripe < table->stripe_count; stripe++)
        count += segment_count(table, stripe);
    return count <= table->page_count;
}

bool pk_table_verify(struct table *table, bool *is_sound)
{
    struct survey survey = {table, calloc(table->page_count, sizeof *survey.pages)};
    if (!survey.pages)
        return false;
    *is_sound = is_table_sound(&survey);
    if (*is_sound)
        recount(&survey);
    free(survey.pages);
    return true;
}
