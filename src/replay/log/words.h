/* A line of unknown format as a row of words, to tell the user what is in it. */
#ifndef PENSTOCK_REPLAY_LOG_WORDS_H
#define PENSTOCK_REPLAY_LOG_WORDS_H

#include "replay/log/parser.h"

/* Adds the options that come nearest to reading the line, or nothing if it has neither an address
 * nor a time. They are safe to paste into a shell. */
void suggest_options(struct buffer *out, const struct log_options *options, struct text line);

bool address_is_private(const struct address *address);

/* Looks for a public address, and adds which field holds it. */
bool find_public_address(struct buffer *out, struct text line);

#endif
