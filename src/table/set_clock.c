/* The whole change is too large for a journal. So its steps are ordered such that a killed process
 * leaves some keys waiting too long, but ends no ban early. When the clock goes forward, the states
 * move before it does. When it goes back, they move after it. */
#include "table/file.h"

#include <errno.h>

#include "table/change.h"
#include "table/encoding.h"

int64_t pk_table_clock_error_ns(const struct table *table)
{
    /* A pause between the readings of the two clocks makes the error look larger. So this measures
     * twice, and takes the lower result. */
    int64_t first_ns = (int64_t)(table->clock_offset - pk_clock_epoch_offset());
    return min_i64(first_ns, (int64_t)(table->clock_offset - pk_clock_epoch_offset()));
}

static void move_state(const struct table *table, struct state *state, struct clock_step step,
                       uint64_t *chunks_left)
{
    const struct limit_record *limit = limit_of(table, state);
    if (limit->period_ns && !(table->names[name_of(table, state)].time_ns & CALLER_TIME_ONLY))
        pk_state_step_clock(table, state, step, chunks_left);
}

static void move_states(const struct table *table, struct clock_step step)
{
    uint64_t chunks_left = table->chunks.count;
    for (uint32_t segment = 0; segment < table->segment_count; segment++) {
        struct segment *header = &table->segments[segment];
        struct column column = column_of(table, segment);
        /* It is never lowered, because it also covers bans on a caller's clock. */
        header->banned_until_ns =
            max_u64(header->banned_until_ns, time_after_step(header->banned_until_ns, step));
        for (uint32_t b = 0; b < column.buckets; b++) {
            struct bucket *bucket = bucket_at(column, b);
            for (unsigned i = 0; i < BUCKET_SLOTS; i++)
                if (bucket->tags[i])
                    move_state(table, &bucket->states[i], step, &chunks_left);
        }
    }
    for (uint32_t i = 0; i < table->limit_max; i++) {
        if (table->limits[i].overflow.until_ns)
            move_state(table, &table->limits[i].overflow, step, &chunks_left);
        if (table->names[i].time_ns && !(table->names[i].time_ns & CALLER_TIME_ONLY))
            table->names[i].time_ns = time_after_step(table->names[i].time_ns, step);
    }
}

bool pk_table_set_clock(struct table *table, clock_saver *save, void *context)
{
    /* Taking the locks undoes what dead processes left half done. */
    if (pk_lock_all(table) != PENSTOCK_OK) {
        errno = EBUSY;
        return false;
    }
    uint64_t now_ns = clock_ns(),
             offset = table->clock_offset - (uint64_t)pk_table_clock_error_ns(table);
    struct clock_step step = {now_ns + table->clock_offset, now_ns + offset};
    bool forward = step.to_ns > step.from_ns;
    for (uint32_t i = 0; i < table->segment_count; i++)
        table->segments[i].clock_ns = min_u64(table->segments[i].clock_ns, step.to_ns);
    if (forward)
        move_states(table, step);
    bool saved = save(context, offset);
    if (saved && !forward)
        move_states(table, step);
    if (saved)
        table->clock_offset = offset;
    pk_release_all(table);
    return saved;
}
