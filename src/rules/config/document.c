#include "rules/config/fields.h"
#include "rules/config/loader.h"

enum {
    DEPTH_MAX = 20,
    EXPANDED_MAX_BYTES = 16 << 20,
    NODE_BYTES = 16,
    TAG_DIRECTIVES_MAX = 100,
};

static const char quoting_hint[] = "indent with spaces, and put quotes round a value that starts "
                                   "with * or : or ends with :";

static void next_event(struct loader *loader, struct text content)
{
    yaml_parser_t *parser = &loader->parsers->yaml;
    yaml_event_delete(&loader->parsers->event);
    if (yaml_parser_parse(parser, &loader->parsers->event))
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
    if (string_table_add(&loader->anchor_names, text_of((const char *)name)) < count)
        load_fail(loader, node->line, "the anchor %s is given twice",
                  pk_quote((const char *)name).text);
    array_add(&loader->anchors, node);
    if (loader->anchors.failed || loader->anchor_names.count == count)
        load_fail(loader, 0, "out of memory");
}

static void copy_anchor(struct loader *loader, const char *name, struct node *node)
{
    uint32_t number = string_table_find(&loader->anchor_names, text_of(name));
    struct node *const *anchors = loader->anchors.items;
    /* A list or map has no size until it ends. So this also rejects an alias inside its own anchor.
     */
    if (number == NO_STRING || !anchors[number]->expanded_size)
        load_fail(loader, node->line, "there is no anchor %s; %s", pk_quote(name).text,
                  quoting_hint);
    *node = *anchors[number];
    node->next = NULL;
}

/* The tag that the event's node is written with, or "". */
static const char *tag_of(const yaml_event_t *event)
{
    const yaml_char_t *tag =
        event->type == YAML_SCALAR_EVENT           ? event->data.scalar.tag
        : event->type == YAML_SEQUENCE_START_EVENT ? event->data.sequence_start.tag
        : event->type == YAML_MAPPING_START_EVENT  ? event->data.mapping_start.tag
                                                   : NULL;
    return tag ? (const char *)tag : "";
}

static struct node *start_node(struct loader *loader)
{
    const yaml_event_t *event = &loader->parsers->event;
    struct node *node = load_allocate(loader, 1, sizeof *node);
    node->line = (unsigned)event->start_mark.line + 1;
    struct text tag = text_of(tag_of(event));
    if (tag.size && !text_starts_with(tag, TEXT("tag:yaml.org,2002:")))
        load_warn(loader, node->line,
                  "YAML takes %s for a tag, which is dropped; use unless to leave requests out, or "
                  "put quotes round a value that starts with !",
                  pk_quote(tag.bytes).text);
    if (event->type == YAML_ALIAS_EVENT) {
        copy_anchor(loader, (const char *)event->data.alias.anchor, node);
    } else if (event->type == YAML_SCALAR_EVENT) {
        node->text = load_copy(loader, (struct text){(const char *)event->data.scalar.value,
                                                     event->data.scalar.length});
        node->expanded_size = NODE_BYTES + node->text.size;
        node->is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
        node->is_null = node->is_plain && (text_equal_nocase(node->text, TEXT("null")) ||
                                           text_equal(node->text, TEXT("~")));
        node->is_merge_key = node->is_plain && text_equal(node->text, TEXT("<<"));
        set_anchor(loader, event->data.scalar.anchor, node);
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        node->type = NODE_LIST;
        set_anchor(loader, event->data.sequence_start.anchor, node);
    } else {
        node->type = NODE_MAP;
        set_anchor(loader, event->data.mapping_start.anchor, node);
    }
    return node;
}

static void append_child(struct node *parent, struct node *child)
{
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    parent->count++;
}

/* Removes the fields whose names satisfy `is_unwanted`. Returns how many, and sets `*value` to the
 * last one's value. */
static size_t remove_fields(struct node *map, bool (*is_unwanted)(const struct node *name),
                            const struct node **value)
{
    struct node *name = map->first;
    size_t count = map->count;
    map->first = map->last = NULL;
    map->count = 0;
    for (; name && name->next; name = name->next->next) {
        if (is_unwanted(name)) {
            *value = name->next;
        } else {
            append_child(map, name);
            append_child(map, name->next);
        }
    }
    if (map->last)
        map->last->next = NULL;
    return (count - map->count) / 2;
}

static void append_copy(struct loader *loader, struct node *parent, const struct node *child)
{
    struct node *copy = load_allocate(loader, 1, sizeof *copy);
    *copy = *child;
    copy->next = NULL;
    append_child(parent, copy);
}

/* Names of fields and of headers are all compared without case. */
static struct text lower_case_name(struct loader *loader, const struct node *name)
{
    buffer_clear(&loader->scratch);
    buffer_add(&loader->scratch, name->text);
    buffer_lower_from(&loader->scratch, 0);
    if (loader->scratch.failed)
        load_fail(loader, 0, "out of memory");
    return buffer_text(&loader->scratch);
}

