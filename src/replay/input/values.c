#include "base/numbers.h"
#include "replay/input/format.h"

static bool records(const struct values *values, enum role role)
{
    return values->recorded >> role & 1;
}

static struct text text_for(const struct values *values, enum role role)
{
    return values_have(values, role) ? values->of[role].text : TEXT("");
}

/* Caddy also describes a request when it logs an error about it, or when it is configured. */
static bool is_from_other_logger(const struct values *values)
{
    return values_have(values, ROLE_LOGGER) &&
           !text_starts_with(values->of[ROLE_LOGGER].text, TEXT("http.log.access")) &&
           (text_equal(values->of[ROLE_LOGGER].text, TEXT("admin.api")) ||
            (values_have(values, ROLE_CLIENT) &&
             values->of[ROLE_CLIENT].field->flags & FIELD_OWN_LOGGER));
}

/* Envoy and AWS log a TCP connection as a request that has neither a method nor a status. */
static bool is_connection(const struct values *values)
{
    struct text status = text_for(values, ROLE_STATUS);
    return records(values, ROLE_STATUS) && (!status.size || text_equal(status, TEXT("0"))) &&
           (records(values, ROLE_METHOD)
                ? !values_have(values, ROLE_METHOD)
                : text_starts_with(text_for(values, ROLE_REQUEST), TEXT("- -")));
}

static void read_client(const struct values *values, struct entry *entry)
{
    if (values_have(values, ROLE_FORWARDED_FOR)) {
        entry->forwarded_for = entry_unescape(entry, values->of[ROLE_FORWARDED_FOR].text);
        entry->forwarded_field = values->of[ROLE_FORWARDED_FOR].field->name;
    }
    if (!values_have(values, ROLE_CLIENT))
        return;
    struct value client = values->of[ROLE_CLIENT];
    const char *colon =
        client.field->flags & FIELD_PORT ? memrchr(client.text.bytes, ':', client.text.size) : NULL;
    if (entry->escaping != LOG_ESCAPING_W3C)
        client.text = entry_unescape(entry, client.text);
    entry->client = colon ? (struct text){values->of[ROLE_CLIENT].text.bytes,
                                          (size_t)(colon - values->of[ROLE_CLIENT].text.bytes)}
                          : client.text;
    entry->client_field = client.field->name;
    /* Behind a proxy that it trusts, Traefik logs all of X-Forwarded-For as the client. */
    if (text_has(entry->client, ',') && is_address(text_cut(&client.text, ','))) {
        entry->forwarded_for = entry->client;
        entry->forwarded_field = entry->client_field;
        entry->client = TEXT("");
    }
}

static bool read_time(const struct values *values, struct entry *entry)
{
    char joined[2 * CACHED_TIME_MAX];
    struct text date = text_for(values, ROLE_DATE), time = text_for(values, ROLE_TIME);
    if (date.size && date.size + time.size < sizeof joined && text_find(time, ':') == 2) {
        char *end = write_text(write_text(write_text(joined, date), TEXT(" ")), time);
        time = (struct text){joined, (size_t)(end - joined)};
    }
    time = time.size ? time : date.size ? date : text_for(values, ROLE_END_TIME);
    if (time_read(&entry->times, time, &entry->time_ns))
        return true;
    return entry->escaping == LOG_ESCAPING_JSON && time.bytes != joined && text_has(time, '\\') &&
           time_read(&entry->times, entry_unescape(entry, time), &entry->time_ns);
}

static bool read_duration(const struct values *values, struct entry *entry, int64_t *duration_ns)
{
    enum {
        LARGE_DIGITS = 4 /* too many for whole seconds, and enough for any count of nanoseconds */
    };
    int64_t end_ns;
    if (values_have(values, ROLE_END_TIME) && values_have(values, ROLE_TIME) &&
        time_read(&entry->times, values->of[ROLE_END_TIME].text, &end_ns)) {
        *duration_ns = max_i64(end_ns - entry->time_ns, 0);
        return true;
    }
    if (!values_have(values, ROLE_DURATION) || !values_have(values, ROLE_TIME))
        return false;
    struct value duration = values->of[ROLE_DURATION];
    const struct log_field *time = values->of[ROLE_TIME].field;
    uint64_t whole;
    int64_t unit_ns = duration.field->unit_ns ? duration.field->unit_ns : time->unit_ns;
    if (duration.field->flags & FIELD_WHOLE_MS && text_to_u64(duration.text, &whole))
        unit_ns = PENSTOCK_MILLISECOND;
    else if (!duration.field->unit_ns && time->flags & FIELD_LARGE_IS_NS &&
             duration.text.size >= LARGE_DIGITS && text_to_u64(duration.text, &whole))
        unit_ns = 1;
    return duration_read(duration.text, unit_ns, duration_ns);
}

