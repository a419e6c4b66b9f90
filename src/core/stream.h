/* What every store asks of a call on a stream. penstock.h describes streams. */
#ifndef PENSTOCK_CORE_STREAM_H
#define PENSTOCK_CORE_STREAM_H

#include <string.h>

#include "core/store.h"

static inline bool topic_is_stream(const penstock_topic *topic)
{
    size_t size = strlen(topic->name), suffix_size = strlen(PENSTOCK_STREAM_SUFFIX);
    return size >= suffix_size &&
           strcmp(topic->name + size - suffix_size, PENSTOCK_STREAM_SUFFIX) == 0;
}

static inline bool topic_call_is_valid(const penstock_topic *topic)
{
    const struct topic_call *call = &topic->call;
    if (!topic_is_stream(topic) || call->operation == PENSTOCK_TOPIC_READ)
        return true;
    return call->operation == PENSTOCK_TOPIC_APPEND
               ? call->size && call->size <= PENSTOCK_PIECE_MAX_BYTES
               : call->size == sizeof(uint64_t);
}

#endif
