#include "rules/stores.h"

#include "store/open.h"

bool store_url_is_valid(const char *url, penstock_error *error)
{
    struct table_url parsed;
    return pk_table_url_parse(url, &parsed, error) == PENSTOCK_OK;
}
