/* Finding the fields in a JSON body, and measuring its text. */
#include "metering/body.h"

#include "base/numbers.h"

enum {
    MEDIA_TOKENS = 1000, /* the estimate for an image, a sound or a file */
    SCHEMA_DEPTH = 4,    /* from here on names are a tool's, which the model reads too */
};

/* Only their presence matters, or their place. */
#define CONTAINER_BITS \
    (FIELD_BIT(CALL_STREAM_OPTIONS) | FIELD_BIT(CALL_MESSAGES) | FIELD_BIT(CALL_PROMPT))

static bool is_name_of_media(struct text name)
{
    const struct text names[] = {TEXT("data"),   TEXT("url"),       TEXT("image_url"),
                                 TEXT("images"), TEXT("file_data"), TEXT("image")};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (text_equal(name, names[i]))
            return true;
    return false;
}

static void read_name(struct body *body, struct text name)
{
    struct json_reader *reader = &body->json;
    struct json_place *object = &reader->levels[reader->json.depth];
    char bytes[2][JSON_WORD_MAX_BYTES];
    struct text folded = {bytes[0], object->fields ? name_folded(name, bytes[0]) : 0};
    reader->value = (struct json_place){.path_offset = object->path_offset + name.size + 1};
    reader->has_stream_options |=
        object->path_offset && object->fields & FIELD_BIT(CALL_INCLUDE_USAGE);
    reader->name_is_of_media = is_name_of_media(name);
    body->text_bytes += reader->json.depth >= SCHEMA_DEPTH ? name.size : 0;
    for (uint64_t rest = object->fields; rest; rest &= rest - 1) {
        struct text path = text_from(body->fields[__builtin_ctzll(rest)].path, object->path_offset);
        struct text segment = text_cut(&path, '.');
        if (text_equal(segment, name))
            reader->value.fields |= rest & -rest;
        else if (segment.size >= folded.size &&
                 text_equal((struct text){bytes[1], name_folded(segment, bytes[1])}, folded))
            fields_fail(body, rest & -rest, BODY_FIELD_MISSPELLED);
    }
    /* An array on the way is a batch, in which each item may have a value of its own. */
    if (reader->outer_array)
        fields_fail(body, reader->value.fields, BODY_FIELD_NOT_PLAIN);
    fields_fail(body, reader->value.fields & object->seen, BODY_FIELD_REPEATED);
    object->seen |= reader->value.fields;
}

/* Returns the fields whose value this is. `place` keeps those that lie deeper. */
static uint64_t begin_value(struct body *body, struct json_place *place, enum json_token kind,
                            uint64_t offset)
{
    uint64_t own = 0;
    for (uint64_t rest = place->fields; rest; rest &= rest - 1) {
        struct field *field = &body->fields[__builtin_ctzll(rest)];
        if (field->path.size >= place->path_offset)
            continue;
        own |= rest & -rest;
        field->kind = kind;
        field->offset = offset;
    }
    place->fields &= ~own;
    return own;
}

static void open_level(struct body *body, enum json_token kind, bool is_item)
{
    struct json_reader *reader = &body->json;
    uint32_t depth = reader->json.depth;
    struct json_place place = is_item ? reader->levels[depth - 1] : reader->value;
    fields_fail(body, begin_value(body, &place, kind, reader->offset - 1) & ~CONTAINER_BITS,
                BODY_FIELD_NOT_PLAIN);
    place.seen = 0;
    reader->levels[depth] = place;
    if (kind == JSON_ARRAY && !reader->outer_array)
        reader->outer_array = depth;
}

/* 7.0 must not count apart from 7. */
static void read_word(struct body *body, struct text word, bool is_item)
{
    struct json_reader *reader = &body->json;
    if (reader->json.word_is_cut || !json_word_is_valid(word))
        body_fail(body, BODY_MALFORMED_JSON);
    body->other_tokens += is_item; /* a prompt may be a list of tokens */
    if (is_item)
        return;
    body->filling = begin_value(body, &reader->value, JSON_WORD, reader->offset - word.size);
    bool has_exponent =
        !ascii_is_letter(word.bytes[0]) && (text_has(word, 'e') || text_has(word, 'E'));
    if (has_exponent)
        fields_fail(body, body->filling & ~CALL_BITS, BODY_FIELD_NOT_PLAIN);
    while (!has_exponent && text_has(word, '.') && text_has(TEXT("0."), word.bytes[word.size - 1]))
        word.size--;
    fields_add(body, text_equal(word, TEXT("null")) ? TEXT("") : word);
    fields_end(body);
}

static void read_text(struct body *body, struct text piece, bool is_last)
{
    struct json_reader *reader = &body->json;
    reader->string_bytes += piece.size;
    reader->is_media = reader->is_media && !text_has(piece, ' ');
    bool is_model = body->filling & FIELD_BIT(CALL_MODEL);
    fields_add(body, piece);
    if (!is_last)
        return;
    fields_end(body);
    if (reader->is_media && reader->string_bytes > (uint64_t)MEDIA_TOKENS * BYTES_PER_TOKEN)
        body->other_tokens += MEDIA_TOKENS;
    else if (!is_model)
        body->text_bytes += reader->string_bytes;
}

static void read_token(struct body *body, enum json_token token, struct text text, bool is_item)
{
    struct json_reader *reader = &body->json;
    switch (token) {
    case JSON_OBJECT:
    case JSON_ARRAY:
        open_level(body, token, is_item);
        break;
    case JSON_CLOSE:
        reader->outer_array = reader->outer_array > reader->json.depth ? 0 : reader->outer_array;
        reader->has_ended = !reader->json.depth;
        break;
    case JSON_NAME:
        read_name(body, text);
        break;
    case JSON_WORD:
        read_word(body, text, is_item);
        break;
    case JSON_STRING:
        body->filling = is_item ? 0
                                : begin_value(body, &reader->value, token, reader->offset - 1) &
                                      ~CONTAINER_BITS;
        reader->is_media = reader->name_is_of_media;
        reader->string_bytes = 0;
        break;
    case JSON_TEXT:
    case JSON_STRING_END:
        read_text(body, text, token == JSON_STRING_END);
        break;
    case JSON_MALFORMED:
    case JSON_TOO_DEEP:
        body_fail(body, token == JSON_TOO_DEEP ? BODY_TOO_DEEP : BODY_MALFORMED_JSON);
        break;
    case JSON_NONE:
        break;
    }
}

void json_body_add(struct body *body, struct text bytes)
{
    struct json_reader *reader = &body->json;
    while (bytes.size && !body->problem && !reader->has_ended) {
        struct text text = {0};
        size_t size = bytes.size;
        bool is_item = json_is_in_array(&reader->json);
        enum json_token token = json_next(&reader->json, &bytes, &text);
        reader->offset += size - bytes.size;
        read_token(body, token, text, is_item);
    }
    for (size_t i = 0; !body->problem && i < bytes.size; i++)
        if (!json_is_blank(bytes.bytes[i]))
            body_fail(body, BODY_MALFORMED_JSON);
}
