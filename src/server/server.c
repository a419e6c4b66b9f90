/* The main thread: starting, accepting, watching the store and stopping. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/numbers.h"
#include "rules/stores.h"
#include "server/health.h"
#include "server/listener.h"
#include "server/log.h"
#include "server/reload.h"

enum {
    CHECKS,
    API,
    LISTENERS,
    ACCEPTS_AT_ONCE = 256,
    ACCEPT_PAUSE_MS = 50,
    WATCH_MS = 100,
    SPARE_FDS = 32,
    FDS_A_WORKER = 4,
};

static const int signal_numbers[] = {SIGHUP, SIGTERM, SIGINT};

struct main_thread {
    struct server server;
    struct reloader reloader;
    struct listener listeners[LISTENERS];
    struct worker *workers;
    size_t workers_started, next_worker;
    uv_loop_t loop;
    uv_poll_t polls[LISTENERS];
    uv_timer_t pause, watch;
    struct health_log health_log;
    uv_signal_t signals[COUNT_OF(signal_numbers)];
};

static void on_acceptable(uv_poll_t *poll, int status, int events);

static void start_accepting(uv_timer_t *pause)
{
    struct main_thread *self = pause->loop->data;
    for (size_t i = 0; i < LISTENERS; i++)
        uv_poll_start(&self->polls[i], UV_READABLE, on_acceptable);
}

/* Returns 0, or why no more could be accepted. */
static int accept_some(struct main_thread *self, const struct listener *listener, size_t most)
{
    for (struct arrival arrival; most--;) {
        if (listener_accept(listener, &arrival))
            worker_give(&self->workers[self->next_worker++ % self->workers_started], arrival);
        else if (errno != ECONNABORTED && errno != EINTR)
            return errno == EAGAIN ? 0 : errno;
    }
    return 0;
}

static void on_acceptable(uv_poll_t *poll, __attribute__((unused)) int status,
                          __attribute__((unused)) int events)
{
    struct main_thread *self = poll->loop->data;
    int cause = accept_some(self, &self->listeners[poll - self->polls], ACCEPTS_AT_ONCE);
    if (!cause)
        return;
    /* Out of descriptors, the socket stays readable; so leave it alone for a moment. */
    uv_poll_stop(poll);
    uv_timer_start(&self->pause, start_accepting, ACCEPT_PAUSE_MS, 0);
    if (penstock_allow(self->server.log_hints, "accept", 6))
        log_line("warning: cannot accept connections: %s", strerror(cause));
}

static void watch_store(uv_timer_t *watch)
{
    struct main_thread *self = watch->loop->data;
    health_log_changes(&self->health_log, &self->server);
}

static void on_signal(uv_signal_t *signal, int number)
{
    struct main_thread *self = signal->loop->data;
    if (number == SIGHUP)
        reloader_request(&self->reloader);
    else
        uv_stop(signal->loop);
}

static size_t connections_that_fit(size_t workers)
{
    struct rlimit fds = {0};
    getrlimit(RLIMIT_NOFILE, &fds);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){fds.rlim_max, fds.rlim_max}) == 0)
        fds.rlim_cur = fds.rlim_max;
    return max_u64(sub_floored(fds.rlim_cur, SPARE_FDS + FDS_A_WORKER * workers), 1);
}

static bool open_log_limits(struct server *server, penstock_error *error)
{
    penstock_options options = {.store = penstock_store_open("memory:?size=1MiB", error)};
    if (!options.store)
        return false;
    server->log_per_client = penstock_open("1/s burst 10", &options, error);
    server->log_refusals = penstock_open("100/s burst 200", &options, error);
    server->log_bans = penstock_open("100/s burst 1000", &options, error);
    server->log_hints = penstock_open("1/min", &options, error);
    penstock_store_close(options.store);
    return server->log_per_client && server->log_refusals && server->log_bans && server->log_hints;
}

static bool open_listeners(struct main_thread *self, const struct server_settings *settings,
                           penstock_error *error)
{
    struct listener *api = &self->listeners[API];
    if (!listener_parse(&self->listeners[CHECKS], settings->listen, false, error) ||
        !listener_parse(api, settings->api, true, error))
        return false;
    if (!self->server.config->token && !listener_is_local(api))
        return !pk_fail(error, PENSTOCK_INVALID,
                        "the API on %s would be open to other machines; set PENSTOCK_API_TOKEN, or "
                        "keep it on loopback",
                        api->name);
    return listener_open(&self->listeners[CHECKS], error) && listener_open(api, error);
}

