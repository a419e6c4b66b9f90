/* Calling a running server's API. */
#ifndef PENSTOCK_CLI_API_CLIENT_H
#define PENSTOCK_CLI_API_CLIENT_H

#include <jansson.h>
#include <penstock.h>

/* Calls /v1/ROUTE at HOST:PORT or unix:PATH, with the token in PENSTOCK_API_TOKEN. For a GET, the
 * request's members are strings, and become the query. NULL on failure. */
json_t *api_call(const char *address, const char *route, bool is_get, json_t *request,
                 penstock_error *error);

#endif
