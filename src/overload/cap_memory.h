/* The memory that the workers of one cap share, and how a process comes by it. */
#ifndef PENSTOCK_OVERLOAD_CAP_MEMORY_H
#define PENSTOCK_OVERLOAD_CAP_MEMORY_H

#include <pthread.h>
#include <stdatomic.h>

#include "overload/overload.h"

/* In a file's name, between the path and 16 hexadecimal digits. */
#define CAP_FILE_MARK ".auto-"

struct worker_record {
    uint64_t token; /* 0 in a free record */
    uint64_t pid_namespace, seen_ns;
    int32_t pid;
    _Atomic uint32_t has_news; /* a futex */
};

/* Nothing in it outlasts its users, so it is no stored format. */
struct cap_memory {
    pthread_mutex_t mutex; /* robust; guards all the rest */
    uint64_t last_token, checked_ns;
    uint64_t id, recorded_ns; /* see shared_cap_take_turn */
    bool was_used;            /* since it was recorded */
    bool was_limiting;        /* as last reported */
    struct admission admission;
    struct worker_record workers[WORKERS_MAX];
};

/* These return NULL with errno set. A file is locked for as long as it is mapped. */
struct cap_memory *cap_memory_map_file(const char *path, const struct stat *access);
struct cap_memory *cap_memory_map_unnamed(void);

/* Removes the file, if there is one and nobody else has it mapped. */
void cap_memory_unmap(struct cap_memory *memory, const char *path);

#endif
