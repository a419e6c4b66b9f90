/* The parts of a store's URL. */
#ifndef PENSTOCK_BASE_URL_H
#define PENSTOCK_BASE_URL_H

#include <penstock.h>

#include "base/text.h"

/* SCHEME:LOCATION?QUERY, of which only the scheme has to be there. Nothing is decoded. */
struct store_url {
    penstock_store_kind kind;
    struct text scheme, location;
    const char *query;
};

struct store_url pk_url_split(const char *url);

struct url_option {
    char name[32];
    char value[1024];
};

/* Ignores the case of ASCII letters. Unlike strcasecmp, it does so in every locale. */
bool pk_url_word_is(const char *word, const char *expected);

/* Writes at most `room` bytes, and returns how many. A percent sign that starts no escape stands
 * for itself. */
size_t pk_percent_decode(struct text text, bool plus_is_space, char *decoded, size_t room);

/* Percent-decodes `size` bytes into a string. False if the result would not fit or hold a NUL. */
bool pk_url_decode(const char *text, size_t size, char *decoded, size_t room);

/* Reads the next NAME=VALUE of a query, and moves `*query` past it. */
bool pk_url_next_option(const char **query, struct url_option *option, penstock_error *error);

/* Reads a size such as "256MiB". One too large to hold comes out as UINT64_MAX. */
bool pk_size_parse(const char *text, uint64_t *bytes);

#endif
