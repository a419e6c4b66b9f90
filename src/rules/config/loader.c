#include "rules/config/loader.h"

#include <errno.h>
#include <stdarg.h>

#include "rules/config/config.h"
#include "rules/config/fields.h"

enum {
    WARNINGS_MAX = 100,
    RULES_MAX_BYTES = 4 << 20,
    READ_BYTES = 64 << 10,
};

void load_fail(struct loader *loader, unsigned line, const char *format, ...)
{
    char cause[sizeof loader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (loader->route)
        pk_fail(loader->error, PENSTOCK_INVALID, "the limit of %s: %s", loader->route->name, cause);
    else if (line)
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

const char *load_printable(struct loader *loader, const char *string)
{
    buffer_add_printable(&loader->scratch, text_of(string));
    return load_copy_scratch(loader).bytes;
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
    const struct load_options *source = loader->options;
    if (source->watch && !source->copies)
        watch_add(source->watch, input->path);
    loader->input = source->copies ? file_copies_open(source->copies, input->path, source->watch)
                                   : fopen(input->path, "re");
    if (!loader->input)
        fail_to_read(loader, input);
}

struct text load_more(struct loader *loader, struct load_input *input)
{
    char *end = buffer_reserve(&loader->file, READ_BYTES);
    size_t size = end && !feof(loader->input) ? fread(end, 1, READ_BYTES, loader->input) : 0;
    if (!end || ferror(loader->input))
        fail_to_read(loader, input);
    if (loader->options->copies &&
        !file_copies_add(loader->options->copies, (struct text){end, size}))
        load_fail(loader, 0, "out of memory");
    loader->file.size += size;
    input->bytes_read += size;
    if (input->bytes_read > input->most_bytes)
        load_fail(loader, input->line,
                  "%s is too large: rules may have 4 MiB, their keys files 64 MiB, and a customers "
                  "file 1 GiB",
                  pk_quote(input->path).text);
    if (size)
        loader->ruleset->hash = siphash((struct hash_key){loader->ruleset->hash, 0}, end, size);
    return (struct text){end, size};
}

struct text load_whole_file(struct loader *loader, const char *path)
{
    struct load_input input = {.path = path, .most_bytes = RULES_MAX_BYTES};
    load_open(loader, &input);
    while (load_more(loader, &input).size)
        continue;
    return buffer_text(&loader->file);
}

/* The size of the first line with its line break, or 0 if that has yet to be read. `searched` bytes
 * are known to have none. A CR at the very end may be the first half of a CRLF. */
static size_t line_size(struct text text, size_t searched, bool lone_cr_ends_line)
{
    for (size_t i = searched; lone_cr_ends_line && i < text.size; i++)
        if (text.bytes[i] == '\n' ||
            (text.bytes[i] == '\r' && i + 1 < text.size && text.bytes[i + 1] != '\n'))
            return i + 1;
    size_t end = searched + text_find(text_from(text, searched), '\n');
    return end < text.size ? end + 1 : 0;
}

bool load_lines(struct loader *loader, struct load_input *input, line_callback *read, void *context)
{
    const char *shown_path = load_printable(loader, input->path);
    struct buffer *unread = &loader->file;
    bool ends_in_break = true;
    unsigned number = 1;
    load_open(loader, input);
    for (bool ended = false; !ended;) {
        size_t searched = unread->size ? unread->size - 1 : 0;
        ended = !load_more(loader, input).size;
        loader->shown_path = shown_path;
        struct text rest = buffer_text(unread);
        for (size_t size; rest.size; searched = 0, rest = text_from(rest, size)) {
            size = line_size(rest, searched, input->lone_cr_ends_line);
            if (!size && !ended)
                break;
            size = size ? size : rest.size;
            ends_in_break = text_has(TEXT("\r\n"), rest.bytes[size - 1]);
            struct text line = {rest.bytes, size - (rest.bytes[size - 1] == '\n')};
            if (text_has(line, '\0'))
                load_fail(loader, number,
                          "this has NUL bytes; if the file is UTF-16, convert it to UTF-8");
            read(loader, number++, text_bare_line(line), context);
        }
        if (input->line_max_bytes && rest.size > input->line_max_bytes)
            load_fail(loader, number, "this line is longer than %zu KiB",
                      input->line_max_bytes >> 10);
        loader->shown_path = loader->ruleset->path;
        if (rest.size < unread->size)
            memmove(unread->bytes, rest.bytes, rest.size);
        unread->size = rest.size;
    }
    return ends_in_break;
}
