#include "core/store.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

penstock_topic *penstock_topic_open(penstock_store *store, const char *name, penstock_error *error)
{
    size_t size = name ? strspn(name, "abcdefghijklmnopqrstuvwxyz") : 0;
    if (!store || !size || name[size] || size >= TOPIC_NAME_BYTES) {
        pk_fail(error, PENSTOCK_INVALID,
                "a topic needs a store, and a name of 1 to 15 lower-case letters");
        return NULL;
    }
    penstock_topic *topic = calloc(1, store->ops->topics->topic_size);
    if (topic) {
        topic->store = penstock_store_retain(store);
        memcpy(topic->name, name, size);
    }
    if (topic && store->ops->topics->open(topic) == PENSTOCK_OK)
        return topic;
    penstock_topic_close(topic);
    pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return NULL;
}

penstock_status penstock_topic_start(penstock_topic *topic, penstock_topic_operation operation,
                                     const void *bytes, size_t size)
{
    if (!topic || topic->is_unfinished || (unsigned)operation > PENSTOCK_TOPIC_COMPACT ||
        (!bytes && size))
        return PENSTOCK_INVALID;
    if (size > PENSTOCK_TOPIC_MAX_BYTES)
        return PENSTOCK_FULL;
    struct topic_call *call = &topic->call;
    free(call->bytes);
    *call = (struct topic_call){operation, malloc(size + 1), size, .cursor = call->cursor};
    if (!call->bytes)
        return PENSTOCK_NO_MEMORY;
    if (size)
        memcpy(call->bytes, bytes, size);
    const struct topic_ops *ops = topic->store->ops->topics;
    penstock_status status = ops->start ? ops->start(topic) : PENSTOCK_OK;
    topic->is_unfinished = status == PENSTOCK_OK;
    return status;
}

penstock_status penstock_topic_finish(penstock_topic *topic, bool waits,
                                      penstock_topic_result *result, penstock_error *error)
{
    if (!topic || !topic->is_unfinished)
        return pk_report(error, PENSTOCK_INVALID, "no call on the topic has been started");
    penstock_error cause;
    penstock_status status = topic->store->ops->topics->finish(topic, waits, &cause);
    topic->is_unfinished = status == PENSTOCK_PENDING;
    if (status != PENSTOCK_OK)
        return topic->is_unfinished ? status : pk_report(error, status, "%s", cause.message);
    const struct topic_call *call = &topic->call;
    if (result)
        *result =
            (penstock_topic_result){.bytes = call->bytes,
                                    .size = call->operation == PENSTOCK_TOPIC_READ ? call->size : 0,
                                    .is_from_start = call->is_from_start,
                                    .summary_bytes = call->summary_bytes,
                                    .appended_bytes = call->appended_bytes};
    return PENSTOCK_OK;
}

void penstock_topic_rewind(penstock_topic *topic)
{
    if (topic && !topic->is_unfinished)
        topic->call.cursor = (struct topic_cursor){0};
}

void penstock_topic_close(penstock_topic *topic)
{
    if (!topic)
        return;
    if (topic->is_unfinished && topic->store->ops->topics->abandon)
        topic->store->ops->topics->abandon(topic);
    penstock_store_close(topic->store);
    free(topic->call.bytes);
    free(topic);
}
