#include "rules/config/config.h"

#include "base/numbers.h"
#include "rules/config/fields.h"
#include "rules/config/loader.h"
#include "rules/request/request.h"

enum {
    BODY_MAX_BYTES = 64 << 10,
    TYPE_MAX_BYTES = 256,
    HEADER_MAX_BYTES = 1024,
};

static const char *const placeholders[] = {[PLACEHOLDER_RULE] = "rule",
                                           [PLACEHOLDER_RETRY_AFTER] = "retry_after",
                                           [PLACEHOLDER_LIMIT] = "limit",
                                           [PLACEHOLDER_PLAN] = "plan",
                                           NULL};

/* Takes the text up to the next {name} off the front, and that name too. Only letters and _ make a
 * name, so the braces of JSON and CSS are text. At the end, `*name` is empty. */
static struct text cut_to_placeholder(struct text *rest, struct text *name)
{
    struct text before = *rest;
    while (text_cut(rest, '{'), rest->size) {
        *name = (struct text){rest->bytes, 0};
        while (name->size < rest->size &&
               (ascii_is_letter(rest->bytes[name->size]) || rest->bytes[name->size] == '_'))
            name->size++;
        if (name->size && text_starts_with(text_from(*rest, name->size), TEXT("}"))) {
            *rest = text_from(*rest, name->size + 1);
            return (struct text){before.bytes, (size_t)(name->bytes - 1 - before.bytes)};
        }
    }
    *name = TEXT("");
    return before;
}

static void load_body(struct loader *loader, const struct node *node, struct refusal *refusal)
{
    if (node->type != NODE_SCALAR)
        load_fail(loader, node->line,
                  "the body is text, so put it in quotes: body: '{\"error\": 1}'");
    if (node->text.size > BODY_MAX_BYTES)
        load_fail(loader, node->line, "a refusal's body may have 64 KiB");
    refusal->body = node->text;
    refusal->tells_wait = false;
    for (struct text rest = node->text, name; cut_to_placeholder(&rest, &name), name.size;)
        refusal->tells_wait |= load_choice(loader, node->line, name, "a placeholder",
                                           placeholders) == PLACEHOLDER_RETRY_AFTER;
}

static struct text load_content_type(struct loader *loader, const struct node *node)
{
    struct text type = text_trim(load_text(loader, node, "content_type")), rest = type;
    bool is_valid = type.size <= TYPE_MAX_BYTES && is_token(text_cut(&rest, '/')) &&
                    is_token(text_trim(text_cut(&rest, ';')));
    for (size_t i = 0; i < rest.size; i++)
        is_valid &= rest.bytes[i] >= ' ' && rest.bytes[i] <= '~';
    if (!is_valid)
        load_fail(loader, node->line, "%s is no content type; write one such as application/json",
                  pk_quote(node->text.bytes).text);
    return type;
}

static bool ends_in(struct text text, struct text end)
{
    return text.size >= end.size && text_equal_nocase(text_from(text, text.size - end.size), end);
}

static enum escaping escaping_for(struct text content_type)
{
    struct text type = text_trim(text_cut(&content_type, ';'));
    if (ends_in(type, TEXT("json")))
        return ESCAPE_FOR_JSON;
    return ends_in(type, TEXT("html")) || ends_in(type, TEXT("xml")) ? ESCAPE_FOR_HTML
                                                                     : ESCAPE_NOTHING;
}

static struct refusal_header load_header(struct loader *loader, const struct node *name)
{
    static const char *const fixed[] = {"Content-Type", "Content-Length", "Transfer-Encoding",
                                        "Content-Encoding", "Connection"};
    struct refusal_header header = {load_text(loader, name, "a header's name"),
                                    text_trim(load_text(loader, name->next, "a header"))};
    bool is_valid = is_token(header.name) && header.value.size <= HEADER_MAX_BYTES;
    for (size_t i = 0; i < header.value.size; i++)
        is_valid &= header.value.bytes[i] >= ' ' && header.value.bytes[i] <= '~';
    if (!is_valid)
        load_fail(
            loader, name->line,
            "the header %s needs a plain name, and a value of up to 1 KiB in one line of ASCII",
            pk_quote(header.name.bytes).text);
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (text_equal_nocase(header.name, text_of(fixed[i])))
            load_fail(loader, name->line, "%s cannot be set here; remove it%s", fixed[i],
                      i ? "" : ", and use content_type");
    for (struct text rest = header.value, word; cut_to_placeholder(&rest, &word), word.size;)
        load_choice(loader, name->line, word, "a placeholder", placeholders);
    return header;
}

