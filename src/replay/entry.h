/* What a line of a log says, and the readers for each kind of line. A reader returns NULL, or why
 * the line cannot be read. An entry's texts last until the next line is read into it. */
#ifndef PENSTOCK_REPLAY_ENTRY_H
#define PENSTOCK_REPLAY_ENTRY_H

#include <jansson.h>

#include "rules/request.h"

/* What a kind of line records, whether or not this request had it. */
enum {
    HAS_METHOD = 1,
    HAS_PATH = 2,
    HAS_QUERY = 4,
    HAS_REQUEST = HAS_METHOD | HAS_PATH | HAS_QUERY,
    HAS_HOST = 8,
    HAS_ALL_HEADERS = 16, /* but for credentials; without it, only those that are listed */
};

struct entry {
    int64_t time_ns;
    struct text client;
    struct text forwarded_for;
    uint64_t cost;

    bool wants_details; /* if not, the rest may be left out */
    unsigned has;
    struct text method, host, target;
    struct buffer headers; /* of struct header; one that was not sent has NULL for its value */
    struct buffer unescaped;
    json_t *json;
    char last_time[32]; /* as the last common line wrote it, which the next one mostly repeats */
    int64_t last_time_ns;
};

void entry_begin(struct entry *entry, struct text line);
void entry_free(struct entry *entry);

/* The common and combined formats: [HOST] CLIENT IDENT USER [TIME] "REQUEST" and what follows. */
const char *entry_from_common(struct text line, struct entry *entry);

/* SECONDS KEY [COST] */
const char *entry_from_trace(struct text line, struct entry *entry);
bool looks_like_trace(struct text line);

/* Caddy's and Traefik's. */
const char *entry_from_json(struct text line, struct entry *entry);

/* An nginx log_format. */
struct format;
struct format *format_new(const char *text, penstock_error *error);
void format_free(struct format *format);
const char *entry_from_format(const struct format *format, struct text line, struct entry *entry);

/* For the readers. These take text as nginx and Apache write it: escaped, and "-" for nothing. */
struct text entry_unescape(struct entry *entry, struct text text);
void entry_set_request(struct entry *entry, struct text request_line);
void entry_add_logged_header(struct entry *entry, struct text name, struct text value);

/* The index of the first `end` that no backslash escapes, or the size. */
size_t find_unescaped(struct text text, struct text end);

#endif
