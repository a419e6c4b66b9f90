/* The main thread: starting, accepting, watching the store and stopping. */
#include "server/server.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/config/config.h"
#include "server/events/events.h"
#include "server/main_thread.h"
#include "server/throttle.h"

enum {
    ACCEPTS_AT_ONCE = 256,
    ACCEPT_PAUSE_MS = 50,
    TICK_MS = 100,
    HEALTH_MS = 500,
};

static const int signal_numbers[] = {SIGHUP, SIGTERM, SIGINT};

struct main_thread {
    struct server server;
    struct server_overrides overrides;
    struct ruleset_extension extension;
    struct oncall oncall;
    struct bill_cache bills;
    struct reloader reloader;
    struct poster *poster;
    ARRAY_OF(struct listener) listeners;
    struct worker *workers;
    size_t workers_started, next_worker;
    uv_loop_t loop;
    uv_timer_t accept_pause, tick, health;
    uv_signal_t signals[COUNT_OF(signal_numbers)];
};

static void on_acceptable(uv_poll_t *poll, int status, int events);

static void start_accepting(uv_timer_t *accept_pause)
{
    struct main_thread *self = accept_pause->loop->data;
    for (size_t i = 0; i < self->listeners.count; i++)
        uv_poll_start(&self->listeners.items[i].poll, UV_READABLE, on_acceptable);
}

/* Returns 0, or why no more could be accepted. */
static int accept_some(struct main_thread *self, const struct listener *listener, size_t most)
{
    for (struct accepted_socket socket; most--;) {
        if (listener_accept(listener, &socket))
            worker_give(&self->workers[self->next_worker++ % self->workers_started], socket);
        else if (errno != ECONNABORTED && errno != EINTR)
            return errno == EAGAIN ? 0 : errno;
    }
    return 0;
}

static void on_acceptable(uv_poll_t *poll, __attribute__((unused)) int status,
                          __attribute__((unused)) int events)
{
    struct main_thread *self = poll->loop->data;
    int cause = accept_some(self, poll->data, ACCEPTS_AT_ONCE);
    if (!cause)
        return;
    /* Out of descriptors, the socket stays readable; so leave it alone for a moment. */
    uv_poll_stop(poll);
    uv_timer_start(&self->accept_pause, start_accepting, ACCEPT_PAUSE_MS, 0);
    if (rules_may_warn(self->server.rules, TEXT("accept")))
        log_line("warning: cannot accept connections: %s", strerror(cause));
}

static void on_tick(uv_timer_t *tick)
{
    int due_ms = penstock_rules_tick(((struct main_thread *)tick->loop->data)->server.rules);
    uv_timer_start(tick, on_tick, (uint64_t)min_i64(due_ms, TICK_MS), 0);
}

static void log_problems(uv_timer_t *health)
{
    const struct server *server = &((struct main_thread *)health->loop->data)->server;
    penstock_error problem;
    if (!server_tls_is_healthy(server, &problem) &&
        rules_may_warn(server->rules, text_of(problem.message)))
        log_line("warning: %s", problem.message);
    if (server->throttle && !throttle_is_healthy(server->throttle, &problem) &&
        rules_may_warn(server->rules, TEXT("throttle")))
        log_line("warning: %s", problem.message);
}

static void on_signal(uv_signal_t *signal, int number)
{
    struct main_thread *self = signal->loop->data;
    if (number == SIGHUP)
        reloader_request(&self->reloader);
    else
        uv_stop(signal->loop);
}

/* Returns how many files the process may then have open. */
static uint64_t raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    bool raised = setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0;
    return raised ? limit.rlim_max : limit.rlim_cur;
}

static void log_for_rules(__attribute__((unused)) void *context,
                          __attribute__((unused)) penstock_log_level level, const char *line)
{
    log_line("%s", line);
}

static bool open_rules(struct main_thread *self, const struct server_config *config,
                       penstock_error *error)
{
    struct load_options source = config->source;
    self->overrides = config->overrides;
    self->overrides.descriptors = raise_descriptor_limit();
    self->overrides.reads_certificates = true;
    self->server.log = log_line;
    self->extension = server_extension(&self->overrides);
    source.extension = &self->extension;
    source.is_in_host = source.has_page = true;
    self->server.rules = rules_new(
        &source, &(penstock_rules_options){.store = config->store, .log = log_for_rules}, error);
    self->server.oncall = &self->oncall;
    self->server.bills = &self->bills;
    pthread_mutex_init(&self->bills.mutex, NULL);
    return self->server.rules &&
           penstock_rules_open(self->server.rules, NULL, error) == PENSTOCK_OK &&
           oncall_open(&self->oncall, self->server.rules, error);
}

static bool add_listener(struct main_thread *self, const struct listener_config *config,
                         const struct server_settings *settings, penstock_error *error)
{
    struct listener listener;
    if (!listener_init(&listener, config, settings->endpoints[config->endpoint], error))
        return false;
    if (config->is_privileged && !self->server.token && !listener_is_local(&listener))
        return pk_fail(error, PENSTOCK_INVALID,
                       "%s on %s would be open to other machines; set PENSTOCK_API_TOKEN, or "
                       "keep it on loopback",
                       config->endpoint == ENDPOINT_API ? "the API" : "the Redis protocol",
                       listener.name);
    listener.has_tls = settings->tls[config->endpoint].context;
    array_add(&self->listeners, listener);
    return !self->listeners.failed || pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
}