static void load_headers(struct loader *loader, const struct node *map, struct refusal *refusal)
{
    if (map->type != NODE_MAP || map->count / 2 > REFUSAL_HEADERS_MAX)
        load_fail(loader, map->line,
                  "headers needs up to %d names with values, as in {X-Help: /docs}",
                  REFUSAL_HEADERS_MAX);
    struct refusal_header *headers = load_allocate(loader, map->count / 2, sizeof *headers);
    refusal->headers = headers;
    refusal->header_count = 0;
    for (const struct node *name = map->first; name; name = name->next->next)
        headers[refusal->header_count++] = load_header(loader, name);
}

static void load_style(struct loader *loader, const struct node *node, struct refusal *refusal)
{
    static const char *const names[] = {
        [STYLE_NONE] = "none", [STYLE_OPENAI] = "openai", [STYLE_ANTHROPIC] = "anthropic", NULL};
    refusal->style = (enum refusal_style)load_choice(
        loader, node->line, load_text(loader, node, "style"), "a style", names);
    loader->ruleset->has_styles = true;
    refusal->body = refusal->content_type = (struct text){0};
}

void load_refusal(struct loader *loader, const struct node *node, const char *what,
                  struct refusal *refusal)
{
    enum {
        STATUS,
        CONTENT_TYPE,
        BODY,
        STYLE,
        HEADERS,
        FIELDS
    };
    static const char *const names[] = {"status", "content_type", "body", "style", "headers", NULL};
    const struct node *fields[FIELDS];
    if (!node)
        return;
    load_fields(loader, node, what, names, fields);
    if (fields[STYLE])
        load_style(loader, fields[STYLE], refusal);
    if (fields[HEADERS])
        load_headers(loader, fields[HEADERS], refusal);
    load_number(loader, fields[STATUS], "a refusal's status", 400, 499, &refusal->status);
    if (fields[CONTENT_TYPE])
        refusal->content_type = load_content_type(loader, fields[CONTENT_TYPE]);
    if (fields[BODY])
        load_body(loader, fields[BODY], refusal);
    if (fields[BODY] && !refusal->content_type.size)
        refusal->content_type = text_starts_with(refusal->body, TEXT("{\""))
                                    ? TEXT("application/json")
                                    : TEXT("text/plain; charset=utf-8");
    refusal->escaping = escaping_for(refusal->content_type);
}

static void add_escaped(struct buffer *out, struct text value, enum escaping escaping)
{
    struct buffer printable = {0};
    buffer_add_printable(&printable, value);
    if (escaping == ESCAPE_FOR_HTML)
        buffer_add_html(out, buffer_text(&printable));
    else
        for (const char *c = buffer_string(&printable); *c; c++) {
            if (escaping == ESCAPE_FOR_JSON && strchr("\"\\", *c))
                buffer_add_byte(out, '\\');
            buffer_add_byte(out, *c);
        }
    out->failed |= printable.failed;
    buffer_free(&printable);
}

void refusal_write(struct buffer *out, struct text template, enum escaping escaping,
                   const struct text values[PLACEHOLDERS])
{
    for (struct text rest = template, name; rest.size;) {
        buffer_add(out, cut_to_placeholder(&rest, &name));
        for (size_t i = 0; i < PLACEHOLDERS; i++)
            if (text_equal_nocase(name, text_of(placeholders[i])))
                add_escaped(out, values[i], escaping);
    }
}
