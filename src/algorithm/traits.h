/* What is known of an algorithm without looking at any key. Each algorithm's header defines its
 * traits, and pk_algorithm_traits finds them. */
#ifndef PENSTOCK_ALGORITHM_TRAITS_H
#define PENSTOCK_ALGORITHM_TRAITS_H

#include <penstock.h>

struct algorithm_traits {
    /* Its names in a limit's text, ending with NULL. The first is the canonical one. */
    const char *spellings[6];

    /* What goes between the count and the period in plain words: 5 "in any" 1min. */
    const char *period_phrase;

    /* Returns how a valid limit is likely to surprise its user, or NULL. May itself be NULL. */
    const char *(*warning)(const penstock_limit *limit);

    /* Returns what is wrong with a limit's burst, or NULL if nothing is. An algorithm that takes no
     * burst leaves this member NULL. */
    const char *(*check_burst)(const penstock_limit *limit);

    /* Whether a key's state has to be converted when the limit's count changes. */
    bool state_depends_on_count;

    /* The longest that a key with nothing remaining, and no debt, has to wait for `cost`. */
    int64_t (*longest_wait_ns)(const penstock_limit *limit, uint64_t cost);

    /* The shortest time in which `cost` more can be admitted, in any number of takes, counted from
     * the instant at which a key's remaining amount next grows. The limit's count is above 0. */
    int64_t (*shortest_wait_ns)(const penstock_limit *limit, uint64_t cost);
};

#endif
