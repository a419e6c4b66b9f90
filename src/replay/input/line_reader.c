#include "replay/input/parser.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

enum {
    CAPACITY = LINE_MAX_BYTES + sizeof "\r\n" - 1
};

bool line_reader_open(struct line_reader *reader, const char *path, penstock_error *error)
{
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        pk_fail(error, PENSTOCK_INVALID, "cannot open %s: %s", pk_quote(path).text,
                strerror(errno));
        return false;
    }
    *reader = (struct line_reader){.path = path, .fd = fd};
    struct stat status;
    reader->file_size =
        fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    reader->bytes = malloc(CAPACITY);
    reader->file = reader->bytes ? gzdopen(fd, "r") : NULL;
    if (!reader->file) {
        close(fd);
        free(reader->bytes);
        pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
        return false;
    }
    gzbuffer(reader->file, 64 << 10);
    return true;
}

static bool fill(struct line_reader *reader, penstock_error *error)
{
    memmove(reader->bytes, reader->bytes + reader->start, reader->end - reader->start);
    reader->end -= reader->start;
    reader->start = 0;
    int size =
        gzread(reader->file, reader->bytes + reader->end, (unsigned)(CAPACITY - reader->end));
    if (size > 0) {
        reader->end += (size_t)size;
        return true;
    }
    int cause;
    gzerror(reader->file, &cause);
    reader->at_end = true;
    /* zlib silently ignores anything after the gzip data, which would lose requests. */
    if (cause == Z_OK && !gzdirect(reader->file) &&
        read(reader->fd, reader->bytes + reader->end, 1) > 0)
        return pk_fail(error, PENSTOCK_INVALID,
                       "cannot read %s: other data follows the gzip data; give each file apart",
                       pk_quote(reader->path).text);
    if (cause != Z_OK)
        pk_fail(error, PENSTOCK_INVALID, "cannot read %s: %s", pk_quote(reader->path).text,
                cause == Z_ERRNO       ? strerror(errno)
                : cause == Z_BUF_ERROR ? "the gzip data is cut off"
                                       : "the gzip data is damaged");
    return cause == Z_OK;
}

enum line_result line_reader_next(struct line_reader *reader, struct text *line,
                                  penstock_error *error)
{
    bool too_long = false;
    for (;;) {
        struct text buffered = {reader->bytes + reader->start, reader->end - reader->start};
        size_t size = text_find(buffered, '\n');
        if (size < buffered.size || (reader->at_end && (size || too_long))) {
            reader->start += size + (size < buffered.size);
            reader->number++;
            *line = text_bare_line((struct text){buffered.bytes, size});
            return too_long || line->size > LINE_MAX_BYTES ? LINE_TOO_LONG : LINE_READ;
        }
        if (reader->at_end)
            return LINE_END;
        if (buffered.size == CAPACITY) {
            too_long = true;
            reader->start = reader->end;
        }
        if (!fill(reader, error))
            return LINE_FAILED;
    }
}

void line_reader_close(struct line_reader *reader)
{
    gzclose(reader->file);
    free(reader->bytes);
}
