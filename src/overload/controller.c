#include "overload/controller.h"

#include <math.h>

#include "base/numbers.h"

#define MS_NS 1e6

enum {
    ROUTE_FIRST_SAMPLES = 8, /* which set a new route's latency at once */
    WATCHED_ROUND_SAMPLES = 32,
    STALL_REQUESTS = 32,
};

static const double low_share = 0.65;   /* of the cap, in the low phase */
static const double target_slope = 0.5; /* of the latency against the cap, both as logarithms */
static const double headroom = 1.25;    /* the cap over the capacity, at that slope */

/* Below this latency, a server's own loop makes the latency rise with the load, and a lower cap
 * would only cost throughput. */
static const double harmless_ns = 10 * MS_NS;

static double clamp(double value, double least, double most)
{
    return value < least ? least : value > most ? most : value;
}

static void blend(double *usual, double seen, double weight)
{
    *usual += (seen - *usual) * weight;
}

uint32_t controller_cap(const struct controller *controller)
{
    if (!controller->is_limiting)
        return controller->max;
    double cap = round(controller->cap);
    if (controller->is_unresponsive)
        cap = ceil(cap / 4);
    else if (controller_is_in_low_phase(controller))
        cap = fmin(round(cap * low_share), cap - 1);
    return (uint32_t)clamp(cap, controller->min, controller->max);
}

/* With one request at a time, the backend would be idle between any two. */
static void set_cap(struct controller *controller, double cap)
{
    controller->cap = clamp(cap, fmin(fmax(controller->min, 2), controller->max), controller->max);
}

/* Enough for the usual swings around so many requests in flight. */
static double with_margin(double in_flight)
{
    return in_flight + 2 * sqrt(in_flight);
}

/* ---- Rounds --------------------------------------------------------------------------------- */

/* It is a power of two, so that machines whose latencies are about the same agree on it. */
static uint64_t round_length_ns(const struct controller *controller)
{
    uint64_t length_ns = UINT64_C(1) << 28;
    while ((double)length_ns < fmax(7 * controller->latency_ns, 3 * controller->slot_latency_ns) &&
           length_ns < UINT64_C(1) << 40)
        length_ns *= 2;
    return length_ns;
}

static void start_round(struct controller *controller, bool is_probing)
{
    uint64_t now_ns = controller->now_ns, length_ns = round_length_ns(controller);
    uint64_t into_ns = (now_ns + controller->wall_offset_ns) % length_ns;
    controller->round_start_ns = now_ns;
    controller->round_end_ns = now_ns + length_ns - into_ns;
    controller->is_probing = is_probing && into_ns < length_ns / 8;
    controller->low_end_ns = now_ns + length_ns / 4 - into_ns;
    if (!controller->is_limiting)
        controller->round_end_ns =
            now_ns + (uint64_t)fmin(controller->rounds * 25 * MS_NS, 250 * MS_NS);
    controller->high_admissions = controller->high_waits = 0;
    controller->in_flight_ns = controller->endings = controller->latency_sum =
        controller->latency_squared_sum = 0;
    controller->low = controller->high = (struct phase_samples){0};
}

static double round_throughput_per_ns(const struct controller *controller)
{
    return controller->endings / (double)(controller->now_ns - controller->round_start_ns + 1);
}

static double variance_of(const struct phase_samples *phase)
{
    double mean = phase->slowdown / phase->count;
    return fmax(phase->slowdown_squared / phase->count - mean * mean, 0);
}

/* Moves what is usual toward what the round has seen. By Little's law, the latency is the requests
 * in flight over the throughput. Unlike a mean of samples, that is not too low after a start. */
static void learn(struct controller *controller, double weight)
{
    const struct phase_samples *high = &controller->high;
    for (struct route_latency *route = controller->routes; route < controller->routes + ROUTES;
         route++) {
        if (route->round_count)
            route->log_latency += (float)(weight * route->round_slowdown /
                                          fmax(route->round_count, weight * ROUTE_FIRST_SAMPLES));
        route->round_slowdown = 0;
        route->round_count = 0;
    }
    controller->throughput_per_ns = round_throughput_per_ns(controller);
    if (controller->endings) {
        blend(&controller->latency_ns, controller->in_flight_ns / controller->endings, weight);
        blend(&controller->slot_latency_ns,
              controller->latency_squared_sum / controller->latency_sum, weight);
    }
    if (high->count > 1) {
        blend(&controller->log_in_flight, high->log_in_flight / high->count, weight);
        blend(&controller->spread, sqrt(variance_of(high) * high->count / (high->count - 1)),
              weight);
    }
}

