/* The fixed window. Time is cut into windows of one period, counted from the Unix epoch, and each
 * window admits the count. */
#ifndef PENSTOCK_ALGORITHM_FIXED_WINDOW_H
#define PENSTOCK_ALGORITHM_FIXED_WINDOW_H

#include "algorithm/rate.h"

struct fixed_window {
    uint64_t end_ns;
    uint64_t used;
};

/* Moves on to the window that holds `now_ns`. Call it before any of the other functions. */
static inline struct fixed_window fixed_window_at(const struct rate *rate,
                                                  struct fixed_window window, uint64_t now_ns)
{
    return now_ns < window.end_ns ? window : (struct fixed_window){window_end(rate, now_ns), 0};
}

static inline bool fixed_window_fits(const struct rate *rate, struct fixed_window window,
                                     uint64_t cost)
{
    return window.used <= rate->count - cost;
}

static inline uint64_t fixed_window_remaining(const struct rate *rate, struct fixed_window window)
{
    return sub_floored(rate->count, window.used);
}

static inline uint64_t fixed_window_wait(const struct rate *rate, struct fixed_window window,
                                         uint64_t now_ns, uint64_t cost)
{
    return fixed_window_fits(rate, window, cost) ? 0 : window.end_ns - now_ns;
}

static inline struct fixed_window fixed_window_spend(const struct rate *rate,
                                                     struct fixed_window window, uint64_t cost)
{
    window.used += recordable(rate, window.used, cost);
    return window;
}

static inline struct fixed_window fixed_window_refund(const struct rate *rate,
                                                      struct fixed_window window, uint64_t cost,
                                                      uint64_t taken_ns)
{
    if (taken_ns == MOST_RECENT || window_end(rate, taken_ns) == window.end_ns)
        window.used = sub_floored(window.used, cost);
    return window;
}

static const struct algorithm_traits fixed_window_traits = {
    .spellings = {"fixed-window", "fixed-windows"},
    .period_phrase = "in each fixed window of",
    .longest_wait_ns = one_period_ns,
    .shortest_wait_ns = whole_periods_ns,
};

#endif
