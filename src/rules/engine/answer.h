/* The status, headers and body that follow from an evaluation. */
#ifndef PENSTOCK_RULES_ENGINE_ANSWER_H
#define PENSTOCK_RULES_ENGINE_ANSWER_H

#include <penstock-rules.h>

#include "rules/engine/evaluation.h"
#include "rules/request/request.h"

/* ---- Headers --------------------------------------------------------------------------------- */

/* The headers of an answer, while they are being written. */

enum {
    ANSWER_HEADERS_MAX = 9 + 13 + REFUSAL_HEADERS_MAX /* ours, a style's and the file's */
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

/* ---- Styles ---------------------------------------------------------------------------------- */

enum error_kind {
    ERROR_RATE_LIMIT,
    ERROR_QUOTA,
    ERROR_KEY,
    ERROR_REQUEST,
    ERROR_OVERLOAD,
    ERROR_SERVER,
};

/* `message` must need no escaping. */
void style_write_error(struct buffer *out, enum refusal_style style, enum error_kind kind,
                       unsigned status, const char *message);

/* Whether a refusal's wait is short enough for a client to sleep through. */
bool style_advises_retry(const penstock_answer *answer);

enum error_kind style_kind_of_refusal(const struct evaluation *evaluation,
                                      const struct matched_rule *refuser, bool advises_retry);

/* The requests and tokens that are left, under the rules that have a style. */
void add_style_fields(struct answer_headers *headers, const struct evaluation *evaluation);

/* ---- The whole answer ------------------------------------------------------------------------ */

/* An answer, with the memory that it points to. All zeros is ready for answer_write. */
struct answer {
    penstock_answer public;
    struct answer_headers headers;
    struct buffer body;
    const struct refusal *own; /* whose headers it has, or NULL */
};

/* For a request that there was no memory to evaluate. */
extern const penstock_answer answer_without_memory;

/* For a request whose body is wanted. */
extern const penstock_answer answer_for_body;

/* Without memory the answer says less, but keeps its status: a proxy may let a 503 through. */
void answer_write(struct answer *answer, const struct ruleset *ruleset,
                  const struct evaluation *evaluation);

void answer_free(struct answer *answer);

/* The seconds for Retry-After; 0 if the request was allowed or can never be. */
uint64_t answer_retry_after_s(const struct evaluation *evaluation);

#endif
