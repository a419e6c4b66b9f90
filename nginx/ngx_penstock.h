/*
 * The nginx module, a front end on libpenstock-rules.
 *
 * The master loads the rules and opens their stores, and its workers inherit both.
 *
 *     ngx_penstock_module.c    the directives, and the hooks into nginx
 *     ngx_penstock_instances.c   the rules that the directives name
 *     ngx_penstock_stores.c    the stores of those rules
 *     ngx_penstock_request.c   describing a request, and its response, to the engine
 *     ngx_penstock_handler.c   a request's way through the rules of its locations
 *     ngx_penstock_return.c    the same for a request that `return` answers
 *     ngx_penstock_body.c      passing a request's body to the rules, and editing a model's call
 *     ngx_penstock_usage.c     passing the model's response to them
 *     ngx_penstock_auto.c      automatic caps
 *     ngx_penstock_variables.c the variables for the customer, the plan and what is left
 *     ngx_penstock_response.c  delivering an answer, and the variables that report it
 *     ngx_penstock_worker.c    a worker's timer, and waking it from other threads
 *     ngx_penstock_watch.c     a worker's threads, which reload customers and keys files
 *     ngx_penstock_metrics.c   the metrics of all the workers
 */
#ifndef NGX_PENSTOCK_H
#define NGX_PENSTOCK_H

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#include <penstock-rules.h>

#pragma GCC visibility push(hidden)

extern ngx_module_t ngx_http_penstock_module, ngx_penstock_stores_module;

static inline penstock_text ngx_penstock_text(ngx_str_t string)
{
    return (penstock_text){(const char *)string.data, string.len};
}

static inline ngx_str_t ngx_penstock_string(penstock_text text)
{
    return (ngx_str_t){text.size, (u_char *)text.bytes};
}

/* ---- Configuration -------------------------------------------------------------------------- */

/* A limit's canonical text. */
struct limit_text {
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
};

/* An nginx variable that a rules file reads as var:NAME. */
struct instance_variable {
    ngx_str_t name;
    ngx_uint_t index;
};

/* Where a directive was written. */
struct position {
    ngx_str_t file;
    ngx_uint_t line;
};

/* A rules file, or the limits of one block's penstock_limit directives. Blocks that name the same
 * file or the same limits have one instance. */
struct instance {
    const char *path;      /* NULL for limits */
    const char *real_path; /* tells one file from another, however their paths are written */
    ngx_array_t limits;    /* of struct limit_text */
    const char *auto_text, *rule_name; /* in place of either, for one automatic cap */
    struct position position;

    penstock_rules *rules;
    ngx_array_t variables; /* of struct instance_variable */
    bool names_proxies;    /* so the rules find the client, and not nginx's realip module */
    bool reads_bodies;
    ngx_uint_t peer_index;   /* if so, of the variable that has the connection's own peer */
    struct watcher *watcher; /* NULL except in a worker, with `watch: true` */
    struct instance *next;
};

struct main_conf {
    struct instance *instances;
    ngx_pool_t *pool;
    penstock_store *memory;   /* the one table behind every "memory:"; NULL if nothing uses it */
    ngx_array_t loaded_rules; /* of penstock_rules *; without those that a worker adds */
    penstock_shared_metrics *metrics; /* NULL without penstock_metrics */
};

/* A block's use of an instance. */
struct directive {
    struct instance *instance; /* for limits, NULL until the whole block has been read */
    ngx_array_t limits;        /* of struct limit_text */
    struct position position;
    bool is_after_access;
};

/* It is inherited apart from the other directives, so that neither kind switches the other off. */
struct auto_directive {
    const char *text; /* NULL if there is none */
    struct position position;
    struct instance *instance;
    bool is_of_location;
};

struct location_conf {
    ngx_array_t *directives; /* of struct directive; NULL if the block inherits them */
    struct auto_directive automatic;
    bool is_off, is_inherited, serves_metrics;
    bool answers_itself; /* as a worker has found */
};

