#include "rules/loader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>

#include "core/numbers.h"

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

void *load_allocate(struct loader *loader, size_t count, size_t size)
{
    void *memory = rules_allocate(loader->rules, count, size);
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

struct text load_file(struct loader *loader, unsigned line, const char *path, size_t most)
{
    enum {
        STEP = 64 << 10
    };
    struct buffer *content = &loader->file;
    buffer_clear(content);
    FILE *file = fopen(path, "re");
    while (file && content->size <= most && !feof(file) && !ferror(file) &&
           buffer_reserve(content, STEP))
        content->size += fread(content->bytes + content->size, 1, STEP, file);
    int cause = !file || ferror(file) || content->failed ? errno : 0;
    if (file)
        fclose(file);
    if (cause)
        load_fail(loader, line, "cannot read %s: %s", pk_quote(path).text, strerror(cause));
    if (content->size > most)
        load_fail(loader, line,
                  "%s is too large: rules may have 4 MiB, and their keys files 64 MiB",
                  pk_quote(path).text);
    loader->rules->hash =
        siphash((struct hash_key){loader->rules->hash, 0}, content->bytes, content->size);
    return buffer_text(content);
}

/* How many letters must be added, dropped or changed to make one word of the other. */
static size_t distance(struct text word, const char *name)
{
    size_t size = strlen(name), row[32] = {0};
    for (size_t j = 0; j <= size; j++)
        row[j] = j;
    for (size_t i = 0; i < min_u64(word.size, 64); i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= size; j++) {
            size_t changed = diagonal + (strncasecmp(word.bytes + i, name + j - 1, 1) != 0);
            diagonal = row[j];
            row[j] = min_u64(changed, min_u64(row[j], row[j - 1]) + 1);
        }
    }
    return row[size];
}

size_t load_choice(struct loader *loader, unsigned line, struct text word, const char *what,
                   const char *const *names)
{
    const char *nearest = names[0];
    for (size_t i = 0; names[i]; i++)
        if (text_equal_nocase(word, text_of(names[i])))
            return i;
    buffer_clear(&loader->scratch);
    for (size_t i = 0; names[i]; i++) {
        if (distance(word, names[i]) < distance(word, nearest))
            nearest = names[i];
        buffer_printf(&loader->scratch, "%s%s", i ? ", " : "", names[i]);
    }
    load_fail(loader, line, "%s is not %s; the nearest is \"%s\" (of %s)",
              pk_quote_part(word.bytes, word.size).text, what, nearest,
              buffer_string(&loader->scratch));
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

void load_number(struct loader *loader, const struct node *node, const char *what, uint64_t least,
                 uint64_t most, uint64_t *value)
{
    if (node && (!text_to_u64(text_trim(load_text(loader, node, what)), value) || *value < least ||
                 *value > most))
        load_fail(loader, node->line, "%s is %s; use a whole number from %" PRIu64 " to %" PRIu64,
                  what, pk_quote(node->text.bytes).text, least, most);
}

void load_duration(struct loader *loader, const struct node *node, const char *what, int64_t *value)
{
    penstock_error error;
    if (node && penstock_duration_parse(load_text(loader, node, what).bytes, value, &error))
        load_fail(loader, node->line, "%s: %s", what, error.message);
}

void load_flag(struct loader *loader, const struct node *node, const char *what, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", NULL};
    if (node)
        *value =
            load_choice(loader, node->line, load_text(loader, node, what), "true or false", words) %
            2;
}
