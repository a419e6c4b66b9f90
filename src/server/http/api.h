/* The parts of the API. api.c has its routes. */
#ifndef PENSTOCK_SERVER_HTTP_API_H
#define PENSTOCK_SERVER_HTTP_API_H

#include "rules/engine/engine.h"
#include "server/envoy/call.h"
#include "server/http/http.h"
#include "server/http/session.h"

/* ---- Bodies ---------------------------------------------------------------------------------- */

/* The API's bodies. docs/openapi.json describes them. */

/* These two begin and fill the transaction's evaluation. They return false for a mistake of the
 * caller's; a lack of memory makes an evaluation that fails. */

/* Reads {"checks": [...]}, or for a release or a renewal {"lease": "..."}. */
bool api_read_checks(struct text body, penstock_operation operation,
                     penstock_transaction *transaction, penstock_error *error);

/* Reads the request that /v1/explain is asked about. */
bool api_read_request(struct text body, penstock_transaction *transaction, penstock_error *error);

/* Writes a whole answer. With `client`, it is an explanation. */
void api_write_answer(struct buffer *out, struct http_framing framing,
                      const struct evaluation *evaluation, const struct address *client,
                      struct buffer *scratch);

/* Adds the body of /healthz. */
void api_write_health(struct buffer *body, const struct server *server, bool may_quote_files);

/* ---- Operators' routes ----------------------------------------------------------------------- */

/* The routes that read the store's topics, and so are answered by a job. */

/* `arguments` is the query of a GET, or the body of a POST. */
void api_run_command(struct http_session *session, enum oncall_command command,
                     struct text arguments);

void api_run_usage(struct http_session *session, struct text query);
void api_run_metrics(struct http_session *session);

/* Whether a body for /v1/ban names a client as /v1/unban does, in place of having checks. */
bool api_names_one_client(struct text body);

/* ---- Envoy's route --------------------------------------------------------------------------- */

/* POST /json, which envoyproxy/ratelimit also has. */

struct api_session {
    struct http_session http;
    struct envoy_call call; /* the latest */
};

void api_call_envoy(struct api_session *session, struct text body);

/* ---- The page -------------------------------------------------------------------------------- */

/* The files of the operator's page. They are in server/page, and the build embeds them. */

struct page_file {
    const char *path;
    const unsigned char *content; /* ends with a NUL */
};

/* The build writes this. Its last item has no path. */
extern const struct page_file page_files[];

bool page_has_file(struct text path);

/* Writes a whole answer, for a path that the page has. */
void page_write_file(struct buffer *out, struct http_framing framing, struct text path);

#endif