/* ---- Watching ------------------------------------------------------------------------------- */

/* Before that, what it takes for usual may have been learned during an overload. */
static bool is_experienced(const struct controller *controller)
{
    return controller->rounds > 8;
}

static void end_watched_round(struct controller *controller)
{
    double latency_ns = controller->in_flight_ns / controller->endings;
    bool is_calm = !controller->rounds || latency_ns < 1.5 * controller->latency_ns;
    double weight = fmax(1.0 / ++controller->rounds, 0.02);
    learn(controller, is_calm ? weight : 0.005);
    start_round(controller, false);
}

static void start_limiting(struct controller *controller, double capacity, uint32_t in_flight)
{
    controller->started_ns = in_flight ? controller->now_ns : 0;
    controller->in_flight_before = in_flight;
    controller->after = (struct phase_samples){0};
    controller->is_limiting = true;
    controller->full_ns = controller->now_ns;
    controller->evidence = controller->trend = 0;
    set_cap(controller, capacity * headroom);
    start_round(controller, false);
}

static double harmless_slowdown(const struct controller *controller)
{
    double usual_ns = controller->latency_ns;
    return usual_ns > 0 && usual_ns < harmless_ns ? log(harmless_ns / usual_ns) : 0;
}

/* A cumulative sum, which small and scattered rises do not build up. */
static void watch(struct controller *controller, double slowdown, double log_in_flight,
                  uint32_t in_flight)
{
    double spread = controller->spread,
           rise = fmin(slowdown, log_in_flight - controller->log_in_flight);
    double enough = 0.6 + fmin(18 * spread * spread, 2 + 5 * spread * spread);
    /* A request that was twice as slow had twice as many ahead of it as the backend works on. */
    blend(&controller->log_capacity, log_in_flight - slowdown, controller->evidence ? 0.2 : 1);
    controller->evidence = clamp(controller->evidence + fmin(rise, 1) - 0.35, 0, enough);
    if (controller->evidence < enough || !controller->rounds)
        return;
    double throughput_per_ns =
        2 * controller->endings < WATCHED_ROUND_SAMPLES ? 0 : round_throughput_per_ns(controller);
    double expected =
        fmax(controller->throughput_per_ns, throughput_per_ns) * controller->latency_ns;
    if (in_flight < 2 * expected + 2 * sqrt(expected) + 2)
        return;
    start_limiting(
        controller,
        fmax(exp(controller->log_capacity), is_experienced(controller) ? expected : expected / 2),
        in_flight);
}

/* A backend that hangs gives no samples at all. */
static void watch_for_stall(struct controller *controller, const struct route_latency *route)
{
    double stall_ns = fmax(10 * controller->latency_ns, 250 * MS_NS);
    if (!controller->rounds || route->count < ROUTE_FIRST_SAMPLES ||
        route->log_latency > controller->log_latency + 1)
        return;
    if (!controller->unanswered++)
        controller->unanswered_since_ns = controller->now_ns;
    if (controller->unanswered < STALL_REQUESTS ||
        (double)(controller->now_ns - controller->unanswered_since_ns) < stall_ns)
        return;
    double usual = exp(controller->log_in_flight);
    if (controller->unanswered > 4 * usual)
        start_limiting(controller, with_margin(usual), 0);
}

/* ---- Limiting ------------------------------------------------------------------------------- */

/* Answers that fail take no time, but are no use either. So they count as latency for the others.
 */
static double cost_of(const struct phase_samples *phase)
{
    return log(phase->ratio / phase->weight * (phase->count + phase->failures) / phase->count);
}

