/* The interface between the core and a store's topics. Each kind of store extends struct
 * penstock_topic, by making it the first member of its own struct. */
#ifndef PENSTOCK_CORE_TOPIC_H
#define PENSTOCK_CORE_TOPIC_H

#include "core/store.h"

enum {
    TOPIC_NAME_BYTES = 16
};

/* How far a handle has read. */
struct topic_cursor {
    uint64_t generation; /* changes when the topic is compacted; 0 before the first read */
    uint64_t connection; /* to a remote store, over which it was read */
    uint64_t position;   /* in the store's own unit */
};

struct topic_call {
    penstock_topic_operation operation;
    char *bytes; /* what is to be written; after a read, what was read */
    size_t size;
    struct topic_cursor cursor;
    bool is_from_start;
    uint64_t summary_bytes, appended_bytes;
};

struct penstock_topic {
    penstock_store *store;
    char name[TOPIC_NAME_BYTES];
    bool is_unfinished;
    struct topic_call call;
};

struct topic_ops {
    size_t topic_size;
    penstock_status (*open)(penstock_topic *topic);

    /* Begins to carry out the topic's `call`. May be NULL. */
    penstock_status (*start)(penstock_topic *topic);

    /* Fills in the topic's `call` if it returns PENSTOCK_OK. `error` is not NULL. */
    penstock_status (*finish)(penstock_topic *topic, bool waits, penstock_error *error);

    /* Gives up an unfinished call. May be NULL. */
    void (*abandon)(penstock_topic *topic);
};

#endif
