/* A log, from its bytes to the page. A first line that starts with $ or % is its format. */
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "replay/input/format.h"
#include "replay/report.h"
#include "replay/simulation.h"
#include "replay/traffic.h"
#include "rules/config/config.h"

static void report_on(const struct traffic *traffic, struct ruleset *ruleset)
{
    static FILE *nowhere;
    struct outcome outcome = {0};
    penstock_error error;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "we");
    require(!ruleset || run_rules(traffic, ruleset, (struct run_options){.decisions = nowhere},
                                  &outcome, &error));
    json_t *report = report_new(traffic, ruleset, ruleset ? &outcome : NULL);
    require(report);
    if (!ruleset || traffic->requests.count == 3) /* Each rule takes three more replays. */
        require(report_add_suggestions(report, traffic, &error));
    summary_print(nowhere, report, false);
    page_write(nowhere, report);
    json_decref(report);
    outcome_free(&outcome);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text text = {(const char *)data, size};
    struct text first = text_starts_with(text, TEXT("$")) || text_starts_with(text, TEXT("%"))
                            ? text_cut(&text, '\n')
                            : TEXT("");
    char *form = strndup(first.bytes, first.size), path[32];
    struct buffer pattern = {0};
    struct log_format *format = log_format_from_option(form, &pattern, NULL);
    struct log_options options = {format,
                                  .time_pattern = pattern.size ? buffer_string(&pattern) : NULL};
    struct load_options source = every_kind_of_rule();
    struct ruleset *ruleset = size % 4 ? ruleset_load(&source, NULL) : NULL;
    struct traffic traffic = {
        .ruleset = ruleset, .options = &options, .keeps_ends = size % 3, .keeps_paths = true};
    penstock_error error;
    int fd = memfd_create("log", 0);
    require(write(fd, text.bytes, text.size) == (ssize_t)text.size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (traffic_read(&traffic, path, &error) && traffic.requests.count &&
        traffic_finish(&traffic, &error))
        report_on(&traffic, ruleset);
    close(fd);
    traffic_free(&traffic);
    ruleset_free(ruleset);
    log_format_free(format);
    buffer_free(&pattern);
    free(form);
    return 0;
}
