/* The log of events and the webhook's topic, as a server reads them. The bytes are used as they
 * are, and again as the body of a message whose checksums are right. */
#include "server/events/events.h"
#include "base/packing.h"
#include "fuzz.h"
#include "server/events/webhook.h"
#include "json/fields.h"

static void visit(void *backlog, const struct logged_event *event)
{
    backlog_visit(backlog, event);
    if (event_is_note(event))
        return;
    struct buffer line = {0};
    event_write_json(&line, event);
    json_t *json =
        json_loadb(line.bytes, line.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    require(json);
    json_decref(json);
    buffer_free(&line);
}

static void append(penstock_store *store, enum event_lane lane, const struct buffer *piece)
{
    penstock_topic *topic = event_lane_open(store, lane, NULL);
    if (penstock_topic_start(topic, PENSTOCK_TOPIC_APPEND, piece->bytes, piece->size) ==
        PENSTOCK_OK)
        require(penstock_topic_finish(topic, true, NULL, NULL) == PENSTOCK_OK);
    penstock_topic_close(topic);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    penstock_store *store = penstock_store_open("memory:?size=1MiB", NULL);
    struct buffer piece = {0}, out = {0};
    size_t mark = pack_message(&piece);
    buffer_add(&piece, (struct text){(const char *)data, size});
    pack_message_end(&piece, mark);
    buffer_add(&piece, (struct text){(const char *)data, size});
    append(store, LANE_OTHERS, &piece);
    append(store, LANE_ALERTS, &piece);

    struct backlog backlog = {0};
    struct event_reader reader = {store, visit, .context = &backlog};
    require(event_reader_read(&reader, NULL));
    ban_tally_finish(&reader.bans, visit, &backlog);
    for (enum event_lane lane = 0; lane < EVENT_LANES; lane++)
        for (int is_retry = 0; is_retry < 2; is_retry++)
            for (struct delivery *next; (next = backlog_take(&backlog, lane, is_retry));)
                backlog_remove(&backlog, next);
    require(!backlog.count && !backlog.failed_count);
    require(events_backup(store, &out, NULL) && events_restore(store, buffer_text(&out), NULL));

    buffer_clear(&out);
    webhook_summarize(buffer_text(&piece), &out);
    buffer_clear(&piece);
    require(webhook_summarize(buffer_text(&out), &piece));
    backlog_free(&backlog);
    event_reader_free(&reader);
    buffer_free(&piece);
    buffer_free(&out);
    penstock_store_close(store);
    return 0;
}
