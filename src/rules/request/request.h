/* From a request to the rules that it matches, and to its key and its terms under each. */
#ifndef PENSTOCK_RULES_REQUEST_REQUEST_H
#define PENSTOCK_RULES_REQUEST_REQUEST_H

#include <penstock-rules.h>

#include "base/text.h"
#include "base/zone.h"
#include "rules/ruleset.h"

/* ---- The request ----------------------------------------------------------------------------- */

/* A request as the rules see it, and the forms in which its parts are compared. */

struct header {
    struct text name, value;
};

typedef ARRAY_OF(struct header) header_array;

enum body_access {
    BODY_IS_ELSEWHERE, /* a proxy only asks, or a log is read, so rules that need it are left out */
    BODY_IS_WITHHELD,  /* by a host that ought to pass it */
    BODY_IS_OFFERED,
};

struct request {
    struct text method, host, target;
    const struct header *headers;
    size_t header_count;
    struct address client;
    struct text client_name; /* in place of `client`, for one that is named by other text */
    bool is_from_unix_socket;
    penstock_lookup *find_variable; /* may be NULL */
    void *variable_context;
    const penstock_route_call *route; /* may be NULL */
    enum body_access body_access;
    const struct body *body; /* NULL until it has been read to its end */
};

static inline struct text text_from_public(penstock_text text)
{
    return (struct text){text.bytes, text.size};
}

static inline penstock_text text_to_public(struct text text)
{
    return (penstock_text){text.bytes, text.size};
}

/* Variables that are given as a list. */
struct named_values {
    const penstock_header *items;
    size_t count;
};

/* The penstock_lookup whose context is a struct named_values. */
bool named_values_find(void *context, penstock_text name, size_t *cursor, penstock_text *value);

/* Describes a host's request, with its peer as the client and its headers in `headers`. False
 * without memory. */
bool request_read(struct request *request, const struct ruleset *ruleset,
                  const penstock_request *given, header_array *headers);

/* Fills in the ruleset's header_names. False without memory. */
bool ruleset_list_header_names(struct ruleset *ruleset);

/* What the host supplies as var:NAME, byte for byte. Empty if there is none. */
struct text request_variable(const struct request *request, struct text name);

/* The last line with this name; NULL if there is none. */
const struct header *request_header(const struct request *request, struct text name);

/* Adds the next value of a parameter in `*query`, decoded. False if there is no other. */
bool query_next_value(struct text *query, struct text name, struct buffer *out);

static inline struct text query_of(struct text target)
{
    target.size = text_find(target, '#');
    text_cut(&target, '?');
    return target;
}

/* The headers in which frameworks let a client ask for another method than the request's own. */
extern const struct text method_override_headers[3];

/* Writes those methods and any in the parameter _method to an empty buffer, each with a comma after
 * it. False if there are more than 8. */
bool request_override_methods(const struct request *request, struct buffer *out);

bool networks_contain(const struct networks *networks, const struct address *address);

/* Whether the text could be a method or a header's name. */
bool is_token(struct text text);

/* Whether a header of this name holds a scheme and credentials. */
bool is_authorization(struct text header_name);

/* Whether the other two forms of a path that path_as_sent has given are sure to be the same. */
bool path_is_plain(struct text path);

/* These add to `out`. */

/* With the scheme Bearer or Basic spelled so, and one space after it. Others stay as they are. */
void authorization_normalized(struct buffer *out, struct text value);

/* In lower case, without a port or a trailing dot. */
void host_normalized(struct buffer *out, struct text host);

/* A target's path in lower case, without its query or trailing slashes; so the root is empty. */
void path_as_sent(struct buffer *out, struct text target);

/* The same after percent-decoding, and resolving //, ., .. and ;parameters. */
void path_cleaned(struct buffer *out, struct text target);

/* The same, but as URL parsers and servlet containers read it: a backslash is a slash, and dots and
 * parameters go before anything is decoded or slashes are merged. */
void path_resolved(struct buffer *out, struct text target);

void percent_decoded(struct buffer *out, struct text text, bool plus_is_space);

/* ---- Proxies --------------------------------------------------------------------------------- */

/* Finding the client, and its request, behind trusted proxies. */

/* Whether the peer is trusted. Ask before the next call has replaced its address. */
bool request_is_from_proxy(const struct request *request, const struct ruleset *ruleset);

/* `client` comes as the peer's address. If the peer is trusted, this replaces it by what
 * X-Forwarded-For or the rules' client_header says and, as far as `forwarding` allows, the method,
 * host and target too. Returns false if it ignored such headers; `client` is then the hop that was
 * not trusted. */
bool request_follow_proxies(struct request *request, const struct ruleset *ruleset,
                            penstock_forwarding forwarding);

