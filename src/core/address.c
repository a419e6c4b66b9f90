#include <penstock.h>

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

/* inet_ntop calls sprintf, which would take a tenth of a server's time for a request. */
static size_t ipv4_key(const void *address, char *key)
{
    uint8_t bytes[4];
    memcpy(bytes, address, sizeof bytes);
    char *end = key;
    for (int i = 0; i < 4; i++) { /* without branches, which real addresses would mispredict */
        unsigned byte = bytes[i], hundreds = byte / 100, tens = byte / 10;
        *end = (char)('0' + hundreds);
        end += hundreds != 0;
        *end = (char)('0' + tens - hundreds * 10);
        end += tens != 0;
        *end++ = (char)('0' + byte - tens * 10);
        *end++ = '.';
    }
    *--end = '\0';
    return (size_t)(end - key);
}

static size_t ipv6_key(struct in6_addr address, unsigned prefix, char *key)
{
    static const uint8_t nat64[12] = {0x00, 0x64, 0xff, 0x9b};
    uint8_t *bytes = address.s6_addr;
    if (IN6_IS_ADDR_V4MAPPED(&address) || memcmp(bytes, nat64, sizeof nat64) == 0)
        return ipv4_key(bytes + 12, key);

    for (unsigned i = prefix / 8; i < 16; i++)
        bytes[i] &= i == prefix / 8 ? (uint8_t)(0xff00 >> prefix % 8) : 0;
    inet_ntop(AF_INET6, bytes, key, PENSTOCK_ADDRESS_KEY_SIZE);
    size_t size = strlen(key);
    if (prefix < 128)
        size += (size_t)snprintf(key + size, PENSTOCK_ADDRESS_KEY_SIZE - size, "/%u", prefix);
    return size;
}

size_t penstock_address_key(const struct sockaddr *address, unsigned ipv6_prefix,
                            char key[PENSTOCK_ADDRESS_KEY_SIZE])
{
    const void *any = address;
    if (!address || !key || ipv6_prefix > 128)
        return 0;
    if (address->sa_family == AF_INET)
        return ipv4_key(&((const struct sockaddr_in *)any)->sin_addr, key);
    if (address->sa_family == AF_INET6)
        return ipv6_key(((const struct sockaddr_in6 *)any)->sin6_addr,
                        ipv6_prefix ? ipv6_prefix : 64, key);
    return 0;
}
