/* The server's log, on standard error. A thread of its own does the writing, so a reader that
 * stalls holds up no request: past a megabyte of backlog, lines are dropped and counted. */
#ifndef PENSTOCK_SERVER_LOG_H
#define PENSTOCK_SERVER_LOG_H

#include <stdbool.h>

bool log_start(void);

/* Writes the time and the line, which must be printable. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

/* Writes what is left, or gives up after a second. */
void log_stop(void);

#endif
