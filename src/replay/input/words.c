#include "replay/input/parser.h"

#include <jansson.h>

#include "base/numbers.h"

enum {
    LINE_BYTES_MAX = 8192 /* that are looked at */
};

static bool is_separator(char c)
{
    return text_has(TEXT(" \t\"[](){}|,;="), c);
}

static struct text take_separators(struct text *rest)
{
    struct text run = {rest->bytes, 0};
    while (run.size < rest->size && is_separator(rest->bytes[run.size]))
        run.size++;
    *rest = text_from(*rest, run.size);
    return run;
}

static struct text take_word(struct text *rest)
{
    struct text word = {rest->bytes, 0};
    while (word.size < rest->size && !is_separator(rest->bytes[word.size]))
        word.size++;
    *rest = text_from(*rest, word.size);
    return word;
}

static bool is_plain_name(struct text name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!ascii_is_letter(name.bytes[i]) && !ascii_is_digit(name.bytes[i]) &&
            !text_has(TEXT("_.@:-"), name.bytes[i]))
            return false;
    return name.size;
}

/* A small number is hardly a time. */
static bool take_time(const struct log_options *options, struct text *rest)
{
    struct time_reader reader = {.pattern = options->time_pattern};
    struct text after = *rest;
    int64_t time_ns;
    if (!time_take(&reader, &after, &time_ns) || (after.size && !is_separator(after.bytes[0])) ||
        (!reader.pattern && time_ns < 700000000 * PENSTOCK_SECOND))
        return false;
    *rest = after;
    return true;
}

/* ---- JSON ----------------------------------------------------------------------------------- */

/* Adds the path of the first value that is such, without its first dot. */
/* NOLINTNEXTLINE(misc-no-recursion): jansson bounds the depth */
static bool find_member(json_t *json, bool (*is_such)(struct text, const void *),
                        const void *context, struct buffer *path)
{
    size_t start = path->size;
    if (json_is_array(json))
        return find_member(json_array_get(json, 0), is_such, context, path);
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        buffer_printf(path, "%s%s", start ? "." : "", json_object_iter_key(at));
        if (is_plain_name(buffer_text(path)) &&
            find_member(json_object_iter_value(at), is_such, context, path))
            return true;
        path->size = start;
    }
    char *number = json_is_number(json) ? json_dumps(json, JSON_ENCODE_ANY) : NULL;
    bool is_found = is_such(text_of(number ? number : json_string_value(json)), context);
    free(number);
    return is_found;
}

static bool starts_with_address(struct text text, const void *unused)
{
    (void)unused;
    return is_address(text_cut(&text, ','));
}

static bool is_time(struct text text, const void *options)
{
    return take_time(options, &text) && !text.size;
}

static json_t *load_object(struct text line)
{
    line = text_from(line, text_find(line, '{'));
    return json_loadb(line.bytes, line.size, 0, NULL);
}

static void suggest_fields(struct buffer *out, const struct log_options *options, json_t *json)
{
    struct buffer client = {0}, time = {0};
    if (find_member(json, starts_with_address, NULL, &client) &&
        !log_field_find(buffer_text(&client)))
        buffer_printf(out, "--field client=%s", buffer_string(&client));
    if (find_member(json, is_time, options, &time) && !log_field_find(buffer_text(&time)))
        buffer_printf(out, "%s--field time=%s", out->size ? " " : "", buffer_string(&time));
    buffer_free(&client);
    buffer_free(&time);
}

/* ---- Other lines ---------------------------------------------------------------------------- */

