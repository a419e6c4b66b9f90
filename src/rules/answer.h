/* The status, headers and body that follow from an evaluation. */
#ifndef PENSTOCK_RULES_ANSWER_H
#define PENSTOCK_RULES_ANSWER_H

#include <penstock-rules.h>

#include "rules/answer_headers.h"
#include "rules/evaluation.h"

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
