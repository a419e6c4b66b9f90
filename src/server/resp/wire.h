/* The Redis protocol's bytes: reading commands, and writing replies. No I/O. */
#ifndef PENSTOCK_SERVER_RESP_WIRE_H
#define PENSTOCK_SERVER_RESP_WIRE_H

#include "base/text.h"

enum {
    RESP_WORDS_MAX = 64,
    RESP_COMMAND_MAX_BYTES = 64 << 10,
};

/* Its words point into the bytes that were read. The first is its name; an empty line has none. */
struct resp_command {
    size_t size, count;
    bool is_inline; /* a line of words, as a person types it */
    const char *problem;
    struct text words[RESP_WORDS_MAX];
};

enum resp_result {
    RESP_INCOMPLETE,
    RESP_COMPLETE,
    RESP_REFUSED, /* `problem` says why; the connection cannot go on */
};

/* Reads the command at the front of `bytes`, which is not empty. */
enum resp_result resp_read(struct text bytes, struct resp_command *command);

/* Reads digits with an optional sign. */
bool resp_read_integer(struct text word, int64_t *number);

/* `type` is ':' for an integer, '*' for an array's length, and so on. */
void resp_write_number(struct buffer *out, char type, int64_t number);

void resp_write_string(struct buffer *out, struct text text);

/* The message starts with its code, such as ERR. It is made into one printable line. */
__attribute__((format(printf, 2, 3))) void resp_write_error(struct buffer *out, const char *format,
                                                            ...);

#endif
