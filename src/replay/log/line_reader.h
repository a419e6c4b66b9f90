/* Reading a log, plain or gzipped, a line at a time in fixed memory. */
#ifndef PENSTOCK_REPLAY_LOG_LINE_READER_H
#define PENSTOCK_REPLAY_LOG_LINE_READER_H

#include <penstock.h>
#include <zlib.h>

#include "base/text.h"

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
