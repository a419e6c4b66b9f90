#include "store/scan.h"

static void scan_segment(struct table *table, uint32_t segment, slot_visitor *visit, void *context)
{
    struct segment *header = &table->segments[segment];
    struct change change = change_begin(table, segment);
    struct column column = column_of(table, segment);
    header->clock_ns = max_u64(header->clock_ns, table_now(table));
    for (uint32_t b = 0; b < column.buckets && header->slots_used; b++) {
        struct bucket *bucket = bucket_at(column, b);
        for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
            if (bucket->tags[i]) {
                visit(&change, segment, slot_at(bucket, i), context);
                change_commit(&change);
            }
        }
    }
}

penstock_status pk_scan(struct table *table, slot_visitor *visit, void *context)
{
    for (uint32_t i = 0; i < table->segment_count; i++) {
        penstock_status status = lock_take(table, &table->segments[i].lock);
        if (status != PENSTOCK_OK)
            return status;
        scan_segment(table, i, visit, context);
        lock_release(table, &table->segments[i].lock);
    }
    return PENSTOCK_OK;
}

void pk_scan_locked(struct table *table, slot_visitor *visit, void *context)
{
    for (uint32_t i = 0; i < table->segment_count; i++)
        scan_segment(table, i, visit, context);
}
