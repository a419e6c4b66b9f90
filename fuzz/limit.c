/* A limit's text: what parses has a canonical text that parses to the same, and can be used. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static penstock_store *store;
    char *text = strndup((const char *)data, size), canonical[PENSTOCK_LIMIT_TEXT_SIZE];
    penstock_limit limit, again;
    penstock_error error;
    int64_t duration_ns;
    store = store ? store : penstock_store_open("memory:?size=256KiB", NULL);
    penstock_duration_parse(text, &duration_ns, &error);
    if (penstock_limit_parse(text, &limit, &error) == PENSTOCK_OK) {
        require(penstock_limit_parse(penstock_limit_format(&limit, canonical), &again, NULL) ==
                PENSTOCK_OK);
        require(again.count == limit.count && again.capacity == limit.capacity &&
                penstock_limits_share_usage(&again, &limit) && again.ban_ns == limit.ban_ns &&
                again.ban_max_ns == limit.ban_max_ns && again.zone == limit.zone &&
                again.billing_day == limit.billing_day);
        penstock_limiter *limiter = penstock_open(text, &(penstock_options){.store = store}, NULL);
        penstock_decision decision;
        require(penstock_take(limiter, "k", 1, limit.capacity, &decision) == PENSTOCK_OK);
        require(decision.verdict == PENSTOCK_ALLOW &&
                decision.remaining == (decision.lease ? limit.capacity - 1 : 0));
        penstock_reset(limiter, "k", 1, NULL);
        penstock_close(limiter);
    } else {
        require(is_one_line(error.message));
    }
    free(text);
    return 0;
}
