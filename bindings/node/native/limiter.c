#include "addon.h"

#include <limits.h>
#include <math.h>

void limiter_begin_use(struct limiter *limiter)
{
    limiter->references++;
    limiter->uses++;
}

static void release(struct limiter *limiter)
{
    limiter->references--;
    if (!limiter->references || (limiter->is_closed && !limiter->uses)) {
        penstock_close(limiter->limiter);
        limiter->limiter = NULL;
    }
    if (!limiter->references)
        free(limiter);
}

void limiter_end_use(struct limiter *limiter)
{
    limiter->uses--;
    release(limiter);
}

static void finalize_limiter(UNUSED napi_env env, void *limiter, UNUSED void *hint)
{
    release(limiter);
}

static void finalize_store(UNUSED napi_env env, void *store, UNUSED void *hint)
{
    penstock_store_close(store);
}

/* (url) */
static napi_value open_store(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    penstock_text url = copy_text(env, argument, false);
    penstock_error error;
    penstock_store *store = penstock_store_open_any(url.bytes, NULL, &error);
    free_text(url);
    return store ? new_handle(env, store, finalize_store) : throw_error(env, &error);
}

/* (url) gives whether the store is in memory, and whether it is a file with a relative path. */
static napi_value describe_url(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    penstock_text url = copy_text(env, argument, false);
    char path[PATH_MAX];
    napi_value items[] = {
        new_boolean(env, penstock_store_url_kind(url.bytes) == PENSTOCK_STORE_MEMORY),
        new_boolean(env, penstock_store_url_path(url.bytes, path, sizeof path) && *path != '/')};
    free_text(url);
    return new_array(env, items, 2);
}

/* (limit, store or undefined, name or undefined, on_error) */
static napi_value open_limiter(napi_env env, napi_callback_info call)
{
    napi_value arguments[4];
    get_arguments(env, call, arguments, 4);
    struct limiter *self = calloc(1, sizeof *self);
    if (!self)
        return throw_status(env, PENSTOCK_NO_MEMORY);
    penstock_text limit = copy_text(env, arguments[0], false);
    penstock_text name = copy_text(env, arguments[2], false);
    penstock_options options = {.store = handle_in(env, arguments[1]),
                                .name = name.bytes,
                                .on_error = (penstock_on_error)number_in(env, arguments[3])};
    penstock_error error;
    *self =
        (struct limiter){.references = 1, .limiter = penstock_open(limit.bytes, &options, &error)};
    free_text(limit);
    free_text(name);
    if (self->limiter)
        return new_handle(env, self, finalize_limiter);
    free(self);
    return throw_error(env, &error);
}

/* Reads the arguments, of which the first is a limiter. Throws if that is closed. */
static struct limiter *open_limiter_in(napi_env env, napi_callback_info call, napi_value *arguments,
                                       size_t count)
{
    get_arguments(env, call, arguments, count);
    struct limiter *self = handle_in(env, arguments[0]);
    if (self && !self->is_closed)
        return self;
    throw_status(env, PENSTOCK_STOPPED);
    return NULL;
}

/* (limiter) gives [canonical text, is remote, milliseconds of a lease or 0] */
static napi_value describe(napi_env env, napi_callback_info call)
{
    napi_value argument;
    struct limiter *self = open_limiter_in(env, call, &argument, 1);
    penstock_limit limit;
    char text[PENSTOCK_LIMIT_TEXT_SIZE];
    if (!self || penstock_get_limit(self->limiter, &limit) != PENSTOCK_OK)
        return NULL;
    double lease_ns = limit.algorithm == PENSTOCK_CONCURRENT ? (double)limit.period_ns : 0;
    napi_value items[] = {
        new_string(env, penstock_limit_format(&limit, text)),
        new_boolean(env, penstock_store_is_remote(penstock_get_store(self->limiter))),
        new_number(env, lease_ns / PENSTOCK_MILLISECOND)};
    return new_array(env, items, 3);
}

/* A key of the usual size needs no allocation. */
struct key {
    penstock_text text, copy;
    char bytes[256];
};

