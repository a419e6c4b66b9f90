/* Building a tree for each line would take ten times as long as all the rest of a replay. So this
 * goes over the text once, and notes where the useful values are. A line nearly always has the keys
 * of the line before it, in the same order, so each key is first compared with the one that came
 * next last time. */
#include "replay/input/format.h"

#include <stdio.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    DEPTH_MAX = 32,
    KEYS_MAX = 10000,    /* after which they are forgotten */
    PATH_MAX_SIZE = 200, /* a longer one is cut, and means nothing */
    TOP = 0,             /* the number of the empty path */
};

struct json_key {
    uint32_t parent, next;
    const struct log_field *field; /* may be NULL */
    uint8_t header_size;           /* the end of its path names a header, unless this is 0 */
    bool is_variable;              /* its header is spelled as nginx's variables spell it */
    bool lists_all_headers;
    char quoted[40]; /* "key": if that fits, else empty */
    uint8_t quoted_size;
};

struct scan {
    struct json_reader *reader;
    const char *at, *end;
    uint32_t previous;
    struct values *values;
    struct entry *entry;
};

/* ---- Keys ----------------------------------------------------------------------------------- */

bool named_fields_add(struct named_fields *named, char *text, penstock_error *error)
{
    static const char *const names[ROLE_COUNT] = {
        [ROLE_CLIENT] = "client",   [ROLE_TIME] = "time",        [ROLE_METHOD] = "method",
        [ROLE_PATH] = "path",       [ROLE_HOST] = "host",        [ROLE_STATUS] = "status",
        [ROLE_REQUEST] = "request", [ROLE_DURATION] = "duration"};
    struct text path = text_of(text), name = text_cut(&path, '=');
    for (enum role role = 0; path.size && role < ROLE_COUNT; role++) {
        if (!names[role] || !text_equal(name, text_of(names[role])))
            continue;
        const struct log_field *known = log_field_find(path);
        struct log_field *field = &named->of[role];
        *field = known && known->role == role ? *known : (struct log_field){path.bytes, role, 0, 0};
        char *colon = role == ROLE_DURATION ? strrchr(text, ':') : NULL, one[8];
        if (colon && snprintf(one, sizeof one, "1%s", colon + 1) < (int)sizeof one &&
            duration_read(text_of(one), 0, &field->unit_ns))
            *colon = '\0';
        else if (role == ROLE_DURATION && !field->unit_ns)
            return pk_fail(error, PENSTOCK_INVALID,
                           "--field %s needs the duration's unit at its end: :s, :ms, :us or :ns",
                           pk_quote(text).text);
        return true;
    }
    return pk_fail(error, PENSTOCK_INVALID,
                   "--field %s is not like client=a.b; it can name the client, time, method, "
                   "path, request, host, status or duration",
                   pk_quote(text).text);
}

static const struct log_field *field_at(const struct named_fields *named, struct text path)
{
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (named->of[role].name && text_equal(path, text_of(named->of[role].name)))
            return &named->of[role];
    const struct log_field *field = log_field_find(path);
    if (!field)
        return NULL;
    enum role rival = field->role == ROLE_FORWARDED_FOR ? ROLE_CLIENT
                      : field->role == ROLE_REQUEST     ? ROLE_PATH
                                                        : field->role;
    return named->of[field->role].name || named->of[rival].name ? NULL : field;
}

/* Returns the key's number, or NO_STRING without memory. */
static uint32_t add_key(struct json_reader *reader, uint32_t parent, struct text name)
{
    struct buffer *path = &reader->path;
    buffer_clear(path);
    if (parent != TOP) {
        buffer_add(path, string_table_text(&reader->paths, parent));
        buffer_add_byte(path, '.');
    }
    buffer_add(path, name);
    struct text text = {path->bytes, min_u64(path->size, PATH_MAX_SIZE)};
    uint32_t number = path->failed ? NO_STRING : string_table_add(&reader->paths, text);
    if (number == NO_STRING || number < reader->keys.count)
        return number;

    struct text header = log_field_header(text);
    struct json_key key = {
        .parent = parent,
        .field = field_at(reader->named, text),
        .header_size =
            header.bytes + header.size == text.bytes + text.size ? (uint8_t)header.size : 0,
        .is_variable = !text_has(text, '.') && !text_starts_with(text, TEXT("request_")),
        .lists_all_headers =
            text_equal(text, TEXT("request.headers")) || text_equal(text, TEXT("req.headers"))};
    if (name.size + 3 <= sizeof key.quoted)
        key.quoted_size = (uint8_t)(write_text(write_text(write_text(key.quoted, TEXT("\"")), name),
                                               TEXT("\":")) -
                                    key.quoted);
    array_add(&reader->keys, key);
    return reader->keys.failed ? NO_STRING : number;
}

/* ---- Scanning ------------------------------------------------------------------------------- */

/* The next byte that is no blank, or NUL at the end. */
static inline char peek(struct scan *scan)
{
    for (; scan->at < scan->end; scan->at++)
        if (*scan->at != ' ' && *scan->at != '\t')
            return *scan->at;
    return '\0';
}

static inline bool take(struct scan *scan, char c)
{
    bool is_there = peek(scan) == c;
    scan->at += is_there;
    return is_there;
}