/* Makes the client the last hop in `header` that is not trusted, or else the first. A hop that is
 * no address ends the walk. */
void request_follow_hops(struct request *request, const struct networks *trusted,
                         struct text header);

/* Whether a header that lists hops has any, and not just commas and blanks. */
bool request_lists_hops(const struct request *request, struct text header);

/* ---- Matching -------------------------------------------------------------------------------- */

/* Which rules a request matches. */

/* Texts of a request that patterns search: one text, and then the values of some headers. Once
 * patterns have searched too much of them, they are scanned for all patterns at once. */
struct searched_texts {
    struct text first;
    const struct header *headers;
    size_t header_count;
    const struct substring_index *substrings;
    size_t bytes_searched;
    struct substring_scan scan;
};

/* A request, with the parts that take work to compare worked out once. */
struct prepared_request {
    const struct ruleset *ruleset;
    const struct request *request;
    struct text host, path, clean_path, resolved_path;
    struct text override_methods;   /* those that it asks for in place of its own, with commas */
    bool has_too_many_methods;      /* for that list */
    struct address_text client_key; /* its size is 0 until a rule needs it */
    struct searched_texts url_and_headers; /* its first text has those, end to end */
    struct searched_texts *variables; /* one for each, once any has had a long value; else NULL */

    bool has_sought_customer;
    bool names_two_customers; /* in two of the sources that they are found by */
    enum value_result customer_result;
    uint32_t customer;                          /* the row, if that result is VALUE_FOUND */
    const struct value_source *customer_source; /* which found it; NULL for a named key */

    /* Reading from the body sets these, and the caller clears them. */
    bool lacks_body;
    struct body_field trouble; /* its path is empty for a problem of the whole body */
};

bool ruleset_need_url(const struct ruleset *ruleset);
bool ruleset_need_method(const struct ruleset *ruleset);

/* The prepared texts live in `scratch`. False without memory; if true, call prepared_request_free.
 */
bool prepare_request(struct prepared_request *prepared, const struct ruleset *ruleset,
                     const struct request *request, struct buffer *scratch);
void prepared_request_free(struct prepared_request *prepared);

/* Indexes what the rules' patterns have between stars. False without memory. */
bool ruleset_index_substrings(struct ruleset *ruleset);

/* In a pattern, * stands for any text. */
bool pattern_matches(struct text pattern, struct text text);

/* The same, but a pattern that ends in a slash and a star also matches the path before them. */
bool path_pattern_matches(struct text pattern, struct text path);

bool method_matches(struct text pattern, struct text method);

bool is_exempt(const struct matches *unless, struct prepared_request *prepared);
bool rule_matches(const struct rule *rule, struct prepared_request *prepared);

enum path_reading {
    PATH_AS_SENT,
    PATH_CLEANED,
    PATH_RESOLVED,
};

/* Whether a request fits a match, if it has this one method, and its path is read in this one way.
 */
bool match_fits_reading(const struct match *match, struct text method, enum path_reading reading,
                        struct prepared_request *prepared);

/* A bit for each rule. */
struct rule_mask {
    uint64_t words[(RULES_MAX + 63) / 64];
};

static inline size_t rule_mask_words(const struct ruleset *ruleset)
{
    return (ruleset->rule_count + 63) / 64;
}

static inline void rule_mask_add(uint64_t *words, size_t rule)
{
    words[rule / 64] |= UINT64_C(1) << rule % 64;
}

/* ---- The index of paths ---------------------------------------------------------------------- */

/* Finding the rules that a path could match, without trying them all.
 *
 * Each path pattern is indexed by its prefix: the whole segments before its first star. A path can
 * match a pattern only if it starts with that prefix. So looking up "", "/a" and "/a/b" finds every
 * rule that could match /a/b. */

/* The pattern's whole segments before its first star, or all of it if it has no star. */
struct text pattern_prefix(struct text pattern);

/* False without memory. */
bool path_index_build(struct ruleset *ruleset);

/* Sets `found` to the rules that could match the request's path. */
void path_index_search(const struct ruleset *ruleset, const struct prepared_request *prepared,
                       struct rule_mask *found);

/* ---- Bodies ---------------------------------------------------------------------------------- */

extern const char *const body_header_names[4];

/* A reader for the request's body. NULL without memory. */
struct body *request_open_body(const struct request *request, const struct ruleset *ruleset);

/* These give VALUE_AMBIGUOUS for any problem, and note it as the request's trouble. */

enum value_result request_note_trouble(struct prepared_request *prepared,
                                       struct body_field trouble);

/* VALUE_MISSING while the body is unread. */
enum value_result request_check_body(struct prepared_request *prepared);