static bool prepare(struct main_thread *self, penstock_error *error)
{
    struct server *server = &self->server;
    struct ruleset *ruleset = server->config->load(server->config->context, error);
    if (!ruleset)
        return false;
    server->worker_count = ruleset->server.threads
                               ? ruleset->server.threads
                               : min_u64(uv_available_parallelism(), THREADS_MAX);
    server->connections_max = connections_that_fit(server->worker_count);
    server->store = store_open(ruleset->store, STORE_FOR_SERVER, error);
    if (!server->store) {
        ruleset_free(ruleset);
        return false;
    }
    if (!reloader_open(&self->reloader, server, ruleset, error) ||
        !open_log_limits(server, error) || !open_listeners(self, &ruleset->server, error))
        return false;

    size_t counts_size = server->worker_count * sizeof *server->counts;
    server->counts = aligned_alloc(_Alignof(struct worker_counts), counts_size);
    self->workers = calloc(server->worker_count, sizeof *self->workers);
    if (!server->counts || !self->workers ||
        getentropy(&server->fingerprint_key, sizeof server->fingerprint_key) != 0)
        return !pk_fail_plainly(error, PENSTOCK_NO_MEMORY);
    memset(server->counts, 0, counts_size);
    for (; self->workers_started < server->worker_count; self->workers_started++)
        if (!worker_start(&self->workers[self->workers_started], server, self->workers_started,
                          self->reloader.edition))
            return !pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot start %zu threads; try fewer",
                            server->worker_count);
    return reloader_start(&self->reloader, self->workers) ||
           !pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot start a thread; try fewer --threads");
}

static void serve(struct main_thread *self)
{
    /* No reload can start before the loop runs. */
    const struct ruleset *ruleset = self->reloader.edition->ruleset;
    for (size_t i = 0; i < LISTENERS; i++)
        uv_poll_init(&self->loop, &self->polls[i], self->listeners[i].fd);
    uv_timer_init(&self->loop, &self->pause);
    uv_timer_init(&self->loop, &self->watch);
    uv_timer_start(&self->watch, watch_store, 0, WATCH_MS);
    start_accepting(&self->pause);
    log_rules_warnings(ruleset);
    log_line("started listen=%s api=%s threads=%zu rules=%zu hash=%016" PRIx64,
             self->listeners[CHECKS].name, self->listeners[API].name, self->workers_started,
             ruleset->rule_count, ruleset->hash);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    log_line("stopping");
    for (size_t i = 0; i < LISTENERS; i++) {
        uv_poll_stop(&self->polls[i]);
        accept_some(self, &self->listeners[i], SOMAXCONN);
    }
}

static void close_handle(uv_handle_t *handle, __attribute__((unused)) void *unused)
{
    uv_close(handle, NULL);
}

static void finish(struct main_thread *self)
{
    struct server *server = &self->server;
    for (size_t i = 0; i < LISTENERS; i++)
        listener_close(&self->listeners[i]);
    for (size_t i = 0; i < self->workers_started; i++)
        worker_stop(&self->workers[i]);
    reloader_stop(&self->reloader);
    for (size_t i = 0; i < self->workers_started; i++)
        worker_join(&self->workers[i]);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    reloader_close(&self->reloader);
    penstock_close(server->log_per_client);
    penstock_close(server->log_refusals);
    penstock_close(server->log_bans);
    penstock_close(server->log_hints);
    penstock_store_close(server->store);
    free(server->counts);
    free(self->workers);
    log_stop();
}

bool server_run(const struct server_config *config, penstock_error *error)
{
    static struct main_thread self = {.reloader = RELOADER_INITIALIZER};
    self.server.config = config;
    self.listeners[CHECKS].fd = self.listeners[API].fd = -1;
    signal(SIGPIPE, SIG_IGN);
    if (uv_loop_init(&self.loop) != 0 || !log_start())
        return !pk_fail(error, PENSTOCK_UNAVAILABLE, "cannot start: %s", strerror(errno));
    self.loop.data = &self;
    for (size_t i = 0; i < COUNT_OF(signal_numbers); i++) {
        uv_signal_init(&self.loop, &self.signals[i]);
        uv_signal_start(&self.signals[i], on_signal, signal_numbers[i]);
    }
    bool ready = prepare(&self, error);
    if (ready)
        serve(&self);
    finish(&self);
    return ready;
}
