/* Events as users get them: as JSON, and posted to a webhook. */
#ifndef PENSTOCK_SERVER_EVENTS_EVENTS_H
#define PENSTOCK_SERVER_EVENTS_EVENTS_H

#include "rules/engine/engine.h"

/* Adds one line of ASCII, without its end. */
void event_write_json(struct buffer *out, const struct logged_event *event);

/* The server's thread that posts events, and adds the alerts that the log lacks. It follows reloads
 * of the rules, and does nothing while they have no use for it. */
struct poster;

typedef __attribute__((format(printf, 1, 2))) void line_logger(const char *format, ...);

struct poster *poster_start(penstock_rules *rules, line_logger *log, penstock_error *error);

/* Gives the posts under way a second to end, and frees it. NULL is ignored. */
void poster_stop(struct poster *poster);

#endif
