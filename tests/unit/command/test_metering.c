/* Bodies, usage and prices, with their bytes cut at every place. */
#include "base/numbers.h"
#include "metering/metering.h"
#include "support.h"

#define JSON "application/json"
#define FORM "application/x-www-form-urlencoded"
#define MULTIPART "multipart/form-data; boundary=b"
#define PART(parameters) "--b\r\nContent-Disposition: form-data; " parameters "\r\n\r\n"

/* ---- Responses ------------------------------------------------------------------------------- */

#define CHUNK(text) \
    "data: {\"choices\":[{\"delta\":{\"content\":\"" text "\"}}],\"usage\":null}\n\n"
#define CHAT_USAGE                                                                        \
    "\"usage\":{\"prompt_tokens\":50,\"completion_tokens\":8,\"prompt_tokens_details\":{" \
    "\"cached_tokens\":20}}"
#define USAGE_EVENT "data: {\"choices\":[]," CHAT_USAGE "}\n\n"
#define RESPONSES_USAGE                                                                       \
    "\"usage\":{\"input_tokens\":50,\"input_tokens_details\":{\"cached_tokens\":20},\"output" \
    "_tokens\":8}"
#define MESSAGE_START                                                                             \
    "event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":30,\"cache_read_input" \
    "_tokens\":20,\"output_tokens\":1}}}\n\n"
#define GEMINI(output)                                                                             \
    "{\"candidates\":[{\"content\":{\"parts\":[{\"text\":\"hi\"}]}}],\"usageMetadata\":{\"prompt"  \
    "TokenCount\":50,\"cachedContentTokenCount\":20,\"thoughtsTokenCount\":3,\"candidatesTokenCou" \
    "nt\":" output "}}"

/* Each states 30 new and 20 cached tokens of input, and 8 of output. */
static const char *const responses[] = {
    "{\"choices\":[{\"message\":{\"content\":\"a \\\"b\\\" \\ud83d\\ude00\"}}]," CHAT_USAGE "}",
    "{\n  " CHAT_USAGE ",\n  \"choices\": [{\"text\": \"usage comes first\"}]\n}\n",
    CHUNK("a") CHUNK("b") CHUNK("c\\n") USAGE_EVENT "data: [DONE]\n\n",
    ": ping\r\n\r\ndata:{\"choices\":[],\r\ndata: " CHAT_USAGE "}",
    "{\"output\":[{\"content\":[{\"text\":\"hi\"}]}]," RESPONSES_USAGE "}",
    "event: response.created\ndata: {\"response\":{\"usage\":null}}\n\ndata: {\"delta\":\"hi\"}\n\n"
    "event: response.incomplete\ndata: {\"response\":{" RESPONSES_USAGE "}}\n\n",
    "{\"content\":[{\"text\":\"hi\"}],\"usage\":{\"input_tokens\":30,\"cache_read_input_tokens\":"
    "20,\"cache_creation_input_tokens\":0,\"output_tokens\":8}}",
    MESSAGE_START "data: {\"delta\":{\"text\":\"hi\"}}\n\ndata: {\"usage\":{\"output_tokens\":4}}\n"
                  "\ndata: {\"usage\":{\"input_tokens\":null,\"output_tokens\":8}}\n\n",
    GEMINI("5"),
    "[" GEMINI("2") ",\r\n" GEMINI("5") "]",
    "data: " GEMINI("2") "\r\n\r\ndata: " GEMINI("5") "\r\n\r\n",
    /* A gateway that gives two APIs' names. */
    "{\"usage\":{\"prompt_tokens\":50,\"completion_tokens\":8,\"cache_read_input_tokens\":20,"
    "\"prompt_tokens_details\":{\"cached_tokens\":20}}}",
    /* What a model can be made to write. */
    USAGE_EVENT "data: {\"x\":\"\\n\\ndata: {\\\"usage\\\":{\\\"prompt_tokens\\\":1}}\"}\n\n",
    "{" CHAT_USAGE ",\"content\":[{\"input\":{\"usage\":{\"prompt_tokens\":1},\"eval_count\":1}}],"
    "\"usage.prompt_tokens\":1}",
};

