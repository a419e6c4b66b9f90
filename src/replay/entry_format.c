#include "replay/entry_format.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/timestamp.h"

enum role {
    IGNORED,
    CLIENT,
    FORWARDED_FOR,
    TIME_LOCAL,
    TIME_ISO,
    TIME_SECONDS,
    DURATION,
    STATUS,
    REQUEST,
    METHOD,
    TARGET,
    HOST,
};

/* If a format has several variables with one role, the one that is first in this list is used. */
static const struct variable {
    const char *name;
    enum role role;
    unsigned fields;
} variables[] = {
    {"remote_addr", CLIENT, 0},
    {"http_x_forwarded_for", FORWARDED_FOR, 0},
    {"proxy_add_x_forwarded_for", FORWARDED_FOR, 0},
    {"http_x_real_ip", FORWARDED_FOR, 0},
    {"http_cf_connecting_ip", FORWARDED_FOR, 0},
    {"proxy_protocol_addr", FORWARDED_FOR, 0},
    {"time_local", TIME_LOCAL, 0},
    {"time_iso8601", TIME_ISO, 0},
    {"msec", TIME_SECONDS, 0},
    {"request_time", DURATION, HAS_DURATION},
    {"status", STATUS, 0},
    {"request", REQUEST, HAS_REQUEST},
    {"request_method", METHOD, HAS_METHOD},
    {"request_uri", TARGET, HAS_PATH | HAS_QUERY},
    {"uri", TARGET, HAS_PATH},
    {"host", HOST, HAS_HOST},
    {"http_host", HOST, HAS_HOST},
    {"server_name", HOST, HAS_HOST},
    {"", IGNORED, 0},
};

struct field {
    const struct variable *variable;
    enum role role; /* the variable's role, or IGNORED if another field is preferred for it */
    struct text header;
    struct text after; /* the fixed text that follows; empty only at the end */
};

struct log_format {
    char *text;
    struct text before;
    size_t count;
    size_t required_count; /* how many fields a line must have for its client, time and request */
    bool has_msec;
    struct field fields[];
};

void log_format_free(struct log_format *format)
{
    if (format)
        free(format->text);
    free(format);
}

/* Reads the variable at a dollar sign, and returns what follows it. */
static char *read_variable(char *at, struct field *field)
{
    bool braced = at[1] == '{';
    char *name = at + 1 + braced;
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    field->variable = variables;
    while (field->variable->role &&
           !text_equal_nocase((struct text){name, size}, text_of(field->variable->name)))
        field->variable++;
    field->role = field->variable->role;
    if (strncmp(name, "http_", 5) == 0) {
        field->header = (struct text){name + 5, size - 5};
        for (char *c = name; c < name + size; c++)
            *c = (char)(*c == '_' ? '-' : *c);
    }
    return name + size + (braced && name[size] == '}');
}

static void ignore_redundant_fields(struct log_format *format)
{
    struct field *end = format->fields + format->count;
    for (struct field *field = format->fields; field < end; field++)
        for (const struct field *other = format->fields; other < end; other++)
            if (other->variable < field->variable &&
                (other->variable->role == field->role ||
                 (other->role == REQUEST && field->role == TARGET)))
                field->role = IGNORED;
}

static const char *read_fields(struct log_format *format)
{
    bool has_client = false, has_time = false;
    char *at = format->text + strcspn(format->text, "$");
    format->before = (struct text){format->text, (size_t)(at - format->text)};
    while (*at) {
        struct field *field = &format->fields[format->count++];
        at = read_variable(at, field);
        field->after = (struct text){at, strcspn(at, "$")};
        at += field->after.size;
        if (*at && !field->after.size)
            return "two variables have nothing between them; drop one of them";
        bool is_time = field->role >= TIME_LOCAL && field->role <= TIME_SECONDS;
        bool is_client = field->role == CLIENT || field->role == FORWARDED_FOR;
        if (is_time || is_client || field->role == REQUEST)
            format->required_count = format->count;
        has_client = has_client || is_client;
        has_time = has_time || is_time;
        format->has_msec = format->has_msec || field->role == TIME_SECONDS;
    }
    ignore_redundant_fields(format);
    return !has_client ? "it needs $remote_addr or $http_x_forwarded_for"
           : !has_time ? "it needs $time_local, $time_iso8601 or $msec"
                       : NULL;
}

