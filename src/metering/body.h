/*
 * The state of reading one request's body.
 *
 * Apps differ in what they make of an odd body: which of two fields wins, whether letter case
 * matters, whether Content-Type is believed. So a field is looked for in every form that some app
 * would accept, and has a value only if they would all agree.
 */
#ifndef PENSTOCK_METERING_BODY_H
#define PENSTOCK_METERING_BODY_H

#include "metering/json.h"
#include "metering/metering.h"

/* The fields of a call to a model. They come first among a body's fields. */
enum call_field {
    CALL_MODEL,
    CALL_STREAM,
    CALL_STREAM_OPTIONS,
    CALL_INCLUDE_USAGE,
    CALL_MESSAGES,
    CALL_PROMPT,
    CALL_CHOICES,
    CALL_MAXIMUMS = CALL_CHOICES + 3,
    CALL_FIELDS = CALL_MAXIMUMS + 9,
};

enum {
    FIELDS_MAX = CALL_FIELDS + BODY_FIELDS_MAX,
    PART_HEADER_MAX_BYTES = 2048,
    BOUNDARY_MAX_BYTES = 70,
};

extern const char *const call_paths[CALL_FIELDS];

struct field {
    struct text path;
    struct buffer value;
    enum body_problem problem;
    bool is_found;
    enum json_token kind; /* of its value, if that was JSON */
    uint64_t offset;      /* where that value starts */
};

/* A place in a JSON text. Sets of fields have a bit for each. */
struct json_place {
    uint64_t fields;      /* those whose paths lead here, or through here */
    uint64_t seen;        /* in an object: those that one of its names has led to */
    uint16_t path_offset; /* of what follows in those paths */
};

struct json_reader {
    struct json json;
    bool has_ended;
    bool has_stream_options; /* that object is not empty */
    uint64_t offset;
    struct json_place value; /* of the next value in an object */
    struct json_place levels[JSON_DEPTH_MAX + 1];
    uint32_t outer_array; /* the depth of the outermost array that is open, or 0 */
    bool name_is_of_media, is_media;
    uint64_t string_bytes;
};

struct form_reader {
    bool is_in_value;
    bool only_objects;   /* another reading of the bytes counts, so any field found is a problem */
    uint8_t escape_size; /* how much of a %XX has come */
    char escape_digit;
    size_t name_size;
    char name[JSON_WORD_MAX_BYTES];
    bool seeks_hidden; /* a name after a semicolon, where some apps start a new field */
    size_t hidden_size;
    char hidden[JSON_WORD_MAX_BYTES];
};

struct multipart_reader {
    uint8_t state;
    char delimiter[BOUNDARY_MAX_BYTES + 4]; /* CRLF, two hyphens and the boundary */
    size_t delimiter_size, matched;
    bool has_name, is_file, is_encoded;
    size_t line_size;
    char line[PART_HEADER_MAX_BYTES];
};

enum body_format {
    FORMAT_UNKNOWN,
    FORMAT_JSON,
    FORMAT_FORM,
    FORMAT_MULTIPART,
};

struct body {
    enum body_problem problem;
    enum body_format declared, format;
    bool is_latin1;
    uint8_t mark_size; /* how much of a byte-order mark has come */
    uint64_t size, max_bytes;
    uint64_t text_bytes, other_tokens; /* for the estimate */

    uint64_t wanted;     /* the fields that are looked for */
    uint64_t filling;    /* those whose value is being read */
    struct buffer value; /* that value */
    size_t field_count;
    struct field fields[FIELDS_MAX];

    struct form_reader form;
    union {
        struct json_reader json;
        struct multipart_reader multipart;
    };
};

#define FIELD_BIT(index) (UINT64_C(1) << (index))
#define CALL_BITS (FIELD_BIT(CALL_FIELDS) - 1)

static inline void body_fail(struct body *body, enum body_problem problem)
{
    body->problem = body->problem ? body->problem : problem;
}

/* ---- Fields ---------------------------------------------------------------------------------- */

void fields_fail(struct body *body, uint64_t fields, enum body_problem problem);

/* Writes a name as the most lenient app compares it, and returns its size, which is no greater. */
size_t name_folded(struct text name, char *out);

/* Starts the value of the field that has this name in a form. */
void fields_begin_named(struct body *body, struct text name);

/* These are for the fields in `filling`. */
void fields_add(struct body *body, struct text piece);
void fields_end(struct body *body);

/* ---- Formats --------------------------------------------------------------------------------- */

void json_body_add(struct body *body, struct text bytes);

void form_add(struct body *body, struct text bytes);
void form_end(struct body *body);

/* Finds a parameter of a header such as Content-Type, and returns how often it is there. The count
 * is 2 as well if the parameters can be read in several ways. */
unsigned header_parameter(struct text header, struct text name, struct text *value);

bool multipart_begin(struct multipart_reader *reader, struct text content_type);
void multipart_add(struct body *body, struct text bytes);
bool multipart_has_ended(const struct multipart_reader *reader);

#endif
