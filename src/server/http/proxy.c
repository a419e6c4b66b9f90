/* A proxy's check: the request stands for one of the proxy's own, and the status is the verdict. */
#include "server/http/session.h"

static void write_answer(void *context, penstock_transaction *transaction)
{
    struct http_session *session = context;
    http_write_answer(connection_output(session->connection), http_session_framing(session),
                      transaction_answer_for_proxy(transaction));
    http_session_answered(session);
}

static void handle(struct http_session *session, penstock_request *request,
                   __attribute__((unused)) struct text body)
{
    penstock_rules *rules = session->connection->worker->server->rules;
    struct task *task = task_new(session->connection, write_answer, session);
    request->forwarding = PENSTOCK_FORWARDING_REQUEST;
    request->reporting = PENSTOCK_REPORTS_NOTHING;
    proxies_note_request(rules, PROXY_OVER_HTTP);
    if (task)
        task_run(task, penstock_rules_start(rules, request, task_wake, task));
    else
        write_answer(session, NULL);
}

static void open_session(void *session, struct connection *connection)
{
    http_session_open(session, connection, handle, false);
}

const struct protocol http_proxy_protocol = {
    .session_size = sizeof(struct http_session),
    .alpn = "http/1.1",
    .plain_text_refusal = HTTP_PLAIN_TEXT_REFUSAL,
    .open = open_session,
    .receive = http_session_receive,
    .time_out = http_session_time_out,
    .close = http_session_close,
};
