/* A request as the rules see it, and the forms in which its parts are compared. */
#ifndef PENSTOCK_RULES_REQUEST_H
#define PENSTOCK_RULES_REQUEST_H

#include <penstock-rules.h>

#include "rules/ruleset.h"

struct header {
    struct text name, value;
};

typedef ARRAY_OF(struct header) header_array;

struct request {
    struct text method, host, target;
    const struct header *headers;
    size_t header_count;
    struct address client;
    struct text client_name; /* in place of `client`, for one that is named by other text */
    bool is_from_unix_socket;
    penstock_lookup *find_variable; /* may be NULL */
    void *variable_context;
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

bool networks_hold(const struct networks *networks, const struct address *address);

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

#endif
