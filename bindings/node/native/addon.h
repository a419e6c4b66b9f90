/*
 * The C libraries for the JavaScript in ../lib, which checks every argument and keeps the handles
 * private. Each thread of Node has its own instance.
 *
 * A handle is freed when it is closed or collected, and nothing uses it any more. At a thread's
 * end Node collects in no particular order, so the users are counted here.
 */
#ifndef PENSTOCK_ADDON_H
#define PENSTOCK_ADDON_H

#include <node_api.h>
#include <penstock-redis.h>
#include <penstock-rules.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define UNUSED __attribute__((unused))

/* A decision as JavaScript reads it, through typed arrays. */
struct result {
    double allowed, flags, remaining, retry_after_ms, reset_after_ms, banned_for_ms;
    uint64_t lease, time_ns;
};

struct instance {
    size_t references;
    pthread_mutex_t listener_mutex;
    napi_threadsafe_function listener; /* of wake-ups; NULL once the thread is ending */
    struct result *results;            /* a group's, and then each check's */
};

/* What a waiter or a transaction is woken through. */
struct wakeup {
    struct instance *instance;
    uint32_t token;
};

struct limiter {
    size_t references, uses;
    penstock_limiter *limiter;
    bool is_closed;
};

/* ---- addon.c ---- */

struct instance *instance_of(napi_env env);
struct wakeup wakeup_begin(napi_env env, napi_value token);
void wakeup_send(void *wakeup);
void wakeup_end(struct wakeup *wakeup);

/* ---- values.c ---- */

/* Those that are not given are undefined. */
void get_arguments(napi_env env, napi_callback_info call, napi_value *arguments, size_t count);
void *handle_in(napi_env env, napi_value value);
double number_in(napi_env env, napi_value value);
napi_value item_of(napi_env env, napi_value array, uint32_t index);
uint32_t length_of(napi_env env, napi_value array);

/* A string in UTF-8 or Latin-1, or a Uint8Array, with a NUL after it. The caller frees the bytes,
 * which are NULL for any other value, and without memory. */
penstock_text copy_text(napi_env env, napi_value value, bool is_latin1);
void free_text(penstock_text text);

/* Copies of texts that last for one call into the engine. */
struct copies {
    napi_env env;
    struct copy *last;
    bool lacks_memory;
};

penstock_text keep_text(struct copies *copies, napi_value value, bool is_latin1);

/* The strings of an array, in UTF-8. */
const penstock_text *keep_texts(struct copies *copies, napi_value array, size_t *count);
void free_copies(struct copies *copies);

/* If this fails, it calls `finalize` itself. */
napi_value new_handle(napi_env env, void *handle, napi_finalize finalize);
napi_value new_number(napi_env env, double number);
napi_value new_boolean(napi_env env, bool value);
napi_value new_string(napi_env env, const char *text);
napi_value new_array(napi_env env, const napi_value *items, uint32_t count);
napi_value new_error(napi_env env, penstock_status status, const char *message);

/* These return NULL. */
napi_value throw_error(napi_env env, const penstock_error *error);
napi_value throw_status(napi_env env, penstock_status status);

/* ---- The functions that JavaScript calls, each list ending in one without a name ---- */

struct function {
    const char *name;
    napi_callback call;
};

extern const struct function limiter_functions[], waiter_functions[], rules_functions[],
    transaction_functions[], check_functions[];

/* ---- limiter.c ---- */

void limiter_begin_use(struct limiter *limiter);
void limiter_end_use(struct limiter *limiter);
void write_result(struct result *result, const penstock_decision *decision);

/* Sets what an operation needs besides: a take's time, a ban's length or a lease, as a BigInt. */
void set_amount(napi_env env, penstock_check *check, napi_value amount);

/* ---- request_decision.c ---- */

/* Gives [cells or null, summary, rules]. NULL stands for a request that no limit has decided. */
napi_value new_request_decision(napi_env env, const penstock_request_decision *decision);

/* ---- rules.c ---- */

struct rules {
    size_t references;
    penstock_rules *rules;
    atomic_bool uses_variables; /* of the app's; the end of a request may then read one */
    pthread_mutex_t log_mutex;  /* A reload logs on another thread. */
    struct log_line *first_line, **end_of_lines;
};

void rules_release(struct rules *rules);

#endif