/* From just after its opening quote. */
static inline bool take_string(struct scan *scan, struct text *string)
{
    struct text rest = {scan->at, (size_t)(scan->end - scan->at)};
    *string = (struct text){scan->at, find_unescaped(rest, TEXT("\""))};
    scan->at += min_u64(string->size + 1, rest.size);
    return string->size < rest.size;
}

/* A number, true, false or null, which gives no text. */
static inline bool take_word(struct scan *scan, struct text *word)
{
    const char *start = scan->at;
    while (scan->at < scan->end &&
           (ascii_is_digit(*scan->at) || *scan->at == '.' || ascii_is_letter(*scan->at) ||
            *scan->at == '-' || *scan->at == '+'))
        scan->at++;
    *word =
        (struct text){start, scan->at > start && *start == 'n' ? 0 : (size_t)(scan->at - start)};
    return scan->at > start;
}

/* Takes a key and its colon. NO_STRING if there is none. */
static inline uint32_t take_key(struct scan *scan, uint32_t parent)
{
    struct json_reader *reader = scan->reader;
    uint32_t number = reader->keys.items[scan->previous].next;
    const struct json_key *expected = &reader->keys.items[number];
    struct text name;
    peek(scan);
    if (expected->parent == parent && expected->quoted_size &&
        expected->quoted_size <= scan->end - scan->at &&
        memcmp(scan->at, expected->quoted, expected->quoted_size) == 0) {
        scan->at += expected->quoted_size;
    } else {
        if (!take(scan, '"') || !take_string(scan, &name) || !take(scan, ':') ||
            (number = add_key(reader, parent, name)) == NO_STRING)
            return NO_STRING;
        reader->keys.items[scan->previous].next = number;
    }
    return scan->previous = number;
}

static void add_header(struct scan *scan, uint32_t number, struct text *name, struct text value)
{
    const struct json_key *key = &scan->reader->keys.items[number];
    struct entry *entry = scan->entry;
    if (!name->size) {
        struct text path = string_table_text(&scan->reader->paths, number);
        *name = entry_header_name(entry, text_from(path, path.size - key->header_size),
                                  key->is_variable);
    }
    if (!text_equal(value, TEXT("REDACTED")))
        entry_add_logged_header(entry, *name, value);
}

/* The items of an array all count as values of its key. */
/* NOLINTNEXTLINE(misc-no-recursion): it is DEPTH_MAX deep at most */
static bool take_value(struct scan *scan, uint32_t key, unsigned depth, struct text *header)
{
    struct text value, inner_header;
    if (take(scan, '"')) {
        if (!take_string(scan, &value))
            return false;
    } else if (depth < DEPTH_MAX && take(scan, '{')) {
        scan->entry->fields |=
            scan->reader->keys.items[key].lists_all_headers ? HAS_ALL_HEADERS : 0;
        for (bool more = peek(scan) != '}'; more; more = take(scan, ',')) {
            uint32_t member = take_key(scan, key);
            inner_header.size = 0;
            if (member == NO_STRING || !take_value(scan, member, depth + 1, &inner_header))
                return false;
        }
        return take(scan, '}');
    } else if (depth < DEPTH_MAX && take(scan, '[')) {
        for (bool more = peek(scan) != ']'; more; more = take(scan, ','))
            if (!take_value(scan, key, depth + 1, header))
                return false;
        return take(scan, ']');
    } else if (!take_word(scan, &value)) {
        return false;
    }
    const struct json_key *known = &scan->reader->keys.items[key];
    if (known->field)
        values_add(scan->values, known->field, value);
    if (known->header_size && scan->entry->needs_request_fields)
        add_header(scan, key, header, value);
    return true;
}

void json_reader_free(struct json_reader *reader)
{
    string_table_free(&reader->paths);
    array_free(&reader->keys);
    buffer_free(&reader->path);
    *reader = (struct json_reader){.named = reader->named};
}

const char *json_add_values(struct json_reader *reader, struct text object, struct values *values,
                            struct entry *entry)
{
    if (reader->keys.count > KEYS_MAX || reader->keys.failed)
        json_reader_free(reader);
    if (!reader->keys.count && add_key(reader, TOP, TEXT("")) != TOP)
        return "there is no memory to read it";
    struct scan scan = {reader, object.bytes, object.bytes + object.size, TOP, values, entry};
    entry->escaping = LOG_ESCAPING_JSON;
    bool is_whole = peek(&scan) == '{' && take_value(&scan, TOP, 0, &(struct text){0});
    take(&scan, ','); /* Some formats end so, to make the file the inside of an array. */
    return is_whole && !peek(&scan) && scan.at == scan.end ? NULL
                                                           : "it starts like JSON, but is not";
}

const char *entry_from_json(struct json_reader *reader, struct text line, struct entry *entry)
{
    enum {
        OF_A_REQUEST = 1 << ROLE_REQUEST | 1 << ROLE_METHOD
    };
    struct values values;
    values.recorded = values.present = 0;
    entry->format = "JSON";
    const char *reason = json_add_values(reader, line, &values, entry);
    if (reason)
        return reason;
    bool names_client = values.recorded & (1 << ROLE_CLIENT | 1 << ROLE_FORWARDED_FOR);
    if (!names_client)
        return values.present & OF_A_REQUEST
                   ? "none of its fields is known as the client; see --field"
                   : not_a_request;
    return values_to_entry(&values, entry);
}
