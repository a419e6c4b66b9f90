/* A rules file, read and checked. It does not change once its limiters are open, so any number of
 * threads may use it. config/load.c makes one, and engine/limiters.c opens it. */
#ifndef PENSTOCK_RULES_RULESET_H
#define PENSTOCK_RULES_RULESET_H

#include "base/address.h"
#include "base/arena.h"
#include "base/array.h"
#include "base/key_map.h"
#include "base/string_table.h"
#include "base/substrings.h"
#include "base/zone.h"
#include "metering/metering.h"
#include "overload/overload.h"
#include "rules/customers.h"
#include <stdatomic.h>
#include <stdlib.h>

enum {
    IPV6_PREFIX_DEFAULT = 64,
    RULES_MAX = 10000,
    RULE_NAME_MAX_BYTES = 64,
    KEY_PARTS_MAX = 8,
    STATUS_MIN = 100,
    STATUS_MAX = 599,
    PLAN_SHOWN_MAX_BYTES = 256,
};

#define COST_MAX ((uint64_t)INT64_MAX)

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

struct field_match {
    uint32_t number; /* among the ruleset's body_paths */
    struct text path;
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
    struct field_match *fields; /* of the body */
    size_t field_count;
};

struct matches {
    struct match *items;
    size_t count;
};

/* An item of a list of costs or priorities. A lone value or source is one that fits every request.
 */
struct choice {
    struct match match;
    uint64_t value;
    const struct value_source *source; /* in place of `value`, or NULL */
    enum measure measure;              /* of a cost, in place of both */
};

struct choices {
    const struct choice *items;
    size_t count;
};

struct status_set {
    uint64_t bits[STATUS_MAX / 64 + 1];
};

/* A set of NULL is empty. */
static inline bool status_set_has(const struct status_set *set, unsigned status)
{
    return set && status <= STATUS_MAX && set->bits[status / 64] >> status % 64 & 1;
}

enum escaping {
    ESCAPE_NOTHING,
    ESCAPE_FOR_JSON,
    ESCAPE_FOR_HTML,
};

enum refusal_style {
    STYLE_NONE,
    STYLE_OPENAI,
    STYLE_ANTHROPIC,
};

enum {
    REFUSAL_HEADERS_MAX = 16
};

struct refusal_header {
    struct text name, value; /* with its placeholders */
};

struct refusal {
    uint64_t status;
    enum refusal_style style;
    const struct refusal_header *headers;
    size_t header_count;
    struct text content_type; /* empty for ours */
    struct text body;         /* with its placeholders; its bytes are NULL for ours */
    enum escaping escaping;
    bool tells_wait; /* the body has {retry_after} */
};

struct rule_limit {
    penstock_limit limit;    /* its count is PENSTOCK_NO_LIMIT if it is there only to be metered */
    struct text policy;      /* its name in the RateLimit fields; a NUL follows it */
    struct text policy_item; /* of RateLimit-Policy; a calendar window's lacks its length */
    bool is_cap, is_hidden, is_money;
    bool allows_overage;
    uint16_t check_flags; /* that its key gives every check; set with the limiter */
    penstock_limiter *limiter;
    penstock_limiter *settled; /* NULL unless limit_counts_settled */
};

/* A client's own count for one of its plan's limits. All zeros is none. */
struct own_limit {
    uint64_t count;
    uint64_t number; /* that limit's index, plus 1 */
};

/* The limits that apply together to a key: a rule's own, or an override's. */
struct plan {
    const char *name; /* of its plan; may be NULL */
    struct rule_limit *limits;
    size_t count;
    bool has_cap;                     /* it can have only one, which is then the last */
    bool is_unlimited;                /* so not even the rule's automatic cap applies */
    const struct rule_limit *metered; /* its longest quota, if the rule has a meter; else NULL */
    struct choices priorities;
    size_t key_count;
    unsigned line;
};

static inline const struct rule_limit *plan_cap(const struct plan *plan)
{
    return plan->has_cap ? &plan->limits[plan->count - 1] : NULL;
}

