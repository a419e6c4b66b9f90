/* SipHash-1-3, after Aumasson and Bernstein, "SipHash: a fast short-input PRF" (2012). Clients
 * choose their keys, so the hash must be one in which they cannot make them collide. */
#ifndef PENSTOCK_BASE_SIPHASH_H
#define PENSTOCK_BASE_SIPHASH_H

#include <penstock.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words are read as they lie in memory");

struct hash_key {
    uint64_t k0, k1;
};

struct sip_state {
    uint64_t v0, v1, v2, v3;
};

/* These are macros so that they serve for words, and for vectors of words in siphash.c. */
#define SIP_ROTATE(word, bits) ((word) << (bits) | (word) >> (64 - (bits)))
#define SIP_ROUND(s)                              \
    do {                                          \
        (s).v0 += (s).v1;                         \
        (s).v2 += (s).v3;                         \
        (s).v1 = SIP_ROTATE((s).v1, 13) ^ (s).v0; \
        (s).v3 = SIP_ROTATE((s).v3, 16) ^ (s).v2; \
        (s).v0 = SIP_ROTATE((s).v0, 32) + (s).v3; \
        (s).v2 += (s).v1;                         \
        (s).v1 = SIP_ROTATE((s).v1, 17) ^ (s).v2; \
        (s).v3 = SIP_ROTATE((s).v3, 21) ^ (s).v0; \
        (s).v2 = SIP_ROTATE((s).v2, 32);          \
    } while (0)

static inline struct sip_state sip_start(struct hash_key key)
{
    return (struct sip_state){key.k0 ^ 0x736f6d6570736575, key.k1 ^ 0x646f72616e646f6d,
                              key.k0 ^ 0x6c7967656e657261, key.k1 ^ 0x7465646279746573};
}

__attribute__((always_inline)) static inline void sip_absorb(struct sip_state *s, uint64_t word)
{
    s->v3 ^= word;
    SIP_ROUND(*s);
    s->v0 ^= word;
}

static inline uint64_t load_bytes(const unsigned char *bytes, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

/* The last size % 8 bytes. Overlapping loads spare a branch on the exact length, which the
 * processor cannot predict. */
static inline uint64_t sip_tail(const unsigned char *bytes, size_t size)
{
    if (size >= 8)
        return load_bytes(bytes + size - 8, 8) >> 8 >> (56 - size % 8 * 8);
    if (size >= 4)
        return load_bytes(bytes, 4) | load_bytes(bytes + size - 4, 4) << (size - 4) * 8;
    uint64_t word = 0;
    while (size--)
        word = word << 8 | bytes[size];
    return word;
}

static inline uint64_t sip_last_word(const unsigned char *bytes, size_t size)
{
    return (uint64_t)size << 56 | sip_tail(bytes, size);
}

__attribute__((always_inline)) static inline uint64_t siphash(struct hash_key key, const void *data,
                                                              size_t size)
{
    const unsigned char *bytes = data;
    struct sip_state s = sip_start(key);
    for (size_t at = 0; at + 8 <= size; at += 8)
        sip_absorb(&s, load_bytes(bytes + at, 8));
    sip_absorb(&s, sip_last_word(bytes, size));
    s.v2 ^= 0xff;
    SIP_ROUND(s);
    SIP_ROUND(s);
    SIP_ROUND(s);
    return s.v0 ^ s.v1 ^ s.v2 ^ s.v3;
}

enum {
    SIP_LANES = 4 /* how many keys pk_siphash_many can hash at once */
};

/* The same for each of many keys. One without bytes is hashed as an empty one. */
void pk_siphash_many(struct hash_key key, const penstock_key *keys, size_t count, uint64_t *hashes);

#endif
