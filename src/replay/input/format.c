#include "replay/input/format.h"

#include <stdlib.h>

#include "base/numbers.h"

const char does_not_fit[] = "it does not fit the format";

enum shape {
    SHAPE_ANY,
    SHAPE_WORD,
    SHAPE_NUMBER,
    SHAPE_LEVEL,
    SHAPE_JSON,
    SHAPE_COUNT,
};

struct variable {
    const struct log_field *field; /* may be NULL */
    enum shape shape;
    bool is_list; /* with a comma and a space between its items */
    struct text header;
    struct text after; /* the fixed text that follows; empty at the end, and before a path */
};

struct log_format {
    const char *name;
    enum format_kind kind;
    char *text;
    struct text before;
    size_t count;
    size_t required_count; /* how many values a line must have for its client, time and request */
    struct variable variables[];
};

static bool has_role(const struct variable *variable, enum role role)
{
    return variable->field && variable->field->role == role;
}

static bool is_time(const struct variable *variable)
{
    return has_role(variable, ROLE_TIME) || has_role(variable, ROLE_END_TIME);
}

static bool is_client(const struct variable *variable)
{
    return has_role(variable, ROLE_CLIENT) || has_role(variable, ROLE_FORWARDED_FOR);
}

/* ---- Reading a format ----------------------------------------------------------------------- */

void log_format_free(struct log_format *format)
{
    if (format)
        free(format->text);
    free(format);
}

