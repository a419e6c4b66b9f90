/* A customers file: it loads and can be looked up in, or is refused in one line. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char rules[512];
    static int fd;
    if (!*rules) {
        fd = memfd_create("customers", 0);
        snprintf(rules, sizeof rules,
                 "customers: {file: /proc/self/fd/%d, by: bearer}\n"
                 "rules: [{name: a, limit: 1/month, key: customer:id, plan: customer:plan, "
                 "billing_day: customer:day, limit_from: customer:limit, alert_at: 80%%}]",
                 fd);
    }
    require(ftruncate(fd, 0) == 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
    penstock_error error;
    struct text content = text_of(rules);
    struct ruleset *ruleset =
        ruleset_load(&(struct load_options){.path = "rules.yaml", .content = &content}, &error);
    require(ruleset || is_one_line(error.message));
    if (!ruleset)
        return 0;
    struct evaluation evaluation = {0};
    struct header header = {TEXT("Authorization"), TEXT("Bearer k")};
    evaluation_add_request(&evaluation, ruleset,
                           &(struct request){.headers = &header, .header_count = 1});
    require(evaluation.matched_rules.count == 1);
    evaluation_free(&evaluation);
    ruleset_free(ruleset);
    return 0;
}