/* Finds the first override that lists a key, in constant time. */
struct plan_index {
    struct key_map keys;       /* from a key to an index into the rule's plans */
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
    struct value_source key[KEY_PARTS_MAX];
    size_t key_parts;
    bool ignore_case;
    bool show_key; /* its key is no secret, so an operator may see it */
    enum if_missing if_missing;
    uint64_t cost; /* 1 if there are choices */
    struct choices costs;
    const char *currency; /* of its limits and costs, which are then in millionths; or NULL */
    bool is_measured;     /* some cost is read from the response of a model */
    bool reads_body;
    const struct value_source *plan_source, *billing_day, *final_cost; /* each may be NULL */
    const struct status_set *refund_on, *count_on;                     /* and so may these */
    const struct value_source *limit_from;                             /* and this */
    bool varies_counts;              /* some check brings a count of its own; see engine/counts.c */
    const struct zone *billing_zone; /* the first that a monthly limit has; NULL for UTC */
    int64_t wait_ns;
    bool shadow, hidden;
    bool is_for_envoy; /* a descriptor finds it, and gives its key as it is */
    bool is_for_route; /* an app has added it, and a request names it */
    bool has_cap;      /* in any of its plans */
    penstock_on_error on_error;
    struct refusal refusal;
    bool name_by_limit_text; /* each limit counts under its own text, in place of the rule's name */
    struct plan *plans;      /* its own, then the overrides */
    size_t plan_count;
    struct plan_index plan_index;
    struct customer_groups customer_groups;
    penstock_limiter *limiter; /* its first, for fingerprints; NULL if it has none or is not open */

    bool is_billed;               /* it says `meter`; a rule with only alerts has a meter too */
    const uint32_t *alert_shares; /* in rising order; see PENSTOCK_WHOLE_SHARE */
    size_t alert_count;
    penstock_meter *meter;  /* NULL if it has none, is not open, or is simulated */
    bool is_on_local_clock; /* its decisions' times may differ from the wall clock */

    struct auto_bounds auto_bounds;
    const struct value_source *request_start; /* may be NULL */
    struct shared_cap *auto_cap;              /* NULL unless an engine has opened it */
    penstock_limiter *hashing_limiter;        /* gives the fingerprints if auto is its only limit */
};

/* See request/path_index.c. */
struct path_index {
    struct string_table prefixes;
    struct rule_link **rules; /* for each prefix */
    size_t depth;             /* the most slashes in a prefix */
    size_t longest_prefix;    /* in bytes */
    uint64_t *others;         /* a bit for each rule without paths, which is always tried */
};

struct model_price {
    struct text pattern, lower_pattern;
    struct price price;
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
    const char *default_store;  /* the name of its file, if that replaces `store`; else NULL */
    const char *name;           /* may be NULL */
    const char *webhook;        /* may be NULL, and may hold a password */
    bool names_store;           /* the file has the field `store` */
    enum ratelimit_headers ratelimit_headers;
    bool x_ratelimit_headers;
    uint64_t max_held, max_held_per_key;
    void *extension;                         /* the extension's settings; see config/loader.h */
    void (*free_extension)(void *extension); /* may be NULL */
    struct networks trusted;
    struct text client_header; /* read in place of X-Forwarded-For; may be empty */
    bool names_proxies;        /* the file sets one of those two */
    bool reads_x_original;     /* in place of X-Forwarded-Method, -Host and -Uri */
    unsigned ipv6_prefix;
    struct matches unless;
    struct customers *customers; /* may be NULL */
    struct refusal refusal;      /* what each rule starts from */
    struct refusal unknown_key;  /* its status is 0 unless the file has that field */
    bool watch, name_clients, record_activity;
    struct rules_test *tests;
    size_t test_count;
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

