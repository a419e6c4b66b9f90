/*
 * A request's way through the rules of its locations.
 *
 * nginx calls a handler again after each internal redirect, and we have it do so after each wait.
 * So the handler keeps a list of the instances that have decided the request, and applies the rest.
 */
#include "ngx_penstock.h"

/* ---- The request's state -------------------------------------------------------------------- */

static void finish(void *data)
{
    struct request_state *state = data;
    for (struct decision *decision = state->earliest; decision; decision = decision->later)
        penstock_transaction_finish(decision->transaction, NULL);
    ngx_penstock_cancel_wakeup(&state->wakeup);
}

/* An internal redirect wipes the module's context, but not the cleanups of the request's pool. */
struct request_state *ngx_penstock_find_state(ngx_http_request_t *r)
{
    struct request_state *state = ngx_http_get_module_ctx(r->main, ngx_http_penstock_module);
    for (ngx_pool_cleanup_t *each = r->pool->cleanup; each && !state; each = each->next)
        if (each->handler == finish)
            state = each->data;
    return state;
}

/* nginx's debug log takes an event's data for a connection, so the state is found by its address.
 */
static void resume(ngx_event_t *event)
{
    struct request_state *state = ngx_queue_data(event, struct request_state, wakeup.event);
    ngx_http_request_t *r = state->request;
    ngx_connection_t *connection = r->connection;
    if (!state->pending)
        return;
    ngx_http_set_log_request(connection->log, r);
    r->write_event_handler(r);
    ngx_http_run_posted_requests(connection);
}

static struct request_state *new_state(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, sizeof(struct request_state));
    if (!cleanup)
        return NULL;
    struct request_state *state = cleanup->data;
    *state = (struct request_state){
        .request = r,
        .wakeup.event = {.handler = resume, .data = r->connection, .log = r->connection->log}};
    cleanup->handler = finish;
    ngx_http_set_ctx(r, state, ngx_http_penstock_module);
    return state;
}

static struct request_state *find_or_add_state(ngx_http_request_t *r)
{
    struct request_state *state = ngx_penstock_find_state(r);
    return state ? state : new_state(r);
}

/* ---- Deciding ------------------------------------------------------------------------------- */

/* While a request is held, nginx watches its connection, and ends it if the client leaves. A wait
 * for Redis is short, and a client that has only stopped sending still gets its response. While
 * nginx discards the request's body, as it does after `return`, it reads the connection already. */
static ngx_int_t wait_for_step(struct request_state *state, penstock_transaction *transaction)
{
    ngx_http_request_t *r = state->request;
    ngx_event_t *timer = &state->wakeup.event, *readable = r->connection->read;
    int timeout_ms = penstock_transaction_timeout_ms(transaction);
    r->write_event_handler = ngx_http_core_run_phases;
    ngx_add_timer(timer, (ngx_msec_t)ngx_max(timeout_ms, 1));
    if (!penstock_transaction_is_held(transaction))
        return NGX_AGAIN;
    state->verdict = ngx_max(state->verdict, VERDICT_HELD);
    if (r->discard_body)
        return NGX_AGAIN;
    r->read_event_handler = ngx_http_test_reading;
    if (readable->ready) {
        ngx_post_event(readable, &ngx_posted_events);
    } else if (ngx_handle_read_event(readable, 0) != NGX_OK) {
        return NGX_ERROR;
    }
    return NGX_AGAIN;
}

/* Returns NGX_OK once the decision has an answer. */
static ngx_int_t step_once(struct request_state *state, struct decision *decision)
{
    ngx_http_request_t *r = state->request;
    penstock_transaction *transaction = decision->transaction;
    if (state->wakeup.event.timer_set)
        ngx_del_timer(&state->wakeup.event);
    ngx_penstock_log = r->connection->log;
    penstock_status status = penstock_transaction_step(transaction);
    ngx_penstock_log = NULL;
    if (status != PENSTOCK_PENDING && state->pending && !r->discard_body)
        r->read_event_handler = ngx_http_block_reading;
    state->pending = status == PENSTOCK_PENDING ? decision : NULL;
    return state->pending ? wait_for_step(state, transaction) : NGX_OK;
}