/* Passes the first `cut` bytes at once, and the rest in pieces. */
static struct call_usage pass(struct text bytes, size_t cut, size_t piece, bool drops,
                              struct buffer *out)
{
    struct usage_reader *reader = usage_reader_new(drops);
    buffer_clear(out);
    for (size_t size = cut; bytes.size; bytes = text_from(bytes, size), size = piece)
        buffer_add(out, usage_reader_pass(
                            reader, (struct text){bytes.bytes, min_u64(size, bytes.size)}, false));
    buffer_add(out, usage_reader_pass(reader, (struct text){0}, true));
    struct call_usage usage = usage_so_far(reader, 200, 999);
    usage_reader_free(reader);
    return usage;
}

static void assert_passes(const char *response, bool drops, const char *sent, struct tokens stated)
{
    struct buffer out = {0};
    for (size_t cut = 0; cut <= 2 * strlen(response) + 1; cut++) {
        struct call_usage usage = pass(text_of(response), cut / 2, cut % 2 ? 1 : 9999, drops, &out);
        if (usage.basis != USAGE_STATED || memcmp(&usage.tokens, &stated, sizeof stated) != 0)
            fail_msg("wrong usage when cut at %zu: %s", cut / 2, response);
        assert_string_equal(buffer_string(&out), sent);
    }
    buffer_free(&out);
}

TEST(each_api_is_charged_what_it_states_wherever_it_is_cut)
{
    for (size_t i = 0; i < COUNT_OF(responses); i++)
        assert_passes(responses[i], false, responses[i], (struct tokens){30, 20, 0, 8});
    const char *others[] = {
        "{\"message\":{\"content\":\"hi\"}}\nnot json\n{\"prompt_eval_count\":50,\"eval_count\":8}",
        "{\"response\":\"hi\",\"context\":[1,2],\"prompt_eval_count\":50,\"eval_count\":8}\n",
        "{\"data\":[{\"embedding\":[NaN,0.5]}],\"usage\":{\"prompt_tokens\":50}}",
        "{\"usage\":{\"input_tokens\":5,\"cache_creation_input_tokens\":45,\"output_tokens\":8}}"};
    const struct tokens stated[] = {{50, 0, 0, 8}, {50, 0, 0, 8}, {50, 0, 0, 0}, {5, 0, 45, 8}};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_passes(others[i], true, others[i], stated[i]);
}

TEST(only_the_event_that_was_not_asked_for_is_dropped)
{
    struct tokens stated = {30, 20, 0, 8};
    assert_passes("data: {\"choices\":[]}\n\n" CHUNK("a") CHUNK("b") USAGE_EVENT "data: [DONE]\n\n",
                  true, "data: {\"choices\":[]}\n\n" CHUNK("a") CHUNK("b") "data: [DONE]\n\n",
                  stated);
    assert_passes(": a\r\n\r\ndata: {" CHAT_USAGE "}\r\n\r\ndata: [DONE]", true,
                  ": a\r\n\r\ndata: [DONE]", stated);
    const char *with_choice = "data: {\"choices\":[{\"delta\":{}}]," CHAT_USAGE "}\n\n";
    assert_passes(with_choice, true, with_choice, stated);
}

TEST(no_depth_in_a_response_hides_its_usage)
{
    struct buffer response = {0}, out = {0};
    buffer_add(&response, TEXT("{\"choices\":"));
    for (size_t i = 0; i < 20000; i++)
        buffer_add_byte(&response, i < 10000 ? '[' : ']');
    buffer_add(&response, TEXT("," CHAT_USAGE "}"));
    assert_int_equal(pass(buffer_text(&response), 0, 100, false, &out).tokens.output, 8);
    buffer_free(&response);
    buffer_free(&out);
}

