#include "addon.h"

/* The engine may log on any thread, so the lines wait here until JavaScript takes them. */
struct log_line {
    struct log_line *next;
    penstock_log_level level;
    char text[];
};

static void keep_line(void *rules, penstock_log_level level, const char *text)
{
    struct rules *self = rules;
    size_t size = strlen(text) + 1;
    struct log_line *line = malloc(sizeof *line + size);
    if (!line)
        return;
    *line = (struct log_line){.level = level};
    memcpy(line->text, text, size);
    pthread_mutex_lock(&self->log_mutex);
    *self->end_of_lines = line;
    self->end_of_lines = &line->next;
    pthread_mutex_unlock(&self->log_mutex);
}

static struct log_line *take_lines(struct rules *self)
{
    pthread_mutex_lock(&self->log_mutex);
    struct log_line *first = self->first_line;
    self->first_line = NULL;
    self->end_of_lines = &self->first_line;
    pthread_mutex_unlock(&self->log_mutex);
    return first;
}

static struct log_line *free_line(struct log_line *line)
{
    struct log_line *next = line->next;
    free(line);
    return next;
}

void rules_release(struct rules *rules)
{
    if (--rules->references)
        return;
    penstock_rules_close(rules->rules);
    for (struct log_line *line = take_lines(rules); line;)
        line = free_line(line);
    free(rules);
}

static void finalize(UNUSED napi_env env, void *rules, UNUSED void *hint)
{
    rules_release(rules);
}

/* The package's own variables carry a route's key and cost, which are read only at the start. */
static bool note_variable(void *rules, penstock_text name)
{
    static const char own[] = "penstock-";
    if (name.size < strlen(own) || memcmp(name.bytes, own, strlen(own)) != 0)
        ((struct rules *)rules)->uses_variables = true;
    return true;
}

/* (path or undefined, store or undefined, the app's name if there is no path) gives [rules, whether
 * they count in memory] */
static napi_value load(napi_env env, napi_callback_info call)
{
    napi_value arguments[3];
    get_arguments(env, call, arguments, 3);
    struct rules *self = malloc(sizeof *self);
    if (!self)
        return throw_status(env, PENSTOCK_NO_MEMORY);
    *self = (struct rules){
        .references = 1, .log_mutex = PTHREAD_MUTEX_INITIALIZER, .end_of_lines = &self->first_line};
    penstock_text path = copy_text(env, arguments[0], false);
    penstock_text store = copy_text(env, arguments[1], false);
    penstock_text app = copy_text(env, arguments[2], false);
    penstock_rules_options options = {.store = store.bytes,
                                      .log = keep_line,
                                      .log_context = self,
                                      .declare_variable = note_variable,
                                      .variable_context = self};
    penstock_error error;
    self->rules = app.bytes ? penstock_rules_for_app(app.bytes, &options, &error)
                            : penstock_rules_load(path.bytes, &options, &error);
    free_text(app);
    free_text(path);
    free_text(store);
    if (!self->rules || penstock_rules_open(self->rules, NULL, &error) != PENSTOCK_OK) {
        rules_release(self);
        return throw_error(env, &error);
    }
    const char *url = penstock_rules_store_url(self->rules);
    napi_value is_in_memory =
        new_boolean(env, penstock_store_url_kind(url) == PENSTOCK_STORE_MEMORY);
    return new_array(env, (napi_value[]){new_handle(env, self, finalize), is_in_memory}, 2);
}

/* The arguments are the method, pattern, name and fields, whether the app gives the key, and
 * the ordinal. */
static napi_value add_route_to(napi_env env, penstock_rules *rules, const napi_value *arguments)
{
    struct copies copies = {.env = env};
    penstock_route route = {0};
    penstock_text *texts[] = {&route.method, &route.pattern, &route.name, &route.fields};
    for (size_t i = 0; i < 4; i++)
        *texts[i] = keep_text(&copies, arguments[i], false);
    napi_get_value_bool(env, arguments[4], &route.has_key);
    napi_get_value_uint32(env, arguments[5], &route.ordinal);
    uint64_t number;
    penstock_error error;
    napi_value result = copies.lacks_memory ? throw_status(env, PENSTOCK_NO_MEMORY)
                        : penstock_rules_add_route(rules, &route, &number, &error) != PENSTOCK_OK
                            ? throw_error(env, &error)
                            : new_number(env, (double)number);
    free_copies(&copies);
    return result;
}

/* (rules, the route) gives its number. It blocks while a reload is under way. */
static napi_value add_route(napi_env env, napi_callback_info call)
{
    napi_value arguments[7];
    get_arguments(env, call, arguments, 7);
    struct rules *self = handle_in(env, arguments[0]);
    return add_route_to(env, self ? self->rules : NULL, arguments + 1);
}

