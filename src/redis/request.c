#include "redis/request.h"

#include <stdlib.h>

static struct redis_request *allocate(size_t count, size_t more_bytes)
{
    size_t check_bytes = sizeof(struct redis_check) + sizeof(struct request_part);
    struct redis_request *request = calloc(1, sizeof *request + count * check_bytes + more_bytes);
    if (request) {
        request->count = count;
        request->parts = (void *)(request->checks + count);
        request->time_ns = PENSTOCK_NOW;
    }
    return request;
}

struct redis_request *pk_request_new(size_t count)
{
    return allocate(count, 0);
}

struct redis_request *pk_task_new(enum task_kind kind)
{
    struct redis_request *request = allocate(1, sizeof(struct task));
    if (request) {
        request->task = (void *)(request->parts + 1);
        request->task->kind = kind;
    }
    return request;
}

uint64_t pk_part_time_ns(const struct request_part *part)
{
    size_t i = 0;
    while (!part_has_check(part, i))
        i++;
    return part->request->checks[i].usage.now_ns;
}
