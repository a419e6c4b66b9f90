/* A progress bar on standard error, if that is a terminal and the work takes a while. */
#ifndef PENSTOCK_REPLAY_PROGRESS_H
#define PENSTOCK_REPLAY_PROGRESS_H

#include <stdint.h>

/* Call progress_show once in this many lines or requests. */
#define PROGRESS_INTERVAL 16384

/* With a `total` of 0 it shows `done` as megabytes, without a bar. */
void progress_show(const char *label, uint64_t done, uint64_t total);
void progress_hide(void);

#endif