static double step_between(const struct phase_samples *low, const struct phase_samples *high)
{
    return low->count && high->count
               ? high->log_in_flight / high->count - low->log_in_flight / low->count
               : 0;
}

/* The first cap is a probe too, and a large one. If the latency has not fallen with it, the work
 * has only become slower, and needs more requests in flight. */
static void check_first_cap(struct controller *controller)
{
    double step = step_between(&controller->after, &controller->before);
    if (controller->after.count < fmax(2 * controller->cap, 12))
        return;
    controller->started_ns = 0;
    /* The requests that were in flight as it started are slower than most, by chance alone. */
    double bias = log1p(fmin(controller->spread * controller->spread, 1));
    double slowdown = controller->after.slowdown / controller->after.count;
    if (slowdown < 0.6 || !is_experienced(controller) ||
        cost_of(&controller->before) - bias - cost_of(&controller->after) > 0.4 * step)
        return;
    set_cap(controller, fmax(controller->in_flight_before, controller->cap * exp(slowdown)));
    learn(controller, 0.8);
    start_round(controller, false);
}

static void adjust_cap(struct controller *controller)
{
    const struct phase_samples *low = &controller->low, *high = &controller->high;
    double step = step_between(low, high);
    if (step < 0.1)
        return;
    bool is_harmless = controller->in_flight_ns < harmless_ns * controller->endings;
    double slope = is_harmless ? 0 : clamp((cost_of(high) - cost_of(low)) / step, -0.2, 1.3);
    double failed = (low->failures + high->failures) / (low->count + high->count);
    double noise = sqrt((fmin(controller->spread * controller->spread, 1) + failed) *
                        (1 / low->count + 1 / high->count)) /
                   step;
    /* In doubt, a cap that is too high costs less. That a small one leans upward also evens out the
     * caps of machines that share a backend. */
    double error = target_slope + 0.25 / controller->cap + 0.25 * fmin(noise, 1) - slope;
    double sureness = error / (noise + 0.2);
    controller->trend = controller->trend * sureness > 0 ? controller->trend : 0;
    /* Steps grow while the direction holds. But a fall that has cost throughput was only chance. */
    double throughput_per_ns = round_throughput_per_ns(controller);
    if (!controller->trend)
        controller->throughput_before_per_ns =
            fmin(throughput_per_ns, controller->throughput_per_ns);
    bool has_cost = error < 0 && throughput_per_ns < 0.9 * controller->throughput_before_per_ns;
    double proof =
        has_cost ? 0 : fmax(fabs(controller->trend) - (error < 0 ? fmin(noise, 1) : 0), 0);
    double gain = 0.35 / (1 + 2 * noise) * fmin(1 + proof * (error < 0 ? 1 : 0.5), 5);
    controller->trend += sureness;
    set_cap(controller, controller->cap * exp(clamp(gain * error, -0.7, 0.7)));
}

static void end_limited_round(struct controller *controller)
{
    bool was_full = controller->high_waits * 2 > controller->high_admissions;
    if (was_full)
        controller->full_ns = controller->now_ns;
    /* Timeouts take the same time under any cap, so their slope would call for a higher one. */
    bool is_timing_out = 2 * (controller->low.timeouts + controller->high.timeouts) >
                         controller->low.count + controller->high.count;
    controller->is_unresponsive |=
        is_timing_out && controller->high.timeouts == controller->high.count;
    if (is_timing_out)
        set_cap(controller, fmin(controller->cap,
                                 fmax(0.7 * controller->cap,
                                      headroom * with_margin(exp(controller->log_in_flight)))));
    else if (controller->is_probing && was_full)
        adjust_cap(controller);
    else if (!was_full && controller->high_waits) /* An overload would make nearly all wait. */
        set_cap(controller, 1.1 * controller->cap);
    if (controller->is_shadow)
        set_cap(controller,
                headroom * controller->latency_ns * round_throughput_per_ns(controller));
    bool is_telling = !is_timing_out && (!controller->started_ns || !was_full);
    learn(controller, controller->is_shadow || !is_telling ? 0 : 0.3);
    controller->is_limiting = controller->now_ns - controller->full_ns <
                              max_u64(4 * round_length_ns(controller), (uint64_t)(5000 * MS_NS));
    start_round(controller, controller->is_limiting && was_full && !is_timing_out &&
                                controller->low.count + controller->high.count > 0 &&
                                !controller->started_ns && !controller->is_shadow &&
                                controller->min < controller->max);
}