enum value_result request_body_field(struct prepared_request *prepared, uint32_t number,
                                     struct text *value);

struct priced_call {
    struct model_call call;
    const struct model_price *price; /* only if it is needed */
};

/* VALUE_MISSING if the body is empty. */
enum value_result request_call(struct prepared_request *prepared, bool needs_price,
                               struct priced_call *out);

/* ---- Sources --------------------------------------------------------------------------------- */

/* Reading the value that a source, such as header:X-Plan or customer:id, has for a request. */

/* Adds the value to `out`, as it is compared. */
enum value_result source_read(const struct value_source *source, struct prepared_request *prepared,
                              bool ignore_case, struct buffer *out);

/* A key that a route's function gives is one part of the rule's. Its own parts are joined by " + ",
 * and a plus within them is doubled, so that no two keys are alike. */
void route_key_add_part(const struct ruleset *ruleset, struct text part, size_t index, size_t count,
                        struct buffer *out);

/* Adds the key of the request's client. */
void source_read_client(struct prepared_request *prepared, struct buffer *out);

/* Adds the network that a source of that kind puts the address in. */
void source_add_network(const struct value_source *source, const struct address *address,
                        struct buffer *out);

/* Adds a header's value, or one that needs no decoding, as it is compared. */
void source_add_value(const struct value_source *source, struct text value, struct buffer *out);

/* The header that it reads, or empty text. */
struct text source_header(const struct value_source *source);

/* For rules with a customers file. `scratch` is left as it was. */
bool request_has_customer(struct prepared_request *prepared, struct buffer *scratch);

/* Whether a client is free to choose its value. */
bool source_is_client_chosen(const struct value_source *source);

/* The same, but also for the host, the path, and the variables in which nginx passes on what the
 * client sent. */
bool source_comes_from_client(const struct value_source *source);

/* Adds it in words, such as "value of the header X-Plan". */
void source_describe(const struct value_source *source, struct buffer *out);

/* Whether a request can be without it. */
bool source_is_optional(const struct value_source *source);

/* ---- Keys ------------------------------------------------------------------------------------ */

/*
 * The key that a rule counts a request under, and the override that goes with it.
 *
 * A lone address, network or caller's key is stored as it is, so that programs which use the
 * library can share the count. Any other key is its parts, each as LENGTH:BYTES and a comma. So
 * parts never run together, and no header can spell the address that a request without it is
 * counted by.
 */

/* A protected key is one that a client cannot invent: every part of it is a cell of the customers
 * file, or an override lists that very key and it has no network. `listed` is the plan that the
 * key's text has. */

/* For a key that key_from_request has found. `scratch` is left as it was. */
bool request_key_is_protected(const struct rule *rule, const struct plan *listed,
                              struct prepared_request *prepared, struct buffer *scratch);

/* For a key that key_from_parts has accepted. An address is one part. */
bool parts_are_protected(const struct ruleset *ruleset, const struct rule *rule,
                         const struct plan *listed, struct texts parts, struct buffer *scratch);

/* These add the key to `out`, and find its plan. */
enum value_result key_from_request(const struct rule *rule, struct prepared_request *prepared,
                                   struct buffer *out, const struct plan **plan);

/* For a key that a caller spells out, a text for each part. NULL if it does not suit the rule. */
const struct plan *key_from_parts(const struct ruleset *ruleset, const struct rule *rule,
                                  struct texts parts, struct buffer *out, penstock_error *error);

/* For a client that the rule counts by its address or network: always, or when a request lacks the
 * key. */
const struct plan *key_from_address(const struct ruleset *ruleset, const struct rule *rule,
                                    struct text client, struct buffer *out, penstock_error *error);

/* Whether the text is the very network that the source counts by, and not just a part of it. */
bool names_whole_network(const struct value_source *source, struct text text);

/* Adds the next part of a key, as it is. */
void key_add_part(const struct rule *rule, struct text part, struct buffer *out);

/* Takes the next part off a key. False if `part` is instead the address that a request without the
 * rule's key is counted by. */
bool key_cut_part(const struct rule *rule, struct text *key, struct text *part);

/* Adds a key's parts in printable form. */
void key_describe(const struct rule *rule, struct text key, struct buffer *out);

/* Lists a key, or for a rule by address or network any network, under the rule's plan number
 * `override`. Overrides must come in their order. */
bool plan_list_key(const struct ruleset *ruleset, struct rule *rule, unsigned plan_number,
                   struct texts parts, struct buffer *scratch, penstock_error *error);

/* Once all keys are listed: an override before `override` that has this key or network, or 0. */
unsigned earlier_plan_with_key(const struct ruleset *ruleset, const struct rule *rule,
                               unsigned plan_number, struct texts parts, struct buffer *scratch);