/* (the route) throws if an app without a file could not add it. */
static napi_value check_route(napi_env env, napi_callback_info call)
{
    napi_value arguments[6];
    get_arguments(env, call, arguments, 6);
    penstock_rules_options options = {.store = "memory:?size=1MiB"};
    penstock_error error;
    penstock_rules *rules = penstock_rules_for_app("app", &options, &error);
    if (rules && penstock_rules_open(rules, NULL, &error) == PENSTOCK_OK)
        add_route_to(env, rules, arguments);
    else
        throw_error(env, &error);
    penstock_rules_close(rules);
    return NULL;
}

static struct rules *rules_in(napi_env env, napi_callback_info call)
{
    napi_value argument;
    get_arguments(env, call, &argument, 1);
    return handle_in(env, argument);
}

/* (rules) gives the milliseconds until the next tick. */
static napi_value tick(napi_env env, napi_callback_info call)
{
    struct rules *self = rules_in(env, call);
    if (!self)
        return NULL;
    return new_number(env, penstock_rules_tick(self->rules));
}

/* (rules) gives [level, text] for each line since the last call. */
static napi_value take_log(napi_env env, napi_callback_info call)
{
    struct rules *self = rules_in(env, call);
    napi_value lines = new_array(env, NULL, 0);
    uint32_t count = 0;
    for (struct log_line *line = self ? take_lines(self) : NULL; line; line = free_line(line)) {
        napi_value items[] = {new_number(env, line->level), new_string(env, line->text)};
        napi_set_element(env, lines, count++, new_array(env, items, 2));
    }
    return lines;
}

struct metrics {
    napi_env env;
    napi_value text;
};

static void keep_metrics(void *context, penstock_text text)
{
    struct metrics *metrics = context;
    napi_create_string_utf8(metrics->env, text.bytes, text.size, &metrics->text);
}

/* (rules) */
static napi_value get_metrics(napi_env env, napi_callback_info call)
{
    struct rules *self = rules_in(env, call);
    struct metrics metrics = {.env = env};
    penstock_status status =
        penstock_rules_metrics(self ? self->rules : NULL, keep_metrics, &metrics);
    return status == PENSTOCK_OK ? metrics.text : throw_status(env, status);
}

/* (rules). It blocks while Redis is asked. */
static napi_value clear(napi_env env, napi_callback_info call)
{
    struct rules *self = rules_in(env, call);
    penstock_error error;
    penstock_status status = penstock_rules_clear(self ? self->rules : NULL, &error);
    return status == PENSTOCK_OK ? NULL : throw_error(env, &error);
}

struct reload {
    struct rules *rules;
    bool only_if_changed;
    penstock_error error;
    napi_async_work work;
    napi_deferred deferred;
};

static void run_reload(UNUSED napi_env env, void *context)
{
    struct reload *reload = context;
    if (reload->only_if_changed)
        penstock_rules_reload_if_changed(reload->rules->rules, NULL); /* which logs a failure */
    else
        penstock_rules_reload(reload->rules->rules, &reload->error);
}

static void end_reload(napi_env env, UNUSED napi_status status, void *context)
{
    struct reload *reload = context;
    if (reload->error.status == PENSTOCK_OK)
        napi_resolve_deferred(env, reload->deferred, new_boolean(env, true));
    else
        napi_reject_deferred(env, reload->deferred,
                             new_error(env, reload->error.status, reload->error.message));
    napi_delete_async_work(env, reload->work);
    rules_release(reload->rules);
    free(reload);
}

/* (rules, only if changed) gives a promise. The work is done in Node's pool of threads. */
static napi_value start_reload(napi_env env, napi_callback_info call)
{
    napi_value arguments[2], promise;
    get_arguments(env, call, arguments, 2);
    struct rules *self = handle_in(env, arguments[0]);
    struct reload *reload = self ? calloc(1, sizeof *reload) : NULL;
    if (!reload || napi_create_promise(env, &reload->deferred, &promise) != napi_ok ||
        napi_create_async_work(env, NULL, new_string(env, "penstock"), run_reload, end_reload,
                               reload, &reload->work) != napi_ok) {
        free(reload);
        return throw_status(env, PENSTOCK_NO_MEMORY);
    }
    reload->rules = self;
    self->references++;
    napi_get_value_bool(env, arguments[1], &reload->only_if_changed);
    napi_queue_async_work(env, reload->work);
    return promise;
}

const struct function rules_functions[] = {
    {"loadRules", load},         {"tick", tick},           {"takeLog", take_log},
    {"metrics", get_metrics},    {"reload", start_reload}, {"addRoute", add_route},
    {"checkRoute", check_route}, {"clear", clear},         {0}};
