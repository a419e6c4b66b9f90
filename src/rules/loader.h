/* The state of one load, and what every part of loading shares: errors, warnings, memory and file
 * input.
 *
 * A mistake in the file ends the load with a longjmp back to ruleset_load. That leaks nothing,
 * because all memory belongs to the loader or the ruleset. */
#ifndef PENSTOCK_RULES_LOADER_H
#define PENSTOCK_RULES_LOADER_H

#include <setjmp.h>
#include <stdio.h>
#include <yaml.h>

#include "base/error.h"
#include "rules/ruleset.h"

struct node;
struct ruleset_source;

struct loader {
    const struct ruleset_source *source;
    struct ruleset *ruleset;
    const char *path;
    const char *shown_path; /* of the file being read, for messages */
    penstock_error *error;
    jmp_buf on_failure;

    yaml_parser_t parser;
    yaml_event_t event;
    struct string_table anchor_names;
    ARRAY_OF(struct node *) anchors; /* numbered as anchor_names */
    struct string_table merged_names;
    FILE *input;
    struct buffer file, scratch;
    size_t keys_bytes; /* read from keys files so far */
};

/* Ends the load. With a `line` of 0, the message names no file or line. */
__attribute__((format(printf, 3, 4))) _Noreturn void load_fail(struct loader *loader, unsigned line,
                                                               const char *format, ...);

/* Keeps a warning for ruleset_warn. */
__attribute__((format(printf, 3, 4))) void load_warn(struct loader *loader, unsigned line,
                                                     const char *format, ...);

/* Zeroed memory that lasts as long as the ruleset. */
void *load_allocate(struct loader *loader, size_t count, size_t size);

/* A copy, with a NUL after it, that lasts as long as the rules. */
struct text load_copy(struct loader *loader, struct text text);

/* A copy of the scratch buffer, which is then cleared. */
struct text load_copy_scratch(struct loader *loader);

/* A file that is being read into loader->file. */
struct load_input {
    const char *path;
    unsigned line; /* the line of the rules file that names it, or 0 */
    size_t most_bytes, bytes_read;
};

void load_open(struct loader *loader, const struct load_input *input);

/* Adds the next part of the file to loader->file and to the rules' hash, and returns that part.
 * It is empty at the end. */
struct text load_more(struct loader *loader, struct load_input *input);

/* The rules file's folder, with its final slash. Relative paths in the file start there. */
static inline struct text load_folder(const struct loader *loader)
{
    const char *slash = strrchr(loader->path, '/');
    return (struct text){loader->path, slash ? (size_t)(slash + 1 - loader->path) : 0};
}

#endif
