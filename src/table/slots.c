/* Finding, filling and emptying slots, and rebuilding a segment at another size. */
#include "table/slots.h"

enum {
    SEARCH_MAX = 2 + 10 + 50, /* the buckets that up to two moves reach */
    SPLIT_PAGES = 48,
    SPLIT_PERCENT = 80,      /* how full the halves are */
    SPLIT_WAIT_PERCENT = 92, /* a segment that is fuller no longer waits for its turn to split */
};

/* ---- Slots ---------------------------------------------------------------------------------- */

/* `balance` is added to its bucket's. */
FAST void label_slot(const struct change *change, struct state *slot, uint64_t tag,
                     enum slot_kind kind, uint32_t balance)
{
    struct bucket *bucket = bucket_of(slot);
    unsigned index = index_in_bucket(slot), shift = KIND_BITS * index;
    change_save(change, &bucket->tags[index], sizeof tag);
    change_save(change, &bucket->kinds, sizeof bucket->kinds + sizeof bucket->balance);
    bucket->tags[index] = tag;
    bucket->kinds = (bucket->kinds & ~(((1U << KIND_BITS) - 1) << shift)) | (uint32_t)kind << shift;
    bucket->balance += balance;
}

static void count_slot(const struct change *change, struct segment segment,
                       const struct state *slot, int32_t count)
{
    _Atomic uint32_t *in_stripe = &change->table->stripes[segment.stripe].slots_used;
    change_u32(change, slots_used(segment),
               (uint32_t)max_i64((int64_t)*slots_used(segment) + count, 0));
    change_atomic(change, in_stripe, (uint32_t)max_i64((int64_t)relaxed(in_stripe) + count, 0));
    count_units(change->table, slot, slot_kind(slot), count);
}

static void remove_from(const struct change *change, struct segment segment, struct state *slot)
{
    pk_chunks_release(change, segment.stripe, slot);
    count_slot(change, segment, slot, -1);
    label_slot(change, slot, 0, SLOT_EMPTY, 0);
}

void pk_slot_remove(const struct change *change, struct state *slot)
{
    remove_from(change, segment_for(change->table, slot_tag(slot)), slot);
}

void pk_slot_fill(const struct change *change, struct segment segment, struct state *slot,
                  const struct new_slot *new)
{
    /* In a flood a key mostly replaces one like itself, and nothing has to be counted. */
    uint64_t differences = (words_of(slot).value ^ words_of(&new->state).value) >> VALUE_BITS;
    bool is_alike =
        slot_tag(slot) && slot_kind(slot) == new->kind && !(differences & ~(uint64_t)REFUSED_FLAG);
    if (slot_tag(slot) && !is_alike)
        remove_from(change, segment, slot);
    label_slot(change, slot, new->tag, new->kind, 0);
    change_state(change, slot, new->state);
    if (!is_alike)
        count_slot(change, segment, slot, 1);
    change_commit(change);
}

void pk_slot_protect(const struct change *change, struct state *slot)
{
    int32_t units = 1 + CHUNK_UNITS * (int32_t)pk_chunks_count(change->table, slot);
    count_units(change->table, slot, slot_kind(slot), -units);
    change_save(change, slot, sizeof *slot);
    slot->is_protected = true;
    count_units(change->table, slot, slot_kind(slot), units);
}

/* A full bucket in the search, reached from slot `via` of the bucket at `parent`. */
struct step {
    struct bucket *bucket;
    int parent;
    unsigned via;
};

/* Moves each key on the path into the slot after it, and returns the slot that this empties. */
static struct state *shift(const struct change *change, const struct step *steps, struct step last,
                           struct state *empty)
{
    for (struct step step = last; step.parent >= 0; step = steps[step.parent]) {
        struct state *from = &steps[step.parent].bucket->states[step.via];
        uint32_t balance = (uint32_t)slot_tag(from) | 1;
        label_slot(change, empty, slot_tag(from), slot_kind(from), balance);
        change_state(change, empty, *from);
        label_slot(change, from, 0, SLOT_EMPTY, -balance);
        empty = from;
    }
    return empty;
}

