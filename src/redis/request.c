#include "redis/request.h"

#include <stdlib.h>

struct redis_request *pk_request_new(size_t count)
{
    struct redis_request *request = calloc(
        1, sizeof *request + count * (sizeof(struct redis_check) + sizeof(struct request_part)));
    if (request) {
        request->count = count;
        request->parts = (void *)(request->checks + count);
        request->time_ns = PENSTOCK_NOW;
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