/* Reads the variable at a dollar sign, and returns what follows it. */
static char *read_variable(enum format_kind kind, char *at, struct variable *variable)
{
    static const char *const shapes[SHAPE_COUNT] = {"", "word", "number", "level", "json"};
    bool braced = at[1] == '{';
    char *start = at + 1 + braced;
    struct text name = {
        start,
        braced ? strcspn(start, "}")
               : strspn(start, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")};
    for (size_t i = 0; kind == FORMAT_NGINX && i < name.size; i++)
        start[i] = ascii_lower(start[i]);
    variable->field = log_field_find(name);
    if (kind == FORMAT_NGINX && variable->field && !(variable->field->flags & FIELD_NGINX))
        variable->field = NULL;
    variable->is_list =
        has_role(variable, ROLE_FORWARDED_FOR) || text_starts_with(name, TEXT("upstream_"));
    for (enum shape shape = 0; kind >= FORMAT_STRICT && shape < SHAPE_COUNT; shape++)
        variable->shape = text_equal(name, text_of(shapes[shape])) ? shape : variable->shape;
    if (kind != FORMAT_NGINX || text_starts_with(name, TEXT("http_")))
        variable->header = log_field_header(name);
    for (size_t i = name.size - variable->header.size; i < name.size; i++)
        start[i] = (char)(start[i] == '_' ? '-' : start[i]);
    return start + name.size + (braced && start[name.size]);
}

static const char *read_variables(struct log_format *format)
{
    bool has_client = false, has_time = false;
    char *at = format->text + strcspn(format->text, "$");
    format->before = (struct text){format->text, (size_t)(at - format->text)};
    while (*at) {
        struct variable *variable = &format->variables[format->count++];
        at = read_variable(format->kind, at, variable);
        variable->after = (struct text){at, strcspn(at, "$")};
        at += variable->after.size;
        if (format->count > 1 && !variable[-1].after.size && !has_role(variable, ROLE_PATH))
            return "two variables have nothing between them; drop one of them";
        if (is_time(variable) || is_client(variable) || has_role(variable, ROLE_REQUEST) ||
            variable->shape || format->kind == FORMAT_OTHER)
            format->required_count = format->count;
        has_client |= is_client(variable) || variable->shape == SHAPE_JSON;
        has_time |= is_time(variable) || has_role(variable, ROLE_DATE);
    }
    return format->kind == FORMAT_OTHER ? NULL
           : !has_client                ? "it needs $remote_addr or $http_x_forwarded_for"
           : !has_time                  ? "it needs $time_local, $time_iso8601 or $msec"
                                        : NULL;
}

struct log_format *log_format_new(const char *name, const char *text, enum format_kind kind,
                                  const char **cause)
{
    size_t count = 0;
    for (const char *at = text; *at; at++)
        count += *at == '$';
    struct log_format *format = calloc(1, sizeof *format + count * sizeof(struct variable));
    if (format)
        *format = (struct log_format){.name = name, .kind = kind, .text = strdup(text)};
    *cause = format && format->text ? read_variables(format) : "out of memory";
    if (*cause)
        log_format_free(format);
    return *cause ? NULL : format;
}

/* ---- Reading a line ------------------------------------------------------------------------- */

/* An IPv6 address has colons of its own. 0 if the text does not start with an address and a port.
 */
static size_t size_before_port(struct text text)
{
    size_t size = 0;
    for (size_t i = 0; i < text.size && text_has(TEXT("0123456789abcdefABCDEF.:"), text.bytes[i]);
         i++)
        size = text.bytes[i] == ':' ? i : size;
    return is_address((struct text){text.bytes, size}) ? size : 0;
}

/* The size of the variable's value at the start of `rest`. What is inside a time or a list of
 * addresses does not end it. */
static size_t value_size(const struct variable *variable, bool is_last, struct text rest,
                         const struct entry *entry)
{
    if (!variable->after.size)
        return is_last ? rest.size : text_find(rest, '/');
    char next = variable->after.bytes[0];
    if (next == ':' && has_role(variable, ROLE_CLIENT) && size_before_port(rest))
        return size_before_port(rest);
    struct text after_time = rest;
    size_t end = is_time(variable) && next != ']' && next != '"' &&
                         time_take(&entry->times, &after_time, &(int64_t){0})
                     ? rest.size - after_time.size
                     : 0;
    end += find_unescaped(text_from(rest, end), variable->after);
    while (variable->is_list && next == ' ' && end && end < rest.size && rest.bytes[end - 1] == ',')
        end += 1 + find_unescaped(text_from(rest, end + 1), variable->after);
    return end;
}

/* HAProxy writes -1 for a step that was not reached, and + before a count that is not final. */
static bool is_number(struct text text)
{
    bool has_sign = text.size && (text.bytes[0] == '-' || text.bytes[0] == '+');
    return text_to_u64(text_from(text, has_sign), &(uint64_t){0});
}

/* Caddy colours it for a terminal. */
static bool is_level(struct text text)
{
    static const char *const levels[] = {"trace", "debug", "info",     "notice", "warn",  "warning",
                                         "error", "crit",  "critical", "alert",  "emerg", "fatal"};
    if (text_starts_with(text, TEXT("\033["))) {
        text_cut(&text, 'm');
        text = text_cut(&text, '\033');
    }
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (text_equal_nocase(text, text_of(levels[i])))
            return true;
    return false;
}

static bool is_address_and_port(struct text text)
{
    const char *colon = text.size ? memrchr(text.bytes, ':', text.size) : NULL;
    struct text address = {text.bytes, colon ? (size_t)(colon - text.bytes) : 0};
    return colon && is_number(text_from(text, address.size + 1)) &&
           (is_address(address) || text_equal(address, TEXT("unix")));
}

static bool fits(const struct variable *variable, struct text value, struct entry *entry)
{
    switch (variable->shape) {
    case SHAPE_WORD:
        return value.size && !text_has(value, ' ') && !text_has(value, '\t');
    case SHAPE_NUMBER:
        return is_number(value);
    case SHAPE_LEVEL:
        return is_level(value);
    default:
        return is_time(variable)                 ? time_read(&entry->times, value, &(int64_t){0})
               : has_role(variable, ROLE_STATUS) ? is_number(value) || text_equal(value, TEXT("-"))
               : variable->field && variable->field->flags & FIELD_PORT ? is_address_and_port(value)
                                                                        : true;
    }
}

const char *entry_from_format(const struct log_format *format, struct json_reader *json,
                              struct text line, struct entry *entry)
{
    struct values values;
    values.recorded = values.present = 0;
    entry->format = format->name;
    entry->escaping = format->kind == FORMAT_W3C ? LOG_ESCAPING_W3C : LOG_ESCAPING_NGINX;
    if (!text_starts_with(line, text_trim(format->before)))
        return does_not_fit;
    line = text_from(line, format->before.size);
    for (size_t i = 0; i < format->count; i++) {
        const struct variable *variable = &format->variables[i];
        struct text value = {line.bytes, value_size(variable, i + 1 == format->count, line, entry)};
        if (value.size == line.size &&
            (text_trim(variable->after).size || i + 1 < format->required_count)) {
            if (i < format->required_count)
                return does_not_fit;
            break;
        }
        if (format->kind >= FORMAT_STRICT && !fits(variable, value, entry))
            return does_not_fit;
        const char *reason =
            variable->shape == SHAPE_JSON ? json_add_values(json, value, &values, entry) : NULL;
        if (reason)
            return reason;
        if (variable->field)
            values_add(&values, variable->field, value);
        if (variable->header.size)
            entry_add_logged_header(entry, variable->header, value);
        line = text_from(line, value.size + variable->after.size);
    }
    return format->kind == FORMAT_OTHER ? not_a_request : values_to_entry(&values, entry);
}
