/* The fixed window. Time is cut into windows of one period, counted from the Unix epoch, and each
 * window admits the count. Calendar windows are cut by calendar.h instead. A key stays in its
 * window until that ends, even if the calendar changes. */
#ifndef PENSTOCK_LIMIT_FIXED_WINDOW_H
#define PENSTOCK_LIMIT_FIXED_WINDOW_H

#include "limit/rate.h"

struct fixed_window {
    uint64_t end_ns;
    uint64_t used;
};

/* Moves on to the window that holds `now_ns`. Call it before any of the other functions. A new
 * calendar window is left with an end of 0, for the store to set: that depends on the wall clock,
 * and on the key's billing day. */
static inline struct fixed_window fixed_window_at(const struct rate *rate,
                                                  struct fixed_window window, uint64_t now_ns)
{
    if (now_ns < window.end_ns)
        return window;
    return (struct fixed_window){rate->calendar.unit ? 0 : window_end(rate, now_ns), 0};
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

/* For a calendar window, the store checks the take's time itself, and passes MOST_RECENT. */
static inline struct fixed_window fixed_window_refund(const struct rate *rate,
                                                      struct fixed_window window, uint64_t cost,
                                                      uint64_t taken_ns)
{
    if (taken_ns == MOST_RECENT || window_end(rate, taken_ns) == window.end_ns)
        window.used = sub_floored(window.used, cost);
    return window;
}

/* A change of zone or billing day can make a calendar window very short. */
static inline int64_t fixed_window_shortest_wait_ns(const penstock_limit *limit, uint64_t cost)
{
    return limit->calendar ? 0 : whole_periods_ns(limit, cost);
}

static inline int64_t fixed_window_longest_wait_ns(const penstock_limit *limit, uint64_t cost)
{
    return one_period_ns(limit, cost) + (limit->calendar ? 2 * DAY_NS : 0);
}

static const struct algorithm_traits fixed_window_traits = {
    .spellings = {"fixed-window", "fixed-windows"},
    .period_phrase = "in each fixed window of",
    .longest_wait_ns = fixed_window_longest_wait_ns,
    .shortest_wait_ns = fixed_window_shortest_wait_ns,
};

#endif
