/* A request's body. The first byte picks its type, and the second the size of its pieces. What is
 * read must not depend on that size, and jansson must agree with it. */
#include <jansson.h>

#include "base/numbers.h"
#include "fuzz.h"
#include "metering/metering.h"

static const struct text paths[] = {{"user", 4}, {"a.b", 3}};

static struct body *read_in_pieces(const char *type, struct text bytes, size_t piece)
{
    struct body *body = body_new(&(struct body_options){.paths = paths,
                                                        .path_count = COUNT_OF(paths),
                                                        .reads_call = true,
                                                        .max_bytes = 1 << 20,
                                                        .content_type = text_of(type)});
    for (; bytes.size; bytes = text_from(bytes, piece))
        body_add(body, (struct text){bytes.bytes, min_u64(piece, bytes.size)});
    body_end(body);
    return body;
}

static void compare_with_jansson(struct text bytes, const struct body *body, struct body_edit edit)
{
    json_t *json = json_loadb(bytes.bytes, bytes.size, 0, NULL);
    const json_t *user = json_object_get(json, "user");
    if (json_is_string(user) && !body_field(body, 0).problem)
        require(text_equal(body_field(body, 0).value, text_of(json_string_value(user))));
    if (json && edit.text.size) {
        struct buffer edited = {0};
        buffer_add(&edited, (struct text){bytes.bytes, edit.offset});
        buffer_add(&edited, edit.text);
        buffer_add(&edited, text_from(bytes, edit.offset + edit.size));
        json_t *after = json_loadb(edited.bytes, edited.size, 0, NULL);
        require(json_is_true(
            json_object_get(json_object_get(after, "stream_options"), "include_usage")));
        json_decref(after);
        buffer_free(&edited);
    }
    json_decref(json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const types[] = {"application/json", "application/x-www-form-urlencoded",
                                        "multipart/form-data; boundary=b", ""};
    if (size < 2)
        return 0;
    struct text bytes = {(const char *)data + 2, size - 2};
    struct body *whole = read_in_pieces(types[data[0] % 4], bytes, size);
    struct body *cut = read_in_pieces(types[data[0] % 4], bytes, data[1] % 16 + 1);
    require(!body_whole_problem(whole) == !body_whole_problem(cut));
    for (size_t i = 0; !body_whole_problem(whole) && i < COUNT_OF(paths); i++) {
        struct body_field one = body_field(whole, i), other = body_field(cut, i);
        require(!one.problem == !other.problem);
        require(one.problem || text_equal(one.value, other.value));
    }
    if (!body_whole_problem(whole)) {
        struct model_call one = body_call(whole, TEXT("/completions"), false);
        struct model_call other = body_call(cut, TEXT("/completions"), false);
        require(!memcmp(&one.estimate, &other.estimate, sizeof one.estimate) &&
                one.edit.offset == other.edit.offset);
        compare_with_jansson(bytes, whole, one.edit);
    }
    body_free(whole);
    body_free(cut);
    return 0;
}
