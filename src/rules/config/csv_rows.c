#include "rules/config/fields.h"

void csv_rows_begin(struct csv_rows *rows, char delimiter)
{
    csv_rows_free(rows);
    csv_init(&rows->parser, 0);
    csv_set_delim(&rows->parser, (unsigned char)delimiter);
}

static void add_cell(void *bytes, size_t size, void *context)
{
    struct csv_rows *rows = context;
    buffer_add(&rows->bytes, text_trim((struct text){bytes, size}));
    array_add(&rows->ends, rows->bytes.size);
}

static void end_row(__attribute__((unused)) int line_break, void *rows)
{
    ((struct csv_rows *)rows)->has_row = true;
}

static bool parse(struct csv_rows *rows, struct text text)
{
    return csv_parse(&rows->parser, text.bytes, text.size, add_cell, end_row, rows) == text.size;
}

bool csv_rows_add_line(struct csv_rows *rows, struct text line)
{
    if (!rows->unfinished_size) {
        buffer_clear(&rows->bytes);
        array_clear(&rows->ends);
    }
    rows->has_row = false;
    if (!rows->unfinished_size && !text_trim(line).size)
        return true;
    bool ok = parse(rows, line) && parse(rows, TEXT("\n"));
    rows->unfinished_size = rows->has_row ? 0 : rows->unfinished_size + line.size + 1;
    return ok && !rows->bytes.failed && !rows->ends.failed;
}

struct text csv_rows_cell(const struct csv_rows *rows, size_t index)
{
    if (index >= rows->ends.count)
        return TEXT("");
    size_t start = index ? rows->ends.items[index - 1] : 0;
    return (struct text){buffer_text(&rows->bytes).bytes + start, rows->ends.items[index] - start};
}

void csv_rows_free(struct csv_rows *rows)
{
    csv_free(&rows->parser);
    buffer_free(&rows->bytes);
    array_free(&rows->ends);
    *rows = (struct csv_rows){0};
}
