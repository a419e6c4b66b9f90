/* Reading a rules file: its YAML as a tree, and the plain values in it. All memory belongs to the
 * loader or the rules, so a mistake in the file simply jumps out, back to where loading began. */
#ifndef PENSTOCK_RULES_LOADER_H
#define PENSTOCK_RULES_LOADER_H

#include <setjmp.h>
#include <yaml.h>

#include "base/error.h"
#include "rules/ruleset.h"

enum node_kind {
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP, /* its children are names and values in turn */
};

struct node {
    enum node_kind kind;
    unsigned line;
    bool is_merge_key; /* a << without quotes */
    struct text text;  /* of a scalar; a NUL follows it */
    struct node *first, *last, *next;
    size_t count;
    size_t weight; /* the nodes and bytes under it, with aliases spelled out */
};

struct loader {
    struct ruleset *ruleset;
    const char *path;
    const char *shown_path; /* of the file that a mistake would be in */
    penstock_error *error;
    jmp_buf out;

    yaml_parser_t parser;
    yaml_event_t event;
    struct string_table anchor_names;
    struct buffer anchors; /* a struct node * for each */
    struct string_table merged_names;
    FILE *input;
    struct buffer file, scratch;
    size_t keys_bytes;
};

__attribute__((format(printf, 3, 4))) _Noreturn void load_fail(struct loader *loader, unsigned line,
                                                               const char *format, ...);

/* Keeps a warning for ruleset_warn. */
__attribute__((format(printf, 3, 4))) void load_warn(struct loader *loader, unsigned line,
                                                     const char *format, ...);

void *load_allocate(struct loader *loader, size_t count, size_t size);

/* A copy, with a NUL after it, that lasts as long as the rules. */
struct text load_keep(struct loader *loader, struct text text);

/* A copy of the scratch buffer, which is then cleared. */
struct text load_keep_scratch(struct loader *loader);

/* A file that is being read into loader->file. */
struct load_input {
    const char *path;
    unsigned line; /* on which the rules name it, or 0 */
    size_t most_bytes, bytes_read;
};

void load_open(struct loader *loader, const struct load_input *input);

/* Adds the next part of the file to loader->file and to the rules' hash, and returns that part.
 * It is empty at the end. */
struct text load_more(struct loader *loader, struct load_input *input);

/* The folder of the rules file, with its last slash: where the paths in it start from. */
static inline struct text load_folder(const struct loader *loader)
{
    const char *slash = strrchr(loader->path, '/');
    return (struct text){loader->path, slash ? (size_t)(slash + 1 - loader->path) : 0};
}

const struct node *load_document(struct loader *loader, struct text content);

/* Sets values[i] to the value of the field names[i], or NULL. `names` ends with NULL. */
void load_fields(struct loader *loader, const struct node *map, const char *what,
                 const char *const *names, const struct node **values);

/* The index of a word among `names`, which ends with NULL. */
size_t load_choice(struct loader *loader, unsigned line, struct text word, const char *what,
                   const char *const *names);

/* A value may be one item or a list of them. */
struct items {
    const struct node *first;
    size_t count;
};

static inline struct items items_of(const struct node *node)
{
    if (!node)
        return (struct items){0};
    return node->kind == NODE_LIST ? (struct items){node->first, node->count}
                                   : (struct items){node, 1};
}

/* These name the field `what` in their messages. The last four keep `*value` if `node` is NULL. */
struct text load_text(struct loader *loader, const struct node *node, const char *what);
void load_string(struct loader *loader, const struct node *node, const char *what,
                 const char **value);
void load_number(struct loader *loader, const struct node *node, const char *what, uint64_t least,
                 uint64_t most, uint64_t *value);
void load_duration(struct loader *loader, const struct node *node, const char *what,
                   int64_t *value);
void load_flag(struct loader *loader, const struct node *node, const char *what, bool *value);

/* Warns if a valid limit or duration has the unit M, which is minutes but looks like months. */
void load_check_units(struct loader *loader, const struct node *node);

/* The parts of a rules file. */
struct networks load_networks(struct loader *loader, const struct node *node, const char *what);
struct match load_match(struct loader *loader, const struct node *node, const char *what);
struct matches load_unless(struct loader *loader, const struct node *node);
void load_rule(struct loader *loader, const struct node *node, struct rule *rule);

/* An override's `keys` and `keys_file`. Either may be NULL. */
struct listed_keys {
    const struct node *list, *file;
};

/* `listed` has an item for each of the rule's overrides. */
void load_override_keys(struct loader *loader, struct rule *rule, const struct listed_keys *listed);

/* Gives the limits their names in the RateLimit fields. */
void load_policies(struct loader *loader, const struct rule *rule, struct limit_set *limit_set);

#endif
