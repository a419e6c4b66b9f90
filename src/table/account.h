/*
 * An account: one key of a meter, and its periods. Its slot has a list of chunks. The first holds
 * the key, and each of the others up to four periods. The slot lasts as long as its last period.
 *
 * A period never moves, and the list only grows at its end. Each chunk's `used` is a part of the
 * slot's tag. So after a power cut, whatever has reached the disk can be read from the list's
 * start.
 */
#ifndef PENSTOCK_TABLE_ACCOUNT_H
#define PENSTOCK_TABLE_ACCOUNT_H

#include "table/slots.h"

/* A copy, which needs no lock. */
struct account {
    char key[PENSTOCK_METER_KEY_MAX];
    size_t key_size, count;
    penstock_period periods[METER_PERIODS_MAX];
    bool is_whole; /* otherwise its list breaks off */
};

/* Returns false if not even the key can be read. */
bool pk_account_read(struct account *account, struct chunk_area chunks, uint64_t tag,
                     const struct state *state);

/* Where an account is or is to be. The change must keep its tag. */
struct account_place {
    struct change *change;
    uint32_t stripe;
    struct new_slot new;
    int64_t shift_ns; /* from the table's clock to the wall clock */
    uint64_t now_ns;
};

/* penstock_meter_add, under the stripe's lock. It may move. */
penstock_status pk_account_add(const struct account_place *place, const penstock_usage *usage,
                               penstock_reading *reading);

/* As struct meter_ops describes it. */
penstock_status pk_table_meter_add(penstock_limiter *meter, const penstock_usage *usage,
                                   penstock_reading *reading);

#endif
