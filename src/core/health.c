#include "core/store.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"

/* The most serious comes first. */
static const penstock_status causes[] = {PENSTOCK_UNAVAILABLE, PENSTOCK_INVALID, PENSTOCK_DAMAGED,
                                         PENSTOCK_FULL, PENSTOCK_WRONG_CLOCK};

_Static_assert(COUNT_OF(causes) <= PENSTOCK_PROBLEMS_MAX, "every cause fits");

static struct problem *problem_for(penstock_store *store, penstock_status cause)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(causes) && causes[i] != cause)
        i++;
    return &store->health.problems[i];
}

void pk_health_note(penstock_store *store, penstock_status cause, int64_t lasts_ns,
                    const char *format, ...)
{
    struct problem problem = {clock_ns() + (uint64_t)lasts_ns, {.status = cause}};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem.error.message, sizeof problem.error.message, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&store->mutex);
    *problem_for(store, cause) = problem;
    pthread_mutex_unlock(&store->mutex);
}

void pk_health_clear(penstock_store *store, penstock_status cause)
{
    pthread_mutex_lock(&store->mutex);
    problem_for(store, cause)->until_ns = 0;
    pthread_mutex_unlock(&store->mutex);
}

size_t pk_health_list(penstock_store *store, penstock_error problems[PENSTOCK_PROBLEMS_MAX])
{
    size_t count = 0;
    uint64_t now_ns = clock_ns();
    pthread_mutex_lock(&store->mutex);
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (store->health.problems[i].until_ns > now_ns)
            problems[count++] = store->health.problems[i].error;
    pthread_mutex_unlock(&store->mutex);
    return count;
}
