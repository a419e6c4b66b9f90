/* Finding the fields in multipart/form-data. It takes only what browsers and HTTP clients send,
 * since parsers disagree about the rest: a preamble, bare line feeds, folded headers, name*. */
#include "metering/body.h"

#include "base/numbers.h"

enum state {
    AT_START,
    AFTER_DELIMITER,
    IN_HEADERS,
    IN_CONTENT,
    AT_END,
};

/* Takes a parameter's value off the front, and its semicolon. False if its quotes are wrong. */
static bool cut_value(struct text *rest, struct text *value)
{
    if (!text_cut_one_of(rest, "\"")) {
        *value = text_trim(text_cut(rest, ';'));
        return true;
    }
    size_t size = 0;
    while (size < rest->size && rest->bytes[size] != '"')
        size += rest->bytes[size] == '\\' ? 2 : 1;
    if (size >= rest->size)
        return false;
    *value = (struct text){rest->bytes, size};
    *rest = text_from(*rest, size + 1);
    return !text_trim(text_cut(rest, ';')).size;
}

unsigned header_parameter(struct text header, struct text name, struct text *value)
{
    unsigned count = 0;
    for (text_cut(&header, ';'); text_trim(header).size;) {
        struct text own = text_cut(&header, '='), found;
        while (text_cut_one_of(&own, " \t"))
            continue;
        if (!cut_value(&header, &found))
            return 2;
        struct text bare = text_trim((struct text){own.bytes, text_find(own, '*')});
        bool is_wanted = text_equal_nocase(bare, name);
        if (text_has(own, ';') || (is_wanted && (bare.size < own.size || text_has(found, '\\'))))
            return 2;
        *value = is_wanted ? found : *value;
        count += is_wanted;
    }
    return count;
}

/* Some parsers search a header for NAME=, even inside another parameter. */
static unsigned count_assignments(struct text header, struct text name)
{
    unsigned count = 0;
    for (size_t i = 0; i + name.size < header.size; i++)
        count += header.bytes[i + name.size] == '=' &&
                 text_equal_nocase((struct text){header.bytes + i, name.size}, name);
    return count;
}

bool multipart_begin(struct multipart_reader *reader, struct text content_type)
{
    struct text boundary = {0};
    if (header_parameter(content_type, TEXT("boundary"), &boundary) != 1 || !boundary.size ||
        boundary.size > BOUNDARY_MAX_BYTES || text_has(boundary, ',') || text_has(boundary, '\r') ||
        count_assignments(content_type, TEXT("boundary")) > 1)
        return false;
    write_text(write_text(reader->delimiter, TEXT("\r\n--")), boundary);
    reader->delimiter_size = 4 + boundary.size;
    reader->matched = 2;
    return true;
}

static bool read_disposition(struct body *body, struct text value)
{
    struct multipart_reader *reader = &body->multipart;
    struct text name = {0}, file = {0}, rest = value;
    unsigned files = count_assignments(value, TEXT("filename"));
    if (reader->has_name ||
        !text_equal_nocase(text_trim(text_cut(&rest, ';')), TEXT("form-data")) ||
        header_parameter(value, TEXT("name"), &name) != 1 || text_has(name, '\'') ||
        count_assignments(value, TEXT("name")) != 1 + files)
        return false;
    reader->has_name = true;
    reader->is_file = header_parameter(value, TEXT("filename"), &file);
    fields_begin_named(body, name);
    return true;
}

