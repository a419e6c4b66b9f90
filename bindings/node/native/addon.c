#include "addon.h"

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

/* It runs on any thread, even while the instance's own is ending. */
void wakeup_send(void *wakeup)
{
    const struct wakeup *own = wakeup;
    struct instance *instance = own->instance;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed */
    void *token = (void *)(uintptr_t)own->token;
    pthread_mutex_lock(&instance->listener_mutex);
    if (instance->listener && napi_call_threadsafe_function(instance->listener, token,
                                                            napi_tsfn_nonblocking) == napi_closing)
        instance->listener = NULL;
    pthread_mutex_unlock(&instance->listener_mutex);
}

void wakeup_end(struct wakeup *wakeup)
{
    instance_release(wakeup->instance);
}

static void call_listener(napi_env env, napi_value listener, UNUSED void *instance, void *token)
{
    if (!env) /* The thread is ending. */
        return;
    napi_value argument = new_number(env, (uint32_t)(uintptr_t)token);
    napi_call_function(env, listener, listener, 1, &argument, NULL);
}

static void finalize_listener(UNUSED napi_env env, void *context, UNUSED void *hint)
{
    struct instance *instance = context;
    pthread_mutex_lock(&instance->listener_mutex);
    instance->listener = NULL;
    pthread_mutex_unlock(&instance->listener_mutex);
    instance_release(instance);
}

/* (listener, its async resource). From then on the listener gets the token of each wake-up, on the
 * instance's thread, which it does not keep alive. Call it once, before anything waits. */
static napi_value listen_for_wakeups(napi_env env, napi_callback_info call)
{
    napi_value arguments[2];
    get_arguments(env, call, arguments, 2);
    struct instance *instance = instance_of(env);
    if (napi_create_threadsafe_function(
            env, arguments[0], arguments[1], new_string(env, "penstock"), 0, 1, instance,
            finalize_listener, NULL, call_listener, &instance->listener) != napi_ok)
        return throw_status(env, PENSTOCK_NO_MEMORY);
    instance->references++;
    napi_unref_threadsafe_function(env, instance->listener);
    return NULL;
}

static const struct function wakeup_functions[] = {{"listenForWakeups", listen_for_wakeups}, {0}};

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
    struct instance *instance = malloc(sizeof *instance);
    if (!instance)
        return throw_status(env, PENSTOCK_NO_MEMORY);
    *instance = (struct instance){.references = 1, .listener_mutex = PTHREAD_MUTEX_INITIALIZER};
    napi_set_instance_data(env, instance, finalize_instance, NULL);
    napi_value results;
    napi_ref forever;
    if (napi_create_arraybuffer(env, (1 + PENSTOCK_GROUP_MAX) * sizeof(struct result),
                                (void **)&instance->results, &results) != napi_ok ||
        napi_create_reference(env, results, 1, &forever) != napi_ok)
        return NULL;
    napi_set_named_property(env, exports, "results", results);
    export_functions(env, exports, wakeup_functions);
    export_functions(env, exports, limiter_functions);
    export_functions(env, exports, waiter_functions);
    export_functions(env, exports, rules_functions);
    export_functions(env, exports, transaction_functions);
    export_functions(env, exports, check_functions);
    return exports;
}
