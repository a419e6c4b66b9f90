#include "redis/config.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* CRC-16/XMODEM of the text between the braces, as the cluster specification has it. */
static uint16_t add_to_crc(uint16_t crc, char character)
{
    crc ^= (uint16_t)(character << 8);
    for (int bit = 0; bit < 8; bit++)
        crc = (uint16_t)(crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0));
    return crc;
}

uint16_t pk_hash_slot(uint64_t key_hash)
{
    uint16_t crc = 0;
    for (int shift = 60; shift >= 0; shift -= 4)
        crc = add_to_crc(crc, "0123456789abcdef"[key_hash >> shift & 15]);
    return crc % HASH_SLOTS;
}

/* For each slot, four characters from @ to O that are in it. */
static char slot_tags[HASH_SLOTS][4];

static void find_slot_tags(void)
{
    for (unsigned number = 0; number <= UINT16_MAX; number++) {
        char tag[sizeof *slot_tags];
        uint16_t crc = 0;
        for (size_t i = 0; i < sizeof tag; i++) {
            tag[i] = (char)('@' + (number >> 4 * i & 15));
            crc = add_to_crc(crc, tag[i]);
        }
        memcpy(slot_tags[crc % HASH_SLOTS], tag, sizeof tag);
    }
}

/* This runs for every decision, and snprintf costs far more. */
static char *put_hex(char *at, uint64_t number)
{
    for (int shift = 60; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[number >> shift & 15];
    return at;
}

uint64_t pk_first_hash_in(uint16_t slot)
{
    uint64_t key_hash = 0;
    while (pk_hash_slot(key_hash) != slot)
        key_hash++;
    return key_hash;
}

size_t pk_key_name_record(char name[KEY_NAME_BYTES], const char *prefix, uint64_t key_hash,
                          uint64_t name_hash)
{
    char *end = put_hex(stpcpy(stpcpy(name, prefix), ":" KEY_LAYOUT ":{"), key_hash);
    end = put_hex(stpcpy(end, "}"), name_hash);
    *end = '\0';
    return (size_t)(end - name);
}

size_t pk_key_name_extend(char name[KEY_NAME_BYTES], size_t size, uint64_t period_ns)
{
    if (period_ns < PENSTOCK_MILLISECOND)
        return (size_t)(stpcpy(name + size, ":leases") - name);
    return size + (size_t)snprintf(name + size, KEY_NAME_BYTES - size, ":%" PRIu64,
                                   period_ns / PENSTOCK_MILLISECOND);
}

struct key_name pk_key_name_with(const char *prefix, uint64_t key_hash, uint64_t name_hash,
                                 const char *suffix)
{
    struct key_name name;
    stpcpy(name.text + pk_key_name_record(name.text, prefix, key_hash, name_hash), suffix);
    return name;
}

struct key_name pk_key_name_shared(const char *prefix, const char *word, uint64_t number)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s:" KEY_LAYOUT ":%s:{%016" PRIx64 "}", prefix, word,
             number);
    return name;
}

struct key_name pk_key_name_receipt(const char *prefix, const struct receipt *receipt)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool has_slot = receipt->slot < HASH_SLOTS;
    if (has_slot)
        pthread_once(&once, find_slot_tags);
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s:" KEY_LAYOUT ":call:{%.4s}%016" PRIx64 "-%u", prefix,
             has_slot ? slot_tags[receipt->slot] : "0", receipt->session, receipt->index);
    return name;
}

struct key_name pk_key_name_pattern(const char *prefix, uint64_t name_hash)
{
    struct key_name name;
    char hash[17] = "";
    if (name_hash)
        put_hex(hash, name_hash);
    snprintf(name.text, sizeof name.text, "%s:" KEY_LAYOUT ":{*}%s*", prefix, hash);
    return name;
}

/* ---- The key secret -------------------------------------------------------------------------- */

static struct hash_key hash_key_of(const char *secret)
{
    return (struct hash_key){siphash((struct hash_key){0, 0}, secret, strlen(secret)),
                             siphash((struct hash_key){0, 1}, secret, strlen(secret))};
}

struct hash_key pk_secret_hash_key(void)
{
    const char *secret = secure_getenv("PENSTOCK_KEY_SECRET");
    return hash_key_of(secret ? secret : "");
}

struct fingerprint pk_secret_fingerprint(struct hash_key key)
{
    static const char label[] = "the fingerprint of a key secret";
    struct fingerprint fingerprint;
    snprintf(fingerprint.text, sizeof fingerprint.text, "%016" PRIx64,
             siphash(key, label, strlen(label)));
    return fingerprint;
}

const char *pk_secret_difference(const char *own_fingerprint, const char *other_fingerprint)
{
    struct fingerprint none = pk_secret_fingerprint(hash_key_of(""));
    if (strcmp(own_fingerprint, none.text) == 0)
        return "PENSTOCK_KEY_SECRET is not set here, but a server on this Redis has one";
    if (strcmp(other_fingerprint, none.text) == 0)
        return "PENSTOCK_KEY_SECRET is set here, but a server on this Redis has none";
    return "PENSTOCK_KEY_SECRET differs from that of a server on this Redis";
}
