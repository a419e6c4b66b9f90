#include "base/base64.h"

#include <limits.h>
#include <openssl/evp.h>

void base64_encoded(struct buffer *out, struct text bytes)
{
    char *end = bytes.size < INT_MAX / 2 ? buffer_reserve(out, bytes.size / 3 * 4 + 4) : NULL;
    if (end)
        out->size +=
            (size_t)EVP_EncodeBlock((void *)end, (const void *)bytes.bytes, (int)bytes.size);
}

/* OpenSSL needs whole groups of four, and gives three bytes for each, padding or not. */
void base64_decoded(struct buffer *out, struct text text)
{
    while (text.size && text.bytes[text.size - 1] == '=')
        text.size--;
    size_t padded_size = (text.size + 3) / 4 * 4;
    char *end = text.size < INT_MAX / 2 ? buffer_reserve(out, 2 * padded_size) : NULL;
    if (!end)
        return;
    char *padded = end + padded_size;
    memset(write_text(padded, text), '=', padded_size - text.size);
    if (EVP_DecodeBlock((void *)end, (void *)padded, (int)padded_size) == (int)padded_size / 4 * 3)
        out->size += text.size * 3 / 4;
}
