#include "store/ban_filter.h"

#include "store/slots.h"

/* The old filter and the new one both have every live ban, so a death during the copy is safe. */
static void build(const struct table *table, uint32_t segment)
{
    uint64_t filter[BAN_FILTER_WORDS] = {0};
    struct column column = column_of(table, segment);
    for (uint32_t b = 0; b < column.buckets; b++) {
        const struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++)
            if (bucket->states[i].ban && bucket->tags[i] &&
                !is_expired(table, &table->segments[segment], &bucket->states[i]))
                filter[ban_filter_word(bucket->tags[i])] |= ban_filter_bit(bucket->tags[i]);
    }
    memcpy(extension_of(table, segment)->ban_filter, filter, sizeof filter);
}

bool pk_ban_filter_confirm(const struct table *table, uint32_t segment, uint64_t key_hash)
{
    const struct segment *header = &table->segments[segment];
    const struct state *ban = table_find(table, segment, tag_for(key_hash, 0)).state;
    if (ban && ban->until_ns > header->clock_ns)
        return true;
    /* Bans that have ended leave their bits set. The filter is rebuilt once its false matches have
     * cost more time than rebuilding does. */
    struct segment_extension *extension = extension_of(table, segment);
    if (ban_filters_are_complete(table->header) &&
        ++extension->false_matches > header->slots_used) {
        extension->false_matches = 0;
        build(table, segment);
    }
    return false;
}

void pk_ban_filters_reset(const struct table *table)
{
    for (uint32_t i = 0; i < table->segment_count; i++)
        if (table->segments[i].banned_until_ns)
            memset(extension_of(table, i)->ban_filter, 0xff,
                   sizeof extension_of(table, i)->ban_filter);
}
