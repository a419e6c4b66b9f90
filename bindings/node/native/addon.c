#include "addon.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct instance *instance_of(napi_env env)
{
    void *instance = NULL;
    napi_get_instance_data(env, &instance);
    return instance;
}

static void instance_release(struct instance *instance)
{
    if (--instance->references)
        return;
    close(instance->wakeups);
    free(instance);
}

static void finalize_instance(UNUSED napi_env env, void *instance, UNUSED void *hint)
{
    instance_release(instance);
}

struct wakeup wakeup_begin(napi_env env, napi_value token)
{
    struct wakeup wakeup = {instance_of(env), (uint32_t)number_in(env, token)};
    wakeup.instance->references++;
    return wakeup;
}

/* It runs on any thread. A reader that finds the pipe full wakes everything. */
void wakeup_send(void *wakeup)
{
    const struct wakeup *own = wakeup;
    (void)!write(own->instance->wakeups, &own->token, sizeof own->token);
}

void wakeup_end(struct wakeup *wakeup)
{
    instance_release(wakeup->instance);
}

static void export_functions(napi_env env, napi_value exports, const struct function *function)
{
    for (napi_value value; function->name; function++)
        if (napi_create_function(env, function->name, NAPI_AUTO_LENGTH, function->call, NULL,
                                 &value) == napi_ok)
            napi_set_named_property(env, exports, function->name, value);
}

/* Node may load the addon more than once in a thread, but gives each its own `env`. */
NAPI_MODULE_INIT()
{
    int pipe[2];
    struct instance *instance = calloc(1, sizeof *instance);
    if (!instance || pipe2(pipe, O_NONBLOCK | O_CLOEXEC) != 0) {
        napi_throw_error(env, NULL, strerror(errno));
        free(instance);
        return NULL;
    }
    *instance = (struct instance){.references = 1, .wakeups = pipe[1]};
    napi_set_instance_data(env, instance, finalize_instance, NULL);
    napi_value results;
    napi_ref forever;
    if (napi_create_arraybuffer(env, (1 + PENSTOCK_GROUP_MAX) * sizeof(struct result),
                                (void **)&instance->results, &results) != napi_ok ||
        napi_create_reference(env, results, 1, &forever) != napi_ok)
        return NULL;
    napi_set_named_property(env, exports, "results", results);
    napi_set_named_property(env, exports, "wakeups", new_number(env, pipe[0]));
    export_functions(env, exports, limiter_functions);
    export_functions(env, exports, waiter_functions);
    export_functions(env, exports, rules_functions);
    export_functions(env, exports, transaction_functions);
    return exports;
}
