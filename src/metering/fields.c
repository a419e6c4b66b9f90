/* The fields that are looked for: which names lead to them, and whether their values agree. */
#include "metering/body.h"

#include "base/numbers.h"

void fields_fail(struct body *body, uint64_t fields, enum body_problem problem)
{
    for (; fields; fields &= fields - 1) {
        struct field *field = &body->fields[__builtin_ctzll(fields)];
        field->problem = field->problem ? field->problem : problem;
    }
}

/* Go, Java and .NET take these for ASCII letters when they ignore case. C ends a name at a NUL. */
size_t name_folded(struct text name, char *out)
{
    static const char *const letters[] = {"k\u212a", "s\u017f", "i\u0131", "i\u0130"};
    size_t size = 0;
    for (size_t taken; name.size && name.bytes[0]; name = text_from(name, taken), size++) {
        out[size] = ascii_lower(name.bytes[0]);
        taken = 1;
        for (size_t i = 0; name.bytes[0] & 0x80 && i < COUNT_OF(letters); i++) {
            if (text_starts_with(name, text_of(letters[i] + 1))) {
                out[size] = letters[i][0];
                taken = strlen(letters[i] + 1);
            }
        }
    }
    return size;
}

/* user[email] is user.email. */
static struct text with_dots(struct text name, char *out)
{
    size_t size = 0;
    for (size_t i = 0; i < name.size; i++)
        if (name.bytes[i] != ']')
            out[size++] = (char)(name.bytes[i] == '[' ? '.' : name.bytes[i]);
    return (struct text){out, size};
}

/* PHP drops the blanks in front of a name, and reads a dot or a blank in it as an underscore. */
static struct text loosened(struct text name, char *out)
{
    while (text_cut_one_of(&name, " ["))
        continue;
    size_t size = with_dots((struct text){out, name_folded(name, out)}, out).size;
    for (size_t i = 0; i < size; i++)
        out[i] = (char)(out[i] == '.' || out[i] == ' ' ? '_' : out[i]);
    return (struct text){out, size};
}

void fields_begin_named(struct body *body, struct text name)
{
    char bytes[4][JSON_WORD_MAX_BYTES];
    name.size = min_u64(name.size, sizeof *bytes);
    struct text dotted = with_dots(name, bytes[0]), loose = loosened(name, bytes[1]);
    body->filling = 0;
    buffer_clear(&body->value);
    for (uint64_t rest = body->wanted & (~CALL_BITS | FIELD_BIT(CALL_MODEL)); rest;
         rest &= rest - 1) {
        uint64_t bit = rest & -rest;
        struct text path = body->fields[__builtin_ctzll(rest)].path;
        if (dotted.size < path.size / 3)
            continue;
        path = with_dots(path, bytes[2]);
        if (text_equal(dotted, path))
            body->filling |= bit;
        else if (text_starts_with(dotted, path) && dotted.bytes[path.size] == '.')
            fields_fail(body, bit, BODY_FIELD_NOT_PLAIN);
        else if (text_equal(loose, loosened(path, bytes[3])))
            fields_fail(body, bit, BODY_FIELD_MISSPELLED);
    }
}

void fields_add(struct body *body, struct text piece)
{
    if (body->filling && body->value.size + piece.size > BODY_VALUE_MAX_BYTES) {
        fields_fail(body, body->filling, BODY_FIELD_TOO_LONG);
        body->filling = 0;
    }
    if (body->filling)
        buffer_add(&body->value, piece);
}

void fields_end(struct body *body)
{
    struct text value = buffer_text(&body->value);
    for (size_t i = 0; body->filling && i < value.size; i++)
        if (!value.bytes[i] || (body->is_latin1 && value.bytes[i] & 0x80))
            fields_fail(body, body->filling, BODY_FIELD_NOT_PLAIN);
    for (; body->filling; body->filling &= body->filling - 1) {
        struct field *field = &body->fields[__builtin_ctzll(body->filling)];
        if (!field->is_found)
            buffer_add(&field->value, value);
        else if (!text_equal(buffer_text(&field->value), value))
            fields_fail(body, body->filling & -body->filling, BODY_FIELD_REPEATED);
        field->is_found = true;
        if (field->value.failed || body->value.failed)
            body_fail(body, BODY_NO_MEMORY);
    }
    buffer_clear(&body->value);
}
