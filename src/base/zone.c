/* The files are in the TZif format of RFC 8536. */
#include "base/zone.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

enum {
    FILE_MAX_BYTES = 64 << 10, /* the largest zone has 4 KiB */
    HEADER_BYTES = 44,
    TYPE_BYTES = 6,
};

/* ---- Decoding ------------------------------------------------------------------------------- */

static uint64_t big_endian(const char *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (unsigned char)bytes[i];
    return number;
}

struct block {
    uint64_t leap_count, time_count, type_count;
    const char *times, *type_indexes, *types;
};

/* Takes a header and its block of data off the front. */
static bool take_block(struct text *file, size_t time_bytes, struct block *block)
{
    if (file->size < HEADER_BYTES || !text_starts_with(*file, TEXT("TZif")))
        return false;
    const char *counts = file->bytes + 20;
    uint64_t indicator_count = big_endian(counts, 4) + big_endian(counts + 4, 4);
    block->leap_count = big_endian(counts + 8, 4);
    block->time_count = big_endian(counts + 12, 4);
    block->type_count = big_endian(counts + 16, 4);
    uint64_t size = HEADER_BYTES + block->time_count * (time_bytes + 1) +
                    block->type_count * TYPE_BYTES + big_endian(counts + 20, 4) +
                    block->leap_count * (time_bytes + 4) + indicator_count;
    if (size > file->size)
        return false;
    block->times = file->bytes + HEADER_BYTES;
    block->type_indexes = block->times + block->time_count * time_bytes;
    block->types = block->type_indexes + block->time_count;
    *file = text_from(*file, size);
    return true;
}

static bool read_type(const struct block *block, size_t index, int32_t *offset_s)
{
    if (index >= block->type_count)
        return false;
    *offset_s = (int32_t)(uint32_t)big_endian(block->types + index * TYPE_BYTES, 4);
    return *offset_s >= -ZONE_OFFSET_MAX_S && *offset_s <= ZONE_OFFSET_MAX_S;
}

static bool read_transitions(const struct block *block, struct zone *zone)
{
    for (struct zone_transition *each = zone->transitions; zone->count < block->time_count;
         each++, zone->count++) {
        each->time_s = (int64_t)big_endian(block->times + zone->count * 8, 8);
        if (!read_type(block, (unsigned char)block->type_indexes[zone->count], &each->offset_s) ||
            (zone->count && each->time_s <= each[-1].time_s))
            return false;
    }
    return read_type(block, 0, &zone->first_offset_s);
}

/* The rule is between two newlines, and may be empty. */
static bool read_footer(struct text footer, struct zone *zone)
{
    if (text_cut(&footer, '\n').size || text_find(footer, '\n') == footer.size)
        return false;
    struct text rule = text_cut(&footer, '\n');
    zone->has_rule = rule.size;
    return !rule.size || pk_zone_rule_parse(rule, &zone->rule);
}

/* The first block has 32-bit times, for old readers. A zone with leap seconds does not count time
 * as the system's clock does. */
struct zone *pk_zone_decode(struct text file)
{
    struct block block;
    if (take_block(&file, 4, &block) && take_block(&file, 8, &block) && !block.leap_count) {
        struct zone *zone = calloc(1, sizeof *zone + block.time_count * sizeof *zone->transitions);
        if (!zone || (read_transitions(&block, zone) && read_footer(file, zone)))
            return zone;
        free(zone);
    }
    errno = EINVAL;
    return NULL;
}

/* ---- Loading -------------------------------------------------------------------------------- */

/* Without dots or a leading slash, a name cannot lead out of the folder. */
static bool is_zone_name(struct text name)
{
    for (size_t i = 1; i < name.size; i++)
        if (!ascii_is_letter(name.bytes[i]) && !text_has(TEXT("0123456789_+-/"), name.bytes[i]))
            return false;
    return name.size && name.size <= ZONE_NAME_MAX && ascii_is_letter(name.bytes[0]);
}

static struct zone *read_zone(struct text name)
{
    const char *folder = secure_getenv("TZDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%.*s", folder && *folder ? folder : "/usr/share/zoneinfo",
             (int)name.size, name.bytes);
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *bytes = malloc(FILE_MAX_BYTES);
    struct zone *zone =
        bytes ? pk_zone_decode((struct text){bytes, fread(bytes, 1, FILE_MAX_BYTES, file)}) : NULL;
    int cause = errno;
    free(bytes);
    fclose(file);
    errno = cause;
    return zone;
}

/* Both were zeroed, padding included, before they were filled in. */
static bool zones_are_equal(const struct zone *a, const struct zone *b)
{
    size_t size = (size_t)((const char *)(a->transitions + a->count) - a->name);
    return a->count == b->count && memcmp(a->name, b->name, size) == 0;
}

/* The list only grows, so it needs no lock. Two threads may both add one zone, which is harmless.
 */
const struct zone *pk_zone_load(struct text name)
{
    static const struct zone *_Atomic zones;
    errno = ENOENT;
    struct zone *zone = is_zone_name(name) ? read_zone(name) : NULL;
    if (!zone)
        return NULL;
    memcpy(zone->name, name.bytes, name.size);
    zone->next = zones;
    for (const struct zone *known = zone->next; known; known = known->next) {
        if (zones_are_equal(zone, known)) {
            free(zone);
            return known;
        }
    }
    while (!atomic_compare_exchange_weak(&zones, &zone->next, zone))
        continue;
    return zone;
}

/* ---- Looking up ----------------------------------------------------------------------------- */

struct zone_offset pk_zone_offset_at(const struct zone *zone, int64_t time_s)
{
    if (!zone)
        return (struct zone_offset){0, INT64_MAX};
    size_t past = 0; /* how many transitions have happened */
    for (size_t end = zone->count; past < end;) {
        size_t middle = (past + end) / 2;
        if (zone->transitions[middle].time_s <= time_s)
            past = middle + 1;
        else
            end = middle;
    }
    if (past == zone->count && zone->has_rule)
        return pk_zone_rule_offset_at(&zone->rule, time_s);
    return (struct zone_offset){past ? zone->transitions[past - 1].offset_s : zone->first_offset_s,
                                past < zone->count ? zone->transitions[past].time_s : INT64_MAX};
}