static bool is_method(struct text word)
{
    static const char *const methods[] = {"GET",   "HEAD",   "POST",   "PUT",
                                          "PATCH", "DELETE", "OPTIONS"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (text_equal(word, text_of(methods[i])))
            return true;
    return false;
}

enum guess {
    GUESS_TIME,
    GUESS_CLIENT,
    GUESS_METHOD,
    GUESS_PATH,
    GUESS_NOTHING,
};

static enum guess take_guess(const struct log_options *options, struct text *rest)
{
    if (take_time(options, rest))
        return GUESS_TIME;
    struct text word = take_word(rest);
    while (text_starts_with(word, TEXT("/")) && rest->size &&
           !text_has(TEXT(" \t\"|"), rest->bytes[0]))
        *rest = text_from(*rest, 1);
    return is_address(word)                    ? GUESS_CLIENT
           : is_method(word)                   ? GUESS_METHOD
           : text_starts_with(word, TEXT("/")) ? GUESS_PATH
                                               : GUESS_NOTHING;
}

static void add_separators(struct buffer *out, struct text separators)
{
    for (size_t i = 0; i < separators.size; i++)
        buffer_add(out, separators.bytes[i] == '\t' ? TEXT("\\t")
                                                    : (struct text){separators.bytes + i, 1});
}

/* The format ends after the last word that means something. */
static void suggest_format(struct buffer *out, const struct log_options *options, struct text rest)
{
    static const char *const variables[] = {"$time_local", "$remote_addr", "$request_method",
                                            "$request_uri", "$_"};
    bool is_found[GUESS_NOTHING + 1] = {0};
    size_t useful_size = 0;
    buffer_add(out, TEXT("--format '"));
    add_separators(out, take_separators(&rest));
    while (rest.size) {
        enum guess guess = take_guess(options, &rest);
        guess = is_found[guess] ? GUESS_NOTHING : guess;
        is_found[guess] = true;
        buffer_add(out, text_of(variables[guess]));
        struct text separators = take_separators(&rest);
        add_separators(out, (struct text){separators.bytes, separators.size > 0});
        useful_size = guess == GUESS_NOTHING ? useful_size : out->size;
        add_separators(out, text_from(separators, 1));
    }
    bool has_more = useful_size < out->size;
    out->size = is_found[GUESS_CLIENT] || is_found[GUESS_TIME] ? useful_size : 0;
    if (out->size)
        buffer_printf(out, "%s'%s", has_more ? "$_" : "",
                      !is_found[GUESS_CLIENT] ? ", with $remote_addr in the client's place"
                      : !is_found[GUESS_TIME]
                          ? ", with $time_local in the time's place, and --time-format"
                          : "");
}

void suggest_options(struct buffer *out, const struct log_options *options, struct text line)
{
    json_t *json = load_object(line);
    if (json)
        suggest_fields(out, options, json);
    else
        suggest_format(out, options, (struct text){line.bytes, min_u64(line.size, LINE_BYTES_MAX)});
    json_decref(json);
}

/* ---- Public addresses ----------------------------------------------------------------------- */

bool address_is_private(const struct address *address)
{
    static const char *const networks[] = {"10.0.0.0/8",  "172.16.0.0/12", "192.168.0.0/16",
                                           "127.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16",
                                           "0.0.0.0/8",   "198.18.0.0/15", "fc00::/7",
                                           "fe80::/10",   "::/127"};
    struct network network;
    for (size_t i = 0; i < COUNT_OF(networks); i++)
        if (network_parse(text_of(networks[i]), &network) && network_contains(&network, address))
            return true;
    return false;
}

/* Returns the word, which is empty if there is none. */
static struct text first_public_address(struct text rest)
{
    struct address address;
    struct text word;
    do {
        take_separators(&rest);
        word = take_word(&rest);
    } while (word.size && !(address_parse(word, &address) && !address_is_private(&address)));
    return word;
}

static bool has_public_address(struct text text, const void *unused)
{
    (void)unused;
    return first_public_address(text).size;
}

/* Blanks part the fields, except between quotes or brackets. */
static size_t field_number(struct text line, const char *place)
{
    size_t number = 1;
    char closing = '\0';
    for (const char *at = line.bytes; at < place; at++) {
        if (closing)
            closing = (char)(*at == closing ? '\0' : closing);
        else if (*at == '"' || *at == '[' || *at == '{' || *at == '(')
            closing = (char)(*at == '[' ? ']' : *at == '{' ? '}' : *at == '(' ? ')' : '"');
        else
            number += (*at == ' ' || *at == '\t') && at[1] != ' ';
    }
    return number;
}

bool find_public_address(struct buffer *out, struct text line)
{
    struct text word =
        first_public_address((struct text){line.bytes, min_u64(line.size, LINE_BYTES_MAX)});
    json_t *json = word.size ? load_object(line) : NULL;
    if (word.size && !(json && find_member(json, has_public_address, NULL, out)))
        buffer_printf(out, "%zu", field_number(line, word.bytes));
    json_decref(json);
    return word.size;
}
