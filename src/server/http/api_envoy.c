#include "server/http/api.h"

#include "server/envoy/call.h"
#include "json/fields.h"

static void write_answer(struct envoy_call *call)
{
    struct http_session *session = (void *)((char *)call - offsetof(struct api_session, call));
    struct buffer *out = connection_output(session->connection);
    struct buffer *body = &session->connection->worker->scratch;
    if (call->code != GRPC_OK) {
        http_session_refuse(session, call->code == GRPC_UNAVAILABLE ? 503 : 400, call->problem);
        return;
    }
    buffer_clear(body);
    buffer_add_json(body, envoy_response_json(&call->response));
    http_begin(out, call->response.overall_code == ENVOY(CODE__OK) ? 200 : 429);
    http_end(out, http_session_framing(session), TEXT("application/json"),
             body->failed ? TEXT("{}") : buffer_text(body));
    http_session_answered(session);
}

void api_call_envoy(struct api_session *session, struct text body)
{
    penstock_error error;
    envoy_call_free(&session->call, true);
    session->call.on_done = write_answer;
    if (envoy_read_json(&session->call, body, &error))
        envoy_call_start(&session->call, session->http.connection);
    else
        http_session_refuse(&session->http, error.status == PENSTOCK_INVALID ? 400 : 503,
                            error.message);
}
