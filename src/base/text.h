/* Bytes that someone else owns, and a growing buffer of our own. */
#ifndef PENSTOCK_BASE_TEXT_H
#define PENSTOCK_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Any bytes, with no NUL to end them. `bytes` may be NULL if `size` is 0. */
struct text {
    const char *bytes;
    size_t size;
};

#define TEXT(literal) ((struct text){literal, sizeof(literal) - 1})

static inline struct text text_of(const char *string)
{
    return string ? (struct text){string, strlen(string)} : TEXT("");
}

static inline bool text_equal(struct text a, struct text b)
{
    return a.size == b.size && (!a.size || memcmp(a.bytes, b.bytes, a.size) == 0);
}

static inline char ascii_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static inline bool ascii_is_letter(char c)
{
    return ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z';
}

static inline bool ascii_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Only ASCII letters have a case here, whatever the locale. */
static inline bool text_equal_nocase(struct text a, struct text b)
{
    if (a.size != b.size)
        return false;
    for (size_t i = 0; i < a.size; i++)
        if (a.bytes[i] != b.bytes[i] && ascii_lower(a.bytes[i]) != ascii_lower(b.bytes[i]))
            return false;
    return true;
}

static inline bool text_starts_with(struct text text, struct text start)
{
    return text.size >= start.size && text_equal((struct text){text.bytes, start.size}, start);
}

/* The index of the first `c`, or the size. */
static inline size_t text_find(struct text text, char c)
{
    const char *found = text.size ? memchr(text.bytes, c, text.size) : NULL;
    return found ? (size_t)(found - text.bytes) : text.size;
}

static inline bool text_has(struct text text, char c)
{
    return text_find(text, c) < text.size;
}

static inline struct text text_from(struct text text, size_t index)
{
    return index < text.size ? (struct text){text.bytes + index, text.size - index}
                             : (struct text){"", 0};
}

/* Takes what comes before the first `separator` off the front, and the separator too. */
static inline struct text text_cut(struct text *rest, char separator)
{
    struct text front = {rest->bytes, text_find(*rest, separator)};
    *rest = text_from(text_from(*rest, front.size), 1);
    return front;
}

/* Takes the first byte off if it is one of these characters, and returns whether it was. */
static inline bool text_cut_one_of(struct text *rest, const char *characters)
{
    bool is_there = rest->size && rest->bytes[0] && strchr(characters, rest->bytes[0]);
    *rest = text_from(*rest, is_there);
    return is_there;
}

/* Without a UTF-8 byte-order mark in front. */
static inline struct text text_without_mark(struct text text)
{
    return text_starts_with(text, TEXT("\xef\xbb\xbf")) ? text_from(text, 3) : text;
}

/* A line without the CR that may end it. Any line may have a mark, as files get joined. */
static inline struct text text_bare_line(struct text line)
{
    while (line.size && line.bytes[line.size - 1] == '\r')
        line.size--;
    return text_without_mark(line);
}

/* Without the spaces and tabs around it. */
struct text text_trim(struct text text);

/* Takes the next run of anything but spaces and tabs off the front. Empty at the end. */
struct text text_cut_word(struct text *rest);

/* Reads plain digits. False for anything else, or a number past 64 bits. */
bool text_to_u64(struct text text, uint64_t *number);

static inline int hex_digit_value(char c)
{
    c = ascii_lower(c);
    return ascii_is_digit(c) ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* The byte that the two hexadecimal digits at `index` stand for, or -1 if there are none. */
static inline int text_hex_byte(struct text text, size_t index)
{
    int high = index + 1 < text.size ? hex_digit_value(text.bytes[index]) : -1;
    int low = high < 0 ? -1 : hex_digit_value(text.bytes[index + 1]);
    return low < 0 ? -1 : high * 16 + low;
}

/* Takes the digits off the front. */
struct text text_cut_digits(struct text *rest);

/* Reads a number of 0 or more in any decimal spelling, such as "1000.0", "+1000" or "1e3", and
 * rounds it up exactly. One past 64 bits comes out as UINT64_MAX. False for anything else. */
bool text_to_u64_rounded_up(struct text text, uint64_t *number);

enum {
    DECIMAL_SIZE_MAX = 20
};

static inline size_t decimal_size(uint64_t number)
{
    size_t size = 1;
    for (; number >= 10000; number /= 10000)
        size += 4;
    return size + (number >= 10) + (number >= 100) + (number >= 1000);
}

/* These three write where the caller has made room, and return the end. */
static inline char *write_decimal(char *at, uint64_t number)
{
    static const char pairs[] = "000102030405060708091011121314151617181920212223242526272829"
                                "303132333435363738394041424344454647484950515253545556575859"
                                "6061626364656667686970717273747576777879"
                                "8081828384858687888990919293949596979899";
    char *end = at + decimal_size(number);
    char *digit = end;
    for (; number >= 100; number /= 100)
        memcpy(digit -= 2, pairs + number % 100 * 2, 2);
    if (number >= 10)
        memcpy(at, pairs + number * 2, 2);
    else
        *at = (char)('0' + number);
    return end;
}

static inline char *write_text(char *at, struct text text)
{
    return text.size ? (char *)memcpy(at, text.bytes, text.size) + text.size : at;
}

static inline char *write_hex_escape(char *at, unsigned char byte)
{
    static const char digits[] = "0123456789abcdef";
    return write_text(at,
                      (struct text){(char[]){'\\', 'x', digits[byte / 16], digits[byte % 16]}, 4});
}

/* All zeros is an empty buffer. After a failed allocation `failed` is set and nothing more is
 * added, so a caller checks once, at the end. */
struct buffer {
    char *bytes;
    size_t size, capacity;
    bool failed;
};

/* Makes room for `more` bytes and a NUL, and returns where they go; NULL on failure. */
char *buffer_reserve(struct buffer *buffer, size_t more);

static inline void buffer_add(struct buffer *buffer, struct text text)
{
    char *end = buffer->capacity - buffer->size > text.size && !buffer->failed
                    ? buffer->bytes + buffer->size
                    : buffer_reserve(buffer, text.size);
    if (!end || !text.size)
        return;
    memcpy(end, text.bytes, text.size);
    buffer->size += text.size;
}

static inline void buffer_add_byte(struct buffer *buffer, char byte)
{
    buffer_add(buffer, (struct text){&byte, 1});
}

static inline struct text buffer_text(const struct buffer *buffer)
{
    return (struct text){buffer->bytes ? buffer->bytes : "", buffer->size};
}

static inline void buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

/* Turns A to Z into a to z in what was added since `start`. */
void buffer_lower_from(struct buffer *buffer, size_t start);

void buffer_add_number(struct buffer *buffer, uint64_t number);

/* Nanoseconds as seconds with nine decimals. */
void buffer_add_seconds(struct buffer *buffer, int64_t ns);

/* Someone's text, fit for a terminal or a log and valid as UTF-8: whatever is not a printable
 * character is written as \xNN. */
void buffer_add_printable(struct buffer *buffer, struct text text);

/* Escaped for HTML or XML, whether in an element or in a quoted attribute. */
void buffer_add_html(struct buffer *buffer, struct text text);

__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
                                                         ...);

/* The bytes with a NUL after them, until the buffer next changes. */
const char *buffer_string(struct buffer *buffer);

void buffer_free(struct buffer *buffer);

#endif
