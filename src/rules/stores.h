/* Every kind of store that the command knows, by its URL. */
#ifndef PENSTOCK_RULES_STORES_H
#define PENSTOCK_RULES_STORES_H

#include <penstock.h>

#include "base/text.h"

/* Reads the URL, and opens nothing. */
bool store_url_is_valid(const char *url, penstock_error *error);

/* The NAME of a URL that is nothing but ${NAME}. Empty for any other. */
struct text store_url_variable(const char *url);

/* Whether only the process that opens it can reach it. */
bool store_is_private(const char *url);

/* Adds a file's path to a URL, with what would end it escaped. */
void store_url_add_path(struct buffer *url, struct text path);

/* Adds the URL, with a file's relative path taken to start from `folder`, which ends in a slash. */
void store_url_resolve(struct buffer *out, const char *url, struct text folder);

enum store_use {
    STORE_FOR_SERVER,
    STORE_FOR_COMMAND, /* which ends soon, and would rather fail than guess */
};

penstock_store *store_open(const char *url, enum store_use use, penstock_error *error);

/* A private store with room for as many limits as this one, which is left untouched. */
penstock_store *store_open_scratch(const char *url, penstock_error *error);

/* Fills in `error` for a call on the store that failed with `status`: with the store's problem of
 * that kind if it has one, which says more than the status does. */
void store_describe_failure(penstock_store *store, penstock_status status, penstock_error *error);

#endif
