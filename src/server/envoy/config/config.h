/*
 * The configuration of envoyproxy/ratelimit: for each domain, a tree of descriptors.
 *
 * Each node that has a limit becomes one of the ruleset's rules. So it is counted, logged, shown
 * and reloaded as any rule is, and only the way in which a call finds it is particular to Envoy.
 */
#ifndef PENSTOCK_SERVER_ENVOY_CONFIG_CONFIG_H
#define PENSTOCK_SERVER_ENVOY_CONFIG_CONFIG_H

#include <pthread.h>

#include "rules/loader.h"
#include "server/envoy/config/messages.h"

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
    struct limit_set *caller_limits[CALLER_LIMITS_MAX];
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
const struct limit_set *envoy_caller_limit(struct envoy_config *config,
                                           const struct envoy_node *root, const envoy_limit *limit);

#endif
