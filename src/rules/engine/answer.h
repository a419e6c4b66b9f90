/* The status, headers and body that follow from an evaluation. */
#ifndef PENSTOCK_RULES_ENGINE_ANSWER_H
#define PENSTOCK_RULES_ENGINE_ANSWER_H

#include <penstock-rules.h>

#include "rules/engine/evaluation.h"
#include "rules/request/request.h"

/* ---- Headers --------------------------------------------------------------------------------- */

/* The headers of an answer, while they are being written. */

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

/* ---- The RateLimit fields -------------------------------------------------------------------- */

/* The headers that tell a client its limits: RateLimit, RateLimit-Policy and X-RateLimit-*. */

/* These add nothing unless an enforced rule that is not hidden has a limit. */
void add_ratelimit_fields(struct answer_headers *headers, const struct ruleset *ruleset,
                          const struct evaluation *evaluation);
void add_x_ratelimit_fields(struct answer_headers *headers, const struct ruleset *ruleset,
                            const struct evaluation *evaluation);

/* ---- The whole answer ------------------------------------------------------------------------ */

/* An answer, with the memory that it points to. All zeros is ready for answer_write. */
struct answer {
    penstock_answer public;
    struct answer_headers headers;
    struct buffer body;
};

/* For a request that there was no memory to evaluate. */
extern const penstock_answer answer_without_memory;

/* Without memory the answer says less, but keeps its status: a proxy may let a 503 through. */
void answer_write(struct answer *answer, const struct ruleset *ruleset,
                  const struct evaluation *evaluation);

void answer_free(struct answer *answer);

/* The seconds for Retry-After; 0 if the request was allowed or can never be. */
uint64_t answer_retry_after_s(const struct evaluation *evaluation);

#endif
