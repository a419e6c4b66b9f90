#include "server/events/events.h"

#include <inttypes.h>

#include "json/fields.h"

/* Text that is not UTF-8 cannot be in JSON as it is, so its odd bytes are written as \xNN. */
static void add_text(struct buffer *out, const char *name, struct text text)
{
    json_t *string = text.size ? json_stringn(text.bytes, text.size) : NULL;
    string = string ? string : printable_or_null(text);
    char *json = json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    buffer_printf(out, ",\"%s\":%s", name, json ? json : "");
    out->failed |= !json;
    free(json);
    json_decref(string);
}

static void add_time(struct buffer *out, const char *name, uint64_t time_ns)
{
    char text[32];
    struct tm utc;
    strftime(text, sizeof text, "%FT%TZ",
             gmtime_r(&(time_t){(time_t)(time_ns / PENSTOCK_SECOND)}, &utc));
    buffer_printf(out, ",\"%s\":\"%s\"", name, text);
}

static void add_amount(struct buffer *out, const char *name, uint64_t amount, bool is_money)
{
    char text[AMOUNT_TEXT_SIZE];
    if (is_money)
        buffer_printf(out, ",\"%s\":%s", name, amount_format(amount, text));
    else
        buffer_printf(out, ",\"%s\":%" PRIu64, name, amount);
}

static void add_alert(struct buffer *out, const struct usage_alert *alert)
{
    unsigned hundredths = alert->share % 100;
    buffer_printf(out, ",\"threshold\":\"%u", alert->share / 100);
    if (hundredths % 10)
        buffer_printf(out, ".%02u", hundredths);
    else if (hundredths)
        buffer_printf(out, ".%u", hundredths / 10);
    buffer_add(out, TEXT("%\""));
    add_amount(out, "used", alert->used, *alert->currency);
    add_amount(out, "limit", alert->limit, *alert->currency);
    if (*alert->currency)
        add_text(out, "unit", text_of(alert->currency));
    else
        buffer_add(out, TEXT(",\"unit\":\"\""));
    add_time(out, "from", (uint64_t)alert->from_ns);
    add_time(out, "to", (uint64_t)alert->to_ns);
}

void event_write_json(struct buffer *out, const struct logged_event *event)
{
    static const char *const types[NOTE_RECEIPT + 1] = {[EVENT_USAGE_THRESHOLD] = "usage.threshold",
                                                        [EVENT_BAN_STARTED] = "ban.started",
                                                        [EVENT_OVERLOAD_STARTED] =
                                                            "overload.started",
                                                        [EVENT_OVERLOAD_ENDED] = "overload.ended"};
    char id[EVENT_ID_SIZE];
    buffer_printf(out, "{\"id\":\"%s\"", event_id_format(event->id, id));
    add_time(out, "time", event->time_ns);
    add_text(out, "type", text_of(types[event->type]));
    add_text(out, "rule", event->rule);
    add_text(out, "client", event->client);
    if (event->type == EVENT_USAGE_THRESHOLD)
        add_alert(out, &event->alert);
    if (event->count)
        add_amount(out, "count", event->count, false);
    if (event->until_ns)
        add_time(out, "until", event->until_ns);
    buffer_add_byte(out, '}');
}
