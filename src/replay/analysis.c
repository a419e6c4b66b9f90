#include "replay/report.h"

#include <stdlib.h>

#include "base/numbers.h"

#define COUNT_MAX UINT64_C(1000000000000)

/* 0 for a request that was refused. It is capped so that sums cannot overflow. */
static uint64_t cost_of(const struct traffic *traffic, size_t index, const struct outcome *outcome)
{
    return outcome && was_refused(outcome, index)
               ? 0
               : min_u64(details_of(traffic, &traffic->requests.items[index]).cost, COUNT_MAX + 1);
}

uint64_t *client_peaks(const struct traffic *traffic, int64_t period_ns,
                       const struct outcome *outcome)
{
    const struct logged_request *requests = traffic->requests.items;
    uint64_t *peaks = calloc(traffic->clients.count, sizeof *peaks),
             *sums = calloc(traffic->clients.count, sizeof *sums);
    for (size_t oldest = 0, i = 0; peaks && sums && i < traffic->requests.count; i++) {
        for (; requests[i].time_ns - requests[oldest].time_ns >= period_ns; oldest++)
            sums[requests[oldest].client] -= cost_of(traffic, oldest, outcome);
        sums[requests[i].client] += cost_of(traffic, i, outcome);
        peaks[requests[i].client] = max_u64(peaks[requests[i].client], sums[requests[i].client]);
    }
    if (!sums) {
        free(peaks);
        return NULL;
    }
    free(sums);
    return peaks;
}

/* How far a client is ahead of a steady rate at `time_ns`. `scaled` is that cost times the rate's
 * period, which keeps it a whole number. */
struct backlog {
    uint128 scaled;
    int64_t time_ns;
};

/* The burst that a client needs is its greatest backlog. */
static uint64_t *needed_bursts(const struct traffic *traffic, uint64_t count, uint64_t period_ns)
{
    uint64_t *bursts = calloc(traffic->clients.count, sizeof *bursts);
    struct backlog *backlogs = calloc(traffic->clients.count, sizeof *backlogs);
    for (size_t i = 0; bursts && backlogs && i < traffic->requests.count; i++) {
        const struct logged_request *request = &traffic->requests.items[i];
        struct backlog *backlog = &backlogs[request->client];
        uint128 drained = (uint128)(uint64_t)(request->time_ns - backlog->time_ns) * count;
        backlog->scaled -= min_u128(drained, backlog->scaled);
        backlog->scaled += (uint128)cost_of(traffic, i, NULL) * period_ns;
        backlog->time_ns = request->time_ns;
        uint64_t burst = (uint64_t)min_u128(div_up(backlog->scaled, period_ns), COUNT_MAX);
        bursts[request->client] = max_u64(bursts[request->client], burst);
    }
    if (!backlogs) {
        free(bursts);
        return NULL;
    }
    free(backlogs);
    return bursts;
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The smallest value that at least `per_thousand` in 1000 of the clients are at or below. It frees
 * `numbers`, and returns 0 if they are NULL. */
static uint64_t take_percentile(const struct traffic *traffic, uint64_t *numbers,
                                unsigned per_thousand)
{
    if (!numbers)
        return 0;
    qsort(numbers, traffic->clients.count, sizeof *numbers, compare_numbers);
    uint64_t number =
        numbers[(size_t)div_up((uint128)traffic->clients.count * per_thousand, 1000) - 1];
    free(numbers);
    return min_u64(max_u64(number, 1), COUNT_MAX);
}

uint64_t round_up_to_nice(uint64_t number)
{
    static const unsigned steps[] = {1, 2, 3, 5};
    uint64_t power = 1;
    size_t i = 0;
    for (; steps[i % 4] * power < number && power <= COUNT_MAX * 1000; i++)
        power *= i % 4 == 3 ? 10 : 1;
    return steps[i % 4] * power;
}

/* The rate is the busiest minute of those clients, rounded up. */
bool suggest_limit(const struct traffic *traffic, unsigned per_thousand, penstock_limit *limit)
{
    *limit =
        (penstock_limit){.algorithm = PENSTOCK_TOKEN_BUCKET, .period_ns = 60 * PENSTOCK_SECOND};
    uint64_t peak =
        take_percentile(traffic, client_peaks(traffic, limit->period_ns, NULL), per_thousand);
    limit->count = round_up_to_nice(peak);
    uint64_t *bursts = needed_bursts(traffic, limit->count, (uint64_t)limit->period_ns);
    limit->capacity = take_percentile(traffic, bursts, per_thousand);
    return peak && limit->capacity;
}
