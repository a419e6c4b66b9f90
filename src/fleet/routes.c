/* The topic from which operators' commands learn the rules that apps write beside their routes. */
#include "base/clock.h"
#include "base/packing.h"
#include "fleet/fleet.h"

enum {
    ENTRY_ROUTE = 1, /* its name, its fields, whether it has a key, and when it was in use */
    LISTED_ROUTES_MAX = 2000,
};

#define ROUTE_KEPT_NS (35 * DAY_NS)

bool route_list_set(route_array *routes, size_t index, struct text name, struct text fields,
                    bool has_key)
{
    struct route_rule route = {strndup(name.bytes, name.size), strndup(fields.bytes, fields.size),
                               .has_key = has_key};
    routes->failed = false;
    if (!route.name || !route.fields || !array_reserve(routes, 1)) {
        route_free(&route);
        return false;
    }
    if (index < routes->count)
        route_free(&routes->items[index]);
    routes->count += index == routes->count;
    routes->items[index] = route;
    return true;
}

size_t route_list_find(const route_array *routes, struct text name)
{
    size_t index = 0;
    while (index < routes->count && !text_equal(text_of(routes->items[index].name), name))
        index++;
    return index;
}

void route_list_free(route_array *routes)
{
    for (size_t i = 0; i < routes->count; i++)
        route_free(&routes->items[i]);
    array_free(routes);
}

void route_pack(struct buffer *out, const struct route_rule *route)
{
    size_t mark = pack_entry(out, ENTRY_ROUTE);
    pack_text(out, text_of(route->name));
    pack_text(out, text_of(route->fields));
    pack_number(out, route->has_key);
    pack_number(out, route->listed_ns);
    pack_entry_end(out, mark);
}

static void read_route(void *context, unsigned kind, struct text entry)
{
    route_array *routes = context;
    struct text name = unpack_text(&entry), fields = unpack_text(&entry);
    bool has_key = unpack_number(&entry);
    uint64_t listed_ns = unpack_number(&entry);
    size_t index = route_list_find(routes, name);
    if (kind == ENTRY_ROUTE && name.size && name.size <= RULE_NAME_MAX_BYTES && fields.size &&
        index < LISTED_ROUTES_MAX && sub_floored(wall_clock_ns(), listed_ns) < ROUTE_KEPT_NS &&
        route_list_set(routes, index, name, fields, has_key))
        routes->items[index].listed_ns = listed_ns;
}

bool routes_read(route_array *routes, struct text topic)
{
    return messages_read(topic, read_route, routes);
}

bool routes_summarize(struct text topic, struct buffer *out)
{
    route_array routes = {0};
    bool is_sound = routes_read(&routes, topic);
    size_t mark = pack_message(out);
    for (size_t i = 0; i < routes.count; i++)
        route_pack(out, &routes.items[i]);
    pack_message_end(out, mark);
    route_list_free(&routes);
    return is_sound;
}
