/*
 * Reading the usage that a response states. The response is one JSON value, a series of them, or
 * server-sent events that carry them.
 *
 * A field counts only at its own path from the top of a value, so nothing that the model writes can
 * pass for usage. Arrays on the way are looked through.
 */
#include "metering/metering.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "metering/apis.h"
#include "metering/json.h"

/* ---- Values ---------------------------------------------------------------------------------- */

enum {
    LEVELS_MAX = 12, /* no path goes deeper, with its arrays */
    HELD_MAX_BYTES = 16 << 10,
    SHAPE_MAX_BYTES = 768,
};

enum framing {
    FRAMING_UNKNOWN,
    FRAMING_JSON,
    FRAMING_EVENTS,
};

struct place {
    uint64_t rows;  /* those whose paths lead through here */
    uint64_t ended; /* those whose paths end here */
    size_t path_offset;
};

struct usage_reader {
    uint64_t figures[APIS][FIGURES];
    uint8_t stated[APIS];     /* a bit for each figure */
    uint64_t unstated_output; /* the estimate for the text since output was last stated */
    uint64_t size;            /* of all that it has read */
    bool has_ended;

    struct place value, levels[LEVELS_MAX + 1];
    uint32_t top_depth; /* of the outermost object that is open, or 0 */
    bool is_in_text, states_output, has_failed;
    uint64_t text_bytes;

    enum framing framing;
    size_t column; /* in an event's line */
    bool is_data, follows_cr;
    bool has_usage, has_choice; /* the event */

    bool drops_usage, is_too_long, has_just_dropped;
    struct buffer held, out;

    /* Most events differ from the one before only in their text. This is a line of that kind,
     * without its text, which belongs at `shape_cut`. */
    size_t shape_size, shape_cut;
    struct text only_text; /* of the line being read, if it came in one piece */
    unsigned text_count;
    bool shape_has_choice;
    char shape[SHAPE_MAX_BYTES];

    struct json json;
};

static void read_name(struct usage_reader *reader, struct text name)
{
    const struct place *object = &reader->levels[reader->json.depth];
    size_t start = object->path_offset, end = start + name.size;
    reader->value = (struct place){.path_offset = end + 1};
    for (uint64_t rest = name.size && !text_has(name, '.') ? object->rows : 0; rest;
         rest &= rest - 1) {
        struct text path = usage_rows[__builtin_ctzll(rest)].path;
        if (path.size < end || path.bytes[start] != name.bytes[0] ||
            (path.size > end && path.bytes[end] != '.') ||
            memcmp(path.bytes + start, name.bytes, name.size) != 0)
            continue;
        *(path.size == end ? &reader->value.ended : &reader->value.rows) |= rest & -rest;
    }
}

static bool has_figure(uint64_t set, enum figure figure)
{
    for (; set; set &= set - 1)
        if (usage_rows[__builtin_ctzll(set)].figure == figure)
            return true;
    return false;
}

static void open_level(struct usage_reader *reader, bool is_object, bool is_item)
{
    uint32_t depth = reader->json.depth;
    struct place place = is_item ? reader->levels[depth - 1] : reader->value;
    if (!reader->top_depth)
        place = (struct place){.rows = all_usage_rows};
    if (!reader->top_depth && is_object)
        reader->top_depth = depth;
    reader->has_choice |= is_item && has_figure(place.ended, CHOICES);
    if (!place.rows || depth > LEVELS_MAX)
        json_skip(&reader->json);
    else
        reader->levels[depth] = place;
}

static void read_number(struct usage_reader *reader, struct text word)
{
    uint64_t number;
    if (!reader->value.ended || !text_to_u64_rounded_up(word, &number))
        return;
    for (uint64_t rest = reader->value.ended; rest; rest &= rest - 1) {
        const struct usage_row *row = &usage_rows[__builtin_ctzll(rest)];
        if (row->figure >= FIGURES)
            continue;
        reader->figures[row->api][row->figure] = min_u64(number, TOKENS_MAX);
        reader->stated[row->api] |= 1U << row->figure;
        reader->states_output |= row->figure == OUTPUT;
        reader->has_usage = true;
    }
}

/* A piece of a stream is at least one token. */
static uint64_t tokens_in(uint64_t bytes)
{
    return bytes ? max_u64(bytes / BYTES_PER_TOKEN, 1) : 0;
}

static void end_value(struct usage_reader *reader)
{
    reader->unstated_output =
        reader->states_output ? 0 : reader->unstated_output + tokens_in(reader->text_bytes);
    reader->text_bytes = reader->top_depth = 0;
    reader->states_output = reader->is_in_text = false;
    reader->value = (struct place){0};
}

static void begin_again(struct usage_reader *reader)
{
    end_value(reader);
    json_reset(&reader->json);
    reader->has_failed = false;
}

