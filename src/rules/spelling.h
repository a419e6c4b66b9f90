/* Suggesting the name that a misspelled word was meant to be. */
#ifndef PENSTOCK_RULES_SPELLING_H
#define PENSTOCK_RULES_SPELLING_H

#include "base/text.h"

/* The nearest of `names` that differs from `word` in at most a third of its letters, or NULL.
 * `names` ends with NULL. */
const char *nearest_name(struct text word, const char *const *names);

#endif
