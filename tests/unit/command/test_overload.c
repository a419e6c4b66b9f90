/* The automatic cap in front of simulated backends. Unless a test says otherwise, the backend has
 * 16 workers of 50 ms, and so can do 320 requests a second. Each figure is the worst of several
 * seeds. */
#include <math.h>

#include "simulated_site.h"
#include "support.h"

#define CAPACITY 320.0
#define NORMAL .priority = PRIORITY_NORMAL

static const char *const spreads[] = {"", ", equal work", ", exponential work"};
static unsigned seeds = SANITIZED ? 1 : 5;
static bool has_missed;

struct range {
    struct site_result least, most;
};

static struct range run(struct site site)
{
    struct range range;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        struct site_result result = simulate(site, seed + 1);
        double *least = range.least.served, *most = range.most.served, *seen = result.served;
        for (size_t i = 0; i < offsetof(struct site_result, most_in_flight) / sizeof(double); i++) {
            least[i] = seed ? fmin(least[i], seen[i]) : seen[i];
            most[i] = seed ? fmax(most[i], seen[i]) : seen[i];
        }
        range.most.most_in_flight =
            (unsigned)max_u64(seed ? range.most.most_in_flight : 0, result.most_in_flight);
    }
    return range;
}

static struct site between(struct site site, double from, double until)
{
    site.from = from;
    site.until = until;
    return site;
}

static void expect(const char *what, enum spread spread, double figure, double least, double most)
{
    bool holds = figure >= least && figure <= most;
    printf("%s%s: %.4f%s\n", what, spreads[spread], figure, holds ? "" : " MISSED");
    has_missed |= !holds;
}

/* A test shows all its figures before it fails. */
static int check_figures(__attribute__((unused)) void **state)
{
    bool missed = has_missed;
    has_missed = false;
    return missed ? -1 : 0;
}

#define FOR_EACH_SPREAD for (enum spread spread = 0; spread <= SPREAD_EXPONENTIAL; spread++)

/* 10 s at 70%, and then 25 s at so many times the capacity. */
static struct site step_to(double load, enum spread spread)
{
    return (struct site){
        {{0.7 * CAPACITY, .clients = 200, NORMAL}, {(load - 0.7) * CAPACITY, 10, 35, 200, NORMAL}},
        .spread = spread,
        .from = 10,
        .until = 35};
}

TEST(a_backend_that_keeps_up_is_left_alone)
{
    FOR_EACH_SPREAD
    {
        for (unsigned workers = 16; workers <= 1024; workers *= 64) {
            struct site site = {{{0.7 * 20 * workers, NORMAL}},
                                {{.workers = workers}},
                                spread,
                                .until = workers > 16 ? 3 : 60};
            struct range range = run(site);
            expect(workers > 16 ? "70% of 1,024 workers, served" : "70% from a cold start, served",
                   spread, range.least.served[0], 0.999, 1);
            expect("  delayed", spread, range.most.delayed, 0,
                   spread == SPREAD_EXPONENTIAL ? 0.01 : 0);
        }
    }
}

TEST(a_step_to_three_times_the_capacity)
{
    FOR_EACH_SPREAD
    {
        struct site site = step_to(3, spread);
        double unloaded = run(between(site, 0, 9)).least.p99;
        struct range range = run(site), after = run(between(site, 37, 47));
        expect("3x, goodput", spread, range.least.busy / 16, 0.9, 1.05);
        expect("  p99 over the unloaded", spread, range.most.p99 / unloaded, 1, 3);
        expect("  served from 2 s after its end", spread, after.least.served[0], 0.999, 1);
        expect("  p99 then", spread, after.most.p99 / unloaded, 0, 1.3);
    }
}

TEST(an_overload_from_the_first_request_and_a_slight_one)
{
    FOR_EACH_SPREAD
    {
        struct range cold =
            run((struct site){{{3 * CAPACITY, NORMAL}}, .spread = spread, .until = 25});
        expect("3x from a cold start, goodput", spread, cold.least.busy / 16, 0.9, 1.05);
        expect("  mean latency", spread, cold.most.mean_latency, 0, 0.15);
        struct range slight = run(step_to(1.1, spread));
        expect("1.1x, goodput", spread, slight.least.busy / 16, 0.9, 1.05);
        expect("  mean latency", spread, slight.most.mean_latency, 0, 0.15);
    }
}

TEST(a_backend_that_slows_as_its_queue_grows)
{
    FOR_EACH_SPREAD
    {
        struct site site = step_to(2, spread);
        site.queue_penalty = 0.01;
        expect("slowing by 1% for each queued, at 2x, goodput", spread, run(site).least.busy / 16,
               0.88, 1.05);
    }
}

