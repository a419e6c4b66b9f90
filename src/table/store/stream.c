/*
 * Calls on a table's streams. A position counts every byte that was ever appended. The file is a
 * header and then a ring of those bytes, and what is trimmed becomes a hole in it.
 *
 * As in topic.c, a writer changes the header last. Each piece's header has a checksum that covers
 * its position, so a reader can find the next piece after damage.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "table/store/store.h"

enum {
    BLOCK_BYTES = 4096,
    READ_BYTES = 128 << 10,
    RING_BYTES = PENSTOCK_STREAM_MAX_BYTES + BLOCK_BYTES
};

static const char magic[8] = "PENSTRM1";

struct stream_header {
    char magic[8];
    uint64_t table_id; /* so that a new state file starts with empty streams */
    uint64_t generation;
    uint64_t start, end, last_stamp_us;
    uint64_t checksum;
};

/* One call, under the lock. A function that returns false has set errno. */
struct stream {
    struct hash_key hash_key;
    int fd;
    bool is_durable;
    uint64_t now_us;
    struct stream_header header;
};

static uint64_t header_checksum(const struct stream *stream)
{
    return siphash(stream->hash_key, &stream->header, offsetof(struct stream_header, checksum));
}

static uint32_t piece_checksum(const struct stream *stream, penstock_piece piece, uint64_t position)
{
    const uint64_t words[] = {stream->header.generation, position, piece.stamp_us, piece.size};
    return (uint32_t)siphash(stream->hash_key, words, sizeof words);
}

static uint64_t offset_of(uint64_t position)
{
    return BLOCK_BYTES + position % RING_BYTES;
}

static uint64_t size_before_wrap(uint64_t position, uint64_t size)
{
    return min_u64(size, RING_BYTES - position % RING_BYTES);
}

static bool write_at(const struct stream *stream, const void *bytes, uint64_t size, uint64_t offset)
{
    int cause = pk_file_check_size(offset + size);
    errno = cause ? cause : ENOSPC;
    return !size || (!cause && pwrite(stream->fd, bytes, size, (off_t)offset) == (ssize_t)size);
}

static bool sync_if_durable(const struct stream *stream)
{
    return !stream->is_durable || fdatasync(stream->fd) == 0;
}

static bool write_header(struct stream *stream)
{
    stream->header.checksum = header_checksum(stream);
    return write_at(stream, &stream->header, sizeof stream->header, 0) && sync_if_durable(stream);
}

static bool write_ring(const struct stream *stream, const void *bytes, uint64_t size,
                       uint64_t position)
{
    uint64_t front = size_before_wrap(position, size);
    return write_at(stream, bytes, front, offset_of(position)) &&
           write_at(stream, (const char *)bytes + front, size - front, BLOCK_BYTES);
}

static bool append(struct stream *stream, const struct topic_call *call)
{
    struct stream_header *header = &stream->header;
    penstock_piece piece = {max_u64(stream->now_us, header->last_stamp_us + 1),
                            .size = (uint32_t)call->size};
    piece.reserved = piece_checksum(stream, piece, header->end);
    if (!write_ring(stream, &piece, sizeof piece, header->end) ||
        !write_ring(stream, call->bytes, call->size, header->end + sizeof piece) ||
        !sync_if_durable(stream))
        return false;
    header->end += sizeof piece + call->size;
    header->last_stamp_us = piece.stamp_us;
    return write_header(stream);
}

/* Gives the call the sound pieces of one page, up to a stamp, and moves `position` past them. What
 * a file that was cut short has lost reads as zeros. */
static bool read_page(const struct stream *stream, struct topic_call *call, uint64_t *position,
                      uint64_t until_us)
{
    uint64_t size = min_u64(stream->header.end - *position, READ_BYTES), at = 0;
    uint64_t front = size_before_wrap(*position, size);
    bool is_last = size < READ_BYTES;
    free(call->bytes);
    char *page = call->bytes = calloc(1, size + sizeof(penstock_piece));
    call->size = 0;
    if (!page || (front && pread(stream->fd, page, front, (off_t)offset_of(*position)) < 0) ||
        (size > front && pread(stream->fd, page + front, size - front, BLOCK_BYTES) < 0))
        return false;
    for (penstock_piece piece; at < size && (is_last || at + sizeof piece <= size);) {
        memcpy(&piece, page + at, sizeof piece);
        uint64_t whole = sizeof piece + piece.size;
        if (!piece.size || piece.size > PENSTOCK_PIECE_MAX_BYTES ||
            (is_last && at + whole > size) ||
            piece.reserved != piece_checksum(stream, piece, *position + at)) {
            at++;
            continue;
        }
        if (at + whole > size || piece.stamp_us > until_us)
            break;
        memmove(page + call->size, page + at, whole);
        call->size += whole;
        at += whole;
    }
    *position += at;
    return true;
}

