#include "redis/config.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct host_text pk_host_text(const struct host *host)
{
    struct host_text text;
    snprintf(text.text, sizeof text.text, "%s%s%s", host->name, *host->port ? ":" : "", host->port);
    return text;
}

bool pk_host_equals(const struct host *one, const struct host *other)
{
    return strcmp(one->name, other->name) == 0 && strcmp(one->port, other->port) == 0;
}

bool pk_host_from_text(struct host *host, const char *name, size_t name_size, long long port)
{
    if (name_size >= sizeof host->name || port < 1 || port > UINT16_MAX)
        return false;
    for (size_t i = 0; i < name_size; i++)
        if (name[i] <= ' ' || name[i] > '~')
            return false;
    if (name_size)
        snprintf(host->name, sizeof host->name, "%.*s", (int)name_size, name);
    snprintf(host->port, sizeof host->port, "%u", (uint16_t)port);
    return true;
}
