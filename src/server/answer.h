/* Presenting an evaluation over HTTP. */
#ifndef PENSTOCK_SERVER_ANSWER_H
#define PENSTOCK_SERVER_ANSWER_H

#include "rules/evaluation.h"
#include "server/http.h"

/* Answers a proxy's check. */
void answer_check(struct buffer *out, struct http_manner manner,
                  const struct evaluation *evaluation, const struct server_settings *settings,
                  struct buffer *scratch);

/* Answers a call to the API. With `client`, it is an explanation. */
void answer_call(struct buffer *out, struct http_manner manner, const struct evaluation *evaluation,
                 const struct address *client, struct buffer *scratch);

#endif
