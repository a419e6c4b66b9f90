/* What the engine does alike with each of its topics: appending, and compacting when that is due.
 */
#ifndef PENSTOCK_RULES_TOPICS_H
#define PENSTOCK_RULES_TOPICS_H

#include <penstock.h>

#include "base/text.h"

/* How often a process appends its activity and looks for new grants. */
#define TOPIC_INTERVAL_NS PENSTOCK_SECOND

/* How soon it looks again at a call that is pending. */
#define TOPIC_RETRY_NS (20 * PENSTOCK_MILLISECOND)

/* Adds the summary of a whole topic to `out`. Returns false if some of the topic is damaged. */
typedef bool topic_summarizer(struct text topic, struct buffer *out);

enum writer_phase {
    WRITER_IDLE,
    WRITER_APPENDING,
    WRITER_READING,
    WRITER_COMPACTING
};

struct topic_writer {
    penstock_topic *topic;
    topic_summarizer *summarize;
    enum writer_phase phase;
    size_t message_size;
    penstock_error outcome; /* of the latest append, once the phase is past it */
    bool found_damage;      /* and removed it, by compacting */
};

/* Starts to append a message. The writer must be idle. */
void topic_writer_start(struct topic_writer *writer, const struct buffer *message);

/* Goes on as far as it can, and returns whether the writer is idle again. */
bool topic_writer_step(struct topic_writer *writer, bool waits);

/* Appends a message through a handle of its own, and waits for that. */
bool topic_append(penstock_store *store, const char *name, topic_summarizer *summarize,
                  const struct buffer *message, penstock_error *error);

/* Reads what is new, and waits for that. */
bool topic_read(penstock_topic *topic, penstock_topic_result *result, penstock_error *error);

static inline struct text topic_text(const penstock_topic_result *result)
{
    return (struct text){result->bytes, result->size};
}

#endif
