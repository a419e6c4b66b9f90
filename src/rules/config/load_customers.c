/* A key may be a secret, so no message here quotes one. */
#include "rules/config/fields.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "base/numbers.h"
#include "rules/config/config.h"
#include "rules/config/loader.h"

enum {
    FILE_MAX_BYTES = 1 << 30,
    ROW_MAX_BYTES = 1 << 20,
    ROWS_MAX = 10000000,
    TITLE_LINES_MAX = 100,
};

#define NO_POSITION SIZE_MAX

struct reader {
    struct loader *loader;
    struct customers *customers;
    const struct csv_rows *row;
    unsigned line; /* on which the row starts */

    size_t width;        /* of the header; 0 until that is found */
    size_t padded_width; /* with the empty cells that a spreadsheet puts after it */
    size_t key_position, digest_position;
    size_t *positions; /* in a row of the file, of each column that the rules read */
    size_t *other_positions, other_count; /* of those that only the app reads */
    bool has_warned_of_key;
};

const struct node *load_customers_field(struct loader *loader, const struct node *node)
{
    static const char *const names[] = {"file", "by", NULL};
    const struct node *fields[2];
    load_fields(loader, node, "customers", names, fields);
    if (!fields[0] || !fields[1])
        load_fail(loader, node->line,
                  "customers needs both, as in {file: customers.csv, by: bearer}");
    struct customers *customers = load_allocate(loader, 1, sizeof *customers);
    struct items items = items_of(fields[1]);
    if (!items.count || items.count > CUSTOMER_SOURCES_MAX)
        load_fail(loader, node->line, "by has 1 to %d sources", CUSTOMER_SOURCES_MAX);
    for (const struct node *item = items.first; items.count--; item = item->next) {
        const struct value_source *by = load_source(loader, item, "by");
        if (source_is_of_body(by))
            load_fail(loader, item->line,
                      "a customer has to be known before the body is read; use a header");
        customers->by[customers->by_count++] = *by;
    }
    loader->ruleset->customers = customers;
    customers->id_column = load_column(loader, 0, TEXT("id"));
    if (getentropy(&customers->hash_key, sizeof customers->hash_key) != 0)
        load_fail(loader, 0, "no random bytes for the hash of the keys");
    return fields[0];
}

/* ---- The header ----------------------------------------------------------------------------- */

static bool is_named(struct reader *reader, size_t position, struct text name)
{
    struct buffer *scratch = &reader->loader->scratch;
    column_name_normalized(scratch, csv_rows_cell(reader->row, position));
    load_require_memory(reader->loader, !scratch->failed);
    bool is_same = text_equal(buffer_text(scratch), name);
    buffer_clear(scratch);
    return is_same;
}

static size_t position_of(struct reader *reader, struct text name)
{
    size_t found = NO_POSITION;
    for (size_t i = 0; i < reader->row->ends.count; i++) {
        if (!is_named(reader, i, name))
            continue;
        if (found != NO_POSITION)
            load_fail(reader->loader, reader->line, "two columns are named %s; rename one",
                      pk_quote_part(name.bytes, name.size).text);
        found = i;
    }
    return found;
}

/* The header is the first line that has a column of keys under one of the delimiters. */
static bool is_header(struct reader *reader, struct text line)
{
    for (const char *delimiter = ",;\t"; *delimiter; delimiter++) {
        csv_rows_begin(&reader->loader->parsers->csv, *delimiter);
        load_require_memory(reader->loader, csv_rows_add_line(&reader->loader->parsers->csv, line));
        reader->key_position = position_of(reader, TEXT("key"));
        reader->digest_position = position_of(reader, TEXT("key_sha256"));
        if (reader->row->has_row &&
            (reader->key_position != NO_POSITION || reader->digest_position != NO_POSITION))
            return true;
    }
    return false;
}

static _Noreturn void fail_for_column(struct reader *reader, uint32_t column)
{
    struct loader *loader = reader->loader;
    struct text name = string_table_text(&reader->customers->columns, column);
    for (size_t i = 0; i < reader->row->ends.count; i++) {
        buffer_add(&loader->scratch, i ? TEXT(", ") : TEXT(""));
        buffer_add_printable(&loader->scratch, csv_rows_cell(reader->row, i));
    }
    loader->shown_path = loader->ruleset->path;
    load_fail(loader, loader->column_lines.items[column], "%s has no column %s; it has %.200s",
              reader->customers->path, pk_quote_part(name.bytes, name.size).text,
              buffer_string(&loader->scratch));
}