static bool read_next(const struct stream *stream, struct topic_call *call)
{
    const struct stream_header *header = &stream->header;
    call->is_from_start =
        call->cursor.generation != header->generation || call->cursor.position > header->end;
    uint64_t position = max_u64(call->is_from_start ? 0 : call->cursor.position, header->start);
    if (!read_page(stream, call, &position, UINT64_MAX))
        return false;
    call->cursor = (struct topic_cursor){header->generation, .position = position};
    if (position == header->end) {
        const penstock_piece last = {.stamp_us = stream->now_us};
        memcpy(call->bytes + call->size, &last, sizeof last);
        call->size += sizeof last;
    }
    return true;
}

/* A file system that has no holes keeps the space until the ring comes round. */
static void punch_hole(const struct stream *stream, uint64_t position, uint64_t size)
{
    if (size)
        fallocate(stream->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)offset_of(position), (off_t)size);
}

static bool trim(struct stream *stream, struct topic_call *call)
{
    uint64_t until_us, from = stream->header.start / BLOCK_BYTES * BLOCK_BYTES;
    memcpy(&until_us, call->bytes, sizeof until_us);
    if (!read_page(stream, call, &stream->header.start, until_us) || !write_header(stream))
        return false;
    uint64_t size = stream->header.start - from, front = size_before_wrap(from, size);
    punch_hole(stream, from, front);
    punch_hole(stream, from + front, size - front);
    return true;
}

static bool is_sound(const struct stream *stream)
{
    const struct stream_header *header = &stream->header;
    return header->checksum == header_checksum(stream) && header->start <= header->end &&
           header->end <= INT64_MAX && header->end - header->start <= PENSTOCK_STREAM_MAX_BYTES;
}

/* A file that is empty, or is another table's, is an empty stream. The first append starts it. */
static bool carry_out(struct stream *stream, struct topic_call *call, uint64_t table_id)
{
    bool is_ours = stream->header.table_id == table_id;
    if (!is_ours) {
        stream->header = (struct stream_header){.table_id = table_id, .generation = 1};
        memcpy(stream->header.magic, magic, sizeof magic);
    }
    switch (call->operation) {
    case PENSTOCK_TOPIC_APPEND:
        stream->header.generation += is_ours ? 0 : stream->now_us;
        return (is_ours || (ftruncate(stream->fd, 0) == 0 && write_header(stream))) &&
               append(stream, call);
    case PENSTOCK_TOPIC_READ:
        return read_next(stream, call);
    case PENSTOCK_TOPIC_COMPACT:
        return !is_ours || trim(stream, call);
    }
    return false;
}

bool pk_stream_call(const struct local_store *store, const struct table *table,
                    const struct topic_file *file, struct topic_call *call, bool is_durable,
                    penstock_error *error)
{
    struct stream stream = {store->base.base.hash_key, file->fd, is_durable && store->path,
                            .now_us = table_now(table) / 1000};
    const struct stream_header *header = &stream.header;
    uint64_t table_id = siphash(stream.hash_key, magic, sizeof magic);
    ssize_t header_size = file->fd < 0 ? 0 : pread(file->fd, &stream.header, sizeof *header, 0);
    bool is_ours = header->table_id == table_id;
    if (header_size > 0 &&
        (memcmp(header->magic, magic, sizeof magic) != 0 || (is_ours && !is_sound(&stream))))
        return pk_topic_file_fail(store, file, PENSTOCK_DAMAGED,
                                  "it is damaged, or not Penstock's; remove it", error);
    if (is_ours && call->operation == PENSTOCK_TOPIC_APPEND &&
        header->end - header->start + sizeof(penstock_piece) + call->size >
            PENSTOCK_STREAM_MAX_BYTES)
        return pk_topic_file_fail(store, file, PENSTOCK_FULL, "it is full", error);
    if (header_size < 0 || !carry_out(&stream, call, table_id))
        return pk_topic_file_fail(store, file, PENSTOCK_UNAVAILABLE, pk_errno_text(errno), error);
    call->appended_bytes = header->end - header->start;
    return true;
}