/* Breadth first, so the path found is a shortest one, and passes no bucket twice. */
static struct state *vacate(const struct change *change, struct segment segment,
                            struct candidates candidates)
{
    struct step steps[SEARCH_MAX];
    steps[0] = (struct step){candidates.buckets[0], -1, 0};
    steps[1] = (struct step){candidates.buckets[1], -1, 0};
    for (int at = 0, count = 2; at < count; at++) {
        struct step next[BUCKET_SLOTS];
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            struct candidates its =
                candidates_for(change->table, segment, steps[at].bucket->tags[i]);
            next[i] = (struct step){its.buckets[its.buckets[0] == steps[at].bucket], at, i};
            __builtin_prefetch(next[i].bucket);
        }
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            unsigned empty = bucket_index_of(next[i].bucket, 0);
            if (empty < BUCKET_SLOTS)
                return shift(change, steps, next[i], &next[i].bucket->states[empty]);
            if (count < SEARCH_MAX)
                steps[count++] = next[i];
        }
    }
    return NULL;
}

FAST struct state *find_expired(const struct change *change, uint32_t stripe,
                                struct candidates candidates)
{
    struct name_times times = {change->table, &change->table->stripes[stripe], .now_ns = 0};
    for (unsigned b = 0; b < 2; b++)
        for (struct state *slot = candidates.buckets[b]->states;
             slot < candidates.buckets[b]->states + BUCKET_SLOTS; slot++)
            if (slot->until_ns <= time_for(&times, slot) && slot_tag(slot) &&
                !change_keeps(change, slot))
                return slot;
    return NULL;
}

struct state *pk_slot_find_expired(const struct change *change, struct segment segment,
                                   struct candidates candidates)
{
    return find_expired(change, segment.stripe, candidates);
}

struct state *pk_slot_find_free(const struct change *change, struct segment segment, uint64_t tag)
{
    if (!segment.page_count)
        return NULL;
    struct candidates candidates = candidates_for(change->table, segment, tag);
    struct state *slot = candidates_find(candidates, 0);
    slot = slot ? slot : find_expired(change, segment.stripe, candidates);
    return slot ? slot : vacate(change, segment, candidates);
}

uint32_t pk_sweep(const struct change *change, struct segment segment, uint32_t first,
                  uint32_t count)
{
    struct name_times times = {change->table, &change->table->stripes[segment.stripe], .now_ns = 0};
    uint32_t removed = 0;
    count = (uint32_t)min_u64(count, bucket_count(segment));
    for (uint32_t index = count ? first % bucket_count(segment) : 0; count; count--) {
        struct bucket *bucket = bucket_at(change->table, segment, index);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            struct state *slot = &bucket->states[i];
            if (bucket->tags[i] && slot->until_ns <= time_for(&times, slot) &&
                !change_keeps(change, slot)) {
                remove_from(change, segment, slot);
                change_commit(change);
                removed++;
            }
        }
        index = index + 1 < bucket_count(segment) ? index + 1 : 0;
    }
    return removed;
}

static void scan_segment(struct table *table, struct segment segment, slot_visitor *visit,
                         void *context)
{
    struct stripe *stripe = &table->stripes[segment.stripe];
    struct change change = change_begin(table, segment.stripe);
    struct slot_walk walk = {table, segment, .bucket = NULL};
    stripe->clock_ns = max_u64(stripe->clock_ns, table_now(table));
    for (struct state *slot; (slot = next_slot(&walk)); change_commit(&change))
        visit(&change, slot, context);
}

/* A split moves keys only to a later segment, so none is missed. */
bool pk_scan(struct table *table, slot_visitor *visit, void *context)
{
    for (uint32_t stripe = 0; stripe < table->stripe_count; stripe++) {
        for (uint32_t index = 0; index < segment_count(table, stripe); index++) {
            if (!lock_take(table, &table->stripes[stripe].lock))
                return false;
            scan_segment(table, segment_at(table, stripe, index), visit, context);
            lock_release(table, &table->stripes[stripe].lock);
        }
    }
    return true;
}

void pk_scan_locked(struct table *table, slot_visitor *visit, void *context)
{
    for (uint32_t stripe = 0; stripe < table->stripe_count; stripe++)
        for (uint32_t index = 0; index < segment_count(table, stripe); index++)
            scan_segment(table, segment_at(table, stripe, index), visit, context);
}

/* The old filter and the new one both have every live ban, so a death during the copy is safe. */
static void build_ban_filter(const struct table *table, uint32_t stripe)
{
    struct ban_filter filter = {0};
    for (uint32_t index = 0; index < segment_count(table, stripe); index++) {
        struct slot_walk walk = {table, segment_at(table, stripe, index), .bucket = NULL};
        for (const struct state *slot; (slot = next_slot(&walk));)
            if (slot_kind(slot) == SLOT_BAN && !is_expired(table, slot))
                *ban_filter_word(&filter, slot_tag(slot)) |= ban_filter_bit(slot_tag(slot));
    }
    table->ban_filters[stripe] = filter;
}

