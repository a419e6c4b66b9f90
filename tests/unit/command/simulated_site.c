#include "simulated_site.h"

#include <math.h>
#include <sys/queue.h>

#include "base/heap.h"
#include "support.h"

#define START_NS (1000 * SECOND)
#define TURN 0.002

enum step {
    STEP_ARRIVE, /* the next request of a traffic */
    STEP_DEADLINE,
    STEP_UPLOADED,
    STEP_WORKED,
    STEP_POLL_ENDED,
    STEP_GIVE_UP,
    STEP_CHANGE,
    STEP_KILL,
};

struct request {
    size_t traffic;
    struct admission *machine;
    struct claim claim;
    double arrived, work, work_left;
    bool is_over;
    unsigned references;
    TAILQ_ENTRY(request) link;
};

struct event {
    struct heap_node node;
    enum step step;
    size_t index;
    struct request *request;
};

enum {
    MACHINES_MAX = 3,
    MACHINE_WORKERS = 16
};

struct simulation {
    struct site site;
    uint64_t seed;
    double now;
    heap_array events;
    struct admission machines[MACHINES_MAX];
    struct request *waiters[MACHINES_MAX][WAITERS_MAX];
    bool is_killed;

    struct backend_change backend;
    TAILQ_HEAD(, request) queue;
    unsigned queued, working;

    struct site_result result;
    double counted[4];
    ARRAY_OF(double) latencies;
};

static double uniform(struct simulation *sim)
{
    return ((double)random_below(&sim->seed, UINT64_C(1) << 53) + 0.5) / 0x1p53;
}

static uint64_t time_of(const struct simulation *sim)
{
    return START_NS + (uint64_t)ceil(sim->now * 1e9);
}

static void schedule(struct simulation *sim, double after, enum step step, size_t index,
                     struct request *request)
{
    struct event *event = malloc(sizeof *event);
    assert_true(event && array_reserve(&sim->events, 1));
    *event = (struct event){.step = step, index, request};
    heap_schedule(&sim->events, &event->node, (int64_t)ceil((sim->now + after) * 1e9));
    if (request)
        request->references++;
}

static bool counts(const struct simulation *sim, const struct request *request)
{
    return request->arrived >= sim->site.from && request->arrived < sim->site.until;
}

static bool is_dead(const struct simulation *sim, const struct admission *machine,
                    const struct claim *claim)
{
    return sim->is_killed && machine == sim->machines && claim->worker == 0;
}

static void end(struct simulation *sim, struct request *request, enum ending_kind ending)
{
    if (request->is_over || is_dead(sim, request->machine, &request->claim))
        return;
    request->is_over = true;
    admission_leave(request->machine, &request->claim, ending, time_of(sim));
    if (ending == ENDED_UNSENT || ending == ENDED_FAILED || !counts(sim, request))
        return;
    if (!sim->site.traffic[request->traffic].is_poll)
        array_add(&sim->latencies,
                  sim->now - request->arrived - sim->site.traffic[request->traffic].upload);
    sim->result.served[request->traffic] += ending == ENDED_ANSWERED;
    sim->result.busy += ending == ENDED_ANSWERED ? request->work : 0;
}

/* ---- The backend ---------------------------------------------------------------------------- */

static void start_work(struct simulation *sim)
{
    for (struct request *request; !sim->backend.hangs && sim->working < sim->backend.workers &&
                                  (request = TAILQ_FIRST(&sim->queue));) {
        TAILQ_REMOVE(&sim->queue, request, link);
        sim->queued--;
        sim->working++;
        double turn = sim->site.shares_time ? fmin(request->work_left, TURN) : request->work_left;
        request->work_left -= turn;
        schedule(sim,
                 turn * fmax(sim->backend.slowness, 1) *
                     (1 + sim->site.queue_penalty * sim->queued),
                 STEP_WORKED, 0, request);
        request->references--;
    }
}

static void enqueue(struct simulation *sim, struct request *request)
{
    TAILQ_INSERT_TAIL(&sim->queue, request, link);
    request->references++;
    sim->queued++;
    start_work(sim);
    sim->result.most_in_flight =
        (unsigned)max_u64(sim->result.most_in_flight, sim->queued + sim->working);
}

