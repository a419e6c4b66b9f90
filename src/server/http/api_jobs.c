#include "server/http/api.h"

#include <stdlib.h>

#include "server/worker.h"
#include "json/fields.h"

struct api_job {
    struct job base;
    const struct server *server;
    enum oncall_command command;
    json_t *request; /* NULL for the metrics */
    struct buffer body;
    penstock_error error;
};

static void run(struct job *base)
{
    struct api_job *job = (struct api_job *)base;
    if (!job->request) {
        metrics_write(&job->body, job->server);
        return;
    }
    json_t *answer = oncall_run(job->server->oncall, job->command, job->request, &job->error);
    if (answer) {
        job->error.status = PENSTOCK_OK;
        buffer_add_json(&job->body, answer);
        buffer_add_byte(&job->body, '\n');
    }
}

static void free_job(struct job *base)
{
    struct api_job *job = (struct api_job *)base;
    json_decref(job->request);
    buffer_free(&job->body);
    free(job);
}

static void refuse(struct http_session *session, const penstock_error *error)
{
    http_session_refuse(session, error->status == PENSTOCK_INVALID ? 400 : 503, error->message);
}

static void write_answer(void *context, __attribute__((unused)) penstock_transaction *none)
{
    struct http_session *session = context;
    const struct api_job *job = (struct api_job *)session->job;
    if (job->error.status != PENSTOCK_OK)
        refuse(session, &job->error);
    else
        http_session_answer(session,
                            job->request ? TEXT("application/json")
                                         : TEXT("text/plain; version=0.0.4; charset=utf-8"),
                            &job->body);
}

static void start(struct http_session *session, enum oncall_command command, json_t *request)
{
    struct api_job *job = calloc(1, sizeof *job);
    struct task *task = job ? task_new(session->connection, write_answer, session) : NULL;
    if (!task) {
        free(job);
        json_decref(request);
        http_session_refuse(session, 503, "out of memory");
        return;
    }
    *job = (struct api_job){{.run = run, .free = free_job},
                            session->connection->worker->server,
                            command,
                            .request = request};
    session->job = &job->base;
    task_run_job(task, &job->base);
}

/* An object of strings. Bytes that are not printable could not be in any name that we know. */
static json_t *parse_query(struct text query, penstock_error *error)
{
    json_t *object = json_object();
    struct buffer name = {0}, value = {0};
    while (object && query.size) {
        struct text pair = text_cut(&query, '&');
        buffer_clear(&name);
        buffer_clear(&value);
        buffer_add_printable(&name, text_cut(&pair, '='));
        percent_decoded(&value, pair, true);
        if (name.failed || value.failed ||
            json_object_set_new(object, buffer_string(&name),
                                printable_or_null(buffer_text(&value))) != 0) {
            json_decref(object);
            object = NULL;
        }
    }
    buffer_free(&name);
    buffer_free(&value);
    pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    return object;
}

void api_run_command(struct http_session *session, enum oncall_command command,
                     struct text arguments)
{
    penstock_error error;
    json_t *request = (oncall_only_lists(command) ? parse_query : parse_body)(arguments, &error);
    if (request)
        start(session, command, request);
    else
        refuse(session, &error);
}

void api_run_metrics(struct http_session *session)
{
    start(session, ONCALL_TOP, NULL);
}

bool api_names_one_client(struct text body)
{
    json_t *json = parse_body(body, NULL);
    bool names_one =
        !member(json, "checks") && (member(json, "ip") || member(json, "key") ||
                                    member(json, "fingerprint") || member(json, "rule"));
    json_decref(json);
    return names_one;
}
