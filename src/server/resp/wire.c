#include "server/resp/wire.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"

enum {
    LENGTH_DIGITS_MAX = 10
};

static const char too_large[] = "a command may have 64 words and 64 KiB";

static enum resp_result refuse(struct resp_command *command, const char *problem)
{
    command->problem = problem;
    return RESP_REFUSED;
}

/* Steps over the CRLF at command->size. */
static enum resp_result read_line_end(struct text bytes, struct resp_command *command)
{
    size_t at = command->size;
    if ((at < bytes.size && bytes.bytes[at] != '\r') ||
        (at + 1 < bytes.size && bytes.bytes[at + 1] != '\n'))
        return refuse(command, "a length or a word does not end with CRLF");
    command->size += 2;
    return command->size <= bytes.size ? RESP_COMPLETE : RESP_INCOMPLETE;
}

static enum resp_result read_length(struct text bytes, char type, uint64_t most,
                                    struct resp_command *command, size_t *length)
{
    if (command->size == bytes.size)
        return RESP_INCOMPLETE;
    if (bytes.bytes[command->size] != type)
        return refuse(command, "a command is an array of bulk strings");
    size_t start = command->size + 1, at = start;
    for (*length = 0; at < bytes.size && ascii_is_digit(bytes.bytes[at]); at++) {
        *length = *length * 10 + (size_t)(bytes.bytes[at] - '0');
        if (*length > most || at - start == LENGTH_DIGITS_MAX)
            return refuse(command, too_large);
    }
    if (at == start && at < bytes.size)
        return refuse(command, "a length is a number, 0 or more");
    command->size = at;
    return read_line_end(bytes, command);
}

static enum resp_result read_array(struct text bytes, struct resp_command *command)
{
    size_t count = 0, size = 0;
    enum resp_result result = read_length(bytes, '*', RESP_WORDS_MAX, command, &count);
    while (result == RESP_COMPLETE && command->count < count) {
        result = read_length(bytes, '$', sub_floored(RESP_COMMAND_MAX_BYTES, command->size),
                             command, &size);
        if (result != RESP_COMPLETE)
            break;
        command->words[command->count++] = (struct text){bytes.bytes + command->size, size};
        command->size += size;
        result = read_line_end(bytes, command);
    }
    return result;
}

/* A web page can have a browser send an HTTP request to any port, with commands in its body. So
 * nothing that follows a request line is read. */
static enum resp_result read_inline(struct text bytes, struct resp_command *command)
{
    struct text line = {bytes.bytes, text_find(bytes, '\n')};
    if (!ascii_is_letter(bytes.bytes[0]) && !text_has(TEXT(" \t\r\n"), bytes.bytes[0]))
        return refuse(command, "this port speaks the Redis protocol, and this is not a command");
    if (line.size >= RESP_COMMAND_MAX_BYTES)
        return refuse(command, too_large);
    if (line.size == bytes.size)
        return RESP_INCOMPLETE;
    command->size = line.size + 1;
    line = text_bare_line(line);
    if (text_has(line, '"') || text_has(line, '\''))
        return refuse(command, "a line of words may have no quotes; send an array");
    for (struct text word; (word = text_cut_word(&line)).size;) {
        if (command->count == RESP_WORDS_MAX)
            return refuse(command, too_large);
        if (text_starts_with(word, TEXT("HTTP/")))
            return refuse(command, "this port speaks the Redis protocol, not HTTP");
        command->words[command->count++] = word;
    }
    return RESP_COMPLETE;
}

enum resp_result resp_read(struct text bytes, struct resp_command *command)
{
    command->size = command->count = 0;
    command->is_inline = bytes.bytes[0] != '*';
    return command->is_inline ? read_inline(bytes, command) : read_array(bytes, command);
}

bool resp_read_integer(struct text word, int64_t *number)
{
    bool is_negative = word.size && word.bytes[0] == '-';
    uint64_t digits;
    if (!text_to_u64(text_from(word, is_negative || (word.size && word.bytes[0] == '+')),
                     &digits) ||
        digits > INT64_MAX)
        return false;
    *number = is_negative ? -(int64_t)digits : (int64_t)digits;
    return true;
}

void resp_write_number(struct buffer *out, char type, int64_t number)
{
    char line[DECIMAL_SIZE_MAX + 4] = {type, '-'};
    char *end =
        write_decimal(line + 1 + (number < 0), number < 0 ? -(uint64_t)number : (uint64_t)number);
    buffer_add(out, (struct text){line, (size_t)(write_text(end, TEXT("\r\n")) - line)});
}

void resp_write_string(struct buffer *out, struct text text)
{
    resp_write_number(out, '$', (int64_t)text.size);
    buffer_add(out, text);
    buffer_add(out, TEXT("\r\n"));
}

void resp_write_error(struct buffer *out, const char *format, ...)
{
    char message[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    buffer_add_byte(out, '-');
    buffer_add_printable(out, text_of(message));
    buffer_add(out, TEXT("\r\n"));
}
