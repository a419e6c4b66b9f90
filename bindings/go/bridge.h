/* The calls whose arguments would otherwise hold pointers to Go's memory, which cgo forbids. Texts
 * come joined into one string, with their sizes beside it. */
#ifndef PENSTOCK_BRIDGE_H
#define PENSTOCK_BRIDGE_H

#include <penstock-redis.h>
#include <penstock-rules.h>

/* Opens the pipe into which a wake-up writes its token, and returns the end to read, or -1. */
int bridge_open_wakeups(void);

enum {
    BRIDGE_WAIT = -1 /* in place of an operation */
};

/* The checks have the sizes of their keys, but no pointers to them. */
penstock_status bridge_start(int operation, const penstock_check *checks, size_t count,
                             const char *keys, int64_t timeout_ns, uintptr_t token,
                             penstock_waiter **waiter);
penstock_status bridge_post(penstock_operation operation, const penstock_check *checks,
                            size_t count, const char *keys);

/* Without a path, the rules are those of an app that has no file. */
penstock_rules *bridge_open_rules(const char *path, const char *app, const char *store,
                                  uintptr_t logger, penstock_error *error);

/* The texts are the method, pattern, name and fields. */
penstock_status bridge_add_route(penstock_rules *rules, const char *texts, const size_t *sizes,
                                 bool has_key, uint32_t ordinal, uint64_t *number,
                                 penstock_error *error);

struct bridge_request {
    uint64_t route; /* its number, or 0 */
    size_t key_parts, header_count, variable_count, earlier_count;
};

/* The texts are the method, host, target and peer; the parts of a route's key; the names and values
 * of the headers; and then those of the variables. If `started` is not NULL, this ends its body and
 * returns it. */
penstock_transaction *bridge_start_request(penstock_rules *rules, penstock_transaction *started,
                                           const char *texts, const size_t *sizes,
                                           struct bridge_request counts, uintptr_t token,
                                           const penstock_transaction *const *earlier);

struct bridge_check {
    penstock_rule_check check; /* with no pointers */
    bool has_address, has_plan;
};

/* Each check's texts are its rule, address and plan; the parts of its key; and the names and values
 * of its variables. */
penstock_transaction *bridge_start_checks(penstock_rules *rules, penstock_operation operation,
                                          const struct bridge_check *checks, size_t count,
                                          const char *texts, const size_t *sizes, size_t text_count,
                                          uintptr_t token, penstock_error *error);

bool bridge_add_body(penstock_transaction *transaction, const char *bytes, size_t size);

/* What to send: the library's own copy or, if that is NULL, a part of the bytes that were given. */
struct bridge_sent {
    const char *copy;
    size_t offset, size;
};

struct bridge_sent bridge_pass_response(penstock_transaction *transaction, const char *bytes,
                                        size_t size, bool is_last);

/* The texts are those of the headers and of the variables. A status of 0 means no response. */
void bridge_finish(penstock_transaction *transaction, unsigned status, const char *texts,
                   const size_t *sizes, size_t header_count, size_t variable_count);

/* Writes texts with a NUL after each: the name, plan, remaining and currency of each rule, and of
 * the summary, whose name is *. For a customer, an empty text and the columns with their values
 * follow. Returns the size of it all, which may be more than there was room for. */
size_t bridge_decision(const penstock_transaction *transaction, char *room, size_t room_size);

/* The caller frees the text. NULL without memory. */
char *bridge_metrics(penstock_rules *rules);

#endif