/* Bans that have ended leave their bits set. The filter is rebuilt once its false matches have cost
 * more time than that does, unless it would be a long pause. */
bool pk_ban_filter_confirm(const struct table *table, uint64_t key_hash)
{
    uint32_t number = stripe_for(table, key_hash);
    struct stripe *stripe = &table->stripes[number];
    const struct state *ban = table_find(table, tag_for(key_hash, 0));
    if (ban && ban->until_ns > stripe->clock_ns)
        return true;
    if (++stripe->false_matches > stripe->slots_used && segment_count(table, number) <= 8) {
        stripe->false_matches = 0;
        build_ban_filter(table, number);
    }
    return false;
}

/* ---- Segments ------------------------------------------------------------------------------- */

uint32_t pk_segment_depth(uint32_t index, uint32_t count)
{
    if (count == 1)
        return 0;
    uint32_t bits = 32 - (uint32_t)__builtin_clz(count - 1), half = 1U << (bits - 1);
    return index >= half || index + half < count ? bits : bits - 1;
}

/* A segment is rebuilt in new pages, as one or two parts. Only the last step changes the old one.
 */
struct draft {
    struct segment_page page;
    struct segment old, parts[2];
    uint32_t part_count, segment_count; /* the latter of the stripe, afterwards */
};

static void take_pages(const struct change *common, struct segment part)
{
    struct table *table = common->table;
    uint32_t balance =
        (uint32_t)siphash(table->header->superblock.hash_key, &(uint64_t){clock_ns()}, 8);
    for (uint32_t i = 0; i < part.page_count; i++) {
        part.page->pages[i][part.column] = pk_page_take(common);
        struct bucket *buckets = bucket_at(table, part, i * PAGE_BUCKETS);
        for (struct bucket *bucket = buckets; bucket < buckets + PAGE_BUCKETS; bucket++) {
            bucket->kinds = (uint32_t)BUCKET_MARK << BUCKET_MARK_SHIFT;
            bucket->balance = balance;
        }
    }
    part.page->balance[part.column] = balance * bucket_count(part);
}

static struct segment part_for(const struct draft *draft, uint64_t tag)
{
    return draft->parts[draft->part_count > 1 &&
                        segment_index_for(tag, draft->segment_count) != draft->old.index];
}

static void copy_slot(struct state *to, const struct state *from)
{
    label_slot(&(struct change){.journal = NULL}, to, slot_tag(from), slot_kind(from), 0);
    *to = *from;
}

/* Most keys find one of their buckets with room, which a count tells without a look at the bucket.
 * The rest come afterwards, and move others. */
static bool copy_slots(struct table *table, const struct draft *draft)
{
    uint8_t filled[2][SEGMENT_PAGES_MAX * PAGE_BUCKETS] = {0};
    uint16_t left_over[SEGMENT_PAGES_MAX * PAGE_SLOTS];
    size_t left_over_count = 0;
    struct slot_walk walk = {table, draft->old, .bucket = NULL};
    for (const struct state *from; (from = next_slot(&walk));) {
        uint64_t tag = slot_tag(from);
        struct segment part = part_for(draft, tag);
        uint8_t *counts = filled[part.column];
        uint32_t index = first_index(part, tag);
        index = counts[index] < BUCKET_SLOTS ? index : second_index(part, tag);
        if (counts[index] < BUCKET_SLOTS)
            copy_slot(&bucket_at(table, part, index)->states[counts[index]++], from);
        else
            left_over[left_over_count++] =
                (uint16_t)((walk.next_bucket - 1) * BUCKET_SLOTS + index_in_bucket(from));
        ++*slots_used(part);
    }
    for (size_t i = 0; i < left_over_count; i++) {
        const struct state *from = &bucket_at(table, draft->old, left_over[i] / BUCKET_SLOTS)
                                        ->states[left_over[i] % BUCKET_SLOTS];
        struct segment part = part_for(draft, slot_tag(from));
        struct state *to = vacate(&(struct change){.table = table}, part,
                                  candidates_for(table, part, slot_tag(from)));
        if (!to)
            return false;
        copy_slot(to, from);
    }
    return true;
}

static void publish(const struct change *common, struct segment part, struct segment to,
                    uint32_t count)
{
    for (uint32_t i = 0; i < max_u64(part.page_count, to.page_count); i++)
        change_atomic(common, &to.page->pages[i][to.column], part.page->pages[i][part.column]);
    change_atomic(common, &to.page->page_count[to.column], part.page_count);
    change_u32(common, slots_used(to), *slots_used(part));
    change_u32(common, &to.page->balance[to.column],
               part.page->balance[part.column] + pk_segment_depth(to.index, count));
}

