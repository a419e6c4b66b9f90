#include "replay/traffic.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>

#include "base/error.h"
#include "base/numbers.h"
#include "replay/input/parser.h"

enum {
    SKIPS_SHOWN = 5,
    SAMPLE_BYTES = 200,
    EXAMPLES_TRIED = 100,
};

/* Notes the line, in case nothing can be read. A damaged one says more than a start-up message. */
static void note_example(struct traffic *traffic, struct text line)
{
    buffer_clear(&traffic->first_skipped);
    buffer_clear(&traffic->suggested_options);
    buffer_add_printable(&traffic->first_skipped,
                         (struct text){line.bytes, min_u64(line.size, SAMPLE_BYTES)});
    suggest_options(&traffic->suggested_options, traffic->options, line);
}

static void ignore(struct traffic *traffic, struct text line)
{
    if (!traffic->requests.count && !traffic->skipped && !traffic->suggested_options.size &&
        traffic->ignored < EXAMPLES_TRIED && line.bytes[0] != '#')
        note_example(traffic, line);
    traffic->ignored++;
}

static void skip(struct traffic *traffic, const struct line_reader *reader, struct text line,
                 const char *reason)
{
    if (!traffic->skipped)
        note_example(traffic, line);
    if (!traffic->skipped && reason == has_no_client) /* Any address in it is some other one. */
        buffer_clear(&traffic->suggested_options);
    if (traffic->skipped++ >= SKIPS_SHOWN)
        return;
    struct buffer path = {0};
    buffer_add_printable(&path, text_of(reader->path));
    progress_hide();
    fprintf(stderr, "penstock: %s:%" PRIu64 ": skipped: %s\n", buffer_string(&path), reader->number,
            reason);
    buffer_free(&path);
}

static bool read_lines(struct traffic *traffic, struct line_reader *reader,
                       struct log_parser *parser, penstock_error *error)
{
    for (;;) {
        struct text line;
        enum line_result result = line_reader_next(reader, &line, error);
        if (result == LINE_END || result == LINE_FAILED)
            return result == LINE_END;
        if (reader->number % PROGRESS_INTERVAL == 0)
            progress_show(
                "reading",
                (uint64_t)(reader->file_size ? gzoffset(reader->file) : gztell(reader->file)),
                reader->file_size);
        while (line.size && !line.bytes[0]) /* logrotate's copytruncate can leave NULs. */
            line = text_from(line, 1);
        line = text_trim(line);
        if (result == LINE_READ && !line.size)
            continue;
        /* Lines in the common format mostly start with the client. */
        traffic_expect_client(
            traffic, (struct text){line.bytes, parser->latest.kind == READ_COMMON
                                                   ? min_u64(text_find(line, ' '), INET6_ADDRSTRLEN)
                                                   : 0});
        const char *reason =
            result == LINE_TOO_LONG ? "it is longer than 256 KiB" : log_parser_read(parser, line);
        if (reason == not_a_request)
            ignore(traffic, line);
        else if (reason)
            skip(traffic, reader, line, reason);
        else if (!traffic_add(traffic, &parser->entry, line))
            return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    }
}

bool traffic_read(struct traffic *traffic, const char *path, penstock_error *error)
{
    struct line_reader reader;
    struct log_parser parser;
    if (!line_reader_open(&reader, path, error))
        return false;
    bool ok =
        log_parser_init(&parser, traffic->options) || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    parser.entry.needs_request_fields =
        traffic->ruleset || traffic->keeps_paths || traffic->keeps_ends;
    parser.entry.needs_end = traffic->keeps_ends;
    ok = ok && read_lines(traffic, &reader, &parser, error);
    traffic->has_log_lines |= parser.is_access_log;
    progress_hide();
    log_parser_free(&parser);
    line_reader_close(&reader);
    return ok;
}
