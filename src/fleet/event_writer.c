/* From an event that is raised to the store's log. No step handles more than a page. */
#include "fleet/events.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/packing.h"
#include "base/siphash.h"

#define TRIM_INTERVAL_NS (3600 * PENSTOCK_SECOND)

enum {
    BATCH_MAX_BYTES = 4 << 20, /* for each lane; a writer holds up to twice that */
    BAN_GROUPS_MAX = 16384,
    OTHERS_MAX_BYTES = 32 << 20,
    PIECE_ENTRIES_BYTES = PENSTOCK_PIECE_MAX_BYTES - 1024, /* which leaves room for one more */
    CALLS_IN_A_STEP = 8
};

/* ---- Bans ------------------------------------------------------------------------------------ */

bool ban_tally_add(struct ban_tally *tally, const struct logged_event *ban)
{
    uint64_t hash = siphash((struct hash_key){.k0 = ban->time_ns / PENSTOCK_SECOND},
                            ban->rule.size ? ban->rule.bytes : "", ban->rule.size);
    uint32_t position = hash_map_get(&tally->positions, hash);
    if (!position) {
        position = (uint32_t)tally->groups.count + 1;
        if (position > BAN_GROUPS_MAX || !array_reserve(&tally->groups, 1) ||
            !hash_map_set(&tally->positions, hash, position))
            return true;
        array_add(&tally->groups, (struct ban_group){.rule = short_text_of(ban->rule)});
    }
    struct ban_group *group = &tally->groups.items[position - 1];
    if (!ban->count && group->singles++ < BANS_A_SECOND)
        return true;
    if (!group->rest.count)
        group->rest = (struct logged_event){EVENT_BAN_STARTED, ban->id, .time_ns = ban->time_ns};
    group->rest.count = add_capped(group->rest.count, max_u64(ban->count, 1));
    group->rest.has_webhook |= ban->has_webhook;
    return false;
}

void ban_tally_finish(struct ban_tally *tally, event_visitor *visit, void *context)
{
    for (size_t i = 0; visit && i < tally->groups.count; i++) {
        struct ban_group *group = &tally->groups.items[i];
        group->rest.rule = short_text(&group->rule);
        if (group->rest.count)
            visit(context, &group->rest);
    }
    hash_map_free(&tally->positions);
    array_free(&tally->groups);
}

/* ---- Batches --------------------------------------------------------------------------------- */

static void add_entry(void *context, const struct logged_event *event)
{
    struct event_batch *batch = context;
    struct buffer *entries = &batch->entries[event_lane(event)];
    size_t size = entries->size;
    if (size < BATCH_MAX_BYTES)
        event_pack(entries, event);
    entries->size = entries->failed ? size : entries->size;
    entries->failed = false;
    batch->dropped += entries->size == size;
}

void event_batch_add(struct event_batch *batch, const struct logged_event *event)
{
    bool is_ban = event->type == EVENT_BAN_STARTED;
    if (is_ban && !batch->first_ban_ns)
        batch->first_ban_ns = event->time_ns;
    if (!is_ban || ban_tally_add(&batch->bans, event))
        add_entry(batch, event);
}

void event_writer_take(struct event_writer *writer, struct event_batch *batch)
{
    if (writer->unsent.size - writer->sent_size >= BATCH_MAX_BYTES)
        return;
    if (writer->lane == LANE_OTHERS) {
        ban_tally_finish(&batch->bans, add_entry, batch);
        batch->first_ban_ns = 0;
    }
    struct buffer *entries = &batch->entries[writer->lane];
    buffer_add(&writer->unsent, buffer_text(entries));
    if (!writer->unsent.failed)
        buffer_free(entries);
    writer->unsent.failed = false;
}

/* ---- Appending ------------------------------------------------------------------------------- */

static penstock_status start(struct event_writer *writer, penstock_topic_operation operation,
                             const void *bytes, size_t size)
{
    penstock_status status = penstock_topic_start(writer->topic, operation, bytes, size);
    writer->operation = operation;
    writer->is_busy = status == PENSTOCK_OK;
    return status;
}

static void start_append(struct event_writer *writer)
{
    struct text unsent = text_from(buffer_text(&writer->unsent), writer->sent_size), rest = unsent;
    while (rest.size && unsent.size - rest.size < PIECE_ENTRIES_BYTES)
        event_cut(&rest);
    writer->sending_size = unsent.size - rest.size;
    struct buffer message = {0};
    size_t mark = pack_message(&message);
    buffer_add(&message, (struct text){unsent.bytes, writer->sending_size});
    pack_message_end(&message, mark);
    pk_fail_plainly(&writer->outcome, message.failed ? PENSTOCK_NO_MEMORY
                                                     : start(writer, PENSTOCK_TOPIC_APPEND,
                                                             message.bytes, message.size));
    buffer_free(&message);
}

static bool is_too_large(const struct event_writer *writer)
{
    return writer->lane == LANE_OTHERS && writer->lane_bytes > OTHERS_MAX_BYTES;
}