static bool open_listeners(struct main_thread *self, const struct server_config *config,
                           const struct server_settings *settings, penstock_error *error)
{
    for (size_t i = 0; i < config->listener_count; i++)
        if (settings->endpoints[config->listeners[i].endpoint] &&
            !add_listener(self, &config->listeners[i], settings, error))
            return false;
    for (size_t i = 0; i < self->listeners.count; i++)
        if (!listener_open(&self->listeners.items[i], error))
            return false;
    return true;
}

static bool open_throttle(struct server *server, const char *store, size_t worker_count,
                          penstock_error *error)
{
    penstock_error warning = {.status = PENSTOCK_OK};
    struct version_reference reference = rules_acquire(server->rules, NULL);
    server->throttle =
        throttle_open(reference.version->ruleset, store, worker_count, &warning, error);
    rules_release(server->rules, reference, NULL);
    if (warning.status != PENSTOCK_OK)
        log_line("warning: CL.THROTTLE counts in memory: %s", warning.message);
    return server->throttle;
}

static bool start_threads(struct main_thread *self, size_t worker_count, penstock_error *error)
{
    struct server *server = &self->server;
    server->worker_count = worker_count;
    server->counters = cache_lines_new(worker_count * sizeof *server->counters);
    self->workers = calloc(worker_count, sizeof *self->workers);
    if (!server->counters || !self->workers)
        return pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    while (self->workers_started < worker_count &&
           worker_start(&self->workers[self->workers_started], server, self->workers_started))
        self->workers_started++;
    if (self->workers_started < worker_count || !reloader_start(&self->reloader, server->rules))
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot start %zu threads; try fewer",
                       worker_count);
    self->poster = poster_start(server->rules, log_line, error);
    return self->poster;
}

static bool prepare(struct main_thread *self, const struct server_config *config,
                    penstock_error *error)
{
    self->server.token = config->token;
    if (!open_rules(self, config, error))
        return false;
    struct server_settings settings = server_settings_now(&self->server);
    return open_listeners(self, config, &settings, error) &&
           (!settings.endpoints[ENDPOINT_RESP] ||
            open_throttle(&self->server, config->store, settings.threads, error)) &&
           start_threads(self, settings.threads, error);
}

static void log_start_of_service(const struct main_thread *self)
{
    struct buffer endpoints = {0};
    for (size_t i = 0; i < self->listeners.count; i++)
        buffer_printf(&endpoints, " %s=%s", self->listeners.items[i].flag,
                      self->listeners.items[i].name);
    for (size_t i = 0, listed = 0; i < self->listeners.count; i++)
        if (self->listeners.items[i].has_tls)
            buffer_printf(&endpoints, "%s%s",
                          listed++ ? "," : " tls=", self->listeners.items[i].flag);
    struct version_reference reference = rules_acquire(self->server.rules, NULL);
    const struct ruleset *ruleset = reference.version->ruleset;
    log_line("started%s threads=%zu rules=%zu hash=%016" PRIx64, buffer_string(&endpoints),
             self->workers_started, ruleset->rule_count, ruleset->hash);
    rules_release(self->server.rules, reference, NULL);
    buffer_free(&endpoints);
}

static void serve(struct main_thread *self)
{
    struct listener *listeners = self->listeners.items;
    for (size_t i = 0; i < self->listeners.count; i++) {
        uv_poll_init(&self->loop, &listeners[i].poll, listeners[i].fd);
        listeners[i].poll.data = &listeners[i];
    }
    uv_timer_init(&self->loop, &self->accept_pause);
    uv_timer_init(&self->loop, &self->tick);
    uv_timer_start(&self->tick, on_tick, 0, 0);
    uv_timer_init(&self->loop, &self->health);
    uv_timer_start(&self->health, log_problems, HEALTH_MS, HEALTH_MS);
    start_accepting(&self->accept_pause);
    log_start_of_service(self);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    log_line("stopping");
    for (size_t i = 0; i < self->listeners.count; i++) {
        uv_poll_stop(&listeners[i].poll);
        accept_some(self, &listeners[i], SOMAXCONN);
    }
}

static void close_handle(uv_handle_t *handle, __attribute__((unused)) void *unused)
{
    uv_close(handle, NULL);
}

static void finish(struct main_thread *self)
{
    for (size_t i = 0; i < self->listeners.count; i++)
        listener_close(&self->listeners.items[i]);
    for (size_t i = 0; i < self->workers_started; i++)
        worker_stop(&self->workers[i]);
    reloader_stop(&self->reloader);
    poster_stop(self->poster);
    for (size_t i = 0; i < self->workers_started; i++)
        worker_join(&self->workers[i]);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    throttle_close(self->server.throttle);
    oncall_close(&self->oncall);
    bill_cache_free(&self->bills);
    penstock_rules_close(self->server.rules);
    array_free(&self->listeners);
    free(self->server.counters);
    free(self->workers);
    log_stop();
}

bool server_run(const struct server_config *config, penstock_error *error)
{
    struct main_thread self = {0};
    signal(SIGPIPE, SIG_IGN);
    if (uv_loop_init(&self.loop) != 0 || !log_start())
        return pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot start: %s", strerror(errno));
    self.loop.data = &self;
    for (size_t i = 0; i < COUNT_OF(signal_numbers); i++) {
        uv_signal_init(&self.loop, &self.signals[i]);
        uv_signal_start(&self.signals[i], on_signal, signal_numbers[i]);
    }
    bool ready = prepare(&self, config, error);
    if (ready)
        serve(&self);
    finish(&self);
    return ready;
}