char *ngx_penstock_read_metrics(ngx_conf_t *cf, ngx_command_t *command, void *block);

/* These find the instance, or add one that is not loaded yet. They return NULL without memory. */
struct instance *ngx_penstock_file_instance(struct main_conf *conf, const char *path,
                                            struct position position);
struct instance *ngx_penstock_limits_instance(struct main_conf *conf, const ngx_array_t *limits,
                                              struct position position);

/* This one always adds. */
struct instance *ngx_penstock_auto_instance(struct main_conf *conf,
                                            const struct auto_directive *directive,
                                            const char *rule_name);

ngx_int_t ngx_penstock_merge_auto(ngx_conf_t *cf, const struct auto_directive *parent,
                                  struct auto_directive *own);

bool ngx_penstock_has_limit(const ngx_array_t *limits, const struct limit_text *limit);

/* Loads every instance, once nginx knows all its variables. `in_force` is NULL except in a reload.
 */
ngx_int_t ngx_penstock_load_instances(ngx_conf_t *cf, struct main_conf *conf,
                                      const struct main_conf *in_force);

/* In a worker: the open instance for some of the limits of another. NULL on failure. */
struct instance *ngx_penstock_open_limits(const ngx_array_t *limits);

/* Frees the rules and the stores of a struct main_conf. */
void ngx_penstock_close_instances(void *data);

/* Logs why a directive keeps nginx from starting, and returns NGX_ERROR. */
ngx_int_t ngx_penstock_fail(ngx_log_t *log, struct position position, const char *message);

/* Where the engine's lines go. It is NULL, for the main error log, except during a call. */
extern ngx_log_t *ngx_penstock_log;

/* Opens every instance's store. `old_memory` is the table of the configuration in force, or NULL.
 */
ngx_int_t ngx_penstock_open_stores(ngx_cycle_t *cycle, struct main_conf *conf,
                                   penstock_store *old_memory);

/* ---- Workers -------------------------------------------------------------------------------- */

ngx_int_t ngx_penstock_start_worker(ngx_cycle_t *cycle);

/* An event that belongs to no connection, and does not keep the worker from ending. */
ngx_event_t ngx_penstock_own_event(ngx_cycle_t *cycle, ngx_event_handler_pt handler);

/* These do nothing unless the instance says `watch: true`. */
ngx_int_t ngx_penstock_start_watching(ngx_cycle_t *cycle, struct instance *instance);
void ngx_penstock_stop_watching(struct instance *instance);

/* On a watching thread, this hands a line to the worker's loop. Elsewhere it returns false. */
bool ngx_penstock_defer_log(ngx_uint_t level, const char *text);

/* The master opens the stores before nginx has opened its error log, so it defers lines too. */
void ngx_penstock_hold_log(bool holds);
void ngx_penstock_write_deferred_lines(ngx_log_t *log);

/* An event that a timer sets off, or any thread through ngx_penstock_wake. */
struct wakeup {
    ngx_event_t event;
    ngx_queue_t link;
    bool is_queued; /* under the mutex of the worker's queue */
};

/* The penstock_wake whose context is a struct wakeup. */
void ngx_penstock_wake(void *context);

/* Keeps the event from running. Nothing may be waking it any more. */
void ngx_penstock_cancel_wakeup(struct wakeup *wakeup);

/* ---- Requests ------------------------------------------------------------------------------- */

/* The values of $penstock_verdict. If several instances decide a request, the greatest is shown. */
enum verdict {
    VERDICT_ALLOW,
    VERDICT_SHADOW,
    VERDICT_HELD,
    VERDICT_DEGRADED,
    VERDICT_DENY,
};

/* One instance's decision on a request. */
struct decision {
    const struct instance *instance;
    penstock_transaction *transaction;
    bool is_prepared; /* as a call to a model */
    struct decision *earlier, *later;
};

