#include "rules/loader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>

#include "base/numbers.h"

enum {
    WARNINGS_MAX = 100,
    READ_BYTES = 64 << 10,
    WORD_MAX_BYTES = 32, /* of any name that load_choice is given */
};

void load_fail(struct loader *loader, unsigned line, const char *format, ...)
{
    char cause[sizeof loader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (line)
        pk_fail(loader->error, PENSTOCK_INVALID, "%s:%u: %s", loader->shown_path, line, cause);
    else
        pk_fail(loader->error, PENSTOCK_INVALID, "%s", cause);
    longjmp(loader->out, 1);
}

void load_warn(struct loader *loader, unsigned line, const char *format, ...)
{
    struct string_table *warnings = &loader->ruleset->warnings;
    if (warnings->count > WARNINGS_MAX)
        return;
    char cause[sizeof loader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    struct buffer text = {0};
    buffer_printf(&text, "%s:%u: warning: %s", loader->shown_path, line,
                  warnings->count < WARNINGS_MAX ? cause
                                                 : "further warnings like these are left out");
    buffer_add_byte(&text, '\0');
    bool kept = !text.failed && string_table_add(warnings, buffer_text(&text)) != NO_STRING;
    buffer_free(&text);
    if (!kept)
        load_fail(loader, 0, "out of memory");
}

void *load_allocate(struct loader *loader, size_t count, size_t size)
{
    void *memory = ruleset_allocate(loader->ruleset, count, size);
    if (!memory)
        load_fail(loader, 0, "out of memory");
    return memory;
}

struct text load_keep(struct loader *loader, struct text text)
{
    char *copy = load_allocate(loader, text.size + 1, 1);
    if (text.size)
        memcpy(copy, text.bytes, text.size);
    return (struct text){copy, text.size};
}

struct text load_keep_scratch(struct loader *loader)
{
    if (loader->scratch.failed)
        load_fail(loader, 0, "out of memory");
    struct text kept = load_keep(loader, buffer_text(&loader->scratch));
    buffer_clear(&loader->scratch);
    return kept;
}

static _Noreturn void fail_to_read(struct loader *loader, const struct load_input *input)
{
    const char *cause = strerror(errno);
    load_fail(loader, input->line, "cannot read %s: %s", pk_quote(input->path).text, cause);
}

void load_open(struct loader *loader, const struct load_input *input)
{
    if (loader->input)
        fclose(loader->input);
    buffer_clear(&loader->file);
    loader->input = fopen(input->path, "re");
    if (!loader->input)
        fail_to_read(loader, input);
}

struct text load_more(struct loader *loader, struct load_input *input)
{
    char *end = buffer_reserve(&loader->file, READ_BYTES);
    size_t size = end && !feof(loader->input) ? fread(end, 1, READ_BYTES, loader->input) : 0;
    if (!end || ferror(loader->input))
        fail_to_read(loader, input);
    loader->file.size += size;
    input->bytes_read += size;
    if (input->bytes_read > input->most_bytes)
        load_fail(loader, input->line,
                  "%s is too large: rules may have 4 MiB, and their keys files 64 MiB",
                  pk_quote(input->path).text);
    if (size)
        loader->ruleset->hash = siphash((struct hash_key){loader->ruleset->hash, 0}, end, size);
    return (struct text){end, size};
}

static bool same_letter(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

/* How many letters must be added, dropped, changed or swapped to make one word of the other. */
static size_t distance(struct text a, struct text b)
{
    size_t edits[WORD_MAX_BYTES + 1][WORD_MAX_BYTES + 1] = {0};
    if (a.size > WORD_MAX_BYTES || b.size > WORD_MAX_BYTES)
        return max_u64(a.size, b.size);
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            size_t least = i + j;
            if (i && j)
                least = min_u64(edits[i - 1][j - 1] + !same_letter(a.bytes[i - 1], b.bytes[j - 1]),
                                min_u64(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a.bytes[i - 1], b.bytes[j - 2]) &&
                same_letter(a.bytes[i - 2], b.bytes[j - 1]))
                least = min_u64(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[a.size][b.size];
}

/* The nearest name that differs in at most a third of its letters, or NULL. */
static const char *near_name(struct text word, const char *const *names)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (; *names; names++) {
        size_t edits = distance(word, text_of(*names));
        if (edits < least && 3 * edits <= max_u64(word.size, strlen(*names))) {
            nearest = *names;
            least = edits;
        }
    }
    return nearest;
}

size_t load_choice(struct loader *loader, unsigned line, struct text word, const char *what,
                   const char *const *names)
{
    for (size_t i = 0; names[i]; i++)
        if (text_equal_nocase(word, text_of(names[i])))
            return i;
    buffer_clear(&loader->scratch);
    for (size_t i = 0; names[i]; i++)
        buffer_printf(&loader->scratch, "%s%s", i ? ", " : "", names[i]);
    const char *nearest = near_name(word, names), *all = buffer_string(&loader->scratch);
    struct quoted quoted = pk_quote_part(word.bytes, word.size);
    if (nearest)
        load_fail(loader, line, "%s is not %s; the nearest is \"%s\" (of %s)", quoted.text, what,
                  nearest, all);
    load_fail(loader, line, "%s is not %s; use one of %s", quoted.text, what, all);
}

void load_fields(struct loader *loader, const struct node *map, const char *what,
                 const char *const *names, const struct node **values)
{
    char field_of[64];
    snprintf(field_of, sizeof field_of, "a field of %s", what);
    if (map->kind != NODE_MAP)
        load_fail(loader, map->line, "%s needs fields, as in \"%s: ...\"", what, names[0]);
    for (size_t i = 0; names[i]; i++)
        values[i] = NULL;
    for (const struct node *name = map->first; name; name = name->next->next) {
        size_t i =
            load_choice(loader, name->line, load_text(loader, name, field_of), field_of, names);
        if (values[i])
            load_fail(loader, name->line, "\"%s\" is given twice, first on line %u; keep one",
                      names[i], values[i]->line);
        values[i] = name->next;
    }
}

struct text load_text(struct loader *loader, const struct node *node, const char *what)
{
    if (node->kind != NODE_SCALAR)
        load_fail(loader, node->line,
                  "%s needs a plain value here, not a %s; if it is one, quote it", what,
                  node->kind == NODE_LIST ? "list" : "map");
    if (!node->text.size)
        load_fail(loader, node->line, "%s has no value", what);
    if (strlen(node->text.bytes) != node->text.size)
        load_fail(loader, node->line, "%s has a NUL in it", what);
    return node->text;
}

void load_string(struct loader *loader, const struct node *node, const char *what,
                 const char **value)
{
    if (node)
        *value = load_keep(loader, text_trim(load_text(loader, node, what))).bytes;
}

void load_number(struct loader *loader, const struct node *node, const char *what, uint64_t least,
                 uint64_t most, uint64_t *value)
{
    if (node && (!text_to_u64(text_trim(load_text(loader, node, what)), value) || *value < least ||
                 *value > most))
        load_fail(loader, node->line, "%s is %s; use a whole number from %" PRIu64 " to %" PRIu64,
                  what, pk_quote(node->text.bytes).text, least, most);
}

void load_check_units(struct loader *loader, const struct node *node)
{
    const char *text = node->text.bytes;
    for (const char *unit = strchr(text, 'M'); unit; unit = strchr(unit + 1, 'M'))
        if ((unit == text || !ascii_is_letter(unit[-1])) && !ascii_is_letter(unit[1]))
            load_warn(loader, node->line,
                      "the M in %s means minutes; write min, or 30d if you mean a month",
                      pk_quote(text).text);
}

void load_duration(struct loader *loader, const struct node *node, const char *what, int64_t *value)
{
    penstock_error error;
    if (node && penstock_duration_parse(load_text(loader, node, what).bytes, value, &error))
        load_fail(loader, node->line, "%s: %s", what, error.message);
    if (node)
        load_check_units(loader, node);
}

void load_flag(struct loader *loader, const struct node *node, const char *what, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", NULL};
    if (node)
        *value =
            load_choice(loader, node->line, load_text(loader, node, what), "true or false", words) %
            2;
}
