/* The loop of a replay: each request's judgement at its time, and held ones when they are due. */
#ifndef PENSTOCK_REPLAY_PLAY_H
#define PENSTOCK_REPLAY_PLAY_H

#include <signal.h>

#include "replay/held.h"
#include "replay/run.h"
#include "rules/holds.h"

struct player {
    const struct traffic *traffic;
    const struct ruleset *ruleset;
    struct outcome *outcome;
    FILE *decisions;

    int64_t now_ns;
    struct held held;
    struct hold_counts holds;
    struct visit *spare;
    bool has_waits;
    struct buffer lines; /* of struct line: decisions that wait to be printed behind a held one */
    size_t first_line, lines_printed;
    struct buffer text;
    penstock_status status;
};

int64_t player_clock(void *player);

penstock_status player_play(struct player *player, const volatile sig_atomic_t *interrupted);

#endif
