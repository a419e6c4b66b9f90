#include "server/spoe/spoe.h"

#include "base/numbers.h"
#include "rules/engine/engine.h"
#include "server/connection.h"

enum {
    FRAME_MIN_BYTES = 256,
    FRAME_MAX_BYTES = 256 << 10,
    PENDING_MAX = 4096, /* past this, further frames wait */
};

enum disconnect_code {
    NORMAL = 0,
    TIMED_OUT = 2,
    FRAME_TOO_BIG = 3,
    INVALID_FRAME = 4,
    UNSUPPORTED_VERSION = 8,
    WRONG_FRAME_SIZE = 9,
    FRAGMENTED = 10,
    NO_MEMORY = 13,
};

struct spoe_session {
    struct connection *connection;
    uint32_t frame_max_bytes; /* 0 before the hello */
    size_t pending;
    spoe_headers headers;
};

static void disconnect(struct spoe_session *session, enum disconnect_code code, const char *message)
{
    struct buffer *out = connection_output(session->connection);
    size_t start = spoe_begin_frame(out, SPOE_AGENT_DISCONNECT, 0, 0);
    spoe_write_text(out, TEXT("status-code"));
    spoe_write_number(out, code);
    spoe_write_text(out, TEXT("message"));
    spoe_write_bytes(out, SPOE_STRING, text_of(message));
    spoe_end_frame(out, start);
    counter_add(&session->connection->worker->counters->bad_requests, code != NORMAL);
    connection_end(session->connection);
}

static bool has_version_2(struct text versions)
{
    while (versions.size)
        if (text_starts_with(text_trim(text_cut(&versions, ',')), TEXT("2.")))
            return true;
    return false;
}

static void write_hello(const struct spoe_session *session)
{
    struct buffer *out = connection_output(session->connection);
    size_t start = spoe_begin_frame(out, SPOE_AGENT_HELLO, 0, 0);
    spoe_write_text(out, TEXT("version"));
    spoe_write_bytes(out, SPOE_STRING, TEXT("2.0"));
    spoe_write_text(out, TEXT("max-frame-size"));
    spoe_write_number(out, session->frame_max_bytes);
    spoe_write_text(out, TEXT("capabilities"));
    spoe_write_bytes(out, SPOE_STRING, TEXT("pipelining"));
    spoe_end_frame(out, start);
}

static void on_hello(struct spoe_session *session, struct spoe_reader *frame)
{
    bool has_version = false;
    while (frame->rest.size) {
        struct text name = spoe_read_text(frame);
        struct spoe_value value = spoe_read_value(frame);
        if (text_equal(name, TEXT("supported-versions")))
            has_version = has_version_2(value.bytes);
        else if (text_equal(name, TEXT("max-frame-size")))
            session->frame_max_bytes = (uint32_t)min_u64(value.number, FRAME_MAX_BYTES);
    }
    if (frame->failed)
        disconnect(session, INVALID_FRAME, "the hello is malformed");
    else if (!has_version)
        disconnect(session, UNSUPPORTED_VERSION, "Penstock speaks version 2.0");
    else if (session->frame_max_bytes < FRAME_MIN_BYTES)
        disconnect(session, WRONG_FRAME_SIZE, "max-frame-size is missing, or under 256");
    else
        write_hello(session);
}

static void write_answer(void *context, penstock_transaction *transaction)
{
    const struct task *task = context;
    struct spoe_session *session = (struct spoe_session *)task->connection->session;
    struct buffer *out = connection_output(session->connection), *ticket = &task->worker->scratch;
    buffer_clear(ticket);
    if (transaction && transaction->ruleset->need_ends)
        ticket_write(ticket, &transaction->evaluation);
    size_t start = spoe_begin_frame(out, SPOE_ACK, task->request_id[0], task->request_id[1]);
    spoe_write_answer(out, start + session->frame_max_bytes,
                      transaction_answer_for_proxy(transaction),
                      ticket->failed ? TEXT("") : buffer_text(ticket));
    spoe_end_frame(out, start);
    session->pending--;
}