/* What nginx's rewrite handler has answered, while the rules decide. */
struct saved_response {
    ngx_int_t result;
    bool has_header; /* if not, nginx makes the response for the status in `result` */
    ngx_buf_t *body;
};

/* It lasts as long as the request, through internal redirects. */
struct request_state {
    ngx_http_request_t *request;
    struct decision *earliest, *latest;
    struct decision *pending; /* the one that has no answer yet, or NULL */
    bool is_refused, is_shed;
    ngx_http_event_handler_pt after_body; /* what goes on once it is read; NULL for the phases */

    struct decision *reading;           /* the one for which the body is being read, or NULL */
    const penstock_answer *replacement; /* a refusal to send in place of nginx's page, or NULL */
    bool is_measured, may_shorten;      /* its response */
    ngx_chain_t *free_buffers, *busy_buffers;

    const struct instance *auto_instance; /* of an earlier location, which has its own */
    bool has_slots, awaits_body;

    enum verdict verdict;
    const char *rule;
    uint64_t retry_after_s;

    struct saved_response saved_response;
    struct wakeup wakeup;
    struct decision first;
};

/* NULL if no instance has been applied to the request. */
struct request_state *ngx_penstock_find_state(ngx_http_request_t *r);

ngx_int_t ngx_penstock_before_return(ngx_http_request_t *r, struct saved_response response,
                                     ngx_http_event_handler_pt resume);
ngx_int_t ngx_penstock_before_access(ngx_http_request_t *r);
ngx_int_t ngx_penstock_after_access(ngx_http_request_t *r);
ngx_int_t ngx_penstock_before_content(ngx_http_request_t *r);
ngx_int_t ngx_penstock_at_end(ngx_http_request_t *r);

/* Puts a handler of ours in the place of nginx's rewrite handler. */
void ngx_penstock_wrap_rewrite(ngx_http_phase_t *phases);

/* Describes the request to the instance's rules, and starts their transaction. */
penstock_transaction *ngx_penstock_start(ngx_http_request_t *r, const struct instance *instance,
                                         struct wakeup *wakeup);

/* The same once a decision has been given the whole body. */
void ngx_penstock_end_body(ngx_http_request_t *r, const struct decision *decision);

/* For a decision that asks for the body. Returns NGX_OK if it has all of that already, and else
 * what a phase handler does. The phases run again once the body is there. */
ngx_int_t ngx_penstock_read_body(struct request_state *state, struct decision *decision);

/* For an answer with PENSTOCK_ANSWER_MEASURED. Returns false on failure. */
bool ngx_penstock_prepare_call(struct request_state *state, const penstock_answer *answer);

/* For a response whose header is being sent. */
void ngx_penstock_prepare_response(struct request_state *state);

/* Describes the response that was sent to the rules of a decision. */
void ngx_penstock_settle(ngx_http_request_t *r, const struct decision *decision);

/* Acts on a decision's answer. Returns what a phase handler does: NGX_DECLINED goes on. */
ngx_int_t ngx_penstock_deliver(struct request_state *state, const penstock_answer *answer);

/* The part of that which sends nothing. */
void ngx_penstock_note_answer(struct request_state *state, const penstock_answer *answer);

bool ngx_penstock_has_error_page(ngx_http_request_t *r, ngx_int_t status);

/* For a request that has just got its slots; whose body has all come; and whose response's header
 * is being sent. */
void ngx_penstock_await_body(struct request_state *state);
void ngx_penstock_end_upload(struct request_state *state);
void ngx_penstock_report_status(const struct request_state *state);

void ngx_penstock_add_request_filter(void);
void ngx_penstock_add_response_filter(void);
void ngx_penstock_add_header_filter(void);
ngx_int_t ngx_penstock_add_variables(ngx_conf_t *cf);
ngx_int_t ngx_penstock_add_decision_variables(ngx_conf_t *cf);

#pragma GCC visibility pop

#endif