static bool key_read(napi_env env, napi_value value, struct key *key)
{
    key->copy = (penstock_text){0};
    key->text.bytes = key->bytes;
    size_t longest_character = 4;
    if (napi_get_value_string_utf8(env, value, key->bytes, sizeof key->bytes, &key->text.size) !=
            napi_ok ||
        key->text.size + longest_character >= sizeof key->bytes)
        key->text = key->copy = copy_text(env, value, false);
    return key->text.bytes || throw_status(env, PENSTOCK_NO_MEMORY);
}

/* (limiter, key) */
static napi_value allow(napi_env env, napi_callback_info call)
{
    napi_value arguments[2];
    struct limiter *self = open_limiter_in(env, call, arguments, 2);
    struct key key;
    if (!self || !key_read(env, arguments[1], &key))
        return NULL;
    bool allowed = penstock_allow(self->limiter, key.text.bytes, key.text.size);
    free_text(key.copy);
    return new_boolean(env, allowed);
}

static double milliseconds_of(int64_t duration_ns)
{
    return duration_ns == PENSTOCK_FOREVER ? INFINITY : (double)duration_ns / PENSTOCK_MILLISECOND;
}

void write_result(struct result *result, const penstock_decision *decision)
{
    *result = (struct result){decision->verdict == PENSTOCK_ALLOW,
                              decision->flags,
                              (double)decision->remaining,
                              milliseconds_of(decision->retry_after_ns),
                              milliseconds_of(decision->reset_ns),
                              milliseconds_of(decision->banned_ns),
                              decision->lease,
                              (uint64_t)decision->time_ns};
}

void set_amount(napi_env env, penstock_check *check, napi_value amount)
{
    napi_get_value_bigint_uint64(env, amount, &check->lease, &(bool){false});
    check->taken_ns = check->ban_ns = (int64_t)check->lease;
}

/* (limiter, operation, key, cost, amount) writes the first result. It is not for Redis. */
static napi_value decide(napi_env env, napi_callback_info call)
{
    napi_value arguments[5];
    struct limiter *self = open_limiter_in(env, call, arguments, 5);
    struct key key;
    if (!self || !key_read(env, arguments[2], &key))
        return NULL;
    penstock_check check = {.limiter = self->limiter,
                            .key = key.text.bytes,
                            .key_size = key.text.size,
                            .cost = (uint64_t)number_in(env, arguments[3])};
    set_amount(env, &check, arguments[4]);
    penstock_decision decision;
    penstock_status status = penstock_decide((penstock_operation)number_in(env, arguments[1]),
                                             &check, 1, PENSTOCK_NOW, &decision, NULL);
    free_text(key.copy);
    write_result(instance_of(env)->results, &decision);
    return status == PENSTOCK_OK ? NULL : throw_status(env, status);
}

/* (limiter, limit) */
static napi_value set_limit(napi_env env, napi_callback_info call)
{
    napi_value arguments[2];
    struct limiter *self = open_limiter_in(env, call, arguments, 2);
    if (!self)
        return NULL;
    penstock_text limit = copy_text(env, arguments[1], false);
    penstock_error error;
    penstock_status status = penstock_set_limit(self->limiter, limit.bytes, &error);
    free_text(limit);
    return status == PENSTOCK_OK ? NULL : throw_error(env, &error);
}

/* (limiter) gives its store's problems. */
static napi_value problems(napi_env env, napi_callback_info call)
{
    napi_value argument, messages[PENSTOCK_PROBLEMS_MAX];
    struct limiter *self = open_limiter_in(env, call, &argument, 1);
    if (!self)
        return NULL;
    penstock_error found[PENSTOCK_PROBLEMS_MAX];
    size_t count = penstock_store_problems(penstock_get_store(self->limiter), found);
    for (size_t i = 0; i < count; i++)
        messages[i] = new_string(env, found[i].message);
    return new_array(env, messages, (uint32_t)count);
}

/* (limiter) */
static napi_value close_limiter(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    struct limiter *self = handle_in(env, argument);
    if (self && !self->is_closed) {
        self->is_closed = true;
        limiter_begin_use(self);
        penstock_stop(self->limiter);
        limiter_end_use(self);
    }
    return NULL;
}

const struct function limiter_functions[] = {
    {"openStore", open_store},
    {"describeUrl", describe_url},
    {"openLimiter", open_limiter},
    {"describe", describe},
    {"allow", allow},
    {"decide", decide},
    {"setLimit", set_limit},
    {"problems", problems},
    {"closeLimiter", close_limiter},
    {0},
};
