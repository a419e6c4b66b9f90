/* Telling a body's format, and what is wrong with it. */
#include "metering/body.h"

#include <stdlib.h>

#include "base/numbers.h"

const char *body_problem_text(enum body_problem problem)
{
    static const char *const texts[] = {
        [BODY_IS_FINE] = "",
        [BODY_TOO_LARGE] = "the request's body is too large",
        [BODY_COMPRESSED] = "the request's body is compressed; send it without Content-Encoding",
        [BODY_WRONG_CHARSET] = "the request's body is not in UTF-8",
        [BODY_UNKNOWN_TYPE] = "the request's body is neither JSON nor a form",
        [BODY_TWO_TYPES] = "the request has more than one Content-Type",
        [BODY_MALFORMED_JSON] = "the request's body is not one valid JSON object or array",
        [BODY_TOO_DEEP] = "the request's JSON is nested more than 128 levels deep",
        [BODY_MALFORMED_FORM] = "the request's form has a NUL in it",
        [BODY_MALFORMED_MULTIPART] = "the request's multipart form is malformed or ambiguous",
        [BODY_FIELD_REPEATED] = "is sent more than once",
        [BODY_FIELD_MISSPELLED] = "is sent in another letter case or spelling",
        [BODY_FIELD_NOT_PLAIN] = "is not one plain value",
        [BODY_FIELD_TOO_LONG] = "is longer than 4096 bytes",
        [BODY_FIELD_WRONG_TYPE] = "has a value of the wrong type",
        [BODY_NO_PRICE] = "the request names no model that has a price",
        [BODY_TWO_MODELS] = "the request names one model in its path and another in its body",
        [BODY_NOT_PASSED] = "a rule reads the request's body, which this server cannot pass to it",
        [BODY_NO_MEMORY] = "out of memory",
    };
    return texts[problem];
}

unsigned body_problem_status(enum body_problem problem)
{
    if (problem == BODY_COMPRESSED || problem == BODY_WRONG_CHARSET || problem == BODY_UNKNOWN_TYPE)
        return 415;
    if (problem == BODY_NOT_PASSED || problem == BODY_NO_MEMORY)
        return problem == BODY_NOT_PASSED ? 501 : 503;
    return problem == BODY_TOO_LARGE ? 413 : 400;
}

static void read_content_type(struct body *body, struct text header)
{
    struct text rest = header, type = text_trim(text_cut(&rest, ';')), charset = TEXT("utf-8");
    if (text_has(type, ',') || header_parameter(header, TEXT("charset"), &charset) > 1)
        body_fail(body, BODY_TWO_TYPES);
    body->is_latin1 = text_equal_nocase(charset, TEXT("iso-8859-1")) ||
                      text_equal_nocase(charset, TEXT("us-ascii"));
    if (!body->is_latin1 && !text_equal_nocase(charset, TEXT("utf-8")) &&
        !text_equal_nocase(charset, TEXT("utf8")))
        body_fail(body, BODY_WRONG_CHARSET);
    if (text_equal_nocase(type, TEXT("application/x-www-form-urlencoded"))) {
        body->declared = FORMAT_FORM;
    } else if (text_equal_nocase(type, TEXT("multipart/form-data"))) {
        body->declared = body->format = FORMAT_MULTIPART;
        if (!multipart_begin(&body->multipart, header))
            body_fail(body, BODY_MALFORMED_MULTIPART);
    } else if (text_equal_nocase(text_from(type, type.size - 4), TEXT("json"))) {
        body->declared = FORMAT_JSON;
    }
}

struct body *body_new(const struct body_options *options)
{
    struct body *body = calloc(1, sizeof *body);
    if (!body)
        return NULL;
    body->problem = options->problem;
    body->max_bytes = options->max_bytes;
    body->field_count = CALL_FIELDS + options->path_count;
    for (size_t i = 0; i < body->field_count; i++)
        body->fields[i].path =
            i < CALL_FIELDS ? text_of(call_paths[i]) : options->paths[i - CALL_FIELDS];
    body->wanted = (FIELD_BIT(body->field_count) - 1) & ~CALL_BITS;
    form_add(body, options->query);
    form_end(body);
    body->text_bytes = 0;
    body->wanted |= options->reads_call ? CALL_BITS : 0;
    read_content_type(body, options->content_type);
    return body;
}

void body_free(struct body *body)
{
    if (!body)
        return;
    for (size_t i = 0; i < body->field_count; i++)
        buffer_free(&body->fields[i].value);
    buffer_free(&body->value);
    free(body);
}

/* Many apps read JSON whatever the Content-Type, and `curl -d` calls it a form. So the first byte
 * that counts decides, and this takes what comes before it off `bytes`. */
static void find_format(struct body *body, struct text *bytes)
{
    static const char mark[] = "\xef\xbb\xbf";
    for (; bytes->size; *bytes = text_from(*bytes, 1), body->json.offset++) {
        char c = bytes->bytes[0];
        if (body->mark_size == body->json.offset && body->mark_size < 3 &&
            c == mark[body->mark_size]) {
            body->mark_size++;
        } else if (c == '{' || c == '[') {
            body->format = FORMAT_JSON;
            body->json.value.fields = body->wanted;
            body->form.only_objects = true;
            return;
        } else if (!json_is_blank(c)) {
            body->format = FORMAT_FORM;
            if (body->declared != FORMAT_FORM)
                body_fail(body, body->declared ? BODY_MALFORMED_JSON : BODY_UNKNOWN_TYPE);
            /* What was passed over is a part of the first name, for most apps. */
            form_add(body, body->json.offset ? TEXT(" ") : TEXT(""));
            return;
        }
    }
}

bool body_add(struct body *body, struct text bytes)
{
    bool is_too_large = bytes.size > body->max_bytes - body->size;
    bytes.size = min_u64(bytes.size, body->max_bytes - body->size);
    body->size += bytes.size;
    if (!body->format && !body->problem)
        find_format(body, &bytes);
    if (body->format == FORMAT_JSON)
        json_body_add(body, bytes);
    if (body->format == FORMAT_MULTIPART)
        multipart_add(body, bytes);
    else if (body->declared == FORMAT_FORM)
        form_add(body, bytes);
    if (is_too_large)
        body->problem = BODY_TOO_LARGE;
    return !body->problem;
}

void body_end(struct body *body)
{
    if (body->problem || !body->size)
        return;
    if (body->declared == FORMAT_FORM)
        form_end(body);
    if (body->format == FORMAT_JSON && !body->json.has_ended)
        body_fail(body, BODY_MALFORMED_JSON);
    if (body->format == FORMAT_MULTIPART && !multipart_has_ended(&body->multipart))
        body_fail(body, BODY_MALFORMED_MULTIPART);
}

enum body_problem body_whole_problem(const struct body *body)
{
    return body->problem;
}

uint64_t body_size(const struct body *body)
{
    return body->size;
}

struct body_field body_field(const struct body *body, size_t index)
{
    const struct field *field = &body->fields[CALL_FIELDS + index];
    return (struct body_field){field->path, buffer_text(&field->value), field->problem};
}