    bool reads_bodies, reads_calls; /* the second: a model's name, or an estimate */
    uint64_t max_body_bytes;
    struct text body_paths[BODY_FIELDS_MAX];
    size_t body_path_count;
    struct model_price *prices;
    size_t price_count;
    bool has_free_model;
    char currency[4]; /* empty until a limit names one */

    bool is_of_app;  /* it has no file, and awaits the app's routes */
    bool is_in_host; /* a program enforces these, and warns of proxies only once one asks it */
    bool has_auto, has_styles;
    bool need_ends;            /* some rule counts by the response, or has a cap */
    int64_t shortest_lease_ns; /* PENSTOCK_FOREVER without caps */

    bool is_simulated; /* so leases never expire, and nothing is metered; set it before opening */
    bool has_own_clock;

    bool need_url;    /* some match or key looks at the host or the path */
    bool need_method; /* some match looks at the method */
    struct arena arena;

    /* If it has routes, the ruleset whose rules come before theirs; see config/load_routes.c. */
    struct ruleset *base;
    struct ruleset *lender;   /* the one that it extends: that base, or one with fewer routes */
    atomic_size_t *borrowers; /* the rulesets that have this one as their lender */
    size_t spare_rules;       /* the room that is left in `rules`, for a borrower's */
};

/* What an app has written beside a route. */
struct route_rule {
    char *name, *fields;
    bool has_key;
    uint32_t ordinal;   /* as the host gave it; the store is not told */
    uint64_t listed_ns; /* when the store was last told of it, on the wall clock */
};

/* No rule can name this variable, as it has a space. */
#define ROUTE_KEY TEXT("route key")

static inline void route_free(struct route_rule *route)
{
    free(route->name);
    free(route->fields);
}

/* Closes the limiters that are open. */
void ruleset_close(struct ruleset *ruleset);

void ruleset_free(struct ruleset *ruleset);

/* Zeroed memory that lasts as long as the rules; NULL without memory. */
void *ruleset_allocate(struct ruleset *ruleset, size_t count, size_t size);

const struct rule *ruleset_find(const struct ruleset *ruleset, struct text name);

/* Plans' names are compared without regard to letter case, and a space, - and _ count as one. */
bool plan_names_match(struct text name, struct text other);

/* The limits of the plan that has this very name, or else of the first whose name matches it. */
const struct plan *rule_find_plan(const struct rule *rule, struct text name);

/* These write a rule's limit or cost as its file does, in the currency if it has one. They return
 * `text`. */
char *rule_limit_format(const struct rule *rule, const penstock_limit *limit,
                        char text[PENSTOCK_LIMIT_TEXT_SIZE]);
char *rule_cost_format(const struct rule *rule, uint64_t cost, char text[PENSTOCK_LIMIT_TEXT_SIZE]);

/* Adds a limit's policy_item, such as "login";q=5;w=60. */
void rule_limit_add_policy(struct buffer *out, const struct rule_limit *limit);

/* Reads a cost, and rounds it up. `rule` may be NULL. */
static inline bool rule_cost_parse(const struct rule *rule, struct text text, uint64_t *cost)
{
    return rule && rule->currency ? decimal_parse(text, AMOUNT_DECIMALS, cost)
                                  : text_to_u64_rounded_up(text, cost);
}

/* What a request costs if nothing says otherwise. */
static inline uint64_t rule_unit(const struct rule *rule)
{
    return rule->currency ? AMOUNT_UNIT : 1;
}

bool rule_has_part(const struct rule *rule, enum source_kind kind);

/* Whether some part of the rule's key is such a source. */
bool rule_has_part_that(const struct rule *rule, bool (*is_such)(const struct value_source *));

/* Goes through all of a rule's costs and priorities, from a cursor of zeros. NULL at the end. */
struct choice_cursor {
    size_t list, item;
};

const struct choice *rule_next_choice(const struct rule *rule, struct choice_cursor *cursor);

/* These visit every match, and every source that reads a request, of the file and its rules. They
 * stop when `visit` returns false, and return whether it never did. */
