/* The API's bodies. docs/openapi.json describes them. */
#ifndef PENSTOCK_SERVER_HTTP_API_JSON_H
#define PENSTOCK_SERVER_HTTP_API_JSON_H

#include "rules/transaction.h"
#include "server/http/http.h"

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
void api_write_health(struct buffer *body, penstock_rules *rules, bool may_quote_files);

#endif
