/* A rules file's YAML as a tree, with aliases and merge keys resolved. libyaml's own tree loader is
 * not used, because it bounds neither depth nor the expansion of aliases. */
#ifndef PENSTOCK_RULES_DOCUMENT_H
#define PENSTOCK_RULES_DOCUMENT_H

#include "rules/loader.h"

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

#endif