/* ---- Billing days ---------------------------------------------------------------------------- */

/* The day on which a customer's month starts, as people type it and as billing systems export it.
 */

enum billing_day_form {
    BILLING_DAY_NUMBER,
    BILLING_DAY_DATE,
    BILLING_DAY_AMBIGUOUS, /* a date whose day and month could be either way round */
    BILLING_DAY_UNREADABLE,
};

struct billing_day {
    enum billing_day_form form;
    uint16_t day; /* 0 for the last two forms */
};

/* A date gives the day that is written in it. A Unix time gives its day in `zone`. */
struct billing_day billing_day_read(struct text text, const struct zone *zone);

/* ---- Terms ----------------------------------------------------------------------------------- */

/* The terms on which a rule counts one request: its plan, its billing day and its cost. */

struct terms {
    const struct plan *plan;
    uint64_t cost;
    uint16_t billing_day; /* 0 for the limits' own */
    struct own_limit own_limit;

    /* A plan that the request names and the rule does not have. It lies in the caller's buffer. */
    size_t unknown_plan_start, unknown_plan_size;

    const struct value_source *unreadable; /* one whose value gave way to the default, or NULL */
    bool has_wrong_cost;                   /* the client sent one that is negative, or no number */
    bool is_protected;                     /* the key is; terms_of leaves this to its caller */
    bool has_two_costs;                    /* `cost` is then COST_MAX */

    enum measure measure; /* if there is one, `cost` is the least that the request costs */
    struct priced_call call;
};

/* `listed` is the plan that the request's key has. If that is an override, it beats the plan.
 */
struct terms terms_of(const struct rule *rule, const struct plan *listed,
                      struct prepared_request *prepared, struct buffer *values);

/* Says which of a rule's values could not be read, and what was used in its place. */
void describe_unreadable(const struct rule *rule, const struct value_source *source,
                         struct buffer *out);

/* Reads a value of limit_from, such as "200 USD/month". Returns what is wrong with it, or NULL. */
const char *own_limit_read(const struct rule *rule, const struct plan *plan, struct text text,
                           struct own_limit *own);

static inline penstock_limit limit_from_day(penstock_limit limit, uint16_t billing_day)
{
    if (billing_day && limit.calendar == PENSTOCK_CALENDAR_MONTH)
        limit.billing_day = billing_day;
    return limit;
}

/* ---- Keys that a caller names ---------------------------------------------------------------- */

/* A key that a caller or an operator spells out for one rule, where there is no request to read it
 * from. It gets the terms that a request with that key would get. */

/* Without parts or an address, the key is made of the variables and of the customer's row. */
struct named_key {
    struct texts parts;
    struct text address;            /* in place of parts, unless its bytes are NULL */
    struct text plan;               /* beats the key's own, likewise; empty for the base plan */
    struct named_values *variables; /* may be NULL */
    const uint32_t *customer;       /* the row, if the caller knows it; else NULL */
};

enum plan_certainty {
    PLAN_IS_KNOWN,
    PLAN_IS_IN_REQUEST, /* each request names it, and the caller has not; the base plan stands in */
    PLAN_DIFFERS_BY_ROW,
};

struct named_terms {
    struct terms terms;
    enum plan_certainty certainty;
};

/* Adds the key to `keys`, and finds its terms. `values` is as for terms_of. */
bool named_key_read(const struct ruleset *ruleset, const struct rule *rule,
                    const struct named_key *key, struct buffer *keys, struct buffer *values,
                    struct named_terms *found, penstock_error *error);

/* Only finds the terms, for a key whose text is not known. `listed` is as for terms_of. */
bool named_key_read_terms(const struct ruleset *ruleset, const struct rule *rule,
                          const struct named_key *key, const struct plan *listed,
                          struct buffer *values, struct named_terms *found, penstock_error *error);

/* Whether the rule's customer_groups are needed to find the terms of a key. */
bool rule_groups_customers(const struct ruleset *ruleset, const struct rule *rule);

/* Adds the name of a key's group. Only the parts that are customers' cells are read. */
void customer_group_name(const struct rule *rule, const struct text *parts, struct buffer *out);

/* Makes that the name of the group's rows on one plan. */
void customer_group_name_add_plan(const struct rule *rule, const struct plan *plan,
                                  struct buffer *name);

/* ---- Priorities ------------------------------------------------------------------------------ */

extern const char *const priority_names[PRIORITIES];

/* PRIORITIES if the name is unknown. */
enum priority priority_named(struct text name);

/* For a plan that has priorities. It sets `unknown` only if a source has a value that is no
 * priority. */
enum priority priority_of(const struct plan *plan, struct prepared_request *prepared,
                          struct buffer *values, const struct value_source **unknown);

#endif