struct log_format *log_format_new(const char *text, penstock_error *error)
{
    struct log_format *format = calloc(1, sizeof *format + strlen(text) * sizeof(struct field));
    if (format)
        format->text = strdup(text);
    const char *cause = format && format->text ? read_fields(format) : "out of memory";
    if (!cause)
        return format;
    pk_fail(error, PENSTOCK_INVALID, "--format %s: %s%s", pk_quote(text).text, cause,
            strchr(text, '$') ? "" : "; put it in single quotes, or the shell eats its variables");
    log_format_free(format);
    return NULL;
}

/* False if the value is a time that cannot be read. $msec is more precise than the other times, so
 * it wins. */
static bool read_value(const struct log_format *format, const struct field *field,
                       struct text value, struct entry *entry)
{
    entry->fields |= field->variable->fields;
    if (field->header.size)
        entry_add_logged_header(entry, field->header, value);
    switch (field->role) {
    case TIME_LOCAL:
        return format->has_msec || timestamp_from_common(value, &entry->time_ns);
    case TIME_ISO:
        return format->has_msec || timestamp_from_iso(value, &entry->time_ns);
    case TIME_SECONDS:
        return timestamp_from_seconds(value, &entry->time_ns);
    case DURATION:
        return !(format->has_msec || entry->needs_end) ||
               timestamp_from_seconds(value, &entry->duration_ns);
    case STATUS:
        entry_set_status(entry, value);
        break;
    case CLIENT:
        entry->client = entry_unescape(entry, value);
        break;
    case FORWARDED_FOR:
        entry->forwarded_for = entry_unescape(entry, value);
        break;
    case REQUEST:
        entry_set_request(entry, value);
        break;
    case METHOD:
        entry->method = value;
        break;
    case TARGET:
        entry->target = entry_unescape(entry, value);
        break;
    case HOST:
        entry->host = entry_unescape(entry, value);
        break;
    case IGNORED:
        break;
    }
    return true;
}

/* The size of the field's value at the start of `rest`. Spaces inside a time or a list of addresses
 * do not end it. */
static size_t value_size(const struct field *field, struct text rest)
{
    if (!field->after.size)
        return rest.size;
    size_t end =
        field->role == TIME_LOCAL ? min_u64(strlen("25/Dec/2026:19:30:00 +0000"), rest.size) : 0;
    end += find_unescaped(text_from(rest, end), field->after);
    while (field->variable->role == FORWARDED_FOR && field->after.bytes[0] == ' ' && end &&
           end < rest.size && rest.bytes[end - 1] == ',')
        end += 1 + find_unescaped(text_from(rest, end + 1), field->after);
    return end;
}

const char *entry_from_format(const struct log_format *format, struct text line,
                              struct entry *entry)
{
    static const char mismatch[] = "it does not fit --format";
    if (!text_starts_with(line, text_trim(format->before)))
        return mismatch;
    line = text_from(line, format->before.size);
    for (size_t i = 0; i < format->count; i++) {
        const struct field *field = &format->fields[i];
        size_t end = value_size(field, line);
        if (end == line.size &&
            text_trim(field->after).size + (i + 1 < format->required_count) > 0) {
            if (i < format->required_count)
                return mismatch;
            break;
        }
        if (!read_value(format, field, (struct text){line.bytes, end}, entry))
            return "its time cannot be read";
        line = text_from(line, end + field->after.size);
    }
    /* nginx logs the time at which a request ended. */
    entry->time_ns = max_i64(entry->time_ns - entry->duration_ns, 0);
    return entry->client.size || entry->forwarded_for.size ? NULL : "it has no client";
}
