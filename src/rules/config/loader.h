/* The state of one load, and what every part of loading shares: errors, warnings, memory and file
 * input.
 *
 * A mistake in the file ends the load with a longjmp back to ruleset_load. That leaks nothing,
 * because all memory belongs to the loader or the ruleset. */
#ifndef PENSTOCK_RULES_CONFIG_LOADER_H
#define PENSTOCK_RULES_CONFIG_LOADER_H

#include <setjmp.h>
#include <stdio.h>

#include "base/error.h"
#include "rules/ruleset.h"

struct node;
struct load_options;

/* What is kept of a row of the customers file, only while that is read. */
struct customer_row {
    uint64_t cells_hash;
    unsigned line;
};

struct loader {
    const struct load_options *options;
    struct ruleset *ruleset;
    const char *path;
    const char *shown_path; /* of the file being read, for messages */
    penstock_error *error;
    jmp_buf on_failure;

    struct parsers *parsers;
    struct string_table anchor_names;
    ARRAY_OF(struct node *) anchors; /* numbered as anchor_names */
    struct string_table merged_names;
    FILE *input;
    struct buffer file, scratch;
    size_t keys_bytes; /* read from keys files so far */
    uint64_t test_requests;
    const struct route_rule *route; /* whose rule is being read, or NULL */
    const struct rule *rule;        /* whose cost is being read */

    ARRAY_OF(unsigned)
    column_lines; /* for each of the customers' columns, the first that reads it */
    ARRAY_OF(struct customer_row) customer_rows;
};

/* Ends the load. With a `line` of 0, the message names no file or line. */
__attribute__((format(printf, 3, 4))) _Noreturn void load_fail(struct loader *loader, unsigned line,
                                                               const char *format, ...);

static inline void load_require_memory(struct loader *loader, bool had_enough)
{
    if (!had_enough)
        load_fail(loader, 0, "out of memory");
}

/* Keeps a warning for ruleset_warn. */
__attribute__((format(printf, 3, 4))) void load_warn(struct loader *loader, unsigned line,
                                                     const char *format, ...);

/* Zeroed memory that lasts as long as the ruleset. */
void *load_allocate(struct loader *loader, size_t count, size_t size);

/* A copy, with a NUL after it, that lasts as long as the rules. */
struct text load_copy(struct loader *loader, struct text text);

/* A copy of the scratch buffer, which is then cleared. */
struct text load_copy_scratch(struct loader *loader);

/* A copy that is fit for a message. */
const char *load_printable(struct loader *loader, const char *string);

/* A file that is being read into loader->file. */
struct load_input {
    const char *path;
    unsigned line; /* the line of the rules file that names it, or 0 */
    size_t most_bytes, bytes_read;
    size_t line_max_bytes; /* these two are for load_lines */
    bool lone_cr_ends_line;
};

void load_open(struct loader *loader, const struct load_input *input);

/* Adds the next part of the file to loader->file and to the rules' hash, and returns that part.
 * It is empty at the end. */
struct text load_more(struct loader *loader, struct load_input *input);

/* Reads a file of rules into loader->file. */
struct text load_whole_file(struct loader *loader, const char *path);

/* Gets a line without its line break or a byte-order mark. Meanwhile messages name that file. */
typedef void line_callback(struct loader *loader, unsigned number, struct text line, void *context);

/* Opens a file of text, and reads it in pieces. Returns whether it ends in a line break. */
bool load_lines(struct loader *loader, struct load_input *input, line_callback *read,
                void *context);

/* The rules file's folder, with its final slash. Relative paths in the file start there. */
static inline struct text load_folder(const struct loader *loader)
{
    const char *slash = strrchr(loader->path, '/');
    return (struct text){loader->path, slash ? (size_t)(slash + 1 - loader->path) : 0};
}

/* ---- The file as a tree ---------------------------------------------------------------------- */

/* A rules file's YAML as a tree, with aliases and merge keys resolved. libyaml's own tree loader is
 * not used, because it bounds neither depth nor the expansion of aliases. */

enum node_type {
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP, /* its children are names and values in turn */
};

struct node {
    enum node_type type;
    unsigned line;
    bool is_plain;     /* a scalar without quotes */
    bool is_null;      /* a null or ~ without quotes */
    bool is_merge_key; /* a << without quotes */
    struct text text;  /* of a scalar; a NUL follows it */
    struct node *first, *last, *next;
    size_t count;
    size_t expanded_size; /* roughly its bytes, with aliases expanded; 0 until the node ends */
};

/* A value may be one item or a list of them. */
struct items {
    const struct node *first;
    size_t count;
};

static inline struct items items_of(const struct node *node)
{
    if (!node)
        return (struct items){0};
    return node->type == NODE_LIST ? (struct items){node->first, node->count}
                                   : (struct items){node, 1};
}

/* Returns the root, which lasts as long as the ruleset. `needed` says what an empty file lacks. */
const struct node *load_document(struct loader *loader, struct text content, const char *needed);

/* ---- Plain values ---------------------------------------------------------------------------- */

/* Reading plain values from the tree. Each call fails the load if the value is wrong, and uses
 * `what` to name the field in its message. */

/* Sets values[i] to the value of the field names[i], or NULL. `names` ends with NULL. */
void load_fields(struct loader *loader, const struct node *map, const char *what,
                 const char *const *names, const struct node **values);

/* The index of a word among `names`, which ends with NULL. */
size_t load_choice(struct loader *loader, unsigned line, struct text word, const char *what,
                   const char *const *names);

struct text load_text(struct loader *loader, const struct node *node, const char *what);

/* The path of a file that the rules name. */
const char *load_path(struct loader *loader, const struct node *node, const char *what);

/* These four leave `*value` as it is if `node` is NULL. */
void load_string(struct loader *loader, const struct node *node, const char *what,
                 const char **value);
void load_number(struct loader *loader, const struct node *node, const char *what, uint64_t least,
                 uint64_t most, uint64_t *value);
void load_duration(struct loader *loader, const struct node *node, const char *what,
                   int64_t *value);
void load_boolean(struct loader *loader, const struct node *node, const char *what, bool *value);

/* Warns if a valid limit or duration has the unit M, which is minutes but looks like months. */
void load_warn_of_units(struct loader *loader, const struct node *node);

/* ---- Rules ----------------------------------------------------------------------------------- */

/* Reading one rule: its key, limits and overrides. */

/* A name of a rule, a plan or the file. */
const char *load_name(struct loader *loader, const struct node *node);

/* Names go unescaped into headers, metrics and logs, so few characters are allowed. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
enum {
    NAME_MAX_BYTES = RULE_NAME_MAX_BYTES
};

/* Reads the value of a field `limit`, which `owner` has or lacks. */
void load_limits(struct loader *loader, const struct node *owner, const struct node *node,
                 struct rule *rule, struct plan *plan);

void load_rule(struct loader *loader, const struct node *node, struct rule *rule);

/* Once a plan has its limits: puts its cap last, and names each for the RateLimit fields. */
void load_finish_limits(struct loader *loader, struct rule *rule, struct plan *plan);

#endif
