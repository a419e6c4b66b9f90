#include "redis/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* CRC-16/XMODEM of the text between the braces, as the cluster specification has it. */
uint16_t pk_hash_slot(uint64_t key_hash)
{
    uint16_t crc = 0;
    for (int shift = 60; shift >= 0; shift -= 4) {
        crc ^= (uint16_t)("0123456789abcdef"[key_hash >> shift & 15] << 8);
        for (int bit = 0; bit < 8; bit++)
            crc = (uint16_t)(crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0));
    }
    return crc % HASH_SLOTS;
}

/* This runs for every decision, and snprintf costs far more. */
static char *put_hex(char *at, uint64_t number)
{
    for (int shift = 60; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[number >> shift & 15];
    return at;
}

size_t pk_key_name_record(char name[KEY_NAME_BYTES], const char *prefix, uint64_t key_hash,
                          uint64_t name_hash)
{
    char *end = put_hex(stpcpy(stpcpy(name, prefix), ":" KEY_LAYOUT ":{"), key_hash);
    return (size_t)(put_hex(stpcpy(end, "}"), name_hash) - name);
}

size_t pk_key_name_extend(char name[KEY_NAME_BYTES], size_t size, uint64_t period_ns)
{
    if (period_ns < PENSTOCK_MILLISECOND)
        return (size_t)(stpcpy(name + size, ":leases") - name);
    return size + (size_t)snprintf(name + size, KEY_NAME_BYTES - size, ":%" PRIu64,
                                   period_ns / PENSTOCK_MILLISECOND);
}

struct key_name pk_key_name_shared(const char *prefix, const char *word, uint64_t number)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s:" KEY_LAYOUT ":%s:{%016" PRIx64 "}", prefix, word,
             number);
    return name;
}

struct key_name pk_key_name_pattern(const char *prefix, uint64_t name_hash)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s:" KEY_LAYOUT ":{*}%016" PRIx64 "*", prefix,
             name_hash);
    return name;
}