TEST(other_kinds_of_backend)
{
    struct site site = step_to(3, SPREAD_LOGNORMAL);
    site.shares_time = true;
    struct range range = run(site);
    expect("sharing its processors, at 3x, goodput", 0, range.least.busy / 16, 0.9, 1.05);
    expect("  mean latency", 0, range.most.mean_latency, 0, 0.1);
    range = run(
        (struct site){{{28, NORMAL}, {92, 10, NORMAL}}, {{.workers = 2}}, .from = 10, .until = 35});
    expect("2 workers, at 3x, goodput", 0, range.least.busy / 2, 0.88, 1.05);
    expect("  mean latency", 0, range.most.mean_latency, 0, 0.15);
    range =
        run((struct site){{{5.6, NORMAL, 2}, {18.4, 200, NORMAL, 2}}, .from = 200, .until = 800});
    expect("work of 2 s, at 3x, goodput", 0, range.least.busy / 16, 0.88, 1.05);
    expect("  mean latency", 0, range.most.mean_latency, 0, 5);
    site = step_to(3, SPREAD_LOGNORMAL);
    site.backlog = 32;
    range = run(site);
    expect("answering 503 past a backlog, at 3x, goodput", 0, range.least.busy / 16, 0.9, 1.05);
    expect("  mean latency", 0, range.most.mean_latency, 0, 0.1);
}

TEST(a_queue_of_a_few_milliseconds_is_left_to_the_backend)
{
    struct site site = {
        {{500, NORMAL, 0.001}, {5500, 5, NORMAL, 0.001}}, {{.workers = 2}}, .from = 8, .until = 12};
    struct range range = run(site);
    expect("work of 1 ms, at 3x, goodput", 0, range.least.busy / 2, 0.99, 1.05);
    expect("  least mean latency", 0, range.least.mean_latency, 0.005, 0.03);
    expect("  most", 0, range.most.mean_latency, 0.005, 0.03);
}

TEST(workers_come_and_go)
{
    FOR_EACH_SPREAD
    {
        struct site site = {{{1.4 * CAPACITY, NORMAL}, {1.6 * CAPACITY, 10, NORMAL}},
                            {{.workers = 32}, {.at = 35, .workers = 8}, {.at = 60, .workers = 32}},
                            .spread = spread};
        expect("32, 8 and 32 workers, goodput", spread, run(between(site, 10, 85)).least.busy / 24,
               0.88, 1.05);
        expect("  mean latency 10 s after the fall", spread,
               run(between(site, 45, 50)).most.mean_latency, 0, 0.15);
        expect("  goodput 10 s after the rise", spread, run(between(site, 70, 75)).least.busy / 32,
               0.85, 1.1);
    }
}

TEST(a_dependency_gets_slower)
{
    FOR_EACH_SPREAD
    {
        struct site site = {{{0.7 * CAPACITY, NORMAL}},
                            {{.workers = 128}, {.at = 10, .workers = 128, .slowness = 4}},
                            spread,
                            .from = 10,
                            .until = 35};
        expect("4x slower with workers to spare, served", spread, run(site).least.served[0], 0.88,
               1);
    }
}

TEST(light_clients_and_high_priorities_hardly_notice_a_flood)
{
    FOR_EACH_SPREAD
    {
        struct site site = {
            {{0.5 * CAPACITY, .clients = 50, NORMAL}, {3.5 * CAPACITY, 10, .clients = 2, NORMAL}},
            .spread = spread,
            .from = 10,
            .until = 35};
        expect("50 light clients and 2 heavy at 4x, the light served", spread,
               run(site).least.served[0], 0.98, 1);
        site.traffic[0] = (struct traffic){0.3 * CAPACITY, .clients = 1, PRIORITY_HIGH};
        site.traffic[1] = (struct traffic){3.7 * CAPACITY, 10, NORMAL};
        expect("high priority within 4x, served", spread, run(site).least.served[0], 0.99, 1);
    }
}

TEST(quick_and_slow_routes_together)
{
    for (int tenths = 1; tenths < 10; tenths += 4) {
        double slow_share = tenths / 10.0;
        double capacity = 16 / (slow_share * 0.5 + (1 - slow_share) * 0.005);
        struct site site = {{{2 * capacity * slow_share, NORMAL, 0.5},
                             {2 * capacity * (1 - slow_share), NORMAL, 0.005}},
                            .from = 10,
                            .until = 35};
        struct range range = run(site);
        expect("routes of 5 and 500 ms at 2x, goodput", 0, range.least.busy / 16, 0.8, 1.1);
        expect("  mean latency over the unloaded", 0, range.most.mean_latency * capacity / 16, 0,
               4);
    }
}

TEST(failures_are_no_overload)
{
    struct site site = {{{0.7 * CAPACITY, NORMAL}},
                        {{.workers = 16}, {.at = 10, .refuses = true}, {.at = 20}},
                        .from = 21,
                        .until = 45};
    expect("refusing for 10 s, served from 1 s after", 0, run(site).least.served[0], 0.999, 1);
    expect("  shed", 0, run(between(site, 0, 45)).most.shed[0], 0, 0);
    site.backend[1] = (struct backend_change){.at = 10, .hangs = true};
    expect("hanging for 10 s, served from 1 s after", 0, run(site).least.served[0], 0.999, 1);
    struct range range = run(
        (struct site){{{0.7 * CAPACITY, NORMAL}, {CAPACITY, NORMAL, .fails = true}}, .until = 35});
    expect("a route that always answers 503, shed", 0, range.most.shed[0] + range.most.shed[1], 0,
           0);
}

