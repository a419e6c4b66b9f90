/* YAML as a tree. libyaml's own loader has no bound on depth, or on what aliases expand to. */
#include "rules/loader.h"

enum {
    DEPTH_MAX = 16,
    WEIGHT_MAX = 16 << 20,
    NODE_WEIGHT = 16,
};

static const char quoting_hint[] = "indent with spaces, and put quotes round a value that starts "
                                   "with * or : or ends with :";

static void next_event(struct loader *loader, struct text content)
{
    yaml_parser_t *parser = &loader->parser;
    yaml_event_delete(&loader->event);
    if (yaml_parser_parse(parser, &loader->event))
        return;
    if (parser->error == YAML_MEMORY_ERROR)
        load_fail(loader, 0, "out of memory");
    if (parser->error != YAML_READER_ERROR)
        load_fail(loader, (unsigned)parser->problem_mark.line + 1, "this is not YAML: %s; %s",
                  parser->problem, quoting_hint);
    unsigned line = 1;
    for (size_t i = 0; i < parser->problem_offset && i < content.size; i++)
        line += content.bytes[i] == '\n';
    load_fail(loader, line, "%s; save the file as plain UTF-8 text", parser->problem);
}

static void set_anchor(struct loader *loader, const yaml_char_t *name, struct node *node)
{
    if (!name)
        return;
    uint32_t count = loader->anchor_names.count;
    if (catalog_add(&loader->anchor_names, text_of((const char *)name)) < count)
        load_fail(loader, node->line, "the anchor %s is given twice",
                  pk_quote((const char *)name).text);
    buffer_add(&loader->anchors, (struct text){(const char *)&node, sizeof(struct node *)});
    if (loader->anchors.failed || loader->anchor_names.count == count)
        load_fail(loader, 0, "out of memory");
}

static void copy_anchor(struct loader *loader, const char *name, struct node *node)
{
    uint32_t number = catalog_find(&loader->anchor_names, text_of(name));
    const struct node *const *anchors = (const void *)loader->anchors.bytes;
    /* A list or map gets its weight when it ends, so it cannot hold itself. */
    if (number == CATALOG_NONE || !anchors[number]->weight)
        load_fail(loader, node->line, "there is no anchor %s; %s", pk_quote(name).text,
                  quoting_hint);
    *node = *anchors[number];
    node->next = NULL;
}

static struct node *start_node(struct loader *loader)
{
    const yaml_event_t *event = &loader->event;
    struct node *node = load_allocate(loader, 1, sizeof *node);
    node->line = (unsigned)event->start_mark.line + 1;
    if (event->type == YAML_ALIAS_EVENT) {
        copy_anchor(loader, (const char *)event->data.alias.anchor, node);
    } else if (event->type == YAML_SCALAR_EVENT) {
        node->text = load_keep(loader, (struct text){(const char *)event->data.scalar.value,
                                                     event->data.scalar.length});
        node->weight = NODE_WEIGHT + node->text.size;
        set_anchor(loader, event->data.scalar.anchor, node);
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        node->kind = NODE_LIST;
        set_anchor(loader, event->data.sequence_start.anchor, node);
    } else {
        node->kind = NODE_MAP;
        set_anchor(loader, event->data.mapping_start.anchor, node);
    }
    return node;
}

static void adopt(struct node *parent, struct node *child)
{
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    parent->count++;
}

static void end_node(struct node *node)
{
    node->weight = NODE_WEIGHT;
    for (const struct node *child = node->first; child; child = child->next)
        node->weight += child->weight;
}

/* Reads all the documents, as the children of `stream`. */
static void read_stream(struct loader *loader, struct text content, struct node *stream)
{
    struct node *open[DEPTH_MAX + 1] = {stream};
    size_t depth = 0, weight = 0;
    for (next_event(loader, content); loader->event.type != YAML_STREAM_END_EVENT;
         next_event(loader, content)) {
        yaml_event_type_t type = loader->event.type;
        bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        if (depth && (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT))
            end_node(open[depth--]);
        if (!opens && type != YAML_SCALAR_EVENT && type != YAML_ALIAS_EVENT)
            continue;
        struct node *node = start_node(loader);
        adopt(open[depth], node);
        weight += opens ? NODE_WEIGHT : node->weight;
        if (weight > WEIGHT_MAX)
            load_fail(loader, node->line,
                      "with its aliases spelled out the file is too large; put long lists of keys "
                      "in a keys_file");
        if (opens && depth == DEPTH_MAX)
            load_fail(loader, node->line, "this is nested more than %d deep", DEPTH_MAX);
        if (opens)
            open[++depth] = node;
    }
}

const struct node *load_document(struct loader *loader, struct text content)
{
    struct node stream = {.kind = NODE_LIST};
    if (!yaml_parser_initialize(&loader->parser))
        load_fail(loader, 0, "out of memory");
    yaml_parser_set_input_string(
        &loader->parser, (const unsigned char *)(content.size ? content.bytes : ""), content.size);
    read_stream(loader, content, &stream);
    if (!stream.first)
        load_fail(loader, 1, "the file is empty; it needs a list of rules");
    for (const struct node *more = stream.first->next; more; more = more->next)
        if (more->kind != NODE_SCALAR || more->text.size)
            load_fail(loader, more->line,
                      "a second document starts here; remove the --- before it");
    return stream.first;
}
