/* Reading the value that a source, such as header:X-Plan or customer:id, has for a request. */
#ifndef PENSTOCK_RULES_SOURCE_H
#define PENSTOCK_RULES_SOURCE_H

#include "rules/match.h"

/* Adds the value to `out`, as it is compared. */
enum value_result source_read(const struct value_source *source, struct prepared_request *prepared,
                              bool ignore_case, struct buffer *out);

/* Adds the key of the request's client. */
void source_read_client(struct prepared_request *prepared, struct buffer *out);

/* Adds a header's value, or one that needs no decoding, as it is compared. */
void source_add_value(const struct value_source *source, struct text value, struct buffer *out);

/* The header that it reads, or empty text. */
struct text source_header(const struct value_source *source);

/* Whether a client is free to choose its value. */
bool source_is_client_chosen(const struct value_source *source);

/* The same, but also for the host, the path, and the variables in which nginx passes on what the
 * client sent. */
bool source_comes_from_client(const struct value_source *source);

/* Adds it in words, such as "value of the header X-Plan". */
void source_describe(const struct value_source *source, struct buffer *out);

/* Whether a request can be without it. */
bool source_is_optional(const struct value_source *source);

#endif
