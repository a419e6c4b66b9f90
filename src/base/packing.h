/*
 * The form of what the engine keeps in topics. docs/formats.md describes it.
 *
 * A topic is a run of messages. Each has checksums, so damage costs only the messages that it hits.
 * A message is a run of entries, each with its kind and size, so a reader can pass over kinds and
 * trailing fields that a later release adds.
 */
#ifndef PENSTOCK_BASE_PACKING_H
#define PENSTOCK_BASE_PACKING_H

#include "base/text.h"

/* These two return a mark, to give to the matching end. */
size_t pack_message(struct buffer *out);
size_t pack_entry(struct buffer *out, unsigned kind);
void pack_message_end(struct buffer *out, size_t mark);
void pack_entry_end(struct buffer *out, size_t mark);

void pack_number(struct buffer *out, uint64_t number);
void pack_text(struct buffer *out, struct text text);

/* Past its end, an entry gives zeros and empty texts. */
uint64_t unpack_number(struct text *entry);
struct text unpack_text(struct text *entry);

typedef void entry_reader(void *context, unsigned kind, struct text entry);

/* Reads every entry of every sound message. Returns whether all of `topic` was sound. */
bool messages_read(struct text topic, entry_reader *read, void *context);

#endif
