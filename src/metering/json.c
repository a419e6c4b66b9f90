#include "metering/json.h"

#include "base/numbers.h"

enum state {
    BEFORE_VALUE,
    BEFORE_FIRST_ITEM,
    BEFORE_FIRST_NAME,
    BEFORE_NAME,
    BEFORE_COLON,
    AFTER_VALUE,
    IN_WORD,
    IN_STRING,
    IN_ESCAPE,
    IN_HEX,
    SKIPPING,
    SKIPPING_STRING,
    SKIPPING_ESCAPE,
    FAILED,
};

size_t json_plain_size(struct text text)
{
    const uint64_t ones = UINT64_MAX / 255;
    size_t size = 0;
    for (uint64_t eight; size + 8 <= text.size; size += 8) {
        memcpy(&eight, text.bytes + size, 8);
        uint64_t special =
            ((eight ^ ones * '"') - ones) | ((eight ^ ones * '\\') - ones) | (eight - ones * ' ');
        if (special & ~eight & ones * 0x80)
            break;
    }
    while (size < text.size && text.bytes[size] != '"' && text.bytes[size] != '\\' &&
           (unsigned char)text.bytes[size] >= ' ')
        size++;
    return size;
}

static struct text take(struct text *input, size_t size)
{
    struct text front = {input->bytes, size};
    *input = (struct text){input->bytes + size, input->size - size};
    return front;
}

static enum json_token fail(struct json *json)
{
    json->state = FAILED;
    return JSON_MALFORMED;
}

static void add_to_word(struct json *json, struct text piece)
{
    size_t size = min_u64(piece.size, sizeof json->word - json->word_size);
    memcpy(json->word + json->word_size, piece.bytes, size);
    json->word_size += size;
    json->word_is_cut |= size < piece.size;
}

static void begin_word(struct json *json, enum state state, bool is_name)
{
    json->state = state;
    json->is_in_name = is_name;
    json->word_size = json->high_surrogate = 0;
    json->word_is_cut = false;
}

bool json_is_in_array(const struct json *json)
{
    uint32_t level = json->depth - 1;
    return json->depth && !(json->objects[level / 64] >> level % 64 & 1);
}

static void end_value(struct json *json)
{
    json->state = json->depth ? AFTER_VALUE : BEFORE_VALUE;
}

static enum json_token open_level(struct json *json, bool is_object)
{
    if (json->depth == JSON_DEPTH_MAX) {
        json->state = FAILED;
        return JSON_TOO_DEEP;
    }
    uint64_t *bits = &json->objects[json->depth / 64], bit = UINT64_C(1) << json->depth % 64;
    *bits = is_object ? *bits | bit : *bits & ~bit;
    json->depth++;
    json->state = is_object ? BEFORE_FIRST_NAME : BEFORE_FIRST_ITEM;
    return is_object ? JSON_OBJECT : JSON_ARRAY;
}

static enum json_token close_level(struct json *json)
{
    json->depth--;
    end_value(json);
    return JSON_CLOSE;
}

static bool is_of_word(char c)
{
    return ascii_is_digit(c) || ascii_is_letter(c) || c == '-' || c == '+' || c == '.';
}

static enum json_token read_punctuation(struct json *json, struct text *input)
{
    enum state state = json->state;
    char c = input->bytes[0];
    bool takes_value = state == BEFORE_VALUE || state == BEFORE_FIRST_ITEM;
    if (takes_value && is_of_word(c)) {
        begin_word(json, IN_WORD, false);
        return JSON_NONE;
    }
    take(input, 1);
    if (c == '"' && state != AFTER_VALUE && state != BEFORE_COLON) {
        begin_word(json, IN_STRING, !takes_value);
        return takes_value ? JSON_STRING : JSON_NONE;
    }
    if (takes_value && (c == '{' || c == '['))
        return open_level(json, c == '{');
    if ((state == AFTER_VALUE || state == BEFORE_FIRST_ITEM || state == BEFORE_FIRST_NAME) &&
        c == (json_is_in_array(json) ? ']' : '}'))
        return close_level(json);
    if (state == BEFORE_COLON && c == ':')
        json->state = BEFORE_VALUE;
    else if (state == AFTER_VALUE && c == ',')
        json->state = json_is_in_array(json) ? BEFORE_VALUE : BEFORE_NAME;
    else if (!json_is_blank(c))
        return fail(json);
    return JSON_NONE;
}

static enum json_token read_word(struct json *json, struct text *input, struct text *text)
{
    size_t size = 0;
    while (size < input->size && is_of_word(input->bytes[size]))
        size++;
    add_to_word(json, take(input, size));
    if (!input->size)
        return JSON_NONE;
    *text = (struct text){json->word, json->word_size};
    end_value(json);
    return JSON_WORD;
}

static enum json_token give_piece(struct json *json, struct text piece, struct text *text)
{
    *text = piece;
    if (json->is_in_name)
        add_to_word(json, piece);
    return json->is_in_name || !piece.size ? JSON_NONE : JSON_TEXT;
}