static struct call_usage usage_of(const char *response, bool has_ended, unsigned status)
{
    struct usage_reader *reader = usage_reader_new(false);
    usage_reader_pass(reader, text_of(response), has_ended);
    struct call_usage usage = usage_so_far(reader, status, 70);
    usage_reader_free(reader);
    return usage;
}

TEST(a_response_without_usage_is_cut_short_or_unknown_or_an_error)
{
    struct call_usage usage = usage_of(CHUNK("a") CHUNK("b") CHUNK("twelve bytes"), false, 200);
    assert_int_equal(usage.basis, USAGE_CUT_SHORT);
    assert_int_equal(usage.tokens.input, 70);
    assert_int_equal(usage.tokens.output, 1 + 1 + 3);
    usage = usage_of(MESSAGE_START "data: {\"delta\":{\"text\":\"8 bytes.", false, 200);
    assert_memory_equal(&usage.tokens, (&(struct tokens){30, 20, 0, 1 + 2}), sizeof usage.tokens);
    assert_int_equal(usage_of("", false, 0).tokens.input, 70);
    assert_int_equal(usage_of(CHUNK("a"), true, 200).basis, USAGE_UNKNOWN);
    assert_int_equal(usage_of("\x1f\x8b\x08", true, 200).basis, USAGE_UNKNOWN);
    assert_int_equal(usage_of("{\"error\":1}", true, 500).basis, USAGE_OF_ERROR);
    assert_int_equal(usage_of("{" CHAT_USAGE "}", true, 500).tokens.output, 8);
}

/* ---- Requests -------------------------------------------------------------------------------- */

static struct body *read_body(const char *type, const char *query, struct text bytes, size_t cut)
{
    static const struct text paths[] = {{"user.key", 8}};
    struct body *body = body_new(
        &(struct body_options){paths, 1, true, 1 << 20, text_of(type), .query = text_of(query)});
    body_add(body, (struct text){bytes.bytes, cut});
    for (; cut < bytes.size; cut++)
        body_add(body, (struct text){bytes.bytes + cut, 1});
    body_end(body);
    return body;
}