static bool read_header(struct body *body, struct text value)
{
    struct multipart_reader *reader = &body->multipart;
    struct text charset = TEXT("utf-8");
    if (!text_has(value, ':') || text_has(value, '\r') || text_has(value, '\0'))
        return false;
    struct text name = text_cut(&value, ':');
    value = text_trim(value);
    if (text_trim(name).size < name.size)
        return false;
    if (text_equal_nocase(name, TEXT("Content-Disposition")))
        return read_disposition(body, value);
    if (text_equal_nocase(name, TEXT("Content-Transfer-Encoding")))
        reader->is_encoded |=
            !text_equal_nocase(value, TEXT("8bit")) && !text_equal_nocase(value, TEXT("binary"));
    if (text_equal_nocase(name, TEXT("Content-Type")))
        reader->is_encoded |= header_parameter(value, TEXT("charset"), &charset) > 1 ||
                              !text_equal_nocase(charset, TEXT("utf-8"));
    return true;
}

static bool read_line(struct body *body, struct text line)
{
    struct multipart_reader *reader = &body->multipart;
    if (!line.size || line.bytes[--line.size] != '\r')
        return false;
    if (reader->state == AFTER_DELIMITER) {
        reader->state = IN_HEADERS;
        reader->has_name = reader->is_file = reader->is_encoded = false;
        return !line.size;
    }
    if (line.size)
        return read_header(body, line);
    if (reader->is_file || reader->is_encoded)
        fields_fail(body, body->filling, BODY_FIELD_NOT_PLAIN);
    body->other_tokens += reader->is_file;
    reader->state = IN_CONTENT;
    return reader->has_name;
}

static void add_content(struct body *body, struct text content)
{
    body->text_bytes += body->multipart.is_file ? 0 : content.size;
    fields_add(body, content);
}

/* Returns false if the boundary follows a bare CR or LF, where some parsers end the part. While it
 * is being matched there, `line_size` is 1. */
static bool read_content(struct body *body, struct text *bytes)
{
    struct multipart_reader *reader = &body->multipart;
    size_t plain = 0;
    while (!reader->matched && plain < bytes->size && bytes->bytes[plain] != '\r' &&
           bytes->bytes[plain] != '\n')
        plain++;
    add_content(body, (struct text){bytes->bytes, plain});
    *bytes = text_from(*bytes, plain);
    if (!bytes->size)
        return true;
    char c = bytes->bytes[0];
    if (!reader->matched && c == '\n') {
        add_content(body, TEXT("\n"));
        reader->line_size = 1;
        reader->matched = 2;
    } else if (reader->matched == 1 && c == '-') {
        add_content(body, TEXT("\r"));
        reader->line_size = 1;
        reader->matched = 3;
    } else if (c == reader->delimiter[reader->matched]) {
        reader->matched++;
    } else {
        add_content(body, text_from((struct text){reader->delimiter, reader->matched},
                                    2 * reader->line_size));
        reader->matched = reader->line_size = 0;
        return reader->state != AT_START;
    }
    *bytes = text_from(*bytes, 1);
    if (reader->matched < reader->delimiter_size)
        return true;
    fields_end(body);
    reader->matched = 0;
    reader->state = AFTER_DELIMITER;
    return !reader->line_size;
}

static bool read_byte_of_line(struct body *body, char c)
{
    struct multipart_reader *reader = &body->multipart;
    struct text line = {reader->line, reader->line_size};
    if (reader->state == AT_END)
        return json_is_blank(c);
    if (c == '\n') {
        reader->line_size = 0;
        return read_line(body, line);
    }
    if (reader->state == AFTER_DELIMITER && c == '-' && text_equal(line, TEXT("-")))
        reader->state = AT_END;
    if (line.size == sizeof reader->line)
        return false;
    reader->line[reader->line_size++] = c;
    return true;
}

void multipart_add(struct body *body, struct text bytes)
{
    while (bytes.size && !body->problem) {
        bool is_content = body->multipart.state == AT_START || body->multipart.state == IN_CONTENT;
        if (!(is_content ? read_content(body, &bytes) : read_byte_of_line(body, bytes.bytes[0])))
            body_fail(body, BODY_MALFORMED_MULTIPART);
        bytes = text_from(bytes, !is_content);
    }
}

bool multipart_has_ended(const struct multipart_reader *reader)
{
    return reader->state == AT_END;
}
