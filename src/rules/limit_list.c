#include "rules/limit_list.h"

#include "base/error.h"
#include "rules/ruleset.h"

bool limit_list_add(struct limit_list *list, const char *text, penstock_error *error)
{
    penstock_limit limit;
    if (list->count == PENSTOCK_GROUP_MAX)
        return !pk_fail(error, PENSTOCK_INVALID, "at most %d limits can apply together",
                        PENSTOCK_GROUP_MAX);
    if (penstock_limit_parse(text, &limit, error) != PENSTOCK_OK)
        return false;
    for (const penstock_limit *other = list->limits; other < list->limits + list->count; other++) {
        char other_text[PENSTOCK_LIMIT_TEXT_SIZE];
        if (penstock_limits_share_usage(other, &limit))
            return !pk_fail(
                error, PENSTOCK_INVALID,
                "limit %s has the algorithm and period of \"%s\"; keep the stricter one",
                pk_quote(text).text, penstock_limit_format(other, other_text));
    }
    list->limits[list->count++] = limit;
    return true;
}
