/* A rules file: what loads can be described and matched against. */
#include "fuzz.h"
#include "rules/judgement.h"

static void check_warning(const char *line)
{
    require(is_one_line(line));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static FILE *nowhere;
    penstock_error error;
    struct text text = {(const char *)data, size};
    char *string = strndup(text.bytes, size);
    bool may_name_a_file =
        strcasestr(string, "_file") || strlen(string) < size; /* which could be any */
    free(string);
    if (may_name_a_file)
        return 0;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "we");
    struct rules *rules = rules_parse("rules.yaml", text, &error);
    require(rules || is_one_line(error.message));
    if (!rules)
        return 0;
    struct judgement judgement = {0};
    struct header header = {TEXT("K"), TEXT("k")};
    rules_describe(rules, nowhere);
    rules_warn(rules, check_warning);
    judgement_add_request(&judgement, rules,
                          &(struct request){TEXT("GET"), TEXT("a.com"), TEXT("/v1/a?k=1"), &header,
                                            .header_count = 1});
    judgement_free(&judgement);
    rules_free(rules);
    return 0;
}
