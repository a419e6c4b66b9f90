/* Finding out what keeps a table's decisions from being what their limits promise. */
#ifndef PENSTOCK_STORE_PROBLEMS_H
#define PENSTOCK_STORE_PROBLEMS_H

#include "store/table.h"

/* As struct store_ops describes it. */
void pk_table_check_health(penstock_store *store);

/* Call this on opening a file, whose counters cover its whole life and not only the present. */
void pk_table_ignore_past_shortages(struct table *table);

#endif
