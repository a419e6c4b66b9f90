#include "fleet/fleet.h"

#include "base/error.h"
#include "base/numbers.h"

enum {
    BACKLOG_MIN_BYTES = 32 << 10,
    BACKLOG_MAX_BYTES = 256 << 10
};

static penstock_status start(struct topic_writer *writer, enum writer_phase phase,
                             penstock_topic_operation operation, const struct buffer *bytes)
{
    penstock_status status =
        bytes->failed ? PENSTOCK_NO_MEMORY
                      : penstock_topic_start(writer->topic, operation, bytes->bytes, bytes->size);
    writer->phase = status == PENSTOCK_OK ? phase : WRITER_IDLE;
    return status;
}

void topic_writer_start(struct topic_writer *writer, const struct buffer *message)
{
    writer->message_size = message->size;
    pk_fail_plainly(&writer->outcome,
                    start(writer, WRITER_APPENDING, PENSTOCK_TOPIC_APPEND, message));
}

/* The job falls to the one writer whose message takes the backlog past a multiple of its limit. If
 * that writer dies, the next multiple picks another. */
static bool is_to_compact(const struct topic_writer *writer, const penstock_topic_result *result)
{
    uint64_t limit =
        min_u64(max_u64(result->summary_bytes / 4, BACKLOG_MIN_BYTES), BACKLOG_MAX_BYTES);
    return result->appended_bytes % limit < writer->message_size;
}

bool topic_writer_step(struct topic_writer *writer, bool waits)
{
    while (writer->phase != WRITER_IDLE) {
        enum writer_phase phase = writer->phase;
        penstock_topic_result result;
        penstock_status status = penstock_topic_finish(
            writer->topic, waits, &result, phase == WRITER_APPENDING ? &writer->outcome : NULL);
        if (status == PENSTOCK_PENDING)
            return false;
        struct buffer summary = {0};
        writer->phase = WRITER_IDLE;
        if (phase == WRITER_APPENDING &&
            (status == PENSTOCK_FULL ||
             (status == PENSTOCK_OK && is_to_compact(writer, &result)))) {
            penstock_topic_rewind(writer->topic);
            start(writer, WRITER_READING, PENSTOCK_TOPIC_READ, &summary);
        } else if (phase == WRITER_READING && status == PENSTOCK_OK) {
            writer->found_damage |= !writer->summarize(topic_text(&result), &summary);
            start(writer, WRITER_COMPACTING, PENSTOCK_TOPIC_COMPACT, &summary);
        }
        buffer_free(&summary);
    }
    return true;
}

bool topic_append(penstock_store *store, const char *name, topic_summarizer *summarize,
                  const struct buffer *message, penstock_error *error)
{
    struct topic_writer writer = {penstock_topic_open(store, name, error), .summarize = summarize};
    if (!writer.topic)
        return false;
    topic_writer_start(&writer, message);
    topic_writer_step(&writer, true);
    penstock_topic_close(writer.topic);
    return writer.outcome.status == PENSTOCK_OK ||
           pk_fail(error, writer.outcome.status, "%s", writer.outcome.message);
}

bool topic_read(penstock_topic *topic, penstock_topic_result *result, penstock_error *error)
{
    penstock_status status = penstock_topic_start(topic, PENSTOCK_TOPIC_READ, NULL, 0);
    if (status != PENSTOCK_OK)
        return pk_fail_plainly(error, status);
    return penstock_topic_finish(topic, true, result, error) == PENSTOCK_OK;
}