/* It stops at an error. */
static void read_json(struct usage_reader *reader, struct text *bytes)
{
    while (bytes->size && !reader->has_failed) {
        struct text text = {0};
        bool is_item = json_is_in_array(&reader->json);
        enum json_token token = json_next(&reader->json, bytes, &text);
        switch (token) {
        case JSON_OBJECT:
        case JSON_ARRAY:
            open_level(reader, token == JSON_OBJECT, is_item);
            break;
        case JSON_CLOSE:
            if (reader->json.depth < reader->top_depth)
                end_value(reader);
            break;
        case JSON_NAME:
            read_name(reader, text);
            break;
        case JSON_WORD:
            /* A client may leave as soon as it has seen [DONE]. */
            reader->has_ended |= !reader->top_depth && text_equal(text, TEXT("DONE"));
            if (!is_item)
                read_number(reader, text);
            break;
        case JSON_STRING:
            reader->is_in_text = !is_item && has_figure(reader->value.ended, OUTPUT_TEXT);
            break;
        case JSON_TEXT:
        case JSON_STRING_END:
            if (reader->is_in_text) {
                reader->text_bytes += text.size;
                reader->text_count += token == JSON_TEXT ? 2 : 1;
                reader->only_text = text;
            }
            break;
        case JSON_MALFORMED:
        case JSON_TOO_DEEP:
            reader->has_failed = true;
            break;
        case JSON_NONE:
            break;
        }
    }
}

/* After a line that is no JSON, the next is read afresh. */
static void read_values(struct usage_reader *reader, struct text bytes)
{
    for (read_json(reader, &bytes); text_has(bytes, '\n'); read_json(reader, &bytes)) {
        text_cut(&bytes, '\n');
        begin_again(reader);
    }
}

/* ---- Events ---------------------------------------------------------------------------------- */

static bool is_between_values(const struct usage_reader *reader)
{
    return json_is_at_rest(&reader->json) && !reader->has_usage;
}

/* Takes a line of the known shape off the front, but for its line break. */
static bool read_known_shape(struct usage_reader *reader, struct text *bytes)
{
    struct text shape = {reader->shape, reader->shape_size};
    struct text start = {shape.bytes, reader->shape_cut}, end = text_from(shape, start.size);
    if (!shape.size || !is_between_values(reader) || !text_starts_with(*bytes, start))
        return false;
    struct text rest = text_from(*bytes, start.size);
    size_t size = json_plain_size(rest);
    if (!text_starts_with(text_from(rest, size), end))
        return false;
    reader->unstated_output += tokens_in(size);
    reader->column = shape.size + size;
    reader->is_data = true;
    reader->has_choice |= reader->shape_has_choice;
    *bytes = text_from(*bytes, reader->column);
    return true;
}

static void read_part_of_line(struct usage_reader *reader, struct text part)
{
    static const char field[] = "data:";
    struct text line = part;
    bool may_be_shape = !reader->column && is_between_values(reader) && !reader->has_choice;
    reader->is_data |= !reader->column;
    for (; part.size && reader->column < strlen(field); part = text_from(part, 1))
        reader->is_data &= part.bytes[0] == field[reader->column++];
    reader->column += part.size;
    reader->text_count = 0;
    if (reader->is_data)
        read_json(reader, &part);
    if (!may_be_shape || reader->text_count != 1 || !is_between_values(reader) ||
        line.size - reader->only_text.size > sizeof reader->shape)
        return;
    reader->shape_cut = (size_t)(reader->only_text.bytes - line.bytes);
    reader->shape_has_choice = reader->has_choice;
    reader->shape_size = line.size - reader->only_text.size;
    write_text(write_text(reader->shape, (struct text){line.bytes, reader->shape_cut}),
               text_from(line, reader->shape_cut + reader->only_text.size));
}

/* Reads to the end of an event, and returns whether it has got there. */
static bool read_event(struct usage_reader *reader, struct text *bytes)
{
    while (bytes->size) {
        bool follows_cr = reader->follows_cr;
        char c = bytes->bytes[0];
        reader->follows_cr = c == '\r';
        if (c != '\r' && c != '\n') {
            if (!reader->column && read_known_shape(reader, bytes))
                continue;
            struct text part = {bytes->bytes, text_find(*bytes, '\n')};
            part.size = text_find(part, '\r');
            read_part_of_line(reader, part);
            *bytes = text_from(*bytes, part.size);
            continue;
        }
        *bytes = text_from(*bytes, 1);
        if (c == '\n' && follows_cr)
            continue;
        if (!reader->column)
            return true;
        if (reader->is_data && !json_is_at_rest(&reader->json))
            read_json(reader, &TEXT("\n"));
        reader->column = 0;
    }
    return false;
}

/* Returns whether it is the event to drop. */
static bool end_event(struct usage_reader *reader)
{
    bool is_dropped = reader->drops_usage && reader->has_usage && !reader->has_choice &&
                      !reader->is_too_long && reader->stated[OPENAI_CHAT];
    if (!json_is_at_rest(&reader->json))
        begin_again(reader);
    reader->has_usage = reader->has_choice = reader->is_too_long = false;
    return is_dropped;
}

/* The bytes to send on. As long as they are one run of the input, they are not copied. */
struct output {
    struct text run;
    struct buffer *copy;
};

