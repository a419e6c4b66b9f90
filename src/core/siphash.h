/* SipHash-1-3, after Aumasson and Bernstein, "SipHash: a fast short-input PRF" (2012). Clients
 * choose their keys, so the hash must be one in which they cannot make them collide. */
#ifndef PENSTOCK_CORE_SIPHASH_H
#define PENSTOCK_CORE_SIPHASH_H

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

static inline uint64_t rotate_left(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

__attribute__((always_inline)) static inline void sip_round(struct sip_state *s)
{
    s->v0 += s->v1;
    s->v2 += s->v3;
    s->v1 = rotate_left(s->v1, 13) ^ s->v0;
    s->v3 = rotate_left(s->v3, 16) ^ s->v2;
    s->v0 = rotate_left(s->v0, 32) + s->v3;
    s->v2 += s->v1;
    s->v1 = rotate_left(s->v1, 17) ^ s->v2;
    s->v3 = rotate_left(s->v3, 21) ^ s->v0;
    s->v2 = rotate_left(s->v2, 32);
}

__attribute__((always_inline)) static inline void sip_absorb(struct sip_state *s, uint64_t word)
{
    s->v3 ^= word;
    sip_round(s);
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

__attribute__((always_inline)) static inline uint64_t siphash(struct hash_key key, const void *data,
                                                              size_t size)
{
    const unsigned char *bytes = data;
    struct sip_state s = {key.k0 ^ 0x736f6d6570736575, key.k1 ^ 0x646f72616e646f6d,
                          key.k0 ^ 0x6c7967656e657261, key.k1 ^ 0x7465646279746573};
    for (size_t at = 0; at + 8 <= size; at += 8)
        sip_absorb(&s, load_bytes(bytes + at, 8));
    sip_absorb(&s, (uint64_t)size << 56 | sip_tail(bytes, size));
    s.v2 ^= 0xff;
    sip_round(&s);
    sip_round(&s);
    sip_round(&s);
    return s.v0 ^ s.v1 ^ s.v2 ^ s.v3;
}

#endif
