/* A rules file, read and checked. It does not change once its limiters are open, so any number of
 * threads may use it. */
#ifndef PENSTOCK_RULES_RULESET_H
#define PENSTOCK_RULES_RULESET_H

#include <stdio.h>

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

/* Every list that is not empty must have an item that fits. */
struct match {
    struct texts methods;
    struct texts hosts;       /* as request_host gives them */
    struct texts paths;       /* as path_as_sent gives them */
    struct texts clean_paths; /* the same, as path_cleaned gives them */
    struct networks networks;
    struct header_match *headers;
    size_t header_count;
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
    KEY_HOST,
    KEY_PATH,
    KEY_GLOBAL,
    KEY_CALLER,
};

extern const char *const key_source_names[KEY_CALLER + 1];

struct key_part {
    enum key_source source;
    struct text name; /* of the header, cookie or query parameter */
};

struct rule_limit {
    penstock_limit limit;
    struct text policy;      /* its name in the RateLimit fields; a NUL follows it */
    struct text policy_item; /* its whole item of RateLimit-Policy */
    penstock_limiter *limiter;
};

/* The limits that apply together to a key: a rule's own, or an override's. None is "unlimited". */
struct limit_set {
    const char *name; /* NULL for the rule's own, and an override without one */
    struct rule_limit *limits;
    size_t count;
    size_t key_count;
    unsigned line;
};

/* Finds the first override that lists a key, in the same time however many are listed. */
struct override_index {
    struct key_map keys; /* to places in the rule's limit sets */
    struct string_table
        names; /* numbered as the overrides are; one without a name has a stand-in */
    /* For a rule by address: the lengths of its networks, each with the first override that has
     * one, in the order of those overrides. */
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
    struct limit_set *limit_sets; /* its own, then the overrides */
    size_t limit_set_count;
    struct override_index overrides;
};

/* Finds the rules that a path could match without trying them all. */
struct path_index {
    struct string_table stems;
    struct rule_link **rules; /* for each stem */
    size_t depth;             /* the most slashes in a stem */
    size_t longest_stem;      /* in bytes */
    uint64_t *others;         /* a bit for each rule that has to be tried for every path */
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
    const void *extension; /* what the source's extension made of its fields */
    struct networks trusted;
    struct text client_header; /* read in place of X-Forwarded-For; may be empty */
    unsigned ipv6_prefix;
    struct matches unless;
    struct rule *rules;
    size_t rule_count;
    struct string_table names; /* numbered as `items` is */
    struct path_index index;
    struct substring_index substrings;
    struct string_table warnings; /* whole lines, on what only the text of the files shows */

    /* The headers that are read, in lower case: first the rules' own, then those of proxies. */
    struct string_table header_names;
    size_t rule_header_count;

    bool need_url; /* some match or key looks at the host or the path */
    struct allocation *allocations;
};

/* The fields of a rules file that only `penstock serve` has a use for. Other hosts pass over them.
 */
enum server_field {
    FIELD_LISTEN,
    FIELD_API,
    FIELD_THREADS,
    FIELD_MAX_CONNECTIONS,
    FIELD_IDLE_TIMEOUT,
    FIELD_REQUEST_TIMEOUT,
    SERVER_FIELDS,
};

struct loader;
struct node;

/* How the server reads those fields along with the rest, so that they fail a load like any other.
 */
struct ruleset_extension {
    /* `fields` has the value of each server_field, or NULL. It runs after the other top-level
     * fields are read, and may change them. */
    void (*load)(struct loader *loader, const struct node *const *fields, const void *context);

    /* The name of a field that differs although a reload cannot change it, or NULL. */
    const char *(*field_that_needs_a_restart)(const struct ruleset *old, const struct ruleset *new);

    const void *context;
};

/* Where rules come from: a file, or limits, which make one rule by address named "default". */
struct ruleset_source {
    const char *path;
    const struct text *content; /* if it is not NULL, it is used in place of reading the file */
    const penstock_limit *limits;
    size_t limit_count;
    const struct ruleset_extension *extension; /* may be NULL */
};

/* NULL on failure. */
struct ruleset *ruleset_load(const struct ruleset_source *source, penstock_error *error);

/* Opens every limiter, with the store and clock of `options`. Its name, if any, goes in front of
 * the rules' own. */
bool ruleset_open(struct ruleset *ruleset, penstock_options options, penstock_error *error);

bool rule_open(struct rule *rule, penstock_options options, penstock_error *error);

/* Makes room in the store for the rules' limits, at the expense of those of earlier rules. `old`
 * are the rules in force, or NULL. */
bool ruleset_make_room(const struct ruleset *ruleset, const struct ruleset *old,
                       penstock_options options, penstock_error *error);

/* Lets the buckets that `old` filled refill at the rates of `rules` from now on. */
void ruleset_take_over(const struct ruleset *ruleset, struct ruleset *old);

/* Closes the limiters that are open. */
void ruleset_close(struct ruleset *ruleset);

void ruleset_free(struct ruleset *ruleset);

/* Zeroed memory that lasts as long as the rules; NULL without memory. */
void *ruleset_allocate(struct ruleset *ruleset, size_t count, size_t size);

const struct rule *ruleset_find(const struct ruleset *ruleset, struct text name);
const struct limit_set *rule_find_override(const struct rule *rule, struct text name);
bool rule_has_part(const struct rule *rule, enum key_source source);

/* Whether the key has a header, a cookie or a query parameter, which a client is free to choose. */
bool rule_has_sent_part(const struct rule *rule);

static inline bool rule_is_by_address(const struct rule *rule)
{
    return rule->key_parts == 1 && rule->key[0].source == KEY_IP;
}

/* Whether two limits would share their state, and so cannot apply together. */
static inline bool limits_clash(const penstock_limit *a, const penstock_limit *b)
{
    return a->algorithm == b->algorithm && a->period_ns == b->period_ns;
}

/* Prints each rule in plain words. */
void ruleset_describe(const struct ruleset *ruleset, FILE *out);

/* Calls `warn` with a line on each likely mistake. */
void ruleset_warn(const struct ruleset *ruleset, void (*warn)(void *context, const char *line),
                  void *context);

#endif
