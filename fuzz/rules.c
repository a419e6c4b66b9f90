/* A rules file: what loads can be described and matched against. */
#include "fuzz.h"
#include "rules/config/config.h"
#include "rules/engine/engine.h"
#include "server/settings.h"

static void check_warning(__attribute__((unused)) void *context, const char *line)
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
        strcasestr(string, "file") || strlen(string) < size; /* which could be any */
    free(string);
    if (may_name_a_file)
        return 0;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "we");
    struct ruleset_extension extension = server_extension(&(struct server_overrides){0});
    struct ruleset *ruleset = ruleset_load(
        &(struct load_options){.path = "rules.yaml", .content = &text, .extension = &extension},
        &error);
    require(ruleset || is_one_line(error.message));
    if (!ruleset)
        return 0;
    struct evaluation evaluation = {0};
    struct header header = {TEXT("K"), TEXT("k")};
    struct named_values variables = {&(penstock_header){{"v", 1}, {"7", 1}}, 1};
    ruleset_describe(ruleset, nowhere);
    ruleset_warn(ruleset, check_warning, NULL);
    evaluation_add_request(&evaluation, ruleset,
                           &(struct request){TEXT("GET"), TEXT("a.com"), TEXT("/v1/a?k=1"), &header,
                                             .header_count = 1, .find_variable = named_values_find,
                                             .variable_context = &variables});
    evaluation_free(&evaluation);
    ruleset_free(ruleset);
    return 0;
}
