/* Finding out what keeps a table's decisions from being what their limits promise. */
#ifndef PENSTOCK_STORE_PROBLEMS_H
#define PENSTOCK_STORE_PROBLEMS_H

#include "store/table.h"

/* As struct store_ops describes it. */
void pk_table_check_health(penstock_store *store);

/* For a file that has just been opened, whose counters tell of its whole life. */
void pk_table_ignore_past_shortages(struct table *table);

#endif
