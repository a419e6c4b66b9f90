/* Where the clients were read from, and whether another field looks like a better place. */
#ifndef PENSTOCK_REPLAY_ORIGINS_H
#define PENSTOCK_REPLAY_ORIGINS_H

#include "base/array.h"
#include "base/text.h"

/* A format, and a field of it that gave the client. */
struct origin {
    const char *format, *field;
    uint64_t requests;
};

/* All zeros is empty. */
struct origins {
    ARRAY_OF(struct origin) list;
    size_t latest;

    /* Of a sample of the requests. A client that is no address counts as private. */
    uint64_t sampled, private_clients, public_elsewhere;
    struct buffer public_field, scratch; /* the name or number of the first such field */
};

void origins_add_new(struct origins *origins, const char *format, const char *field);

/* Counts a request. Both names must last. */
static inline void origins_add(struct origins *origins, const char *format, const char *field)
{
    struct origin *latest = origins->list.count ? &origins->list.items[origins->latest] : NULL;
    if (latest && latest->format == format && latest->field == field)
        latest->requests++;
    else
        origins_add_new(origins, format, field);
}

/* Whether the request with this index belongs to the sample. */
static inline bool origins_want_sample(size_t index)
{
    return index < 200 || index % 2003 == 0;
}

void origins_add_sample(struct origins *origins, struct text line, struct text client);

/* The field that holds public addresses while nearly all clients are private, or NULL. */
const struct buffer *origins_better_field(const struct origins *origins);

void origins_free(struct origins *origins);

#endif
