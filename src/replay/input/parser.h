/* Finding the format of each line of a file, and parsing the line by it. */
#ifndef PENSTOCK_REPLAY_INPUT_PARSER_H
#define PENSTOCK_REPLAY_INPUT_PARSER_H

#include <penstock.h>
#include <zlib.h>

#include "base/text.h"
#include "replay/input/format.h"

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

/* ---- Words ----------------------------------------------------------------------------------- */

/* A line of unknown format as a row of words, to tell the user what is in it. */

/* Adds the options that come nearest to reading the line, or nothing if it has neither an address
 * nor a time. They are safe to paste into a shell. */
void suggest_options(struct buffer *out, const struct log_options *options, struct text line);

bool address_is_private(const struct address *address);

/* Looks for a public address, and adds which field holds it. */
bool find_public_address(struct buffer *out, struct text line);

/* ---- Lines ----------------------------------------------------------------------------------- */

/* Reading a log, plain or gzipped, a line at a time in fixed memory. */

enum {
    LINE_MAX_BYTES = 256 << 10
};

enum line_result {
    LINE_READ,
    LINE_TOO_LONG, /* the line was skipped */
    LINE_END,
    LINE_FAILED,
};

struct line_reader {
    const char *path;
    int fd;
    gzFile file;
    char *bytes;
    size_t start, end; /* the bytes that are read but not yet returned */
    bool at_end;
    uint64_t file_size; /* 0 if unknown */
    uint64_t number;    /* of the latest line */
};

/* "-" is standard input. */
bool line_reader_open(struct line_reader *reader, const char *path, penstock_error *error);

/* The line comes without its line end or byte-order mark, and is valid until the next call. */
enum line_result line_reader_next(struct line_reader *reader, struct text *line,
                                  penstock_error *error);

void line_reader_close(struct line_reader *reader);

#endif