static void send_on(struct output *output, struct text bytes, bool is_of_input)
{
    if (!bytes.size)
        return;
    if (is_of_input && !output->copy->size &&
        (!output->run.size || output->run.bytes + output->run.size == bytes.bytes)) {
        output->run = (struct text){bytes.bytes - output->run.size, output->run.size + bytes.size};
        return;
    }
    buffer_add(output->copy, output->run);
    buffer_add(output->copy, bytes);
    output->run.size = 0;
}

/* An event that may have to be dropped is held until it is whole. */
static struct text read_events(struct usage_reader *reader, struct text bytes, bool is_last)
{
    struct output output = {TEXT(""), &reader->out};
    buffer_clear(&reader->out);
    do {
        if (reader->follows_cr && !reader->held.size && text_starts_with(bytes, TEXT("\n"))) {
            send_on(&output, (struct text){bytes.bytes, !reader->has_just_dropped}, true);
            bytes = text_from(bytes, 1);
            reader->follows_cr = false;
        }
        struct text part = bytes;
        bool is_whole = read_event(reader, &bytes) || is_last;
        part.size -= bytes.size;
        reader->is_too_long |= reader->held.size + part.size > HELD_MAX_BYTES;
        if (!is_whole && reader->drops_usage && !reader->is_too_long) {
            buffer_add(&reader->held, part);
            break;
        }
        reader->has_just_dropped = is_whole && end_event(reader);
        if (!reader->has_just_dropped) {
            send_on(&output, buffer_text(&reader->held), false);
            send_on(&output, part, true);
        }
        reader->held.size = 0;
    } while (bytes.size);
    return reader->out.size ? buffer_text(&reader->out) : output.run;
}

/* ---- The reader ------------------------------------------------------------------------------ */

struct usage_reader *usage_reader_new(bool drops_usage)
{
    struct usage_reader *reader = calloc(1, sizeof *reader);
    if (reader)
        reader->drops_usage = drops_usage;
    return reader;
}

void usage_reader_free(struct usage_reader *reader)
{
    if (!reader)
        return;
    buffer_free(&reader->held);
    buffer_free(&reader->out);
    free(reader);
}

struct text usage_reader_pass(struct usage_reader *reader, struct text bytes, bool is_last)
{
    reader->size += bytes.size;
    reader->has_ended |= is_last;
    for (size_t i = 0; !reader->framing && i < bytes.size; i++) {
        char c = bytes.bytes[i];
        if (!json_is_blank(c))
            reader->framing = c == '{' || c == '[' ? FRAMING_JSON : FRAMING_EVENTS;
    }
    if (reader->framing != FRAMING_JSON)
        return read_events(reader, bytes, is_last);
    read_values(reader, bytes);
    if (!reader->held.size)
        return bytes;
    buffer_clear(&reader->out);
    buffer_add(&reader->out, buffer_text(&reader->held));
    buffer_add(&reader->out, bytes);
    reader->held.size = 0;
    return buffer_text(&reader->out);
}

void usage_reader_end_at(struct usage_reader *reader, uint64_t size)
{
    if (reader->size == size && !reader->has_ended)
        usage_reader_pass(reader, TEXT(""), true);
}

/* APIs share some names, and gateways mix them. The one that explains the most fields counts. */
static enum api api_of(const struct usage_reader *reader)
{
    enum api best = APIS;
    for (enum api api = 0; api < APIS; api++)
        if (reader->stated[api] & (1U << INPUT | 1U << OUTPUT) &&
            (best == APIS ||
             __builtin_popcount(reader->stated[api]) > __builtin_popcount(reader->stated[best])))
            best = api;
    return best;
}

struct call_usage usage_so_far(const struct usage_reader *reader, unsigned status,
                               uint64_t input_estimate)
{
    static const uint64_t none[FIGURES];
    enum api api = api_of(reader);
    bool has_ended = reader->has_ended;
    if (api == APIS && (status >= 300 || has_ended))
        return (struct call_usage){.basis = status >= 300 ? USAGE_OF_ERROR : USAGE_UNKNOWN};
    const uint64_t *figures = api == APIS ? none : reader->figures[api];
    uint64_t cached = min_u64(figures[CACHED_OF_INPUT], figures[INPUT]);
    uint64_t written = min_u64(figures[WRITTEN_OF_INPUT], figures[INPUT] - cached);
    struct tokens tokens = {figures[INPUT] - cached - written + figures[MORE_INPUT],
                            cached + figures[CACHED_BESIDE_INPUT],
                            written + figures[WRITTEN_BESIDE_INPUT],
                            figures[OUTPUT] + figures[MORE_OUTPUT]};
    if (!reader->states_output)
        tokens.output += reader->unstated_output + tokens_in(reader->text_bytes);
    if (!has_ended && (api == APIS || !(reader->stated[api] & 1U << INPUT)))
        tokens.input = input_estimate;
    return (struct call_usage){has_ended || status >= 300 ? USAGE_STATED : USAGE_CUT_SHORT, tokens};
}
