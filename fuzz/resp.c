/* What a client sends over the Redis protocol. It is played whole and in pieces, on a connection
 * that has no socket. */
#include "server/resp/resp.h"
#include "fuzz.h"

static struct worker *open_worker(void)
{
    static struct worker_counters counters;
    static struct server server;
    static struct worker worker = {.server = &server, .counters = &counters};
    if (!server.rules) {
        server.rules = open_rules();
        server.throttle = throttle_open(NULL, "memory:?size=256KiB", 1, NULL, NULL);
        require(server.throttle && uv_loop_init(&worker.loop) == 0);
        TAILQ_INIT(&worker.idle_tasks);
    }
    return &worker;
}

/* The number of whole replies, which must be all that the output has. */
static size_t count_replies(struct text rest)
{
    size_t replies = 0;
    for (int64_t owed = 0; rest.size || owed; owed--) {
        replies += !owed;
        owed += !owed;
        struct text line = text_cut(&rest, '\r');
        int64_t number = 0;
        require(line.size && !text_has(line, '\n') && text_cut_one_of(&rest, "\n"));
        require(strchr("+-_", line.bytes[0]) ||
                (strchr(":$*%", line.bytes[0]) && resp_read_integer(text_from(line, 1), &number)));
        owed += line.bytes[0] == '*' ? number : line.bytes[0] == '%' ? 2 * number : 0;
        if (line.bytes[0] == '$' && number >= 0) {
            require(text_starts_with(text_from(rest, (size_t)number), TEXT("\r\n")));
            rest = text_from(rest, (size_t)number + 2);
        }
    }
    return replies;
}

/* Returns the number of replies. `step` more bytes arrive at a time. */
static size_t play(struct text bytes, size_t step, const char *token)
{
    struct worker *worker = open_worker();
    struct connection connection = {.worker = worker, .phase = CONNECTION_OPEN};
    struct resp_session session = {0};
    worker->server->token = token;
    buffer_clear(&worker->output);
    TAILQ_INIT(&connection.tasks);
    resp_protocol.open(&session, &connection);
    size_t start = 0, end = min_u64(step, bytes.size);
    while (connection.phase == CONNECTION_OPEN && start < bytes.size) {
        size_t handled =
            start < end
                ? resp_protocol.receive(&session, (struct text){bytes.bytes + start, end - start})
                : 0;
        require(handled <= end - start && TAILQ_EMPTY(&connection.tasks));
        if (!handled && end == bytes.size)
            break;
        start += handled;
        end = handled ? end : min_u64(end + step, bytes.size);
    }
    resp_protocol.flush(&session);
    require(!session.waiting_bytes);
    resp_protocol.close(&session);
    return count_replies(buffer_text(&worker->output));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text bytes = {(const char *)data, size};
    const char *token = size % 4 ? NULL : "token";
    require(play(bytes, size, token) == play(bytes, 1 + size % 7, token));
    return 0;
}