static size_t write_utf8(char *at, uint32_t code)
{
    static const uint8_t marks[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i; i--, code >>= 6)
        at[i] = (char)(0x80 | (code & 0x3f));
    at[0] = (char)(marks[size] | code);
    return size;
}

/* Half of a pair of surrogates becomes U+FFFD. */
static size_t write_lone_surrogate(struct json *json)
{
    size_t size = json->high_surrogate ? write_utf8(json->character, 0xfffd) : 0;
    json->high_surrogate = 0;
    return size;
}

static enum json_token give_character(struct json *json, uint32_t code, struct text *text)
{
    if (code >> 10 == 0xdc00 >> 10) {
        code = json->high_surrogate ? 0x10000 + ((json->high_surrogate & 0x3ff) << 10) + code % 1024
                                    : 0xfffd;
        json->high_surrogate = 0;
    }
    size_t size = write_lone_surrogate(json);
    if (code >> 10 == 0xd800 >> 10)
        json->high_surrogate = code;
    else
        size += write_utf8(json->character + size, code);
    json->state = IN_STRING;
    return give_piece(json, (struct text){json->character, size}, text);
}

static enum json_token read_string(struct json *json, struct text *input, struct text *text)
{
    if (json->high_surrogate && input->bytes[0] != '\\')
        return give_piece(json, (struct text){json->character, write_lone_surrogate(json)}, text);
    enum json_token token = give_piece(json, take(input, json_plain_size(*input)), text);
    if (!input->size || (token && (unsigned char)input->bytes[0] < ' '))
        return token;
    char c = take(input, 1).bytes[0];
    if (c == '\\') {
        json->state = IN_ESCAPE;
        return token;
    }
    if (c != '"')
        return fail(json);
    if (!json->is_in_name) {
        end_value(json);
        return JSON_STRING_END;
    }
    json->state = BEFORE_COLON;
    *text = (struct text){json->word, json->word_size};
    return JSON_NAME;
}

static enum json_token read_escape(struct json *json, char c, struct text *text)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (json->state == IN_HEX) {
        if (hex_digit_value(c) < 0)
            return fail(json);
        json->code = json->code * 16 + (uint32_t)hex_digit_value(c);
        return ++json->hex_digits < 4 ? JSON_NONE : give_character(json, json->code, text);
    }
    if (c == 'u') {
        json->state = IN_HEX;
        json->code = json->hex_digits = 0;
        return JSON_NONE;
    }
    const char *letter = c ? strchr(letters, c) : NULL;
    return letter ? give_character(json, (uint32_t)meanings[letter - letters], text) : fail(json);
}

void json_skip(struct json *json)
{
    json->state = SKIPPING;
    json->skipped_depth = 1;
}

static enum json_token pass_over(struct json *json, struct text *input)
{
    while (input->size) {
        if (json->state == SKIPPING_STRING)
            take(input, json_plain_size((struct text){input->bytes, input->size - 1}));
        char c = take(input, 1).bytes[0];
        if (json->state == SKIPPING_STRING)
            json->state = c == '"' ? SKIPPING : c == '\\' ? SKIPPING_ESCAPE : SKIPPING_STRING;
        else if (json->state == SKIPPING_ESCAPE || c == '"')
            json->state = SKIPPING_STRING;
        else if (c == '{' || c == '[')
            json->skipped_depth++;
        else if ((c == '}' || c == ']') && !--json->skipped_depth)
            return close_level(json);
    }
    return JSON_NONE;
}

enum json_token json_next(struct json *json, struct text *input, struct text *text)
{
    enum json_token token = JSON_NONE;
    while (token == JSON_NONE && input->size) {
        switch ((enum state)json->state) {
        case BEFORE_VALUE:
        case BEFORE_FIRST_ITEM:
        case BEFORE_FIRST_NAME:
        case BEFORE_NAME:
        case BEFORE_COLON:
        case AFTER_VALUE:
            token = read_punctuation(json, input);
            break;
        case IN_WORD:
            token = read_word(json, input, text);
            break;
        case IN_STRING:
            token = read_string(json, input, text);
            break;
        case IN_ESCAPE:
        case IN_HEX:
            token = read_escape(json, take(input, 1).bytes[0], text);
            break;
        case SKIPPING:
        case SKIPPING_STRING:
        case SKIPPING_ESCAPE:
            token = pass_over(json, input);
            break;
        case FAILED:
            return JSON_MALFORMED;
        }
    }
    return token;
}

bool json_word_is_valid(struct text word)
{
    if (text_equal(word, TEXT("true")) || text_equal(word, TEXT("false")) ||
        text_equal(word, TEXT("null")))
        return true;
    text_cut_one_of(&word, "-");
    struct text whole = text_cut_digits(&word);
    if (!whole.size || (whole.size > 1 && whole.bytes[0] == '0') ||
        (text_cut_one_of(&word, ".") && !text_cut_digits(&word).size))
        return false;
    if (!text_cut_one_of(&word, "eE"))
        return !word.size;
    text_cut_one_of(&word, "+-");
    return text_cut_digits(&word).size && !word.size;
}
