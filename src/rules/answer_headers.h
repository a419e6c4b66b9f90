/* The headers of an answer, while they are being written. */
#ifndef PENSTOCK_RULES_ANSWER_HEADERS_H
#define PENSTOCK_RULES_ANSWER_HEADERS_H

#include "rules/request.h"

enum {
    ANSWER_HEADERS_MAX = 9
};

struct answer_headers {
    penstock_header items[ANSWER_HEADERS_MAX];
    size_t count;
    struct buffer values;
};

/* Adds a header whose value is what was added to `values` from `start` on. That buffer may yet
 * move, so the value's bytes stay NULL until answer_headers_finish. */
static inline void add_header(struct answer_headers *headers, struct text name, size_t start)
{
    headers->items[headers->count++] =
        (penstock_header){text_to_public(name), {NULL, headers->values.size - start}};
}

static inline void add_number_header(struct answer_headers *headers, struct text name,
                                     uint64_t number)
{
    size_t start = headers->values.size;
    buffer_add_number(&headers->values, number);
    add_header(headers, name, start);
}

/* For a value that outlasts the answer. */
static inline void add_fixed_header(struct answer_headers *headers, struct text name,
                                    struct text value)
{
    headers->items[headers->count++] =
        (penstock_header){text_to_public(name), text_to_public(value)};
}

/* Without memory, only the fixed headers are kept. */
static inline void answer_headers_finish(struct answer_headers *headers)
{
    size_t kept = 0, start = 0;
    for (size_t i = 0; i < headers->count; i++) {
        penstock_header header = headers->items[i];
        if (!header.value.bytes && !headers->values.failed) {
            header.value.bytes = headers->values.bytes + start;
            start += header.value.size;
        }
        if (header.value.bytes)
            headers->items[kept++] = header;
    }
    headers->count = kept;
}

static inline uint64_t whole_seconds(int64_t ns)
{
    return ((uint64_t)ns + PENSTOCK_SECOND - 1) / PENSTOCK_SECOND;
}

#endif