/* Of two columns with one name, the app gets the first. */
static void list_shown_columns(struct reader *reader)
{
    struct loader *loader = reader->loader;
    struct customers *customers = reader->customers;
    customers->read_columns = load_allocate(loader, reader->width, sizeof(uint32_t));
    reader->other_positions = load_allocate(loader, reader->width, sizeof(size_t));
    for (size_t i = 0; i < reader->width; i++, buffer_clear(&loader->scratch)) {
        column_name_normalized(&loader->scratch, csv_rows_cell(reader->row, i));
        load_require_memory(loader, !loader->scratch.failed);
        struct text name = buffer_text(&loader->scratch);
        if (!name.size || i == reader->key_position || i == reader->digest_position ||
            string_table_find(&customers->shown_columns, name) != NO_STRING)
            continue;
        uint32_t number = string_table_add(&customers->shown_columns, name);
        load_require_memory(loader, number != NO_STRING);
        customers->read_columns[number] = string_table_find(&customers->columns, name);
        if (customers->read_columns[number] == NO_STRING)
            reader->other_positions[reader->other_count++] = i;
    }
}

static void read_header(struct reader *reader)
{
    struct customers *customers = reader->customers;
    reader->width = reader->padded_width = reader->row->ends.count;
    while (!csv_rows_cell(reader->row, reader->width - 1).size)
        reader->width--;
    reader->positions =
        load_allocate(reader->loader, customers->columns.count, sizeof *reader->positions);
    for (uint32_t i = 0; i < customers->columns.count; i++) {
        reader->positions[i] = position_of(reader, string_table_text(&customers->columns, i));
        if (reader->positions[i] == NO_POSITION && reader->loader->column_lines.items[i])
            fail_for_column(reader, i);
    }
    list_shown_columns(reader);
    if (reader->digest_position == NO_POSITION)
        return;
    customers->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    if (!customers->sha256)
        load_fail(reader->loader, reader->line, "OpenSSL has no SHA-256 here");
}

/* ---- A row ---------------------------------------------------------------------------------- */

/* Databases export a null as one of these. */
static struct text cell_at(const struct reader *reader, size_t position)
{
    struct text cell = csv_rows_cell(reader->row, position);
    return text_equal(cell, TEXT("NULL")) || text_equal(cell, TEXT("\\N")) ? TEXT("") : cell;
}

/* PostgreSQL puts \x in front. */
static uint64_t hash_of_digest(struct reader *reader, struct text hex)
{
    uint8_t digest[SHA256_BYTES];
    hex = text_from(hex, text_starts_with(hex, TEXT("\\x")) ? 2 : 0);
    bool is_hex = hex.size == 2 * sizeof digest;
    for (size_t i = 0; is_hex && i < sizeof digest; i++) {
        int byte = text_hex_byte(hex, 2 * i);
        is_hex = byte >= 0;
        digest[i] = (uint8_t)byte;
    }
    if (!is_hex)
        load_fail(reader->loader, reader->line, "key_sha256 is not 64 hexadecimal digits");
    return customers_hash_digest(reader->customers, digest);
}

/* False if the row has no key. */
static bool read_key(struct reader *reader, uint64_t *hash)
{
    struct text key = cell_at(reader, reader->key_position);
    struct text digest = cell_at(reader, reader->digest_position);
    if (key.size)
        *hash = customers_hash_key(reader->customers, key);
    if (key.size && digest.size && hash_of_digest(reader, digest) != *hash)
        load_fail(reader->loader, reader->line, "key_sha256 is not the SHA-256 of key; keep one");
    if (digest.size)
        *hash = hash_of_digest(reader, digest);
    if (!key.size && !digest.size && !reader->has_warned_of_key) {
        load_warn(reader->loader, reader->line, "this row has no key; all such rows are left out");
        reader->has_warned_of_key = true;
    }
    return key.size || digest.size;
}

static uint64_t hash_of_cells(const struct reader *reader)
{
    struct hash_key chained = reader->customers->hash_key;
    for (size_t i = 0; i < reader->width; i++) {
        struct text cell = cell_at(reader, i);
        if (i != reader->key_position && i != reader->digest_position)
            chained.k0 = siphash(chained, cell.bytes, cell.size);
    }
    return chained.k0;
}

static void add_cells(struct reader *reader, const struct hashed_text *id)
{
    struct customers *customers = reader->customers;
    for (uint32_t i = 0; i < customers->columns.count; i++) {
        struct text cell = cell_at(reader, reader->positions[i]);
        uint32_t number = string_table_add_prefetched(&customers->texts, cell, id);
        array_add(&customers->cells, number);
        if (number == customers->rows_by_id.count)
            array_add(&customers->rows_by_id, NO_CUSTOMER);
        load_require_memory(reader->loader, number != NO_STRING && !customers->cells.failed &&
                                                !customers->rows_by_id.failed);
    }
}

/* They take no more room than in the file, so their offsets fit. */
static void add_other_cells(struct reader *reader)
{
    struct customers *customers = reader->customers;
    if (reader->other_count)
        array_add(&customers->other_starts, (uint32_t)customers->other_cells.size);
    for (size_t i = 0; i < reader->other_count; i++) {
        buffer_add(&customers->other_cells, cell_at(reader, reader->other_positions[i]));
        buffer_add_byte(&customers->other_cells, '\0');
    }
    load_require_memory(reader->loader,
                        !customers->other_starts.failed && !customers->other_cells.failed);
}