/* An append whose reply was lost is made again. Readers know the second by its ids. */
static void finish_append(struct event_writer *writer)
{
    struct buffer *unsent = &writer->unsent;
    penstock_status status = writer->outcome.status;
    if (status == PENSTOCK_FULL ||
        (status == PENSTOCK_OK && (is_too_large(writer) || clock_ns() >= writer->trim_due_ns)))
        writer->wants_trim = true;
    if (status != PENSTOCK_OK) {
        writer->retry_due_ns = clock_ns() + TOPIC_INTERVAL_NS;
        return;
    }
    writer->has_appended = true;
    writer->sent_size += writer->sending_size;
    if (writer->sent_size < unsent->size / 2)
        return;
    unsent->size -= writer->sent_size;
    memmove(unsent->bytes, unsent->bytes + writer->sent_size, unsent->size);
    writer->sent_size = 0;
    if (!unsent->size)
        buffer_free(unsent);
}

/* ---- Trimming -------------------------------------------------------------------------------- */

static void note_expiry(void *latest_ns, unsigned kind, struct text entry)
{
    struct logged_event event;
    if (event_unpack(kind, entry, &event))
        *(uint64_t *)latest_ns = max_u64(*(uint64_t *)latest_ns, event_expiry_ns(&event));
}

static void trim_page(struct event_writer *writer, struct text page)
{
    uint64_t until_us = 0, stamp_us, expiry_ns = 0, now_ns = wall_clock_ns();
    for (struct text bytes; piece_cut(&page, &stamp_us, &bytes) && bytes.size;) {
        messages_read(bytes, note_expiry, &expiry_ns);
        if (expiry_ns > now_ns && !is_too_large(writer))
            break;
        until_us = stamp_us;
    }
    if (until_us)
        start(writer, PENSTOCK_TOPIC_COMPACT, &until_us, sizeof until_us);
}

static bool finish(struct event_writer *writer, bool waits)
{
    penstock_topic_result result;
    penstock_error outcome = {.status = PENSTOCK_OK};
    penstock_status status = penstock_topic_finish(writer->topic, waits, &result, &outcome);
    if (status == PENSTOCK_PENDING)
        return false;
    writer->is_busy = false;
    if (status == PENSTOCK_OK)
        writer->lane_bytes = result.appended_bytes;
    if (writer->operation == PENSTOCK_TOPIC_APPEND) {
        writer->outcome = outcome;
        finish_append(writer);
    } else if (status == PENSTOCK_OK && writer->operation == PENSTOCK_TOPIC_READ) {
        trim_page(writer, topic_text(&result));
    } else {
        writer->wants_trim = status == PENSTOCK_OK;
    }
    return true;
}

/* Trimming goes on, page after page, until the first piece has to stay. */
static bool start_next(struct event_writer *writer, bool may_append)
{
    if (may_append && event_writer_has_unsent(writer)) {
        start_append(writer);
    } else if (writer->wants_trim) {
        writer->wants_trim = false;
        writer->trim_due_ns = clock_ns() + TRIM_INTERVAL_NS;
        penstock_topic_rewind(writer->topic);
        start(writer, PENSTOCK_TOPIC_READ, NULL, 0);
    }
    return writer->is_busy;
}

bool event_writer_step(struct event_writer *writer, penstock_store *store, bool waits)
{
    if (writer->unsent.failed) {
        pk_fail_plainly(&writer->outcome, PENSTOCK_NO_MEMORY);
        return false;
    }
    if (!writer->topic && event_writer_has_unsent(writer))
        writer->topic = event_lane_open(store, writer->lane, &writer->outcome);
    if (waits)
        writer->retry_due_ns = 0;
    for (int calls = 0; writer->topic;) {
        bool may_append = clock_ns() >= writer->retry_due_ns;
        if (!writer->is_busy && !start_next(writer, may_append))
            return false;
        bool is_append = writer->operation == PENSTOCK_TOPIC_APPEND;
        if (!finish(writer, waits))
            return true;
        if (waits && is_append && writer->outcome.status != PENSTOCK_OK)
            return false;
        if (!(waits && event_writer_has_unsent(writer)) && ++calls >= CALLS_IN_A_STEP)
            return true;
    }
    return false;
}

void event_writer_free(struct event_writer *writer)
{
    penstock_topic_close(writer->topic);
    buffer_free(&writer->unsent);
}

bool event_batch_append(struct event_batch *batch, penstock_store *store, penstock_error *error)
{
    penstock_error outcome = {.status = PENSTOCK_OK};
    bool has_appended = false;
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++) {
        struct event_writer writer = {.lane = lane};
        event_writer_take(&writer, batch);
        event_writer_step(&writer, store, true);
        if (batch->entries[lane].size || batch->dropped)
            pk_fail_plainly(&outcome, PENSTOCK_NO_MEMORY);
        outcome = writer.outcome.status ? writer.outcome : outcome;
        has_appended |= writer.has_appended;
        event_writer_free(&writer);
        buffer_free(&batch->entries[lane]);
    }
    batch->dropped = 0;
    if (has_appended)
        webhook_append_notice(store);
    return outcome.status == PENSTOCK_OK || pk_fail(error, outcome.status, "%s", outcome.message);
}
