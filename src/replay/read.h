/* Reading a log file into traffic. Each line's format is detected separately. */
#ifndef PENSTOCK_REPLAY_READ_H
#define PENSTOCK_REPLAY_READ_H

#include "replay/traffic.h"

/* Adds the file's requests, and reports the first few unreadable lines on standard error. */
bool traffic_read(struct traffic *traffic, const char *path, penstock_error *error);

#endif
