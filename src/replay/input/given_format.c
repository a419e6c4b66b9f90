#include "replay/input/format.h"

#include "base/error.h"
#include "base/numbers.h"

static bool take_prefix(struct text *text, const char *prefix)
{
    bool is_there = text_starts_with(*text, text_of(prefix));
    *text = is_there ? text_from(*text, strlen(prefix)) : *text;
    return is_there;
}

/* Takes one piece of text that is not one of Apache's directives. */
static void translate_text(struct text *rest, struct buffer *out)
{
    static const char *const replacements[][2] = {
        {"\\t", "\t"},
        {"\\\"", "\""},
        {"\\\\", "\\"},
        {"$uri$is_args$args", "${request_uri}"},
        {"$uri$is_args$query_string", "${request_uri}"},
    };
    for (size_t i = 0; i < COUNT_OF(replacements); i++) {
        if (take_prefix(rest, replacements[i][0])) {
            buffer_add(out, text_of(replacements[i][1]));
            return;
        }
    }
    buffer_add_byte(out, rest->bytes[0]);
    *rest = text_from(*rest, 1);
}

/* ---- Apache --------------------------------------------------------------------------------- */

struct directive {
    struct text argument;
    char letter;
};

/* From just after the percent sign. What comes before the letter limits it to some statuses. */
static struct directive take_directive(struct text *rest)
{
    struct directive directive = {.argument = TEXT("")};
    while (rest->size && text_has(TEXT("<>!,0123456789"), rest->bytes[0]))
        *rest = text_from(*rest, 1);
    if (take_prefix(rest, "{"))
        directive.argument = text_cut(rest, '}');
    directive.letter = (char)(rest->size ? rest->bytes[0] : '\0');
    *rest = text_from(*rest, directive.letter == '^' ? strlen("^ti") : 1);
    return directive;
}

static const char *variable_for(struct directive directive)
{
    static const struct {
        char letter;
        const char *argument, *variable;
    } variables[] = {
        {'a', "", "${remote_addr}"},    {'h', "", "${remote_host}"},
        {'a', "c", "${peer-address}"},  {'h', "c", "${peer-address}"},
        {'t', "", "[${start_time}]"},   {'t', "sec", "${start_time}"},
        {'t', "msec", "${start_time}"}, {'t', "usec", "${start_time}"},
        {'r', "", "${request}"},        {'s', "", "${status}"},
        {'m', "", "${request_method}"}, {'U', "", "${uri}"},
        {'V', "", "${host}"},           {'v', "", "${server_name}"},
        {'D', "", "${duration_us}"},    {'T', "us", "${duration_us}"},
        {'T', "ms", "${duration_ms}"},  {'T', "s", "${duration_s}"},
        {'T', "", "${duration_s}"},     {'%', "", "%"},
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (directive.letter == variables[i].letter &&
            text_equal(directive.argument, text_of(variables[i].argument)))
            return variables[i].variable;
    return NULL;
}

static struct text take_separator(struct text *rest)
{
    struct text separator = {rest->bytes, rest->size && rest->bytes[0] != '%'};
    *rest = text_from(*rest, separator.size);
    return separator;
}

/* A time may be in pieces, as in %{%F %T}t.%{msec_frac}t %{%z}t. */
static void translate_time(struct directive directive, struct text *rest, struct buffer *out,
                           struct buffer *pattern)
{
    buffer_add(out,
               take_prefix(&directive.argument, "end:") ? TEXT("${time}") : TEXT("${start_time}"));
    pattern->failed |= pattern->size > 0;
    for (;;) {
        take_prefix(&directive.argument, "begin:");
        take_prefix(&directive.argument, "end:");
        bool is_fraction = text_equal(text_from(directive.argument, 1), TEXT("sec_frac"));
        buffer_add(pattern, is_fraction ? TEXT("%f") : directive.argument);

        struct text next = *rest;
        struct text between = take_prefix(&next, "\\t") ? TEXT("\t") : take_separator(&next);
        if (!take_prefix(&next, "%") || (directive = take_directive(&next)).letter != 't' ||
            variable_for(directive))
            return;
        buffer_add(pattern, between);
        *rest = next;
    }
}

static void translate_directive(struct text *rest, struct buffer *out, struct buffer *time_pattern)
{
    struct directive directive = take_directive(rest);
    const char *variable = variable_for(directive);
    if (directive.letter == 'U' && take_prefix(rest, "%q")) {
        buffer_add(out, TEXT("${request_uri}"));
    } else if (variable) {
        buffer_add(out, text_of(variable));
        if (text_equal(directive.argument, TEXT("sec")) && !take_prefix(rest, ".%{msec_frac}t"))
            take_prefix(rest, ".%{usec_frac}t");
    } else if (directive.letter == 't') {
        translate_time(directive, rest, out, time_pattern);
    } else if (directive.letter == 'i') {
        size_t start = out->size;
        buffer_printf(out, "${http_%.*s}", (int)directive.argument.size, directive.argument.bytes);
        for (size_t i = start; !out->failed && i < out->size; i++)
            out->bytes[i] = (char)(out->bytes[i] == '-' ? '_' : ascii_lower(out->bytes[i]));
    } else {
        buffer_add(out, TEXT("${_}"));
    }
}

struct log_format *log_format_from_option(const char *text, struct buffer *time_pattern,
                                          penstock_error *error)
{
    bool has_variables = strchr(text, '$'), is_apache = !has_variables && strchr(text, '%');
    struct buffer translated = {0};
    for (struct text rest = text_of(text); rest.size;) {
        if (is_apache && take_prefix(&rest, "%"))
            translate_directive(&rest, &translated, time_pattern);
        else
            translate_text(&rest, &translated);
    }
    if (time_pattern->failed) {
        buffer_free(&translated);
        pk_fail(error, PENSTOCK_INVALID,
                "--format %s: the pieces of its time must be next to each other",
                pk_quote(text).text);
        return NULL;
    }
    const char *cause;
    struct log_format *format = log_format_new("--format", buffer_string(&translated),
                                               is_apache ? FORMAT_FIELDS : FORMAT_NGINX, &cause);
    buffer_free(&translated);
    if (!format)
        pk_fail(error, PENSTOCK_INVALID, "--format %s: %s%s", pk_quote(text).text,
                is_apache && strchr(cause, '$') ? "it needs %h or %a, and %t" : cause,
                has_variables || is_apache
                    ? ""
                    : "; put it in single quotes, or the shell eats its variables");
    return format;
}

/* ---- W3C ------------------------------------------------------------------------------------ */

struct log_format *log_format_from_w3c(struct text names, char separator)
{
    struct buffer text = {0};
    for (struct text name; (name = text_cut_word(&names)).size;) {
        if (text.size)
            buffer_add_byte(&text, separator);
        name = text_has(name, '}') || text_has(name, '$') ? TEXT("_") : name;
        buffer_printf(&text, "${%.*s}", (int)name.size, name.bytes);
    }
    struct log_format *format =
        log_format_new("W3C", buffer_string(&text), FORMAT_W3C, &(const char *){0});
    buffer_free(&text);
    return format;
}