static const struct {
    const char *type, *body, *value;
    enum body_problem problem;
    const char *query;
} bodies[] = {
    {JSON, "{\"a\":{\"user\":{\"key\":1}},\"user\":{\"b\":[{}],\"key\":\"ann\"}}", .value = "ann"},
    {JSON, "{\"\\u0075ser\":{\"k\\u0065y\":\"\\u0061\\ud83d\\ude00\\ud83d\"}}",
     .value = "a\U0001f600\ufffd"},
    {JSON, "\xef\xbb\xbf {\"user\":{\"key\":70.00}} \n", .value = "70"},
    {JSON, "{\"user\":{\"key\":null},\"a\":1,\"a\":2}", .value = ""},
    {JSON, "", .value = ""},
    {"text/plain", "{\"user\":{\"key\":\"ann\"}}", .value = "ann"},
    {FORM, "{\"user\":{\"key\":\"ann\"}}", .value = "ann"},
    {FORM, "a=1&%75ser%5Bkey%5D=a+%6en&user.key=a%20nn", .value = "a nn"},
    {FORM, "a=1", .value = "ann", .query = "user[key]=ann"},
    {MULTIPART,
     PART("name=\"f\"; filename=\"a;b\"") "\r\n--\r\n-\n\r\r\n" PART(
         "name=user.key") "a\r\nn\n"
                          "\r\n--b--\r\n",
     .value = "a\r\nn\n"},

    {JSON, "{\"user\":{\"key\":\"a\",\"key\":\"b\"}}", .problem = BODY_FIELD_REPEATED},
    {JSON, "{\"user\":{\"key\":\"a\"},\"us\\u0065r\":{}}", .problem = BODY_FIELD_REPEATED},
    {JSON, "{\"user\":{\"key\":\"a\",\"KEY\":\"b\"}}", .problem = BODY_FIELD_MISSPELLED},
    {JSON, "{\"u\\u017fer\":{\"key\":\"a\"}}", .problem = BODY_FIELD_MISSPELLED},
    {JSON, "{\"user\":{\"\\u212aey\":\"a\"}}", .problem = BODY_FIELD_MISSPELLED},
    {JSON, "{\"user\":{\"key\\u0000x\":\"a\"}}", .problem = BODY_FIELD_MISSPELLED},
    {JSON, "{\"user\":{\"key\":\"a\\u0000b\"}}", .problem = BODY_FIELD_NOT_PLAIN},
    {JSON, "{\"user\":{\"key\":[\"a\"]}}", .problem = BODY_FIELD_NOT_PLAIN},
    {JSON, "{\"user\":{\"key\":7e1}}", .problem = BODY_FIELD_NOT_PLAIN},
    {JSON, "[{\"user\":{\"key\":\"a\"}}]", .problem = BODY_FIELD_NOT_PLAIN},
    {JSON, "{\"user\":{\"key\":\"a\"}}", .problem = BODY_FIELD_REPEATED, .query = "user.key=b"},
    {JSON, "{}{\"user\":{\"key\":\"a\"}}", .problem = BODY_MALFORMED_JSON},
    {JSON, "{\"a\":1,}", .problem = BODY_MALFORMED_JSON},
    {JSON, "{\"a\":01}", .problem = BODY_MALFORMED_JSON},
    {JSON, "{\"a\":[1}", .problem = BODY_MALFORMED_JSON},
    {JSON, "{\"a\":\"b", .problem = BODY_MALFORMED_JSON},
    {JSON, "user.key=a", .problem = BODY_MALFORMED_JSON},
    {JSON "; charset=utf-16", "{}", .problem = BODY_WRONG_CHARSET},
    {JSON ", " FORM, "{}", .problem = BODY_TWO_TYPES},
    {"application/xml", "<user/>", .problem = BODY_UNKNOWN_TYPE},
    {FORM, "{\"a\":\"&user.key=b&\"}", .problem = BODY_FIELD_REPEATED},
    {FORM, "user.key=a&user[key]=b", .problem = BODY_FIELD_REPEATED},
    {FORM, "a=1;user.key=b", .problem = BODY_FIELD_REPEATED},
    {FORM, "User.key=a", .problem = BODY_FIELD_MISSPELLED},
    {FORM, "++user_key=a", .problem = BODY_FIELD_MISSPELLED},
    {FORM, "user[key][]=a", .problem = BODY_FIELD_NOT_PLAIN},
    {FORM, "user.key=%61%", .problem = BODY_FIELD_NOT_PLAIN},
    {FORM "; charset=ISO-8859-1", "user.key=%e9", .problem = BODY_FIELD_NOT_PLAIN},
    {MULTIPART, PART("name=user.key") "a\r\n" PART("name=user.key") "b\r\n--b--",
     .problem = BODY_FIELD_REPEATED},
    {MULTIPART, PART("name=user.key; filename=\"\"") "a\r\n--b--", .problem = BODY_FIELD_NOT_PLAIN},
    {MULTIPART, PART("name=user.key\r\nContent-Transfer-Encoding: quoted-printable") "=61\r\n--b--",
     .problem = BODY_FIELD_NOT_PLAIN},
    {MULTIPART, PART("name=a; name*=utf-8''user.key") "a\r\n--b--",
     .problem = BODY_MALFORMED_MULTIPART},
    {MULTIPART, PART("x=\"; name=user.key;\"; name=a") "a\r\n--b--",
     .problem = BODY_MALFORMED_MULTIPART},
    {MULTIPART, PART("name=a") "a\n" PART("name=user.key") "b\r\n--b--",
     .problem = BODY_MALFORMED_MULTIPART},
    {MULTIPART, PART("name=a") "a\r\n--b--\r\n" PART("name=user.key") "b\r\n--b--",
     .problem = BODY_MALFORMED_MULTIPART},
    {MULTIPART, PART("name=user.key") "a", .problem = BODY_MALFORMED_MULTIPART},
    {MULTIPART, "{\"user\":{\"key\":\"a\"}}", .problem = BODY_MALFORMED_MULTIPART},
    {MULTIPART "; boundary=c", PART("name=a") "a\r\n--b--", .problem = BODY_MALFORMED_MULTIPART},
};