static struct segment add_segment(const struct change *common, uint32_t stripe)
{
    struct table *table = common->table;
    uint32_t index = segment_count(table, stripe);
    _Atomic uint32_t *page =
        &table->header->segment_pages[(index * table->stripe_count + stripe) / PAGE_SEGMENTS];
    if (!*page)
        change_atomic(common, page, pk_page_take(common));
    change_save(common, (const void *)&table->header->splits[stripe], sizeof(uint16_t));
    table->header->splits[stripe]++;
    return segment_at(table, stripe, index);
}

typedef struct {
    uint32_t numbers[2 * SEGMENT_PAGES_MAX], count;
} page_list;

static void list_pages(page_list *list, struct segment segment)
{
    for (uint32_t i = 0; i < segment.page_count; i++)
        list->numbers[list->count++] = segment.page->pages[i][segment.column];
}

/* It commits. */
static void discard_pages(const struct change *common, const page_list *list)
{
    for (uint32_t i = list->count; i-- > 0;)
        pk_page_give_back(common, list->numbers[i]);
    change_commit(common);
    for (uint32_t i = 0; i < list->count; i++)
        page_unmark(page_at(common->table, list->numbers[i]));
}

/* With `second_pages`, it splits. It changes nothing if a key finds no slot. */
static bool rebuild(struct change *change, struct segment old, uint32_t pages,
                    uint32_t second_pages)
{
    struct change common;
    if (!change_begin_common(change, &common))
        return false;
    uint32_t count = segment_count(change->table, old.stripe) + (second_pages > 0);
    struct draft draft = {.old = old, .part_count = second_pages ? 2 : 1, .segment_count = count};
    draft.parts[0] = (struct segment){&draft.page, 0, pages, .index = 0};
    draft.parts[1] = (struct segment){&draft.page, 1, second_pages, .index = 0};
    page_list unneeded = {.count = 0};
    bool ok = pk_pool_prepare(&common, pages + second_pages + (second_pages > 0));
    if (ok) {
        for (uint32_t i = 0; i < draft.part_count; i++)
            take_pages(&common, draft.parts[i]);
        ok = copy_slots(change->table, &draft);
        list_pages(&unneeded, ok ? old : draft.parts[0]);
        if (!ok)
            list_pages(&unneeded, draft.parts[1]);
    }
    if (ok && second_pages)
        publish(&common, draft.parts[1], add_segment(&common, old.stripe), count);
    if (ok)
        publish(&common, draft.parts[0], old, count);
    change->table->header->rebuilds++;
    discard_pages(&common, &unneeded);
    change_end_common(&common);
    return ok;
}

static uint32_t pages_for(uint32_t slots, unsigned percent)
{
    return (uint32_t)min_u64(slots * UINT64_C(100) / percent / PAGE_SLOTS + 1, SEGMENT_PAGES_MAX);
}

static bool split_next(struct change *change, uint32_t stripe)
{
    uint32_t count = segment_count(change->table, stripe), moving = 0;
    struct segment old =
        segment_at(change->table, stripe, count - (1U << (31 - __builtin_clz(count))));
    struct slot_walk walk = {change->table, old, .bucket = NULL};
    for (const struct state *slot; (slot = next_slot(&walk));)
        moving += segment_index_for(slot_tag(slot), count + 1) != old.index;
    return rebuild(change, old,
                   pages_for((uint32_t)sub_floored(*slots_used(old), moving), SPLIT_PERCENT),
                   pages_for(moving, SPLIT_PERCENT));
}

bool pk_segment_grow(struct change *change, struct segment segment)
{
    uint32_t pages =
        (uint32_t)min_u64(segment.page_count + growth_pages(segment), SEGMENT_PAGES_MAX);
    bool can_split =
        segment_count(change->table, segment.stripe) < SEGMENTS_MAX / change->table->stripe_count;
    if (pages > SPLIT_PAGES && can_split &&
        (pages == segment.page_count || !is_fuller_than(segment, SPLIT_WAIT_PERCENT)))
        return split_next(change, segment.stripe);
    /* At one size, more keys may have the same two buckets than those can hold. */
    return pages > segment.page_count &&
           (rebuild(change, segment, pages, 0) ||
            (pages < SEGMENT_PAGES_MAX && rebuild(change, segment, pages + 1, 0)));
}

void pk_segment_shrink(struct change *change, struct segment segment, unsigned percent)
{
    if (pages_for(*slots_used(segment), percent) < segment.page_count)
        rebuild(change, segment, pages_for(*slots_used(segment), percent), 0);
}
