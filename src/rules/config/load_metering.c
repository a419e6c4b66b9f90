/* Reading what has to do with bodies and money: fields, `max_body`, `prices` and currencies. */
#include "rules/config/fields.h"

#include "base/numbers.h"
#include "rules/config/config.h"

enum {
    PRICES_MAX = 10000,
};

#define PRICE_MAX UINT64_C(1000000000000000000)
#define AMOUNT_MAX (50000000 * AMOUNT_UNIT)

uint32_t load_body_path(struct loader *loader, unsigned line, struct text path, bool is_json)
{
    struct ruleset *ruleset = loader->ruleset;
    bool is_valid = path.size && path.size <= BODY_PATH_MAX_BYTES && path.bytes[0] != '.' &&
                    path.bytes[path.size - 1] != '.' && !memmem(path.bytes, path.size, "..", 2);
    for (size_t i = 0; i < path.size; i++)
        is_valid &= (unsigned char)path.bytes[i] >= ' ' &&
                    !strchr(is_json ? "\"\\[]*" : "\"\\", path.bytes[i]);
    if (!is_valid)
        load_fail(loader, line,
                  "%s is no field; write names with dots between them, as in user.email",
                  pk_quote_part(path.bytes, path.size).text);
    uint32_t number = 0;
    while (number < ruleset->body_path_count && !text_equal(ruleset->body_paths[number], path))
        number++;
    if (number == BODY_FIELDS_MAX)
        load_fail(loader, line, "the rules may read %d fields of a body", BODY_FIELDS_MAX);
    ruleset->body_paths[number] = path;
    ruleset->body_path_count += number == ruleset->body_path_count;
    return number;
}

void load_max_body(struct loader *loader, const struct node *node)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", NULL};
    if (!node)
        return;
    struct text rest = text_trim(load_text(loader, node, "max_body"));
    uint64_t number = 0;
    text_to_u64(text_cut_digits(&rest), &number);
    size_t unit = number && rest.size
                      ? load_choice(loader, node->line, text_trim(rest), "a unit of size", units)
                      : 0;
    if (!number || number > UINT64_C(1) << (40 - 10 * unit))
        load_fail(loader, node->line, "max_body is %s; use a size up to 1024GiB, such as 64MiB",
                  pk_quote(node->text.bytes).text);
    loader->ruleset->max_body_bytes = number << 10 * unit;
}

static uint64_t load_price(struct loader *loader, const struct node *node, const char *what,
                           uint64_t otherwise)
{
    uint64_t price = otherwise;
    if (node &&
        (!decimal_parse_exactly(text_trim(load_text(loader, node, what)), PRICE_DECIMALS, &price) ||
         price > PRICE_MAX))
        load_fail(loader, node->line,
                  "%s is %s; write the price of a million tokens as a number with up to 9 "
                  "decimals, such as 0.15",
                  what, pk_quote(node->text.bytes).text);
    return price;
}

static struct price load_model_price(struct loader *loader, const struct node *node)
{
    static const char *const names[] = {"input", "cached_input", "cache_write", "output", NULL};
    const struct node *fields[4];
    load_fields(loader, node, "a price", names, fields);
    if (!fields[0])
        load_fail(loader, node->line, "a price needs input, as in {input: 0.15, output: 0.60}");
    uint64_t input = load_price(loader, fields[0], names[0], 0);
    return (struct price){input, load_price(loader, fields[1], names[1], input),
                          load_price(loader, fields[2], names[2], input),
                          load_price(loader, fields[3], names[3], input)};
}

void load_prices(struct loader *loader, const struct node *map)
{
    struct ruleset *ruleset = loader->ruleset;
    if (!map)
        return;
    if (map->type != NODE_MAP || !map->count || map->count / 2 > PRICES_MAX)
        load_fail(loader, map->line,
                  "prices needs 1 to %d models, as in {small-*: {input: 0.15, output: 0.60}}",
                  PRICES_MAX);
    ruleset->prices = load_allocate(loader, map->count / 2, sizeof *ruleset->prices);
    for (const struct node *name = map->first; name; name = name->next->next) {
        struct model_price price = {.pattern = text_trim(load_text(loader, name, "a model"))};
        buffer_add(&loader->scratch, price.pattern);
        buffer_lower_from(&loader->scratch, 0);
        price.lower_pattern = load_copy_scratch(loader);
        price.price = load_model_price(loader, name->next);
        for (size_t i = 0; i < min_u64(ruleset->price_count, 256); i++)
            if (pattern_matches(ruleset->prices[i].lower_pattern, price.lower_pattern))
                load_warn(loader, name->line,
                          "the price of %s never applies, since %s comes first; move it up",
                          pk_quote(name->text.bytes).text,
                          pk_quote(ruleset->prices[i].lower_pattern.bytes).text);
        ruleset->has_free_model |= !price.price.input && !price.price.output;
        ruleset->prices[ruleset->price_count++] = price;
    }
}