/* Most logs have the time at which a request ended. A date in whole seconds is too coarse to take
 * a duration from, unless a cap needs it. */
static void read_end(const struct values *values, struct entry *entry)
{
    struct text time = text_for(values, ROLE_TIME);
    bool is_end = time.size && !(values->of[ROLE_TIME].field->flags & FIELD_START);
    if (entry->needs_end && records(values, ROLE_STATUS))
        entry_set_status(entry, text_for(values, ROLE_STATUS));
    if (!entry->needs_end && (!is_end || !values_have(values, ROLE_DURATION) ||
                              (text_has(time, ':') && !text_has(time, '.'))))
        return;
    int64_t duration_ns;
    if (!read_duration(values, entry, &duration_ns))
        return;
    entry->fields |= HAS_DURATION;
    entry->duration_ns = duration_ns;
    if (is_end)
        entry->time_ns = max_i64(entry->time_ns - duration_ns, 0);
}

static struct text raw_or_unescaped(struct entry *entry, struct text text)
{
    return entry->escaping == LOG_ESCAPING_W3C ? text : entry_unescape(entry, text);
}

static void read_path(const struct values *values, struct entry *entry)
{
    entry->fields |= HAS_PATH | (values->of[ROLE_PATH].field->flags & FIELD_NO_QUERY &&
                                         !records(values, ROLE_QUERY)
                                     ? 0
                                     : HAS_QUERY);
    entry->target = raw_or_unescaped(entry, text_for(values, ROLE_PATH));
    struct text query = raw_or_unescaped(entry, text_for(values, ROLE_QUERY));
    if (!query.size || text_has(entry->target, '?'))
        return;
    size_t start = entry->unescaped.size;
    buffer_add(&entry->unescaped, entry->target);
    buffer_add(&entry->unescaped, query.bytes[0] == '?' ? TEXT("") : TEXT("?"));
    buffer_add(&entry->unescaped, query);
    entry->target = text_from(buffer_text(&entry->unescaped), start);
}

/* Load balancers log a whole URL, and so does HAProxy for HTTP/2. */
static void split_url(struct entry *entry)
{
    struct text rest = entry->target;
    if (!text_starts_with(rest, TEXT("http://")) && !text_starts_with(rest, TEXT("https://")))
        return;
    rest = text_from(rest, text_find(rest, ':') + strlen("://"));
    entry->host = (struct text){rest.bytes, min_u64(text_find(rest, '/'), text_find(rest, '?'))};
    entry->target = text_from(rest, entry->host.size);
    entry->fields |= HAS_HOST;
}

static void read_request(const struct values *values, struct entry *entry)
{
    struct text request = text_for(values, ROLE_REQUEST);
    if (records(values, ROLE_METHOD) && text_starts_with(request, TEXT("/"))) {
        entry->fields |= HAS_REQUEST; /* Logstash calls the path the request. */
        entry->target = entry_unescape(entry, request);
    } else if (records(values, ROLE_REQUEST)) {
        entry_set_request(entry, request);
    } else if (records(values, ROLE_PATH)) {
        read_path(values, entry);
    }
    if (values_have(values, ROLE_METHOD))
        entry->method = values->of[ROLE_METHOD].text;
    entry->host = entry_unescape(entry, text_for(values, ROLE_HOST));
    entry->fields |= (records(values, ROLE_METHOD) ? HAS_METHOD : 0) |
                     (records(values, ROLE_HOST) ? HAS_HOST : 0);
    split_url(entry);
}

const char *values_to_entry(const struct values *values, struct entry *entry)
{
    if (is_from_other_logger(values) || is_connection(values))
        return not_a_request;
    read_client(values, entry);
    if (!entry->client.size && !entry->forwarded_for.size)
        return has_no_client;
    if (!values_have(values, ROLE_TIME) && !values_have(values, ROLE_DATE) &&
        !values_have(values, ROLE_END_TIME))
        return "it has no time";
    if (!read_time(values, entry))
        return "its time cannot be read; see --time-format";
    read_end(values, entry);
    if (entry->needs_request_fields)
        read_request(values, entry);
    return NULL;
}
