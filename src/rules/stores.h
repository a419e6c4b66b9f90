/* Every kind of store that the command knows, by its URL. */
#ifndef PENSTOCK_RULES_STORES_H
#define PENSTOCK_RULES_STORES_H

#include <penstock.h>

/* Reads the URL, and opens nothing. */
bool store_url_is_valid(const char *url, penstock_error *error);

#endif
