/* Base64, by OpenSSL. Both calls add to `out`. */
#ifndef PENSTOCK_BASE_BASE64_H
#define PENSTOCK_BASE_BASE64_H

#include "base/text.h"

void base64_encoded(struct buffer *out, struct text bytes);

/* The padding may be left out. Adds nothing if the text is not Base64. */
void base64_decoded(struct buffer *out, struct text text);

#endif