bool ruleset_each_match(const struct ruleset *ruleset, bool (*visit)(const struct match *, void *),
                        void *context);
bool ruleset_each_source(const struct ruleset *ruleset,
                         bool (*visit)(const struct value_source *, void *), void *context);

/* The rows of its customers file. It is 0 without one, and for NULL. */
static inline uint32_t ruleset_customer_count(const struct ruleset *ruleset)
{
    return ruleset && ruleset->customers ? ruleset->customers->key_hashes.count : 0;
}

/* For a request that lacks the rule's key, under `if_missing: deny`. */
static inline unsigned missing_key_status(const struct ruleset *ruleset, const struct rule *rule)
{
    return ruleset->unknown_key.status ? (unsigned)ruleset->unknown_key.status
           : rule->refusal.style       ? 401
                                       : 403;
}

static inline bool rule_has_auto(const struct rule *rule)
{
    return rule->auto_bounds.max;
}

/* Whether it is applied by name, and so matches no request. */
static inline bool rule_is_only_called(const struct rule *rule)
{
    return rule->is_for_envoy || rule->is_for_route || rule_has_part(rule, SOURCE_CALLER);
}

/* Whether a request's plan, own limit, billing day or cost has to be looked up. */
static inline bool rule_has_terms(const struct rule *rule)
{
    return rule->plan_source || rule->billing_day || rule->costs.count || rule->limit_from;
}

static inline bool rule_has_meter(const struct rule *rule)
{
    return rule->is_billed || rule->alert_count;
}

/* Whether some rule says `meter`. */
bool ruleset_is_billed(const struct ruleset *ruleset);

/* A day in UTC follows it too, although that is stored as a plain fixed window. */
static inline bool limit_follows_calendar(const penstock_limit *limit)
{
    return limit->calendar || (limit->algorithm == PENSTOCK_FIXED_WINDOW &&
                               limit->period_ns == 86400 * PENSTOCK_SECOND);
}

/* A limiter whose count is 0 keeps no usage, whatever count a check brings. */
static inline penstock_limit limit_as_opened(const struct rule *rule, penstock_limit limit)
{
    if (rule->varies_counts && (!limit.count || limit.count == PENSTOCK_NO_LIMIT))
        limit.count = limit.capacity = 1;
    return limit;
}

/* The one with the longest period, or NULL. */
struct rule_limit *plan_longest_quota(const struct plan *plan);

static inline bool rule_counts_by_response(const struct rule *rule)
{
    return rule->refund_on || rule->count_on || rule->final_cost;
}

/* Whether a request's end can give back some of what it took. */
static inline bool rule_may_refund(const struct rule *rule)
{
    return rule->refund_on || ((rule->final_cost || rule->is_measured) && !rule->count_on);
}

/* Whether it keeps a second count, of the costs of requests that have ended. See deferred_bans.c
 * and reservations.c. */
static inline bool limit_counts_settled(const struct rule *rule, const struct rule_limit *limit)
{
    return (limit->limit.ban_ns || (rule->is_measured && !limit->is_cap)) && rule_may_refund(rule);
}

/* Whether it asks for more than a method, a host and a path. */
static inline bool match_looks_beyond_url(const struct match *match)
{
    return match->networks.count || match->header_count || match->variable_count ||
           match->field_count;
}

static inline bool match_is_empty(const struct match *match)
{
    return !match->methods.count && !match->hosts.count && !match->paths.count &&
           !match_looks_beyond_url(match);
}

static inline bool rule_is_by_address(const struct rule *rule)
{
    return rule->key_parts == 1 && rule->key[0].kind == SOURCE_IP;
}

static inline bool rule_is_by_network(const struct rule *rule)
{
    return rule->key_parts == 1 && rule->key[0].kind == SOURCE_NETWORK;
}

/* Whether the client's address alone decides the key. */
static inline bool rule_is_by_client(const struct rule *rule)
{
    return rule_is_by_address(rule) || rule_is_by_network(rule);
}

#endif
