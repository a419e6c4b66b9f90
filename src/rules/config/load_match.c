#include "rules/config/fields.h"

#include "rules/config/config.h"
#include "rules/config/loader.h"
#include "rules/request/request.h"

enum {
    NAMES_MAX = 64 /* of headers, and of variables, in one match */
};

struct networks load_networks(struct loader *loader, const struct node *node, const char *what)
{
    struct items items = items_of(node);
    struct networks networks = {load_allocate(loader, items.count, sizeof(struct network)), 0};
    for (const struct node *item = items.first; networks.count < items.count; item = item->next)
        if (!network_parse(text_trim(load_text(loader, item, what)),
                           &networks.items[networks.count++]))
            load_fail(loader, item->line, "%s is no address or network, such as 192.0.2.0/24",
                      pk_quote(item->text.bytes).text);
    return networks;
}

/* Checks one value and writes it as it is compared. */
typedef void value_reader(struct loader *loader, unsigned line, struct text value,
                          struct buffer *out);

static struct texts load_texts(struct loader *loader, const struct node *node, const char *what,
                               value_reader *read)
{
    struct items items = items_of(node);
    struct texts texts = {load_allocate(loader, items.count, sizeof(struct text)), 0};
    for (const struct node *item = items.first; texts.count < items.count; item = item->next) {
        read(loader, item->line, text_trim(load_text(loader, item, what)), &loader->scratch);
        texts.items[texts.count++] = load_copy_scratch(loader);
    }
    return texts;
}

static void read_method(struct loader *loader, unsigned line, struct text value, struct buffer *out)
{
    if (!is_token(value))
        load_fail(loader, line, "%s is no method; write several as [GET, POST]",
                  pk_quote(value.bytes).text);
    buffer_add(out, value);
}

/* Users may copy {id}, :id, <id> or a regular expression from their router, where they need a *. */
static void warn_of_placeholder(struct loader *loader, unsigned line, struct text value)
{
    if (strpbrk(value.bytes, "{<\\^|") || strstr(value.bytes, "/:") || strstr(value.bytes, "/[") ||
        strstr(value.bytes, "/(") || (value.size && value.bytes[value.size - 1] == '$'))
        load_warn(loader, line,
                  "%s is compared as it is written, with no placeholders or regular expressions; "
                  "write * for a part that varies",
                  pk_quote(value.bytes).text);
}

static void read_host(struct loader *loader, unsigned line, struct text value, struct buffer *out)
{
    if (strcspn(value.bytes, "/, ") < value.size)
        load_fail(loader, line, "%s is no host; write example.com, or several as [a.com, b.com]",
                  pk_quote(value.bytes).text);
    warn_of_placeholder(loader, line, value);
    host_normalized(out, value);
}

static void read_path(struct loader *loader, unsigned line, struct text value, struct buffer *out)
{
    if (value.bytes[0] != '/' && value.bytes[0] != '*')
        load_fail(loader, line, "the path %s must start with / or *", pk_quote(value.bytes).text);
    if (strpbrk(value.bytes, "?#"))
        load_fail(loader, line, "the path %s has a query, but paths are matched without one",
                  pk_quote(value.bytes).text);
    if (strstr(value.bytes, ", /"))
        load_fail(loader, line, "%s is one path; write several as [/a, /b]",
                  pk_quote(value.bytes).text);
    warn_of_placeholder(loader, line, value);
    path_as_sent(out, value);
}

static void read_clean_path(__attribute__((unused)) struct loader *loader,
                            __attribute__((unused)) unsigned line, struct text value,
                            struct buffer *out)
{
    path_cleaned(out, value);
    /* Cleaning puts a slash in front of the path. Take it off again before a leading star. */
    if (value.bytes[0] == '*' && out->size > 1 && out->bytes[1] == '*')
        memmove(out->bytes, out->bytes + 1, --out->size);
}

static void read_as_it_is(__attribute__((unused)) struct loader *loader,
                          __attribute__((unused)) unsigned line, struct text value,
                          struct buffer *out)
{
    buffer_add(out, value);
}

static void refuse_empty_list(struct loader *loader, const struct node *node, const char *what)
{
    if (node && !items_of(node).count)
        load_fail(loader, node->line,
                  "%s is an empty list, which nothing fits; fill it or remove it", what);
}

static void load_headers(struct loader *loader, const struct node *map, struct match *match)
{
    if (map->type != NODE_MAP || !map->count || map->count / 2 > NAMES_MAX)
        load_fail(loader, map->line, "header needs 1 to %d names with values, as in {X-Plan: free}",
                  NAMES_MAX);
    match->headers = load_allocate(loader, map->count / 2, sizeof *match->headers);
    for (const struct node *name = map->first; name; name = name->next->next) {
        struct header_match header = {load_text(loader, name, "a header's name"),
                                      load_texts(loader, name->next, "a header", read_as_it_is)};
        refuse_empty_list(loader, name->next, "a header's value");
        if (!is_token(header.name))
            load_fail(loader, name->line, "%s is no header's name",
                      pk_quote(header.name.bytes).text);
        for (size_t i = 0; i < match->header_count; i++)
            if (text_equal_nocase(match->headers[i].name, header.name))
                load_fail(loader, name->line, "the header %s is given twice; list its values once",
                          header.name.bytes);
        match->headers[match->header_count++] = header;
    }
}

