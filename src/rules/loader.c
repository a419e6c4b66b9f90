#include "rules/loader.h"

#include <errno.h>
#include <stdarg.h>

enum {
    WARNINGS_MAX = 100,
    READ_BYTES = 64 << 10,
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
    longjmp(loader->on_failure, 1);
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

struct text load_copy(struct loader *loader, struct text text)
{
    char *copy = load_allocate(loader, text.size + 1, 1);
    if (text.size)
        memcpy(copy, text.bytes, text.size);
    return (struct text){copy, text.size};
}

struct text load_copy_scratch(struct loader *loader)
{
    if (loader->scratch.failed)
        load_fail(loader, 0, "out of memory");
    struct text kept = load_copy(loader, buffer_text(&loader->scratch));
    buffer_clear(&loader->scratch);
    return kept;
}

static _Noreturn void fail_to_read(struct loader *loader, const struct load_input *input)
{
    const char *cause = pk_errno_text(errno);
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