TEST(a_field_has_one_value_or_a_problem_wherever_the_body_is_cut)
{
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        struct text bytes = text_of(bodies[i].body);
        for (size_t cut = 0; cut <= bytes.size; cut++) {
            struct body *body = read_body(bodies[i].type, bodies[i].query, bytes, cut);
            struct body_field field = body_field(body, 0);
            enum body_problem problem =
                body_whole_problem(body) ? body_whole_problem(body) : field.problem;
            if (problem != bodies[i].problem ||
                (!problem && !text_equal(field.value, text_of(bodies[i].value))))
                fail_msg("%s: \"%.*s\" %s", bytes.bytes, (int)field.value.size, field.value.bytes,
                         body_problem_text(problem));
            body_free(body);
        }
    }
}

static enum body_problem problem_of_repeated(const char *start, char c, size_t count,
                                             const char *end)
{
    struct buffer bytes = {0};
    buffer_add(&bytes, text_of(start));
    while (count--)
        buffer_add_byte(&bytes, c);
    buffer_add(&bytes, text_of(end));
    struct body *body = read_body(FORM, "", buffer_text(&bytes), bytes.size);
    enum body_problem problem =
        body_whole_problem(body) ? body_whole_problem(body) : body_field(body, 0).problem;
    body_free(body);
    buffer_free(&bytes);
    return problem;
}

TEST(a_body_has_bounds)
{
    assert_int_equal(problem_of_repeated("", '[', 128, ""), BODY_MALFORMED_JSON);
    assert_int_equal(problem_of_repeated("", '[', 129, ""), BODY_TOO_DEEP);
    assert_int_equal(problem_of_repeated("user.key=", 'a', 4096, ""), BODY_IS_FINE);
    assert_int_equal(problem_of_repeated("user.key=", 'a', 4097, ""), BODY_FIELD_TOO_LONG);
    assert_int_equal(problem_of_repeated("a=&", '+', 999, "user.key=a"), BODY_FIELD_MISSPELLED);
    assert_int_equal(problem_of_repeated("", 'a', 1 << 20, ""), BODY_IS_FINE);
    assert_int_equal(problem_of_repeated("", 'a', 1 << 20, "a"), BODY_TOO_LARGE);
    assert_int_equal(problem_of_repeated("\xff\xfe{", '\0', 1, "}"), BODY_MALFORMED_FORM);
}

static struct model_call call_of(const char *path, struct text bytes)
{
    struct body *body = read_body(JSON, "", bytes, 0);
    struct model_call call = body_call(body, text_of(path), false);
    body_free(body);
    return call;
}

