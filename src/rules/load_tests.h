/* The field `tests`. Every load checks it, and `penstock check` runs it. */
#ifndef PENSTOCK_RULES_LOAD_TESTS_H
#define PENSTOCK_RULES_LOAD_TESTS_H

#include "rules/document.h"
#include "rules/request.h"

struct expectation {
    uint64_t status;  /* 0 for any */
    const char *rule; /* NULL for any */
    bool has_retry_after;
    uint64_t retry_after_s;
};

struct test_step {
    unsigned line;
    int64_t after_ns; /* passes before the request */
    uint64_t repeat;  /* 0 if the step has no request */
    penstock_request request;
    penstock_response response;
    bool stays_in_flight;
    struct expectation expected;
};

struct rules_test {
    const char *name; /* may be NULL */
    struct test_step *steps;
    size_t step_count;
};

/* The rules must have been loaded. `node` may be NULL. */
void load_tests(struct loader *loader, const struct node *node);

#endif
