/* Stores' URLs and listeners' addresses. They are only read, so nothing is opened or reached. */
#include "fuzz.h"
#include "rules/config/config.h"
#include "server/settings.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *url = strndup((const char *)data, size);
    struct sockaddr_storage socket;
    penstock_error error;
    require(store_url_is_valid(url, &error) || is_one_line(error.message));
    require(endpoint_parse(url, &socket, &error) || is_one_line(error.message));
    free(url);
    return 0;
}