/* ---- The calls ------------------------------------------------------------------------------ */

void controller_advance(struct controller *controller, uint64_t now_ns, uint32_t in_flight)
{
    if (!controller->now_ns)
        controller->now_ns = controller->round_start_ns = now_ns;
    controller->in_flight_ns +=
        (double)in_flight * (double)(int64_t)sub_floored(now_ns, controller->now_ns);
    controller->now_ns = max_u64(now_ns, controller->now_ns);
    if (controller->now_ns < controller->round_end_ns)
        return;
    if (controller->is_limiting)
        end_limited_round(controller);
    else if (controller->endings >= WATCHED_ROUND_SAMPLES)
        end_watched_round(controller);
}

void controller_note_arrival(struct controller *controller, uint8_t route, bool found_full)
{
    if (!controller->is_limiting) {
        watch_for_stall(controller, &controller->routes[route]);
    } else if (!controller_is_in_low_phase(controller)) {
        controller->high_admissions++;
        controller->high_waits += found_full;
    }
}

/* A very slow request counts for less, so that one which hung does not decide a round. */
static void add_sample(struct phase_samples *phase, double log_in_flight, double slowdown,
                       double weight)
{
    phase->count++;
    phase->log_in_flight += log_in_flight;
    phase->slowdown += slowdown;
    phase->slowdown_squared += slowdown * slowdown;
    phase->weight += weight;
    phase->ratio += weight * expf((float)(slowdown < 3 ? slowdown : 3 + (slowdown - 3) / 2));
}

void controller_note_ending(struct controller *controller, const struct sample *sample,
                            uint32_t in_flight)
{
    if (sample->ending == ENDED_UNSENT)
        return;
    struct route_latency *route = &controller->routes[sample->route];
    struct phase_samples *phase = sample->is_low_phase ? &controller->low : &controller->high;
    double log_latency = logf((float)(sample->latency_ns + 1)),
           slowdown = log_latency - route->log_latency;
    /* One that was cut short says something only if it had been slow by then. */
    if (sample->ending != ENDED_ANSWERED && (!route->count || slowdown < 0)) {
        phase->failures += sample->ending == ENDED_FAILED;
        return;
    }
    double latency_ns =
        fmin((double)sample->latency_ns + 1, 100 * controller->latency_ns + 1000 * MS_NS);
    controller->endings++;
    controller->latency_sum += latency_ns;
    controller->latency_squared_sum += latency_ns * latency_ns;
    controller->unanswered = 0;
    controller->is_unresponsive &= sample->ending != ENDED_ANSWERED;
    blend(&controller->log_latency, log_latency, controller->log_latency ? 0.002 : 1);
    if (route->count < ROUTE_FIRST_SAMPLES)
        route->log_latency += (float)(slowdown / ++route->count);
    if (route->count == 1)
        return;
    route->round_slowdown += (float)slowdown;
    route->round_count++;
    /* A slow route is more of the backend's work, and a quick one feels its queue more. */
    double log_in_flight = logf((float)sample->in_flight), weight = expf(route->log_latency / 2);
    add_sample(phase, log_in_flight, slowdown, weight);
    phase->timeouts += sample->ending != ENDED_ANSWERED;
    if (!controller->is_limiting && controller->min < controller->max) {
        if (!controller->evidence)
            controller->before = (struct phase_samples){0};
        add_sample(&controller->before, log_in_flight, slowdown, weight);
        watch(controller, slowdown - harmless_slowdown(controller), log_in_flight, in_flight);
    } else if (controller->started_ns && !controller->is_shadow &&
               sample->ending == ENDED_ANSWERED) {
        bool is_after = controller->now_ns - sample->latency_ns >= controller->started_ns;
        add_sample(is_after ? &controller->after : &controller->before, log_in_flight, slowdown,
                   weight);
        check_first_cap(controller);
    }
}
