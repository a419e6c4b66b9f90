#include "server/settings.h"

#include <netinet/in.h>
#include <sys/un.h>

#include "base/address.h"
#include "base/error.h"

static socklen_t parse_tcp(const char *text, struct sockaddr_storage *socket)
{
    const char *colon = strrchr(text, ':');
    struct text host = {text, colon ? (size_t)(colon - text) : 0};
    struct address address;
    uint64_t port;
    if (!colon || text_equal_nocase(host, TEXT("localhost")))
        host = TEXT("127.0.0.1");
    if (!text_to_u64(text_of(colon ? colon + 1 : text), &port) || port > UINT16_MAX ||
        !address_parse(host.size ? host : TEXT("0.0.0.0"), &address))
        return 0;
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = four.sin_port};
    memcpy(&four.sin_addr, address.bytes + 12, sizeof four.sin_addr);
    memcpy(&six.sin6_addr, address.bytes, sizeof six.sin6_addr);
    socklen_t size = address_is_ipv4(&address) ? sizeof four : sizeof six;
    memcpy(socket, address_is_ipv4(&address) ? (void *)&four : &six, size);
    return size;
}

socklen_t endpoint_parse(const char *text, struct sockaddr_storage *socket, penstock_error *error)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    struct text path = text_from(text_of(text), strlen("unix:"));
    if (text_starts_with(text_of(text), TEXT("unix:")) && path.size &&
        path.size < sizeof local.sun_path) {
        memcpy(local.sun_path, path.bytes, path.size);
        memcpy(socket, &local, sizeof local);
        return sizeof local;
    }
    socklen_t size = parse_tcp(text, socket);
    if (!size)
        pk_fail(error, PENSTOCK_INVALID,
                "cannot listen on %s: write ADDRESS:PORT, as in 127.0.0.1:4290, or unix:PATH with "
                "up to %zu bytes",
                pk_quote(text).text, sizeof local.sun_path - 1);
    return size;
}