static void send_to_backend(struct simulation *sim, struct request *request)
{
    const struct traffic *traffic = &sim->site.traffic[request->traffic];
    if (traffic->fails || sim->backend.refuses ||
        (sim->site.backlog && sim->queued >= sim->site.backlog)) {
        end(sim, request, ENDED_FAILED);
    } else if (traffic->is_poll) {
        schedule(sim, request->work, STEP_POLL_ENDED, 0, request);
    } else {
        schedule(sim,
                 20 * fmax(traffic->work, 0.05) * fmax(sim->backend.slowness, 1) + traffic->upload -
                     (sim->now - request->arrived),
                 STEP_GIVE_UP, 0, request);
        enqueue(sim, request);
    }
}

/* ---- The machines --------------------------------------------------------------------------- */

static void follow_claim(struct simulation *sim, struct request *request)
{
    double upload = sim->site.traffic[request->traffic].upload;
    if (request->claim.state == CLAIM_SHED) {
        sim->result.shed[request->traffic] += counts(sim, request);
        end(sim, request, ENDED_UNSENT);
    } else if (upload) {
        admission_set_uploading(request->machine, &request->claim, true, time_of(sim));
        schedule(sim, upload, STEP_UPLOADED, 0, request);
    } else {
        send_to_backend(sim, request);
    }
}

static void poll_waiter(struct simulation *sim, struct request *request)
{
    if (request->claim.state != CLAIM_QUEUED || is_dead(sim, request->machine, &request->claim))
        return;
    admission_poll(request->machine, &request->claim, time_of(sim));
    if (request->claim.state != CLAIM_QUEUED)
        follow_claim(sim, request);
}

static void deliver_news(struct simulation *sim)
{
    for (size_t m = 0; m < MACHINES_MAX; m++) {
        struct admission *machine = &sim->machines[m];
        while (machine->has_news) {
            machine->has_news = false;
            for (size_t i = 0; i < machine->waiter_count; i++)
                if (machine->waiters[i].state > CLAIM_QUEUED &&
                    !is_dead(sim, machine, &machine->waiters[i]))
                    poll_waiter(sim, sim->waiters[m][i]);
        }
    }
}

static double draw_work(struct simulation *sim, const struct traffic *traffic)
{
    double work = traffic->work ? traffic->work : 0.05;
    if (traffic->is_poll || sim->site.spread == SPREAD_NONE)
        return work;
    if (sim->site.spread == SPREAD_EXPONENTIAL)
        return -work * log(uniform(sim));
    return work * exp(0.3 * sqrt(-2 * log(uniform(sim))) * cos(2 * M_PI * uniform(sim)) - 0.045);
}

static void arrive(struct simulation *sim, size_t index)
{
    const struct traffic *traffic = &sim->site.traffic[index];
    if (sim->now >= (traffic->until ? traffic->until : sim->site.until + 1))
        return;
    schedule(sim, -log(uniform(sim)) / traffic->rate, STEP_ARRIVE, index, NULL);
    if (traffic->on && fmod(sim->now, traffic->on + traffic->off) < traffic->off)
        return;
    struct request *request = calloc(1, sizeof *request);
    size_t machine = random_below(&sim->seed, max_u64(sim->site.machines, 1));
    uint64_t client =
        random_below(&sim->seed, traffic->clients ? traffic->clients : UINT32_MAX) * 4 + index;
    uint16_t worker =
        (uint16_t)(sim->is_killed + random_below(&sim->seed, MACHINE_WORKERS - sim->is_killed));
    /* Traffic with work of one kind has one route. */
    uint8_t route = traffic->work || traffic->fails ? (uint8_t)(index + 1) : 0;
    *request = (struct request){index,
                                &sim->machines[machine],
                                {(uint32_t)random_below(&client, UINT32_MAX), worker, route,
                                 traffic->priority, .cannot_queue = false},
                                .arrived = sim->now,
                                .work = draw_work(sim, traffic)};
    request->work_left = request->work;
    sim->counted[index] += counts(sim, request);
    if (!admission_enter(request->machine, &request->claim, time_of(sim)))
        sim->result.shed[index] += counts(sim, request);
    bool is_queued = request->claim.state == CLAIM_QUEUED;
    schedule(sim, is_queued ? (double)(request->claim.deadline_ns - time_of(sim)) / 1e9 + 1e-6 : 0,
             STEP_DEADLINE, 0, request);
    sim->result.delayed += is_queued && counts(sim, request);
    if (is_queued)
        sim->waiters[machine][request->claim.waiter] = request;
    else
        follow_claim(sim, request);
}

