/* The URL of a table, as penstock_store_open takes it. */
#ifndef PENSTOCK_STORE_OPEN_H
#define PENSTOCK_STORE_OPEN_H

#include <penstock.h>

struct table_url {
    char path[4096];   /* empty for memory */
    uint64_t size;     /* 0 if it gives none */
    bool sets_clock;   /* clock=system */
    bool is_anonymous; /* the path leads to a memfd */
};

penstock_status pk_table_url_parse(const char *text, struct table_url *url, penstock_error *error);

#endif
