/* A progress bar on standard error, if that is a terminal and the work takes a while. */
#ifndef PENSTOCK_REPLAY_PROGRESS_H
#define PENSTOCK_REPLAY_PROGRESS_H

#include <stdint.h>

/* How many lines or requests go between two calls. */
#define PROGRESS_STEP 16384

/* With a `total` of 0 there is only the count. */
void progress_show(const char *doing, uint64_t done, uint64_t total);
void progress_hide(void);

#endif
