/*
 * The configuration of envoyproxy/ratelimit: for each domain, a tree of descriptors.
 *
 * Each node that has a limit becomes one of the ruleset's rules. So it is counted, logged, shown
 * and reloaded as any rule is, and only the way in which a call finds it is particular to Envoy.
 */
#ifndef PENSTOCK_SERVER_ENVOY_CONFIG_CONFIG_H
#define PENSTOCK_SERVER_ENVOY_CONFIG_CONFIG_H

#include <pthread.h>
#include <ratelimit.pb-c.h>

#include "base/arena.h"
#include "rules/config/config.h"

/* ---- Messages -------------------------------------------------------------------------------- */

/* Short names for what protobuf-c makes of ratelimit.proto, and the units of its limits. */

typedef Envoy__Service__Ratelimit__V3__RateLimitRequest envoy_request;
typedef Envoy__Service__Ratelimit__V3__Descriptor envoy_descriptor;
typedef Envoy__Service__Ratelimit__V3__RateLimitResponse envoy_response;
typedef Envoy__Service__Ratelimit__V3__Status envoy_status;
typedef Envoy__Service__Ratelimit__V3__Entry envoy_entry;
typedef Envoy__Service__Ratelimit__V3__Limit envoy_limit;
typedef Envoy__Service__Ratelimit__V3__Duration envoy_duration;
typedef Envoy__Service__Ratelimit__V3__Unit envoy_unit;
typedef Envoy__Service__Ratelimit__V3__Struct envoy_struct;
typedef Envoy__Service__Ratelimit__V3__Field envoy_field;
typedef Envoy__Service__Ratelimit__V3__Value envoy_value;
typedef Envoy__Service__Ratelimit__V3__List envoy_list;

/* ENVOY(STATUS__INIT) is an empty status, ENVOY(CODE__OK) a code, and so on. */
#define ENVOY(name) ENVOY__SERVICE__RATELIMIT__V3__##name

enum {
    ENVOY_UNITS = ENVOY(UNIT__WEEK) + 1
};

/* Both are by envoy_unit. The names are in capitals, and end with NULL. */
extern const char *const envoy_unit_names[ENVOY_UNITS + 1];
extern const int64_t envoy_unit_seconds[ENVOY_UNITS];

/* ---- Descriptors ----------------------------------------------------------------------------- */

enum {
    CALLER_LIMITS_MAX = 1024
};

/* A descriptor of the configuration, or the root of a domain. */
struct envoy_node {
    struct text key, value;
    uint32_t number;
    struct envoy_node *first_wildcard; /* of its children */
    struct envoy_node *next_wildcard;  /* of its siblings */
    bool counts_values_apart;

    /* A root's rule counts the limits that callers give. */
    const struct rule *rule;
    bool is_charged;  /* it is charged first, and is over its limit if that leaves it in debt */
    const char *name; /* that others may replace; NULL for none */
    struct texts replaces;
    bool is_quota;          /* it refuses a call only if all of the call's quotas are over */
    envoy_struct *metadata; /* may be NULL */
};

struct envoy_config {
    struct string_table paths;           /* a parent's number, a key and a value */
    ARRAY_OF(struct envoy_node *) nodes; /* numbered as the paths are */
    ARRAY_OF(struct rule) new_rules;     /* only while it is loaded */
    const struct ruleset *ruleset;

    /* The nodes whose value is an IPv6 address or network, so that its spelling does not matter. */
    struct string_table network_paths;           /* as in `paths`, with a struct network's bytes */
    ARRAY_OF(struct envoy_node *) network_nodes; /* numbered as those are */

    pthread_mutex_t mutex;            /* guards the rest */
    struct string_table caller_names; /* a root's number, a count and a unit */
    struct plan *caller_limits[CALLER_LIMITS_MAX];
};

/* Reads a file or a folder of them into `config`, which is all zeros, and adds their rules to the
 * ruleset. Free it afterwards, also if the load fails. `in_force` is NULL except in a reload. */
void envoy_config_load(struct loader *loader, const char *path, const struct envoy_config *in_force,
                       struct envoy_config *config);
void envoy_config_free(struct envoy_config *config);

/* The name under which a node is in `paths`. A domain is the key of a child of NULL. */
struct text envoy_path(const struct envoy_node *parent, struct text key, struct text value,
                       struct buffer *scratch);

/* The root of a domain, or NULL. */
const struct envoy_node *envoy_find_domain(const struct envoy_config *config, struct text domain,
                                           struct buffer *scratch);

/* The node of a descriptor's last entry, or NULL. It adds the key that the node's rule counts. */
const struct envoy_node *envoy_find_node(const struct envoy_config *config,
                                         const struct envoy_node *root,
                                         const envoy_descriptor *descriptor, struct buffer *key,
                                         struct buffer *scratch);

/* Adds what an entry is counted by. That is its value, except that an IPv6 client is its network.
 */
void envoy_add_counted_value(const struct envoy_config *config, const envoy_entry *entry,
                             struct buffer *out);

/* False unless the key is one of Envoy's for the client's address, and the value is in IPv6. */
bool envoy_read_ipv6(struct text key, struct text value, struct network *network);

/* Their kind of limit: a fixed window that starts at the epoch. False if it is too long. */
bool envoy_window(uint32_t count, int64_t seconds, penstock_limit *limit);

/* Opens a limit that a caller gives, or finds it. NULL if there are too many. */
const struct plan *envoy_caller_limit(struct envoy_config *config, const struct envoy_node *root,
                                      const envoy_limit *limit);

/* ---- Metadata -------------------------------------------------------------------------------- */

/* A descriptor's `metadata`, which goes back to Envoy with each call that is within its limit. */

/* The result lasts as long as the ruleset, and must not be changed. */
envoy_struct *envoy_metadata_load(struct loader *loader, const struct node *map);

/* The fields of both. Where they have the same name, two maps are merged in turn, and otherwise the
 * first wins. The result may share parts with either. NULL without memory. */
envoy_struct *envoy_metadata_merge(envoy_struct *first, envoy_struct *second, struct arena *arena);

/* A map whose only field is "metadata", as envoyproxy/ratelimit sends it. NULL without memory. */
envoy_struct *envoy_metadata_wrap(envoy_struct *metadata, struct arena *arena);

#endif
