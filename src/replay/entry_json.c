#include "replay/entry_json.h"

#include <math.h>

#include "base/timestamp.h"

static struct text text_in(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    return json_is_string(value)
               ? (struct text){json_string_value(value), json_string_length(value)}
               : TEXT("");
}

static struct text first_of(struct text a, struct text b)
{
    return a.size ? a : b;
}

static void add_header(struct entry *entry, const char *name, const json_t *value)
{
    struct header header = {text_of(name), {json_string_value(value), json_string_length(value)}};
    if (header.value.size && !text_equal(header.value, TEXT("REDACTED")))
        array_add(&entry->headers, header);
}

/* Caddy logs the time at which a request ended, as a double that is accurate to a microsecond. */
static bool read_caddy_time(const json_t *json, int64_t *time_ns)
{
    const json_t *stamp = json_object_get(json, "ts");
    double seconds = json_number_value(stamp),
           duration = json_number_value(json_object_get(json, "duration"));
    /* Its time_format may count milliseconds or nanoseconds instead. */
    seconds /= seconds >= 1e18 ? 1e9 : seconds >= 1e12 ? 1e3 : 1;
    if (json_is_number(stamp) && seconds >= 0 && seconds < 9e9)
        *time_ns = llround(seconds * 1e6) * 1000;
    else if (!timestamp_from_iso(text_in(json, "ts"), time_ns))
        return false;
    if (duration > 0 && duration * 1e9 < (double)*time_ns - 1e6)
        *time_ns -= llround(duration * 1e6) * 1000;
    return true;
}

/* The duration counts units of `unit_ns`. */
static void read_end(struct entry *entry, const char *status_name, const char *duration_name,
                     double unit_ns)
{
    const json_t *status = json_object_get(entry->json, status_name);
    const json_t *duration = json_object_get(entry->json, duration_name);
    entry->fields |=
        (json_is_number(status) ? HAS_STATUS : 0) | (json_is_number(duration) ? HAS_DURATION : 0);
    double number = json_number_value(status);
    entry->status =
        number >= STATUS_MIN && number <= STATUS_MAX && number != 499 ? (unsigned)number : 0;
    entry->duration_ns = llround(fmin(fmax(json_number_value(duration) * unit_ns, 0), 1e18));
}

static bool read_caddy(const json_t *request, struct entry *entry)
{
    json_t *headers = json_object_get(request, "headers");
    entry->fields |= headers ? HAS_ALL_HEADERS : 0;
    entry->client =
        first_of(text_in(request, "client_ip"),
                 first_of(text_in(request, "remote_ip"), text_in(request, "remote_addr")));
    const json_t *hops = json_object_get(headers, "X-Forwarded-For");
    entry->forwarded_for =
        text_of(json_string_value(json_array_get(hops, json_array_size(hops) - 1)));
    entry->method = text_in(request, "method");
    entry->host = text_in(request, "host");
    entry->target = text_in(request, "uri");
    for (void *at = json_object_iter(headers); at; at = json_object_iter_next(headers, at))
        for (size_t i = 0; i < json_array_size(json_object_iter_value(at)); i++)
            add_header(entry, json_object_iter_key(at),
                       json_array_get(json_object_iter_value(at), i));
    read_end(entry, "status", "duration", 1e9);
    return read_caddy_time(entry->json, &entry->time_ns);
}

static bool read_traefik(json_t *json, struct entry *entry)
{
    /* Behind a proxy that Traefik trusts, this is all of X-Forwarded-For. */
    struct text client = first_of(text_in(json, "ClientHost"), text_in(json, "ClientAddr"));
    *(text_find(client, ',') < client.size ? &entry->forwarded_for : &entry->client) = client;
    entry->method = text_in(json, "RequestMethod");
    entry->host = text_in(json, "RequestHost");
    entry->target = text_in(json, "RequestPath");
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        if (text_starts_with(text_of(json_object_iter_key(at)), TEXT("request_")))
            add_header(entry, json_object_iter_key(at) + strlen("request_"),
                       json_object_iter_value(at));
    read_end(entry, "DownstreamStatus", "Duration", 1);
    return timestamp_from_iso(
        first_of(text_in(json, "StartUTC"),
                 first_of(text_in(json, "StartLocal"), text_in(json, "time"))),
        &entry->time_ns);
}

const char *entry_from_json(struct text line, struct entry *entry)
{
    entry->json = json_loadb(line.bytes, line.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    if (!entry->json)
        return "it starts like JSON, but is not";
    const json_t *request = json_object_get(entry->json, "request");
    entry->fields = HAS_REQUEST | HAS_HOST;
    /* Caddy also describes a request when it logs an error about it. */
    if (request &&
        !text_starts_with(first_of(text_in(entry->json, "logger"), TEXT("http.log.access")),
                          TEXT("http.log.access")))
        return "it is from Caddy, but not from its access log";
    bool has_time = request ? read_caddy(request, entry) : read_traefik(entry->json, entry);
    if (!entry->client.size && !entry->forwarded_for.size)
        return "its JSON is no access line of Caddy's or Traefik's";
    return has_time ? NULL : "its time is neither RFC 3339 nor a count since 1970";
}
