/* A JSON tokenizer that takes its input in pieces, and keeps none of it. A string's text comes in
 * pieces too, which the streaming parsers that Debian has cannot do. */
#ifndef PENSTOCK_METERING_JSON_H
#define PENSTOCK_METERING_JSON_H

#include "base/text.h"

enum {
    JSON_DEPTH_MAX = 128,
    JSON_WORD_MAX_BYTES = 256,
};

enum json_token {
    JSON_NONE, /* the input is used up */
    JSON_MALFORMED,
    JSON_TOO_DEEP,
    JSON_OBJECT,
    JSON_ARRAY,
    JSON_CLOSE,
    JSON_NAME,       /* decoded, and cut off after JSON_WORD_MAX_BYTES */
    JSON_WORD,       /* what should be a number, true, false or null; cut off likewise */
    JSON_STRING,     /* its start */
    JSON_TEXT,       /* a piece of that string, decoded */
    JSON_STRING_END, /* with its last piece */
};

/* All zeros is ready for a value. Once `depth` is back at 0, another value may follow. */
struct json {
    uint8_t state, hex_digits;
    bool is_in_name, word_is_cut;
    uint32_t code, high_surrogate;
    uint32_t depth;
    uint64_t skipped_depth;
    uint64_t objects[JSON_DEPTH_MAX / 64]; /* a bit for each level that is no array */
    char character[8];
    size_t word_size;
    char word[JSON_WORD_MAX_BYTES];
};

static inline void json_reset(struct json *json)
{
    memset(json, 0, offsetof(struct json, word));
}

/* Takes the next token off `input`. `text` lasts until the next call. An error is final. */
enum json_token json_next(struct json *json, struct text *input, struct text *text);

/* Right after JSON_OBJECT or JSON_ARRAY: passes over all up to its JSON_CLOSE, at any depth and
 * without checking it. */
void json_skip(struct json *json);

/* Whether it is between two values at the top, and has not failed. */
static inline bool json_is_at_rest(const struct json *json)
{
    return !json->depth && !json->state;
}

bool json_is_in_array(const struct json *json);
bool json_word_is_valid(struct text word);

/* How many bytes at the front stand for themselves in a string. */
size_t json_plain_size(struct text text);

static inline bool json_is_blank(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

#endif
