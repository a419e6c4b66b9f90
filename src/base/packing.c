#include "base/packing.h"

#include <stddef.h>

#include "base/numbers.h"
#include "base/siphash.h"

struct message_header {
    uint32_t size;
    uint32_t body_checksum;
    uint32_t
        checksum; /* of the other two, so that a search for the next message takes linear time */
};

struct entry_header {
    uint16_t kind, size;
};

static uint32_t checksum_of(const void *bytes, size_t size)
{
    return (uint32_t)siphash((struct hash_key){0}, bytes, size);
}

size_t pack_message(struct buffer *out)
{
    static const struct message_header blank;
    buffer_add(out, (struct text){(const char *)&blank, sizeof blank});
    return out->size;
}

void pack_message_end(struct buffer *out, size_t mark)
{
    if (out->failed)
        return;
    struct message_header header = {.size = (uint32_t)(out->size - mark)};
    header.body_checksum = checksum_of(out->bytes + mark, header.size);
    header.checksum = checksum_of(&header, offsetof(struct message_header, checksum));
    memcpy(out->bytes + mark - sizeof header, &header, sizeof header);
}

size_t pack_entry(struct buffer *out, unsigned kind)
{
    struct entry_header header = {.kind = (uint16_t)kind};
    buffer_add(out, (struct text){(const char *)&header, sizeof header});
    return out->size;
}

void pack_entry_end(struct buffer *out, size_t mark)
{
    uint16_t size = (uint16_t)(out->size - mark);
    if (!out->failed)
        memcpy(out->bytes + mark - sizeof size, &size, sizeof size);
}

void pack_number(struct buffer *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        buffer_add_byte(out, (char)(number | 0x80));
    buffer_add_byte(out, (char)number);
}

void pack_text(struct buffer *out, struct text text)
{
    pack_number(out, text.size);
    buffer_add(out, text);
}

uint64_t unpack_number(struct text *entry)
{
    uint64_t number = 0;
    for (unsigned shift = 0; entry->size && shift < 64; shift += 7) {
        unsigned char byte = (unsigned char)entry->bytes[0];
        *entry = text_from(*entry, 1);
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return number;
}

static struct text take(struct text *rest, uint64_t size)
{
    struct text front = {rest->bytes, min_u64(size, rest->size)};
    *rest = text_from(*rest, front.size);
    return front;
}

struct text unpack_text(struct text *entry)
{
    uint64_t size = unpack_number(entry);
    return take(entry, size);
}

static void read_entries(struct text body, entry_reader *read, void *context)
{
    for (struct entry_header header; body.size >= sizeof header;) {
        memcpy(&header, take(&body, sizeof header).bytes, sizeof header);
        read(context, header.kind, take(&body, header.size));
    }
}

bool messages_read(struct text topic, entry_reader *read, void *context)
{
    bool is_sound = true;
    for (struct message_header header; topic.size >= sizeof header;) {
        memcpy(&header, topic.bytes, sizeof header);
        bool has_header =
            header.checksum == checksum_of(&header, offsetof(struct message_header, checksum));
        take(&topic, has_header ? sizeof header : 1);
        struct text body = take(&topic, has_header ? header.size : 0);
        if (has_header && header.body_checksum == checksum_of(body.bytes, body.size))
            read_entries(body, read, context);
        else
            is_sound = false;
    }
    return is_sound && !topic.size;
}
