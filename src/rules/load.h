/* Making a ruleset from a rules file, or from a list of limits. */
#ifndef PENSTOCK_RULES_LOAD_H
#define PENSTOCK_RULES_LOAD_H

#include <penstock-rules.h>

#include "rules/file_copies.h"
#include "rules/ruleset.h"
#include "rules/watch.h"

/* The fields of a rules file that only `penstock serve` uses. Other hosts ignore them. */
enum server_field {
    FIELD_LISTEN,
    FIELD_API,
    FIELD_GRPC,
    FIELD_SPOE,
    FIELD_ENVOY_CONFIG,
    FIELD_THREADS,
    FIELD_MAX_CONNECTIONS,
    FIELD_IDLE_TIMEOUT,
    FIELD_REQUEST_TIMEOUT,
    SERVER_FIELDS,
};

struct loader;
struct node;

/* Lets the server read those fields during the load, so that a mistake in one fails the load like
 * any other mistake. */
struct ruleset_extension {
    /* `fields` has the value of each server_field, or NULL. It runs after the other top-level
     * fields are read, and may change them. */
    void (*load)(struct loader *loader, const struct node *const *fields, const void *context);

    /* It runs once the file's own rules have been read. */
    void (*add_rules)(struct loader *loader);

    /* Returns the name of a field that has changed but that a reload cannot apply, or NULL. */
    const char *(*field_that_needs_a_restart)(const struct ruleset *old, const struct ruleset *new);

    const void *context;
};

/* Where rules come from. Without a `path`, any `limits` make one rule by address, named "default".
 */
struct ruleset_source {
    const char *path;
    const struct text *content; /* if it is not NULL, it is used in place of reading the file */
    const penstock_limit *limits;
    size_t limit_count;
    const struct ruleset_extension *extension; /* may be NULL */
    struct watch *watch;                       /* gets each file that is read; may be NULL */
    struct file_copies *copies;                /* files are opened through it; may be NULL */
    const struct ruleset *in_force;            /* during a reload; otherwise NULL */

    /* As in struct ruleset, and in penstock_rules_options. */
    bool is_in_host, name_by_limit_text;
    bool (*declare_variable)(void *context, penstock_text name);
    void *variable_context;
};

/* NULL on failure. */
struct ruleset *ruleset_load(const struct ruleset_source *source, penstock_error *error);

#endif
