/* One line of a log, parsed, and what the parsers of the log formats share.
 *
 * A parser's entry_from_* returns NULL, or the reason why the line is no request. An entry's texts
 * last until the next line is parsed into it. */
#ifndef PENSTOCK_REPLAY_INPUT_ENTRY_H
#define PENSTOCK_REPLAY_INPUT_ENTRY_H

#include "base/timestamp.h"
#include "rules/request/request.h"

/* ---- Times ----------------------------------------------------------------------------------- */

/* Times and durations, in the forms that logs have. */

enum {
    CACHED_TIME_MAX = 32
};

/* Set the first two members, and zero the rest. */
struct time_reader {
    const char *pattern;     /* for strptime, or NULL */
    const struct zone *zone; /* of the times that name none; NULL for UTC */

    /* The minute of the previous time, which the next one usually shares. */
    char minute[CACHED_TIME_MAX]; /* that time's text */
    size_t size, seconds_at;      /* 0 if there is none */
    int64_t minute_ns;
};

/* Takes a time off the front: a date, or a count of seconds, milliseconds, microseconds or
 * nanoseconds since 1970. */
bool time_take(const struct time_reader *reader, struct text *text, int64_t *time_ns);

/* The same for a text that holds nothing else. */
bool time_read(struct time_reader *reader, struct text text, int64_t *time_ns);

/* Reads a count of `unit_ns`, or a duration with its units as Go writes it: "1m2.5s". */
bool duration_read(struct text text, int64_t unit_ns, int64_t *duration_ns);

/* ---- Entries --------------------------------------------------------------------------------- */

/* The fields that a log format records, whether or not this request had a value for them. */
enum {
    HAS_METHOD = 1,
    HAS_PATH = 2,
    HAS_QUERY = 4,
    HAS_REQUEST = HAS_METHOD | HAS_PATH | HAS_QUERY,
    HAS_HOST = 8,
    HAS_ALL_HEADERS = 16, /* except credentials; without this flag, only those in `headers` */
    HAS_STATUS = 32,
    HAS_DURATION = 64,
};

/* How a format writes the bytes that would end a field. */
enum log_escaping {
    LOG_ESCAPING_NGINX, /* and Apache's: \" and \x22 */
    LOG_ESCAPING_JSON,
    LOG_ESCAPING_W3C, /* + or %20 for a space */
};

struct entry {
    const char *format; /* its name */
    int64_t time_ns;
    struct text client, forwarded_for;
    const char *client_field, *forwarded_field; /* the names of the fields that gave those two */
    uint64_t cost;

    bool needs_request_fields; /* if false, a parser may skip the members below */
    unsigned fields;           /* HAS_ flags */
    struct text method, host, target;
    bool needs_end; /* the same for these two */
    unsigned status;
    int64_t duration_ns;
    header_array headers; /* one that is logged as not sent has a NULL value */

    enum log_escaping escaping;
    struct buffer unescaped, header_names; /* neither moves within a line */
    struct time_reader times;
};

/* The reason for a line that is whole, but is something else, such as a start-up message. */
extern const char not_a_request[];

/* The reason for a line whose field for the client is empty. */
extern const char has_no_client[];

/* Resets the entry for a new line. */
void entry_begin(struct entry *entry, struct text line);
void entry_free(struct entry *entry);

/* For the parsers. These take text as it is logged: escaped, and "-" for no value. Under
 * LOG_ESCAPING_JSON, a text with a backslash must lie between its quotes. */
struct text entry_unescape(struct entry *entry, struct text text);
void entry_set_request(struct entry *entry, struct text request_line);
void entry_set_status(struct entry *entry, struct text status);
void entry_add_logged_header(struct entry *entry, struct text name, struct text value);

/* A copy of a header's name. That of a variable, such as user_agent, gets dashes. It is empty if
 * the line's names are together much longer than the line. */
struct text entry_header_name(struct entry *entry, struct text name, bool is_variable);

/* The index of the first `end` that no backslash escapes, or the size. */
static inline size_t find_unescaped(struct text text, struct text end)
{
    for (size_t at = 0;; at++) {
        at += text_find(text_from(text, at), end.bytes[0]);
        if (at >= text.size)
            return text.size;
        size_t backslashes = 0;
        while (backslashes < at && text.bytes[at - 1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0 && (end.size == 1 || text_starts_with(text_from(text, at), end)))
            return at;
    }
}

static inline bool is_address(struct text text)
{
    return address_parse(text, &(struct address){0});
}

#endif
