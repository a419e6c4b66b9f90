/*
 * What a request's body says, what a model's response has used, and what that costs.
 *
 * All of it works on bytes that come in pieces. The result does not depend on where they are cut,
 * and memory does not grow with their number.
 */
#ifndef PENSTOCK_METERING_METERING_H
#define PENSTOCK_METERING_METERING_H

#include "base/text.h"

/* ---- Tokens and prices ----------------------------------------------------------------------- */

/* No token is in two of these. */
struct tokens {
    uint64_t input, cached_input, cache_write, output;
};

enum {
    BYTES_PER_TOKEN = 4,
    AMOUNT_DECIMALS = 6, /* an amount of money is a number of millionths */
    PRICE_DECIMALS = 9,
    AMOUNT_TEXT_SIZE = 24,
    CURRENCY_SIZE = 3,
};

#define AMOUNT_UNIT UINT64_C(1000000)
#define TOKENS_MAX (UINT64_C(1) << 48)

/* For a million tokens, in billionths of the currency. */
struct price {
    uint64_t input, cached_input, cache_write, output;
};

enum measure {
    MEASURE_NONE,
    MEASURE_TOKENS,
    MEASURE_INPUT_TOKENS,
    MEASURE_OUTPUT_TOKENS,
    MEASURE_PRICE,
};

extern const char *const measure_names[MEASURE_PRICE + 1];

/* `price` is read only for MEASURE_PRICE, whose result is an amount, rounded up. */
uint64_t tokens_measured(struct tokens tokens, enum measure measure, const struct price *price);

/* text_to_u64_rounded_up for the number times 10 to the power of `decimals`. */
bool decimal_parse(struct text text, unsigned decimals, uint64_t *number);

/* Writes an amount with as many decimals as it needs, and returns `text`. */
char *amount_format(uint64_t amount, char text[AMOUNT_TEXT_SIZE]);

/* Like decimal_parse, but false unless the number has at most that many decimals. */
bool decimal_parse_exactly(struct text text, unsigned decimals, uint64_t *number);

/* These take the amount off the front of a limit, and then its currency. That is empty unless three
 * letters come next, other than the words that a limit has there. */
struct text amount_cut(struct text *rest);
struct text currency_cut(struct text *rest);

/* ---- Request bodies -------------------------------------------------------------------------- */

enum {
    BODY_FIELDS_MAX = 32,
    BODY_PATH_MAX_BYTES = 128,
    BODY_VALUE_MAX_BYTES = 4096,
    DEFAULT_OUTPUT_TOKENS = 1024,
};

/* Why we cannot be sure what the app will read. */
enum body_problem {
    BODY_IS_FINE,
    BODY_TOO_LARGE,
    BODY_COMPRESSED,
    BODY_WRONG_CHARSET,
    BODY_UNKNOWN_TYPE,
    BODY_TWO_TYPES,
    BODY_MALFORMED_JSON,
    BODY_TOO_DEEP,
    BODY_MALFORMED_FORM,
    BODY_MALFORMED_MULTIPART,
    BODY_FIELD_REPEATED,
    BODY_FIELD_MISSPELLED,
    BODY_FIELD_NOT_PLAIN,
    BODY_FIELD_TOO_LONG,
    BODY_FIELD_WRONG_TYPE,
    BODY_NO_PRICE,
    BODY_TWO_MODELS,
    BODY_NOT_PASSED,
    BODY_NO_MEMORY,
};

/* The words for a problem of one field follow that field's name. They need no escaping. */
const char *body_problem_text(enum body_problem problem);
unsigned body_problem_status(enum body_problem problem);

struct body_options {
    /* The fields to find, such as "user.email". The array must outlast the body. */
    const struct text *paths;
    size_t path_count;
    bool reads_call; /* it also finds what body_call gives */
    uint64_t max_bytes;

    struct text content_type;
    struct text query;         /* many apps look for a field there too */
    enum body_problem problem; /* one that the request's headers have shown already */
};

/* NULL without memory. */
struct body *body_new(const struct body_options *options);
void body_free(struct body *body);

/* Returns false once the body as a whole has a problem. */
bool body_add(struct body *body, struct text bytes);
void body_end(struct body *body);

enum body_problem body_whole_problem(const struct body *body);
uint64_t body_size(const struct body *body);

struct body_field {
    struct text path;
    struct text value; /* empty if it is missing */
    enum body_problem problem;
};

/* These are for a body that has ended without a problem. */
struct body_field body_field(const struct body *body, size_t index);

/* The bytes from `offset` on, `size` of them, give way to `text`. */
struct body_edit {
    uint64_t offset, size;
    struct text text;
};

/* The body as a call to a model. */
struct model_call {
    struct body_field troubled; /* the first of its fields that has a problem, if any */
    struct text model;
    struct tokens estimate; /* of its input, and its maximum of output */
    struct body_edit edit;  /* it has a text if the body needs include_usage */
};

/* `path` is the request's, cleaned and in lower case. */
struct model_call body_call(const struct body *body, struct text path, bool has_anthropic_header);

/* The model in a path such as /v1beta/models/NAME:generateContent, or empty text. */
struct text model_in_path(struct text path);

/* ---- Responses ------------------------------------------------------------------------------- */

/* With `drops_usage`, the event that include_usage adds is left out. NULL without memory. */
struct usage_reader *usage_reader_new(bool drops_usage);
void usage_reader_free(struct usage_reader *reader);

/* Reads the next bytes, and returns those to send on. They are the very same unless an event is
 * dropped or is still incomplete, and then last until the next call. */
struct text usage_reader_pass(struct usage_reader *reader, struct text bytes, bool is_last);

/* Takes the response as whole if that many bytes have been read. */
void usage_reader_end_at(struct usage_reader *reader, uint64_t size);

enum usage_basis {
    USAGE_STATED,
    USAGE_OF_ERROR, /* which states none, and so is free */
    USAGE_CUT_SHORT,
    USAGE_UNKNOWN, /* the response has ended and states none, so `tokens` means nothing */
};

struct call_usage {
    enum usage_basis basis;
    struct tokens tokens;
};

/* `status` is 0 if no response has begun. */
struct call_usage usage_so_far(const struct usage_reader *reader, unsigned status,
                               uint64_t input_estimate);

#endif