static void take_step(struct simulation *sim, const struct event *event)
{
    struct request *request = event->request;
    switch (event->step) {
    case STEP_ARRIVE:
        arrive(sim, event->index);
        break;
    case STEP_DEADLINE:
        poll_waiter(sim, request);
        break;
    case STEP_UPLOADED:
        admission_set_uploading(request->machine, &request->claim, false, time_of(sim));
        send_to_backend(sim, request);
        break;
    case STEP_WORKED:
        sim->working--;
        if (request->work_left > 0)
            enqueue(sim, request);
        else
            end(sim, request, ENDED_ANSWERED);
        start_work(sim);
        break;
    case STEP_POLL_ENDED:
        end(sim, request, ENDED_ANSWERED);
        break;
    case STEP_GIVE_UP:
        end(sim, request, ENDED_ABANDONED);
        break;
    case STEP_CHANGE:
        sim->backend = sim->site.backend[event->index];
        sim->backend.workers = sim->backend.workers ? sim->backend.workers : 16;
        start_work(sim);
        break;
    case STEP_KILL: /* The others notice a little later. */
        if (sim->is_killed)
            admission_drop_worker(sim->machines, 0, time_of(sim));
        else
            schedule(sim, 0.2, STEP_KILL, 0, NULL);
        sim->is_killed = true;
        break;
    }
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static struct site_result sum_up(struct simulation *sim)
{
    struct site_result result = sim->result;
    double total = 0;
    for (size_t i = 0; i < COUNT_OF(sim->counted); i++) {
        result.served[i] /= fmax(sim->counted[i], 1);
        result.shed[i] /= fmax(sim->counted[i], 1);
        total += sim->counted[i];
    }
    result.delayed /= total;
    result.busy /= sim->site.until - sim->site.from;
    if (sim->latencies.count) {
        qsort(sim->latencies.items, sim->latencies.count, sizeof(double), compare_doubles);
        result.p99 = sim->latencies.items[sim->latencies.count * 99 / 100];
    }
    for (size_t i = 0; i < sim->latencies.count; i++)
        result.mean_latency += sim->latencies.items[i] / (double)sim->latencies.count;
    return result;
}

struct site_result simulate(struct site site, uint64_t seed)
{
    struct simulation *sim = calloc(1, sizeof *sim);
    assert_non_null(sim);
    sim->site = site;
    sim->seed = seed;
    TAILQ_INIT(&sim->queue);
    uint64_t wall_offset_ns = random_below(&sim->seed, 100 * SECOND);
    for (struct admission *machine = sim->machines; machine < sim->machines + MACHINES_MAX;
         machine++) {
        machine->worker_count = MACHINE_WORKERS;
        /* The machines' clocks differ by up to 10 ms. */
        machine->controller = (struct controller){
            (uint32_t)max_u64(site.min, 1), site.max ? site.max : AUTO_CAP_MAX,
            wall_offset_ns + random_below(&sim->seed, 10 * MS), .is_shadow = site.is_shadow};
    }
    for (size_t i = 0; i < COUNT_OF(site.backend) && (!i || site.backend[i].at); i++)
        schedule(sim, site.backend[i].at, STEP_CHANGE, i, NULL);
    for (size_t i = 0; i < COUNT_OF(site.traffic) && site.traffic[i].rate; i++)
        schedule(sim, site.traffic[i].from + 1e-6, STEP_ARRIVE, i, NULL);
    if (site.kill_at)
        schedule(sim, site.kill_at, STEP_KILL, 0, NULL);
    for (struct event *event; (event = (struct event *)heap_take_due(&sim->events, INT64_MAX));
         free(event)) {
        sim->now = fmax(sim->now, (double)event->node.due_ns / 1e9);
        take_step(sim, event);
        deliver_news(sim);
        if (event->request && !--event->request->references)
            free(event->request);
    }
    struct site_result result = sum_up(sim);
    array_free(&sim->latencies);
    array_free(&sim->events);
    free(sim);
    return result;
}
