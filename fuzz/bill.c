/* The query of GET /v1/usage: the answer is JSON or CSV, or a refusal in one line. */
#include <jansson.h>

#include "billing/billing.h"
#include "fuzz.h"

static penstock_rules *rules_with_usage(void)
{
    struct text content = TEXT("name: a\nrules: [{name: a, key: [query:k, path], show_key: true, "
                               "if_missing: skip, limit: 9 USD/month tz Asia/Seoul, cost: 1, "
                               "meter: true}]");
    penstock_rules *rules = rules_new(&(struct load_options){.path = "a.yaml", .content = &content},
                                      &(penstock_rules_options){.store = "memory:"}, NULL);
    require(penstock_rules_open(rules, NULL, NULL) == PENSTOCK_OK);
    const char *const targets[] = {"/?k=a", "/b?k=%ff%00", "/?k==1,%22"};
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        penstock_request request = {.target = {targets[i], strlen(targets[i])}};
        penstock_transaction_finish(penstock_rules_decide(rules, &request), NULL);
    }
    return rules;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static penstock_rules *rules;
    static struct bill_cache cache = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    struct buffer body = {0};
    struct text type;
    penstock_error error;
    rules = rules ? rules : rules_with_usage();
    if (bill_answer(rules, &cache, (struct text){(const char *)data, size}, &body, &type, &error)) {
        json_t *json = json_loadb(body.bytes, body.size, 0, NULL);
        require(json || text_starts_with(buffer_text(&body), TEXT(BILL_CSV_HEADER)));
        json_decref(json);
    } else {
        require(is_one_line(error.message));
    }
    buffer_free(&body);
    return 0;
}
