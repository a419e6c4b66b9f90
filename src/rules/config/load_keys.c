#include "rules/config/fields.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "rules/config/loader.h"
#include "rules/request/request.h"

enum {
    KEYS_FILES_MAX_BYTES = 64 << 20
};

/* One pass over an override's keys. The first pass adds them, and the second looks for duplicates.
 */
struct pass {
    struct rule *rule;
    unsigned plan_number; /* its index in the rule's plans */
    void (*on_key)(struct loader *loader, struct pass *pass, unsigned line, struct texts parts);
    size_t file_bytes;

    /* How many of the keys an earlier override also lists, and where the first of those is. */
    size_t duplicates;
    const char *duplicate_path;
    unsigned duplicate_line, earlier_override;
};

static void read_list(struct loader *loader, struct pass *pass, const struct node *node)
{
    struct items keys = items_of(node);
    for (const struct node *key = keys.first; keys.count--; key = key->next) {
        struct text parts[KEY_PARTS_MAX + 1];
        struct items items = items_of(key);
        size_t count = 0;
        for (const struct node *item = items.first; count < min_u64(items.count, COUNT_OF(parts));
             item = item->next)
            parts[count++] = load_text(loader, item, "a key");
        pass->on_key(loader, pass, key->line, (struct texts){parts, count});
    }
}

static void read_line(struct loader *loader, unsigned number, struct text line, void *context)
{
    struct pass *pass = context;
    struct text parts[KEY_PARTS_MAX + 1];
    size_t count = 0;
    if (text_find(line, '\r') < line.size)
        load_fail(loader, number, "this has a carriage return inside; end lines with LF or CRLF");
    for (size_t i = 0; i < line.size; i++)
        if (line.bytes[i] == '#' &&
            (i == 0 || line.bytes[i - 1] == ' ' || line.bytes[i - 1] == '\t'))
            line.size = i;
    for (line = text_trim(line); line.size && count < COUNT_OF(parts);)
        parts[count++] = text_trim(text_cut(&line, '\t'));
    if (count)
        pass->on_key(loader, pass, number, (struct texts){parts, count});
}

static void read_file(struct loader *loader, struct pass *pass, const struct node *node,
                      size_t most_bytes)
{
    struct load_input input = {load_path(loader, node, "keys_file"), node->line,
                               .most_bytes = most_bytes};
    load_lines(loader, &input, read_line, pass);
    pass->file_bytes = input.bytes_read;
}

static void add_key(struct loader *loader, struct pass *pass, unsigned line, struct texts parts)
{
    penstock_error error;
    if (!plan_list_key(loader->ruleset, pass->rule, pass->plan_number, parts, &loader->scratch,
                       &error))
        load_fail(loader, line, "%s", error.message);
    buffer_clear(&loader->scratch);
    pass->rule->plans[pass->plan_number].key_count++;
}

static void add_keys(struct loader *loader, struct rule *rule, unsigned plan_number,
                     struct listed_keys listed)
{
    struct pass pass = {.rule = rule, .plan_number = plan_number, .on_key = add_key};
    read_list(loader, &pass, listed.list);
    size_t in_list = rule->plans[plan_number].key_count;
    if (listed.list && !in_list)
        load_warn(loader, listed.list->line, "this list of keys is empty");
    if (!listed.file)
        return;
    read_file(loader, &pass, listed.file, KEYS_FILES_MAX_BYTES - loader->keys_bytes);
    loader->keys_bytes += pass.file_bytes;
    if (rule->plans[plan_number].key_count == in_list)
        load_warn(loader, listed.file->line, "the keys file %s has no keys",
                  pk_quote(listed.file->text.bytes).text);
}

static void note_if_duplicate(struct loader *loader, struct pass *pass, unsigned line,
                              struct texts parts)
{
    unsigned earlier = earlier_plan_with_key(loader->ruleset, pass->rule, pass->plan_number, parts,
                                             &loader->scratch);
    buffer_clear(&loader->scratch);
    if (earlier && !pass->duplicates++) {
        pass->duplicate_path = loader->shown_path;
        pass->duplicate_line = line;
        pass->earlier_override = earlier;
    }
}

/* The warning gives the key's place and not its text, because a key may be a secret. */
static void warn_of_duplicate_keys(struct loader *loader, struct rule *rule, unsigned plan_number,
                                   struct listed_keys listed)
{
    struct pass pass = {.rule = rule, .plan_number = plan_number, .on_key = note_if_duplicate};
    struct stat status;
    read_list(loader, &pass, listed.list);
    /* A pipe cannot be read a second time. */
    if (listed.file && stat(load_path(loader, listed.file, "keys_file"), &status) == 0 &&
        S_ISREG(status.st_mode))
        read_file(loader, &pass, listed.file, KEYS_FILES_MAX_BYTES);
    if (!pass.duplicates)
        return;
    char more[64] = "";
    if (pass.duplicates > 1)
        snprintf(more, sizeof more, "; so do earlier overrides for %zu more", pass.duplicates - 1);
    load_warn(loader, rule->plans[plan_number].line,
              "the key at %s:%u is also in the override on line %u, which comes first and wins%s",
              pass.duplicate_path, pass.duplicate_line, rule->plans[pass.earlier_override].line,
              more);
}

void load_plan_keys(struct loader *loader, struct rule *rule, const struct listed_keys *listed)
{
    unsigned count = (unsigned)rule->plan_count - 1;
    if (!key_map_begin(&rule->plan_index.keys, count))
        load_fail(loader, 0, "no random bytes for the hash of the keys");
    for (unsigned i = 0; i < count; i++)
        add_keys(loader, rule, i + 1, listed[i]);
    if (!key_map_finish(&rule->plan_index.keys))
        load_fail(loader, 0, "out of memory");
    for (unsigned i = 1; i < count; i++)
        warn_of_duplicate_keys(loader, rule, i + 1, listed[i]);
}