static void remember_names(struct loader *loader, const struct node *map)
{
    for (const struct node *name = map->first; name; name = name->next->next)
        if (string_table_add(&loader->merged_names, lower_case_name(loader, name)) == NO_STRING)
            load_fail(loader, 0, "out of memory");
}

static bool is_merge_key(const struct node *name)
{
    return name->is_merge_key;
}

/* Replaces << by the fields of the maps that it names. The map's own fields win, and then those of
 * the earlier maps. The copies already count toward EXPANDED_MAX_BYTES, as part of the value of <<.
 */
static void merge(struct loader *loader, struct node *map)
{
    const struct node *value = NULL;
    if (remove_fields(map, is_merge_key, &value) > 1)
        load_fail(loader, map->line, "<< is given twice; write <<: [*first, *second]");
    if (!value)
        return;
    remember_names(loader, map);
    struct items sources = items_of(value);
    for (const struct node *source = sources.first; sources.count--; source = source->next) {
        if (source->type != NODE_MAP)
            load_fail(loader, map->line, "<< needs a map or a list of maps, as in <<: *defaults");
        for (const struct node *name = source->first; name; name = name->next->next) {
            if (string_table_find(&loader->merged_names, lower_case_name(loader, name)) ==
                NO_STRING) {
                append_copy(loader, map, name);
                append_copy(loader, map, name->next);
            }
        }
        remember_names(loader, source);
    }
    string_table_free(&loader->merged_names);
    buffer_clear(&loader->scratch);
}

static void end_node(struct loader *loader, struct node *node)
{
    node->expanded_size = NODE_BYTES;
    for (const struct node *child = node->first; child; child = child->next)
        node->expanded_size += child->expanded_size;
    if (node->type == NODE_MAP)
        merge(loader, node);
}

/* Reads all the documents, as the children of `stream`. */
static void read_stream(struct loader *loader, struct text content, struct node *stream)
{
    struct node *open[DEPTH_MAX + 1] = {stream};
    size_t depth = 0, expanded_size = 0;
    for (next_event(loader, content); loader->parsers->event.type != YAML_STREAM_END_EVENT;
         next_event(loader, content)) {
        yaml_event_type_t type = loader->parsers->event.type;
        bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        if (depth && (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT))
            end_node(loader, open[depth--]);
        if (!opens && type != YAML_SCALAR_EVENT && type != YAML_ALIAS_EVENT)
            continue;
        struct node *node = start_node(loader);
        append_child(open[depth], node);
        expanded_size +=
            (opens ? NODE_BYTES : node->expanded_size) + strlen(tag_of(&loader->parsers->event));
        if (expanded_size > EXPANDED_MAX_BYTES)
            load_fail(loader, node->line,
                      "with its aliases spelled out the file is too large; put long lists of keys "
                      "in a keys_file");
        if (opens && depth == DEPTH_MAX)
            load_fail(loader, node->line, "this is nested more than %d deep", DEPTH_MAX);
        if (opens)
            open[++depth] = node;
    }
}

/* libyaml takes quadratic time in the number of %TAG directives, so they are counted first. NULs
 * are skipped so that the count works for UTF-16 too. */
static size_t count_tag_directives(struct text content)
{
    const struct text directive = TEXT("%TAG");
    size_t count = 0, matched = 0;
    for (size_t i = 0; i < content.size; i++) {
        char byte = content.bytes[i];
        if (byte)
            matched = byte == directive.bytes[matched] ? matched + 1 : byte == '%';
        count += matched == directive.size;
        matched %= directive.size;
    }
    return count;
}

/* Top-level fields such as x-defaults are ignored, so that they can hold anchors. The exception is
 * x-ratelimit-headers, which is a misspelling that should be reported. */
static bool is_extension(const struct node *name)
{
    return (text_starts_with(name->text, TEXT("x-")) || text_starts_with(name->text, TEXT("X-"))) &&
           !text_equal_nocase(name->text, TEXT("x-ratelimit-headers"));
}

const struct node *load_document(struct loader *loader, struct text content, const char *needed)
{
    struct node stream = {.type = NODE_LIST};
    yaml_parser_delete(&loader->parsers->yaml);
    string_table_free(&loader->anchor_names);
    array_clear(&loader->anchors);
    if (count_tag_directives(content) > TAG_DIRECTIVES_MAX)
        load_fail(loader, 1, "a file may have %d %%TAG directives", TAG_DIRECTIVES_MAX);
    if (!yaml_parser_initialize(&loader->parsers->yaml))
        load_fail(loader, 0, "out of memory");
    yaml_parser_set_input_string(&loader->parsers->yaml,
                                 (const unsigned char *)(content.size ? content.bytes : ""),
                                 content.size);
    read_stream(loader, content, &stream);
    if (!stream.first)
        load_fail(loader, 1, "the file is empty; it needs %s", needed);
    for (const struct node *more = stream.first->next; more; more = more->next)
        if (more->type != NODE_SCALAR || more->text.size)
            load_fail(loader, more->line,
                      "a second document starts here; remove the --- before it");
    if (stream.first->type == NODE_MAP)
        remove_fields(stream.first, is_extension, &(const struct node *){0});
    return stream.first;
}
