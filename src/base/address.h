/* IP addresses and networks. */
#ifndef PENSTOCK_BASE_ADDRESS_H
#define PENSTOCK_BASE_ADDRESS_H

#include <penstock.h>
#include <sys/socket.h>

#include "base/text.h"

/* IPv4 is held as an IPv4-mapped address, and so is NAT64. */
struct address {
    uint8_t bytes[16];
};

struct network {
    struct address base;
    unsigned bits; /* of the 128 */
};

/* How many bits of an address name its network, up to 32 and 128. */
struct prefix_lengths {
    uint8_t ipv4, ipv6;
};

#define DEFAULT_PREFIX_LENGTHS ((struct prefix_lengths){24, 48})

struct address_text {
    char text[PENSTOCK_ADDRESS_KEY_SIZE];
    size_t size;
};

/* Reads an address as proxies and logs write it: perhaps with brackets, a port or a zone. */
bool address_parse(struct text text, struct address *address);

/* False unless it is IPv4 or IPv6. */
bool address_from_socket(const struct sockaddr *socket, struct address *address);

bool address_is_ipv4(const struct address *address);

/* The key that a client counts under. With a prefix of 128, simply the address as text. */
struct address_text address_key(const struct address *address, unsigned ipv6_prefix);

/* Reads "10.0.0.0/8", or an address alone. Bits past the prefix are dropped. */
bool network_parse(struct text text, struct network *network);

struct network network_around(const struct address *address, unsigned bits);
struct network network_of(const struct address *address, struct prefix_lengths lengths);
bool network_contains(const struct network *network, const struct address *address);

/* As network_parse reads it. A network of one address is that address. */
struct address_text network_text(const struct network *network);

#endif
