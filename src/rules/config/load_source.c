#include "rules/config/fields.h"

#include "rules/config/loader.h"
#include "rules/request/request.h"

enum {
    COLUMNS_MAX = 64,
    BEARER = SOURCE_CUSTOMER + 1, /* among the names; it is short for auth:Bearer */
};

static const char *const names[] = {
    [SOURCE_IP] = "ip",         [SOURCE_NETWORK] = "network",
    [SOURCE_HEADER] = "header", [SOURCE_COOKIE] = "cookie",
    [SOURCE_QUERY] = "query",   [SOURCE_VARIABLE] = "var",
    [SOURCE_HOST] = "host",     [SOURCE_PATH] = "path",
    [SOURCE_GLOBAL] = "global", [SOURCE_CALLER] = "caller",
    [SOURCE_AUTH] = "auth",     [SOURCE_BASIC_USER] = "basic_user",
    [SOURCE_JSON] = "json",     [SOURCE_FORM] = "form",
    [SOURCE_MODEL] = "model",   [SOURCE_CUSTOMER] = "customer",
    [BEARER] = "bearer",        NULL,
};

void column_name_normalized(struct buffer *out, struct text name)
{
    for (size_t i = 0; i < name.size; i++)
        buffer_add_byte(
            out, (char)(text_has(TEXT(" -"), name.bytes[i]) ? '_' : ascii_lower(name.bytes[i])));
}

uint32_t load_column(struct loader *loader, unsigned line, struct text name)
{
    struct customers *customers = loader->ruleset->customers;
    if (!customers)
        load_fail(loader, line,
                  "a column can be read only once there is a file, as in \"customers: {file: "
                  "customers.csv, by: bearer}\"");
    column_name_normalized(&loader->scratch, name);
    if (loader->route) {
        uint32_t column = string_table_find(&customers->columns, load_copy_scratch(loader));
        if (column == NO_STRING)
            load_fail(loader, line, "it can use the column %s only if a rule in the file does",
                      pk_quote_part(name.bytes, name.size).text);
        return column;
    }
    uint32_t column = string_table_add(&customers->columns, load_copy_scratch(loader));
    if (column == loader->column_lines.count)
        array_add(&loader->column_lines, 0);
    load_require_memory(loader, column != NO_STRING && !loader->column_lines.failed);
    if (column == COLUMNS_MAX)
        load_fail(loader, line, "the rules may read %d columns", COLUMNS_MAX);
    if (!loader->column_lines.items[column])
        loader->column_lines.items[column] = line;
    return column;
}

enum name_form {
    NO_NAME,
    TOKEN_NAME,
    ANY_NAME,
};

static enum name_form name_form_of(enum source_kind kind)
{
    switch (kind) {
    case SOURCE_HEADER:
    case SOURCE_COOKIE:
    case SOURCE_VARIABLE:
    case SOURCE_AUTH:
        return TOKEN_NAME;
    case SOURCE_QUERY:
    case SOURCE_JSON:
    case SOURCE_FORM:
    case SOURCE_CUSTOMER:
        return ANY_NAME;
    case SOURCE_IP:
    case SOURCE_NETWORK:
    case SOURCE_HOST:
    case SOURCE_PATH:
    case SOURCE_GLOBAL:
    case SOURCE_CALLER:
    case SOURCE_BASIC_USER:
    case SOURCE_MODEL:
        break;
    }
    return NO_NAME;
}

static struct prefix_lengths load_lengths(struct loader *loader, unsigned line, struct text text)
{
    uint64_t ipv4 = 0, ipv6 = 0;
    if (!text.size)
        return DEFAULT_PREFIX_LENGTHS;
    if (!text_to_u64(text_cut(&text, '/'), &ipv4) || !text_to_u64(text, &ipv6) || !ipv4 ||
        ipv4 > 32 || !ipv6 || ipv6 > 128)
        load_fail(loader, line,
                  "a network takes two prefix lengths, 1 to 32 for IPv4 and 1 to 128 for IPv6, as "
                  "in network:16/32");
    return (struct prefix_lengths){(uint8_t)ipv4, (uint8_t)ipv6};
}

struct value_source load_key_part(struct loader *loader, const struct node *node, const char *what)
{
    char kind_of[64];
    snprintf(kind_of, sizeof kind_of, strcmp(what, "key") ? "a source for %s" : "a kind of %s",
             what);
    /* With a space after the colon, YAML reads "header: X-Api-Key" as a map with one field. */
    bool is_pair = node->type == NODE_MAP && node->count == 2;
    struct text rest = load_text(loader, is_pair ? node->first : node, what);
    size_t choice =
        load_choice(loader, node->line, text_trim(text_cut(&rest, ':')), kind_of, names);
    struct text name = text_trim(is_pair ? load_text(loader, node->last, what) : rest);
    if (choice == SOURCE_NETWORK)
        return (struct value_source){SOURCE_NETWORK, .name = TEXT(""), .field = what,
                                     .lengths = load_lengths(loader, node->line, name)};
    enum name_form form = choice == BEARER ? NO_NAME : name_form_of((enum source_kind)choice);
    if (form != NO_NAME && (!name.size || (form == TOKEN_NAME && !is_token(name))))
        load_fail(loader, node->line, "this %s needs one name, as in %s:NAME", what, names[choice]);
    if (form == NO_NAME && name.size)
        load_fail(loader, node->line, "the %s %s takes no name; remove it", what, names[choice]);
    if (choice == BEARER)
        return (struct value_source){SOURCE_AUTH, .name = TEXT("Bearer"), .field = what};
    struct value_source source = {(enum source_kind)choice, .name = name, .field = what};
    if (source.kind == SOURCE_VARIABLE)
        load_variable(loader, node->line, name);
    if (source.kind == SOURCE_CUSTOMER)
        source.column = load_column(loader, node->line, name);
    if (source.kind == SOURCE_JSON || source.kind == SOURCE_FORM)
        source.column = load_body_path(loader, node->line, name, source.kind == SOURCE_JSON);
    if (source.kind == SOURCE_MODEL)
        load_require_prices(loader, node->line, "the source model");
    loader->ruleset->reads_calls |= source.kind == SOURCE_MODEL;
    return source;
}

const struct value_source *load_source(struct loader *loader, const struct node *node,
                                       const char *what)
{
    if (!node)
        return NULL;
    struct value_source *source = load_allocate(loader, 1, sizeof *source);
    *source = load_key_part(loader, node, what);
    if (source->kind == SOURCE_GLOBAL || source->kind == SOURCE_CALLER ||
        source->kind == SOURCE_NETWORK)
        load_fail(loader, node->line, "%s gives no value for %s; use a source such as var:NAME",
                  names[source->kind], what);
    return source;
}
