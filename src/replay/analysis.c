#include "replay/analysis.h"

#include <stdlib.h>

#include "algorithm/token_bucket.h"

#define COUNT_MAX UINT64_C(1000000000000)

/* Capped, so that no sum of them wraps. */
static uint64_t cost_of(const struct traffic *traffic, size_t hit, const struct outcome *outcome)
{
    return outcome && was_refused(outcome, hit)
               ? 0
               : min_u64(kind_of(traffic, &traffic->hits[hit])->cost, COUNT_MAX + 1);
}

uint64_t *client_peaks(const struct traffic *traffic, int64_t period_ns,
                       const struct outcome *outcome)
{
    const struct hit *hits = traffic->hits;
    uint64_t *peaks = calloc(traffic->clients.count, sizeof *peaks),
             *sums = calloc(traffic->clients.count, sizeof *sums);
    for (size_t oldest = 0, i = 0; peaks && sums && i < traffic->count; i++) {
        for (; hits[i].time_ns - hits[oldest].time_ns >= period_ns; oldest++)
            sums[hits[oldest].client] -= cost_of(traffic, oldest, outcome);
        sums[hits[i].client] += cost_of(traffic, i, outcome);
        peaks[hits[i].client] = max_u64(peaks[hits[i].client], sums[hits[i].client]);
    }
    if (!sums) {
        free(peaks);
        return NULL;
    }
    free(sums);
    return peaks;
}

/* The most that a bucket which refuses nothing ever lacks is the burst that its client needs. */
static uint64_t *needed_bursts(const struct traffic *traffic, const struct rate *rate)
{
    uint64_t *bursts = calloc(traffic->clients.count, sizeof *bursts);
    struct token_bucket *buckets = calloc(traffic->clients.count, sizeof *buckets);
    for (size_t i = 0; bursts && buckets && i < traffic->count; i++) {
        uint32_t client = traffic->hits[i].client;
        uint64_t now = (uint64_t)traffic->hits[i].time_ns;
        buckets[client] = token_bucket_spend(rate, buckets[client], now, cost_of(traffic, i, NULL));
        bursts[client] = max_u64(
            bursts[client], (uint64_t)div_up(token_bucket_lack(rate->count, buckets[client], now),
                                             rate->period_ns));
    }
    if (!buckets) {
        free(bursts);
        return NULL;
    }
    free(buckets);
    return bursts;
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The least number that covers this share of the clients'. Frees them; 0 if they are NULL. */
static uint64_t take_covering(const struct traffic *traffic, uint64_t *numbers,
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

uint64_t round_number(uint64_t number)
{
    static const unsigned steps[] = {1, 2, 3, 5};
    uint64_t power = 1;
    size_t i = 0;
    for (; steps[i % 4] * power < number && power <= COUNT_MAX * 1000; i++)
        power *= i % 4 == 3 ? 10 : 1;
    return steps[i % 4] * power;
}

/* The rate is those clients' busiest minute, rounded up. */
bool suggest_limit(const struct traffic *traffic, unsigned per_thousand, penstock_limit *limit)
{
    *limit =
        (penstock_limit){.algorithm = PENSTOCK_TOKEN_BUCKET, .period_ns = 60 * PENSTOCK_SECOND};
    uint64_t peak =
        take_covering(traffic, client_peaks(traffic, limit->period_ns, NULL), per_thousand);
    limit->count = limit->capacity = round_number(peak);
    struct rate rate = rate_of(limit);
    limit->capacity = take_covering(traffic, needed_bursts(traffic, &rate), per_thousand);
    return peak && limit->capacity;
}
