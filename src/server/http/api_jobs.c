#include "server/http/api.h"

#include <stdlib.h>

#include "server/worker.h"
#include "json/fields.h"

struct api_job {
    struct job base;
    const struct server *server;
    enum oncall_command command;
    json_t *request;     /* for a command */
    struct buffer query; /* for the usage */
    struct buffer body;
    struct text content_type;
    penstock_error error;
};

static void run_metrics(struct job *base)
{
    struct api_job *job = (struct api_job *)base;
    job->content_type = TEXT("text/plain; version=0.0.4; charset=utf-8");
    metrics_write(&job->body, job->server);
}

static void run_usage(struct job *base)
{
    struct api_job *job = (struct api_job *)base;
    job->body.failed = job->query.failed;
    bill_answer(job->server->rules, job->server->bills, buffer_text(&job->query), &job->body,
                &job->content_type, &job->error);
}

static void run_command(struct job *base)
{
    struct api_job *job = (struct api_job *)base;
    job->content_type = TEXT("application/json");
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
    buffer_free(&job->query);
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
        http_session_answer(session, job->content_type, &job->body);
}

/* It takes over what `given` holds. */
static void start(struct http_session *session, struct api_job given)
{
    struct api_job *job = malloc(sizeof *job);
    struct task *task = job ? task_new(session->connection, write_answer, session) : NULL;
    if (!task) {
        free(job);
        json_decref(given.request);
        buffer_free(&given.query);
        http_session_refuse(session, 503, "out of memory");
        return;
    }
    *job = given;
    job->base.free = free_job;
    job->server = session->connection->worker->server;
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
        start(session,
              (struct api_job){.base.run = run_command, .command = command, .request = request});
    else
        refuse(session, &error);
}

void api_run_usage(struct http_session *session, struct text query)
{
    struct api_job job = {.base.run = run_usage};
    buffer_add(&job.query, query);
    start(session, job);
}

void api_run_metrics(struct http_session *session)
{
    start(session, (struct api_job){.base.run = run_metrics});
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