static void settle(penstock_rules *rules, const struct spoe_message *message)
{
    const penstock_request *given = &message->request;
    penstock_response response = {message->status, given->headers, given->header_count,
                                  .find_variable = given->find_variable, .context = given->context};
    penstock_transaction *transaction = transaction_begin(rules, NULL, NULL);
    if (transaction)
        ticket_read(message->ticket, transaction->ruleset, &transaction->evaluation);
    penstock_transaction_finish(transaction, &response);
}

static void on_notify(struct spoe_session *session, struct spoe_reader *frame, uint64_t stream_id,
                      uint64_t frame_id)
{
    penstock_rules *rules = session->connection->worker->server->rules;
    struct buffer *out = connection_output(session->connection);
    struct spoe_message message;
    if (!spoe_message_read(&message, frame, &session->headers)) {
        disconnect(session, INVALID_FRAME, "the message is malformed");
        return;
    }
    if (message.is_response) {
        settle(rules, &message);
        spoe_end_frame(out, spoe_begin_frame(out, SPOE_ACK, stream_id, frame_id));
        return;
    }
    struct task *task =
        session->headers.failed ? NULL : task_new(session->connection, write_answer, NULL);
    if (!task) {
        disconnect(session, NO_MEMORY, "out of memory");
        return;
    }
    task->context = task;
    task->request_id[0] = stream_id;
    task->request_id[1] = frame_id;
    session->pending++;
    proxies_note_request(rules, PROXY_OVER_SPOE);
    task_run(task, transaction_start(rules, &message.request, ENDING_BY_TICKET, task_wake, task));
}

static void on_frame(struct spoe_session *session, struct spoe_reader *frame)
{
    uint32_t type = spoe_read_fixed(frame, 1), flags = spoe_read_fixed(frame, 4);
    uint64_t stream_id = spoe_read_varint(frame), frame_id = spoe_read_varint(frame);
    if (type == SPOE_HAPROXY_DISCONNECT)
        disconnect(session, NORMAL, "goodbye");
    else if (frame->failed || (type == SPOE_HAPROXY_HELLO) != !session->frame_max_bytes)
        disconnect(session, INVALID_FRAME, "a connection starts with one hello");
    else if (!(flags & SPOE_FLAG_FIN))
        disconnect(session, FRAGMENTED, "fragments are not supported");
    else if (type == SPOE_HAPROXY_HELLO)
        on_hello(session, frame);
    else if (type == SPOE_NOTIFY)
        on_notify(session, frame, stream_id, frame_id);
}

static size_t receive(void *context, struct text bytes)
{
    struct spoe_session *session = context;
    struct spoe_reader in = {.rest = bytes};
    uint32_t size = spoe_read_fixed(&in, SPOE_LENGTH_BYTES);
    if (size > (session->frame_max_bytes ? session->frame_max_bytes : FRAME_MAX_BYTES)) {
        disconnect(session, FRAME_TOO_BIG, "the frame is too big, or this is not SPOP");
        return 0;
    }
    if (in.failed || size > in.rest.size || session->pending >= PENDING_MAX)
        return 0;
    in.rest.size = size;
    on_frame(session, &in);
    return SPOE_LENGTH_BYTES + size;
}

static void open_session(void *context, struct connection *connection)
{
    ((struct spoe_session *)context)->connection = connection;
}

static void time_out(void *session)
{
    disconnect(session, TIMED_OUT, "the frame did not arrive in time");
}

static void close_session(void *context)
{
    array_free(&((struct spoe_session *)context)->headers);
}

/* HAProxy keeps using a connection after its health check has failed, so it has to be told. */
static bool drain(void *context)
{
    struct spoe_session *session = context;
    bool is_idle = !session->pending && !session->connection->unhandled.size;
    if (is_idle)
        disconnect(session, NORMAL, "stopping");
    return is_idle;
}

const struct protocol spoe_protocol = {
    .session_size = sizeof(struct spoe_session),
    .has_parallel_requests = true,
    .open = open_session,
    .receive = receive,
    .drain = drain,
    .time_out = time_out,
    .close = close_session,
};