TEST(long_polls_are_no_overload)
{
    for (int ramp = 1; ramp <= 30; ramp *= 30) {
        struct traffic polls = {2000.0 / ramp, .until = ramp < 30 ? ramp : 0, NORMAL, 30,
                                .is_poll = true};
        expect("2,000 long polls, served", 0,
               run((struct site){{polls}, .until = 100}).least.served[0], 0.999, 1);
        struct range range = run((struct site){{polls, {0.7 * CAPACITY, NORMAL}}, .until = 100});
        expect("  beside other requests", 0, fmin(range.least.served[0], range.least.served[1]),
               0.999, 1);
    }
}

TEST(slow_uploads_cannot_fill_the_cap)
{
    struct site site = step_to(3, SPREAD_LOGNORMAL);
    site.traffic[2] = (struct traffic){20, NORMAL, .upload = 20};
    expect("3x beside 400 slow uploads, goodput", 0, run(site).least.busy / 16, 0.9, 1.1);
}

TEST(a_killed_worker_and_several_machines)
{
    FOR_EACH_SPREAD
    {
        struct site site = step_to(3, spread);
        double whole = run(site).least.busy / 16;
        site.kill_at = 20;
        expect("one of 16 workers killed, goodput lost", spread, whole - run(site).least.busy / 16,
               -0.03, 0.03);
        site = step_to(3, spread);
        site.machines = 3;
        expect("three machines at 3x, goodput", spread, run(site).least.busy / 16, 0.85, 1.05);
        site.traffic[1].until = 0;
        expect("  mean latency after 5 minutes", spread,
               run(between(site, 300, 330)).most.mean_latency, 0, 0.15);
    }
}

TEST(bounds_and_shadow)
{
    struct site site = step_to(3, SPREAD_LOGNORMAL);
    site.min = site.max = 12;
    struct range range = run(site);
    expect("min 12 max 12, most in flight", 0, range.most.most_in_flight, 12, 12);
    expect("  goodput", 0, range.least.busy / 12, 0.98, 1.05);
    site.min = 40;
    site.max = 0;
    expect("min 40, mean latency", 0, run(site).least.mean_latency, 0.12, 0.16);
    site = step_to(1.5, SPREAD_LOGNORMAL);
    site.is_shadow = true;
    range = run(site);
    expect("shadow at 1.5x, delayed", 0, range.most.delayed, 0, 0);
    range = run(between(site, 10, 11.5));
    expect("  would shed", 0, (0.7 * range.least.shed[0] + 0.8 * range.least.shed[1]) / 1.5, 0.1,
           0.4);
}

TEST(an_hour)
{
    unsigned usual_seeds = seeds;
    double hour = SANITIZED ? 360 : 3600;
    seeds = 1;
    FOR_EACH_SPREAD
    {
        /* Every 5 s, half as many again for a fifth of a second. */
        struct site site = {{{0.62 * CAPACITY, NORMAL},
                             {0.75 * CAPACITY, NORMAL, .on = 0.2, .off = 4.8},
                             {0.05 * CAPACITY, NORMAL, .upload = 10}},
                            .spread = spread,
                            .until = hour};
        struct range range = run(site);
        expect("an hour at 70% with bursts and slow clients, shed", spread,
               (0.62 * range.most.shed[0] + 0.03 * range.most.shed[1] + 0.05 * range.most.shed[2]) /
                   0.7,
               0, 0.001);
    }
    struct site site = {{{3 * CAPACITY, NORMAL}}, .spread = SPREAD_LOGNORMAL};
    struct range early = run(between(site, 60, 120)), late = run(between(site, hour - 60, hour));
    expect("an hour at 3x, goodput in its last minute", 0, late.least.busy / 16, 0.9, 1.05);
    expect("  mean latency over that of its second", 0,
           late.most.mean_latency / early.most.mean_latency, 0.9, 1.1);
    seeds = usual_seeds;
}

#define FIGURES(name) cmocka_unit_test_teardown(name, check_figures)

int main(int argc, char **argv)
{
    seeds = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : seeds;
    const struct CMUnitTest tests[] = {
        FIGURES(a_backend_that_keeps_up_is_left_alone),
        FIGURES(a_step_to_three_times_the_capacity),
        FIGURES(an_overload_from_the_first_request_and_a_slight_one),
        FIGURES(a_backend_that_slows_as_its_queue_grows),
        FIGURES(other_kinds_of_backend),
        FIGURES(a_queue_of_a_few_milliseconds_is_left_to_the_backend),
        FIGURES(workers_come_and_go),
        FIGURES(a_dependency_gets_slower),
        FIGURES(light_clients_and_high_priorities_hardly_notice_a_flood),
        FIGURES(quick_and_slow_routes_together),
        FIGURES(failures_are_no_overload),
        FIGURES(long_polls_are_no_overload),
        FIGURES(slow_uploads_cannot_fill_the_cap),
        FIGURES(a_killed_worker_and_several_machines),
        FIGURES(bounds_and_shadow),
        FIGURES(an_hour),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
