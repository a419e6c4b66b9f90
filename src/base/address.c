#include "base/address.h"

#include <arpa/inet.h>
#include <endian.h>
#include <netinet/in.h>

#include "base/error.h"

enum {
    IPV4_MAPPED_BITS = 96
};

static const uint8_t ipv4_mapped[12] = {[10] = 0xff, [11] = 0xff};

static void unmap_nat64(struct address *address)
{
    static const uint8_t nat64[12] = {0x00, 0x64, 0xff, 0x9b};
    if (memcmp(address->bytes, nat64, sizeof nat64) == 0)
        memcpy(address->bytes, ipv4_mapped, sizeof ipv4_mapped);
}

static bool parse_bare(struct text text, struct address *address)
{
    char string[INET6_ADDRSTRLEN];
    if (!text.size || text.size >= sizeof string || text_find(text, '\0') < text.size)
        return false;
    memcpy(string, text.bytes, text.size);
    string[text.size] = '\0';
    memcpy(address->bytes, ipv4_mapped, sizeof ipv4_mapped);
    if (inet_pton(AF_INET, string, address->bytes + 12) == 1)
        return true;
    if (inet_pton(AF_INET6, string, address->bytes) != 1)
        return false;
    unmap_nat64(address);
    return true;
}

static bool is_port(struct text text)
{
    uint64_t port;
    return text_to_u64(text, &port) && port <= UINT16_MAX;
}

bool address_parse(struct text text, struct address *address)
{
    struct text rest = text;
    if (text_starts_with(text, TEXT("["))) {
        if (text_find(text, ']') == text.size)
            return false;
        text = text_from(text_cut(&rest, ']'), 1);
        if (rest.size && (rest.bytes[0] != ':' || !is_port(text_from(rest, 1))))
            return false;
    } else {
        struct text host = text_cut(&rest, ':');
        if (is_port(rest))
            text = host;
    }
    if (text_find(text, ':') < text.size)
        text.size = text_find(text, '%');
    return parse_bare(text, address);
}

bool address_from_socket(const struct sockaddr *socket, struct address *address)
{
    const void *any = socket;
    if (socket->sa_family == AF_INET) {
        memcpy(address->bytes, ipv4_mapped, sizeof ipv4_mapped);
        memcpy(address->bytes + 12, &((const struct sockaddr_in *)any)->sin_addr, 4);
    } else if (socket->sa_family == AF_INET6) {
        memcpy(address->bytes, &((const struct sockaddr_in6 *)any)->sin6_addr, 16);
        unmap_nat64(address);
    }
    return socket->sa_family == AF_INET || socket->sa_family == AF_INET6;
}

bool address_is_ipv4(const struct address *address)
{
    return memcmp(address->bytes, ipv4_mapped, sizeof ipv4_mapped) == 0;
}

struct address_text address_key(const struct address *address, unsigned ipv6_prefix)
{
    struct sockaddr_in6 socket = {.sin6_family = AF_INET6};
    struct address_text key;
    memcpy(&socket.sin6_addr, address->bytes, sizeof address->bytes);
    key.size = penstock_address_key((struct sockaddr *)&socket, ipv6_prefix, key.text);
    return key;
}

struct network network_around(const struct address *address, unsigned bits)
{
    struct network network = {.bits = bits};
    uint64_t halves[2];
    memcpy(halves, address->bytes, sizeof halves);
    halves[0] &= htobe64(bits >= 64 ? UINT64_MAX : ~(UINT64_MAX >> bits));
    halves[1] &= htobe64(bits <= 64 ? 0 : UINT64_MAX << (128 - bits));
    memcpy(network.base.bytes, halves, sizeof halves);
    return network;
}

struct network network_of(const struct address *address, struct prefix_lengths lengths)
{
    return network_around(address, address_is_ipv4(address) ? IPV4_MAPPED_BITS + lengths.ipv4
                                                            : lengths.ipv6);
}

bool network_parse(struct text text, struct network *network)
{
    struct address address;
    bool has_prefix = text_find(text, '/') < text.size;
    struct text base = text_cut(&text, '/');
    uint64_t most = text_find(base, ':') < base.size ? 128 : 32;
    uint64_t bits = most;
    if (!parse_bare(base, &address) || (has_prefix && !text_to_u64(text, &bits)) || bits > most)
        return false;
    *network = network_around(&address, (unsigned)(128 - most + bits));
    return true;
}

bool network_contains(const struct network *network, const struct address *address)
{
    struct network around = network_around(address, network->bits);
    return memcmp(&around.base, &network->base, sizeof around.base) == 0;
}

struct address_text network_text(const struct network *network)
{
    struct address_text text = address_key(&network->base, 128);
    if (network->bits == 128)
        return text;
    bool is_ipv4 = network->bits >= IPV4_MAPPED_BITS && address_is_ipv4(&network->base);
    text.text[text.size++] = '/';
    char *end =
        write_decimal(text.text + text.size, network->bits - (is_ipv4 ? IPV4_MAPPED_BITS : 0));
    *end = '\0';
    text.size = (size_t)(end - text.text);
    return text;
}
