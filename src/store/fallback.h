/* What on_error needs of a file store, which fails while a stopped process holds one of its locks.
 * A limiter that is to count locally meanwhile has a copy in this process's memory. */
#ifndef PENSTOCK_STORE_FALLBACK_H
#define PENSTOCK_STORE_FALLBACK_H

#include "store/table.h"

/* Gives the limiter its `fallback`, if it needs one. */
penstock_status pk_table_open_fallback(penstock_limiter *limiter, penstock_error *error);

/* For a request that has failed with `status`. Returns what the call is to return. */
__attribute__((cold)) penstock_status pk_table_decide_on_error(struct table *table,
                                                               const struct store_request *request,
                                                               penstock_status status);

#endif
