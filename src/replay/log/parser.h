/* Finding the format of each line of a file, and parsing the line by it. */
#ifndef PENSTOCK_REPLAY_LOG_PARSER_H
#define PENSTOCK_REPLAY_LOG_PARSER_H

#include "replay/log/format.h"

/* What the user has said about the logs. All zeros is nothing. */
struct log_options {
    const struct log_format *format;
    struct named_fields fields;
    const char *time_pattern;
    const struct zone *zone;
};

/* One way to read a line. */
struct reading {
    enum {
        READ_NOTHING,
        READ_COMMON,
        READ_JSON,
        READ_KNOWN,
        READ_TRACE,
    } kind;
    size_t known;        /* an index into known_formats */
    size_t prefix_words; /* that come before that format */
};

struct log_parser {
    const struct log_options *options;
    struct entry entry;
    bool is_access_log; /* some line was a request, and not from a trace */

    struct reading latest; /* which the next line most likely needs too */
    struct json_reader json;
    struct log_format **known;
    bool has_w3c_fields;
    struct log_format *w3c_with_spaces, *w3c_with_tabs;
};

/* False without memory. Free it even then. */
bool log_parser_init(struct log_parser *parser, const struct log_options *options);

/* Parses a line that is trimmed and not empty into the parser's entry. Returns NULL,
 * not_a_request, or why the line is damaged. */
const char *log_parser_read(struct log_parser *parser, struct text line);

void log_parser_free(struct log_parser *parser);

#endif