static ngx_int_t step(struct request_state *state, struct decision *decision)
{
    ngx_int_t result;
    while ((result = step_once(state, decision)) == NGX_OK) {
        const penstock_answer *answer = penstock_transaction_answer(decision->transaction);
        if (answer->flags & PENSTOCK_ANSWER_MEASURED && !decision->is_prepared) {
            decision->is_prepared = true;
            if (!ngx_penstock_prepare_call(state, answer))
                return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
        if (answer->status != NGX_HTTP_CONTINUE)
            return ngx_penstock_deliver(state, answer);
        if ((result = ngx_penstock_read_body(state, decision)) != NGX_OK)
            break;
    }
    return result;
}

static ngx_int_t decide(struct request_state *state, const struct instance *instance)
{
    ngx_http_request_t *r = state->request;
    struct decision *decision =
        state->latest ? ngx_palloc(r->pool, sizeof *decision) : &state->first;
    if (!decision)
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    *decision = (struct decision){.instance = instance,
                                  .earlier = state->latest,
                                  .transaction = ngx_penstock_start(r, instance, &state->wakeup)};
    *(state->latest ? &state->latest->later : &state->earliest) = decision;
    state->latest = decision;
    return step(state, decision);
}

/* ---- Counting once -------------------------------------------------------------------------- */

static bool was_applied(const struct request_state *state, const struct instance *instance)
{
    for (const struct decision *each = state->earliest; each; each = each->later)
        if (each->instance == instance)
            return true;
    return false;
}

static bool was_counted_by(const struct request_state *state, const struct limit_text *limit)
{
    for (const struct decision *each = state->earliest; each; each = each->later)
        if (ngx_penstock_has_limit(&each->instance->limits, limit))
            return true;
    return false;
}

/* A request can be redirected to a block that repeats some of the limits that it has passed. */
static ngx_int_t decide_by_new_limits(struct request_state *state, const struct instance *instance)
{
    struct limit_text texts[PENSTOCK_GROUP_MAX];
    ngx_array_t new_limits = {.elts = texts, .size = sizeof *texts};
    const struct limit_text *limits = instance->limits.elts;
    for (ngx_uint_t i = 0; i < instance->limits.nelts; i++)
        if (!was_counted_by(state, &limits[i]))
            texts[new_limits.nelts++] = limits[i];
    if (!new_limits.nelts)
        return NGX_DECLINED;
    if (new_limits.nelts < instance->limits.nelts)
        instance = ngx_penstock_open_limits(&new_limits);
    return instance ? decide(state, instance) : NGX_HTTP_INTERNAL_SERVER_ERROR;
}

static ngx_int_t apply(struct request_state *state, const struct instance *instance)
{
    if (was_applied(state, instance))
        return NGX_DECLINED;
    return state->latest && !instance->path ? decide_by_new_limits(state, instance)
                                            : decide(state, instance);
}

/* Subrequests are nginx's own, and a refused request is only on its way to an error_page. So is one
 * whose body nginx has failed to read. */
static ngx_int_t handle(ngx_http_request_t *r, bool is_after_access,
                        ngx_http_event_handler_pt after_body)
{
    const struct location_conf *block = ngx_http_get_module_loc_conf(r, ngx_http_penstock_module);
    if (!block->directives || block->is_off || r != r->main)
        return NGX_DECLINED;
    struct request_state *state = ngx_penstock_find_state(r);
    if (state && (state->is_refused || state->reading))
        return NGX_DECLINED;

    if (state)
        state->after_body = after_body;
    ngx_int_t result = state && state->pending ? step(state, state->pending) : NGX_DECLINED;
    const struct directive *directives = block->directives->elts;
    for (ngx_uint_t i = 0; result == NGX_DECLINED && i < block->directives->nelts; i++) {
        if (directives[i].is_after_access != is_after_access)
            continue;
        state = state ? state : new_state(r);
        result = state ? apply(state, directives[i].instance) : NGX_HTTP_INTERNAL_SERVER_ERROR;
    }
    return result;
}

ngx_int_t ngx_penstock_before_return(ngx_http_request_t *r, struct saved_response response,
                                     ngx_http_event_handler_pt resume_return)
{
    struct request_state *state = find_or_add_state(r);
    if (!state)
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    state->saved_response = response;
    return handle(r, false, resume_return);
}

ngx_int_t ngx_penstock_before_access(ngx_http_request_t *r)
{
    /* try_files may yet lead on to a location that has no cap of its own. */
    const struct location_conf *block = ngx_http_get_module_loc_conf(r, ngx_http_penstock_module);
    if (block->automatic.is_of_location && r == r->main) {
        struct request_state *state = find_or_add_state(r);
        if (!state)
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        state->auto_instance = block->automatic.instance;
    }
    return handle(r, false, NULL);
}

ngx_int_t ngx_penstock_after_access(ngx_http_request_t *r)
{
    return handle(r, true, NULL);
}

/* Static files have no content handler. */
ngx_int_t ngx_penstock_before_content(ngx_http_request_t *r)
{
    const struct location_conf *block = ngx_http_get_module_loc_conf(r, ngx_http_penstock_module);
    if (!r->content_handler || r != r->main || block->serves_metrics || block->answers_itself ||
        (block->is_off && !block->automatic.instance))
        return NGX_DECLINED;
    struct request_state *state =
        block->automatic.instance ? find_or_add_state(r) : ngx_penstock_find_state(r);
    if (!state || state->is_refused || state->has_slots)
        return state || !block->automatic.instance ? NGX_DECLINED : NGX_HTTP_INTERNAL_SERVER_ERROR;

    ngx_int_t result = state->pending ? step(state, state->pending) : NGX_DECLINED;
    if (result != NGX_DECLINED)
        return result; /* A refusal may have ended the request, and freed its state. */
    for (struct decision *each = state->earliest; each; each = each->later)
        if (penstock_transaction_ask_for_slot(each->transaction) &&
            (result = step(state, each)) != NGX_DECLINED)
            return result;
    const struct instance *instance =
        state->auto_instance ? state->auto_instance : block->automatic.instance;
    if (instance && !was_applied(state, instance))
        result = decide(state, instance);
    if (result == NGX_DECLINED) {
        state->has_slots = true;
        ngx_penstock_await_body(state);
    }
    return result;
}

/* This runs with the access log, since variables can no longer be read when the pool is cleaned up.
 * A request that one instance has refused changes nothing more in those that allowed it. */
ngx_int_t ngx_penstock_at_end(ngx_http_request_t *r)
{
    struct request_state *state =
        r == r->main && r->header_sent ? ngx_penstock_find_state(r) : NULL;
    if (!state || state->is_refused)
        return NGX_OK;
    for (struct decision *decision = state->earliest; decision; decision = decision->later)
        ngx_penstock_settle(r, decision);
    return NGX_OK;
}