void load_require_prices(struct loader *loader, unsigned line, const char *what)
{
    if (!loader->ruleset->price_count)
        load_fail(loader, line,
                  "%s needs the file's prices, as in \"prices: {'*': {input: 1, output: 4}}\"",
                  what);
}

/* ---- Limits in a currency -------------------------------------------------------------------- */

static void add_amount(struct loader *loader, const struct node *node, struct text text)
{
    uint64_t amount;
    if (!decimal_parse_exactly(text, AMOUNT_DECIMALS, &amount) || amount > AMOUNT_MAX)
        load_fail(loader, node->line,
                  "the amount in %s must be at most 50000000, with up to 6 decimals",
                  pk_quote(node->text.bytes).text);
    buffer_add_number(&loader->scratch, amount);
}

static void set_currency(struct loader *loader, unsigned line, struct text code)
{
    char *own = loader->ruleset->currency;
    if (*own && !text_equal_nocase(code, text_of(own)))
        load_fail(loader, line, "a file has one currency, and this one's is %s; convert the limit",
                  own);
    for (size_t i = 0; i < CURRENCY_SIZE; i++)
        own[i] = (char)(code.bytes[i] & ~0x20);
}

bool load_limit_in_currency(struct loader *loader, const struct node *node, penstock_limit *limit)
{
    struct text rest = load_text(loader, node, "limit");
    struct text amount = amount_cut(&rest), code = currency_cut(&rest);
    if (!amount.size || !code.size)
        return false;
    set_currency(loader, node->line, code);
    add_amount(loader, node, amount);
    while (rest.size) {
        struct text word = text_cut_word(&rest);
        buffer_add_byte(&loader->scratch, ' ');
        buffer_add(&loader->scratch, word);
        if (!text_equal_nocase(word, TEXT("burst")))
            continue;
        buffer_add_byte(&loader->scratch, ' ');
        add_amount(loader, node, amount_cut(&rest));
        if ((code = currency_cut(&rest)).size)
            set_currency(loader, node->line, code);
    }
    penstock_error error;
    if (penstock_limit_parse(load_copy_scratch(loader).bytes, limit, &error)) {
        const char *cause = strstr(error.message, "\": ");
        load_fail(
            loader, node->line, "limit %s: %s", pk_quote(node->text.bytes).text,
            strstr(error.message, "too large")
                ? "only a fixed window, such as a month, can have that amount; use at most 1000000"
            : cause ? cause + 3
                    : error.message);
    }
    if (limit->algorithm == PENSTOCK_CONCURRENT)
        load_fail(loader, node->line, "a cap counts requests; remove its currency");
    return true;
}

/* ---- What a rule reads ----------------------------------------------------------------------- */

static bool is_of_body(const struct value_source *source)
{
    return source && source_is_of_body(source);
}

void load_note_bodies(struct loader *loader, struct rule *rule)
{
    struct ruleset *ruleset = loader->ruleset;
    rule->reads_body = rule->match.field_count || rule_has_part_that(rule, is_of_body) ||
                       is_of_body(rule->plan_source) || is_of_body(rule->billing_day) ||
                       is_of_body(rule->limit_from);
    for (size_t i = 0; i < rule->unless.count; i++)
        rule->reads_body |= rule->unless.items[i].field_count > 0;
    struct choice_cursor cursor = {0};
    for (const struct choice *choice; (choice = rule_next_choice(rule, &cursor));)
        rule->reads_body |= choice->match.field_count || is_of_body(choice->source);
    rule->reads_body |= rule->is_measured;
    ruleset->reads_calls |= rule->is_measured;
    ruleset->reads_bodies |= rule->reads_body || ruleset->body_path_count;
    ruleset->need_ends |= rule->is_measured || ruleset->reads_bodies;
}
