#include "rules/config/fields.h"

#include "base/numbers.h"
#include "rules/config/loader.h"
#include <inttypes.h>
#include <stdio.h>

enum {
    WORD_MAX_BYTES = 32 /* no name in a rules file is longer */
};

static bool same_letter(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

/* How many letters must be added, dropped, changed or swapped to turn one word into the other. */
static size_t edit_distance(struct text a, struct text b)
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

/* The nearest of `names` that differs from `word` in at most a third of its letters, or NULL. */
static const char *nearest_name(struct text word, const char *const *names)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (; *names; names++) {
        size_t edits = edit_distance(word, text_of(*names));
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
    const char *nearest = nearest_name(word, names), *all = buffer_string(&loader->scratch);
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
    if (map->type != NODE_MAP)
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
    if (node->type != NODE_SCALAR)
        load_fail(loader, node->line,
                  "%s needs a plain value here, not a %s; if it is one, quote it", what,
                  node->type == NODE_LIST ? "list" : "map");
    if (!node->text.size)
        load_fail(loader, node->line, "%s has no value", what);
    if (strlen(node->text.bytes) != node->text.size)
        load_fail(loader, node->line, "%s has a NUL in it", what);
    return node->text;
}

const char *load_path(struct loader *loader, const struct node *node, const char *what)
{
    struct text name = load_text(loader, node, what);
    if (name.bytes[0] != '/')
        buffer_add(&loader->scratch, load_folder(loader));
    buffer_add(&loader->scratch, name);
    return load_copy_scratch(loader).bytes;
}

void load_string(struct loader *loader, const struct node *node, const char *what,
                 const char **value)
{
    if (node)
        *value = load_copy(loader, text_trim(load_text(loader, node, what))).bytes;
}

void load_number(struct loader *loader, const struct node *node, const char *what, uint64_t least,
                 uint64_t most, uint64_t *value)
{
    if (node && (!text_to_u64(text_trim(load_text(loader, node, what)), value) || *value < least ||
                 *value > most))
        load_fail(loader, node->line, "%s is %s; use a whole number from %" PRIu64 " to %" PRIu64,
                  what, pk_quote(node->text.bytes).text, least, most);
}

void load_warn_of_units(struct loader *loader, const struct node *node)
{
    const char *text = node->text.bytes;
    for (const char *unit = strchr(text, 'M'); unit; unit = strchr(unit + 1, 'M'))
        if ((unit == text || !ascii_is_letter(unit[-1])) && !ascii_is_letter(unit[1]))
            load_warn(loader, node->line,
                      "the M in %s means minutes; write min, or month if you mean that",
                      pk_quote(text).text);
}

void load_duration(struct loader *loader, const struct node *node, const char *what, int64_t *value)
{
    penstock_error error;
    if (node && penstock_duration_parse(load_text(loader, node, what).bytes, value, &error))
        load_fail(loader, node->line, "%s: %s", what, error.message);
    if (node)
        load_warn_of_units(loader, node);
}

void load_boolean(struct loader *loader, const struct node *node, const char *what, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", NULL};
    if (node)
        *value =
            load_choice(loader, node->line, load_text(loader, node, what), "true or false", words) %
            2;
}
