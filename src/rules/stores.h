/* Checking and opening a store of any kind by its URL, including Redis. */
#ifndef PENSTOCK_RULES_STORES_H
#define PENSTOCK_RULES_STORES_H

#include <penstock.h>

#include "base/text.h"

/* Checks the URL without opening the store. */
bool store_url_is_valid(const char *url, penstock_error *error);

/* Returns NAME if the whole URL is ${NAME}, and otherwise empty text. */
struct text store_url_variable(const char *url);

/* Whether the store is visible only to the process that opens it. */
bool store_is_private(const char *url);

/* Whether the URL names a state file that does not exist. */
bool store_is_missing_file(const char *url);

/* Whether two valid URLs name one store. Any two of memory do. */
bool store_urls_match(const char *url, const char *other);

/* Adds a file's path to a URL, with % and ? escaped. */
void store_url_add_path(struct buffer *url, struct text path);

/* Adds the URL to `out`. A relative file path gets `folder`, which ends in a slash, in front of it.
 */
void store_url_resolve(struct buffer *out, const char *url, struct text folder);

enum store_use {
    STORE_FOR_SERVER,
    STORE_FOR_COMMAND,  /* short-lived; see one_shot in penstock-redis.h */
    STORE_FOR_OPERATOR, /* the same, but patient, and it ignores how the servers fall back or sync
                         */
};

penstock_store *store_open(const char *url, enum store_use use, penstock_error *error);

/* Opens a memory store with room for as many limits as the store at `url`, without touching that.
 */
penstock_store *store_open_scratch(const char *url, penstock_error *error);

/* Fills in `error` for a call on the store that failed with `status`. If the store reports a
 * problem with that status, its fuller message is used. */
void store_describe_failure(penstock_store *store, penstock_status status, penstock_error *error);

#endif
