/* Passes over all the keys of a table. */
#ifndef PENSTOCK_STORE_SCAN_H
#define PENSTOCK_STORE_SCAN_H

#include "store/change.h"

/* It may change or remove the slot. The scan commits after each call. */
typedef void slot_visitor(const struct change *change, uint32_t segment, struct slot slot,
                          void *context);

/* Visits every key, with the segment's clock brought up to date. It locks one segment at a time. */
penstock_status pk_scan(struct table *table, slot_visitor *visit, void *context);

/* The same for a caller that has all the locks. */
void pk_scan_locked(struct table *table, slot_visitor *visit, void *context);

#endif