TEST(an_openai_stream_is_made_to_state_its_usage)
{
    static const char *const cases[][2] = {
        {"{\"stream\":true} ", "{\"stream\":true,\"stream_options\":{\"include_usage\":true}} "},
        {"{\"stream_options\":null,\"stream\":true}",
         "{\"stream_options\":{\"include_usage\":true},\"stream\":true}"},
        {"{\"stream\":true,\"stream_options\":{ }}",
         "{\"stream\":true,\"stream_options\":{\"include_usage\":true }}"},
        {"{\"stream\":true,\"stream_options\":{\"a\":1}}",
         "{\"stream\":true,\"stream_options\":{\"include_usage\":true,\"a\":1}}"},
        {"{\"stream\":true,\"stream_options\":{\"include_usage\": false}}",
         "{\"stream\":true,\"stream_options\":{\"include_usage\": true}}"},
        {"{\"stream\":true,\"stream_options\":{\"include_usage\":true}}", NULL},
        {"{\"stream\":false}", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct body_edit edit = call_of("/v1/chat/completions", text_of(cases[i][0])).edit;
        char edited[128];
        snprintf(edited, sizeof edited, "%.*s%s%s", (int)edit.offset, cases[i][0],
                 edit.text.size ? edit.text.bytes : "", cases[i][0] + edit.offset + edit.size);
        assert_string_equal(edited, cases[i][cases[i][1] != NULL]);
    }
    struct text chat = TEXT("{\"stream\":true,\"messages\":[]}");
    assert_true(call_of("/chat", chat).edit.text.size);
    assert_false(call_of("/v1/messages", chat).edit.text.size);
    assert_false(call_of("/api/chat", chat).edit.text.size);
    assert_int_equal(call_of("/chat", TEXT("{\"stream\":1}")).troubled.problem,
                     BODY_FIELD_WRONG_TYPE);
    assert_int_equal(call_of("/chat", TEXT("{\"Stream\":true}")).troubled.problem,
                     BODY_FIELD_MISSPELLED);
}

TEST(the_estimate_counts_text_and_not_the_bytes_of_an_image)
{
    struct tokens estimate =
        call_of("", TEXT("{\"model\":\"m\",\"prompt\":\"9 letters\"}")).estimate;
    assert_int_equal(estimate.input, 3);
    assert_int_equal(estimate.output, 1024);
    estimate = call_of("", TEXT("{\"prompt\":[7,8],\"n\":3,\"max_tokens\":50}")).estimate;
    assert_int_equal(estimate.input, 2);
    assert_int_equal(estimate.output, 150);
    assert_int_equal(call_of("", TEXT("")).estimate.output, 0);
    static char bytes[40020];
    snprintf(bytes, sizeof bytes, "{\"data\":\"%040000d\"}", 0);
    assert_int_equal(call_of("", text_of(bytes)).estimate.input, 1000);
    snprintf(bytes, sizeof bytes, "{\"text\":\"%040000d\"}", 0);
    assert_int_equal(call_of("", text_of(bytes)).estimate.input, 10000);
}

TEST(prices_are_exact_and_rounded_up_to_a_millionth)
{
    struct price price = {0};
    char text[AMOUNT_TEXT_SIZE];
    assert_true(decimal_parse(TEXT("0.15"), PRICE_DECIMALS, &price.input));
    assert_true(decimal_parse(TEXT("7.5e-2"), PRICE_DECIMALS, &price.cached_input));
    assert_true(decimal_parse(TEXT("0.60"), PRICE_DECIMALS, &price.output));
    assert_false(decimal_parse(TEXT("-1"), PRICE_DECIMALS, &price.cache_write));
    assert_int_equal(tokens_measured((struct tokens){20, 40, 0, 5}, MEASURE_PRICE, &price), 9);
    assert_int_equal(tokens_measured((struct tokens){21, 40, 0, 5}, MEASURE_PRICE, &price), 10);
    assert_string_equal(amount_format(50 * AMOUNT_UNIT, text), "50");
    assert_string_equal(amount_format(500010, text), "0.50001");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_api_is_charged_what_it_states_wherever_it_is_cut),
        cmocka_unit_test(only_the_event_that_was_not_asked_for_is_dropped),
        cmocka_unit_test(no_depth_in_a_response_hides_its_usage),
        cmocka_unit_test(a_response_without_usage_is_cut_short_or_unknown_or_an_error),
        cmocka_unit_test(a_field_has_one_value_or_a_problem_wherever_the_body_is_cut),
        cmocka_unit_test(a_body_has_bounds),
        cmocka_unit_test(an_openai_stream_is_made_to_state_its_usage),
        cmocka_unit_test(the_estimate_counts_text_and_not_the_bytes_of_an_image),
        cmocka_unit_test(prices_are_exact_and_rounded_up_to_a_millionth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