uint32_t load_variable(struct loader *loader, unsigned line, struct text name)
{
    const struct load_options *source = loader->options;
    struct string_table *names = &loader->ruleset->variable_names;
    uint32_t known = names->count, number = string_table_add(names, name);
    if (number == NO_STRING)
        load_fail(loader, 0, "out of memory");
    if (!is_token(name) || name.bytes[0] == '$')
        load_fail(loader, line, "%s is no variable's name; write one such as user, without a $",
                  pk_quote_part(name.bytes, name.size).text);
    if (number == known && source->declare_variable &&
        !source->declare_variable(source->variable_context, text_to_public(name)))
        load_fail(loader, line, "there is no variable %s; define it, or correct its name",
                  pk_quote_part(name.bytes, name.size).text);
    return number;
}

static void load_variables(struct loader *loader, const struct node *map, struct match *match)
{
    if (map->type != NODE_MAP || !map->count || map->count / 2 > NAMES_MAX)
        load_fail(loader, map->line, "var needs 1 to %d names with values, as in {plan: free}",
                  NAMES_MAX);
    match->variables = load_allocate(loader, map->count / 2, sizeof *match->variables);
    for (const struct node *name = map->first; name; name = name->next->next) {
        struct variable_match variable = {.name = load_text(loader, name, "a variable's name")};
        variable.number = load_variable(loader, name->line, variable.name);
        variable.values = load_texts(loader, name->next, "a variable", read_as_it_is);
        refuse_empty_list(loader, name->next, "a variable's value");
        for (size_t i = 0; i < match->variable_count; i++)
            if (match->variables[i].number == variable.number)
                load_fail(loader, name->line,
                          "the variable %s is given twice; list its values once",
                          variable.name.bytes);
        match->variables[match->variable_count++] = variable;
    }
}

static void load_body_fields(struct loader *loader, const struct node *map, const char *what,
                             struct match *match)
{
    if (!map)
        return;
    if (map->type != NODE_MAP || !map->count || map->count / 2 > BODY_FIELDS_MAX)
        load_fail(loader, map->line, "%s needs 1 to %d fields with values, as in {action: login}",
                  what, BODY_FIELDS_MAX);
    if (match->field_count)
        load_fail(loader, map->line, "a body is either JSON or a form; keep one of those fields");
    match->fields = load_allocate(loader, map->count / 2, sizeof *match->fields);
    for (const struct node *name = map->first; name; name = name->next->next) {
        struct field_match field = {.path = load_text(loader, name, "a field's name")};
        field.number = load_body_path(loader, name->line, field.path, !strcmp(what, "json"));
        field.values = load_texts(loader, name->next, "a field", read_as_it_is);
        refuse_empty_list(loader, name->next, "a field's value");
        for (size_t i = 0; i < match->field_count; i++)
            if (match->fields[i].number == field.number)
                load_fail(loader, name->line, "the field %s is given twice; list its values once",
                          pk_quote(field.path.bytes).text);
        match->fields[match->field_count++] = field;
    }
}

struct match load_match(struct loader *loader, const struct node *node, const char *what)
{
    enum {
        PATH,
        METHOD,
        HOST,
        IP,
        HEADER,
        VARIABLE,
        JSON,
        FORM,
        FIELDS
    };
    static const char *const names[] = {"path", "method", "host", "ip", "header",
                                        "var",  "json",   "form", NULL};
    const struct node *fields[FIELDS];
    load_fields(loader, node, what, names, fields);
    for (size_t i = 0; i < HEADER; i++)
        refuse_empty_list(loader, fields[i], names[i]);
    struct match match = {0};
    match.paths = load_texts(loader, fields[PATH], "path", read_path);
    match.clean_paths = load_texts(loader, fields[PATH], "path", read_clean_path);
    match.methods = load_texts(loader, fields[METHOD], "method", read_method);
    match.hosts = load_texts(loader, fields[HOST], "host", read_host);
    match.networks = load_networks(loader, fields[IP], "ip");
    if (fields[HEADER])
        load_headers(loader, fields[HEADER], &match);
    if (fields[VARIABLE])
        load_variables(loader, fields[VARIABLE], &match);
    load_body_fields(loader, fields[JSON], "json", &match);
    load_body_fields(loader, fields[FORM], "form", &match);
    return match;
}

struct matches load_unless(struct loader *loader, const struct node *node)
{
    struct items items = items_of(node);
    struct matches unless = {load_allocate(loader, items.count, sizeof(struct match)), 0};
    for (const struct node *item = items.first; unless.count < items.count; item = item->next) {
        unless.items[unless.count++] = load_match(loader, item, "unless");
        if (!item->count)
            load_fail(loader, item->line,
                      "an empty unless exempts every request; fill it or remove it");
    }
    return unless;
}
