/* The routes that read the store's topics, and so are answered by a job. */
#ifndef PENSTOCK_SERVER_HTTP_API_JOBS_H
#define PENSTOCK_SERVER_HTTP_API_JOBS_H

#include "server/http/session.h"

/* `arguments` is the query of a GET, or the body of a POST. */
void api_run_command(struct http_session *session, enum oncall_command command,
                     struct text arguments);

void api_run_metrics(struct http_session *session);

/* Whether a body for /v1/ban names a client as /v1/unban does, in place of having checks. */
bool api_names_one_client(struct text body);

#endif
