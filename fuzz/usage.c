/* A model's response. The first byte says whether an event may be dropped, and the second gives the
 * size of its pieces. Neither its usage nor the bytes that are sent on may depend on that size. */
#include "base/numbers.h"
#include "fuzz.h"
#include "metering/metering.h"

static struct call_usage pass(struct text bytes, size_t piece, bool drops, struct buffer *out)
{
    struct usage_reader *reader = usage_reader_new(drops);
    for (; bytes.size; bytes = text_from(bytes, piece))
        buffer_add(out, usage_reader_pass(
                            reader, (struct text){bytes.bytes, min_u64(piece, bytes.size)}, false));
    struct call_usage usage = usage_so_far(reader, 200, 7);
    buffer_add(out, usage_reader_pass(reader, (struct text){0}, true));
    usage_reader_free(reader);
    return usage;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    struct text bytes = {(const char *)data + 2, size - 2};
    struct buffer whole = {0}, cut = {0};
    struct call_usage one = pass(bytes, size, data[0] & 1, &whole);
    struct call_usage other = pass(bytes, data[1] % 64 + 1, data[0] & 1, &cut);
    require(one.basis == other.basis && !memcmp(&one.tokens, &other.tokens, sizeof one.tokens));
    require(text_equal(buffer_text(&whole), buffer_text(&cut)));
    require(data[0] & 1 || text_equal(buffer_text(&whole), bytes));
    buffer_free(&whole);
    buffer_free(&cut);
    return 0;
}
