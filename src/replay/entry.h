/* One line of a log, parsed, and what the parsers of the log formats share.
 *
 * Each entry_*.c parses one format. Its entry_from_* returns NULL, or the reason why the line
 * cannot be read. An entry's texts last until the next line is parsed into it. */
#ifndef PENSTOCK_REPLAY_ENTRY_H
#define PENSTOCK_REPLAY_ENTRY_H

#include <jansson.h>

#include "rules/request.h"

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

struct entry {
    int64_t time_ns;
    struct text client;
    struct text forwarded_for;
    uint64_t cost;

    bool needs_request_fields; /* if false, a parser may skip the members below */
    unsigned fields;           /* HAS_ flags */
    struct text method, host, target;
    bool needs_end; /* the same for these two */
    unsigned status;
    int64_t duration_ns;
    header_array headers; /* one that is logged as not sent has a NULL value */
    struct buffer unescaped;
    json_t *json;

    /* The minute of the previous common-format line, which the next line usually shares. */
    char last_minute[32]; /* its time as text, with 00 for the seconds; empty if there is none */
    int64_t last_minute_ns;
};

/* Resets the entry for a new line. */
void entry_begin(struct entry *entry, struct text line);
void entry_free(struct entry *entry);

/* For the parsers. These take text as nginx and Apache log it: escaped, and "-" for no value. */
struct text entry_unescape(struct entry *entry, struct text text);
void entry_set_request(struct entry *entry, struct text request_line);
void entry_set_status(struct entry *entry, struct text status);
void entry_add_logged_header(struct entry *entry, struct text name, struct text value);

/* The index of the first `end` that no backslash escapes, or the size. */
size_t find_unescaped(struct text text, struct text end);

#endif
