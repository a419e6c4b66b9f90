/* Reading a log, plain or gzipped, a line at a time in fixed memory. */
#ifndef PENSTOCK_REPLAY_LINES_H
#define PENSTOCK_REPLAY_LINES_H

#include <penstock.h>
#include <zlib.h>

#include "base/text.h"

enum {
    LINE_MAX_BYTES = 256 << 10
};

enum line_result {
    LINE_READ,
    LINE_TOO_LONG, /* it was passed over */
    LINE_END,
    LINE_FAILED,
};

struct line_reader {
    const char *path;
    int fd;
    gzFile file;
    char *bytes;
    size_t start, end; /* what is read and not yet returned */
    bool at_end;
    uint64_t file_size; /* 0 if unknown */
    uint64_t number;    /* of the latest line */
};

/* "-" is standard input. */
bool lines_open(struct line_reader *reader, const char *path, penstock_error *error);

/* The line comes without its line end or byte-order mark, and is valid until the next call. */
enum line_result lines_next(struct line_reader *reader, struct text *line, penstock_error *error);

void lines_close(struct line_reader *reader);

#endif
