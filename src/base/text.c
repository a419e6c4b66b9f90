#include "base/text.h"

#include <locale.h>
#include <penstock.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
#include <wctype.h>

#include "base/numbers.h"

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

struct text text_trim(struct text text)
{
    while (text.size && is_blank(text.bytes[0]))
        text = text_from(text, 1);
    while (text.size && is_blank(text.bytes[text.size - 1]))
        text.size--;
    return text;
}

struct text text_cut_word(struct text *rest)
{
    struct text word = text_trim(*rest);
    size_t size = 0;
    while (size < word.size && !is_blank(word.bytes[size]))
        size++;
    *rest = text_from(word, size);
    word.size = size;
    return word;
}

bool text_to_u64(struct text text, uint64_t *number)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = (unsigned)(text.bytes[i] - '0');
        if (digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, digit, &sum))
            return false;
    }
    *number = sum;
    return text.size > 0;
}

struct text text_cut_digits(struct text *rest)
{
    struct text digits = {rest->bytes, 0};
    while (digits.size < rest->size && ascii_is_digit(rest->bytes[digits.size]))
        digits.size++;
    *rest = text_from(*rest, digits.size);
    return digits;
}

/* Returns whether it was a minus. */
static bool cut_sign(struct text *rest)
{
    bool is_minus = text_starts_with(*rest, TEXT("-"));
    text_cut_one_of(rest, "+-");
    return is_minus;
}

/* strtod would do for small numbers, but it depends on the locale, and has only 53 bits. */
bool text_to_u64_rounded_up(struct text text, uint64_t *number)
{
    bool is_negative = cut_sign(&text);
    struct text whole = text_cut_digits(&text);
    struct text fraction = text_cut_one_of(&text, ".") ? text_cut_digits(&text) : TEXT("");
    size_t digits = whole.size + fraction.size, before_point = whole.size;
    if (text_cut_one_of(&text, "eE")) {
        bool moves_left = cut_sign(&text);
        struct text written = text_cut_digits(&text);
        uint64_t power = UINT64_MAX;
        if (!text_to_u64(written, &power) && !written.size)
            return false;
        power = min_u64(power, digits + DECIMAL_SIZE_MAX);
        before_point = moves_left ? sub_floored(before_point, power) : before_point + power;
    }
    uint128 sum = 0;
    bool has_fraction = false;
    for (size_t i = 0; i < max_u64(digits, before_point); i++) {
        int digit = i < whole.size ? whole.bytes[i] - '0'
                    : i < digits   ? fraction.bytes[i - whole.size] - '0'
                                   : 0;
        if (i < before_point)
            sum = min_u128(sum * 10 + (unsigned)digit, UINT64_MAX);
        else
            has_fraction |= digit != 0;
    }
    *number = add_capped((uint64_t)sum, has_fraction);
    return digits && !text.size && !(is_negative && *number);
}

char *buffer_reserve(struct buffer *buffer, size_t more)
{
    if (buffer->failed)
        return NULL;
    if (buffer->capacity - buffer->size <= more) {
        size_t capacity = buffer->size + more + buffer->capacity / 2 + 64;
        char *bytes = realloc(buffer->bytes, capacity);
        if (!bytes) {
            buffer->failed = true;
            return NULL;
        }
        buffer->bytes = bytes;
        buffer->capacity = capacity;
    }
    return buffer->bytes + buffer->size;
}

static inline void lower(char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(bytes[i] >= 'A' && bytes[i] <= 'Z' ? bytes[i] - 'A' + 'a' : bytes[i]);
}

/* Compilers turn a loop of a fixed length into vector instructions. */
void buffer_lower_from(struct buffer *buffer, size_t start)
{
    const size_t block = 16;
    for (; start + block <= buffer->size; start += block)
        lower(buffer->bytes + start, block);
    if (start < buffer->size)
        lower(buffer->bytes + start, buffer->size - start);
}

void buffer_add_number(struct buffer *buffer, uint64_t number)
{
    char *at = buffer_reserve(buffer, decimal_size(number));
    if (at)
        buffer->size = (size_t)(write_decimal(at, number) - buffer->bytes);
}

void buffer_add_seconds(struct buffer *buffer, int64_t ns)
{
    /* The leading 1 keeps the zeros after it, and then gives way to the point. */
    char decimals[10];
    write_decimal(decimals, (uint64_t)(PENSTOCK_SECOND + ns % PENSTOCK_SECOND));
    decimals[0] = '.';
    buffer_add_number(buffer, (uint64_t)(ns / PENSTOCK_SECOND));
    buffer_add(buffer, (struct text){decimals, sizeof decimals});
}

/* The bytes of the printable character that the text starts with, or 0. */
static size_t printable_size(struct text text)
{
    if (text.bytes[0] >= ' ' && text.bytes[0] <= '~')
        return 1;
    wchar_t c;
    size_t size = mbrtowc(&c, text.bytes, text.size, &(mbstate_t){0});
    return size <= text.size && iswprint((wint_t)c) ? size : 0;
}

static locale_t utf8;

static void open_utf8(void)
{
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

void buffer_add_printable(struct buffer *buffer, struct text text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_utf8);
    locale_t callers = uselocale(utf8);
    while (text.size) {
        size_t size = printable_size(text);
        char escape[4];
        if (!size)
            write_hex_escape(escape, (unsigned char)text.bytes[0]);
        buffer_add(buffer, size ? (struct text){text.bytes, size} : (struct text){escape, 4});
        text = text_from(text, size ? size : 1);
    }
    uselocale(callers);
}

void buffer_add_html(struct buffer *buffer, struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text_has(TEXT("<>&\"'"), text.bytes[i]))
            buffer_printf(buffer, "&#%d;", text.bytes[i]);
        else
            buffer_add_byte(buffer, text.bytes[i]);
    }
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    int size = vsnprintf(NULL, 0, format, arguments);
    char *end = size < 0 ? NULL : buffer_reserve(buffer, (size_t)size);
    if (end)
        buffer->size += (size_t)vsnprintf(end, (size_t)size + 1, format, again);
    va_end(again);
    va_end(arguments);
}

const char *buffer_string(struct buffer *buffer)
{
    char *end = buffer_reserve(buffer, 0);
    if (!end)
        return "";
    *end = '\0';
    return buffer->bytes;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
