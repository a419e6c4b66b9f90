#include "server/envoy/config/config.h"

#include <math.h>
#include <stdlib.h>

enum {
    METADATA_MAX_BYTES = 16 << 10 /* roughly; it bounds the work of merging for one call */
};

static char *load_terminated(struct loader *loader, const struct node *node)
{
    if (node->type != NODE_SCALAR || strlen(node->text.bytes) != node->text.size)
        load_fail(loader, node->line, "metadata needs plain text here");
    return (char *)node->text.bytes;
}

static bool is_one_of(struct text text, const char *first, const char *second, const char *third)
{
    return text_equal_nocase(text, text_of(first)) || text_equal_nocase(text, text_of(second)) ||
           text_equal_nocase(text, text_of(third));
}

/* As in YAML, a value without quotes may be a null, a boolean or a number. */
static void load_scalar(struct loader *loader, const struct node *node, envoy_value *value)
{
    char *string = load_terminated(loader, node), *end;
    double number = strtod(string, &end);
    bool is_true = is_one_of(node->text, "true", "yes", "on");
    if (node->is_null || (node->is_plain && !*string)) {
        value->kind_case = ENVOY(VALUE__KIND_NULL_VALUE);
    } else if (node->is_plain && (is_true || is_one_of(node->text, "false", "no", "off"))) {
        value->kind_case = ENVOY(VALUE__KIND_BOOL_VALUE);
        value->bool_value = is_true;
    } else if (node->is_plain && !*end && isfinite(number)) {
        value->kind_case = ENVOY(VALUE__KIND_NUMBER_VALUE);
        value->number_value = number;
    } else {
        value->kind_case = ENVOY(VALUE__KIND_STRING_VALUE);
        value->string_value = string;
    }
}

/* The field's index, or the number of fields. */
static size_t find_field(const envoy_struct *map, const char *name)
{
    size_t i = 0;
    while (i < map->n_fields && strcmp(map->fields[i]->key, name) != 0)
        i++;
    return i;
}

/* NOLINTBEGIN(misc-no-recursion): the document's depth is bounded. */

static envoy_value *load_value(struct loader *loader, const struct node *node)
{
    envoy_value *value = load_allocate(loader, 1, sizeof *value);
    *value = (envoy_value)ENVOY(VALUE__INIT);
    switch (node->type) {
    case NODE_SCALAR:
        load_scalar(loader, node, value);
        break;
    case NODE_MAP:
        value->kind_case = ENVOY(VALUE__KIND_STRUCT_VALUE);
        value->struct_value = envoy_metadata_load(loader, node);
        break;
    case NODE_LIST: {
        envoy_list *list = value->list_value = load_allocate(loader, 1, sizeof *list);
        value->kind_case = ENVOY(VALUE__KIND_LIST_VALUE);
        *list = (envoy_list)ENVOY(LIST__INIT);
        list->values = load_allocate(loader, node->count, sizeof(envoy_value *));
        for (const struct node *item = node->first; list->n_values < node->count; item = item->next)
            list->values[list->n_values++] = load_value(loader, item);
        break;
    }
    }
    return value;
}

envoy_struct *envoy_metadata_load(struct loader *loader, const struct node *map)
{
    if (map->type != NODE_MAP)
        load_fail(loader, map->line, "metadata needs a map, such as {name: backend-1}");
    if (map->expanded_size > METADATA_MAX_BYTES)
        load_fail(loader, map->line, "a descriptor's metadata may have about 16 KiB");
    envoy_struct *loaded = load_allocate(loader, 1, sizeof *loaded);
    *loaded = (envoy_struct)ENVOY(STRUCT__INIT);
    loaded->fields = load_allocate(loader, map->count / 2, sizeof(envoy_field *));
    for (const struct node *name = map->first; name; name = name->next->next) {
        envoy_field *field = load_allocate(loader, 1, sizeof *field);
        *field = (envoy_field)ENVOY(FIELD__INIT);
        field->key = load_terminated(loader, name);
        field->value = load_value(loader, name->next);
        if (find_field(loaded, field->key) < loaded->n_fields)
            load_fail(loader, name->line, "metadata has %s twice", pk_quote(field->key).text);
        loaded->fields[loaded->n_fields++] = field;
    }
    return loaded;
}

/* NULL if `map` is, or without memory. */
static envoy_field *field_with_map(const char *name, envoy_struct *map, struct arena *arena)
{
    envoy_field *field = arena_allocate(arena, sizeof *field);
    envoy_value *value = arena_allocate(arena, sizeof *value);
    if (!map || !field || !value)
        return NULL;
    *value = (envoy_value)ENVOY(VALUE__INIT);
    value->kind_case = ENVOY(VALUE__KIND_STRUCT_VALUE);
    value->struct_value = map;
    *field = (envoy_field)ENVOY(FIELD__INIT);
    field->key = (char *)name;
    field->value = value;
    return field;
}

static envoy_struct *empty_map(size_t capacity, struct arena *arena)
{
    envoy_struct *map = arena_allocate(arena, sizeof *map);
    envoy_field **fields = arena_allocate(arena, capacity * sizeof(envoy_field *));
    if (!map || !fields)
        return NULL;
    *map = (envoy_struct)ENVOY(STRUCT__INIT);
    map->fields = fields;
    return map;
}

static bool is_map(const envoy_field *field)
{
    return field->value->kind_case == ENVOY(VALUE__KIND_STRUCT_VALUE);
}

envoy_struct *envoy_metadata_merge(envoy_struct *first, envoy_struct *second, struct arena *arena)
{
    if (first == second || !second->n_fields)
        return first;
    envoy_struct *merged = empty_map(first->n_fields + second->n_fields, arena);
    if (!merged)
        return NULL;
    for (size_t i = 0; i < first->n_fields; i++)
        merged->fields[merged->n_fields++] = first->fields[i];
    for (size_t i = 0; i < second->n_fields; i++) {
        envoy_field *field = second->fields[i];
        size_t at = find_field(first, field->key);
        if (at == first->n_fields) {
            merged->fields[merged->n_fields++] = field;
        } else if (is_map(field) && is_map(first->fields[at])) {
            envoy_struct *inner = envoy_metadata_merge(first->fields[at]->value->struct_value,
                                                       field->value->struct_value, arena);
            merged->fields[at] = field_with_map(field->key, inner, arena);
            if (!merged->fields[at])
                return NULL;
        }
    }
    return merged;
}

/* NOLINTEND(misc-no-recursion) */

envoy_struct *envoy_metadata_wrap(envoy_struct *metadata, struct arena *arena)
{
    envoy_struct *outer = empty_map(1, arena);
    envoy_field *field = field_with_map("metadata", metadata, arena);
    if (!outer || !field)
        return NULL;
    outer->fields[outer->n_fields++] = field;
    return outer;
}
