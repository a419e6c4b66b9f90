/* A rules file, read and checked. It does not change once its limiters are open, so any number of
 * threads may use it. load.h makes one, and limiters.h opens it. */
#ifndef PENSTOCK_RULES_RULESET_H
#define PENSTOCK_RULES_RULESET_H

#include "base/array.h"
#include "base/string_table.h"
#include "rules/address.h"
#include "rules/key_map.h"
#include "rules/substrings.h"

enum {
    IPV6_PREFIX_DEFAULT = 64,
    RULES_MAX = 10000,
    KEY_PARTS_MAX = 8,
};

struct texts {
    struct text *items;
    size_t count;
};

struct networks {
    struct network *items;
    size_t count;
};

struct header_match {
    struct text name;
    struct texts values;
};

struct variable_match {
    struct text name;
    uint32_t number; /* among the ruleset's variable_names */
    struct texts values;
};

/* A request matches if, in each list that is not empty, at least one item matches. */
struct match {
    struct texts methods;
    struct texts hosts;       /* as request_host gives them */
    struct texts paths;       /* as path_as_sent gives them */
    struct texts clean_paths; /* the same, as path_cleaned gives them */
    struct networks networks;
    struct header_match *headers;
    size_t header_count;
    struct variable_match *variables;
    size_t variable_count;
};

struct matches {
    struct match *items;
    size_t count;
};

enum key_source {
    KEY_IP,
    KEY_HEADER,
    KEY_COOKIE,
    KEY_QUERY,
    KEY_VARIABLE,
    KEY_HOST,
    KEY_PATH,
    KEY_GLOBAL,
    KEY_CALLER,
};

extern const char *const key_source_names[KEY_CALLER + 1];

struct key_part {
    enum key_source source;
    struct text name; /* of the header, cookie, query parameter or variable */
};

struct rule_limit {
    penstock_limit limit;
    struct text policy;      /* its name in the RateLimit fields; a NUL follows it */
    struct text policy_item; /* its whole item of RateLimit-Policy */
    penstock_limiter *limiter;
};

/* The limits that apply together to a key: a rule's own, or an override's. An empty set means
 * "unlimited". */
struct limit_set {
    const char *name; /* NULL for the rule's own set, and for an unnamed override */
    struct rule_limit *limits;
    size_t count;
    size_t key_count;
    unsigned line;
};

/* Finds the first override that lists a key, in constant time. */
struct override_index {
    struct key_map keys;       /* from a key to an index into the rule's limit_sets */
    struct string_table names; /* in the overrides' order; "#N" for an unnamed one */
    /* For a rule by address: each prefix length that is listed, and the first override that lists a
     * network of that length. They are sorted by that override. */
    uint8_t prefix_bits[129];
    uint16_t first_with_prefix[129];
    size_t prefix_count;
};

enum if_missing {
    MISSING_BY_ADDRESS,
    MISSING_SKIP,
    MISSING_DENY,
};

struct rule {
    const char *name;
    unsigned line;
    struct match match;
    struct matches unless;
    struct key_part key[KEY_PARTS_MAX];
    size_t key_parts;
    bool ignore_case;
    enum if_missing if_missing;
    uint64_t cost;
    int64_t wait_ns;
    bool shadow;
    bool names_by_limit; /* each limit counts under its own text, in place of the rule's name */
    struct limit_set *limit_sets; /* its own, then the overrides */
    size_t limit_set_count;
    struct override_index overrides;
};

/* See path_index.h. */
struct path_index {
    struct string_table prefixes;
    struct rule_link **rules; /* for each prefix */
    size_t depth;             /* the most slashes in a prefix */
    size_t longest_prefix;    /* in bytes */
    uint64_t *others;         /* a bit for each rule without paths, which is always tried */
};

/* Which draft of the RateLimit fields an answer follows. */
enum ratelimit_headers {
    RATELIMIT_DRAFT_10,
    RATELIMIT_DRAFT_12,
    RATELIMIT_NONE,
};

struct ruleset {
    const char *path;  /* printable; NULL if they came from --limit */
    uint64_t hash;     /* of the files that they came from */
    const char *store; /* may hold a password; it stays ${NAME} if that variable is not set */
    const char *store_variable; /* the NAME, or NULL */
    enum ratelimit_headers ratelimit_headers;
    bool x_ratelimit_headers;
    uint64_t max_held, max_held_per_key;
    const void *extension; /* the extension's settings; see load.h */
    struct networks trusted;
    struct text client_header; /* read in place of X-Forwarded-For; may be empty */
    unsigned ipv6_prefix;
    struct matches unless;
    struct rule *rules;
    size_t rule_count;
    struct string_table names; /* numbered as `rules` is */
    struct path_index index;
    struct substring_index substrings;
    struct string_table warnings; /* found while loading, and kept for ruleset_warn */

    /* The headers that are read, in lower case: first the rules' own, then those of proxies. */
    struct string_table header_names;
    size_t rule_header_count;

    struct string_table variable_names;

    bool is_in_host; /* a program enforces these on its own requests, with no proxy to ask */
    bool need_url;   /* some match or key looks at the host or the path */
    struct allocation *allocations;
};

/* Closes the limiters that are open. */
void ruleset_close(struct ruleset *ruleset);

void ruleset_free(struct ruleset *ruleset);

/* Zeroed memory that lasts as long as the rules; NULL without memory. */
void *ruleset_allocate(struct ruleset *ruleset, size_t count, size_t size);

const struct rule *ruleset_find(const struct ruleset *ruleset, struct text name);
const struct limit_set *rule_find_override(const struct rule *rule, struct text name);
bool rule_has_part(const struct rule *rule, enum key_source source);

/* Whether the key has a header, a cookie or a query parameter, which a client is free to choose. */
bool rule_has_client_chosen_part(const struct rule *rule);

/* Whether the key has such a part or a variable, any of which a request can lack. */
bool rule_has_optional_part(const struct rule *rule);

/* Whether it asks for more than a method, a host and a path. */
static inline bool match_looks_beyond_url(const struct match *match)
{
    return match->networks.count || match->header_count || match->variable_count;
}

static inline bool match_is_empty(const struct match *match)
{
    return !match->methods.count && !match->hosts.count && !match->paths.count &&
           !match_looks_beyond_url(match);
}

static inline bool rule_is_by_address(const struct rule *rule)
{
    return rule->key_parts == 1 && rule->key[0].source == KEY_IP;
}

/* Limits that would share their state cannot apply together. */
static inline bool limits_share_state(const penstock_limit *a, const penstock_limit *b)
{
    return a->algorithm == b->algorithm && a->period_ns == b->period_ns;
}

#endif
