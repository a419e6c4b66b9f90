/* Deciding on a table, as struct store_ops describes these calls. */
#ifndef PENSTOCK_STORE_DECIDE_H
#define PENSTOCK_STORE_DECIDE_H

#include "store/table.h"

penstock_status pk_table_decide(penstock_store *store, const struct store_request *request);
void pk_table_prefetch(const penstock_check *check);

/* A take of cost 1 for a key that has been hashed, at a reading of the store's clock. */
bool pk_table_take_one(struct table_limiter *limiter, uint64_t key_hash, uint64_t clock_ns);

bool pk_table_allow(penstock_limiter *base, const void *key, size_t key_size);
size_t pk_table_allow_batch(penstock_limiter *base, const penstock_key *keys, size_t count,
                            bool *allowed);

#endif