static void register_id(struct reader *reader, uint32_t row)
{
    struct customers *customers = reader->customers;
    struct text id = customer_cell(customers, row, customers->id_column);
    uint32_t *first =
        &customers->rows_by_id.items[customer_cells(customers, row)[customers->id_column]];
    if (id.size && *first == NO_CUSTOMER)
        *first = row;
}

static void check_width(const struct reader *reader)
{
    size_t count = reader->row->ends.count;
    while (count > reader->width && count <= reader->padded_width &&
           !csv_rows_cell(reader->row, count - 1).size)
        count--;
    if (count != reader->width)
        load_fail(reader->loader, reader->line,
                  "this row has %zu cell%s, but the header has %zu; %s", count,
                  count == 1 ? "" : "s", reader->width,
                  count < reader->width ? "the file may be cut short"
                                        : "put quotes round a cell that has the delimiter in it");
}

static void read_row(struct reader *reader)
{
    struct loader *loader = reader->loader;
    struct string_table *key_hashes = &reader->customers->key_hashes;
    uint64_t hash = 0;
    check_width(reader);
    if (!read_key(reader, &hash))
        return;
    /* Much of a large file's time goes to these two cache misses, so they overlap. */
    struct text key = {(char *)&hash, sizeof hash};
    struct hashed_text hashed_key = string_table_prefetch(key_hashes, key);
    struct hashed_text id =
        string_table_prefetch(&reader->customers->texts,
                              cell_at(reader, reader->positions[reader->customers->id_column]));
    struct customer_row read = {hash_of_cells(reader), reader->line};
    uint32_t row = string_table_add_prefetched(key_hashes, key, &hashed_key);
    load_require_memory(loader, row != NO_STRING && array_reserve(&loader->customer_rows, 1));
    if (row < loader->customer_rows.count) {
        if (loader->customer_rows.items[row].cells_hash != read.cells_hash)
            load_fail(loader, reader->line,
                      "this key is also on line %u, with other cells; keep one",
                      loader->customer_rows.items[row].line);
        return;
    }
    if (row == ROWS_MAX)
        load_fail(loader, reader->line, "a customers file may have %d rows", ROWS_MAX);
    array_add(&loader->customer_rows, read);
    add_cells(reader, &id);
    add_other_cells(reader);
    register_id(reader, row);
}

/* ---- The file ------------------------------------------------------------------------------- */

static _Noreturn void fail_for_header(struct loader *loader)
{
    load_fail(loader, 1,
              "no header row has a column key or key_sha256; add one, as in key,id,plan");
}

static void read_line(struct loader *loader, unsigned number, struct text line, void *context)
{
    struct reader *reader = context;
    if (!reader->row->unfinished_size || !reader->width)
        reader->line = number;
    if (!reader->width) {
        if (number > TITLE_LINES_MAX)
            fail_for_header(loader);
        if (is_header(reader, line))
            read_header(reader);
        return;
    }
    load_require_memory(loader, csv_rows_add_line(&loader->parsers->csv, line));
    if (reader->row->unfinished_size > ROW_MAX_BYTES)
        load_fail(loader, reader->line, "a quote in this row is not closed within 1 MiB");
    if (reader->row->has_row && reader->row->bytes.size)
        read_row(reader);
}

/* Some spreadsheets write no line break after the last row. So that is taken for a cut only if the
 * file in force has one. */
static void check_ending(struct reader *reader)
{
    struct loader *loader = reader->loader;
    const struct ruleset *in_force = loader->options->in_force;
    if (!reader->width)
        fail_for_header(loader);
    if (reader->row->unfinished_size)
        load_fail(loader, reader->line,
                  "a quote in this row is not closed; the file may be cut short");
    if (reader->customers->ends_in_newline)
        return;
    const char *doubt = "the last row has no line break after it, so the file may be cut short";
    if (in_force && in_force->customers && in_force->customers->ends_in_newline)
        load_fail(loader, reader->line, "%s; if it is whole, add one", doubt);
    load_warn(loader, reader->line, "%s", doubt);
}

void load_customers_file(struct loader *loader, const struct node *file)
{
    struct customers *customers = loader->ruleset->customers;
    struct reader reader = {loader, customers, &loader->parsers->csv, .line = 1};
    struct load_input input = {load_path(loader, file, "file"), file->line, FILE_MAX_BYTES,
                               .line_max_bytes = ROW_MAX_BYTES, .lone_cr_ends_line = true};
    customers->path = load_printable(loader, input.path);
    customers->ends_in_newline = load_lines(loader, &input, read_line, &reader);
    loader->shown_path = customers->path;
    check_ending(&reader);
    uint32_t in_force = ruleset_customer_count(loader->options->in_force);
    if (!customers->key_hashes.count && in_force)
        load_fail(loader, reader.line,
                  "there are no customers, where there were %" PRIu32
                  "; the export may have failed. To go on without any, restart",
                  in_force);
    if (!customers->key_hashes.count)
        load_warn(loader, reader.line, "there are no customers");
    validate_customers(loader);
    loader->shown_path = loader->ruleset->path;
}
