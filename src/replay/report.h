/* A replay's findings, as the JSON that --json prints. The summary and the page are made from it,
 * so the three always agree. All its strings are printable. */
#ifndef PENSTOCK_REPLAY_REPORT_H
#define PENSTOCK_REPLAY_REPORT_H

#include <jansson.h>

#include "replay/outcome.h"
#include "replay/traffic.h"

/* `ruleset` and `outcome` are both NULL if no limit was replayed. Returns NULL without memory. */
json_t *report_new(const struct traffic *traffic, const struct ruleset *ruleset,
                   const struct outcome *outcome);

/* Adds "denied", "clients_denied" and "most_denied_clients", which lists up to `most` clients.
 * False without memory. */
bool report_add_refusals(json_t *object, const struct traffic *traffic,
                         const struct outcome *outcome, size_t most);

/* These read a member, and give 0 or "" if it is absent. */

static inline uint64_t report_number(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static inline const char *report_string(const json_t *object, const char *name)
{
    return text_of(json_string_value(json_object_get(object, name))).bytes;
}

#endif
