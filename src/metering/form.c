/* Finding the fields in application/x-www-form-urlencoded. */
#include "metering/body.h"

/* Blanks in front take no room, so that they cannot push the name itself out. */
static void add_to_name(char name[JSON_WORD_MAX_BYTES], size_t *size, char c)
{
    if (*size < JSON_WORD_MAX_BYTES && !(c == ' ' && *size == 1 && name[0] == ' '))
        name[(*size)++] = c;
}

static void add_decoded(struct body *body, char c)
{
    struct form_reader *form = &body->form;
    if (form->seeks_hidden)
        add_to_name(form->hidden, &form->hidden_size, c);
    if (!form->is_in_value) {
        add_to_name(form->name, &form->name_size, c);
    } else if (!form->only_objects) {
        body->text_bytes++;
        fields_add(body, (struct text){&c, 1});
    }
}

/* It leaves the value that is being read as it is. */
static void object_to(struct body *body, struct text name)
{
    uint64_t filling = body->filling;
    size_t size = body->value.size;
    fields_begin_named(body, name);
    fields_fail(body, body->filling, BODY_FIELD_REPEATED);
    body->filling = filling;
    body->value.size = size;
}

static void end_name(struct body *body)
{
    struct form_reader *form = &body->form;
    struct text name = {form->name, form->name_size};
    if (!form->is_in_value && name.size)
        (form->only_objects ? object_to : fields_begin_named)(body, name);
    form->is_in_value = true;
}

/* Some apps decode the rest of a value that has a broken escape, and some do not. */
static void end_broken_escape(struct body *body)
{
    struct form_reader *form = &body->form;
    if (form->escape_size && !form->only_objects)
        fields_fail(body, body->filling, BODY_FIELD_NOT_PLAIN);
    if (form->escape_size)
        add_decoded(body, '%');
    if (form->escape_size == 2)
        add_decoded(body, form->escape_digit);
    form->escape_size = 0;
}

void form_end(struct body *body)
{
    struct form_reader *form = &body->form;
    end_broken_escape(body);
    end_name(body);
    if (!form->only_objects)
        fields_end(body);
    form->is_in_value = form->seeks_hidden = false;
    form->name_size = 0;
}

static void read_byte(struct body *body, char c)
{
    struct form_reader *form = &body->form;
    if (form->escape_size && hex_digit_value(c) >= 0) {
        if (form->escape_size == 2)
            add_decoded(body,
                        (char)(hex_digit_value(form->escape_digit) * 16 + hex_digit_value(c)));
        form->escape_size = (form->escape_size + 1) % 3;
        form->escape_digit = c;
        return;
    }
    end_broken_escape(body);
    if (c == '=' && form->seeks_hidden) {
        object_to(body, (struct text){form->hidden, form->hidden_size});
        form->seeks_hidden = false;
    }
    if (c == '&')
        form_end(body);
    else if (c == '%')
        form->escape_size = 1;
    else if (c == '=' && !form->is_in_value)
        end_name(body);
    else
        add_decoded(body, (char)(c == '+' ? ' ' : c));
    if (c == ';') {
        fields_fail(body, form->only_objects ? 0 : body->filling, BODY_FIELD_NOT_PLAIN);
        form->seeks_hidden = true;
        form->hidden_size = 0;
    }
}

/* A NUL would be there in JSON that is written in UTF-16, which some apps detect. */
void form_add(struct body *body, struct text bytes)
{
    for (size_t i = 0; i < bytes.size && !body->problem; i++) {
        if (bytes.bytes[i])
            read_byte(body, bytes.bytes[i]);
        else
            body_fail(body, BODY_MALFORMED_FORM);
    }
}
