#include "server/spoe/spoe.h"

#include <arpa/inet.h>

enum {
    ONE_BYTE_LIMIT = 240
};

static struct text read_bytes(struct spoe_reader *in, uint64_t size)
{
    in->failed |= size > in->rest.size;
    struct text bytes = {in->rest.bytes, in->failed ? 0 : size};
    in->rest = in->failed ? TEXT("") : text_from(in->rest, size);
    return bytes;
}

uint32_t spoe_read_fixed(struct spoe_reader *in, size_t size)
{
    struct text bytes = read_bytes(in, size);
    uint32_t number = 0;
    for (size_t i = 0; i < bytes.size; i++)
        number = number << 8 | (unsigned char)bytes.bytes[i];
    return number;
}

/* Unlike protobuf's, this varint adds each whole byte, with the bit that says that more follow. */
uint64_t spoe_read_varint(struct spoe_reader *in)
{
    uint64_t number = spoe_read_fixed(in, 1);
    bool has_more = number >= ONE_BYTE_LIMIT;
    for (unsigned shift = 4; has_more && shift < 64; shift += 7) {
        uint64_t byte = spoe_read_fixed(in, 1);
        number += byte << shift;
        has_more = byte >= 128;
    }
    in->failed |= has_more;
    return number;
}

struct text spoe_read_text(struct spoe_reader *in)
{
    uint64_t size = spoe_read_varint(in);
    return read_bytes(in, size);
}

struct spoe_value spoe_read_value(struct spoe_reader *in)
{
    uint32_t first = spoe_read_fixed(in, 1);
    struct spoe_value value = {.type = (enum spoe_type)(first & 15)};
    if (value.type == SPOE_BOOL)
        value.number = first >> 4 & 1;
    else if (value.type >= SPOE_INT32 && value.type <= SPOE_UINT64)
        value.number = spoe_read_varint(in);
    else if (value.type == SPOE_IPV4 || value.type == SPOE_IPV6)
        value.bytes = read_bytes(in, value.type == SPOE_IPV4 ? 4 : 16);
    else if (value.type == SPOE_STRING || value.type == SPOE_BINARY)
        value.bytes = spoe_read_text(in);
    else
        in->failed |= value.type != SPOE_NULL;
    return in->failed ? (struct spoe_value){.type = SPOE_NULL} : value;
}

static void write_varint(struct buffer *out, uint64_t number)
{
    char bytes[10], *at = bytes;
    if (number >= ONE_BYTE_LIMIT) {
        *at++ = (char)(number | ONE_BYTE_LIMIT);
        for (number = (number - ONE_BYTE_LIMIT) >> 4; number >= 128; number = (number - 128) >> 7)
            *at++ = (char)(number | 128);
    }
    *at++ = (char)number;
    buffer_add(out, (struct text){bytes, (size_t)(at - bytes)});
}

size_t spoe_begin_frame(struct buffer *out, enum spoe_frame_type type, uint64_t stream_id,
                        uint64_t frame_id)
{
    size_t start = out->size;
    const char head[] = {[SPOE_LENGTH_BYTES] = (char)type, 0, 0, 0, SPOE_FLAG_FIN};
    buffer_add(out, (struct text){head, sizeof head});
    write_varint(out, stream_id);
    write_varint(out, frame_id);
    return start;
}

void spoe_end_frame(struct buffer *out, size_t start)
{
    uint32_t length = htonl((uint32_t)(out->size - start - SPOE_LENGTH_BYTES));
    if (!out->failed)
        memcpy(out->bytes + start, &length, sizeof length);
}

void spoe_write_text(struct buffer *out, struct text text)
{
    write_varint(out, text.size);
    buffer_add(out, text);
}

void spoe_write_number(struct buffer *out, uint32_t number)
{
    buffer_add_byte(out, SPOE_UINT32);
    write_varint(out, number);
}

void spoe_write_bytes(struct buffer *out, enum spoe_type type, struct text bytes)
{
    buffer_add_byte(out, (char)type);
    spoe_write_text(out, bytes);
}
