#include "replay/report.h"

#include <stdlib.h>

/* A busy network has many clients and sends a good share of the requests. The busy networks are
 * reported only if they send much of the traffic together. */
enum {
    PERCENT_EACH = 5,
    PERCENT_TOGETHER = 25,
};

/* A wider network holds more ordinary clients, so it takes more of them to stand out. */
static const struct level {
    struct prefix_lengths lengths;
    uint64_t least_clients;
} narrow = {{24, 48}, 20}, wide = {{16, 32}, 200};

/* The clients of some traffic, in groups. One that has no address is a group by itself. */
struct grouping {
    struct string_table names;
    uint32_t *group_of_client;
};

static bool group_clients(struct grouping *grouping, const struct traffic *traffic,
                          struct prefix_lengths lengths)
{
    grouping->group_of_client = calloc((size_t)traffic->clients.count + 1, sizeof(uint32_t));
    for (uint32_t i = 0; grouping->group_of_client && i < traffic->clients.count; i++) {
        struct text name = string_table_text(&traffic->clients, i);
        struct address_text text;
        struct network network;
        if (network_parse(name, &network)) {
            network = network_of(&network.base, lengths);
            text = network_text(&network);
            name = text_of(text.text);
        }
        grouping->group_of_client[i] = string_table_add(&grouping->names, name);
        if (grouping->group_of_client[i] == NO_STRING)
            return false;
    }
    return grouping->group_of_client;
}

static void grouping_free(struct grouping *grouping)
{
    string_table_free(&grouping->names);
    free(grouping->group_of_client);
}

struct group_counts {
    uint64_t clients, requests;
};

/* A private network is left out, since it is the site's own, or that of its proxies. */
static void consider(struct busy_networks *busy, struct text name, struct group_counts counts)
{
    struct network network;
    if (!network_parse(name, &network) || address_is_private(&network.base))
        return;
    size_t at = busy->count;
    for (; at > 0 && busy->items[at - 1].requests < counts.requests; at--)
        busy->items[at] = busy->items[at - 1];
    busy->items[at] =
        (struct busy_network){network_text(&network), counts.clients, counts.requests};
    busy->count += busy->count < BUSY_NETWORKS_MAX;
}

static uint64_t requests_of(const struct busy_networks *busy)
{
    uint64_t requests = 0;
    for (size_t i = 0; i < busy->count; i++)
        requests += busy->items[i].requests;
    return requests;
}

static bool find_at_level(const struct traffic *traffic, const struct level *level,
                          struct busy_networks *busy)
{
    struct grouping grouping = {0};
    struct group_counts *counts = group_clients(&grouping, traffic, level->lengths)
                                      ? calloc((size_t)grouping.names.count + 1, sizeof *counts)
                                      : NULL;
    bool ok = counts;
    *busy = (struct busy_networks){.lengths = level->lengths};
    for (uint32_t i = 0; ok && i < traffic->clients.count; i++)
        counts[grouping.group_of_client[i]].clients++;
    for (size_t i = 0; ok && i < traffic->requests.count; i++)
        counts[grouping.group_of_client[traffic->requests.items[i].client]].requests++;
    for (uint32_t i = 0; ok && i < grouping.names.count; i++)
        if (counts[i].clients >= level->least_clients &&
            counts[i].requests * 100 >= traffic->requests.count * PERCENT_EACH)
            consider(busy, string_table_text(&grouping.names, i), counts[i]);
    if (requests_of(busy) * 100 < traffic->requests.count * PERCENT_TOGETHER)
        busy->count = 0;
    free(counts);
    grouping_free(&grouping);
    return ok;
}

/* The wide networks are chosen only if they hold half as many requests again as the narrow ones. */
bool find_busy_networks(const struct traffic *traffic, struct busy_networks *busy)
{
    struct busy_networks wider;
    if (!find_at_level(traffic, &narrow, busy) || !find_at_level(traffic, &wide, &wider))
        return false;
    if (requests_of(&wider) * 2 > requests_of(busy) * 3)
        *busy = wider;
    return true;
}

static bool is_busy(const struct busy_networks *busy, struct text name)
{
    for (size_t i = 0; i < busy->count; i++)
        if (text_equal(name, text_of(busy->items[i].name.text)))
            return true;
    return false;
}

bool traffic_by_network(struct traffic *all, struct traffic *others, const struct traffic *traffic,
                        const struct busy_networks *busy)
{
    struct grouping grouping = {0};
    bool ok = group_clients(&grouping, traffic, busy->lengths) && grouping.names.count;
    for (size_t i = 0; ok && i < traffic->requests.count; i++) {
        const struct logged_request *request = &traffic->requests.items[i];
        struct text name =
            string_table_text(&grouping.names, grouping.group_of_client[request->client]);
        uint64_t cost = details_of(traffic, request).cost;
        ok = traffic_add_counted(all, request->time_ns, name, cost) &&
             (is_busy(busy, name) || traffic_add_counted(others, request->time_ns, name, cost));
    }
    grouping_free(&grouping);
    return ok;
}
